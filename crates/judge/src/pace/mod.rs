//! What is learned of a job while it runs: its rhythm, whether it has slowed down, and which rank holds up the rest.

mod rhythm;
mod slowdown;
mod straggler;

pub use rhythm::Rhythm;
pub use slowdown::{Change, Slowdown};
pub use straggler::{Pulse, Straggler};
