//! Blame from the ranks' flight recorders.
//!
//! Each waiting rank points to its oldest unfinished call, and each call to the members that it still lacks. The
//! culprits are where that graph ends. A call that is only queued is not stuck, so only two things are proof: members
//! of one group that disagree at one number, and a cycle in which every wait is known to be real.

use crate::calls::queue::{awaited_call, has_answered};

use super::collectives;
use super::vote::Party;
use super::{Blame, Kind, launches, leads};
use crate::calls::queue::{Awaited, Series, Standing};
use crate::calls::{Call, queue};
use crate::classified::ClassifiedScene;
use crate::graph::{self, Terminal};
use crate::phrases::grouped;
use hangdog_model::{Certainty, Collective, Exchange, Pid, Process};
use std::collections::{BTreeMap, HashMap};

struct Rank<'a> {
    party: &'a Party,
    process: &'a Process,
    awaited: Option<Awaited>,
}

impl<'a> Rank<'a> {
    fn front(&self) -> Option<&'a Collective> {
        Some(&self.process.collectives[self.awaited.as_ref()?.index])
    }
}

/// A call that some ranks wait for.
#[derive(Default)]
struct Wanted {
    /// The members that are absent from it, or have it queued behind another.
    lacks: Vec<u32>,
    /// Those whose recorder is silent.
    unknown: Vec<u32>,
}

/// Nodes from 0 up are ranks, and those below 0 are calls.
pub struct Graph<'a> {
    ranks: BTreeMap<u32, Rank<'a>>,
    wanted: Vec<Wanted>,
    /// The calls that each rank waits for.
    waits: BTreeMap<u32, Vec<usize>>,
}

fn call_node(index: usize) -> Pid {
    -1 - index as Pid
}

impl<'a> Graph<'a> {
    pub fn new(case: &ClassifiedScene<'a>, parties: &'a [Party]) -> Graph<'a> {
        let rank = |party: &'a Party| {
            let (leads_process, thread) = case.threads[&party.lead()];
            // A rank whose wait ends in one of its children has made its calls itself.
            let process = case.cast.ancestry(leads_process).find(|it| has_answered(it) && it.rank == party.rank);
            let waits = case.activity(thread.tid).is_waiting();
            let awaited = awaited_call(case, leads_process, thread).filter(|_| waits);
            Some((party.rank?, Rank { party, process: process.unwrap_or(leads_process), awaited }))
        };
        let mut graph =
            Graph { ranks: parties.iter().filter_map(rank).collect(), wanted: Vec::new(), waits: BTreeMap::new() };
        // Every member of a group waits for the same collective, which is looked into once.
        let mut known: HashMap<(Series, u64, u32), usize> = HashMap::new();
        for (&number, rank) in &graph.ranks {
            let Some(awaited) = &rank.awaited else { continue };
            for call in queue::batch(rank.process, awaited.index).iter().filter(|call| !call.finished) {
                let members = members(rank.process, call);
                // Groups that share no rank may share a name.
                let key = (queue::series(call), call.sequence, members.first().copied().unwrap_or(0));
                let shared = known.get(&key).copied().filter(|_| call.exchange.is_none());
                let index = shared.unwrap_or_else(|| {
                    graph.wanted.push(wanted(&graph.ranks, number, call, members));
                    graph.wanted.len() - 1
                });
                if call.exchange.is_none() {
                    known.insert(key, index);
                }
                graph.waits.entry(number).or_default().push(index);
            }
        }
        graph
    }

    fn edges(&self, node: Pid) -> Vec<Pid> {
        let Ok(rank) = u32::try_from(node) else {
            return self.wanted[(-1 - node) as usize].lacks.iter().map(|&rank| rank as Pid).collect();
        };
        let calls = self.waits.get(&rank).map_or(&[][..], Vec::as_slice);
        // The parts of a batch that have met their peers hold nothing up, while another part still lacks one.
        let lacking = Vec::from_iter(calls.iter().filter(|&&call| !self.wanted[call].lacks.is_empty()).copied());
        if lacking.is_empty() { calls } else { &lacking }.iter().copied().map(call_node).collect()
    }

    fn ends(&self) -> Vec<Terminal> {
        graph::terminals(self.waits.keys().map(|&rank| rank as Pid), |node| self.edges(node))
    }

    fn ranks_among(&self, nodes: &[Pid]) -> Vec<&Rank<'a>> {
        nodes.iter().filter_map(|&node| self.ranks.get(&u32::try_from(node).ok()?)).collect()
    }

    /// The ranks that others wait for, and that wait for no recorded call themselves.
    pub fn missing(&self) -> Vec<Party> {
        let nodes = Vec::from_iter(self.ends().into_iter().filter(|end| !end.is_cycle).flat_map(|end| end.members));
        parties(self.ranks_among(&nodes))
    }

    fn waiting(&self) -> Vec<Party> {
        parties(self.ranks.values().filter(|rank| rank.awaited.is_some()))
    }
}

