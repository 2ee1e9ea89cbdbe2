//! The summary for a terminal. It carries colour codes, which the writer strips where they are not wanted.

pub use crate::wording::{BOLD, bound, counts, percent, plain, rate, table};
use crate::wording::{cautions, is_search, rate_row};
use anstyle::AnsiColor;
use hangdog_model::{End, Finding, FindingGroup, Frame, NoteGroup, Summary, Verdict, words};
use std::fmt::Write;

const SHOWN_FINDINGS: usize = 6;
const SHOWN_GROUPS: usize = 8;
const SHOWN_ROWS: usize = 8;
/// Only a recursion has more.
const MOST_OWN_FRAMES: usize = 16;
const LINES_OF_A_COMPLAINT: usize = 3;
const LONGEST_CELL: usize = 44;

fn frame_cells(frame: &Frame) -> [String; 3] {
    let cell = |text: &str| words::clipped(&plain(text), LONGEST_CELL);
    [cell(&frame.function), cell(&frame.place()), words::clipped(&plain(frame.source.as_deref().unwrap_or("")), 60)]
}

/// Each group with its innermost frames or, failing groups, the first culprit's own frames.
pub(crate) fn stack_rows(finding: &Finding) -> Vec<Vec<String>> {
    let mut rows = Vec::new();
    for group in finding.groups.iter().take(SHOWN_GROUPS) {
        let mark = if group.blamed { ">" } else { " " };
        rows.push(vec![format!("{mark} {}: {}", plain(&group.who), plain(&group.doing))]);
        let most = if group.frames.iter().any(|frame| frame.user) {
            MOST_OWN_FRAMES
        } else if group.blamed {
            4
        } else {
            2
        };
        for frame in group.within.iter().chain(group.frames.iter().take(most)) {
            let [function, place, source] = frame_cells(frame);
            rows.push(vec![format!("    {function}"), place, source]);
        }
    }
    if let more @ 1.. = finding.groups.len().saturating_sub(SHOWN_GROUPS) {
        rows.push(vec![format!("  and {} more", words::counted(more as u64, "place"))]);
    }
    let raised_in =
        finding.culprits.iter().take(1).filter(|_| finding.groups.is_empty()).flat_map(|culprit| &culprit.stack);
    for [function, place, source] in raised_in.filter(|frame| frame.user).take(SHOWN_ROWS).map(frame_cells) {
        rows.push(vec![format!("  {function}"), place, source]);
    }
    rows
}

fn evidence(finding: &Finding) -> String {
    let (mut text, mut rows) = (String::new(), stack_rows(finding));
    let quoted = |line: &String| vec![format!("  | {}", plain(line))];
    if rows.is_empty() {
        rows.extend(finding.last_lines.iter().map(quoted));
    } else if finding.quotes_complaint {
        rows.extend(finding.last_lines.iter().take(LINES_OF_A_COMPLAINT).map(quoted));
    }
    for part in [crate::parting::text(finding), table("  ", &rows)].iter().filter(|part| !part.is_empty()) {
        text += &format!("\n{part}");
    }
    text += &crate::readings::summary_line(finding);
    finding.blind_spots.iter().take(3).for_each(|spot| text += &format!("  note: {}\n", plain(spot)));
    text
}

/// `HANG (proven) in trial 42, after 31 s without progress`
pub fn headline(finding: &Finding, trial: Option<u64>) -> String {
    let colour = if finding.verdict == Verdict::Slow { AnsiColor::Yellow } else { AnsiColor::Red };
    let style = BOLD.fg_color(Some(colour.into()));
    let mut line = format!("{style}{}{style:#}", finding.verdict.to_string().to_uppercase());
    line.extend(finding.qualifier().map(|qualifier| format!(" ({qualifier})")));
    line += &in_trial(trial);
    line.extend(
        finding.stalled_seconds.map(|seconds| format!(", after {} without progress", words::duration(seconds))),
    );
    line.extend(
        finding
            .ended_by
            .as_ref()
            .filter(|_| finding.verdict == Verdict::Hang)
            .map(|by| format!(", ended by {}", plain(by))),
    );
    line
}

