//! The top of a report: the answer in a sentence, a few figures, and the command that shows it again.

use super::{role, thousands, who};
use crate::ReportData;
use crate::document::{Badge, Block, Document, Figure, Tone};
use crate::wording;
use crate::wording::cautions;
use hangdog_model::answer::{Answer, AnswerOutcome, StepName};
use hangdog_model::{Finding, exit_code, telling_frame, words};
use std::collections::BTreeSet;

pub fn finding_badge(finding: &Finding) -> Badge {
    let word = finding.qualifier().map_or(finding.verdict.to_string(), |it| format!("{} ({it})", finding.verdict));
    Badge { word, tone: if finding.verdict.is_failure() { Tone::Bad } else { Tone::Unsure } }
}

pub fn answer_badge(answer: &Answer) -> Badge {
    let tone = match answer.outcome.exit_code() {
        exit_code::OK => Tone::Good,
        exit_code::FAILED => Tone::Bad,
        _ => Tone::Unsure,
    };
    Badge { word: answer.outcome.name().replace('-', " "), tone }
}

/// The verdict in a word, and in a sentence.
pub fn verdict(data: &ReportData) -> (Badge, String) {
    let (summary, counts) = (&data.summary, data.summary.counts);
    let open = |word: &str| Badge { word: word.to_owned(), tone: Tone::Unsure };
    if let Some(answer) = &summary.answer {
        let was_reproduced = data.answer_of(StepName::Reproduce).is_some_and(|it| it.outcome == AnswerOutcome::Found);
        let badge = data.main_finding().filter(|_| was_reproduced).map_or_else(|| answer_badge(answer), finding_badge);
        return (badge, answer.summary.clone());
    } else if data.expects_failures() {
        let trials = words::counted(counts.total(), "trial");
        return (open("no answer"), format!("The search has come to no answer in its {trials} so far."));
    } else if let Some(group) = summary.findings.first().filter(|group| group.interrupted) {
        return (open("stalled"), format!("When hangdog was interrupted, {}", group.first.summary));
    } else if let Some(group) = summary.findings.first() {
        return (finding_badge(&group.first), group.first.summary.clone());
    }
    let sentence = match (&summary.stress, summary.failure_rate) {
        _ if counts.total() == 0 && data.has_own_ranks() => {
            return (
                open("no verdict"),
                "It has not come to its end. All that was checked before is counted below.".to_owned(),
            );
        }
        _ if counts.total() == 0 => return (open("no verdict"), "No trial has finished.".to_owned()),
        _ if let Some(link) = &summary.link => {
            format!(
                "All {} exchanges over {} were checked, and were right.",
                thousands(link.verified_ops()),
                link.transport
            )
        }
        (Some(stress), _) => {
            format!("All {} operations were checked on every rank, and were right.", thousands(stress.verified_ops()))
        }
        (None, Some(rate)) if counts.total() > 1 => {
            format!("All {} trials passed, so the failure rate is {}.", thousands(counts.total()), wording::rate(&rate))
        }
        _ => "The job passed.".to_owned(),
    };
    let so_far = if summary.unfinished.is_some() { "pass so far" } else { "pass" };
    (Badge { word: so_far.to_owned(), tone: Tone::Good }, sentence)
}

fn culprit(finding: &Finding) -> Option<Figure> {
    // A bare pid adds nothing to the sentence above it.
    let first = finding.culprits.first().filter(|first| first.rank.is_some() || !first.stack.is_empty())?;
    let ranks: Option<Vec<u32>> = finding.culprits.iter().map(|culprit| culprit.rank).collect();
    let processes = BTreeSet::from_iter(finding.culprits.iter().map(|culprit| (&culprit.host, culprit.pid)));
    let is_alone = processes.len() == 1;
    let name = match ranks.map(words::ranks) {
        Some(ranks) if ranks.len() < 20 => ranks,
        _ if is_alone && finding.culprits.len() == 1 => who(first),
        _ if is_alone => words::counted(finding.culprits.len() as u64, "thread"),
        _ => words::counted(processes.len() as u64, "process"),
    };
    let place = telling_frame(&first.stack).map(|frame| frame.place()).unwrap_or(first.host.clone());
    Some(Figure::new(role(finding), name, place))
}

