//! Tells hung from slow, and names the culprit.
//!
//! This crate is internal to hangdog and has no stable interface. It has no I/O, clock or randomness, so a saved
//! scene is always judged the same.

mod activity;
mod artefact;
mod assess;
mod blame;
mod calls;
mod case;
mod cast;
mod describe;
mod devices;
mod failure;
mod graph;
pub mod hindsight;
pub mod hosts;
mod notes;
mod patience;
mod phrases;
mod printed;
mod rule;
mod slow;
mod stay;
mod threads;
mod watch;

pub use activity::Activity;
pub use artefact::mark_artefact;
pub use assess::{Assessment, Stall, label};
pub use case::Case;
pub use failure::{Aftermath, FailedTest, explain_failure};
pub use notes::{Gap, memory_growth, outlier_stalls};
pub use patience::{Limits, Patience};
pub use printed::speaks_of_giving_up;
pub use rule::Rule;
pub use slow::{Ledger, explain_slowness};
pub use stay::Stay;
pub use watch::{Hints, Ruling, Watch};
