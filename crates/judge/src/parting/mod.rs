//! Says where the ranks went different ways, which of them left the rest, and why.
//!
//! A wrong reason is worse than none, so each part is left out where the evidence does not reach.

mod cause;
mod code;
mod fork;
mod habit;
mod values;
mod witness;

pub use witness::{Since, Witness, exchange_in_words, pending};

use crate::phrases::grouped;
use code::Code;
use fork::Way;
use hangdog_model::{CallLane, Frame, LaneCall, Parting, words};

/// How many calls a lane shows on each side of the parting.
const CALLS_AROUND: usize = 3;
const MOST_SUSPECTS: usize = 16;
const MOST_LANES: usize = 8;

pub struct Parted {
    pub parting: Parting,
    /// The ranks of each lane.
    pub ranks: [Vec<u32>; 2],
    /// One of the ways is to make no more calls.
    pub is_by_leaving: bool,
}

impl Parted {
    /// The ranks that left the rest, if the evidence says which did.
    pub fn culprits(&self) -> &[u32] {
        if self.parting.lanes[0].blamed { &self.ranks[0] } else { &[] }
    }

    /// Puts the blame on a lane, which then comes first.
    pub fn blame(&mut self, side: usize) {
        self.parting.lanes[side].blamed = true;
        self.parting.lanes.swap(0, side);
        self.ranks.swap(0, side);
        self.parting.values.iter_mut().for_each(|value| value.sides.swap(0, side));
    }

    /// `rank 5 left the others: it went to barrier #812, where ranks 0-4 went to all_reduce #812`
    pub fn summary(&self) -> String {
        let [own, other] = [&self.parting.lanes[0], &self.parting.lanes[1]];
        let place = |lane: &CallLane| match own.call.what == other.call.what && !lane.call.site.is_empty() {
            true => format!("{} in {}", lane.call.what, lane.call.site),
            false => lane.call.what.clone(),
        };
        let (who, pronoun) = (&own.who, if self.ranks[0].len() == 1 { "it" } else { "they" });
        match (own.blamed, self.ranks[1].is_empty()) {
            (true, true) => format!(
                "{who} left the order of its earlier steps: it went to {}, where it used to go to {}",
                place(own),
                place(other)
            ),
            (true, false) => format!(
                "{who} left the others: {pronoun} went to {}, where {} went to {}",
                place(own),
                other.who,
                place(other)
            ),
            (false, _) => format!(
                "the ranks disagree, and nothing says who is wrong: {who} went to {}, and {} to {}",
                place(own),
                other.who,
                place(other)
            ),
        }
    }
}

fn code_of<'a>(witnesses: &[Witness<'a>]) -> Code<'a> {
    Code(witnesses.iter().flat_map(|witness| &witness.trail.outlines).collect())
}

fn ranks_of(way: &Way) -> Vec<u32> {
    way.ranks.iter().map(|witness| witness.rank).collect()
}

/// Leaves out all but the innermost of a framework's frames.
fn shown(frames: Vec<Frame>) -> Vec<Frame> {
    frames.into_iter().enumerate().filter(|(depth, frame)| frame.user || *depth == 0).map(|(_, frame)| frame).collect()
}

fn lane(way: &Way, with_size: bool) -> CallLane {
    let (lead, at) = (way.lead(), way.at.unwrap_or(way.lead().len()));
    let calls = |places: std::ops::Range<usize>| places.map(|at| lead.describe(Some(at), false)).collect();
    let mut call = lead.describe(way.at, with_size);
    // Ranks in several groups of one kind have each their own members.
    if let Some(group) = way.at.map(|at| lead.group(at)).filter(|group| !way.ranks.iter().all(|it| group.has(it.rank)))
    {
        call.what = call.what.replace(&format!(" ({})", words::ranks(group.ranks())), "");
    }
    CallLane {
        who: words::ranks(ranks_of(way)),
        blamed: false,
        before: calls(at.saturating_sub(CALLS_AROUND)..at),
        call,
        later: calls(at + 1..lead.len().min(at + 1 + CALLS_AROUND)),
        frames: shown(lead.frames(way.at)),
    }
}

/// The way that is not the one which both sides' earlier steps would have them go.
fn against_habit(ways: &[Way; 2]) -> Option<usize> {
    let keeps_habit =
        |way: &Way| way.at.is_some_and(|at| habit::expected(way.lead(), at) == Some(habit::token(way.lead(), at)));
    let keeps = ways.each_ref().map(keeps_habit);
    (keeps[0] != keeps[1]).then_some(usize::from(keeps[0]))
}

/// `sides` are the ranks whose values are compared, which for a rank's own habit are not those of the ways.
fn put_together(
    ways: &[Way; 2],
    sides: [&[&Witness]; 2],
    code: &Code,
    is_of_one_rank: bool,
) -> (Parted, Option<usize>) {
    let differ_in_size =
        ways[0].call().zip(ways[1].call()).is_some_and(|(a, b)| a.kind.op == b.kind.op && a.kind.what != b.kind.what);
    let lanes = ways.each_ref().map(|way| lane(way, differ_in_size));
    let stacks = ways.each_ref().map(|way| way.lead().frames(way.at));
    let cause = cause::find(code, [&stacks[0], &stacks[1]], sides, is_of_one_rank);
    let has_gone_on = |way: &Way| way.at.is_some_and(|at| at + 1 < way.lead().len());
    let parting = Parting {
        after: None,
        is_past: !cause.values.is_empty() && !is_of_one_rank && ways.iter().any(has_gone_on),
        lanes: lanes.into(),
        branches: cause.branches,
        is_at_branch: cause.is_at_branch,
        values: cause.values,
    };
    let is_by_leaving = ways.iter().any(|way| way.at.is_none());
    (Parted { parting, ranks: ways.each_ref().map(ranks_of), is_by_leaving }, cause.for_some_ranks)
}

