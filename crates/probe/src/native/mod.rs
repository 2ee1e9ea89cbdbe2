//! Native stacks: copy, unwind, name.

mod elf;
mod unwind;

pub use elf::Binaries;
pub use unwind::{Snapshot, Space, Walk};
