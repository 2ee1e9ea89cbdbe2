//! The table and the verdict of `hangdog link`.

use crate::text;
use crate::wording::{BOLD, plain};
use hangdog_model::{LinkCase, LinkEnd, LinkSummary, Summary, Verdict, words};

const COLUMNS: [(&str, &str, usize); 10] = [
    ("rows", "", 6),
    ("size", "(B)", 10),
    ("verified", "", 9),
    ("wrong", "", 5),
    ("mean", "(us)", 9),
    ("p50", "(us)", 9),
    ("p99", "(us)", 9),
    ("max", "(us)", 9),
    ("0->1", "(GiB/s)", 7),
    ("1->0", "(GiB/s)", 7),
];

fn line(first: &str, cells: [String; COLUMNS.len()]) -> String {
    let cells: String = cells.iter().zip(COLUMNS).map(|(cell, (_, _, width))| format!(" {cell:>width$}")).collect();
    format!("{first:10}{cells}\n")
}

fn row(case: &LinkCase) -> String {
    let figure = |value: Option<f64>, decimals| value.map_or("-".to_owned(), |value| format!("{value:.decimals$}"));
    let cells = [
        case.rows.to_string(),
        case.bytes.to_string(),
        case.verified_ops.to_string(),
        case.wrong.to_string(),
        figure(case.timing.map(|timing| timing.mean_us), 1),
        figure(case.timing.map(|timing| timing.p50_us), 1),
        figure(case.timing.map(|timing| timing.p99_us), 1),
        figure(case.timing.map(|timing| timing.max_us), 1),
        figure(case.gib_per_s_0_to_1, 3),
        figure(case.gib_per_s_1_to_0, 3),
    ];
    line(case.workload.name(), cells)
}

/// `retransmits 3`, or what stands in for the counters of an end.
pub fn counters(end: &LinkEnd) -> String {
    match &end.counters {
        None => "its counters are unknown".to_owned(),
        Some(counters) if counters.is_empty() => "no error counter rose".to_owned(),
        Some(counters) => Vec::from_iter(counters.iter().map(|(name, count)| format!("{name} {count}"))).join(", "),
    }
}

fn table(link: &LinkSummary) -> String {
    let shape = &link.shape;
    let mut text =
        format!("# {}, hidden {}, {} layers x {} gates\n", link.transport, shape.hidden, shape.layers, shape.gates);
    for end in &link.ends {
        let about = format!("# rank {} on {}: {}; {}", end.rank, end.host, end.endpoint, counters(end));
        text += &format!("{}\n", plain(&about));
    }
    if !link.cases.is_empty() {
        text += &line("# exchange", COLUMNS.map(|column| column.0.to_owned()));
        text += &line("#", COLUMNS.map(|column| column.1.to_owned()));
        text.extend(link.cases.iter().map(row));
    }
    text
}

pub fn summary(link: &LinkSummary, summary: &Summary) -> String {
    let mut text = table(link) + "\n" + &text::findings(summary);
    text.extend(summary.notes.iter().map(|note| format!("note: {}\n", plain(&note.first.summary))));
    let exchanges = words::counted(link.verified_ops(), "exchange");
    if summary.counts.total() == 0 {
        text += &format!("no verdict: {exchanges} verified before the run was ended\n");
    } else if summary.counts.worst() == Verdict::Pass {
        text += &format!("{BOLD}pass{BOLD:#}: {exchanges} verified over {}\n", link.transport);
    }
    text + &text::footer(summary)
}
