//! JAX, whose collectives run on XLA's threads while the caller waits for their result.

use super::table::*;

pub const JAX: Runtime = Runtime {
    name: "JAX",
    packages: &[("jax", "version.py")],
    frames: &[
        (NamedCollective, Python("*/jax/experimental/multihost_utils.py", &["*"])),
        (NamedCollective, Python("*/jax/_src/distributed.py", &["shutdown"])),
        (Leaves, Python("*/jax/_src/distributed.py", &["shutdown"])),
        (Plumbing, Python("*/jax/_src/*", &["*"])),
    ],
    variables: &["JAX_*", "XLA_FLAGS"],
    rank_words: &["process_index", "process_id", "host_id"],
    ..Runtime::NONE
};
