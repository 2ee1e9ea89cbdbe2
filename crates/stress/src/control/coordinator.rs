//! Leads a run: gathers the ranks, hands out bursts, merges every rank's verdict, and stops at the first trouble.

use super::members::Members;
use super::message::{Done, HEARTBEAT, Hello, Ready, Report, Setup, ToRank, VERSION, check_shared};
use super::outcome::{StressResult, Trouble};
use super::rendezvous::Rendezvous;
use super::schedule::{Next, Schedule};
use super::stall::{Patience, Stall, diagnose};
use super::suspects::{GRACE, Suspects};
use super::tally::{Totals, note_wrong};
use super::testimony::most_telling;
use crate::backend::BackendChoice;
use crate::burst::{Settings, round_bytes};
use crate::clocks::SummaryTimer;
use crate::error::{Doing, Error, Result};
use crate::memory::Budget;
use crate::plan::{Cases, note_skipped};
use crate::process::Identity;
use crate::transport::listener::allow_connections;
use crate::transport::token::secret;
use hangdog_model::Kind;
use hangdog_model::{CaseResult, CaseTally, Certainty, Mismatch, StressSummary, words};
use std::ops::ControlFlow;
use std::time::{Duration, Instant};

/// What a message between two ranks costs, in bytes of work.
const MESSAGE_COST: usize = 4096;
/// A call that shows no progress of its own is given time to move its bytes at this rate.
const SLOWEST_BYTES_PER_SECOND: f64 = 50e6;

pub struct StressJob {
    pub cases: Cases,
    pub backend: BackendChoice,
    pub settings: Settings,
    pub rounds: u32,
    pub budget: Duration,
    /// Whether a burst may be cut short to keep the budget.
    pub may_shorten: bool,
    pub memory: Option<u64>,
    pub patience: Patience,
    /// The user's launcher has started the ranks, each below a parent that will [`super::report_end`].
    pub is_launched: bool,
}

