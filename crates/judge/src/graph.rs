//! Who waits for whom. Nodes are threads; a process stands for its main thread.

use crate::activity::Activity;
use crate::classified::ClassifiedScene;
use crate::{tasks, threads};
use hangdog_model::{Pid, Process, PythonFacts, Thread, WaitKind, library_call, user_frame};
use hangdog_runtimes::{Role, any_has};
use petgraph::algo::kosaraju_scc;
use petgraph::graphmap::DiGraphMap;
use std::collections::{BTreeSet, HashSet};

/// The threads and processes that the kernel or the C library says `tid` waits for.
pub fn awaited(case: &ClassifiedScene, tid: Pid) -> Vec<Pid> {
    let waits = case.activity(tid).is_waiting();
    let peers = case.threads[&tid].1.wait.iter().filter(|_| waits).flat_map(|wait| &wait.peers);
    let live_thread = |peer: &Pid| {
        let (process, _) = case.threads.get(peer)?;
        let mut tids = [*peer].into_iter().chain(process.threads.iter().map(|thread| thread.tid));
        tids.find(|&tid| case.activity(tid) != Activity::Dead)
            .filter(|&tid| case.activity(tid) != Activity::Housekeeping)
    };
    let (process, thread) = case.threads[&tid];
    // Where a process holds both ends of a pipe, any of its threads may be the other party.
    // The same goes for the lock on a file, among the threads that run the user's code.
    let is_vague = |peer: &&Pid| match threads::wait_kind(thread).filter(|_| **peer == process.pid) {
        Some(WaitKind::Read | WaitKind::Write) => process.threads.len() > 1,
        Some(WaitKind::FileLock) => {
            tid != process.pid || process.threads[1..].iter().any(|it| user_frame(&it.stack).is_some())
        }
        _ => false,
    };
    peers.filter(|peer| !is_vague(peer)).filter_map(live_thread).collect()
}

/// The threads that could end this one's wait, with guesses where the wait records no owner.
pub fn awaited_or_named(case: &ClassifiedScene, tid: Pid) -> Vec<Pid> {
    let known = awaited(case, tid);
    match wanted_python_lock(case.threads[&tid].1) {
        _ if !known.is_empty() || !case.activity(tid).is_waiting() => known,
        _ if let Some(holders) = holders_by_address(case, tid) => holders,
        Some(wanted) => python_lock_holders(case, tid, wanted),
        None => latecomers(case, tid),
    }
}

/// The threads that are inside a `with` or past an `acquire` of the very lock that `tid` wants, if there are any.
fn holders_by_address(case: &ClassifiedScene, tid: Pid) -> Option<Vec<Pid>> {
    let (process, thread) = case.threads[&tid];
    let wanted = thread.python.as_ref()?.wants_lock_at?;
    let holds = |other: &Thread| other.python.as_ref().is_some_and(|python| python.holds_locks_at.contains(&wanted));
    let holders = case.lock_holders.iter().filter(|(owner, other)| owner.pid == process.pid && holds(other));
    Some(Vec::from_iter(holders.map(|(_, other)| other.tid))).filter(|holders| !holders.is_empty())
}

fn wanted_python_lock(thread: &Thread) -> Option<&str> {
    let is_blocked = matches!(threads::wait_kind(thread), Some(WaitKind::Lock | WaitKind::SharedCondition));
    thread.python.as_ref()?.wants_lock.as_deref().filter(|_| is_blocked)
}

/// The threads that hold the Python lock `wanted`, going by the names that their source gives to locks.
fn python_lock_holders(case: &ClassifiedScene, tid: Pid, wanted: &str) -> Vec<Pid> {
    let (process, thread) = case.threads[&tid];
    let is_shared = threads::wait_kind(thread) == Some(WaitKind::SharedCondition);
    let has_address = thread.python.as_ref().is_some_and(|python| python.wants_lock_at.is_some());
    let host = case.scene.locate(tid).0;
    let is_within_reach =
        |owner: &Process| owner.pid == process.pid || is_shared && case.scene.locate(owner.pid).0 == host;
    let holders = |matches: &dyn Fn(&Thread, &str) -> bool| {
        let holds = |other: &Thread| {
            // Where every name could be looked up, none of them is the wanted lock.
            let is_unsure =
                |python: &&PythonFacts| !has_address || python.holds_locks_at.len() < python.holds_locks.len();
            other
                .python
                .iter()
                .filter(is_unsure)
                .flat_map(|python| &python.holds_locks)
                .any(|lock| matches(other, lock))
        };
        let holders = case.lock_holders.iter().filter(|(owner, other)| is_within_reach(owner) && holds(other));
        Some(Vec::from_iter(holders.map(|(_, other)| other.tid))).filter(|holders| !holders.is_empty())
    };
    // One lock can go by several names, so each guess is looser than the one before.
    holders(&|other, lock| other.tid != tid && lock == wanted)
        .or_else(|| holders(&|other, lock| other.tid == tid && lock == wanted))
        .or_else(|| holders(&|other, lock| other.tid != tid && lock.rsplit('.').next() == wanted.rsplit('.').next()))
        .or_else(|| holders(&|other, _| other.tid != tid && wanted_python_lock(other).is_some()))
        .unwrap_or_default()
}

