//! Follows each rank, or a job without ranks, to the threads at which its waiting ends.

use super::graph::{self, Terminal};
use super::vote::Party;
use crate::activity::Activity;
use crate::classified::ClassifiedScene;
use crate::threads;
use hangdog_model::{Pid, Process, Thread, Trace, WaitKind, user_frame};
use std::collections::HashMap;

fn first_live_thread(case: &ClassifiedScene, process: &Process) -> Option<Pid> {
    process.threads.iter().map(|thread| thread.tid).find(|&tid| case.activity(tid) != Activity::Dead)
}

fn runs_own_code(thread: &Thread) -> bool {
    user_frame(&thread.stack).is_some()
}

pub fn ranks(case: &ClassifiedScene) -> Vec<Party> {
    let leaders = case.scene.processes.iter().filter(|process| case.cast.leads_rank(process));
    let party = |leader: &Process| {
        let within = |tid| {
            // One that is in a call to its peers waits for them, and not for its own threads.
            if threads::is_in_blocking_call(case.threads[&tid].1) && case.awaited_runtime(tid).is_none() {
                return Vec::new();
            }
            let awaited = graph::awaited_or_named(case, tid);
            let is_own = |other: &Pid| case.threads[other].0.rank == leader.rank;
            let is_idle_helper = |other: &Pid| {
                threads::wait_kind(case.threads[&tid].1) == Some(WaitKind::Select)
                    && !runs_own_code(case.threads[other].1)
            };
            // A pipe that its own children also hold may still be a peer's to write to.
            if awaited.iter().all(is_own) {
                awaited.into_iter().filter(|other| !is_idle_helper(other)).collect()
            } else {
                Vec::new()
            }
        };
        let ends = graph::terminals([first_live_thread(case, leader)?], within);
        Some(Party { rank: leader.rank, leads: ends.into_iter().flat_map(|end| end.members).collect() })
    };
    let mut ranks: Vec<Party> = leaders.filter_map(party).collect();
    ranks.sort_by_key(|party| party.rank);
    ranks
}

pub fn waits_for_peers(case: &ClassifiedScene, party: &Party) -> bool {
    let (process, thread) = case.threads[&party.lead()];
    let is_elsewhere = |peer: &Pid| case.threads.get(peer).is_some_and(|(other, _)| other.rank != process.rank);
    let on_channel = thread.wait.as_ref().is_some_and(|wait| match wait.on {
        WaitKind::SharedCondition => true,
        WaitKind::Read | WaitKind::Write | WaitKind::Select | WaitKind::Lock => wait.peers.iter().any(is_elsewhere),
        _ => false,
    });
    on_channel || thread.trace == Some(Trace::RepeatsOnShared) || super::collectives::is_communicating(case, party)
}

/// Whether a thread waits for something in its own process that names no owner.
fn waits_for_anyone(case: &ClassifiedScene, tid: Pid) -> bool {
    let kind = threads::wait_kind(case.threads[&tid].1);
    let polls = case.activity(tid) == Activity::Polling;
    graph::awaited_or_named(case, tid).is_empty()
        && (polls || matches!(kind, Some(WaitKind::Condition | WaitKind::SharedCondition | WaitKind::Signal)))
}

/// Unlike an idle worker, a thread in one of these waits was in the middle of something.
fn is_caught(thread: &Thread) -> bool {
    matches!(threads::wait_kind(thread), Some(WaitKind::Lock | WaitKind::Write | WaitKind::FileLock))
}

/// A party's leads and, for a rank, the threads and children that it is likely waiting for.
pub fn with_helpers(case: &ClassifiedScene, party: &Party) -> Vec<Pid> {
    let mut threads = party.leads.clone();
    let Some(rank) = party.rank else { return threads };
    let lead = case.threads[&party.lead()].1;
    let is_starved = threads::wait_kind(lead) != Some(WaitKind::SharedCondition)
        && lead.trace.is_none()
        && waits_for_anyone(case, lead.tid);
    let is_stuck = |thread: &Thread| {
        let is_idle = graph::is_idle_on_queue(thread);
        let reads = threads::wait_kind(thread) == Some(WaitKind::Read) && !is_idle;
        runs_own_code(thread) && (is_caught(thread) || reads || threads::polls(thread))
    };
    let all =
        case.by_rank[&rank].iter().flat_map(|&process| process.threads.iter().map(move |thread| (process, thread)));
    let others = all.filter(|(_, thread)| case.activity(thread.tid).is_waiting() && !party.leads.contains(&thread.tid));
    for (process, thread) in others {
        let waits_for_its_child = case.cast.leads_rank(process) && thread.tid == process.pid && thread.python.is_some();
        if is_starved && is_stuck(thread) || waits_for_its_child && case.threads[&lead.tid].0.pid != process.pid {
            threads.push(thread.tid);
        }
    }
    threads
}

/// Where the job's first process leads, guessing where a wait names no owner.
pub fn process_terminals(case: &ClassifiedScene) -> Vec<Terminal> {
    let (mut workers, mut caught) = (HashMap::<Pid, Vec<Pid>>::new(), HashMap::<Pid, Vec<Pid>>::new());
    for (process, thread) in case.with(Activity::is_waiting) {
        if runs_own_code(thread) && is_caught(thread) {
            caught.entry(process.pid).or_default().push(thread.tid);
        }
        // Where a runtime has the main thread, the user's code runs on others.
        let is_foremost =
            thread.tid == process.pid || runs_own_code(thread) && hangdog_runtimes::ticks(&process.threads[0]);
        if is_foremost && (runs_own_code(thread) || process.position.is_in_test()) {
            let employers = case.cast.ancestry(process).skip(1).filter(|above| !waits_for_work(case, thread, above));
            employers.for_each(|above| workers.entry(above.pid).or_default().push(thread.tid));
        }
    }
    let edges = |tid: Pid| -> Vec<Pid> {
        let (process, thread) = case.threads[&tid];
        if !waits_for_anyone(case, tid) {
            let awaited = graph::awaited_or_named(case, tid);
            // Of many children or peers, those that only wait for work are not the ones holding things up.
            let at_work: Vec<Pid> =
                awaited.iter().copied().filter(|other| runs_own_code(case.threads[other].1)).collect();
            return if at_work.is_empty() { awaited } else { at_work };
        }
        let may_wait_for_threads = threads::wait_kind(thread) == Some(WaitKind::Condition);
        let siblings = caught.get(&process.pid).filter(|_| may_wait_for_threads).into_iter().flatten();
        let siblings = siblings.filter(|&&other| other != tid && !graph::awaited_or_named(case, other).contains(&tid));
        workers.get(&process.pid).into_iter().flatten().chain(siblings).copied().collect()
    };
    let waiting = |process: &Process| first_live_thread(case, process).filter(|&tid| case.activity(tid).is_waiting());
    graph::terminals(case.scene.processes.iter().find_map(waiting), edges)
}

fn waits_for_work(case: &ClassifiedScene, main: &Thread, parent: &Process) -> bool {
    // A worker of a test runner that is in a test has its work already. What that test starts is in it too.
    let in_test = case.cast.ancestry(case.threads[&main.tid].0).take_while(|it| it.position.is_in_test());
    let runs_a_test = in_test.count() == 1;
    let reads_parent =
        || threads::wait_kind(main) == Some(WaitKind::Read) && graph::awaited(case, main.tid).contains(&parent.pid);
    !runs_a_test && (graph::is_idle_on_queue(main) || reads_parent())
}
