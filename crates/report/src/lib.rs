//! Turns a record's events into the summary that `--json` prints, and into every other kind of report.
//!
//! This crate is internal to hangdog and has no stable interface. It depends on the record alone.

mod answer;
pub mod chaos;
mod charts;
mod course;
mod devices;
mod document;
mod dossier;
pub mod github;
pub mod hosts;
mod html;
mod hunt;
mod junit;
pub mod link;
mod markdown;
mod pages;
mod pool;
mod readings;
mod secrets;
mod shares;
mod stacks;
pub mod stress;
mod tally;
pub mod text;
mod trace;

pub use dossier::{DETAILED_FINDINGS, Dossier, Exhibit, is_search};
pub use junit::junit;
pub use pool::Pool;
pub use stacks::stacks;
pub use tally::Tally;
pub use trace::Trace;

pub fn html(dossier: &Dossier) -> String {
    html::page(&pages::document(dossier))
}

pub fn markdown(dossier: &Dossier) -> String {
    markdown::ticket(&pages::document(dossier))
}
