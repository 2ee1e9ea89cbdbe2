//! PyTorch, its process groups, and torchrun.

use super::table::*;

const C10D: &str = "*distributed/distributed_c10d.py";
/// The store's server, which every rank's monitor polls, and that monitor.
const STATUS_THREADS: &[&str] =
    &["c10d::*StoreDaemon::run", "c10d::*MasterDaemon::run", "c10d::*::HeartbeatMonitor::runLoop"];

pub const TORCH: Runtime = Runtime {
    name: "torch",
    libraries: &["libtorch", "libtorch_*", "libc10", "libc10_*", "libshm"],
    packages: &[("torch", "_tensor.py")],
    frames: &[
        (RecordedCall, Python(C10D, &["*"])),
        (RecordedBackend, Symbols(&["c10d::*"])),
        (WaitsForPeers, Symbols(&["c10d::*", "gloo::*"])),
        (PointToPoint, Python(C10D, &["*send*", "*recv*", "*wait*"])),
        (Leaves, Python(C10D, &["destroy_process_group"])),
        // `backward()` waits here while autograd's threads launch the kernels.
        (Gathers, Symbols(&["torch::autograd::Engine::execute*"])),
        (Helper, Symbols(&["c10d::*::Watchdog::runLoop", "c10d::*::timeoutWatchdog"])),
        // Their names up to torch 2.7.
        (Helper, Symbols(&["c10d::*::ncclCommWatchdog", "c10d::*::heartbeatMonitor"])),
        (Helper, Symbols(STATUS_THREADS)),
        (KeepsAlive, Symbols(STATUS_THREADS)),
        (Serves, Python("*torch/utils/data/dataloader.py", &["_try_get_data"])),
        (Serves, Python("*torch/utils/data/_utils/worker.py", &["_worker_loop"])),
        (HandlesOne, Python("*torch/utils/data/_utils/fetch.py", &["fetch"])),
        (Serves, Python("*torch/utils/data/_utils/pin_memory.py", &["_pin_memory_loop"])),
        (SpawnsRank, Python("*torch/multiprocessing/spawn.py", &["_wrap"])),
        (LinkedIn, Python("*/bin/torchrun", &["*"])),
        (Plumbing, Python(C10D, &["*"])),
        (Plumbing, Python("*torch/distributed/c10d_logger.py", &["*"])),
        (Plumbing, Python("*torch/distributed/_functional_collectives.py", &["*"])),
        (Plumbing, Python("*torch/nn/modules/module.py", &["*"])),
        (Plumbing, Python("*/_fsdp_collectives.py", &["__call__"])),
        (Plumbing, Python("*torch/autograd/*", &["*"])),
        (Plumbing, Python("*torch/_*.py", &["*"])),
        (Plumbing, Python("*torch/utils/_contextlib.py", &["*"])),
    ],
    variables: &["TORCH_*", "PYTORCH_*", "GLOO_*", "WORLD_SIZE"],
    ranks: &[RankVariables::new("RANK", "WORLD_SIZE", "LOCAL_WORLD_SIZE")],
    timeouts: &[
        Timeout::new(
            "torch's watchdog",
            "Watchdog caught collective operation timeout|watchdog got stuck|watchdog detected operation timeout",
        ),
        Timeout::new(
            "torch's timeout",
            concat!(
                r"Timed out waiting \d+ms for|timed out in (blocking wait|monitoredBarrier)|failed to pass monitoredBarrier",
                r"|(NCCL|collective) operation timed out|wait timeout after \d+ms|Timed out after \d+ seconds waiting for clients",
            ),
        ),
    ],
    crash_reports: &[r"(?s)Root Cause.*?rank\s*: (?<rank>\d+).*?exitcode\s*: -(?<signal>\d+)"],
    epilogues: &[
        r"torch/distributed/elastic/multiprocessing/api.py",
        r"torch/multiprocessing/spawn.py:\d+\] Terminating",
    ],
    rank_words: &[
        "rank",
        "*_rank",
        "rank0",
        "is_rank*",
        "is_main",
        "is_master",
        "master_process",
        "is_leader",
        "is_chief",
    ],
    ..Runtime::NONE
};
