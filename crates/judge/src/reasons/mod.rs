//! Says why nobody will end a wait. Each file knows one kind of reason, and none of them changes the verdict or the blame.

mod deaths;
mod ends;
mod forks;

use crate::activity::Activity;
use crate::classified::ClassifiedScene;
use crate::phrases::grouped;
use crate::{graph, threads};
use hangdog_model::{Ending, Kind, Pid, Process, Thread, WaitKind, words};
use hangdog_runtimes::{Role, any_has};
use std::collections::HashSet;

/// Of each kind.
const MOST_REASONS: usize = 3;
/// The blamed threads of a large job are at few places, so the first of them stand for the rest.
const MOST_THREADS: usize = 64;

/// `blamed` are the living culprits, and `dead` those that the summary has already told of.
pub fn of_hang(case: &ClassifiedScene, kind: Kind, blamed: &[Pid], dead: &[Ending]) -> Vec<String> {
    let blamed = &blamed[..blamed.len().min(MOST_THREADS)];
    let kinds = match kind {
        Kind::Stopped => vec![stops(case, blamed)],
        Kind::LockCycle => vec![ends::of_threads(case, blamed), left_by_tests(case, blamed)],
        Kind::CollectiveMismatch => Vec::new(),
        _ => vec![
            forks::of_threads(case, blamed),
            starved_pools(case, blamed),
            left_by_tests(case, blamed),
            deaths::near(case, blamed, dead),
            ends::of_threads(case, &with_their_waiters(case, blamed)),
        ],
    };
    kinds.into_iter().flat_map(|reasons| reasons.into_iter().take(MOST_REASONS)).collect()
}

/// A job that is at work only in retrying may be waiting for something that has died.
pub fn of_slowness(case: &ClassifiedScene) -> Vec<String> {
    deaths::near(case, &[], &[]).into_iter().take(MOST_REASONS).collect()
}

/// These threads, and those that wait for them.
fn with_their_waiters(case: &ClassifiedScene, blamed: &[Pid]) -> Vec<Pid> {
    let processes = HashSet::<Pid>::from_iter(blamed.iter().map(|tid| case.threads[tid].0.pid));
    let is_involved = |(process, thread): &(&Process, &Thread)| {
        let waits_for_them = || thread.wait.iter().flat_map(|wait| &wait.peers).any(|peer| processes.contains(peer));
        match processes.contains(&process.pid) {
            // Where the main thread is parked, the program's waits are on the runtime's other threads.
            true => any_has(&process.threads[0].stack, Role::Parked),
            false => {
                process.rank.is_none()
                    && case.cast.is_on_main_path(process, thread)
                    && !case.cast.is_launcher(process)
                    && waits_for_them()
            }
        }
    };
    let others = case.with(Activity::is_waiting).filter(is_involved).map(|(_, thread)| thread.tid);
    blamed.iter().copied().chain(others.filter(|tid| !blamed.contains(tid)).take(MOST_THREADS)).collect()
}

fn stops(case: &ClassifiedScene, blamed: &[Pid]) -> Vec<String> {
    let why = |tid: &Pid| match case.threads[tid].0.past.stopped_by? {
        libc::SIGTTIN => Some("it read from the terminal while it was in a background process group"),
        libc::SIGTTOU => Some("it wrote to the terminal, or changed its settings, from a background process group"),
        libc::SIGTSTP => Some("that is the signal of Ctrl-Z; SIGCONT lets it go on"),
        _ => None,
    };
    grouped(blamed.iter().copied(), why).into_iter().filter_map(|(why, _)| Some(why?.to_owned())).collect()
}

fn starved_pools(case: &ClassifiedScene, blamed: &[Pid]) -> Vec<String> {
    let pool_of = |thread: &Thread| thread.python.as_ref()?.pool;
    // A worker that is a process cannot queue a task in its own pool.
    let workers = blamed.iter().map(|tid| case.threads[tid]).filter(|(process, thread)| thread.tid != process.pid);
    let pools = grouped(workers, |(process, thread)| (process.pid, pool_of(thread)));
    let starved = pools.into_iter().filter_map(|((_, pool), members)| {
        let workers = Vec::from_iter(members[0].0.threads.iter().filter(|it| pool.is_some() && pool_of(it) == pool));
        let awaits_task =
            |it: &&Thread| threads::wait_kind(it) == Some(WaitKind::Condition) && graph::is_in(it, Role::Future);
        let (count, owner) = (workers.len() as u64, case.who(&[members[0].0.pid]));
        let all = if count == 1 {
            "its only worker waits".to_owned()
        } else {
            format!("all its {} wait", words::counted(count, "worker"))
        };
        (count > 0 && workers.iter().all(awaits_task)).then(|| {
            format!("a pool of {owner} is starved: {all} for another task, so no task that is queued behind can start")
        })
    });
    starved.collect()
}

fn left_by_tests(case: &ClassifiedScene, blamed: &[Pid]) -> Vec<String> {
    let by_test = grouped(blamed.iter().copied(), |tid| case.threads[tid].1.left_by_test.as_ref());
    let told = |(test, tids): (Option<&String>, Vec<Pid>)| {
        Some(format!("{} started {}, and never ended it", test?, case.who(&tids)))
    };
    by_test.into_iter().filter_map(told).collect()
}
