//! The only home of hangdog's stored and published formats.
//!
//! This crate is internal to hangdog and has no stable interface. What it serialises does:
//! fields and variants may be added, never renamed or removed.

pub mod answer;
pub mod search;
mod verdict;

pub use verdict::*;
