//! Blame from a communication library's own counts of the collectives that each rank has launched.
//!
//! They serve where there is no flight recorder. They are of launches, so they show a rank that is stuck on the host,
//! and not one whose device is.

use super::vote::{self, Party};
use super::{Blame, Kind, leads};
use crate::classified::ClassifiedScene;
use crate::phrases::{grouped, listed};
use hangdog_model::words;
use std::collections::{BTreeMap, HashMap, HashSet};

type Counts = BTreeMap<String, u64>;

/// Whether a rank with `own` counts has launched nothing that one with `others` has not.
fn is_within(own: &Counts, others: &Counts) -> bool {
    own.iter().all(|(op, count)| count <= others.get(op).unwrap_or(&0))
}

/// `ranks 0-2 have launched 7 AllReduce and 1 Broadcast`
fn in_words(case: &ClassifiedScene, (counts, parties): &(&Counts, Vec<Party>)) -> String {
    let made = counts.iter().filter(|(_, count)| **count > 0).map(|(op, count)| format!("{count} {op}"));
    let made = Some(listed(&made.collect::<Vec<_>>())).filter(|made| !made.is_empty());
    let verb = if parties.len() == 1 { "has" } else { "have" };
    format!("{} {verb} launched {}", case.who(&leads(parties)), made.unwrap_or(words::counted(0, "collective")))
}

pub fn blame(case: &ClassifiedScene, ranks: &[Party]) -> Option<Blame> {
    let mut communicators: BTreeMap<&String, Vec<(&Party, &Counts)>> = BTreeMap::new();
    for party in ranks {
        let processes = party.rank.iter().flat_map(|rank| &case.by_rank[rank]);
        for launches in processes.flat_map(|process| &process.launches) {
            communicators.entry(&launches.communicator).or_default().push((party, &launches.counts));
        }
    }
    let (mut lagging, mut ahead, mut accounts) = (Vec::new(), HashSet::new(), Vec::new());
    for members in communicators.values() {
        let without_counts =
            |(counts, alike): (_, Vec<&(&Party, _)>)| (counts, alike.iter().map(|it| it.0.clone()).collect());
        let kinds: Vec<(&Counts, Vec<Party>)> = grouped(members, |it| it.1).into_iter().map(without_counts).collect();
        let account = || listed(&Vec::from_iter(kinds.iter().map(|kind| in_words(case, kind))));
        let Some((_, furthest)) = kinds.iter().find(|(most, _)| kinds.iter().all(|(own, _)| is_within(own, most)))
        else {
            return Some(mismatch(case, members, account()));
        };
        if kinds.len() > 1 && furthest.iter().any(|party| case.awaited_runtime(party.lead()).is_some()) {
            let furthest: HashSet<_> = leads(furthest).into_iter().collect();
            lagging.extend(members.iter().map(|it| it.0).filter(|party| !furthest.contains(&party.lead())));
            ahead.extend(furthest);
            accounts.push(account());
        }
    }
    // A rank that lags in one communicator may be held up in another, in which it is ahead.
    let mut seen = HashSet::new();
    lagging.retain(|party| seen.insert(party.lead()));
    let first =
        Vec::from_iter(lagging.iter().filter(|party| !ahead.contains(&party.lead())).map(|&party| party.clone()));
    // Sends and receives are not counted, so one that waits for its device may be in such a call.
    let on_host = Vec::from_iter(first.iter().filter(|party| case.awaited_runtime(party.lead()).is_none()).cloned());
    let blamed = if on_host.is_empty() { first } else { on_host };
    let summary = || format!("{}; {}", case.clauses(&leads(&blamed)), accounts[0]);
    (!blamed.is_empty()).then(|| Blame::stall(case, &blamed, summary()))
}

/// No rank's launches could be the beginning of every other's, so two of them disagree at some number.
fn mismatch(case: &ClassifiedScene, members: &[(&Party, &Counts)], account: String) -> Blame {
    let counts: HashMap<_, _> = members.iter().map(|(party, counts)| (party.lead(), *counts)).collect();
    let all = Vec::from_iter(members.iter().map(|(party, _)| (*party).clone()));
    let odd = vote::minority(case, &all, |party| counts[&party.lead()]);
    let blame = match odd.is_empty() {
        true => Blame::stall(case, &all, format!("the ranks disagree, and nothing says who is wrong: {account}")),
        false => Blame::stall(case, &odd, format!("{} left the others: {account}", case.who(&leads(&odd)))),
    };
    blame.proven(Kind::CollectiveMismatch)
}