/// A stall that has not been called a hang. `how` says why not.
fn stall_headline(finding: &Finding, trial: Option<u64>, how: &str) -> String {
    let style = BOLD.fg_color(Some(AnsiColor::Yellow.into()));
    let qualifier = finding.certainty.map(|certainty| format!(" (a {certainty} hang)")).unwrap_or_default();
    let length =
        finding.stalled_seconds.map(|seconds| format!(" for {}", words::duration(seconds))).unwrap_or_default();
    format!("{style}STALLED{style:#}{qualifier}{}{length}{how}", in_trial(trial))
}

fn in_trial(trial: Option<u64>) -> String {
    trial.map(|trial| format!(" in trial {trial}")).unwrap_or_default()
}

fn with_evidence(headline: String, finding: &Finding) -> String {
    let mut text = format!("{headline}\n  {}\n", plain(&finding.summary));
    text.extend(finding.position.describe().map(|position| format!("  {}\n", plain(&position))));
    text + &evidence(finding)
}

/// For text that is not bound for a terminal.
pub fn without_colour(text: &str) -> String {
    anstream::adapter::strip_str(text).to_string()
}

/// A hang of a watched job, with all its evidence.
pub fn hang(finding: &Finding) -> String {
    with_evidence(headline(finding, None), finding)
}

/// A stall that is still going on, or a job that has long been at work in one place.
pub fn stall(finding: &Finding, trial: Option<u64>) -> String {
    if finding.verdict == Verdict::Slow {
        let length = words::duration(finding.stalled_seconds.unwrap_or(0.0));
        let rest = format!("{} for {length}; it is not shown to be waiting, so the job runs on", in_trial(trial));
        return with_evidence(format!("{BOLD}AT ONE PLACE{BOLD:#}{rest}"), finding);
    }
    with_evidence(stall_headline(finding, trial, "; the job runs on, and may yet recover"), finding)
}

/// The first trial that showed it.
pub fn first_of(group: &FindingGroup, is_loop: bool) -> String {
    let headline = match group.interrupted {
        true => {
            stall_headline(&group.first, Some(group.first_trial), " when hangdog was interrupted; it is not counted")
        }
        false => headline(&group.first, is_loop.then_some(group.first_trial)),
    };
    with_evidence(headline, &group.first)
}

/// A search picks its trials, many of them to pass, so their share is no rate.
fn has_rates(summary: &Summary) -> bool {
    !is_search(&summary.command)
}

pub fn finding(group: &FindingGroup, summary: &Summary) -> String {
    let (first, all, is_loop) = (&group.first, summary.counts, summary.counts.total() > 1);
    let mut text = first_of(group, is_loop);
    if let Some(own_rate) = group.rate.filter(|_| is_loop) {
        let trials = all.chances_of(first.verdict);
        let own_rate = if has_rates(summary) { format!(": {}", rate(&own_rate)) } else { " trials".to_owned() };
        let _ = writeln!(text, "\n  {} in {} of {trials}{own_rate}", plain(&first.signature), group.count);
    }
    for line in [crate::hosts::attributions(group), crate::devices::attributions(group, summary)].concat() {
        let _ = writeln!(text, "  {line}");
    }
    if group.count > 1 {
        let row =
            |site: &hangdog_model::Site| vec![format!("{:>6}", site.count), words::clipped(&plain(&site.site), 150)];
        text += &table("  ", &group.sites.iter().take(SHOWN_ROWS).map(row).collect::<Vec<_>>());
        match group.iterations {
            Some(at) if at.min == at.max => text += &format!("  always at iteration {}\n", at.min),
            Some(at) => text += &format!("  at iterations {} to {}, median {}\n", at.min, at.max, at.median),
            None => {}
        }
    }
    text + "\n"
}

/// Every finding, most severe first.
pub fn findings(summary: &Summary) -> String {
    let mut text: String = summary.findings.iter().take(SHOWN_FINDINGS).map(|group| finding(group, summary)).collect();
    for group in summary.findings.iter().skip(SHOWN_FINDINGS) {
        let _ = writeln!(text, "{} in {}", plain(&group.first.signature), words::counted(group.count, "trial"));
    }
    text
}

/// Which trials a note is about, to follow its words.
pub(crate) fn note_trials(note: &NoteGroup, is_loop: bool) -> String {
    match note.count {
        _ if !is_loop => String::new(),
        1 => format!(" (trial {})", note.first_trial),
        count => format!(" (trial {}, and {} more like it)", note.first_trial, count - 1),
    }
}

