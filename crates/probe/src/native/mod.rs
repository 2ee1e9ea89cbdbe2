//! Native stacks: copy, unwind, name.

mod elf;
mod mapped;
mod unwind;

pub use elf::Binaries;
pub use unwind::{Snapshot, Space, Walk};