pub enum Event<'a> {
    /// The ranks are ready, and the summary says what is left out.
    Began(&'a StressSummary),
    /// Several times a second, until the run ends.
    Tick {
        fraction: f64,
        verified_ops: u64,
        still_for: Duration,
    },
    /// Nothing has moved for this patience. To go on is to acquit it for as long again.
    Stalled(&'a Stall, Duration),
    Case(&'a CaseResult),
    Mixed(&'a CaseTally),
    /// Now and then in a soak, with the rows that are not finished too.
    SoFar(&'a StressSummary),
}

pub struct Coordinator {
    members: Members,
    /// For each case that can run, and then for the mixture.
    accounts: Vec<Totals>,
    earlier_trials: u64,
}

impl Coordinator {
    /// Opens the rendezvous for these ranks. The rows of results go on from those of an `earlier` trial of the same
    /// job.
    pub fn open(rendezvous: &Rendezvous, ranks: usize, earlier: Option<&StressResult>) -> Result<Self> {
        allow_connections(ranks)?;
        let accounts = earlier.map(|outcome| outcome.accounts.clone()).unwrap_or_default();
        let earlier_trials = earlier.map_or(0, |outcome| outcome.earlier_trials + 1);
        Ok(Self { members: Members::new(rendezvous.open()?, ranks), accounts, earlier_trials })
    }

    /// The ranks stay as they are afterwards, so that they can be looked at, until they are dismissed.
    pub fn run(&mut self, job: &StressJob, on_event: &mut dyn FnMut(Event) -> ControlFlow<()>) -> StressResult {
        let (backend, ranks, skipped) = (job.backend.to_string(), job.settings.ranks as u32, job.cases.skipped.clone());
        let summary = StressSummary { backend, ranks, skipped, ..StressSummary::default() };
        let (members, wrong, during) = (&mut self.members, Vec::new(), None);
        let mut run = Run {
            job,
            members,
            on_event,
            summary,
            wrong,
            suspects: Suspects::new(job.is_launched),
            start: Instant::now(),
            acquitted_at: Duration::ZERO,
            during,
            allowance: job.patience.for_joining(),
            fraction: 0.0,
            verified_ops: 0,
            epochs: 0,
        };
        let ended = run
            .set_up(self.earlier_trials)
            .and_then(|runnable| run.run_cases(&runnable, &mut self.accounts))
            .and_then(|()| run.shut_down());
        run.wrong.iter().for_each(|mismatch| note_wrong(&mut run.summary, mismatch.rank, &[mismatch.epoch]));
        // Wrong data explains whatever followed it.
        let trouble =
            most_telling(&run.wrong).map(|mismatch| Trouble::Wrong(Box::new(mismatch.clone()))).or(ended.err());
        let ranks = run.members.iter().map(|member| member.hello.identity.clone()).collect();
        StressResult {
            summary: run.summary,
            trouble,
            during: run.during,
            epochs: run.epochs,
            ranks,
            accounts: self.accounts.clone(),
            earlier_trials: self.earlier_trials,
        }
    }

    /// Has every rank end with `exit_code`, even one that is inside the library.
    pub fn dismiss(&self, exit_code: u8) {
        self.members.send(|_| ToRank::Dismiss(exit_code));
    }
}

struct Run<'a> {
    job: &'a StressJob,
    members: &'a mut Members,
    on_event: &'a mut dyn FnMut(Event) -> ControlFlow<()>,
    summary: StressSummary,
    wrong: Vec<Mismatch>,
    suspects: Suspects,
    start: Instant,
    /// How long the present standstill had lasted when it was last acquitted.
    acquitted_at: Duration,
    during: Option<String>,
    /// How long one healthy call may take now, however little patience the user has.
    allowance: Duration,
    fraction: f64,
    verified_ops: u64,
    epochs: u64,
}

impl Run<'_> {
    /// The ranks' reports, less those that are trouble.
    fn listen(&mut self) -> Result<Vec<(usize, Report)>, Trouble> {
        let news = self.members.listen().doing("hear the ranks").map_err(Trouble::Own)?;
        let (mut reports, now) = (Vec::new(), self.start.elapsed());
        for (rank, report) in news {
            match report {
                Some(Report::Wrong(mismatch)) => self.wrong.push(*mismatch),
                Some(Report::Failed(failure)) => self.suspects.add(Trouble::Failed(rank, failure), now),
                Some(report) => reports.push((rank, report)),
                None => self.suspects.add(Trouble::Lost(rank), now),
            }
        }
        let (fraction, verified_ops, still_for) = (self.fraction, self.verified_ops, self.members.still_for);
        let is_cancelled = (self.on_event)(Event::Tick { fraction, verified_ops, still_for }).is_break();
        self.suspects.verdict(now, still_for, is_cancelled).map_or(Ok(reports), Err)
    }

    fn check_for_stall(&mut self) -> Result<(), Trouble> {
        let still_for = self.members.still_for;
        // Before then, a position may be older than the standstill.
        let is_still = still_for > 4 * HEARTBEAT && !self.suspects.has_culprit();
        let stall = is_still.then(|| diagnose(&self.members.signs(), still_for)).flatten();
        let Some(mut stall) = stall else {
            self.acquitted_at = self.acquitted_at.min(still_for);
            return Ok(());
        };
        let is_on_a_network = !self.members.are_on_one_host() || matches!(self.job.backend, BackendChoice::Rdma(..));
        if stall.kind != Kind::Stopped && is_on_a_network {
            // What the ranks wait for may be held up in the network.
            stall.certainty = Certainty::Suspected;
        }
        if !self.wrong.is_empty() && still_for > GRACE {
            return Err(Trouble::Stuck(stall));
        }
        let patience = self.job.patience.of(stall.certainty, self.allowance);
        if still_for.saturating_sub(self.acquitted_at) >= patience {
            let start = Instant::now();
            self.members.send(|_| ToRank::Examining);
            let is_confirmed = (self.on_event)(Event::Stalled(&stall, patience)).is_break();
            // The caller may have taken seconds, in which the ranks may have gone on.
            if self.members.has_moved_since_last_heard() {
                return Ok(());
            } else if is_confirmed {
                return Err(Trouble::Stuck(stall));
            }
            self.members.still_for += start.elapsed();
            self.acquitted_at = self.members.still_for;
        }
        Ok(())
    }

    /// One answer from every rank, in rank order. Meanwhile it serves whatever else they ask.
    fn collect<T>(&mut self, answer: impl Fn(Report) -> Option<T>) -> Result<Vec<T>, Trouble> {
        let ranks = self.job.settings.ranks;
        let (mut answers, mut shared) = (Vec::from_iter((0..ranks).map(|_| None)), vec![None; ranks]);
        while answers.iter().any(Option::is_none) {
            for (rank, report) in self.listen()? {
                match report {
                    Report::Share(text) => shared[rank] = Some(text),
                    report => answers[rank] = answer(report),
                }
            }
            if shared.iter().all(Option::is_some) {
                let texts = Vec::from_iter(shared.iter_mut().filter_map(Option::take));
                check_shared(texts.iter().map(String::len).sum()).map_err(Trouble::Own)?;
                self.members.send(|_| ToRank::Shared(texts.clone()));
            }
            self.check_for_stall()?;
        }
        Ok(answers.into_iter().flatten().collect())
    }

    fn gather_ranks(&mut self) -> Result<(), Trouble> {
        while self.members.seats.iter().any(Option::is_none) {
            self.listen()?;
            if self.members.still_for > self.job.patience.for_joining() {
                let absent = (0..).zip(&self.members.seats).filter(|(_, seat)| seat.is_none()).map(|(rank, _)| rank);
                let waited = words::duration(self.members.still_for.as_secs_f64());
                return Err(usage(format!(
                    "{} did not join within {waited}{}",
                    words::ranks(absent),
                    self.members.refusals()
                )));
            }
        }
        let backend = &self.summary.backend;
        match self
            .members
            .iter()
            .map(|member| &member.hello)
            .find(|hello| hello.version != VERSION || hello.backend != *backend)
        {
            Some(odd) => Err(usage(format!(
                "rank {} runs hangdog {} on {}, but rank 0 runs {VERSION} on {backend}",
                odd.identity.rank, odd.version, odd.backend
            ))),
            None => Ok(()),
        }
    }

    /// The indices of the cases that the back end can run.
    fn set_up(&mut self, earlier_trials: u64) -> Result<Vec<usize>, Trouble> {
        self.gather_ranks()?;
        let StressJob { backend, settings, rounds, memory, cases: Cases { runnable: cases, .. }, .. } = self.job;
        let identities = Vec::from_iter(self.members.iter().map(|member| member.hello.identity.clone()));
        let beside =
            |own: &Identity, below: usize| identities[..below].iter().filter(|other| other.is_beside(own)).count();
        let budget_of = |hello: &Hello| Budget {
            limit: *memory,
            free: hello.free_memory,
            local_ranks: beside(&hello.identity, settings.ranks),
        };
        let tightest =
            self.members.iter().map(|member| budget_of(&member.hello)).min_by_key(|budget| budget.per_rank());
        let arena_bytes = tightest
            .map_or(Ok(0), |budget| budget.arena_bytes(backend, cases, settings.ranks, *rounds))
            .map_err(usage)?;
        // What an earlier trial left in a device's memory must not pass for this one's data.
        let settings = Settings { seed: settings.seed.wrapping_add(earlier_trials), ..*settings };
        let (secret, outward) = (secret(), self.members.outward_address());
        self.members.send(|Hello { identity, .. }| {
            let (local_rank, local_ranks) = (beside(identity, identity.rank), beside(identity, settings.ranks));
            let (cases, coordinator) = (cases.clone(), self.members.own.clone());
            ToRank::Setup(Box::new(Setup {
                settings,
                cases,
                secret,
                coordinator,
                outward,
                arena_bytes,
                local_rank,
                local_ranks,
            }))
        });

        let ready: Vec<Ready> =
            self.collect(|report| if let Report::Ready(ready) = report { Some(ready) } else { None })?;
        self.summary.library.clone_from(&ready[0].library);
        let (mut runnable, mut lacking) = (Vec::new(), Vec::new());
        for (index, case) in cases.iter().enumerate() {
            match ready.iter().find_map(|ready| ready.lacks.get(index)?.as_ref()) {
                Some(reason) => note_skipped(&mut lacking, case.to_string(), reason),
                None => runnable.push(index),
            }
        }
        if runnable.is_empty() {
            return Err(usage(crate::plan::nothing_to_run(&lacking)));
        }
        self.summary.skipped.extend(lacking);
        let _ = (self.on_event)(Event::Began(&self.summary));
        Ok(runnable)
    }

    fn run_cases(&mut self, runnable: &[usize], accounts: &mut Vec<Totals>) -> Result<(), Trouble> {
        let StressJob { settings, budget, rounds, may_shorten, cases: Cases { runnable: cases, .. }, .. } = self.job;
        let ranks = settings.ranks;
        let cost = |index: usize| (index, (ranks * (round_bytes(&cases[index], ranks) + ranks * MESSAGE_COST)) as f64);
        let costs = Vec::from_iter(runnable.iter().copied().map(cost));
        let mut schedule = Schedule::new(&costs, *rounds > 1, *budget, *rounds, *may_shorten);
        accounts.resize(runnable.len() + 1, Totals::default());
        let (start, mut shown, mut ended) = (Instant::now(), 0, Ok(()));
        let mut summaries = SummaryTimer::new(accounts.len());
        self.verified_ops = accounts.iter().map(|account| account.tally.verified_ops).sum();
        while let Some(next) = schedule.next().filter(|_| ended.is_ok() && self.wrong.is_empty()) {
            if summaries.is_due(start.elapsed()) {
                let begun = runnable.iter().zip(&*accounts).filter(|(_, account)| account.tally.verified_ops > 0);
                let cases = begun.map(|(&case, account)| account.result(&cases[case], ranks)).collect();
                let mixed = accounts.last().map(|account| account.tally).filter(|tally| tally.verified_ops > 0);
                let _ = (self.on_event)(Event::SoFar(&StressSummary { cases, mixed, ..self.summary.clone() }));
            }
            match next {
                Next::Finished(slot) => {
                    self.publish(runnable.get(slot), &accounts[slot]);
                    shown = slot + 1;
                }
                Next::Run(slot, order) => {
                    self.during =
                        Some(runnable.get(slot).map_or("mixed cases".to_owned(), |&case| cases[case].to_string()));
                    let largest = order.cases.iter().map(|&case| cost(case).1).fold(0.0, f64::max);
                    self.allowance = Duration::from_secs_f64(largest / SLOWEST_BYTES_PER_SECOND);
                    let (sent, verified_before) = (Instant::now(), accounts[slot].tally.verified_ops);
                    self.members.send(|_| ToRank::Run(order.clone()));
                    ended = self.collect(|report| if let Report::Done(done) = report { Some(done) } else { None }).map(
                        |reports: Vec<Done>| {
                            for (rank, done) in (0..).zip(&reports) {
                                note_wrong(&mut self.summary, rank, &done.wrong_epochs);
                            }
                            self.epochs = self.epochs.saturating_add(reports[0].rounds);
                            accounts[slot].add(&reports, sent.elapsed(), &order, *rounds);
                            schedule.record(&order, sent.elapsed(), start.elapsed());
                        },
                    );
                    accounts[slot].tally.wrong = accounts[slot].tally.wrong.max(self.wrong.len() as u64);
                    self.fraction = schedule.fraction();
                    self.verified_ops += accounts[slot].tally.verified_ops - verified_before;
                }
            }
        }
        for (slot, account) in accounts.iter().enumerate().skip(shown) {
            if account.tally.verified_ops + account.tally.wrong > 0 {
                self.publish(runnable.get(slot), account);
            }
        }
        ended
    }

    /// A library can fail or hang here too.
    fn shut_down(&mut self) -> Result<(), Trouble> {
        if self.wrong.is_empty() {
            (self.during, self.allowance) = (None, self.job.patience.for_joining());
            self.members.send(|_| ToRank::ShutDown);
            self.collect(|report| matches!(report, Report::ShutDown).then_some(()))?;
        }
        Ok(())
    }

    /// Adds the row of a case, or of the mixed bursts.
    fn publish(&mut self, case: Option<&usize>, account: &Totals) {
        let event = match case {
            Some(&case) => Event::Case(
                self.summary.cases.push_mut(account.result(&self.job.cases.runnable[case], self.job.settings.ranks)),
            ),
            None => Event::Mixed(self.summary.mixed.insert(account.tally)),
        };
        let _ = (self.on_event)(event);
    }
}

fn usage(message: String) -> Trouble {
    Trouble::Own(Error::Usage(message))
}
