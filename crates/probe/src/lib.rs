//! Reads processes from outside: counters, waits, stacks, and what a loop is doing.
//!
//! This crate is internal to hangdog and has no stable interface. Every wait in it has a deadline, and it leaves
//! its target as it found it.
// Loops are single-stepped only on x86-64, which leaves a few of the stepper's helpers unused elsewhere.
#![cfg_attr(not(target_arch = "x86_64"), allow(dead_code))]

pub mod collectors;
pub mod dumps;
mod fatal_signals;
mod flight;
mod follow;
mod interpreters;
mod memory;
mod mpi;
pub mod namespaces;
mod native;
pub mod origin;
mod ownership;
mod python;
pub mod ranks;
pub mod requests;
mod sampler;
mod scene_reader;
mod shell;
mod sources;
mod syntax;
mod traffic;
mod trails;
mod waits;
mod window;

pub use fatal_signals::FatalSignals;
pub use flight::read_recorders;
pub use follow::Effort;
pub use follow::code::Code;
pub use follow::tracee::{Resume, Stop, Tracee};
pub use interpreters::unread as unread_python;
pub use mpi::MpiCounter;
pub use ownership::{CodeGlobs, Ownership};
pub use scene_reader::SceneReader;
pub use trails::of_ending_rank;
pub use waits::Syscall;
pub use waits::stopped_call::StoppedCall;

pub fn digest(value: impl std::hash::Hash) -> u64 {
    use std::hash::BuildHasher;
    std::hash::BuildHasherDefault::<std::hash::DefaultHasher>::new().hash_one(value)
}
