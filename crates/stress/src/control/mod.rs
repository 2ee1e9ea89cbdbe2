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
mod suspects;
mod tally;
mod testimony;
#[cfg(test)]
mod tests;

pub use coordinator::{Coordinator, Event, StressJob};
pub use launch::Launch;
pub(crate) use message::VERSION;
pub use outcome::{StressResult, Trouble};
pub(crate) use outcome::{culprit, wrong_data};
pub use rank::{Dismissal, report_end, serve};
pub use rendezvous::Rendezvous;
pub use stall::{Patience, Stall};
pub(crate) use tally::Histogram;
