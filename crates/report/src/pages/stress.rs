//! The cases of `hangdog stress`.

use super::thousands;
use crate::ReportData;
use crate::charts::Unit;
use crate::charts::lines::{Lines, Point, Series};
use crate::document::{Badge, Block, Cell, Section, Tone};
use hangdog_model::{CaseResult, Skipped, words};
use std::collections::{BTreeMap, BTreeSet};

const COLUMNS: [&str; 11] = [
    "Workload",
    "Bytes",
    "Type",
    "Result",
    "Verified",
    "p50 µs",
    "p99 µs",
    "Max µs",
    "Bus GB/s",
    "Slowest rank",
    "Detail",
];

/// From the name, the bytes and the median microseconds of each case.
pub fn latency(cases: impl Iterator<Item = (&'static str, u64, f64)>, caption: &str) -> Option<Block> {
    let mut times: BTreeMap<&str, BTreeMap<u64, Vec<f64>>> = BTreeMap::new();
    for (workload, bytes, microseconds) in cases {
        times.entry(workload).or_default().entry(bytes.max(1)).or_default().push(microseconds.max(0.01));
    }
    let has_several_sizes = times.values().flat_map(BTreeMap::keys).collect::<BTreeSet<_>>().len() > 1;
    let series = |(workload, sizes): (&str, BTreeMap<u64, Vec<f64>>)| {
        let point = |(bytes, mut times): (u64, Vec<f64>)| {
            times.sort_by(f64::total_cmp);
            let middle = times[times.len() / 2];
            Point {
                x: bytes as f64,
                y: middle / 1e6,
                tip: format!("{workload}, {}: {middle:.1} µs", words::bytes(bytes)),
            }
        };
        Series { name: workload.to_string(), points: sizes.into_iter().map(point).collect(), is_joined: true }
    };
    let chart = Lines {
        series: times.into_iter().map(series).collect(),
        units: (Unit::Bytes, Unit::Seconds),
        is_logarithmic: true,
        x_title: "bytes from each rank",
        description: "Median latency against size for each workload. The table below has the figures.".into(),
    };
    has_several_sizes.then(|| Block::picture("Latency against size", caption, chart.draw()))
}

pub fn result_cells(wrong: u64, verified_ops: u64) -> [Cell; 2] {
    let result = match wrong {
        0 => Cell::prose("right"),
        wrong => Cell::Badge(Badge { word: format!("{wrong} wrong"), tone: Tone::Bad }),
    };
    [result, Cell::Number(thousands(verified_ops))]
}

fn row(case: &CaseResult) -> Vec<Cell> {
    let figures = case.timing.map(|timing| {
        let [p50, p99, max] = [timing.p50_us, timing.p99_us, timing.max_us].map(|us| format!("{us:.1}"));
        [p50, p99, max, format!("{:.2}", timing.busbw_gb_per_s), timing.slowest_rank.to_string()]
    });
    let names = [Cell::code(case.workload), Cell::Number(thousands(case.bytes)), Cell::prose(case.dtype)];
    let figures = figures.unwrap_or_default().map(Cell::Number);
    names
        .into_iter()
        .chain(result_cells(case.tally.wrong, case.tally.verified_ops))
        .chain(figures)
        .chain([Cell::prose(&case.detail)])
        .collect()
}

pub fn section(data: &ReportData) -> Option<Section> {
    let stress = data.summary.stress.as_ref()?;
    let mixed = stress.mixed.iter().map(|tally| {
        let mut row = vec![Cell::prose(""); COLUMNS.len()];
        row[0] = Cell::code("mixed");
        row.splice(3..5, result_cells(tally.wrong, tally.verified_ops));
        (tally.wrong, row)
    });
    let mut rows = Vec::from_iter(stress.cases.iter().map(|case| (case.tally.wrong, row(case))).chain(mixed));
    rows.sort_by_key(|(wrong, _)| *wrong == 0);
    let skipped = |group: &Skipped| vec![Cell::number(group.cases.len()), Cell::prose(&group.reason)];
    let times = stress.cases.iter().filter_map(|case| Some((case.workload.name(), case.bytes, case.timing?.p50_us)));
    let blocks = [
        latency(times, "The median time in a call. Where several types share a size, the middle one is drawn."),
        Block::table("Each case", &COLUMNS, rows.into_iter().map(|(_, row)| row)),
        Block::table("Skipped", &["Cases", "Why"], stress.skipped.iter().map(skipped)),
    ];
    Section::of("Cases", blocks.into_iter().flatten())
}
