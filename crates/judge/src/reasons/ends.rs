//! Who holds the other end of the pipe or socket that a thread waits on, or the lock on its file.

use crate::classified::ClassifiedScene;
use crate::phrases::{grouped, listed};
use crate::{graph, threads};
use hangdog_model::{OpenEnd, Pid, Process, Thread, WaitKind};

fn holder(case: &ClassifiedScene, waiter: &Process, pid: Pid) -> Option<String> {
    let process = case.cast.by_pid.get(&pid).filter(|process| case.threads.contains_key(&process.pid))?;
    let is_first = case.scene.processes.first().is_some_and(|first| first.pid == pid);
    let is_orphan = !is_first && process.rank.is_none() && !case.cast.by_pid.contains_key(&process.parent);
    Some(match case.who(&[pid]) {
        _ if pid == waiter.pid => "that process itself".to_owned(),
        name if is_orphan && !case.scene.spans_hosts() => format!("{name}, an orphan that has outlived its parent"),
        name => name,
    })
}

fn sentence(case: &ClassifiedScene, tid: Pid, kind: WaitKind, end: &OpenEnd) -> Option<String> {
    let (waiter, who) = (case.threads[&tid].0, case.who(&[case.threads[&tid].0.pid]));
    let inside = end.holders.iter().filter_map(|&pid| holder(case, waiter, pid));
    let holders = Vec::from_iter(inside.chain(end.strangers.iter().map(|name| format!("{name}, outside the job"))));
    match (kind, holders.is_empty()) {
        (WaitKind::FileLock, true) => {
            Some(format!("no process on this host is seen to hold the lock on {}, so it may be stale", end.state))
        }
        (WaitKind::FileLock, false) if end.holders == [waiter.pid] => {
            Some(format!("{who} holds the lock on {} itself, through another descriptor", end.state))
        }
        (WaitKind::FileLock, false) => Some(format!("the lock on {} is held by {}", end.state, listed(&holders))),
        (_, true) => None,
        // An event loop keeps such a pair to wake itself with.
        (WaitKind::Select, false) if end.holders == [waiter.pid] => None,
        (_, false) => Some(format!(
            "descriptor {} of {who} is {}; its other end is held by {}",
            end.descriptor,
            end.state,
            listed(&holders)
        )),
    }
}

pub fn of_threads(case: &ClassifiedScene, tids: &[Pid]) -> Vec<String> {
    // What a collective, a queue or a runtime's own loop waits on says nothing that its name does not.
    let is_plain = |thread: &Thread| {
        !threads::is_in_blocking_call(thread) && !graph::is_idle_on_queue(thread) && !hangdog_runtimes::ticks(thread)
    };
    let waits = tids.iter().filter(|tid| is_plain(case.threads[tid].1));
    let waits = waits.filter_map(|&tid| Some((tid, case.threads[&tid].1.wait.as_ref()?)));
    let ends = waits.flat_map(|(tid, wait)| wait.ends.iter().map(move |end| (tid, wait.on, end)));
    // The ranks of a job wait alike, and so do a child's output and its errors.
    let alike = grouped(ends, |(_, _, end)| (&end.state, &end.holders));
    alike.into_iter().filter_map(|(_, all)| sentence(case, all[0].0, all[0].1, all[0].2)).collect()
}
