//! Runs any search on real trials: replays the record, then asks, prepares, runs, records and tells.

use super::lab::Lab;
use super::warm_up::{Variants, settle_chaos};
use crate::error::{Error, Result};
use hangdog_model::Trial;
use hangdog_model::search::{Outcome, Outlook, Probe, SearchEvent, Step};
use hangdog_search::{Search, Stage};
use hangdog_trial::Job;
use std::time::{Duration, Instant};

const BETWEEN_OUTLOOKS: Duration = Duration::from_secs(120);

type ProbeOf<S> = <<S as Subject>::Search as Search>::Probe;

/// The real thing that a search's probes stand for.
pub trait Subject {
    type Search: Search;

    /// Tells its steps from those of other searches in the record.
    fn name(&self) -> &'static str;
    fn stage(&mut self) -> &mut Stage<ProbeOf<Self>>;
    fn store(&self, probe: &ProbeOf<Self>) -> Probe;
    fn restore(&self, stored: Probe) -> Option<ProbeOf<Self>>;
    /// `None` if the probe cannot be tested.
    fn prepare(&mut self, probe: &ProbeOf<Self>, lab: &mut Lab) -> Result<Option<Job>>;
    fn judge(&mut self, trial: &Trial, lab: &mut Lab) -> Result<Outcome> {
        lab.outcome_of(trial)
    }
    /// Whether enough is known, although the search is not over.
    fn has_enough(&self) -> bool {
        false
    }
    /// What the search believes, for reports of a record that has no answer yet, and for their charts.
    fn outlook(&self, _: &Self::Search) -> Option<Outlook> {
        None
    }
    /// The leading suspects, for the status line.
    fn progress(&self, search: &Self::Search) -> String;
}

/// Where a search that has been told nothing looks for the failure.
struct Openings<'a, S: Subject>(&'a mut S, &'a mut S::Search);

impl<S: Subject> Variants for Openings<'_, S> {
    type Variant = ProbeOf<S>;

    fn fresh(&mut self, number: u64) -> ProbeOf<S> {
        self.1.ask(number, self.0.stage()).probe
    }

    fn prepare(&mut self, probe: &ProbeOf<S>, lab: &mut Lab) -> Result<Option<Job>> {
        self.0.prepare(probe, lab)
    }
}

/// Returns when the search is over, the budget is spent or the user interrupts.
pub fn drive<S: Subject>(subject: &mut S, search: &mut S::Search, lab: &mut Lab) -> Result<()> {
    settle_chaos(&mut Openings(subject, search), lab)?;
    let (name, mut number) = (subject.name(), 0);
    for step in lab.past.steps.extract_if(.., |step| step.search == name) {
        let misfit = || {
            Error::usage(format!("step {} of the record does not fit its plan", step.number))
                .hint("leave out --resume to start a new search")
        };
        let probe = subject.restore(step.probe).ok_or_else(misfit)?;
        search.tell(&hangdog_search::Trial { probe, block: step.block }, step.outcome, step.seconds);
        number = number.max(step.number);
    }
    let mut last_outlook = Instant::now();
    while !search.is_over() && !subject.has_enough() && lab.stop().is_none() {
        number += 1;
        let progress = subject.progress(search);
        lab.show_progress(progress.clone());
        let asked = search.ask(number, subject.stage());
        let (trial, outcome, seconds) = match subject.prepare(&asked.probe, lab)? {
            // A build that was cut short says nothing about its commit.
            _ if lab.is_interrupted() => break,
            None => (None, Outcome::Skip, 0.0),
            Some(job) => {
                lab.show_progress(progress);
                let start = Instant::now();
                let Some(trial) = lab.run_trial(&job)? else { break };
                subject.stage().ran(trial.seconds, start.elapsed().as_secs_f64());
                (Some(trial.number), subject.judge(&trial, lab)?, trial.seconds)
            }
        };
        let probe = subject.store(&asked.probe);
        lab.record(SearchEvent::Step(Step {
            search: name.into(),
            number,
            trial,
            probe,
            outcome,
            seconds,
            block: asked.block,
        }))?;
        search.tell(&asked, outcome, seconds);
        if number >= 16 && number.is_power_of_two() || last_outlook.elapsed() > BETWEEN_OUTLOOKS {
            last_outlook = Instant::now();
            record_outlook(subject, search, lab)?;
        }
    }
    record_outlook(subject, search, lab)
}

fn record_outlook<S: Subject>(subject: &S, search: &S::Search, lab: &Lab) -> Result<()> {
    subject.outlook(search).map_or(Ok(()), |outlook| lab.record(SearchEvent::Outlook(outlook)))
}
