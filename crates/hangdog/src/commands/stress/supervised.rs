//! A run whose ranks hangdog starts itself, as trials under a keeper.

use super::common::own_trial;
use super::leader::{ExaminedRun, Leader};
use super::member::RankOrders;
use super::{Options, stacks};
use crate::options::HostOptions;
use hangdog_model::{OsText, Pid, Trial, Verdict, exit_code};
use hangdog_runner::Invocation;
use hangdog_runner::settings::TrialSettings;
use hangdog_runner::slot::Slot;
use hangdog_stress::control::{Coordinator, Rendezvous, StressJob, StressResult, Trouble};
use hangdog_stress::{BackendChoice, Budget, free_memory, mpi_launcher};
use hangdog_sys::error::{Error, Result};
use hangdog_sys::helper::Role;
use hangdog_trial::{Remote, Request};
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::{Duration, Instant};

/// How long the ranks get to end by themselves, before they are told to, and again before they are made to.
const GRACE: Duration = Duration::from_secs(3);

fn ranks_command(job: &StressJob, invocation: &Invocation, rendezvous: &Rendezvous) -> Result<hangdog_trial::Job> {
    let (launcher, ranks) = match &job.backend {
        BackendChoice::Mpi(mpi) => (mpi_launcher(mpi.library.as_deref(), job.settings.ranks)?, None),
        _ => (Vec::new(), Some(job.settings.ranks as u32)),
    };
    let role = Role::StressRank.arguments(&RankOrders { rendezvous: rendezvous.clone(), may_speak: false });
    let words = [launcher, vec![std::env::current_exe()?.into()], role, invocation.arguments.clone()].concat();
    Ok(hangdog_trial::Job { command: words.into_iter().map(OsText::new).collect(), ranks, ..Default::default() })
}

pub fn run(options: &Options, invocation: &Invocation, job: StressJob) -> Result<u8> {
    let ranks = job.settings.ranks;
    Budget { limit: job.memory, free: free_memory(), local_ranks: ranks }
        .arena_bytes(&job.backend, &job.cases.runnable, ranks, job.rounds)
        .map_err(|problem| Error::usage(problem).hint("raise --memory, or use fewer ranks or smaller sizes"))?;
    let rendezvous = Rendezvous::unique();
    let command = ranks_command(&job, invocation, &rendezvous)?;
    let coordinator = Coordinator::open(&rendezvous, ranks, None)?;
    let leader = Leader::open(options, invocation, job)?;
    let settings =
        TrialSettings { timeout: options.timeout, hosts: HostOptions::default().hosts(), ..Default::default() };
    let mut slot = Slot::new(&leader.session, &settings, 0, Vec::new());
    let (mut account, mut result) = trial(&leader, &mut slot, coordinator, &command)?;
    for passes in 1..options.trials {
        if leader.session.state().tally.counts.pass < passes.into() || result.is_err() {
            break;
        }
        // Not left to the slot, since the coordinator would take a long reset for ranks that do not join.
        let reset = options.reset.as_ref().map_or(Ok(()), |script| {
            slot.required_hook("reset", script, &Default::default(), Some(settings.hook_timeout_seconds()))
        });
        let coordinator = reset.and_then(|()| Ok(Coordinator::open(&rendezvous, ranks, Some(&account.outcome))?));
        match coordinator.and_then(|coordinator| trial(&leader, &mut slot, coordinator, &command)) {
            Ok((mut later, ended)) => {
                keep_rows(&mut later.outcome, account.outcome);
                (account, result) = (later, ended);
            }
            Err(error) => result = Err(error),
        }
    }
    drop(slot);
    leader.conclude(account, result)
}

/// A trial that ends before its first burst has no rows.
fn keep_rows(later: &mut StressResult, earlier: StressResult) {
    if later.summary.cases.is_empty() {
        later.summary = earlier.summary;
    }
}

/// Runs and records one. The inner result is an error that still leaves rows to show.
fn trial(
    leader: &Leader,
    slot: &mut Slot,
    coordinator: Coordinator,
    command: &hangdog_trial::Job,
) -> Result<(ExaminedRun, Result<()>)> {
    let keeper = slot.keeper().map(|keeper| (keeper.pid(), keeper.remote.clone()))?;
    let is_over = AtomicBool::new(false);

    let (ended, (account, is_ours)) = std::thread::scope(|scope| {
        let mut leading = Some(scope.spawn(|| lead(leader, coordinator, keeper, &is_over)));
        let mut finish = || {
            is_over.store(true, Relaxed);
            leading.take().map(|thread| thread.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic)))
        };
        let mut led = None;
        let ended = slot.run(command, |trial| {
            led = finish();
            led.iter().for_each(|(account, is_ours)| amend(leader, trial, account, *is_ours));
        });
        (ended, led.or_else(finish).expect("the thread is joined once"))
    });
    let result = account.outcome.finding().map_err(Error::from).and_then(|finding| match ended? {
        // The ranks had to be ended by force, which leaves the keeper with no trial.
        None if is_ours && finding.is_some() => {
            let mut trial = own_trial(&leader.session, None);
            leader.amend(&mut trial, &account, finding);
            leader.session.append(&hangdog_model::Event::Trial(Box::new(trial)))
        }
        _ => Ok(()),
    });
    Ok((account, result))
}

/// Coordinates one trial, and says whether the coordinator ended the ranks. If not, the keeper knows better how they
/// ended.
fn lead(
    leader: &Leader,
    mut coordinator: Coordinator,
    (pid, keeper): (Pid, Remote),
    is_over: &AtomicBool,
) -> (ExaminedRun, bool) {
    let account =
        leader.lead(&mut coordinator, || is_over.load(Relaxed), || stacks::of_own_job(pid, leader.session.cancel()));
    let ends_within = |time: Duration| {
        let start = Instant::now();
        while !is_over.load(Relaxed) && start.elapsed() < time {
            std::thread::sleep(Duration::from_millis(2));
        }
        is_over.load(Relaxed)
    };
    match (&account.outcome.trouble, account.outcome.finding()) {
        (None, _) => coordinator.dismiss(exit_code::OK),
        (Some(Trouble::Cancelled), _) => return (account, false),
        (Some(Trouble::Lost(_)), _) if leader.session.cancel().is_stopping() || ends_within(GRACE) => {
            return (account, false);
        }
        (_, Err(_)) => keeper.send(&Request::End),
        // Their own ending brings their output into the record.
        (_, Ok(_)) => coordinator.dismiss(exit_code::FAILED),
    }
    if account.outcome.trouble.is_some() && !ends_within(GRACE) {
        keeper.send(&Request::End);
    }
    (account, true)
}

fn amend(leader: &Leader, trial: &mut Trial, account: &ExaminedRun, is_ours: bool) {
    let keeper_saw_nothing = trial.verdict == Verdict::Pass;
    let finding = account.outcome.finding().ok().flatten().filter(|_| is_ours || keeper_saw_nothing);
    leader.amend(trial, account, finding);
}
