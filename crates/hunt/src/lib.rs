//! Drives `bisect`, `isolate`, `shrink`, `verify` and `hunt` on real jobs, builds and git.
//!
//! This crate is internal to hangdog and has no stable interface. Each search is first `plan`ned, which refuses bad
//! input before anything runs, and is then `run` in a `SearchContext`. Several may run in one context, one after
//! another: they share its record, its budget and the hunted signature.

mod answers;
pub mod bisect;
mod builds;
mod context;
mod driver;
mod factors;
#[cfg(test)]
mod fuzz;
mod git;
pub mod hunt;
pub mod isolate;
mod items;
mod lists;
mod past;
mod placeholders;
mod pytest;
mod settings;
mod shell;
pub mod shrink;
mod source;
mod stray;
mod switch;
pub mod verify;
mod warm_up;

pub use context::{SearchContext, conduct};
pub use past::Past;
pub use settings::SearchSettings;
pub use source::BuildSettings;
