//! What `bisect`, `isolate`, `shrink` and `verify` do with real jobs.
//!
//! Each search is first `plan`ned, which refuses bad input before anything runs, and is then `run` in a [`lab::Lab`].
//! Several may run in one lab, one after another: they share its record, its budget and the hunted signature.

mod answers;
mod bad_hosts;
pub mod bisect;
mod builds;
mod doubts;
mod driver;
mod factors;
pub mod hunt;
pub mod isolate;
mod lab;
mod lists;
mod past;
mod placeholders;
mod pool;
mod pytest;
mod shell;
pub mod shrink;
mod source;
mod stray;
mod switch;
pub mod verify;
mod warm_up;

pub use lab::{SearchOptions, conduct};
pub use past::Past;