fn parties<'a, 'b: 'a>(ranks: impl IntoIterator<Item = &'a Rank<'b>>) -> Vec<Party> {
    ranks.into_iter().map(|rank| rank.party.clone()).collect()
}

fn members<'a>(process: &'a Process, call: &Collective) -> &'a [u32] {
    let mut of_group = process.collectives.iter().filter(|other| other.group == call.group);
    of_group.find(|other| !other.members.is_empty()).map_or(&[], |first| &first.members)
}

fn wanted(ranks: &BTreeMap<u32, Rank>, waiter: u32, call: &Collective, members: &[u32]) -> Wanted {
    let partners = match &call.exchange {
        Some(Exchange::SendTo(peer) | Exchange::ReceiveFrom(peer)) => std::slice::from_ref(peer),
        Some(Exchange::ReceiveFromAny) => &[],
        None => members,
    };
    let mut wanted = Wanted::default();
    for (&number, rank) in partners.iter().filter_map(|number| ranks.get_key_value(number)) {
        let front = rank.awaited.as_ref().map(|awaited| awaited.index);
        match queue::standing((waiter, call), (number, rank.process), front) {
            Standing::Absent | Standing::Behind => wanted.lacks.push(number),
            Standing::Unknown => wanted.unknown.push(number),
            Standing::Present => {}
        }
    }
    wanted
}

pub fn blame(case: &ClassifiedScene, ranks: &[Party]) -> Option<Blame> {
    let graph = Graph::new(case, ranks);
    if graph.waits.is_empty() {
        return None;
    }
    if let Some(blame) = disagreement(case, &graph).or_else(|| cycle(case, &graph)) {
        return Some(blame);
    }
    let missing = graph.missing();
    if missing.is_empty() { all_have_queued(case, &graph, ranks) } else { absence(case, &graph, &missing) }
}

/// Members of one group that have made different calls at one number, which some of them still wait for.
pub fn disagreement(case: &ClassifiedScene, graph: &Graph) -> Option<Blame> {
    let numbered = graph.ranks.values().flat_map(|rank| {
        let calls = rank.process.collectives.iter().filter(|call| call.exchange.is_none() && !call.op.is_empty());
        calls.map(move |call| (rank, call))
    });
    let mut by_number = grouped(numbered, |(rank, call)| {
        (queue::series(call), call.sequence, members(rank.process, call).first().copied())
    });
    by_number.sort_by_key(|((_, sequence, _), _)| *sequence);
    let (_, made) = by_number.into_iter().find(|(_, made)| {
        let differs = made.iter().any(|(_, call)| (&call.op, &call.size) != (&made[0].1.op, &made[0].1.size));
        differs && made.iter().any(|(rank, call)| !call.finished && rank.awaited.is_some())
    })?;
    let calls: HashMap<Pid, Call> = made.iter().map(|(rank, call)| (rank.party.lead(), Call::recorded(call))).collect();
    let members = parties(made.iter().map(|&(rank, _)| rank));
    Some(collectives::mismatch(case, &members, Certainty::Proven, |party| calls.get(&party.lead()).cloned()))
}

/// Whether a rank's call cannot be merely queued behind work, or beside what its thread really waits for.
fn is_really_waiting(case: &ClassifiedScene, rank: &Rank) -> bool {
    let is_on_device = rank.front().is_some_and(|call| call.is_on_device);
    let is_inside = rank.awaited.as_ref().is_some_and(|awaited| awaited.is_certain);
    is_inside || is_on_device && case.cast.with_still_devices.contains(&rank.process.pid)
}

