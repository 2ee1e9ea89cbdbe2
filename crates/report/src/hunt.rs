//! A hunt's one page, for a terminal.

use crate::answer::{details, headline, lines, list, sample_cells, section};
use crate::text;
use crate::wording;
use crate::wording::BOLD;
use hangdog_model::Summary;
use hangdog_model::answer::{Answer, AnswerOutcome, HuntStep, StepName};

fn step(HuntStep { step: name, answer }: &HuntStep) -> String {
    let verdict = match (answer.outcome, answer.confidence) {
        (AnswerOutcome::Found | AnswerOutcome::Range | AnswerOutcome::NoChange, Some(share)) => {
            format!(" ({} sure)", wording::confidence(share))
        }
        (AnswerOutcome::Inconclusive, _) => " (inconclusive)".to_owned(),
        _ => String::new(),
    };
    let evidence = answer.evidence.iter().filter(|_| *name != StepName::Reproduce).map(sample_cells);
    let levels: Vec<String> = answer.factors.iter().map(|(name, level)| format!("{name}={level}")).collect();
    let below = [
        list("levels", if *name == StepName::Reproduce { &levels } else { &[] }),
        details(answer),
        section("evidence", evidence),
        lines("hint", &answer.hints),
    ];
    let below: String = below.concat().lines().map(|line| format!("  {line}\n")).collect();
    format!("{BOLD}{:14}{BOLD:#}{}{verdict}\n{below}", name.to_string(), wording::plain(&answer.summary))
}

/// The rate over all trials is left out: most of them were of commits, levels and lists that were meant to pass.
pub fn page(summary: &Summary, answer: &Answer) -> String {
    let (hunted, others): (Vec<_>, Vec<_>) =
        summary.findings.iter().partition(|group| answer.hunted.contains(&group.first.signature));
    let others: Vec<String> = others
        .iter()
        .map(|group| format!("{} in {}", group.first.signature, hangdog_model::words::counted(group.count, "trial")))
        .collect();
    let shown = hunted.iter().take(2).map(|group| format!("{}\n", text::first_of(group, true)));
    let steps = answer.steps.iter().filter(|_| answer.steps.len() > 1).map(step);
    let end = [
        lines("trials", &[wording::counts(summary.counts)]),
        list("also seen", &others),
        lines("warning", &answer.warnings),
        lines("hint", &answer.hints),
        lines("reproduce", answer.reproduce.as_slice()),
        lines("after a fix", answer.verify.as_slice()),
    ];
    shown.chain(steps).chain(["\n".to_owned(), headline(answer)]).chain(end).chain([text::footer(summary)]).collect()
}
