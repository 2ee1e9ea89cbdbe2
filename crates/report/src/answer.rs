//! A search's answer for a terminal. It ends with the evidence and a command that reproduces the failure.

use crate::wording::{BOLD, bound, percent, plain, table};
use anstyle::AnsiColor;
use hangdog_model::answer::{Answer, AnswerOutcome, Sample, Suspect, Workaround};
use hangdog_model::search::short;
use hangdog_model::words;
use hangdog_search::Rate;

const SHOWN_ROWS: usize = 20;

pub fn headline(answer: &Answer) -> String {
    let (word, colour) = match answer.outcome {
        AnswerOutcome::Found => ("FOUND", AnsiColor::Green),
        AnswerOutcome::Range => ("RANGE", AnsiColor::Green),
        AnswerOutcome::Fixed => ("FIXED", AnsiColor::Green),
        AnswerOutcome::Improved => ("IMPROVED", AnsiColor::Red),
        AnswerOutcome::NotFixed => ("NOT FIXED", AnsiColor::Red),
        AnswerOutcome::NoChange => ("NO CHANGE", AnsiColor::Yellow),
        AnswerOutcome::NotReproduced => ("NOT REPRODUCED", AnsiColor::Yellow),
        AnswerOutcome::Inconclusive => ("INCONCLUSIVE", AnsiColor::Yellow),
    };
    let style = BOLD.fg_color(Some(colour.into()));
    let confidence = answer.confidence.filter(|_| answer.outcome != AnswerOutcome::Inconclusive);
    let confidence =
        confidence.map(|share| format!(" ({} sure)", crate::wording::confidence(share))).unwrap_or_default();
    format!("{style}{word}{style:#}{confidence}: {}\n", plain(&answer.summary))
}

fn counts(failures: u64, trials: u64) -> String {
    let rate = Rate { failures, trials };
    match (failures, trials) {
        (_, 0) => "no trial passed or showed it".to_owned(),
        (0, _) => format!("0 of {trials} (under {} at 95%)", bound(rate.upper_bound())),
        _ => format!("{failures} of {trials} ({})", percent(rate.estimate())),
    }
}

pub fn sample_cells(sample: &Sample) -> Vec<String> {
    if sample.trials + sample.set_aside == 0 {
        return vec![words::clipped(&sample.of, 100), "not run".to_owned()];
    }
    let set_aside = Some(sample.set_aside).filter(|&count| count > 0).map(|count| format!(", {count} set aside"));
    vec![words::clipped(&sample.of, 100), counts(sample.failures, sample.trials) + &set_aside.unwrap_or_default()]
}

fn suspect_cells(suspect: &Suspect, is_commit: bool) -> Vec<String> {
    let name = if is_commit { short(&suspect.name) } else { &suspect.name };
    let probability = suspect.probability.map(|share| format!("{:>5}", percent(share)));
    probability.into_iter().chain([name.to_owned()]).chain(suspect.note.clone()).collect()
}

fn workaround_cells(way: &Workaround) -> Vec<String> {
    let level = way.factors.get(&way.changed).map_or("", |level| level);
    let warning = way.slowdown.map(|times| format!("{times:.1}x slower: it may only hide the race"));
    [format!("{}={level}", way.changed), counts(way.failures, way.trials)].into_iter().chain(warning).collect()
}

/// Rows under one label.
pub fn section(label: &str, rows: impl IntoIterator<Item = Vec<String>>) -> String {
    let mut rows: Vec<Vec<String>> = rows.into_iter().map(|row| row.iter().map(|cell| plain(cell)).collect()).collect();
    if let more @ 2.. = rows.len().saturating_sub(SHOWN_ROWS) {
        // The last is kept: it is the victim, or the one commit of a range that was tested.
        rows.splice(SHOWN_ROWS - 1..rows.len() - 1, [vec![format!("... and {more} more, which --json lists")]]);
    }
    let labels = [label].into_iter().chain(std::iter::repeat(""));
    table("", &rows).lines().zip(labels).map(|(line, label)| format!("{label:12}{line}\n")).collect()
}

pub fn lines(label: &str, lines: &[String]) -> String {
    section(label, lines.iter().map(|line| vec![line.clone()]))
}

pub fn list(label: &str, names: &[impl std::borrow::Borrow<str>]) -> String {
    section(label, (!names.is_empty()).then(|| vec![names.join(", ")]))
}

/// What it has found, or suspects.
pub fn details(answer: &Answer) -> String {
    let is_open = answer.outcome == AnswerOutcome::Inconclusive;
    let is_commit = |suspect: &Suspect| answer.commits.contains(&suspect.name);
    let suspects = answer.suspects.iter().map(|suspect| suspect_cells(suspect, is_commit(suspect)));
    [
        section(if answer.outcome == AnswerOutcome::Found { "commit" } else { "suspects" }, suspects),
        match answer.items.len() as u64 {
            count @ 1.. if is_open => lines("so far", &[format!("down to {}", words::counted(count, "item"))]),
            _ => lines("needed", &answer.items),
        },
        section(
            "sides",
            answer.race.iter().flat_map(crate::chaos::race_facts).map(|(label, fact)| vec![label.into(), fact]),
        ),
        list("irrelevant", &answer.irrelevant_factors),
        list("not settled", &answer.undetermined_factors),
        section("workarounds", answer.workarounds.iter().map(workaround_cells)),
    ]
    .concat()
}

pub fn answer(answer: &Answer) -> String {
    [
        headline(answer),
        details(answer),
        lines("warning", &answer.warnings),
        lines("hint", &answer.hints),
        list("hunted", &answer.hunted),
        section("evidence", answer.evidence.iter().map(sample_cells)),
        lines("reproduce", answer.reproduce.as_slice()),
    ]
    .concat()
}
