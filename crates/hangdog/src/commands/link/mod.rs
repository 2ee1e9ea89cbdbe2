//! `hangdog link`

mod local;
mod options;

pub use options::Options;

use super::stress::common::{self, TIME_TO_SPEAK, own_trial, rerun};
use crate::options::RecordOptions;
use crate::recording::Recording;
use crate::{console, interrupts};
use hangdog_model::{Event, Finding, LinkSummary, Note, NoteKind, Trial, exit_code, signal_name, words};
use hangdog_report::text;
use hangdog_runner::Invocation;
use hangdog_runner::{Cancel, Session, random_seed};
use hangdog_stress::control::{Launch, Rendezvous};
use hangdog_stress::link::{Ending, LinkResult, Meeting, Progress, Stop, Test, meet};
use hangdog_stress::{Action, Injection};
use hangdog_sys::error::{Error, Result};
use hangdog_sys::helper::Assignment;
use std::time::Instant;

pub fn run(options: &Options, invocation: &Invocation, assignment: Option<Assignment>) -> Result<u8> {
    let (test, named) = (options.test()?, options.coordinator.clone().map(Rendezvous::Network));
    if let Some(assignment) = assignment {
        return Ok(local::serve(options, &test, assignment.orders()?, &invocation.cancel));
    }
    if let (Some(rank), Some(rendezvous)) = (options.rank, &named) {
        console::say(&format!(
            "hangdog: rank {rank} is waiting for rank {} at {}",
            1 - rank,
            text::plain(&rendezvous.to_string())
        ));
        return one_end(options, invocation, test, (rank.into(), rendezvous), true);
    }
    match (Launch::detect()?.filter(|launch| launch.ranks > 1), named) {
        (Some(launch @ Launch { ranks: 2, .. }), named) => {
            let rendezvous = named.map_or_else(|| launch.rendezvous(), Ok)?;
            one_end(options, invocation, test, (launch.rank, &rendezvous), launch.rank == 0)
        }
        (Some(Launch { ranks, size_variable, .. }), _) => {
            Err(Error::usage(format!("a link has two ends, but {size_variable} says that a launcher started {ranks}"))
                .hint("start two processes, as `srun -N2 -n2` does"))
        }
        (None, Some(_)) => Err(Error::usage("--coordinator needs --rank")
            .hint("give --rank 0 on the host that it names, and --rank 1 on the other")),
        (None, None) => {
            (0..2).try_for_each(|rank| test.check(rank, 2))?;
            let session = Recording::open(&options.record, invocation, None)?;
            let outcome =
                with_progress(&session, |show| local::both_ends(invocation, session.seed, test.deadline, show));
            conclude(&session, invocation, &test, outcome)
        }
    }
}

fn one_end(
    options: &Options,
    invocation: &Invocation,
    test: Test,
    (rank, rendezvous): (usize, &Rendezvous),
    speaks: bool,
) -> Result<u8> {
    let (start, say) = (Instant::now(), &|news: &str| console::say(&format!("hangdog: {news}")));
    let seed = options.record.seed.unwrap_or_else(random_seed);
    let meeting = meet(test.clone(), (rank, seed), rendezvous, options.wait(), say)?;
    let record = RecordOptions { seed: Some(meeting.seed()), ..options.record.clone() };
    if speaks {
        let session = Recording::open(&record, invocation, None)?;
        return conclude(
            &session,
            invocation,
            &test,
            with_progress(&session, |show| exchange(meeting, options, start, &invocation.cancel, show)),
        );
    }
    // Under a launcher, rank 1 speaks only if rank 0 cannot. It needs no record before that.
    // Dying of an interrupt that is meant for both ends, it would be taken for a crash.
    interrupts::listen(&invocation.cancel)?;
    let outcome = exchange(meeting, options, start, &invocation.cancel, &|_| {})?;
    if outcome.summary.ends[0].counters.is_none() && matches!(outcome.ending, Ending::Found(_)) {
        return conclude(&Recording::open(&record, invocation, None)?, invocation, &test, Ok(outcome));
    }
    Ok(match verdict(outcome.ending) {
        Ok(None) => exit_code::OK,
        failed => {
            std::thread::sleep(TIME_TO_SPEAK);
            failed.map_or_else(|error| error.code, |finding| finding.unwrap_or_default().verdict.exit_code())
        }
    })
}

/// `start` is when `--timeout` began.
fn exchange(
    meeting: Meeting,
    options: &Options,
    start: Instant,
    cancel: &Cancel,
    show: &dyn Fn(Progress),
) -> Result<LinkResult> {
    let mut on_event = |progress| {
        show(progress);
        let spent = start.elapsed().saturating_sub(cancel.suspended()).as_secs_f64();
        let is_late = options.timeout.is_some_and(|limit| spent > limit);
        cancel.signal().map(Stop::Signal).or(is_late.then_some(Stop::TimedOut))
    };
    Ok(meeting.run(&mut on_event)?)
}

fn with_progress<T>(session: &Session, work: impl FnOnce(&dyn Fn(Progress)) -> T) -> T {
    common::with_progress(|progress| {
        work(&|Progress { so_far, verified, still_for }| {
            progress(format!("{} verified", words::counted(verified, "exchange")), still_for);
            if let Some(summary) = so_far {
                // If it cannot be written, neither can the last, which says so.
                let _ = session.append(&Event::Link(summary));
            }
        })
    })
}

/// The finding for a test that ended so, or `None` if it passed.
fn verdict(ending: Ending) -> Result<Option<Finding>> {
    match ending {
        Ending::Passed => Ok(None),
        Ending::Found(finding) => Ok(Some(*finding)),
        Ending::Refused(why) => Err(Error::usage(why)),
        Ending::Broken(why) => Err(Error::internal(why)),
        Ending::Interrupted { rank, signal } => {
            let error = Error::usage(format!("rank {rank} was interrupted by {}", signal_name(signal)));
            Err(error.with_code(exit_code::interrupted(signal.clamp(1, 127))))
        }
    }
}

/// Why a test that passed so many `exchanges` has survived a fault, unless that was only a delay.
fn harmless(Injection { action, rank, epoch }: Injection, exchanges: u64) -> Option<Note> {
    let needs = format!("it takes --inject at rank {rank} itself, and a run that reaches sequence {epoch}");
    let was_due = matches!(action, Action::Delay(_)) && epoch <= exchanges;
    (!was_due).then(|| Note::new(NoteKind::Other, format!("the injected fault did no harm: {needs}")))
}

/// Ends the record, prints the table and the verdict, and gives the exit code.
fn conclude(session: &Recording, invocation: &Invocation, test: &Test, outcome: Result<LinkResult>) -> Result<u8> {
    let record = |LinkResult { summary, ending }: LinkResult| {
        let trial = |finding: Option<Finding>| {
            let missed = test.injection.filter(|_| finding.is_none());
            let notes = Vec::from_iter(missed.and_then(|injection| harmless(injection, summary.verified_ops())));
            session.append(&Event::Trial(Box::new(Trial { notes, ..own_trial(session, finding) })))
        };
        let is_interrupted_here = matches!(ending, Ending::Interrupted { .. }) && session.cancel().signal().is_some();
        let judged = if is_interrupted_here { Ok(()) } else { verdict(ending).and_then(trial) };
        let rerun = rerun(invocation, &[("--seed", session.seed)]);
        judged.and(session.append(&Event::Link(Box::new(LinkSummary { rerun, ..summary }))))
    };
    session.finish(outcome.and_then(record))
}
