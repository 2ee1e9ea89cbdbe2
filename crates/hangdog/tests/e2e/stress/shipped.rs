//! The adapters that hangdog carries: JAX's on JAX, and the others on models of their libraries.

use super::{assert_mentions, report_under, stress_in, workloads_verified};
use crate::support::{Finished, Scratch};
use serde_json::Value;

const MODELS: &str = "env PYTHONPATH=JOBS/models";
const FAULTY_MODELS: &str = "env PYTHONPATH=JOBS/models MODEL_FAULT=reuse";
const EXPERTS: &str = "--device cpu --ranks 2 --plan experts.toml";

fn with_experts() -> Scratch {
    let scratch = Scratch::new();
    let shapes = "dtypes = ['bf16', 'e4m3fn']\ntokens = [5]\nhidden = [2048, 512]\nabsent-ids = [true]";
    scratch.write("experts.toml", format!("[[grid]]\nworkloads = ['dispatch-combine']\n{shapes}"));
    scratch
}

#[track_caller]
fn passed_cases(report: &Value) -> usize {
    assert!(workloads_verified(report) > 0);
    report["cases"].as_array().unwrap().len()
}

#[track_caller]
fn assert_overwritten(report: &Value) {
    assert_eq!(report["findings"][0]["mismatch"]["kind"], "early", "{report:#}");
}

#[test]
#[ignore = "needs torch"]
fn mori_passes_on_its_model_and_a_reused_buffer_is_caught() {
    let (scratch, options) = (with_experts(), "--option kernel=IntraNode,AsyncLL --option zero-copy=false,true");
    let report = report_under(&scratch, MODELS, &format!("--backend mori {EXPERTS} {options} --rounds 6 --for 1ms"), 0);
    assert_eq!(passed_cases(&report), 12);
    assert_mentions(&report["skipped"], "AsyncLL has no zero-copy combine");
    let soak = format!("--backend mori {EXPERTS} --dtypes bf16 --option kernel=AsyncLL --for 100s");
    assert_overwritten(&report_under(&scratch, FAULTY_MODELS, &soak, 1));
}

#[test]
#[ignore = "needs torch"]
fn deepep_passes_on_its_model_in_both_modes_and_a_reused_buffer_is_caught() {
    let (scratch, options) = (with_experts(), "--option split=false,true --option zero-copy=false,true");
    let report =
        report_under(&scratch, MODELS, &format!("--backend deepep {EXPERTS} {options} --rounds 6 --for 1ms"), 0);
    assert_eq!(passed_cases(&report), 12);
    assert_mentions(&report["skipped"], "no low-latency kernel for that hidden size");
    let soak = format!("--backend deepep {EXPERTS} --dtypes bf16 --for 100s");
    assert_overwritten(&report_under(&scratch, FAULTY_MODELS, &soak, 1));
}

#[test]
#[ignore = "needs the mori package, with MORI_PACKAGE set to its folder"]
fn the_model_of_mori_takes_only_calls_that_the_real_package_does() {
    let command = format!("python3 JOBS/models/signatures.py mori '{}'", std::env::var("MORI_PACKAGE").unwrap());
    Finished::of(Scratch::new().start(&command)).exits(0).says("12 signatures agree");
}

#[test]
#[ignore = "needs numpy"]
fn ttnn_passes_its_preset_on_its_model_with_one_wait_a_burst_and_a_reused_buffer_is_caught() {
    let (scratch, preset) = (Scratch::new(), "--backend ttnn --preset tiled-all-gather --rounds 3 --for 1us");
    assert_eq!(passed_cases(&report_under(&scratch, MODELS, preset, 0)), 8);
    assert_eq!(scratch.read("waits"), "27 gathers in 9 waits");
    assert_overwritten(&report_under(&scratch, FAULTY_MODELS, "--backend ttnn --ranks 2 --sizes 64 --rounds 3", 1));
}

#[test]
#[ignore = "needs the Tenstorrent lab"]
fn the_real_ttnn_takes_every_call_and_its_mock_chips_zeros_are_not_passed() {
    let (lab, preset) = ("env TTNN_LAB_MESH=1 ROOT/lab/tenstorrent/ttnn-lab", "--preset tiled-all-gather --rounds 2");
    let report = report_under(&Scratch::new(), lab, &format!("--backend ttnn {preset} --for 1ms"), 1);
    assert_mentions(&report["library"], "mesh of 2x4");
    assert_eq!(report["findings"][0]["mismatch"]["kind"], "zeroed", "{report:#}");
}

#[test]
#[ignore = "needs JAX"]
fn jax_passes_with_all_ranks_in_one_process() {
    let scratch = Scratch::new();
    let flat = "workloads = ['all-gather', 'all-reduce', 'reduce-scatter', 'all-to-all', 'broadcast', 'send-recv']\n\
                dtypes = ['f64', 'bf16']\nsizes = [3000]";
    let tiled = "workloads = ['all-gather']\ndtypes = ['bf16']\nlayouts = ['tile', 'row-major']\n\
                 tensors = [{ shape = [2, 64, 256], dim = 2 }, { shape = [3, 128, 64], dim = 1, group = 2 }]";
    scratch.write("plan.toml", format!("[[grid]]\n{flat}\n[[grid]]\n{tiled}"));
    let report = stress_in(&scratch, "--backend jax --ranks 4 --plan plan.toml --rounds 6 --for 1ms --json", 0).json();
    assert_eq!((workloads_verified(&report), passed_cases(&report)), (6, 16));
    assert_mentions(&report["library"], "4 cpu devices");
}

#[test]
#[ignore = "needs JAX"]
fn a_copy_of_the_jax_adapter_that_reuses_a_buffer_is_caught() {
    let scratch = Scratch::new();
    scratch.write("jax_adapter.py", include_str!("../../../../../python/hangdog/_stress/jax_adapter.py"));
    let arguments = "all-gather --backend python:JOBS/staging_jax.py:ReusesItsStaging --ranks 2 --sizes 4K --json";
    assert_overwritten(&stress_in(&scratch, &format!("{arguments} --rounds 4"), 1).json());
}

#[test]
#[ignore = "needs numpy"]
fn options_that_a_back_end_does_not_have_are_refused() {
    let refused = |arguments: &str| {
        let command = format!("{MODELS} HANGDOG stress all-gather --ranks 1 --sizes 8 {arguments}");
        Finished::of(Scratch::new().start(&command)).exits(2)
    };
    refused("--backend ttnn --option memory=SRAM").says("`memory` is one of DRAM, L1, not 'SRAM'");
    refused("--backend ttnn --option links=2").says("no option `links`; its plan_options are: memory");
    refused("--backend ttnn").says("a gather needs two chips or more");
    refused("--option links=2").says("the shm back end has no option `links`");
    refused("--option links").says("write it like");
}
