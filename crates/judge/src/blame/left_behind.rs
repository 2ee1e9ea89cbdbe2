//! Blame among the ranks that are left when another has given up waiting.

use super::recorded::{self, Graph};
use super::vote::Party;
use super::{Blame, finding, leads, lock_cycle, parties, stopped};
use crate::activity::Activity;
use crate::classified::ClassifiedScene;
use crate::threads;
use hangdog_model::{Finding, Pid, WaitKind, user_frame};

/// Whether nothing but its own process could free a rank, and nothing in that process is about to.
fn is_stuck_by_itself(case: &ClassifiedScene, party: &Party) -> bool {
    let lead = case.threads[&party.lead()].1;
    let is_private = matches!(threads::wait_kind(lead), Some(WaitKind::Condition | WaitKind::Lock | WaitKind::Signal));
    let mut threads = party.rank.iter().flat_map(|rank| &case.by_rank[rank]).flat_map(|process| &process.threads);
    // One of the user's threads may be listening for the rank that has given up.
    let may_be_freed = threads.any(|thread| {
        let listens = matches!(threads::wait_kind(thread), Some(WaitKind::Read | WaitKind::Select));
        let polls = matches!(case.activity(thread.tid), Activity::Polling | Activity::Spinning);
        case.activity(thread.tid).may_be_at_work() || (listens || polls) && user_frame(&thread.stack).is_some()
    });
    is_private
        && case.activity(lead.tid) == Activity::Blocked
        && !may_be_freed
        && !parties::waits_for_peers(case, party)
}

/// The ranks that the recorders show others to be waiting for.
pub fn awaited_ranks(case: &ClassifiedScene) -> Vec<u32> {
    Graph::new(case, &parties::ranks(case)).missing().iter().filter_map(|party| party.rank).collect()
}

/// The hang among the processes that are left, if it owes nothing to `gone`, the process that gave up.
/// Unless that one `has_timed_out`, only a proof will do.
pub fn stuck_peers(case: &ClassifiedScene, gone: Pid, has_timed_out: bool) -> Option<Finding> {
    let ranks = parties::ranks(case);
    let proof = stopped(case, |process| process.rank.is_some())
        .or_else(|| lock_cycle(case))
        .or_else(|| recorded::disagreement(case, &Graph::new(case, &ranks)));
    let suspicion = || {
        let awaited = awaited_ranks(case);
        let is_left = |party: &&Party| case.threads[&party.lead()].0.pid != gone;
        let left = Vec::from_iter(ranks.iter().filter(is_left).cloned());
        let is_awaited = |party: &Party| party.rank.is_some_and(|rank| awaited.contains(&rank));
        // With no recorder to say whom it waited for, that may as well have been a rank that is still at work.
        if awaited.is_empty() && left.iter().any(|party| case.activity(party.lead()).acquits()) {
            return None;
        }
        let suspects = left.into_iter().filter(|party| awaited.is_empty() || is_awaited(party));
        let stuck = Vec::from_iter(suspects.filter(|party| is_stuck_by_itself(case, party)));
        (!stuck.is_empty()).then(|| Blame::stall(case, &stuck, case.clauses(&leads(&stuck))))
    };
    proof.or_else(|| has_timed_out.then(suspicion).flatten()).map(|blame| finding(case, blame))
}
