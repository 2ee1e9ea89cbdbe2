//! The table and the verdict of `hangdog stress`. Columns have fixed widths, since rows are shown as they come.

use crate::text;
use crate::wording::{BOLD, plain};
use hangdog_model::{BurstLimit, CaseResult, CaseTally, StressSummary, Summary, Verdict, words};

const SHOWN_REASONS: usize = 12;
const COLUMNS: [(&str, &str, usize); 12] = [
    ("size", "(B)", 10),
    ("type", "", 8),
    ("time", "(us)", 9),
    ("algbw", "(GB/s)", 7),
    ("busbw", "(GB/s)", 7),
    ("wrong", "", 5),
    ("p50", "(us)", 9),
    ("p99", "(us)", 9),
    ("max", "(us)", 9),
    ("slowest", "(rank)", 7),
    ("verified", "(ops)", 9),
    ("burst", "", 5),
];

fn line(first: &str, cells: impl IntoIterator<Item = String>, last: &str) -> String {
    let cells: String =
        cells.into_iter().zip(COLUMNS).map(|(cell, (_, _, width))| format!(" {cell:>width$}")).collect();
    format!("{}\n", format!("{first:16}{cells}  {}", plain(last)).trim_end())
}

pub fn heading(summary: &StressSummary, seed: &str) -> String {
    let library = if summary.library.is_empty() { String::new() } else { format!(" ({})", plain(&summary.library)) };
    let ranks = words::counted(summary.ranks.into(), "rank");
    let (names, units) = (COLUMNS.map(|column| column.0.to_owned()), COLUMNS.map(|column| column.1.to_owned()));
    format!(
        "# {}{library}, {ranks}, seed {}\n{}{}",
        plain(&summary.backend),
        plain(seed),
        line("# workload", names, ""),
        line("#", units, "")
    )
}

fn tally_line(name: &str, [size, dtype]: [String; 2], figures: [String; 7], tally: &CaseTally, detail: &str) -> String {
    let [time, algbw, busbw, p50, p99, max, slowest] = figures;
    let (wrong, verified) = (tally.wrong.to_string(), tally.verified_ops.to_string());
    let burst = format!("{}{}", tally.rounds, if tally.shortened_by.is_some() { "*" } else { "" });
    line(name, [size, dtype, time, algbw, busbw, wrong, p50, p99, max, slowest, verified, burst], detail)
}

fn dashes<const N: usize>() -> [String; N] {
    ["-"; N].map(str::to_owned)
}

pub fn row(case: &CaseResult) -> String {
    let figures = case.timing.map_or_else(dashes, |timing| {
        let [time, p50, p99, max] =
            [timing.mean_us, timing.p50_us, timing.p99_us, timing.max_us].map(|us| format!("{us:.1}"));
        let [algbw, busbw] = [timing.algbw_gb_per_s, timing.busbw_gb_per_s].map(|rate| format!("{rate:.2}"));
        [time, algbw, busbw, p50, p99, max, timing.slowest_rank.to_string()]
    });
    tally_line(
        case.workload.name(),
        [case.bytes.to_string(), case.dtype.to_string()],
        figures,
        &case.tally,
        &case.detail,
    )
}

pub fn mixed_row(tally: &CaseTally) -> String {
    tally_line("mixed", dashes(), dashes(), tally, "all of the above, back to back")
}

pub fn table(summary: &StressSummary, seed: &str) -> String {
    let rows = summary.cases.iter().map(row).chain(summary.mixed.iter().map(mixed_row));
    heading(summary, seed) + &rows.collect::<String>()
}

fn remarks(stress: &StressSummary) -> String {
    let mut text = String::new();
    for (limit, flag) in [(BurstLimit::Memory, "--memory"), (BurstLimit::Time, "--for")] {
        if let count @ 1.. = stress.tallies().filter(|tally| tally.shortened_by == Some(limit)).count() {
            text += &format!(
                "# * bursts were shortened in {}, to stay within {flag}\n",
                words::counted(count as u64, "row")
            );
        }
    }
    for group in stress.skipped.iter().take(SHOWN_REASONS) {
        text += &format!("# skipped {}: {}\n", words::counted(group.cases.len() as u64, "case"), plain(&group.reason));
    }
    if let more @ 1.. = stress.skipped.iter().skip(SHOWN_REASONS).map(|group| group.cases.len() as u64).sum() {
        text += &format!("# skipped {more} more, which --json lists\n");
    }
    text
}

/// All that follows the table.
pub fn conclusion(summary: &Summary) -> String {
    let Some(stress) = &summary.stress else { return text::footer(summary) };
    let mut text = remarks(stress) + "\n" + &text::findings(summary);
    text.extend(summary.notes.iter().map(|note| format!("note: {}\n", plain(&note.first.summary))));
    let (ops, cases) =
        (words::counted(stress.verified_ops(), "operation"), words::counted(stress.cases.len() as u64, "case"));
    let skipped = stress.skipped.iter().map(|group| group.cases.len()).sum::<usize>();
    let skipped = if skipped > 0 { format!("; {skipped} skipped") } else { String::new() };
    let trials = if summary.counts.pass > 1 { format!(", over {} trials", summary.counts.pass) } else { String::new() };
    match summary.counts.worst() {
        _ if summary.counts.total() == 0 => text += &format!("no verdict: {ops} verified before the run was ended\n"),
        Verdict::Pass => text += &format!("{BOLD}pass{BOLD:#}: {ops} verified in {cases}{trials}{skipped}\n"),
        _ => {}
    }
    text + &text::footer(summary)
}
