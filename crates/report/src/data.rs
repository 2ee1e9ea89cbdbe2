//! All that a report is made from.

use crate::Tally;
use crate::course::Course;
use crate::secrets::Secrets;
use crate::wording::is_search;
use hangdog_model::Signature;
use hangdog_model::answer::{Answer, HuntStep, StepName};
use hangdog_model::{Finding, Scene, Start, Summary, Timeline, Verdict};
use std::collections::BTreeMap;

/// Findings after these get a row in a table, and no section.
pub const DETAILED_FINDINGS: usize = 8;

/// The files that were kept of one trial.
#[derive(Default)]
pub struct Exhibit {
    pub scene: Option<Scene>,
    pub timeline: Option<Timeline>,
}

pub struct ReportData {
    pub summary: Summary,
    pub start: Start,
    /// The text of the record's `reproduce.sh`, which whoever gets a report may not have.
    pub script: Option<String>,
    /// The end of what `--on-hang` printed, by the trial's number.
    pub on_hang_lines: BTreeMap<u64, Vec<String>>,
    secrets: Secrets,
    pub(crate) seconds: f64,
    pub(crate) course: Course,
    /// By signature, sorted.
    pub(crate) iterations: BTreeMap<Signature, Vec<u64>>,
    /// By the trial's number.
    pub(crate) exhibits: BTreeMap<u64, Exhibit>,
}

impl ReportData {
    pub fn new(tally: &Tally, summary: Summary) -> ReportData {
        let detailed = summary.findings.iter().take(DETAILED_FINDINGS).map(|group| &group.first.signature);
        let slots = summary.slots.len().max(1) as f64;
        ReportData {
            iterations: detailed.map(|signature| (signature.clone(), tally.iterations_of(signature))).collect(),
            start: tally.start.clone().unwrap_or_default(),
            // The clock is written only once a second.
            seconds: tally.elapsed_seconds.max(tally.course.trial_seconds / slots),
            course: tally.course.clone(),
            secrets: tally.secrets.clone(),
            exhibits: BTreeMap::new(),
            script: None,
            on_hang_lines: BTreeMap::new(),
            summary,
        }
    }

    /// Adds the files that a page draws from. `load` is given a trial's number.
    pub fn with_exhibits(mut self, mut load: impl FnMut(u64) -> Exhibit) -> ReportData {
        let firsts = self.summary.findings.iter().take(DETAILED_FINDINGS).map(|group| group.first_trial);
        let pass = self.course.first_pass.filter(|_| self.summary.counts.worst() == Verdict::Pass);
        let masked = |Exhibit { scene, timeline }| Exhibit {
            scene: self.secrets.mask(&scene).unwrap_or(scene),
            timeline: self.secrets.mask(&timeline).unwrap_or(timeline),
        };
        self.exhibits = firsts.chain(pass).map(|trial| (trial, masked(load(trial)))).collect();
        self
    }

    /// A search provokes failures to learn from them, so only its answer says how it went.
    pub(crate) fn expects_failures(&self) -> bool {
        is_search(&self.summary.command) && self.summary.command != "hunt"
    }

    /// Of a hunt: all its steps or, before it has an answer, those that are over.
    pub(crate) fn steps(&self) -> &[HuntStep] {
        self.summary.answer.as_ref().map_or(&self.course.steps, |answer| &answer.steps)
    }

    /// What one search came to, on its own or as a step of a hunt.
    pub(crate) fn answer_of(&self, search: StepName) -> Option<&Answer> {
        let step = self.steps().iter().find(|step| step.step == search).map(|step| &step.answer);
        step.or(self.summary.answer.as_ref().filter(|_| self.summary.command == search.name()))
    }

    /// The most severe, or the one that a hunt was after.
    pub(crate) fn main_finding(&self) -> Option<&Finding> {
        let mut findings = self.summary.findings.iter().map(|group| &group.first);
        let hunted = self.summary.answer.as_ref().map_or(&[][..], |answer| &answer.hunted);
        findings
            .clone()
            .find(|finding| hunted.contains(&finding.signature))
            .or(findings.next())
            .filter(|_| !self.expects_failures())
    }

    /// Whether the ranks were hangdog's own, whose timeline says little.
    pub(crate) fn has_own_ranks(&self) -> bool {
        self.summary.stress.is_some() || self.summary.link.is_some()
    }

    fn arguments(&self) -> Vec<String> {
        self.start.arguments.iter().map(|word| word.to_os_string().to_string_lossy().into_owned()).collect()
    }

    /// The job's command line or, where there is none, hangdog's own arguments.
    pub(crate) fn job(&self) -> Vec<String> {
        let mut words = self.arguments();
        match words.iter().position(|word| word == "--") {
            Some(at) => words.split_off(at + 1),
            None => words.into_iter().filter(|word| word != "--json").collect(),
        }
    }

    /// The command that was run, with the seed that it was given or drew.
    pub(crate) fn rerun(&self) -> String {
        let Summary { stress, link, .. } = &self.summary;
        let recorded = stress.as_ref().map(|stress| &stress.rerun).or(link.as_ref().map(|link| &link.rerun));
        if let Some(rerun) = recorded.filter(|rerun| !rerun.is_empty()) {
            return rerun.clone();
        }
        let mut own = self.arguments();
        let job = own.split_off(own.iter().position(|word| word == "--").unwrap_or(own.len()));
        own.retain(|word| word != "--json");
        let learned = self.summary.chaos.as_ref().and_then(|chaos| chaos.signature.as_ref().and(chaos.recipe.as_ref()));
        if let Some(recipe) = learned.filter(|_| self.summary.command == "run") {
            own.iter_mut().filter(|word| *word == "--chaos").for_each(|word| *word += &format!("={recipe}"));
        }
        let has_one_seed = !job.is_empty() && self.summary.comparison.is_none();
        if has_one_seed && !own.iter().any(|word| word.split('=').next() == Some("--seed")) {
            own.extend(["--seed".to_owned(), self.start.seed.clone()]);
        }
        format!("hangdog {}", shell_words::join(own.iter().chain(&job)))
    }
}
