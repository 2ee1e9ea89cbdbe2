//! Runs any search on real trials: replays the record, then asks, prepares, runs, records and tells.

use super::context::SearchContext;
use super::warm_up::{Variants, settle_chaos};
use hangdog_model::Trial;
use hangdog_model::search::{Outcome, Outlook, Probe, SearchEvent, Step};
use hangdog_runner::TrialResult;
use hangdog_search::bad_hosts::{self, BadHosts};
use hangdog_search::{Search, Settings, Stage};
use hangdog_sys::error::{Error, Result};
use hangdog_trial::Job;
use std::collections::HashMap;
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
    fn prepare(&mut self, probe: &ProbeOf<Self>, context: &mut SearchContext) -> Result<Option<Job>>;
    /// Whether preparing it would change what the trials of the `running` probes see.
    fn disturbs(&self, probe: &ProbeOf<Self>, running: &[&ProbeOf<Self>]) -> bool;
    /// A search that has been told nothing, if it may go on without the trials of a bad host.
    fn start_over(&self, _: Settings) -> Option<Self::Search> {
        None
    }
    fn judge(&mut self, trial: &Trial, context: &mut SearchContext) -> Result<Outcome> {
        context.outcome_of(trial)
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

    fn prepare(&mut self, probe: &ProbeOf<S>, context: &mut SearchContext) -> Result<Option<Job>> {
        self.0.prepare(probe, context)
    }
}

/// A trial that has been asked for, and its number.
type Asked<S> = (u64, hangdog_search::Trial<ProbeOf<S>>);

struct Course<'a, S: Subject> {
    subject: &'a mut S,
    search: &'a mut S::Search,
    last_number: u64,
    /// It waits for the trials that preparing it would disturb.
    next: Option<Asked<S>>,
    /// By slot.
    in_flight: HashMap<usize, Asked<S>>,
    /// All that the search has been told.
    steps: Vec<Step>,
    hosts: BadHosts,
    last_outlook: Instant,
}

/// Returns when the search is over, the budget is spent or the user interrupts.
pub fn drive<S: Subject>(subject: &mut S, search: &mut S::Search, context: &mut SearchContext) -> Result<()> {
    settle_chaos(&mut Openings(subject, search), context)?;
    let recorded = Vec::from_iter(context.past.steps.extract_if(.., |step| step.search == subject.name()));
    let (last_number, next, in_flight, steps, hosts) = Default::default();
    let mut course =
        Course { subject, search, last_number, next, in_flight, steps, hosts, last_outlook: Instant::now() };
    recorded.into_iter().try_for_each(|step| course.tell(step))?;
    loop {
        if course.search.is_over() || course.subject.has_enough() {
            if course.search.has_come_to_nothing() && course.set_aside_a_host(context)? {
                continue;
            }
            break;
        }
        let may_start = context.may_start_trial();
        if !may_start && course.in_flight.is_empty() || context.is_out_of_time() {
            break;
        } else if !(may_start && course.start_one(context)?) {
            context.pool.wait()?.map_or(Ok(()), |result| course.take_result(result, context))?;
        }
    }
    context.pool.abandon(context.stop().is_some())?;
    record_outlook(subject, search, context)
}

impl<S: Subject> Course<'_, S> {
    fn tell(&mut self, step: Step) -> Result<()> {
        let misfit = || {
            Error::usage(format!("step {} of the record does not fit its plan", step.number))
                .hint("leave out --resume to start a new search")
        };
        let probe = self.subject.restore(step.probe.clone()).ok_or_else(misfit)?;
        self.search.tell(&hangdog_search::Trial { probe, block: step.block }, step.outcome, step.seconds);
        self.last_number = self.last_number.max(step.number);
        self.hosts.tell(&step);
        self.steps.push(step);
        Ok(())
    }

    /// Says whether it got anywhere.
    fn start_one(&mut self, context: &mut SearchContext) -> Result<bool> {
        let is_alone = self.in_flight.is_empty();
        if !context.pool.choose_slot(|host| is_alone || host.is_none_or(|host| !self.hosts.should_wait(host))) {
            return Ok(false);
        }
        let (number, asked) = self.next.take().unwrap_or_else(|| {
            self.last_number = self.last_number.saturating_add(1);
            (self.last_number, self.search.ask(self.last_number, self.subject.stage()))
        });
        let running = Vec::from_iter(self.in_flight.values().map(|(_, asked)| &asked.probe));
        if !is_alone && self.subject.disturbs(&asked.probe, &running) {
            self.next = Some((number, asked));
            return Ok(false);
        }
        let progress = self.subject.progress(self.search);
        context.show_progress(progress.clone());
        match self.subject.prepare(&asked.probe, context)? {
            // A build that was cut short says nothing about its commit.
            _ if context.is_cut_short() => {}
            None => self.conclude((number, asked), None, Outcome::Skip, context)?,
            Some(job) => self.in_flight.extend(context.start_trial(job).map(|slot| (slot, (number, asked)))),
        }
        context.show_progress(progress);
        Ok(true)
    }

    fn take_result(&mut self, result: TrialResult, context: &mut SearchContext) -> Result<()> {
        let Some((asked, trial)) = self.in_flight.remove(&result.slot).zip(result.trial) else { return Ok(()) };
        self.subject.stage().ran(trial.seconds, result.seconds);
        let outcome = self.subject.judge(&trial, context)?;
        self.conclude(asked, Some(&trial), outcome, context)?;
        if !self.search.is_over() {
            self.set_aside_a_host(context)?;
        }
        Ok(())
    }

    fn conclude(
        &mut self,
        (number, asked): Asked<S>,
        trial: Option<&Trial>,
        outcome: Outcome,
        context: &SearchContext,
    ) -> Result<()> {
        let step = Step {
            search: self.subject.name().into(),
            number,
            trial: trial.map(|trial| trial.number),
            host: trial.and_then(|trial| context.host_of(trial)),
            probe: self.subject.store(&asked.probe),
            outcome,
            seconds: trial.map_or(0.0, |trial| trial.seconds),
            block: asked.block,
        };
        context.record(SearchEvent::Step(step.clone()))?;
        self.tell(step)?;
        if number >= 16 && number.is_power_of_two() || self.last_outlook.elapsed() > BETWEEN_OUTLOOKS {
            self.last_outlook = Instant::now();
            record_outlook(self.subject, self.search, context)?;
        }
        Ok(())
    }

    /// Looks for a bad host. If there is one, the search goes on as though that host had never been given a trial.
    fn set_aside_a_host(&mut self, context: &mut SearchContext) -> Result<bool> {
        let found = self.hosts.find(self.subject.name(), self.search.is_over());
        let Some(((decision, why), fresh)) =
            found.and_then(|found| Some((found, self.subject.start_over(context.settings())?)))
        else {
            return Ok(false);
        };
        let mut steps = std::mem::take(&mut self.steps);
        bad_hosts::apply(&decision, &mut steps);
        context.set_aside(decision, why)?;
        context.pool.abandon(false)?;
        (self.next, self.in_flight, self.hosts) = Default::default();
        *self.search = fresh;
        steps.into_iter().try_for_each(|step| self.tell(step)).map(|()| true)
    }
}

fn record_outlook<S: Subject>(subject: &S, search: &S::Search, context: &SearchContext) -> Result<()> {
    subject.outlook(search).map_or(Ok(()), |outlook| context.record(SearchEvent::Outlook(outlook)))
}