/// Whether a thread is in a wait whose whole purpose is to let other threads of its process finish something.
pub fn gathers(thread: &Thread) -> bool {
    // A tail call can leave nothing of C++'s barrier, or of its caller, but the wait itself.
    let is_bare_wait = user_frame(&thread.stack).is_none() && any_has(&thread.stack, Role::AtomicWait);
    threads::wait_kind(thread) == Some(WaitKind::Condition) && (is_bare_wait || is_in(thread, Role::Gathers))
}

/// Whether the library call that a thread is making has a frame with this role.
pub fn is_in(thread: &Thread, role: Role) -> bool {
    any_has(library_call(&thread.stack), role)
}

fn is_pool_worker(thread: &Thread) -> bool {
    any_has(&thread.stack, Role::PoolWorker)
}

pub fn is_idle_on_queue(thread: &Thread) -> bool {
    is_in(thread, Role::TakesFromQueue)
}

/// The threads in the user's code that have not come to the barrier, future or exit at which `tid` waits.
fn latecomers(case: &ClassifiedScene, tid: Pid) -> Vec<Pid> {
    let (process, thread) = case.threads[&tid];
    let awaits_pool = tasks::leads(thread).into_iter().any(|lead| thread.tasks[lead].awaits_pool);
    if !gathers(thread) && !awaits_pool {
        return Vec::new();
    }
    let is_late = |other: &&Thread| {
        let is_stuck = matches!(case.activity(other.tid), Activity::Blocked | Activity::Spinning | Activity::Polling)
            && threads::wait_kind(other) != Some(WaitKind::Join);
        let starves_its_pool =
            is_pool_worker(other) && !is_pool_worker(thread) && (awaits_pool || is_in(thread, Role::Future));
        is_stuck
            && (is_pool_worker(other) || !awaits_pool)
            && user_frame(&other.stack).is_some()
            && (!gathers(other) || starves_its_pool)
    };
    let is_idle = |other: &&Thread| is_idle_on_queue(other) || case.activity(other.tid) == Activity::Polling;
    let (idle, busy): (Vec<&Thread>, Vec<&Thread>) = process.threads.iter().filter(is_late).partition(is_idle);
    // Python cannot exit before an idle worker or a poll does, unless that is a daemon.
    let late = if busy.is_empty() && any_has(&thread.stack, Role::ShutsDown) { idle } else { busy };
    late.iter().map(|other| other.tid).collect()
}

/// Where following `edges` from `starts` ends: a node that waits for nobody, or nodes that wait only for each other.
pub struct Terminal {
    pub members: Vec<Pid>,
    pub is_cycle: bool,
}

pub fn terminals(starts: impl IntoIterator<Item = Pid>, edges: impl Fn(Pid) -> Vec<Pid>) -> Vec<Terminal> {
    let mut graph: DiGraphMap<Pid, ()> = DiGraphMap::new();
    let (mut pending, mut visited) = (starts.into_iter().collect::<Vec<_>>(), HashSet::new());
    while let Some(node) = pending.pop() {
        if visited.insert(node) {
            graph.add_node(node);
            for next in edges(node) {
                graph.add_edge(node, next, ());
                pending.push(next);
            }
        }
    }
    let closed = kosaraju_scc(&graph).into_iter().filter_map(|component| {
        let members: BTreeSet<Pid> = component.into_iter().collect();
        let mut onward = members.iter().flat_map(|&member| graph.neighbors(member)).peekable();
        let is_cycle = onward.peek().is_some();
        onward
            .all(|next| members.contains(&next))
            .then(|| Terminal { members: members.iter().copied().collect(), is_cycle })
    });
    let mut terminals: Vec<Terminal> = closed.collect();
    terminals.sort_by_key(|terminal| terminal.members[0]);
    terminals
}

/// Those that `tid` waits for, if it waits for a lock or a thread.
pub fn lock_owners(case: &ClassifiedScene, tid: Pid) -> Vec<Pid> {
    if is_lock_wait(case, tid) { awaited_or_named(case, tid) } else { Vec::new() }
}

fn is_lock_wait(case: &ClassifiedScene, tid: Pid) -> bool {
    let thread = case.threads[&tid].1;
    let has_owner = matches!(
        threads::wait_kind(thread),
        Some(WaitKind::Lock | WaitKind::Gil | WaitKind::Join | WaitKind::FileLock)
    );
    has_owner || wanted_python_lock(thread).is_some()
}
