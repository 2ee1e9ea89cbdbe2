//! Turns a record's events into the summary that `--json` prints, and into every other kind of report.
//!
//! This crate is internal to hangdog and has no stable interface. It depends on the record alone.

mod answer;
pub mod chaos;
mod charts;
mod course;
mod data;
mod devices;
mod document;
pub mod github;
pub mod hosts;
mod html;
mod hunt;
mod junit;
pub mod link;
mod listing;
mod markdown;
mod pages;
mod parting;
mod pool;
mod readings;
mod secrets;
mod shares;
mod stacks;
pub mod status;
pub mod stress;
mod tally;
pub mod text;
mod trace;
mod wording;

pub use data::{DETAILED_FINDINGS, Exhibit, ReportData};
use hangdog_model::Summary;
pub use junit::junit;
pub use pool::Pool;
pub use stacks::stacks;
pub use tally::Tally;
pub use trace::Trace;
pub use wording::is_search;

pub fn html(data: &ReportData) -> String {
    html::page(&pages::document(data))
}

pub fn markdown(data: &ReportData) -> String {
    markdown::ticket(&pages::document(data))
}

/// The summary for a terminal, in the form that suits the command.
pub fn text_summary(summary: &Summary) -> String {
    if let Some(comparison) = &summary.comparison {
        return text::findings(summary) + &text::totals(summary) + &pool::rates(comparison);
    }
    if let Some(link) = &summary.link {
        return link::summary(link, summary);
    }
    if let Some(rows) = &summary.stress {
        return stress::table(rows, &summary.seed) + &stress::conclusion(summary);
    }
    if let Some(answer) = summary.answer.as_ref().filter(|answer| !answer.steps.is_empty()) {
        return hunt::page(summary, answer);
    }
    let answer = summary.answer.as_ref().map(|answer| format!("\n{}", answer::answer(answer)));
    [text::findings(summary), text::totals(summary), text::footer(summary), answer.unwrap_or_default()].concat()
}
