//! The exchanges of `hangdog link`, and its two ends.

use super::stress::{latency, result_cells};
use super::thousands;
use crate::ReportData;
use crate::document::{Block, Cell, Section};
use hangdog_model::{LinkCase, LinkEnd};

const COLUMNS: [&str; 10] =
    ["Exchange", "Rows", "Bytes", "Result", "Verified", "p50 µs", "p99 µs", "Max µs", "0→1 GiB/s", "1→0 GiB/s"];

fn row(case: &LinkCase) -> Vec<Cell> {
    let times = case.timing.map(|timing| [timing.p50_us, timing.p99_us, timing.max_us].map(|us| format!("{us:.1}")));
    let rates = [case.gib_per_s_0_to_1, case.gib_per_s_1_to_0]
        .map(|rate| rate.map(|it| format!("{it:.3}")).unwrap_or_default());
    let names = [Cell::code(case.workload), Cell::number(case.rows), Cell::Number(thousands(case.bytes))];
    let figures = times.unwrap_or_default().into_iter().chain(rates).map(Cell::Number);
    names.into_iter().chain(result_cells(case.wrong, case.verified_ops)).chain(figures).collect()
}

pub fn section(data: &ReportData) -> Option<Section> {
    let link = data.summary.link.as_ref()?;
    let end = |end: &LinkEnd| {
        let counters = Cell::Text(crate::link::counters(end));
        vec![Cell::Text(format!("rank {}", end.rank)), Cell::code(&end.host), Cell::code(&end.endpoint), counters]
    };
    let shape = &link.shape;
    let traffic = format!("rows of {} floats, over {} layers of {} gates", shape.hidden, shape.layers, shape.gates);
    let times = link.cases.iter().filter_map(|case| Some((case.workload.name(), case.bytes, case.timing?.p50_us)));
    let blocks = [
        Block::facts([("Traffic", Some(Cell::Text(traffic))), ("Struck at", link.failed_at.map(Cell::prose))]),
        Block::table("The two ends", &["End", "Host", "Endpoint", "Counters"], link.ends.iter().map(end)),
        latency(times, "The median time from sending one's own rows to having the peer's."),
        Block::table("Each kind of exchange", &COLUMNS, link.cases.iter().map(row)),
    ];
    Section::of("Link", blocks.into_iter().flatten())
}
