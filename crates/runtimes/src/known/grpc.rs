//! gRPC for Python, whose blocking calls wake several times a second to let signals in.

use super::table::*;

const CHANNEL: &str = "*/grpc/_channel.py";

pub const GRPC: Runtime = Runtime {
    name: "gRPC",
    frames: &[
        (RetriesUntil, Python(CHANNEL, &["_blocking", "_next"])),
        (RetriesUntil, Python("*/grpc/_common.py", &["wait"])),
        (Ticks, Python(CHANNEL, &["channel_spin", "_poll_connectivity"])),
        (Ticks, Python("*/grpc/_server.py", &["_serve"])),
    ],
    clues: &[
        (Clue::Timeout, Python("*/grpc/*", &["*"]), "timeout"),
        (Clue::Timeout, Python(CHANNEL, &["*"]), "self._deadline"),
    ],
    awaited: &[("the answer to a gRPC call", Python(CHANNEL, &["_blocking", "_next", "result"]))],
    ..Runtime::NONE
};
