//! Which rank is in another collective, at another sequence number, or in none.

use super::vote::{self, Choice, Party};
use super::{Blame, leads};
use crate::assess::Case;
use crate::describe::{grouped, listed};
use hangdog_model::{Certainty, Collective, Pid, Process, Thread, blocking_call, library_call};
use std::collections::HashSet;
use std::fmt;

/// The communication call that a thread is in.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Call {
    op: String,
    /// The process group and the sequence number in it, where a flight recorder gave them.
    slot: Option<(String, u64)>,
    /// Only for operations whose inputs must match on all ranks.
    inputs: String,
    pub is_point_to_point: bool,
}

impl fmt::Display for Call {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match &self.slot {
            Some((group, sequence)) if group == "0" => write!(f, "{} #{sequence}", self.op),
            Some((group, sequence)) => write!(f, "{} #{sequence} of group {group}", self.op),
            None => f.write_str(&self.op),
        }
    }
}

fn unfinished(process: &Process) -> Option<&Collective> {
    process.collectives.iter().find(|collective| !collective.finished)
}

pub fn call_of(process: &Process, thread: &Thread) -> Option<Call> {
    let library = library_call(&thread.stack);
    let unnamed_mpi = || library.iter().any(|frame| frame.is_in_mpi_library()).then(|| "an MPI wait".to_owned());
    let mpi = library.iter().rev().find_map(|frame| frame.mpi_call()).or_else(unnamed_mpi);
    let torch = library.iter().rev().find(|frame| frame.is_in("distributed/distributed_c10d.py"));
    let in_torch = torch.is_some() || blocking_call(&thread.stack).is_some();
    let named = mpi.clone().or_else(|| Some(torch?.bare_name().to_owned()));
    let is_point_to_point = named.as_ref().is_some_and(|op| {
        let op = op.to_lowercase();
        ["send", "recv", "probe", "wait", "_test"].iter().any(|part| op.contains(part))
    });
    // On a GPU the call has returned long since, and the thread waits wherever it next needs the result.
    let is_awaited =
        mpi.is_none() && !is_point_to_point && (in_torch || process.uses_device && thread.tid == process.pid);
    if let Some(collective) = unfinished(process).filter(|_| is_awaited) {
        let must_match = ["all_reduce", "broadcast", "reduce", "all_gather"].contains(&collective.op.as_str());
        return Some(Call {
            op: collective.op.clone(),
            slot: Some((collective.group.clone(), collective.sequence)),
            inputs: if must_match { collective.inputs.clone() } else { String::new() },
            is_point_to_point,
        });
    }
    let in_backend = || {
        library.iter().any(|frame| frame.function.starts_with("c10d::")).then(|| "a torch.distributed wait".to_owned())
    };
    let is_unknown = named.is_none();
    let op = named.or_else(|| in_backend().filter(|_| thread.python.is_some()))?;
    Some(Call { op, slot: None, inputs: String::new(), is_point_to_point: is_point_to_point || is_unknown })
}

fn call(case: &Case, party: &Party) -> Option<Call> {
    let (process, thread) = case.threads[&party.lead()];
    call_of(process, thread)
}

pub fn is_communicating(case: &Case, party: &Party) -> bool {
    call(case, party).is_some()
}

