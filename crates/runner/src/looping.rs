//! Runs one job again and again, until a count, a time or a failure ends that.

use crate::chaos::{Schedule, Wish};
use crate::invocation::Message;
use crate::placement::Placement;
use crate::pool::Pool;
use crate::session::Session;
use crate::settings::{SlotSettings, TrialSettings};
use crate::slot::{self, OutputSink};
use hangdog_model::Signature;
use hangdog_model::{Held, Trial};
use hangdog_sys::error::{Error, Result};
use hangdog_trial::Job;
use regex::Regex;
use std::collections::HashSet;

pub struct Loop {
    pub job: Job,
    pub trial: TrialSettings,
    pub slots: SlotSettings,
    pub most_trials: Option<u64>,
    pub most_seconds: Option<f64>,
    /// Stop at the first failure whose signature matches.
    pub until: Option<Regex>,
    /// Stop at the first hang, and leave the job alive.
    pub holds: bool,
    pub chaos: Option<Wish>,
}

impl Loop {
    pub fn is_one_trial(&self) -> bool {
        self.most_trials == Some(1)
    }

    /// Sets `held` if a job is left alive, even where an error follows.
    pub fn run(&self, session: &Session, output: Option<OutputSink>, held: &mut Option<Held>) -> Result<()> {
        let placement = Placement::of(&self.slots, &self.trial);
        let (_home, mut slots) = slot::set_up_slots(session, &self.slots, &self.trial, placement.as_ref(), &self.job)?;
        slots.truncate(self.most_trials.map_or(usize::MAX, |most| most as usize));
        for slot in &mut slots {
            (slot.output, slot.holds) = (output, self.holds);
        }
        std::thread::scope(|scope| {
            self.fill(&mut Pool::new(scope, slots), session, held).inspect_err(|_| session.cancel().stop_all())
        })
    }

    /// A trial is counted only once a slot can run it, so that a slot in Slurm's queue holds nothing up.
    fn fill(&self, pool: &mut Pool, session: &Session, held: &mut Option<Held>) -> Result<()> {
        let mut schedule = Schedule::resuming(self.chaos.as_ref().and(session.invocation.resumed.as_deref()))?;
        let mut started = session.state().tally.counts.total();
        let mut announced = HashSet::new();
        loop {
            if !self.wants_another_after(started, session) {
                if pool.in_flight() == 0 {
                    return Ok(());
                }
                pool.release_idle_nodes();
            } else if pool.next_slot().is_some() {
                pool.start(self.next_job(&mut schedule, session), None);
                started += 1;
                continue;
            }
            let Some(result) = pool.wait()? else { continue };
            *held = held.take().or(result.held);
            match result.trial {
                Some(_) if held.is_some() || self.has_found_enough(session) => session.cancel().stop_all(),
                Some(trial) => {
                    schedule.tell(&trial);
                    self.announce(&trial, &mut announced, session);
                }
                None if self.slots.slurm_arguments.is_some() || session.cancel().is_stopping() => started -= 1,
                None => {
                    return Err(Error::internal("a signal ended the keeper process, and with it the trial")
                        .hint("the job may be signalling its parent, or processes by name"));
                }
            }
        }
    }

    fn has_found_enough(&self, session: &Session) -> bool {
        self.until.as_ref().is_some_and(|wanted| session.state().tally.has_failure(|it| wanted.is_match(it)))
    }

    fn wants_another_after(&self, started: u64, session: &Session) -> bool {
        let has_time = started == 0 || self.most_seconds.is_none_or(|seconds| session.elapsed_seconds() < seconds);
        let has_room = self.most_trials.is_none_or(|most| started < most);
        has_time && has_room && !session.cancel().is_stopping() && !self.has_found_enough(session)
    }

    fn next_job(&self, schedule: &mut Schedule, session: &Session) -> Job {
        let Some(wish) = &self.chaos else { return self.job.clone() };
        let spent = (!self.is_one_trial()).then(|| session.budget_spent(self.most_trials, self.most_seconds));
        schedule.perturb(&self.job, wish, session.seed, spent)
    }

    /// Tells of the first finding of each kind, so that a night's loop need not end before its findings can be read.
    fn announce(&self, trial: &Trial, announced: &mut HashSet<Signature>, session: &Session) {
        if let Some(finding) = &trial.finding
            && !self.is_one_trial()
            && announced.insert(finding.signature.clone())
        {
            session.tell(Message::Found(finding, trial.number));
        }
    }
}