fn with_last_shared_call(mut parted: Parted) -> Parted {
    let last = parted.parting.lanes.iter().find_map(|lane| lane.before.last());
    parted.parting.after =
        last.map(|LaneCall { what, site }| if site.is_empty() { what.clone() } else { format!("{what} in {site}") });
    parted
}

/// The fewer ranks are to blame. Between equals it is the call that only some ranks can reach, then the one that
/// breaks the habit, and then the rank that has left.
fn explain(ways: &[Way; 2], code: &Code) -> Parted {
    let (mut parted, for_some_ranks) = put_together(ways, [&ways[0].ranks, &ways[1].ranks], code, false);
    let sizes = ways.each_ref().map(|way| way.ranks.len());
    let minority = (sizes[0] != sizes[1]).then_some(usize::from(sizes[1] < sizes[0]));
    let leaver = || ways.iter().position(|way| way.at.is_none() && matches!(way.lead().since, Since::Left(_)));
    if let Some(side) = minority.or(for_some_ranks).or_else(|| against_habit(ways)).or_else(leaver) {
        parted.blame(side);
    }
    with_last_shared_call(parted)
}

/// Where the ranks parted in their collectives.
pub fn among_collectives(witnesses: &[Witness]) -> Option<Parted> {
    let code = code_of(witnesses);
    let mut forks = fork::find(witnesses, &code);
    // Those who wait for the culprit's victims part from them too, but few others have come so far.
    forks.sort_by_key(|ways| std::cmp::Reverse(ways[0].ranks.len().abs_diff(ways[1].ranks.len())));
    Some(explain(forks.first()?, &code))
}

/// Where the one suspect that has left the order of its earlier steps did so, among ranks that send and receive.
pub fn among_exchanges(witnesses: &[Witness], suspects: &[u32]) -> Option<Parted> {
    let suspects = Some(suspects).filter(|suspects| suspects.len() <= MOST_SUSPECTS)?;
    let suspects = Vec::from_iter(witnesses.iter().filter(|witness| suspects.contains(&witness.rank)));
    let (culprit, (at, usual)) = habit::only_one_to_depart(&suspects)?;
    // Where most ranks have gone to the same collective, it is those that go on sending who have left the rest.
    let (with_it, rest): (Vec<&Witness>, Vec<&Witness>) =
        witnesses.iter().partition(|it| it.pending.first().is_some_and(|&own| it.call(own).meets(culprit.call(at))));
    if culprit.kind(at).exchange.is_none() && with_it.len() > 1 && with_it.len() >= rest.len() {
        let [other] = Some(&rest[..]).filter(|_| with_it.len() > rest.len())? else { return None };
        let ways = [with_it, vec![other]].map(|ranks| Way { at: ranks[0].pending.first().copied(), ranks });
        return Some(explain(&ways, &code_of(witnesses)));
    }
    let ways = [at, usual].map(|at| Way { ranks: vec![culprit], at: Some(at) });
    let others = Vec::from_iter(witnesses.iter().filter(|witness| witness.rank != culprit.rank));
    let (mut parted, _) = put_together(&ways, [&[culprit], &others], &code_of(witnesses), true);
    (parted.parting.lanes[1].who, parted.ranks[1]) = ("in earlier steps".to_owned(), Vec::new());
    parted.blame(0);
    Some(with_last_shared_call(parted))
}

/// Why ranks with no recorder are in calls at two different places.
pub fn by_stacks(witnesses: &[Witness]) -> Option<Parted> {
    let is_in_a_call =
        |it: &Witness| matches!(it.since, Since::Left(_) | Since::Unrecorded(_)) && it.trail.history.is_none();
    let place =
        |it: &&Witness| (it.since.clone(), Vec::from_iter(it.trail.scopes.iter().map(|scope| scope.frame.place())));
    let classes = Some(witnesses).filter(|all| all.iter().all(is_in_a_call)).map(|all| grouped(all, place))?;
    let ways: [(_, Vec<&Witness>); 2] = classes.try_into().ok()?;
    let parted = explain(&ways.map(|(_, ranks)| Way { ranks, at: None }), &code_of(witnesses));
    Some(parted).filter(|it| !it.parting.branches.is_empty() || !it.parting.values.is_empty())
}

/// The last calls of each class of ranks. The class of `first`, if that has any, is marked and comes first.
pub fn last_calls(witnesses: &[Witness], first: Option<u32>) -> Vec<CallLane> {
    let mut known = Vec::from_iter(witnesses.iter().filter(|witness| witness.len() > 0));
    known.sort_by_key(|witness| Some(witness.rank) != first);
    let classes = grouped(known, |it| (Some(it.rank) == first, it.call(it.len() - 1), it.is_pending(it.len() - 1)));
    let lane = |((blamed, _, is_pending), ranks): (_, Vec<&Witness>)| {
        let mut lane = CallLane { blamed, ..lane(&Way { at: Some(ranks[0].len() - 1), ranks }, false) };
        lane.call.what += if is_pending { ", unfinished" } else { "" };
        lane
    };
    classes.into_iter().take(MOST_LANES).map(lane).collect()
}
