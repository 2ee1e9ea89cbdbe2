//! `bisect`, `isolate`, `shrink`, `verify` and `hunt` on real repositories and real processes.
//!
//! A flaky job here fails on every Nth run of the same code and settings. The search cannot tell that
//! from chance, but no run of luck can mislead it, whichever trials the machine's timing leads it to.

mod bisect;
mod checkouts;
mod doubts;
mod field;
mod hunt;
mod isolate;
pub mod project;
mod races;
mod shrink;
mod side_by_side;
mod verify;
