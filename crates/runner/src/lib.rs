//! Runs a job's trials in slots, with their hooks, and records each with its evidence.
//!
//! This crate is internal to hangdog and has no stable interface. It takes plain settings and a `Cancel`, and prints
//! nothing: what a person should hear leaves it as a `Message`.

mod cancel;
pub mod chaos;
pub mod evidence;
mod invocation;
pub mod looping;
mod placement;
mod pool;
mod provenance;
pub mod reading;
mod session;
pub mod settings;
pub mod slot;
pub mod vigil;

pub use cancel::Cancel;
pub use invocation::{Invocation, Message};
pub use placement::Placement;
pub use pool::{Pool, TrialResult};
pub use session::{Session, random_seed};
