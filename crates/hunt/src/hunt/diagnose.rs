//! Who is to blame, by the vote of every trial that showed the hunted failure.

use crate::context::SearchContext;
use hangdog_model::answer::{Answer, AnswerOutcome, HuntStep, Sample, StepName};
use hangdog_model::{Event, Finding, telling_frame, words};
use hangdog_search::Rate;
use hangdog_sys::error::Result;
use std::collections::{BTreeMap, BTreeSet};

const MOST_KINDS: usize = 1000;
const SHOWN: usize = 4;

/// Whom a finding accuses, without pids and lines, which differ from trial to trial and from commit to commit.
fn accused(finding: &Finding) -> Option<String> {
    let ranks: Vec<u32> = finding.culprits.iter().filter_map(|culprit| culprit.rank).collect();
    let places: BTreeSet<&str> =
        finding.culprits.iter().filter_map(|culprit| Some(&*telling_frame(&culprit.stack)?.function)).collect();
    let places = places.into_iter().take(3).collect::<Vec<_>>().join(" and ");
    match (ranks.is_empty(), places.is_empty()) {
        _ if finding.singles_nobody_out => None,
        (true, true) => None,
        (true, false) => Some(format!("the code in {places}")),
        (false, true) => Some(words::ranks(ranks)),
        (false, false) => Some(format!("{} in {places}", words::ranks(ranks))),
    }
}

pub fn run(context: &SearchContext) -> Result<Option<HuntStep>> {
    let (mut votes, mut trials) = (BTreeMap::<String, u64>::new(), 0);
    hangdog_record::read(context.record_folder(), |event| {
        let Event::Trial(trial) = event else { return };
        let Some(finding) = trial.finding.filter(|finding| context.is_hunted(&finding.signature)) else { return };
        trials += 1;
        let Some(accused) = accused(&finding) else { return };
        if votes.len() < MOST_KINDS || votes.contains_key(&accused) {
            *votes.entry(accused).or_default() += 1;
        }
    })?;
    let mut evidence: Vec<Sample> =
        votes.into_iter().map(|(of, failures)| Sample { of, failures, trials, set_aside: 0 }).collect();
    evidence.sort_by_key(|sample| std::cmp::Reverse(sample.failures));
    evidence.truncate(SHOWN);
    let Some(Sample { of, failures, .. }) = evidence.first().cloned() else { return Ok(None) };
    let answer = match (Rate { failures, trials }).interval().0 {
        0.5.. => {
            Answer::new(AnswerOutcome::Found, format!("the blame falls on {of}, in {failures} of {trials} failures"))
        }
        _ if failures == trials => Answer::new(
            AnswerOutcome::Inconclusive,
            format!("the blame fell on {of}, but in only {}", words::counted(trials, "failure")),
        ),
        _ => Answer::new(
            AnswerOutcome::Inconclusive,
            format!("the blame moves: most often {of}, in {failures} of {trials} failures"),
        ),
    };
    let evidence = if evidence.len() > 1 { evidence } else { Vec::new() };
    Ok(Some(HuntStep { step: StepName::Diagnose, answer: Answer { evidence, ..answer } }))
}
