//! Who waits for whom. Nodes are threads; a process stands for its main thread.

use crate::activity::{self, Activity};
use crate::assess::Case;
use hangdog_model::{Pid, Thread, WaitKind};
use petgraph::algo::kosaraju_scc;
use petgraph::graphmap::DiGraphMap;
use std::collections::{BTreeSet, HashSet};

/// The threads and processes that the kernel or the C library says `tid` waits for.
pub fn awaited(case: &Case, tid: Pid) -> Vec<Pid> {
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
    let is_vague = |peer: &&Pid| {
        **peer == process.pid
            && process.threads.len() > 1
            && matches!(activity::wait_kind(thread), Some(WaitKind::Read | WaitKind::Write))
    };
    peers.filter(|peer| !is_vague(peer)).filter_map(live_thread).collect()
}

/// The same, with the holders of Python locks as their source names them.
pub fn awaited_or_named(case: &Case, tid: Pid) -> Vec<Pid> {
    let (process, thread) = case.threads[&tid];
    let takes_lock = |thread: &Thread| activity::wait_kind(thread) == Some(WaitKind::Lock);
    let wanted = thread.python.as_ref().and_then(|python| python.wants_lock.as_deref()).filter(|_| takes_lock(thread));
    let Some(wanted) = wanted else { return awaited(case, tid) };
    let holders = |matches: &dyn Fn(&Thread, &str) -> bool| -> Vec<Pid> {
        let holds = |other: &&Thread| {
            other.python.iter().flat_map(|python| &python.holds_locks).any(|lock| matches(other, lock))
        };
        process.threads.iter().filter(holds).map(|other| other.tid).collect()
    };
    let attribute = |lock: &str| lock.rsplit('.').next().map(str::to_owned);
    // One lock can go by several names, so each guess is looser than the one before.
    let guesses = [
        holders(&|other, lock| other.tid != tid && lock == wanted),
        holders(&|other, lock| other.tid == tid && lock == wanted),
        holders(&|other, lock| other.tid != tid && attribute(lock) == attribute(wanted)),
        holders(&|other, _| other.tid != tid && takes_lock(other)),
    ];
    guesses.into_iter().find(|holders| !holders.is_empty()).unwrap_or_default()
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

pub fn is_lock_wait(case: &Case, tid: Pid) -> bool {
    let kind = activity::wait_kind(case.threads[&tid].1);
    matches!(kind, Some(WaitKind::Lock | WaitKind::Gil | WaitKind::Join | WaitKind::FileLock))
}
