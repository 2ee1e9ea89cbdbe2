//! A process that is one rank. If the user's own launcher started it, rank 0 coordinates too, on a second thread.

use super::leader::Leader;
use super::{MEETING_VARIABLE, Options, stacks};
use crate::error::{Error, Result};
use crate::options::RecordOptions;
use crate::resume::Invocation;
use crate::session::Session;
use hangdog_model::{Event, Finding, SlowCause, Trial, Verdict, exit_code, words};
use hangdog_report::text;
use hangdog_stress::BackendChoice;
use hangdog_stress::control::{Coordinator, Dismissal, Job, Launch, Rendezvous, Trouble, serve};
use std::time::Duration;

/// A launcher ends every rank as soon as one fails, so those that have nothing to say wait for the one that has.
pub const TIME_TO_SPEAK: Duration = Duration::from_secs(1);

pub fn lead(
    options: &Options,
    invocation: &Invocation,
    launch: &Launch,
    job: Job,
    rendezvous: &Rendezvous,
) -> Result<()> {
    let mut coordinator = Coordinator::open(rendezvous, launch.ranks, None)?;
    let (leader, launcher, timeout) = (Leader::open(options, invocation, job)?, launch.launcher_pid(), options.timeout);
    let coordinate = move || {
        let code = std::panic::catch_unwind(std::panic::AssertUnwindSafe(|| {
            coordinate(&leader, &mut coordinator, launcher, timeout)
        }));
        // Only now, since a launcher ends every rank as soon as one fails.
        coordinator.dismiss(code.map_or(exit_code::INTERNAL, |code| code.unwrap_or_else(|error| error.report())));
        // Closing with heartbeats unread would reset the connections, and the ranks could lose that last message.
        loop {
            std::thread::park();
        }
    };
    std::thread::Builder::new().name("stress-lead".to_owned()).spawn::<_, ()>(coordinate)?;
    Ok(())
}

fn coordinate(leader: &Leader, coordinator: &mut Coordinator, launcher: u32, timeout: Option<f64>) -> Result<u8> {
    let session = &leader.session;
    let is_late = || timeout.is_some_and(|seconds| session.elapsed_seconds() > seconds);
    let account = leader.lead(coordinator, is_late, || stacks::of_launchers_job(launcher, &session.folder));
    let result = account.outcome.finding().map_err(Error::from).and_then(|mut finding| {
        if matches!(account.outcome.trouble, Some(Trouble::Cancelled)) {
            if !is_late() {
                return Ok(());
            }
            let summary = format!("the run was still going after {}", words::duration(session.elapsed_seconds()));
            finding =
                Some(Finding { cause: Some(SlowCause::Unknown), ..Finding::new(Verdict::Slow, "unknown", summary) });
        }
        let mut trial = Trial { number: 1, seconds: session.elapsed_seconds(), ..Trial::default() };
        leader.amend(&mut trial, &account, finding);
        session.append(&Event::Trial(Box::new(trial)))
    });
    leader.conclude(account, result)
}

pub fn follow(
    options: &Options,
    invocation: &Invocation,
    launch: &Launch,
    backend: &BackendChoice,
    rendezvous: &Rendezvous,
) -> Result<u8> {
    // With the coordinator gone, one of the others says so.
    let speaks = launch.rank == 1 && std::env::var_os(MEETING_VARIABLE).is_none();
    let (record, invocation) = (options.record.clone(), invocation.clone());
    #[allow(clippy::exit)]
    let abandon = move |dismissal| {
        let code = match dismissal {
            Dismissal::Told(code) => code,
            Dismissal::Unseated => {
                let error = Error::usage("rank 0 ended before the run began, or turned this rank away");
                error
                    .hint("every rank needs a number of its own, and the same number of ranks")
                    .with_code(exit_code::FAILED)
                    .report()
            }
            Dismissal::Orphaned { finding, seed } if speaks => {
                let record = RecordOptions { seed: seed.or(record.seed), ..record };
                speak_for_rank_0(&record, &invocation, *finding).unwrap_or_else(|error| error.report())
            }
            Dismissal::Orphaned { finding, .. } => {
                std::thread::sleep(TIME_TO_SPEAK);
                finding.verdict.exit_code()
            }
        };
        std::process::exit(code.into())
    };
    serve(rendezvous, (launch.rank, launch.ranks), backend, options.patience(), abandon)?;
    Ok(exit_code::OK)
}

/// In a record of its own, since rank 0's may be on another host.
fn speak_for_rank_0(record: &RecordOptions, invocation: &Invocation, finding: Finding) -> Result<u8> {
    let (session, verdict) = (Session::open(record, invocation, None, |_| {})?, finding.verdict);
    let trial = Trial { number: 1, verdict, finding: Some(finding), ..Trial::default() };
    let result = session.append(&Event::Trial(Box::new(trial)));
    let summary = session.close(&result);
    session.conclude(
        &summary,
        &(text::findings(&summary) + &text::footer(&summary)),
        false,
        result,
        verdict.exit_code(),
    )
}
