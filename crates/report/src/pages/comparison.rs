//! Several records of one job, side by side.

use super::rate_rows;
use crate::ReportData;
use crate::document::{Block, Cell, Section};
use hangdog_model::NamedCounts;

pub fn section(data: &ReportData) -> Option<Section> {
    let comparison = data.summary.comparison.as_ref()?;
    let table = |title: &str, name, rows: &[NamedCounts]| {
        let rows = rate_rows(rows.iter().map(|row| (Cell::code(&row.name), row.counts, row.failure_rate)));
        Block::table(title, &[name, "Outcomes", "Failure rate"], rows)
    };
    let tables = [
        table("By commit, in the order of first use", "Commit", &comparison.commits),
        table("By host", "Host", &comparison.hosts),
        super::devices::rates(&data.summary),
        super::devices::versions(&data.summary),
        table("By record", "Record", &comparison.records),
    ];
    Section::of("Rates", tables.into_iter().flatten())
}
