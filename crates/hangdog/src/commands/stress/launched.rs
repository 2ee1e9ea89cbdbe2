//! A process that the user's own launcher has started as one rank. At rank 0 it coordinates.
//!
//! The library runs in a child. A launcher kills every rank as soon as one dies, so it is not to learn of a crash
//! before the verdict is out.

use super::common::own_trial;
use super::leader::Leader;
use super::member::RankOrders;
use super::{Options, stacks};
use hangdog_model::{Event, Exit, Finding, SlowCause, Verdict, exit_code, words};
use hangdog_runner::Invocation;
use hangdog_stress::control::{Coordinator, Launch, Rendezvous, StressJob, Trouble, report_end};
use hangdog_sys::error::{Error, Result};
use hangdog_sys::helper::Role;
use hangdog_sys::signals::end_with_parent;
use std::os::unix::process::ExitStatusExt;
use std::process::Child;
use std::sync::mpsc::channel;
use std::time::Duration;

/// How long rank 0's child gets to end, once it has been dismissed.
const GRACE: Duration = Duration::from_secs(3);

pub fn run(options: &Options, invocation: &Invocation, launch: &Launch, job: StressJob) -> Result<u8> {
    hangdog_sys::proc::set_own_name(stacks::HELPER);
    let named = options.coordinator.clone().map(Rendezvous::Network);
    let (rank, rendezvous) = (launch.rank, named.map_or_else(|| launch.rendezvous(), Ok)?);
    if rank > 0 {
        return see_off(start(invocation, rank, &rendezvous)?, rank, &rendezvous, || {});
    }
    let mut coordinator = Coordinator::open(&rendezvous, launch.ranks, None)?;
    let (leader, launcher) = (Leader::open(options, invocation, job)?, launch.launcher_pid());
    let (child, (ends, has_ended)) = (start(invocation, rank, &rendezvous)?, channel::<()>());
    std::thread::spawn(move || see_off(child, rank, &rendezvous, || drop(ends)));
    let code = coordinate(&leader, &mut coordinator, launcher, options.timeout)
        .unwrap_or_else(|error| crate::console::report(&error));
    coordinator.dismiss(code);
    let _ = has_ended.recv_timeout(GRACE);
    Ok(code)
}

fn start(invocation: &Invocation, rank: usize, rendezvous: &Rendezvous) -> Result<Child> {
    let mut command = Role::StressRank.command(&RankOrders { rendezvous: rendezvous.clone(), may_speak: rank == 1 });
    Ok(end_with_parent(command.args(&invocation.arguments)).spawn()?)
}

/// Waits for the child to end, and then for the coordinator to make of that what it will.
fn see_off(mut child: Child, rank: usize, rendezvous: &Rendezvous, on_end: impl FnOnce()) -> Result<u8> {
    let exit = Exit::from_wait_status(child.wait()?.into_raw());
    on_end();
    report_end(rendezvous, (rank, child.id()), exit);
    Ok(if let Exit::Code(code) = exit { code as u8 } else { exit_code::FAILED })
}

fn coordinate(leader: &Leader, coordinator: &mut Coordinator, launcher: u32, timeout: Option<f64>) -> Result<u8> {
    let session = &leader.session;
    let is_late = || timeout.is_some_and(|seconds| session.elapsed_seconds() > seconds);
    let account = leader.lead(coordinator, is_late, || stacks::of_launchers_job(launcher, session.cancel()));
    let result = account.outcome.finding().map_err(Error::from).and_then(|mut finding| {
        if matches!(account.outcome.trouble, Some(Trouble::Cancelled)) {
            if !is_late() {
                return Ok(());
            }
            let summary = format!("the run was still going after {}", words::duration(session.elapsed_seconds()));
            finding = Some(Finding {
                cause: Some(SlowCause::Unknown),
                ..Finding::new(Verdict::Slow, hangdog_model::SlowCause::Unknown, summary)
            });
        }
        let mut trial = own_trial(session, None);
        leader.amend(&mut trial, &account, finding);
        session.append(&Event::Trial(Box::new(trial)))
    });
    leader.conclude(account, result)
}
