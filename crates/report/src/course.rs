//! What a summary leaves out and charts need: how trials, tests and searches went over time. Its size is bounded.

use hangdog_model::answer::HuntStep;
use hangdog_model::chaos::ChaosRun;
use hangdog_model::search::{Outcome, Outlook, Plan, Probe, SearchEvent, Step};
use hangdog_model::{Counts, TestRun, Trial, Verdict};
use hangdog_search::Rate;
use std::collections::BTreeMap;

const MOST_BATCHES: usize = 160;
const MOST_CHAOS_RUNS: usize = 100;
const MOST_LEVELS: usize = 100_000;
const MOST_LENGTHS: usize = 100_000;

/// Trials that ended one after another.
#[derive(Clone, Copy, Default)]
pub struct Batch {
    pub first_trial: u64,
    pub counts: Counts,
    pub seconds: f64,
}

/// The search and the host of a step, by which it may later be set aside.
#[derive(Clone, Default, PartialEq, Eq, PartialOrd, Ord)]
struct Origin(String, Option<String>);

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
    /// By the positions of a factor and of its level.
    levels: BTreeMap<((usize, usize), Origin), Rate>,
    lengths: Vec<(Origin, usize, bool)>,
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
            SearchEvent::SetAside(decision) => {
                let counts = |Origin(search, host): &Origin| !decision.voids(search, host.as_deref());
                self.levels.retain(|(_, origin), _| counts(origin));
                self.lengths.retain(|(origin, ..)| counts(origin));
            }
            SearchEvent::Step(step) if step.outcome.as_hit().is_some() => self.add_step(step),
            _ => {}
        }
    }

    fn add_step(&mut self, step: &Step) {
        let (origin, is_hit) = (Origin(step.search.clone(), step.host.clone()), step.outcome == Outcome::Hit);
        match &step.probe {
            Probe::Levels(levels) => {
                for key in levels.iter().copied().enumerate().map(|level| (level, origin.clone())) {
                    if self.levels.len() < MOST_LEVELS || self.levels.contains_key(&key) {
                        let rate = self.levels.entry(key).or_default();
                        (rate.failures, rate.trials) = (rate.failures + u64::from(is_hit), rate.trials + 1);
                    }
                }
            }
            Probe::Items(list) if self.lengths.len() < MOST_LENGTHS => self.lengths.push((origin, list.len(), is_hit)),
            _ => {}
        }
    }

    /// Of the steps that had a factor at one level. Both go by their positions in the plan.
    pub fn rate_at(&self, factor: usize, level: usize) -> Rate {
        let rates = self.levels.range(((factor, level), Origin::default())..((factor, level + 1), Origin::default()));
        rates.fold(Rate::default(), |sum, (_, rate)| Rate {
            failures: sum.failures + rate.failures,
            trials: sum.trials + rate.trials,
        })
    }

    /// The length of each list that a shrink tried, and whether it failed.
    pub fn lengths(&self) -> Vec<(usize, bool)> {
        self.lengths.iter().map(|&(_, length, is_hit)| (length, is_hit)).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use hangdog_model::search::SetAside;

    #[test]
    fn the_steps_of_a_host_that_is_set_aside_stop_counting() {
        let mut course = Course::default();
        for (host, level, outcome) in [("a", 0, Outcome::Miss), ("b", 0, Outcome::Hit), ("a", 1, Outcome::Hit)] {
            let (search, host, probe) = ("isolate".to_owned(), Some(host.to_owned()), Probe::Levels(vec![level]));
            let step = Step { search, number: 0, trial: None, host, probe, outcome, seconds: 0.0, block: None };
            course.add_search(&SearchEvent::Step(step));
        }
        let mut after = |search: &str, restarts| {
            course.add_search(&SearchEvent::SetAside(SetAside { search: search.into(), host: "b".into(), restarts }));
            [0, 1].map(|level| course.rate_at(0, level)).map(|rate| (rate.failures, rate.trials))
        };
        assert_eq!(after("bisect", true), [(1, 2), (1, 1)]);
        assert_eq!(after("isolate", false), [(0, 1), (1, 1)]);
        assert_eq!(after("isolate", true), [(0, 0), (0, 0)]);
    }
}
