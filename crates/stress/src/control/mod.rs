//! How ranks are told what to run and report back: a star of connections that the back end never touches.

mod coordinator;
mod launch;
mod members;
mod message;
mod outcome;
mod rank;
mod rendezvous;
mod schedule;
mod stall;
mod tally;
mod testimony;

pub(crate) use coordinator::BETWEEN_SUMMARIES;
pub use coordinator::{Coordinator, Event, Job};
pub use launch::Launch;
pub use members::Identity;
pub use members::is_stopped;
pub(crate) use members::{Stopwatch, process_state};
pub(crate) use message::VERSION;
pub use outcome::{Outcome, Trouble};
pub(crate) use outcome::{culprit, wrong_data};
pub(crate) use rank::Line;
pub use rank::{Dismissal, serve};
pub use rendezvous::Rendezvous;
pub use stall::{Patience, Stall};
pub(crate) use tally::Histogram;
