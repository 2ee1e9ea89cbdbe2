//! JAX, whose collectives run on XLA's threads while the caller waits for their result.

use super::table::*;

pub const JAX: Runtime = Runtime {
    name: "JAX",
    packages: &[("jax", "version.py")],
    frames: &[
        (NamedCollective, Python("*/jax/experimental/multihost_utils.py", &["*"])),
        (NamedCollective, Python("*/jax/_src/distributed.py", &["shutdown"])),
        (Leaves, Python("*/jax/_src/distributed.py", &["shutdown"])),
        (NamedCollective, Symbols(&["xla::cpu::GlooCommunicator::*"])),
        // It wakes several times a second, to look for a Ctrl-C.
        (WaitsForPeers, Symbols(&["jax::BlockUntilReadyWithCancel"])),
        (NamedCollective, Symbols(&["jax::BlockUntilReadyWithCancel"])),
        // Its native stack cannot be walked without stopping it, so the callers say that a closer look is due.
        (WaitsForPeers, Python("*/jax/_src/api.py", &["block_until_ready"])),
        (WaitsForPeers, Python("*/jax/_src/array.py", &["_value", "block_until_ready"])),
        (NamedCollective, Python("*/jax/_src/api.py", &["block_until_ready"])),
        (Plumbing, Python("*/jax/_src/*", &["*"])),
    ],
    variables: &["JAX_*", "XLA_FLAGS"],
    rank_words: &["process_index", "process_id", "host_id"],
    ..Runtime::NONE
};
