//! What a summary leaves out and charts need: how trials, tests and searches went over time. Its size is bounded.

use hangdog_model::answer::HuntStep;
use hangdog_model::chaos::ChaosRun;
use hangdog_model::search::{Outcome, Outlook, Plan, Probe, SearchEvent, Step};
use hangdog_model::{Counts, TestRun, Trial, Verdict};
use hangdog_search::Rate;
use std::collections::BTreeMap;

const MOST_BATCHES: usize = 160;
const MOST_CONFIGURATIONS: usize = 4096;
const MOST_CHAOS_RUNS: usize = 100;
const MOST_LENGTHS: usize = 100_000;

/// Trials that ended one after another.
#[derive(Clone, Copy, Default)]
pub struct Batch {
    pub first_trial: u64,
    pub counts: Counts,
    pub seconds: f64,
}

#[derive(Clone, Default)]
pub struct Course {
    pub batches: Vec<Batch>,
    /// Each batch holds two to the power of this many trials.
    pub doublings: u32,
    pub trial_seconds: f64,
    /// The number and the tests of the trial in which memory grew most.
    pub greediest: Option<(u64, Vec<TestRun>)>,
    growth_bytes: i64,
    /// The first trial that passed and kept evidence.
    pub first_pass: Option<u64>,
    /// What `--chaos` did to the first trial of each signature, by its number.
    pub chaos: BTreeMap<u64, ChaosRun>,
    pub plans: Vec<Plan>,
    /// Of a hunt, in the order in which they ended.
    pub steps: Vec<HuntStep>,
    pub outlook: Option<Outlook>,
    /// By the position of each factor's level.
    pub configurations: BTreeMap<Vec<usize>, Rate>,
    /// The length of each list that a shrink tried, and whether it failed.
    pub lengths: Vec<(usize, bool)>,
    pub warnings: Vec<String>,
}

impl Course {
    pub fn add_trial(&mut self, trial: &Trial) {
        if self.batches.last().is_none_or(|last| last.counts.total() >= 1 << self.doublings) {
            if self.batches.len() == MOST_BATCHES {
                self.halve();
            }
            self.batches.push(Batch { first_trial: trial.number, ..Batch::default() });
        }
        if let Some(batch) = self.batches.last_mut() {
            batch.counts.add(trial.verdict);
            batch.seconds += trial.seconds;
        }
        self.trial_seconds += trial.seconds;
        if trial.verdict == Verdict::Pass && trial.evidence.is_some() && self.first_pass.is_none() {
            self.first_pass = Some(trial.number);
            self.add_first(trial);
        }
        let growth = trial.tests.iter().fold(0, |sum: i64, test| sum.saturating_add(test.growth_bytes));
        if trial.tests.len() > 1 && (self.greediest.is_none() || growth > self.growth_bytes) {
            (self.greediest, self.growth_bytes) = (Some((trial.number, trial.tests.clone())), growth);
        }
    }

    /// For a trial that is the first of its signature.
    pub fn add_first(&mut self, trial: &Trial) {
        if let Some(run) = trial.chaos.as_ref().filter(|_| self.chaos.len() < MOST_CHAOS_RUNS) {
            self.chaos.insert(trial.number, run.clone());
        }
    }

    fn halve(&mut self) {
        let join = |[first, second]: &[Batch; 2]| Batch {
            counts: first.counts.plus(second.counts),
            seconds: first.seconds + second.seconds,
            ..*first
        };
        self.batches = self.batches.as_chunks().0.iter().map(join).collect();
        self.doublings += 1;
    }

    pub fn add_search(&mut self, event: &SearchEvent) {
        match event {
            SearchEvent::Plan(plan) => self.plans.push(plan.clone()),
            SearchEvent::Concluded(step) => self.steps.push((**step).clone()),
            SearchEvent::Outlook(outlook) => self.outlook = Some(outlook.clone()),
            SearchEvent::Warning { text } => self.warnings.push(text.clone()),
            SearchEvent::Step(step) if step.outcome.as_hit().is_some() => self.add_step(step),
            _ => {}
        }
    }

    fn add_step(&mut self, step: &Step) {
        let is_hit = step.outcome == Outcome::Hit;
        match &step.probe {
            Probe::Levels(levels)
                if self.configurations.len() < MOST_CONFIGURATIONS || self.configurations.contains_key(levels) =>
            {
                let rate = self.configurations.entry(levels.clone()).or_default();
                (rate.failures, rate.trials) = (rate.failures + u64::from(is_hit), rate.trials + 1);
            }
            Probe::Items(list) if self.lengths.len() < MOST_LENGTHS => self.lengths.push((list.len(), is_hit)),
            _ => {}
        }
    }
}
