//! Who is to blame among ranks in communication calls, where only the stacks can say.

use super::vote::{self, Choice, Party};
use super::{Blame, Kind, leads};
use crate::calls::{Call, call_of, queue};
use crate::classified::ClassifiedScene;
use crate::phrases::{grouped, listed};
use hangdog_model::{Certainty, Pid};
use hangdog_runtimes::{Role, any_has};
use std::collections::HashSet;

pub fn call(case: &ClassifiedScene, party: &Party) -> Option<Call> {
    let (process, thread) = case.threads[&party.lead()];
    call_of(case, process, thread)
}

pub fn is_communicating(case: &ClassifiedScene, party: &Party) -> bool {
    call(case, party).is_some()
}

pub fn blame(case: &ClassifiedScene, ranks: &[Party]) -> Option<Blame> {
    let (inside, outside): (Vec<Party>, Vec<Party>) =
        ranks.iter().cloned().partition(|party| is_communicating(case, party));
    if inside.is_empty() {
        return None;
    }
    if !outside.is_empty() {
        return Some(absent(case, &outside, &inside));
    }
    let differs = |parties: &[Party]| parties.iter().any(|party| call(case, party) != call(case, &parties[0]));
    // Whether a message of MPI will ever come depends on arguments that no stack shows.
    let awaits_message = |party: &Party| {
        any_has(&case.threads[&party.lead()].1.stack, Role::Mpi)
            && call(case, party).is_some_and(|it| it.is_point_to_point)
    };
    if differs(&inside) && !inside.iter().any(awaits_message) {
        let all_seen = case.unseen_ranks() == 0 && !case.scene.is_partial;
        let is_named = inside.iter().any(|party| call(case, party).is_some_and(|call| !call.is_point_to_point));
        // A call on a device may only be queued behind a long kernel, in a group of its own.
        let are_on_hosts = inside.iter().all(|party| case.awaited_runtime(party.lead()).is_none());
        let may_compute =
            inside.iter().any(|party| any_has(&case.threads[&party.lead()].1.stack, Role::NamedCollective));
        let certainty =
            if all_seen && is_named && are_on_hosts && !may_compute { Certainty::Proven } else { Certainty::Suspected };
        return Some(mismatch(case, &inside, certainty, |party| call(case, party)));
    }
    let odd = vote::minority(case, &inside, |party| vote::place(case, party));
    Some(Blame::from_choice(case, if odd.is_empty() { Choice::Undecided } else { Choice::Odd(odd) }, &inside, &inside))
}

/// Blames those of `missing` who wait for none of the others.
pub fn absent(case: &ClassifiedScene, missing: &[Party], waiting: &[Party]) -> Blame {
    let on_host = Vec::from_iter(missing.iter().filter(|party| case.awaited_runtime(party.lead()).is_none()).cloned());
    // A device's wait may be for a collective that nothing has recorded, so a rank that is stuck elsewhere comes first.
    let is_known = |party: &Party| queue::has_answered(case.threads[&party.lead()].0);
    let suspects = if on_host.is_empty() || missing.iter().all(is_known) { missing } else { &on_host };
    let absent = vote::without_victims(case, suspects).0;
    let calls = calls_in_words(case, waiting, |party| call(case, party));
    Blame::stall(case, &absent, format!("{}, while {calls}", case.clauses(&leads(&absent))))
}

/// Says which ranks are in which call, with the sizes where nothing else tells the calls apart.
pub fn calls_in_words(case: &ClassifiedScene, parties: &[Party], call: impl Fn(&Party) -> Option<Call>) -> String {
    let groups = grouped(parties.iter().cloned(), call);
    let by_name = grouped(groups.iter().flat_map(|(call, _)| call), ToString::to_string);
    let shared: HashSet<&String> = by_name.iter().filter(|(_, calls)| calls.len() > 1).map(|(name, _)| name).collect();
    let clause = |(call, members): &(Option<Call>, Vec<Party>)| {
        let call = call.as_ref()?;
        let size = if shared.contains(&call.words) { format!(" on {}", call.size) } else { String::new() };
        Some(case.clause(&leads(members), &format!("in {call}{size}")))
    };
    listed(&groups.iter().filter_map(clause).collect::<Vec<_>>())
}

/// Blames the minority of `parties`, whose calls should be the same.
pub fn mismatch(
    case: &ClassifiedScene,
    parties: &[Party],
    certainty: Certainty,
    call: impl Fn(&Party) -> Option<Call>,
) -> Blame {
    let is_leaving = |party: &&Party| call(party).is_some_and(|call| call.leaves);
    let mut odd = vote::minority(case, parties, &call);
    if odd.is_empty() {
        odd = parties.iter().filter(is_leaving).cloned().collect();
    }
    // The root of a gather, or a sub-communicator, is rightly left behind by a rank that is in no collective at all.
    let exchanges = |party: &Party| call(party).is_some_and(|call| call.is_point_to_point);
    if odd.iter().any(exchanges) {
        odd.retain(exchanges);
    }
    let odd: HashSet<Pid> = odd.iter().map(Party::lead).collect();
    let is_odd = |party: &Party| odd.contains(&party.lead());
    let (odd, rest): (Vec<Party>, Vec<Party>) = parties.iter().cloned().partition(is_odd);
    let calls = calls_in_words(case, &[&odd[..], &rest].concat(), &call);
    let blame = match odd.is_empty() {
        true => Blame::stall(case, parties, format!("the ranks disagree, and nothing says who is wrong: {calls}")),
        false => Blame::stall(case, &odd, format!("{} left the others: {calls}", case.who(&leads(&odd)))),
    };
    if certainty == Certainty::Proven { blame.proven(Kind::CollectiveMismatch) } else { blame }
}
