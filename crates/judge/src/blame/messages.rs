//! Blame from the recorded calls of MPI.
//!
//! Each waiting rank points to the ranks that its call lacks, and the culprits are where that graph ends. A message has
//! two ends and either may be the wrong one, so both are blamed.

use super::vote::Party;
use super::{Blame, Kind, collectives};
use crate::classified::ClassifiedScene;
use crate::graph;
use crate::messages::disagreement::{self, Disagreement};
use crate::messages::near_misses::NearMiss;
use crate::messages::{Wait, World};
use crate::phrases::{grouped, listed};
use hangdog_model::{Certainty, MpiAction, MpiOperation, Pid, words};
use std::collections::{BTreeMap, BTreeSet};

/// So many waits are searched for a near miss, and so many messages are listed.
const MOST_LOOKED_INTO: usize = 16;
const MOST_LISTED: usize = 3;

fn is_collective(operation: &MpiOperation) -> bool {
    matches!(operation.action, MpiAction::Collective { .. })
}

/// The waits at which the graph ends.
#[derive(Default)]
struct Ends<'a> {
    in_cycles: Vec<&'a Wait<'a>>,
    /// Each lacks only ranks that have reached `MPI_Finalize`.
    abandoned: Vec<&'a Wait<'a>>,
    /// Ranks that are awaited, and wait for no message themselves.
    elsewhere: Vec<u32>,
}

/// Follows these waits, as far as the ranks that `counts`.
fn follow<'a>(world: &'a World, waits: &[&'a Wait<'a>], counts: impl Fn(u32) -> bool) -> Ends<'a> {
    let by_rank = BTreeMap::from_iter(grouped(waits.iter().copied(), |wait| wait.rank));
    // Nodes below 0 are lists of ranks. All the members of a collective share one, which keeps the graph small.
    let lists = grouped(waits.iter().flat_map(|wait| &wait.lacking), |(_, ranks)| ranks.as_ptr());
    let nodes = BTreeMap::from_iter(lists.iter().enumerate().map(|(index, (list, _))| (*list, -1 - index as Pid)));
    let leads_on = |rank: u32| counts(rank) && !world.has_left(rank);
    let onward =
        Vec::from_iter(lists.iter().map(|(_, same)| Vec::from_iter(same[0].1.iter().filter(|&&it| leads_on(it)))));
    let edges = |node: Pid| match u32::try_from(node) {
        Err(_) => onward[(-1 - node) as usize].iter().map(|&&rank| rank as Pid).collect(),
        Ok(rank) => {
            let lacking = by_rank.get(&rank).into_iter().flatten().flat_map(|wait| &wait.lacking);
            // A receive from any rank counts its own among them, which ends nothing.
            let leads_elsewhere = |(it, node): &(&MpiOperation, Pid)| {
                let is_from_any = matches!(it.action, MpiAction::Receive { from: None, .. });
                onward[(-1 - node) as usize].iter().any(|&&other| other != rank || !is_from_any)
            };
            lacking.map(|(it, ranks)| (*it, nodes[&ranks.as_ptr()])).filter(leads_elsewhere).map(|it| it.1).collect()
        }
    };
    let mut ends = Ends::default();
    for end in graph::terminals(by_rank.keys().map(|&rank| rank as Pid), edges) {
        for rank in end.members.iter().filter_map(|&node| u32::try_from(node).ok()) {
            match by_rank.get(&rank) {
                Some(waits) if end.is_cycle => ends.in_cycles.extend(waits),
                Some(waits) => ends.abandoned.extend(waits),
                None => ends.elsewhere.push(rank),
            }
        }
    }
    ends
}

struct Inquiry<'a> {
    case: &'a ClassifiedScene<'a>,
    world: &'a World<'a>,
    parties: &'a [Party],
}