fn breakdown(summary: &Summary) -> String {
    let slots = summary
        .slots
        .iter()
        .filter(|_| summary.hosts.is_empty())
        .map(|slot| rate_row(plain(&slot.name()), slot.counts, slot.failure_rate));
    let troubled =
        summary.tests.iter().filter(|test| test.counts.total() > 1 && test.counts.pass < test.counts.total());
    let tests = troubled
        .take(SHOWN_ROWS)
        .map(|test| rate_row(words::clipped(&plain(&test.test), 90), test.counts, test.failure_rate));
    table("  ", &slots.chain(tests).collect::<Vec<_>>())
}

/// The counts and rates, and anything else worth knowing.
pub fn totals(summary: &Summary) -> String {
    let (mut text, all) = (String::new(), summary.counts);
    for note in summary.notes.iter().take(SHOWN_ROWS) {
        let trials = note_trials(note, all.total() > 1);
        let _ = writeln!(text, "note: {}{trials}", plain(&note.first.summary));
    }
    let trials = words::counted(all.total(), "trial");
    match (all.total(), summary.failure_rate.filter(|_| has_rates(summary))) {
        _ if summary.command == "watch" => text += &format!("{BOLD}{}{BOLD:#}\n", words::counted(all.hang, "hang")),
        (0, _) => text += "no trial finished\n",
        (1, _) if summary.end != End::default() || summary.unfinished.is_some() => {
            text += &format!("{BOLD}{trials}{BOLD:#}: {}\n", counts(all));
        }
        (1, _) if all.pass == 1 => text += &format!("{BOLD}pass{BOLD:#}\n"),
        (1, _) => {}
        (_, None) => text += &format!("{BOLD}{trials}{BOLD:#}: {}\n", counts(all)),
        (_, Some(estimate)) => {
            let failed = format!("{} of {} failed", all.failures(), all.decided());
            let _ = writeln!(text, "{BOLD}{trials}{BOLD:#}: {}\n{failed}; rate {}", counts(all), rate(&estimate));
        }
    }
    text + &crate::hosts::breakdown(summary)
        + &crate::devices::breakdown(summary)
        + &breakdown(summary)
        + &summary.chaos.as_ref().map(crate::chaos::text).unwrap_or_default()
}

/// Where the record is, and how it ended if not by itself.
pub fn footer(summary: &Summary) -> String {
    let mut rows = Vec::new();
    let mut row = |label: &str, text: String| rows.push(vec![label.to_owned(), plain(&text)]);
    if let Some(stress) = &summary.stress {
        row("again", stress.rerun.clone());
    } else if let Some(link) = &summary.link {
        row("again", link.rerun.clone());
    } else if let Some(signal) = summary.end.interrupted_by {
        let can_resume = summary.command == "run" || is_search(&summary.command);
        let resume = can_resume.then(|| format!("; `hangdog {} --resume` continues", summary.command));
        row("stopped", format!("by {}{}", hangdog_model::signal_name(signal), resume.unwrap_or_default()));
    }
    if summary.unfinished.is_some() {
        row("unfinished", cautions(summary).join(" "));
    }
    row("record", format!("{} (seed {})", summary.record, summary.seed));
    summary.report.iter().for_each(|page| row("report", page.clone()));
    if let Some(FindingGroup { evidence: Some(folder), evidence_files: files, .. }) = summary.findings.first() {
        let files = if files.is_empty() { String::new() } else { format!(" ({})", files.join(", ")) };
        row("evidence", format!("{}/{folder}{files}", summary.record));
    }
    if let Some(held) = &summary.held {
        let pids: Vec<String> = held.pids.iter().take(SHOWN_ROWS).map(i32::to_string).collect();
        let first = pids.first().cloned().unwrap_or_default();
        row("held", format!("the hung job is still alive: pids {}", pids.join(" ")));
        row("attach", format!("gdb -p {first}, py-spy dump --pid {first}, or hangdog inspect {first}"));
        row("end it", format!("kill {}", held.keeper_pid));
    }
    table("", &rows)
}

/// For a record that is read again. A live run ends with its error anyway.
pub fn error(end: &End) -> String {
    end.error.iter().map(|error| format!("hangdog could not go on: {}\n", plain(error))).collect()
}
