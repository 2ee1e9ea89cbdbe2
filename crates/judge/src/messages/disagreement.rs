//! Finds the first collective that the members of a communicator have called in different ways.

use super::World;
use crate::phrases::{grouped, listed};
use hangdog_model::{CallKind, MpiAction, words};
use std::collections::{BTreeMap, BTreeSet};

pub struct Disagreement {
    /// The ranks that made the call alike, with what they made of it. The fewest come first.
    pub sides: Vec<(Vec<u32>, String)>,
    /// A rank still waits in that very call.
    pub is_pending: bool,
}

struct Made<'a> {
    rank: u32,
    kind: &'a CallKind,
    is_finished: bool,
}

impl Disagreement {
    /// `rank 2 called MPI_Gather #1 with root 2 at totals.c:9, where ranks 0-1 called ...`
    pub fn in_words(&self) -> String {
        let clause =
            |(ranks, call): &(Vec<u32>, String)| format!("{} called {call}", words::ranks(ranks.iter().copied()));
        let clauses = Vec::from_iter(self.sides.iter().map(clause));
        format!("{}, where {}", clauses[0], listed(&clauses[1..]))
    }
}

fn at_one_number(world: &World, number: u64, made: &[Made]) -> Option<Disagreement> {
    let (first, is_pending) = (made[0].kind, made.iter().any(|it| !it.is_finished));
    let differ_in_call = made.iter().any(|it| (&it.kind.op, it.kind.root) != (&first.op, first.root));
    // MPI often gets by with sizes that differ, so they are the cause only where nothing else is left to wait for.
    let have_all_come = made.len() == world.ranks[&made[0].rank].ledger.group(first.group).ranks().count();
    let compares_sizes =
        !differ_in_call && is_pending && have_all_come && made.iter().all(|it| it.kind.bytes.is_some());
    let bytes = |it: &Made| it.kind.bytes.filter(|_| compares_sizes);
    let mut sides = Some(grouped(made, |it| (&it.kind.op, it.kind.root, bytes(it)))).filter(|sides| sides.len() > 1)?;
    sides.sort_by_key(|(_, side)| side.len());
    let told = |(_, side): (_, Vec<&Made>)| {
        let (ledger, kind) = (world.ranks[&side[0].rank].ledger, side[0].kind);
        let root = kind.root.map(|root| format!(" with root {root}")).unwrap_or_default();
        let size = bytes(side[0]).map(|bytes| format!(" for {}", words::counted(bytes, "byte"))).unwrap_or_default();
        let call = format!("{} #{number}{root}{size}{}{}", kind.op, ledger.on(kind.group), ledger.at(kind.site));
        (side.iter().map(|it| it.rank).collect(), call)
    };
    Some(Disagreement { sides: sides.into_iter().map(told).collect(), is_pending })
}

/// Only the communicators on which a rank waits for a collective are looked at. A disagreement puts all later calls
/// out of step, so the first is the cause, and counts as pending if a later one is.
pub fn find(world: &World) -> Option<Disagreement> {
    let awaited = world.waits.iter().flat_map(|wait| wait.call.operations.iter().map(move |it| (wait.rank, it)));
    let awaited = awaited.filter(|(_, it)| matches!(it.action, MpiAction::Collective { .. }));
    let awaited = BTreeSet::from_iter(awaited.map(|(rank, it)| world.ranks[&rank].id_of(it)));
    awaited.into_iter().find_map(|id| {
        let mut by_number: BTreeMap<u64, Vec<Made>> = BTreeMap::new();
        for (&rank, it) in world.ranks.iter().filter(|(_, it)| !it.ledger.is_incomplete) {
            let history = &it.ledger.history;
            for call in history.calls.iter().filter(|call| it.places.get(&id) == Some(&history.kind(call).group)) {
                by_number.entry(call.number).or_default().push(Made {
                    rank,
                    kind: history.kind(call),
                    is_finished: call.finished,
                });
            }
        }
        let mut all = by_number.iter().filter_map(|(&number, made)| at_one_number(world, number, made));
        let first = all.next()?;
        Some(Disagreement { is_pending: first.is_pending || all.any(|later| later.is_pending), ..first })
    })
}