pub fn blame(case: &ClassifiedScene, parties: &[Party]) -> Option<Blame> {
    let world = &World::of(case)?;
    let (inquiry, able) = (Inquiry { case, world, parties }, world.able());
    let lacking = Vec::from_iter(world.waits.iter().filter(|wait| !wait.lacking.is_empty()));
    let stuck = Vec::from_iter(lacking.iter().copied().filter(|wait| !able.contains(&wait.rank)));
    let disagreement = disagreement::find(world);
    let mut blame = if let Some(found) = disagreement.as_ref().filter(|it| it.is_pending || !stuck.is_empty()) {
        inquiry.on_disagreement(found)
    } else if !stuck.is_empty() {
        inquiry.on_ends(&follow(world, &stuck, |rank| !able.contains(&rank)))?
    } else {
        let ends = follow(world, &lacking, |_| true);
        let unproven = || disagreement.map(|it| inquiry.on_disagreement(&it)).or_else(|| inquiry.on_ends(&ends));
        let blame = inquiry.on_those_elsewhere(&ends.elsewhere, &lacking).or_else(unproven)?;
        Blame { kind: Kind::Stall, certainty: Certainty::Suspected, ..blame }
    };
    blame.is_from_messages = true;
    Some(blame)
}

impl Inquiry<'_> {
    /// The threads of these ranks that wait in calls, or else those at which their waiting ends.
    fn threads(&self, ranks: impl IntoIterator<Item = u32>) -> Vec<Pid> {
        let waits = BTreeMap::from_iter(grouped(&self.world.waits, |wait| wait.rank));
        let leads = BTreeMap::from_iter(self.parties.iter().map(|party| (party.rank, &party.leads)));
        let of_rank = |rank: u32| match (waits.get(&rank), leads.get(&Some(rank))) {
            (Some(waits), _) => waits.iter().map(|wait| wait.tid).collect(),
            (None, Some(leads)) => leads.to_vec(),
            (None, None) => Vec::from_iter(self.world.ranks.get(&rank).map(|it| it.process.pid)),
        };
        let mut seen = BTreeSet::new();
        ranks.into_iter().filter(|&rank| seen.insert(rank)).flat_map(of_rank).collect()
    }

    /// `rank 2`, with its host where the job has several.
    fn who(&self, ranks: &[u32]) -> String {
        let pids: Option<Vec<Pid>> = ranks.iter().map(|rank| Some(self.world.ranks.get(rank)?.process.pid)).collect();
        pids.map_or_else(|| words::ranks(ranks.iter().copied()), |pids| self.case.who(&pids))
    }

    /// `rank 0 is in MPI_Recv for tag 7 from rank 1 and ranks 1-3 are in MPI_Barrier #2`
    fn clauses(&self, waits: &[&Wait]) -> String {
        let alike = grouped(waits.iter(), |wait| self.world.words(wait));
        let clause = |(words, waits): &(String, Vec<&&Wait>)| {
            self.case.clause(&Vec::from_iter(waits.iter().map(|it| it.tid)), words)
        };
        listed(&Vec::from_iter(alike.iter().map(clause)))
    }

    fn on_disagreement(&self, found: &Disagreement) -> Blame {
        let [.., (second, _), (most, _)] = &found.sides[..] else { unreachable!("a disagreement has two sides") };
        let odd = &found.sides[..found.sides.len() - usize::from(second.len() < most.len())];
        let (ranks, calls) = (Vec::from_iter(odd.iter().flat_map(|side| side.0.clone())), found.in_words());
        let summary = match odd.len() < found.sides.len() {
            true => format!("{} left the others: {calls}", self.who(&ranks)),
            false => format!("the ranks disagree, and nothing says who is wrong: {calls}"),
        };
        Blame::on_threads(self.threads(ranks), summary).proven(Kind::CollectiveMismatch)
    }

    /// Those that are in calls which the recorder does not know are left to the stacks.
    fn on_those_elsewhere(&self, ranks: &[u32], waits: &[&Wait]) -> Option<Blame> {
        let is_outside = |it: &&Party| {
            it.rank.is_some_and(|rank| ranks.contains(&rank)) && !collectives::is_communicating(self.case, it)
        };
        let outside = Vec::from_iter(self.parties.iter().filter(is_outside).cloned());
        let absent = Some(super::vote::without_victims(self.case, &outside).0).filter(|it| !it.is_empty())?;
        let is_absent = |rank: &u32| absent.iter().any(|party| party.rank == Some(*rank));
        let direct = waits.iter().copied().filter(|wait| wait.lacking.iter().any(|it| it.1.iter().any(is_absent)));
        let summary =
            format!("{}, while {}", self.case.clauses(&super::leads(&absent)), self.clauses(&Vec::from_iter(direct)));
        Some(Blame::stall(self.case, &absent, summary))
    }

    /// The other ends of what a wait lacks, among the ranks that `counts`.
    fn counterparts(&self, wait: &Wait, counts: &dyn Fn(u32) -> bool) -> Vec<u32> {
        let of_one = |(operation, peers): &(&MpiOperation, std::rc::Rc<[u32]>)| {
            self.world.shortest_senders(wait.rank, operation, peers).unwrap_or_else(|| peers.to_vec())
        };
        wait.lacking.iter().flat_map(of_one).filter(|&rank| counts(rank)).collect()
    }

    /// Of the members that have made a collective and those that have left without it, the fewer are to blame. Between
    /// equals it is those that have left.
    fn on_a_skipped_collective(&self, waits: &[&Wait]) -> Blame {
        let (operation, absent) = &waits[0].lacking[0];
        let members = self.world.ranks[&waits[0].rank].ledger.group(operation.communicator).ranks();
        let present = Vec::from_iter(members.filter(|member| !absent.contains(member)));
        let (calls, leavers) = (self.clauses(waits), words::ranks(absent.iter().copied()));
        let what = format!("{calls}, which {leavers} never called before MPI_Finalize");
        let ranks = if present.len() < absent.len() { present } else { absent.to_vec() };
        let summary = format!("{} left the others: {what}", self.who(&ranks));
        Blame::on_threads(self.threads(ranks), summary).proven(Kind::CollectiveMismatch)
    }

    fn on_the_abandoned(&self, waits: &[&Wait]) -> Blame {
        let peers =
            Vec::from_iter(waits.iter().flat_map(|wait| self.counterparts(wait, &|rank| self.world.has_left(rank))));
        let leavers = BTreeSet::from_iter(peers.iter().copied());
        let have = if leavers.len() == 1 { "has" } else { "have" };
        let summary = match leavers.is_empty() {
            true => format!("{}, and there is nobody else", self.clauses(waits)),
            false => format!("{}, and {} {have} reached MPI_Finalize", self.clauses(waits), words::ranks(leavers)),
        };
        Blame::on_threads(self.threads(waits.iter().map(|wait| wait.rank).chain(peers)), summary).proven(Kind::DeadPeer)
    }

    fn on_a_cycle(&self, waits: &[&Wait]) -> Blame {
        let members = BTreeSet::from_iter(waits.iter().map(|wait| wait.rank));
        let (gathered, exchanging): (Vec<&Wait>, Vec<&Wait>) =
            waits.iter().partition(|it| is_collective(it.lacking[0].0));
        // Those in a collective are only victims of the ranks that exchange messages, unless such a rank awaits them.
        let awaited = exchanging
            .iter()
            .flat_map(|wait| self.counterparts(wait, &|rank| members.contains(&rank) || self.world.has_left(rank)));
        let mut ranks = Vec::from_iter(exchanging.iter().map(|wait| wait.rank).chain(awaited));
        if ranks.is_empty() {
            let mut alike = grouped(gathered, |wait| self.world.words(wait));
            alike.sort_by_key(|(_, waits)| waits.len());
            alike.pop_if(|(_, most)| 2 * most.len() > waits.len() && most.len() < waits.len());
            ranks.extend(alike.iter().flat_map(|(_, waits)| waits).map(|wait| wait.rank));
        }
        let summary = match members.len() {
            1 => format!("{}, and so waits for itself", self.clauses(waits)),
            _ => format!("they wait for each other: {}", self.clauses(waits)),
        };
        Blame::on_threads(self.threads(ranks), summary).proven(Kind::WaitCycle)
    }

    fn on_ends(&self, ends: &Ends) -> Option<Blame> {
        let (skipped, unanswered): (Vec<&Wait>, Vec<&Wait>) =
            ends.abandoned.iter().partition(|it| is_collective(it.lacking[0].0));
        let (waits, mut blame) = match () {
            _ if !ends.in_cycles.is_empty() => (&ends.in_cycles, self.on_a_cycle(&ends.in_cycles)),
            _ if !unanswered.is_empty() => (&unanswered, self.on_the_abandoned(&unanswered)),
            _ if !skipped.is_empty() => (&skipped, self.on_a_skipped_collective(&skipped)),
            _ => return None,
        };
        let waits = &waits[..waits.len().min(MOST_LOOKED_INTO)];
        let (of_collectives, of_messages): (Vec<&Wait>, Vec<&Wait>) =
            waits.iter().partition(|it| is_collective(it.lacking[0].0));
        let misses = Vec::from_iter(of_messages.iter().filter_map(|wait| self.world.near_miss(wait)));
        if let Some(first) = misses.first() {
            // The near miss says the most, and narrows a wait for any rank to the one that was meant.
            let ends = self.threads(misses.iter().flat_map(|it: &NearMiss| [it.receiver, it.sender]));
            blame.threads = if misses.len() == of_messages.len() {
                ends
            } else {
                grouped([ends, blame.threads].concat(), |&tid| tid).into_iter().map(|it| it.0).collect()
            };
            blame.reasons.push(std::mem::replace(&mut blame.summary, first.words.clone()));
        }
        let others = grouped(misses.iter().map(|miss| miss.words.clone()), String::clone).into_iter().skip(1);
        blame.reasons.extend(others.map(|it| it.0).take(MOST_LISTED));
        blame.reasons.extend(of_collectives.iter().find_map(|wait| self.world.near_miss(wait)).map(|miss| miss.words));
        blame.reasons.extend(self.what_else_is_known(waits, &misses));
        Some(blame)
    }

    fn what_else_is_known(&self, waits: &[&Wait], misses: &[NearMiss]) -> Vec<String> {
        let sends = || waits.iter().flat_map(|wait| wait.lacking.iter().map(move |it| (wait.rank, it.0)));
        let is_awaited = |from: u32, to: u32| {
            sends()
                .any(|(rank, it)| rank == from && matches!(it.action, MpiAction::Send { to: peer, .. } if peer == to))
        };
        let is_told = |from, to| is_awaited(from, to) || misses.iter().any(|miss| miss.sender == from);
        let concerns = |rank: u32| {
            waits.iter().any(|wait| wait.rank == rank || wait.lacking.iter().any(|it| it.1.contains(&rank)))
        };
        let astray =
            self.world.unreceived().filter(|it| !is_told(it.from, it.to) && (concerns(it.from) || concerns(it.to)));
        let astray = Vec::from_iter(astray.map(|it| self.world.account_of(it)));
        let mut known = Vec::from_iter((!astray.is_empty()).then(|| format!("not received: {}", listed(&astray))));
        let is_standard = |it: &MpiOperation| ["MPI_Send", "MPI_Isend", "MPI_Send_init"].contains(&&*it.function);
        match sends().find(|(_, it)| is_standard(it)) {
            Some((rank, _)) if self.world.ranks[&rank].ledger.forces_sync => known.push(
                "chaos has made standard sends synchronous, as MPI's standard allows: this program relies on their being \
                 buffered, and may hang with larger messages or another MPI"
                    .to_owned(),
            ),
            Some((_, send)) if misses.is_empty() => {
                known.push(format!("MPI need not buffer a message, so {} may wait until it is received", send.function))
            }
            _ => {}
        }
        known
    }
}
