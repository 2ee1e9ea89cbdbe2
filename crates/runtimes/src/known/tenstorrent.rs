//! Tenstorrent's tt-metal and ttnn. Methods move between classes, so they are matched by their own names.

use super::table::*;

pub const TT_METAL: Runtime = Runtime {
    name: "tt-metal",
    libraries: &["libtt_metal", "libtt_stl", "libtt-umd", "libtracy", "_ttnn", "_ttnncpp"],
    packages: &[("ttnn", "decorators.py")],
    frames: &[
        // Fast dispatch: the caller blocks in the first, while a reader thread spins in the second.
        (WaitsForDevice, Symbols(&["tt::*::wait_for_outstanding_reads", "tt::*::completion_queue_wait_front"])),
        // The prefetcher's queue is full.
        (WaitsForDevice, Symbols(&["tt::*::fetch_queue_reserve_back"])),
        // Slow dispatch, and the start and end of the firmware.
        (WaitsForDevice, Symbols(&["tt::*::wait_until_cores_done", "tt::*::wait_for_cores_idle"])),
        (WaitsForDevice, Symbols(&["tt::*::wait_for_dispatch_cores", "tt::*::wait_for_fabric_router_sync"])),
        (WaitsForDevice, Symbols(&["tt::*::EventSynchronize"])),
        (WaitsForDevice, Symbols(&["tt::*Socket::wait_for_bytes", "tt::*Socket::reserve_bytes"])),
        // The Inspector, the watcher, and the readers of a device's prints and timings.
        (Helper, Symbols(&["tt::*RpcServerController::run_server", "tt::*::poll_watcher_data"])),
        (Helper, Symbols(&["tt::*::poll_print_data", "tt::*::run_receiver", "tt::*::run_receiver_loop"])),
    ],
    device_files: &["/dev/tenstorrent*"],
    variables: &["TT_METAL_*", "TT_MESH_*", "TT_VISIBLE_DEVICES", "ARCH_NAME"],
    timeouts: &[Timeout {
        name: "tt-metal's operation timeout",
        words: r"TIMEOUT: device timeout|Timeout \(\d+ ms\) waiting for physical cores to finish",
        variable: Some(("TT_METAL_OPERATION_TIMEOUT_SECONDS", 1.0)),
        watches_device: true,
    }],
    ..Runtime::NONE
};
