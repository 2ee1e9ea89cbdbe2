//! What a report says of each kind of record, for every format that is made from a document.

mod chaos;
mod comparison;
mod devices;
mod findings;
mod hunt;
mod link;
pub mod opening;
mod search;
mod setting;
mod stress;
mod trials;

use crate::ReportData;
use crate::document::{Cell, Document};
use crate::wording;
use crate::wording::{role, thousands, who};
use hangdog_model::{Counts, RateEstimate};

pub fn document(data: &ReportData) -> Document {
    let mut document = opening::opening(data);
    let sections = &mut document.sections;
    sections.extend(comparison::section(data));
    sections.extend(hunt::section(data));
    // A search was asked about a failure that is known already. Anywhere else, the failure is the news.
    let [failures, answers] = [findings::sections(data), search::sections(data)];
    let in_order = if data.expects_failures() { [answers, failures] } else { [failures, answers] };
    sections.extend(in_order.into_iter().flatten());
    sections.extend(chaos::section(data));
    sections.extend(stress::section(data).or_else(|| link::section(data)));
    sections.extend([trials::section(data), trials::tests(data), setting::section(data)].into_iter().flatten());
    document
}

/// Rates with their intervals, on one scale.
fn rate_cells(rates: impl IntoIterator<Item = Option<RateEstimate>>) -> Vec<Cell> {
    let rates = Vec::from_iter(rates);
    let highest = rates.iter().flatten().map(|rate| rate.high).fold(1e-9, f64::max);
    let scale = if highest > 0.25 { 1.0 } else { highest };
    let cell = |rate: RateEstimate| Cell::Meter {
        text: wording::rate(&rate),
        value: rate.estimate / scale,
        interval: Some((rate.low / scale, rate.high / scale)),
    };
    rates.into_iter().map(|rate| Cell::or_empty(rate.map(cell))).collect()
}

/// Rows of a name, its outcomes and its failure rate.
fn rate_rows(rows: impl IntoIterator<Item = (Cell, Counts, Option<RateEstimate>)>) -> Vec<Vec<Cell>> {
    let rows = Vec::from_iter(rows);
    let rates = rate_cells(rows.iter().map(|row| row.2));
    rows.into_iter()
        .zip(rates)
        .map(|((name, counts, _), rate)| vec![name, Cell::Text(wording::counts(counts)), rate])
        .collect()
}

fn share_cell(share: f64, text: String) -> Cell {
    Cell::Meter { text, value: share, interval: None }
}