pub fn blame(case: &Case, ranks: &[Party]) -> Option<Blame> {
    let (inside, outside): (Vec<Party>, Vec<Party>) =
        ranks.iter().cloned().partition(|party| is_communicating(case, party));
    if inside.is_empty() {
        return None;
    }
    let by_slot = grouped(inside.iter().cloned(), |party| call(case, party).and_then(|call| call.slot));
    let differs = |parties: &[Party]| parties.iter().any(|party| call(case, party) != call(case, &parties[0]));
    if let Some((_, parties)) = by_slot.iter().find(|(slot, parties)| slot.is_some() && differs(parties)) {
        return Some(mismatch(case, parties, Certainty::Proven));
    }
    let awaited = grouped(inside.iter().map(|waiter| unfinished(case.threads[&waiter.lead()].0)), |awaited| {
        awaited.map(|awaited| (&awaited.group, awaited.sequence))
    });
    let is_needed = |party: &&Party| awaited.iter().any(|(_, alike)| needs(case, alike[0], party));
    let needed: Vec<Party> = outside.iter().filter(is_needed).cloned().collect();
    if !needed.is_empty() {
        let absent = vote::without_victims(case, &needed).0;
        let summary = format!("{}, while {}", case.clauses(&leads(&absent)), calls_in_words(case, &inside));
        return Some(Blame::stall(case, &absent, summary));
    }
    if differs(&inside) {
        let all_seen = outside.is_empty() && case.unseen_ranks() == 0 && !case.scene.is_partial;
        let is_named = inside.iter().any(|party| call(case, party).is_some_and(|call| !call.is_point_to_point));
        return Some(mismatch(
            case,
            &inside,
            if all_seen && is_named { Certainty::Proven } else { Certainty::Suspected },
        ));
    }
    let odd = vote::minority(case, &inside, |party| vote::place(case, party));
    Some(Blame::from_choice(case, if odd.is_empty() { Choice::Undecided } else { Choice::Odd(odd) }, &inside, &inside))
}

/// Whether a collective cannot finish without `other`, as far as can be told.
fn needs(case: &Case, awaited: Option<&Collective>, other: &Party) -> bool {
    let Some(awaited) = awaited else { return true };
    let theirs = case.threads[&other.lead()].0.collectives.iter().find(|theirs| theirs.group == awaited.group);
    other.rank.is_some_and(|rank| awaited.members.binary_search(&rank).is_ok())
        && theirs.is_none_or(|theirs| theirs.sequence < awaited.sequence)
}

/// With the inputs, where nothing else tells the calls apart.
fn calls_in_words(case: &Case, parties: &[Party]) -> String {
    let groups = grouped(parties.iter().cloned(), |party| call(case, party));
    let by_name = grouped(groups.iter().flat_map(|(call, _)| call), ToString::to_string);
    let shared: HashSet<&String> = by_name.iter().filter(|(_, calls)| calls.len() > 1).map(|(name, _)| name).collect();
    let clause = |(call, members): &(Option<Call>, Vec<Party>)| {
        let call = call.as_ref()?;
        let inputs = if shared.contains(&call.to_string()) { format!(" on {}", call.inputs) } else { String::new() };
        Some(case.clause(&leads(members), &format!("in {call}{inputs}")))
    };
    listed(&groups.iter().filter_map(clause).collect::<Vec<_>>())
}

fn mismatch(case: &Case, parties: &[Party], certainty: Certainty) -> Blame {
    let is_leaving = |party: &&Party| {
        call(case, party).is_some_and(|call| ["MPI_Finalize", "destroy_process_group"].contains(&call.op.as_str()))
    };
    let mut odd = vote::minority(case, parties, |party| call(case, party));
    if odd.is_empty() {
        odd = parties.iter().filter(is_leaving).cloned().collect();
    }
    // The root of a gather, or a sub-communicator, is rightly left behind by a rank that is in no collective at all.
    let exchanges = |party: &Party| call(case, party).is_some_and(|call| call.is_point_to_point);
    if odd.iter().any(exchanges) {
        odd.retain(exchanges);
    }
    let odd: HashSet<Pid> = odd.iter().map(Party::lead).collect();
    let is_odd = |party: &Party| odd.contains(&party.lead());
    let (odd, rest): (Vec<Party>, Vec<Party>) = parties.iter().cloned().partition(is_odd);
    let calls = calls_in_words(case, &[&odd[..], &rest].concat());
    let blame = match odd.is_empty() {
        true => Blame::stall(case, parties, format!("the ranks disagree, and nothing says who is wrong: {calls}")),
        false => Blame::stall(case, &odd, format!("{} left the others: {calls}", case.who(&leads(&odd)))),
    };
    if certainty == Certainty::Proven { blame.proven("collective-mismatch") } else { blame }
}
