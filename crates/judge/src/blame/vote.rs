//! Picks the odd ones out of a set of waiting parties: by what they wait on, and only then by where they are.

use super::graph;
use crate::activity::Activity;
use crate::classified::ClassifiedScene;
use crate::phrases::grouped;
use crate::threads;
use hangdog_model::{Pid, Trace, WaitKind};
use hangdog_runtimes::{Role, any_has};
use std::collections::{HashMap, HashSet};

/// A rank, or a process of a job without ranks, and the threads at which its own waiting ends.
#[derive(Clone)]
pub struct Party {
    pub rank: Option<u32>,
    pub leads: Vec<Pid>,
}

impl Party {
    pub fn lead(&self) -> Pid {
        self.leads[0]
    }
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Concern {
    Peers,
    Own,
    Unknown,
}

fn concern(case: &ClassifiedScene, party: &Party) -> Concern {
    let (process, thread) = case.threads[&party.lead()];
    let on_another = |peer: &Pid| {
        let is_other = |(other, _): &(&hangdog_model::Process, _)| {
            other.pid != process.pid && (other.rank != party.rank || party.rank.is_none())
        };
        case.threads.get(peer).is_some_and(is_other)
    };
    let has_other_peers = thread.wait.iter().flat_map(|wait| &wait.peers).any(on_another);
    match (thread.trace, threads::wait_kind(thread)) {
        // What a device runs may well be a collective that nothing has recorded.
        _ if threads::stays_in_call(thread) || case.awaited_runtime(thread.tid).is_some() => Concern::Peers,
        (Some(Trace::RepeatsOnShared), _) | (_, Some(WaitKind::SharedCondition)) => Concern::Peers,
        _ if has_other_peers => Concern::Peers,
        (Some(Trace::Repeats), _) => Concern::Unknown,
        _ if matches!(case.activity(thread.tid), Activity::Polling | Activity::Spinning) => Concern::Unknown,
        (_, Some(WaitKind::Other | WaitKind::Device)) => Concern::Unknown,
        _ => Concern::Own,
    }
}

/// The user's frames, without the innermost line, on which a loop is sampled anywhere.
pub fn place(case: &ClassifiedScene, party: &Party) -> Vec<String> {
    let thread = case.threads[&party.lead()].1;
    let loops =
        matches!(case.activity(thread.tid), Activity::Polling | Activity::Spinning) && !threads::stays_in_call(thread);
    let own = thread.stack.iter().filter(|frame| frame.user).enumerate();
    own.map(|(depth, frame)| if loops && depth == 0 { frame.function.clone() } else { frame.site() }).collect()
}

/// Those outside the one largest group, or nobody where there is no such group.
pub fn minority<K: Clone + Eq + std::hash::Hash>(
    case: &ClassifiedScene,
    parties: &[Party],
    key: impl Fn(&Party) -> K,
) -> Vec<Party> {
    let mut groups: Vec<Vec<Party>> =
        grouped(parties.iter().cloned(), key).into_iter().map(|(_, group)| group).collect();
    groups.sort_by_key(|group| std::cmp::Reverse(group.len()));
    let [largest, second, ..] = &groups[..] else { return Vec::new() };
    if largest.len() == second.len() {
        return Vec::new();
    }
    // A hub is always at a place of its own, so it is suspect only when nobody else is.
    let others: Vec<Party> = groups[1..].concat();
    let spokes: Vec<Party> = others.iter().filter(|party| !is_hub(case, party, largest)).cloned().collect();
    if spokes.is_empty() { others } else { spokes }
}

pub fn is_at_a_barrier(case: &ClassifiedScene, party: &Party) -> bool {
    let thread = case.threads[&party.lead()].1;
    threads::wait_kind(thread) == Some(WaitKind::SharedCondition) && any_has(&thread.stack, Role::Barrier)
}

fn is_hub(case: &ClassifiedScene, party: &Party, majority: &[Party]) -> bool {
    let exchanges = |party: &Party| {
        let (process, thread) = case.threads[&party.lead()];
        crate::calls::call_of(case, process, thread).is_some_and(|call| call.is_point_to_point)
    };
    let waits_only_for_it = |spoke: &Party| graph::awaited(case, spoke.lead()) == [case.threads[&party.lead()].0.pid];
    majority.iter().all(waits_only_for_it)
        || party.rank == Some(0) && exchanges(party) && majority.iter().all(exchanges)
}

pub enum Choice {
    /// They wait for nobody among the rest.
    Stuck(Vec<Party>),
    /// They are somewhere else than most.
    Odd(Vec<Party>),
    Undecided,
}

/// Drops those that wait for another party, and says whether the rest wait for each other.
pub fn without_victims(case: &ClassifiedScene, parties: &[Party]) -> (Vec<Party>, bool) {
    let by_lead: HashMap<Pid, &Party> = parties.iter().map(|party| (party.lead(), party)).collect();
    let by_rank: HashMap<u32, Pid> = parties.iter().filter_map(|party| Some((party.rank?, party.lead()))).collect();
    let edges = |lead: Pid| {
        let peers = by_lead[&lead].leads.iter().flat_map(|&tid| graph::awaited(case, tid));
        let parties: HashSet<Pid> =
            peers.filter_map(|peer| by_rank.get(&case.threads[&peer].0.rank?).copied()).collect();
        parties.into_iter().filter(|&other| other != lead).collect()
    };
    let ends = graph::terminals(by_lead.keys().copied(), edges);
    let is_cycle = ends.iter().all(|end| end.is_cycle);
    let mut kept: Vec<Party> = ends.iter().flat_map(|end| &end.members).map(|lead| by_lead[lead].clone()).collect();
    kept.sort_by_key(|party| party.rank);
    (kept, is_cycle)
}

/// `suspects` are those of `everyone` who are not known to be victims.
pub fn choose(case: &ClassifiedScene, suspects: &[Party], everyone: &[Party]) -> Choice {
    let with = |wanted: Concern| -> Vec<Party> {
        suspects.iter().filter(|party| concern(case, party) == wanted).cloned().collect()
    };
    let (own, unknown, on_peers) = (with(Concern::Own), with(Concern::Unknown), with(Concern::Peers));
    let someone_waits_for_peers = !on_peers.is_empty() || suspects.len() < everyone.len();
    if suspects.len() == 1 {
        return Choice::Stuck(suspects.to_vec());
    }
    if !own.is_empty() && !unknown.is_empty() && own.len() <= unknown.len() && !someone_waits_for_peers {
        return Choice::Stuck(own);
    }
    let odd = minority(case, everyone, |party| place(case, party));
    let suspected: HashSet<Pid> = suspects.iter().map(Party::lead).collect();
    // Whatever the odd ones wait for, a barrier would have opened had they not been needed at it.
    let all_at_a_barrier = suspects.iter().all(|party| is_at_a_barrier(case, party));
    let odd: Vec<Party> =
        odd.into_iter().filter(|party| all_at_a_barrier || suspected.contains(&party.lead())).collect();
    if someone_waits_for_peers && on_peers.len() < suspects.len() {
        Choice::Stuck([own, unknown].concat())
    } else if odd.is_empty() {
        Choice::Undecided
    } else {
        Choice::Odd(odd)
    }
}
