//! Tells hung from slow, and names the culprit.
//!
//! This crate is internal to hangdog and has no stable interface. It has no I/O, clock or randomness, so a saved
//! scene is always judged the same.

mod activity;
mod artefact;
mod assess;
mod blame;
mod describe;
mod failure;
pub mod hosts;
mod notes;
mod patience;
mod printed;
mod slow;
pub mod srun;
mod watch;

pub use activity::Activity;
pub use artefact::{is_artefact, mark_artefact};
pub use assess::{Assessment, Case, Stall};
pub use blame::singles_nobody_out;
pub use failure::{Aftermath, FailedTest, explain_failure};
pub use notes::{Gap, memory_growth, outlier_stalls};
pub use patience::{Limits, Patience};
pub use slow::{Ledger, explain_slowness};
pub use watch::{Hints, Ruling, Watch};