fn cycle(case: &ClassifiedScene, graph: &Graph) -> Option<Blame> {
    let nodes = Vec::from_iter(graph.ends().into_iter().filter(|end| end.is_cycle).flat_map(|end| end.members));
    let caught = graph.ranks_among(&nodes);
    let is_proven = !caught.is_empty() && caught.iter().all(|rank| is_really_waiting(case, rank));
    // A cycle that may only be one of queued calls explains less than a rank that is missing.
    if caught.is_empty() || !is_proven && !graph.missing().is_empty() {
        return None;
    }
    let all = parties(caught.iter().copied());
    let call = |party: &Party| collectives::call(case, party);
    let summary = format!("they wait for each other: {}", collectives::calls_in_words(case, &all, call));
    // Where one rank has gone into another group than all the rest, the rest are only its victims.
    let odd = super::vote::minority(case, &all, call);
    let has_majority = !odd.is_empty() && 2 * odd.len() < all.len();
    let blame = Blame::stall(case, if has_majority { &odd } else { &all }, summary);
    Some(if is_proven { blame.proven(Kind::WaitCycle) } else { blame })
}

fn absence(case: &ClassifiedScene, graph: &Graph, missing: &[Party]) -> Option<Blame> {
    let waiting = graph.waiting();
    let (in_calls, elsewhere): (Vec<Party>, Vec<Party>) =
        missing.iter().cloned().partition(|party| collectives::is_communicating(case, party));
    if !elsewhere.is_empty() {
        return Some(collectives::absent(case, &elsewhere, &waiting));
    }
    // On the host, the stacks show these calls, which the recorders lack, as well as all the others.
    let mut fronts = graph.ranks.values().filter_map(Rank::front);
    if !fronts.any(|call| call.is_on_device) {
        return None;
    }
    let blame = collectives::absent(case, &in_calls, &waiting);
    let have_left = in_calls.iter().all(|party| collectives::call(case, party).is_some_and(|call| call.leaves));
    let is_stuck = |rank: &Rank| case.cast.with_still_devices.contains(&rank.process.pid);
    Some(if have_left && graph.ranks.values().all(is_stuck) { blame.proven(Kind::CollectiveMismatch) } else { blame })
}

/// Every member that has answered has the call at the front of its queue, and yet it does not finish.
fn all_have_queued(case: &ClassifiedScene, graph: &Graph, ranks: &[Party]) -> Option<Blame> {
    let waiting = graph.waiting();
    let silent = Vec::from_iter(graph.wanted.iter().flat_map(|wanted| &wanted.unknown).map(|&rank| rank as Pid));
    let silent =
        Vec::from_iter(grouped(graph.ranks_among(&silent), |rank| rank.party.lead()).into_iter().map(|it| it.1[0]));
    // One that waits for its device or its peers may have queued the call too.
    let is_elsewhere = |rank: &&Rank| {
        case.awaited_runtime(rank.party.lead()).is_none() && !collectives::is_communicating(case, rank.party)
    };
    let elsewhere = parties(silent.iter().copied().filter(is_elsewhere));
    if !elsewhere.is_empty() {
        return Some(collectives::absent(case, &elsewhere, &waiting));
    }
    let fronts = || graph.ranks.values().filter_map(|rank| Some((rank, rank.front()?)));
    if !fronts().any(|(_, call)| call.is_on_device) {
        let all_wait = waiting.len() + silent.len() == ranks.len();
        return (!all_wait).then(|| collectives::blame(case, &[waiting, parties(silent)].concat())).flatten();
    }
    if let Some(blame) = launches::blame(case, ranks).or_else(|| super::faulty_devices(case, ranks)) {
        return Some(blame);
    }
    let calls = collectives::calls_in_words(case, &waiting, |party| collectives::call(case, party));
    let late = parties(fronts().filter(|(_, call)| !call.has_started).map(|(rank, _)| rank));
    if !late.is_empty() && late.len() < waiting.len() {
        let summary =
            format!("the device of {} has not reached the call that it has queued: {calls}", case.who(&leads(&late)));
        return Some(Blame::stall(case, &late, summary));
    }
    // Where each host has come to says nothing here, since hosts run ahead of their devices.
    let summary = format!("{calls}, which no rank is known to lack, so a kernel or a link may be stuck");
    Some(Blame::stall(case, &[waiting, parties(silent)].concat(), summary).undecided())
}
