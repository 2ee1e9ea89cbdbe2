//! Sharpens a blame with what the ranks' trails show of how they came to wait.

use super::vote::Party;
use super::{Blame, collectives, leads, parties};
use crate::classified::ClassifiedScene;
use crate::failure;
use crate::parting::{self, Parted, Since, Witness};
use crate::printed::{lost_a_peer, speaks_of_giving_up};
use hangdog_model::{Ending, Exception, Kind, Parting, Process};
use std::collections::BTreeSet;

fn leader<'a>(case: &ClassifiedScene<'a>, party: &Party) -> Option<&'a Process> {
    case.cast.ancestry(case.threads[&party.lead()].0).find(|process| case.cast.leads_rank(process))
}

fn witnesses<'a>(case: &ClassifiedScene<'a>, ranks: &[Party]) -> Vec<Witness<'a>> {
    let living = |party: &Party| {
        let since = match collectives::call(case, party) {
            Some(call) if call.leaves => Since::Left(call.words),
            Some(call) if !call.is_point_to_point && !call.is_recorded => Since::Unrecorded(call.words),
            _ => Since::Nothing,
        };
        let mut line = case.cast.ancestry(case.threads[&party.lead()].0);
        Some(Witness::new(
            party.rank?,
            line.find(|it| it.rank == party.rank && it.trail.is_some())?.trail.as_ref()?,
            since,
        ))
    };
    let is_gone = |ending: &&Ending| !case.by_rank.contains_key(&ending.rank.unwrap_or(u32::MAX));
    ranks.iter().filter_map(living).chain(failure::witnesses(case.scene.ended.iter().filter(is_gone))).collect()
}

/// A rank whose program has ended with an error of its own is the cause, wherever its exit then waits.
fn on_those_that_raised(case: &ClassifiedScene, ranks: &[Party], blame: &Blame) -> Option<Blame> {
    let is_own = |it: &&Exception| !lost_a_peer(it) && !speaks_of_giving_up(&format!("{}: {}", it.kind, it.message));
    let exception = |party: &Party| leader(case, party)?.exception.as_ref().filter(is_own);
    let (raised, rest): (Vec<Party>, Vec<Party>) = ranks.iter().cloned().partition(|party| exception(party).is_some());
    let first = raised.first()?;
    let mut summary =
        format!("{} {}, and waits at exit", case.who(&[first.lead()]), failure::raised(exception(first)?));
    if !rest.is_empty() {
        summary += &format!(", while {}", case.clauses(&leads(&rest)));
    }
    Some(Blame { kind: blame.kind, certainty: blame.certainty, ..Blame::on_threads(leads(&raised), summary) })
}

pub fn sharpen(case: &ClassifiedScene, blame: Blame) -> (Blame, Option<Parting>) {
    let ranks = parties::ranks(case);
    let is_open =
        [Kind::CollectiveMismatch, Kind::WaitCycle, Kind::Stall].contains(&blame.kind) && blame.dead.is_empty();
    if let Some(blame) = is_open.then(|| on_those_that_raised(case, &ranks, &blame)).flatten() {
        return (blame, None);
    }
    let living = blame.threads.iter().map(|tid| case.threads[tid].0.rank);
    let blamed = BTreeSet::from_iter(living.chain(blame.dead.iter().map(|ending| ending.rank)).flatten());
    let among = |numbers: &BTreeSet<u32>| {
        Vec::from_iter(ranks.iter().filter(|it| it.rank.is_some_and(|rank| numbers.contains(&rank))).cloned())
    };
    // A rank that is stuck outside any call is the cause, however the others have come to wait for it.
    let is_open = is_open && among(&blamed).iter().all(|party| collectives::is_communicating(case, party));

    let witnesses = witnesses(case, &ranks);
    let found = parting::among_collectives(&witnesses)
        .or_else(|| parting::among_exchanges(&witnesses, &Vec::from_iter(blamed.iter().copied())).filter(|_| is_open))
        .or_else(|| parting::by_stacks(&witnesses).filter(|_| is_open && witnesses.len() == ranks.len()));
    let Some(mut parted): Option<Parted> = found else { return (blame, None) };
    let as_set = |ranks: &[u32]| BTreeSet::from_iter(ranks.iter().copied());
    if let Some(side) =
        parted.ranks.iter().position(|lane| as_set(lane) == blamed).filter(|_| parted.culprits().is_empty())
    {
        parted.blame(side);
    }
    let culprits = as_set(parted.culprits());
    let parties = among(&culprits);
    // Two calls that completed each other are long past, and are not those in which the ranks wait.
    let lanes = &parted.parting.lanes;
    let says_it_all = blame.kind == Kind::CollectiveMismatch && lanes[0].call.what != lanes[1].call.what;
    let narrows = culprits.len() < blamed.len() && culprits.is_subset(&blamed) && !culprits.is_empty();
    if blame.is_from_messages && !(narrows && blame.kind == Kind::CollectiveMismatch) {
        let is_of_the_blamed =
            parted.ranks.iter().any(|lane| as_set(lane).is_subset(&blamed)) && culprits.is_subset(&blamed);
        parted.parting.lanes[0].blamed &= culprits == blamed;
        return (blame, is_of_the_blamed.then_some(parted.parting));
    }
    if is_open && !parties.is_empty() && (culprits != blamed || !says_it_all) {
        let (kind, certainty, reasons) = (blame.kind, blame.certainty, blame.reasons);
        let sharper = Blame { kind, certainty, reasons, ..Blame::stall(case, &parties, parted.summary()) };
        return (sharper, Some(parted.parting));
    }
    let agrees = culprits.is_subset(&blamed) && (is_open || !culprits.is_empty());
    (blame, agrees.then_some(parted.parting))
}
