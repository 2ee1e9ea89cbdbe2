//! Failure rates, and the searches that corner a flaky failure. No I/O, clock or ambient randomness.
//!
//! This crate is internal to hangdog and has no stable interface.

mod rate;

pub use rate::Rate;
