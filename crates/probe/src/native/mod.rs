//! Native stacks: copy, unwind, name.

mod elf;
pub mod mapped;
mod unwind;

pub use elf::Binaries;
pub use unwind::{Snapshot, Space, Walk};
