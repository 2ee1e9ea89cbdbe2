//! How ranks are told what to run and report back: a star of connections that the back end never touches.

mod coordinator;
mod launch;
mod members;
mod message;
mod outcome;
mod rank;
mod schedule;
mod stall;
mod tally;
mod testimony;

pub use coordinator::{Coordinator, Event, Job};
pub use launch::{Launch, Rendezvous};
pub use members::Identity;
pub(crate) use members::is_stopped;
pub use outcome::{Outcome, Trouble};
pub use rank::{Dismissal, serve};
pub use stall::{Patience, Stall};
