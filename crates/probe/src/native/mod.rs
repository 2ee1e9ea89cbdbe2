//! Native stacks: copy, unwind, name.

mod elf;
mod unwind;

pub use elf::{Binaries, is_users_binary};
pub use unwind::{Snapshot, Space, Walk};
