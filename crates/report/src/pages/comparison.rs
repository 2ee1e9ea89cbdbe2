//! Several records of one job, side by side.

use super::rate_rows;
use crate::Dossier;
use crate::document::{Block, Cell, Section};
use hangdog_model::NamedCounts;

pub fn section(dossier: &Dossier) -> Option<Section> {
    let comparison = dossier.summary.comparison.as_ref()?;
    let table = |title: &str, name, rows: &[NamedCounts]| {
        let rows = rate_rows(rows.iter().map(|row| (Cell::code(&row.name), row.counts, row.failure_rate)));
        Block::table(title, &[name, "Outcomes", "Failure rate"], rows)
    };
    let tables = [
        table("By commit, in the order of first use", "Commit", &comparison.commits),
        table("By host", "Host", &comparison.hosts),
        super::devices::rates(&dossier.summary),
        super::devices::versions(&dossier.summary),
        table("By record", "Record", &comparison.records),
    ];
    Section::of("Rates", tables.into_iter().flatten())
}
