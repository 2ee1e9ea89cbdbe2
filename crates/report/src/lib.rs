//! Turns a record's events into the summary that `--json` prints, and that into text.
//!
//! This crate is internal to hangdog and has no stable interface. It depends on the record alone.

mod answer;
pub mod link;
mod stacks;
pub mod stress;
mod tally;
pub mod text;

pub use stacks::stacks;
pub use tally::Tally;
