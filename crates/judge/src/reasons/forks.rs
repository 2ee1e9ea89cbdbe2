//! A fork copies only the thread that makes it. A child that waits for the other threads, or for a lock that one of them
//! held, waits for ever.

use crate::classified::ClassifiedScene;
use crate::phrases::{grouped, listed};
use crate::{graph, threads};
use hangdog_model::{
    Fork, Frame, Pid, Process, Thread, ThreadAtFork, WaitKind, library_call, telling_frame, user_frame, words,
};
use hangdog_runtimes::{Role, Roled, any_has};

const REMEDY: &str = "start the child with spawn or forkserver instead, or fork before those threads exist";

/// The native library, other than the system's and the interpreter, that a thread waits in.
fn library(thread: &Thread) -> Option<&Frame> {
    let is_plumbing = |frame: &Frame| frame.has(Role::System) || frame.has(Role::Interpreter);
    library_call(&thread.stack).iter().take_while(|frame| !frame.python).find(|frame| !is_plumbing(frame))
}

/// Whether a wait is for something within the process that no thread of it is seen to provide.
fn is_for_a_lost_thread(case: &ClassifiedScene, tid: Pid, fork: &Fork) -> bool {
    let (process, thread) = case.threads[&tid];
    let had_workers = fork.threads.iter().any(|it| {
        user_frame(&it.stack).is_some()
            || any_has(&it.stack, Role::PoolWorker)
            || any_has(&it.stack, Role::EventLoop)
            || any_has(&it.stack, Role::Prints)
    });
    let is_alone = process.threads.iter().all(|other| other.tid == tid || user_frame(&other.stack).is_none());
    let is_private = match threads::wait_kind(thread) {
        Some(WaitKind::Lock) => true,
        Some(WaitKind::Condition | WaitKind::Join) => is_alone && (library(thread).is_some() || had_workers),
        _ => false,
    };
    is_private && graph::awaited_or_named(case, tid).is_empty() && !threads::is_in_blocking_call(thread)
}

fn where_it_was(thread: &ThreadAtFork) -> String {
    let site = telling_frame(&thread.stack).map(|frame| format!(" in {}", frame.site())).unwrap_or_default();
    match &thread.holds_locks[..] {
        [] => format!("thread \"{}\" was{site}", thread.name),
        locks => format!("thread \"{}\" held {}{site}", thread.name, listed(locks)),
    }
}

/// What the parent's other threads were doing at the fork or, for a native library's, what they do now.
fn of_the_parent(case: &ClassifiedScene, thread: &Thread, fork: &Fork, parent: Option<&Process>) -> Option<String> {
    if let Some((module, parent)) = library(thread).and_then(|frame| frame.module.as_ref()).zip(parent) {
        let is_in_it = |other: &&Thread| other.stack.iter().any(|frame| frame.module.as_ref() == Some(module));
        let count = parent.threads.iter().skip(1).filter(is_in_it).count() as u64;
        let (name, owner) = (module.rsplit('/').next().unwrap_or(module), case.who(&[parent.pid]));
        if count > 0 {
            return Some(format!("the wait is in {name}, which has {} in {owner}", words::counted(count, "thread")));
        }
    }
    let holders = Vec::from_iter(fork.threads.iter().filter(|it| !it.holds_locks.is_empty()).map(where_it_was));
    let users = Vec::from_iter(fork.threads.iter().filter(|it| user_frame(&it.stack).is_some()).map(where_it_was));
    let all = fork.threads.iter().map(where_it_was).collect();
    let told = [holders, users, all].into_iter().find(|told| !told.is_empty())?;
    Some(format!("at that moment {}", listed(&told)))
}

pub fn of_threads(case: &ClassifiedScene, blamed: &[Pid]) -> Vec<String> {
    let parent_of = |process: &Process| case.cast.by_pid.get(&process.parent).copied();
    let lost = blamed.iter().filter_map(|&tid| {
        let (process, thread) = case.threads[&tid];
        let fork = process.past.fork.as_ref()?;
        let has_lost_its_holder = thread.wait.as_ref().is_some_and(|it| it.on == WaitKind::Lock && it.detail.is_some());
        let had_threads = fork.thread_count > 0 || parent_of(process).is_some_and(|parent| parent.threads.len() > 1);
        ((had_threads || has_lost_its_holder) && is_for_a_lost_thread(case, tid, fork))
            .then_some((process, thread, fork))
    });
    let Some((_, alike)) = grouped(lost, |(_, _, fork)| user_frame(&fork.stack)).into_iter().next() else {
        return Vec::new();
    };
    let (process, thread, fork) = alike[0];
    let pids = Vec::from_iter(grouped(&alike, |it| it.0.pid).into_iter().map(|(pid, _)| pid));
    let site = user_frame(&fork.stack).map(|frame| format!(" in {}", frame.site())).unwrap_or_default();
    let forked = format!("{} {} forked{site}", case.who(&pids), if pids.len() > 1 { "were" } else { "was" });
    let first = format!("{forked} from a process with other threads, and a fork copies none of those");
    [Some(first), of_the_parent(case, thread, fork, parent_of(process)), Some(REMEDY.to_owned())]
        .into_iter()
        .flatten()
        .collect()
}
