//! Real torch and ttnn over stand-in devices. The jobs and their right answers are in `lab/jobs/jobs.toml`.

use crate::support::{Finished, HANGDOG, Scratch};
use std::path::Path;
use std::sync::{Mutex, PoisonError};

/// The jobs spin while they wait for a device, so only one runs at a time.
static ONE_AT_A_TIME: Mutex<()> = Mutex::new(());

#[track_caller]
fn is_judged_rightly(job: &str) {
    let _turn = ONE_AT_A_TIME.lock().unwrap_or_else(PoisonError::into_inner);
    let scratch = Scratch::new();
    let mut command = scratch.command(Path::new(env!("CARGO_MANIFEST_DIR")).join("../../lab/run-jobs"));
    // Beside other tests, the launcher and then its ranks may each take half a minute to start.
    command.args(["--stand-in", "--show", "--extra-seconds", "180", HANGDOG, job]);
    // And the first look, which loads torch's symbols, may take longer than the timeout that a job usually sets.
    command.env("TIMEOUT_SECONDS", "40");
    Finished::from(command.output().unwrap()).exits(0).says("1 of 1 right");
}

#[test]
#[ignore = "needs the GPU lab"]
fn a_rank_that_misses_an_nccl_collective_is_blamed() {
    is_judged_rightly("runahead-hung");
}

#[test]
#[ignore = "needs the GPU lab"]
fn ranks_that_wait_for_a_long_cuda_kernel_pass() {
    is_judged_rightly("runahead");
}

#[test]
#[ignore = "needs the GPU lab"]
fn a_hang_that_torchs_timeout_ends_is_a_hang() {
    is_judged_rightly("impatient-hung");
}

#[test]
#[ignore = "needs the Tenstorrent lab"]
fn a_ttnn_kernel_that_never_ends_is_a_hang() {
    is_judged_rightly("attention");
}

#[test]
#[ignore = "needs the Tenstorrent lab"]
fn ttnn_kernels_that_end_pass() {
    is_judged_rightly("layers");
}

#[test]
#[ignore = "needs the Tenstorrent lab"]
fn a_hang_that_tt_metals_timeout_ends_is_a_hang() {
    is_judged_rightly("unet-timeout");
}
