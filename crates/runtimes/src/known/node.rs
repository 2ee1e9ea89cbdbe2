//! Node, and the event loop that it has from libuv.

use super::table::*;

pub const NODE: Runtime = Runtime {
    name: "Node",
    libraries: &["node", "libnode", "libuv"],
    frames: &[
        (KeepsTimers, Symbols(&["node::SpinEventLoop*"])),
        (Ticks, Symbols(&["node::WorkerThreadsTaskRunner::DelayedTaskScheduler::*"])),
        (Parked, Symbols(&["node::*PlatformWorkerThread"])),
    ],
    awaited: &[("an event, with no timer set", Symbols(&["node::SpinEventLoop*"]))],
    unread_frames: Some("JavaScript's frames and pending promises are not read"),
    ..Runtime::NONE
};
