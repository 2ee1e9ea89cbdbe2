//! `torch:nccl` on the real CUDA build of torch, over the GPU lab's stand-ins.

use super::{assert_mentions, report_under, workloads_verified};
use crate::support::Scratch;

const LAB: &str = "ROOT/lab/gpu/gpu-lab env GPU_LAB_DATA=1";
const BRIEFLY: &str = "--backend torch:nccl --rounds 6 --for 1ms";

#[test]
#[ignore = "needs the GPU lab"]
fn an_older_gpu_skips_sums_of_fp8_and_passes_the_rest() {
    let scratch = Scratch::new();
    let flat = "workloads = ['all-gather', 'all-reduce', 'reduce-scatter', 'all-to-all', 'broadcast', 'send-recv']\n\
                dtypes = ['f32', 'bf16', 'e4m3fn']\nsizes = [3000]";
    let groups = "workloads = ['all-gather']\ntensors = [{ shape = [8, 8], dim = 0, group = 1 }]";
    scratch.write("plan.toml", format!("[[grid]]\n{flat}\n[[grid]]\n{groups}"));
    let arguments = format!("{BRIEFLY} --ranks 2 --plan plan.toml");
    let report = report_under(&scratch, &format!("{LAB} GPU_LAB_MAJOR=8"), &arguments, 0);
    assert_eq!((workloads_verified(&report), report["cases"].as_array().unwrap().len()), (6, 17));
    assert_mentions(&report["skipped"], "nccl has no all-reduce of e4m3fn");
    assert_mentions(&report["library"], "on 2 GPUs, via P2P");
}

#[test]
#[ignore = "needs the GPU lab"]
fn ranks_that_share_a_gpu_say_that_nvlink_is_not_tested() {
    let arguments = format!("all-reduce {BRIEFLY} --ranks 2 --sizes 64 --dtypes e4m3fn --device cuda:1");
    let report = report_under(&Scratch::new(), &format!("{LAB} NCCL_DEBUG=WARN"), &arguments, 0);
    assert_eq!(workloads_verified(&report), 1);
    assert_mentions(&report["library"], "1 GPU shared by 2 ranks, via NET/Socket; NVLink is not tested");
}

#[test]
#[ignore = "needs the GPU lab"]
fn ranks_that_each_see_one_gpu_of_their_own_are_not_taken_to_share_it() {
    let scratch = Scratch::new();
    scratch.write("python", "#!/bin/sh\nCUDA_VISIBLE_DEVICES=$RANK exec python3 \"$@\"\n");
    scratch.prepare("chmod +x python");
    let report =
        report_under(&scratch, LAB, &format!("all-gather {BRIEFLY} --ranks 2 --sizes 64 --python ./python"), 0);
    assert_eq!(workloads_verified(&report), 1);
    assert_mentions(&report["library"], "on 2 GPUs, via P2P");
}
