//! Tells hung from slow, and names the culprit.
//!
//! This crate is internal to hangdog and has no stable interface. It has no I/O, clock or randomness, so a saved
//! scene is always judged the same.

mod activity;
mod artefact;
mod assess;
mod blame;
mod calls;
mod cast;
mod classified;
mod describe;
mod devices;
pub mod dumps;
mod failure;
mod graph;
mod groups;
pub mod hindsight;
pub mod hosts;
pub mod last_moments;
mod messages;
mod notes;
pub mod pace;
mod parting;
mod patience;
mod phrases;
mod printed;
mod reasons;
mod respawns;
mod rule;
pub mod service;
mod slow;
mod stall_clock;
mod stay;
mod tasks;
mod threads;

pub use activity::Activity;
pub use artefact::mark_artefact;
pub use assess::{Assessment, Stall, label};
pub use classified::ClassifiedScene;
pub use failure::{Aftermath, FailedTest, explain_failure};
pub use notes::{Gap, memory_growth, outlier_stalls};
pub use patience::{Limits, Patience, SUSPECTED_SECONDS};
pub use printed::{quote_output, speaks_of_giving_up};
pub use rule::Rule;
pub use slow::{Ledger, explain_slowness};
pub use stall_clock::{Hints, Ruling, StallClock};
pub use stay::Stay;
