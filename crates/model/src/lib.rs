//! The only home of hangdog's stored and published formats.
//!
//! This crate is internal to hangdog and has no stable interface. What it serialises does:
//! fields and variants may be added, never renamed or removed.

pub mod answer;
pub mod chaos;
mod collective;
mod device;
mod event;
mod finding;
mod hosts;
pub mod inventory;
mod link;
mod mpi;
mod named_enum;
mod parting;
mod past;
mod process;
pub mod recipe;
mod scene;
pub mod search;
mod signature;
mod stack;
mod status;
mod stress;
mod summary;
mod task;
mod timeline;
mod trail;
mod trial;
mod verdict;
pub mod words;

pub use collective::*;
pub use device::*;
pub use event::*;
pub use finding::*;
pub use hosts::*;
pub use link::*;
pub use mpi::*;
pub use parting::*;
pub use past::*;
pub use process::*;
pub use scene::*;
#[doc(hidden)]
pub use schemars;
pub use signature::*;
pub use stack::*;
pub use status::*;
pub use stress::*;
pub use summary::*;
pub use task::*;
pub use timeline::*;
pub use trail::*;
pub use trial::*;
pub use verdict::*;

fn is_default<T: Default + PartialEq>(value: &T) -> bool {
    *value == T::default()
}
