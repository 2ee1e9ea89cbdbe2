//! The plumbing that hangdog's other crates share: `/proc`, signals, messages, errors, and starting copies of itself.
//!
//! This crate is internal to hangdog and has no stable interface.

pub mod error;
pub mod frames;
pub mod helper;
pub mod heritage;
pub mod hostlist;
pub mod proc;
pub mod signals;
pub mod timer;