fn figures(data: &ReportData) -> Vec<Figure> {
    let (summary, counts) = (&data.summary, data.summary.counts);
    let first = data.main_finding();
    let answer = summary.answer.as_ref().filter(|answer| answer.outcome != AnswerOutcome::Inconclusive);
    let is_loop = counts.total() > 1 || data.expects_failures();
    let rate = summary.failure_rate.filter(|_| is_loop && !crate::is_search(&summary.command));
    let rate = rate.map(|rate| match counts.failures() {
        0 => Figure::new("Failure rate", format!("under {}", wording::bound(rate.high)), "at 95% confidence"),
        _ => {
            let interval = format!("95%: {} to {}", wording::percent(rate.low), wording::percent(rate.high));
            let label = match summary.findings.len() {
                _ if summary.chaos.is_some() => "Failures, over all recipes",
                2.. => "Failures of any kind",
                _ => "Failure rate",
            };
            Figure::new(label, wording::percent(rate.estimate), interval)
        }
    });
    let reproduced = data.answer_of(StepName::Reproduce).and_then(|answer| answer.evidence.first());
    let reproduced = reproduced
        .filter(|sample| sample.failures > 0)
        .map(|sample| Figure::new("Reproduced in", format!("{} of {}", sample.failures, sample.trials), &sample.of));
    let stress = summary.stress.iter().flat_map(|stress| {
        let cases = format!("in {}", words::counted(stress.cases.len() as u64, "case"));
        [
            Figure::new("Verified operations", thousands(stress.verified_ops()), cases),
            Figure::new("Ranks", stress.ranks.to_string(), format!("on {}", stress.backend)),
        ]
    });
    let link = summary.link.as_ref().map(|link| {
        Figure::new("Verified exchanges", thousands(link.verified_ops()), format!("over {}", link.transport))
    });
    let confidence = answer.and_then(|answer| answer.confidence);
    let blame_moves = data.answer_of(StepName::Diagnose).is_some_and(|it| it.outcome != AnswerOutcome::Found);
    let figures = [
        first.filter(|_| !blame_moves).and_then(culprit),
        confidence.map(|share| Figure::new("Confidence", wording::confidence(share), "")),
        rate.or(reproduced),
        is_loop.then(|| Figure::new("Trials", thousands(counts.total()), wording::counts(counts))),
        first.and_then(|it| it.stalled_seconds).map(|time| Figure::new("No progress for", words::duration(time), "")),
    ];
    let started = data
        .start
        .started
        .strip_suffix('Z')
        .and_then(|time| time.get(..16))
        .map(|time| format!("{} UTC", time.replace('T', " ")));
    let time = Figure::new("Time spent", words::duration(data.seconds), started.unwrap_or_default());
    figures.into_iter().flatten().chain(stress).chain(link).chain((data.seconds > 0.0).then_some(time)).collect()
}

pub fn opening(data: &ReportData) -> Document {
    let (summary, (badge, sentence)) = (&data.summary, verdict(data));
    let (label, text) = match summary.answer.as_ref().and_then(|answer| answer.reproduce.clone()) {
        Some(reproducer) => ("Reproduce", reproducer),
        None if summary.findings.is_empty() || summary.command == "inspect" || data.expects_failures() => {
            ("Command", data.rerun())
        }
        None => ("Reproduce", data.rerun()),
    };
    let script = data.script.clone().map(|text| Block::Command { label: "", text }.folded("What that script runs"));
    let verify = summary.answer.as_ref().and_then(|answer| answer.verify.clone());
    let verify = verify.map(|text| Block::Command { label: "After a fix", text });
    let lost = Some(summary.lost).filter(|&lost| lost > 0).map(|lost| words::counted(lost, "trial"));
    let lost = lost
        .map(|trials| format!("Lost with a host or a Slurm job, and counted as neither pass nor failure: {trials}."));
    let records =
        summary.comparison.as_ref().map(|it| format!(", over {}", words::counted(it.records.len() as u64, "record")));
    Document {
        subject: format!("hangdog {}{}", summary.command, records.unwrap_or_default()),
        badge,
        sentence,
        cautions: cautions(summary).into_iter().chain(lost).collect(),
        figures: figures(data),
        lead: [Some(Block::Command { label, text }), script, verify].into_iter().flatten().collect(),
        sections: Vec::new(),
    }
}
