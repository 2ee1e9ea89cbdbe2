//! Finds the first call at which two ranks went different ways, and which way each other rank went.

use super::code::Code;
use super::witness::{Call, Since, Witness};
use crate::phrases::grouped;
use std::collections::HashMap;

/// So many different calls that ranks wait in are looked into, each against so many classes of its members.
const MOST_WAITS: usize = 8;
const MOST_PARTNERS: usize = 4;

/// The ranks that went one way.
pub struct Way<'a> {
    /// The first stands for them all.
    pub ranks: Vec<&'a Witness<'a>>,
    /// The place of its call in its history, or `None` if it made no more.
    pub at: Option<usize>,
}

impl<'a> Way<'a> {
    pub fn lead(&self) -> &'a Witness<'a> {
        self.ranks[0]
    }

    pub fn call(&self) -> Option<Call> {
        self.at.map(|at| self.lead().call(at))
    }
}

/// The places of a rank's collectives in the groups that `other` is in too.
fn shared(own: &Witness, other: &Witness) -> Vec<usize> {
    let is_shared = Vec::from_iter(own.history.groups.iter().map(|group| group.has(other.rank)));
    (0..own.len()).filter(|&at| own.kind(at).exchange.is_none() && is_shared[own.kind(at).group]).collect()
}

/// Two ranks, and the calls that each has made with the other, from the first that both still know.
struct Pair<'a> {
    ranks: [&'a Witness<'a>; 2],
    calls: [Vec<usize>; 2],
}

impl<'a> Pair<'a> {
    /// `wait` is the place of the call that the first rank waits in.
    fn new(ranks: [&'a Witness<'a>; 2], wait: usize) -> Option<Pair<'a>> {
        let [a, b] = ranks;
        let [mut own, mut theirs] = [shared(a, b), shared(b, a)];
        if b.trail.history.is_none() {
            own.retain(|&at| at >= wait);
        } else if !a.history.is_whole || !b.history.is_whole {
            let key = |call: Call| (call.kind.group, call.number);
            let known =
                HashMap::<_, _>::from_iter(theirs.iter().enumerate().map(|(index, &at)| (key(b.call(at)), index)));
            let (start, their_start) =
                own.iter().enumerate().find_map(|(index, &at)| Some((index, *known.get(&key(a.call(at)))?)))?;
            own.drain(..start);
            theirs.drain(..their_start);
        }
        Some(Pair { ranks, calls: [own, theirs] })
    }

    fn places(&self, index: usize) -> [Option<usize>; 2] {
        [0, 1].map(|side| self.calls[side].get(index).copied())
    }

    /// Whether two calls that complete each other are meant to come from different lines, as a broadcast's often do.
    fn is_by_design(&self, [x, y]: [usize; 2], code: &Code) -> bool {
        let [a, b] = self.ranks;
        !a.has_used(b.call(y).kind.site) && !b.has_used(a.call(x).kind.site)
            || code.are_alternatives(&a.frames(Some(x)), &b.frames(Some(y)))
    }

    /// The index of the first call from which the two were never in step again.
    ///
    /// They are in step when they meet at one site, and have made as many calls from each. A rank that skips a call
    /// pairs every later one with the wrong call of its peer, and nothing need fail until much later.
    fn parting(&self, code: &Code) -> Option<usize> {
        let [a, b] = self.ranks;
        let (mut surplus, mut by_design, mut since) = (HashMap::new(), HashMap::new(), None);
        for (index, (&at, &their_at)) in self.calls[0].iter().zip(&self.calls[1]).enumerate() {
            let (x, y) = (a.call(at), b.call(their_at));
            let differ_in_op = (x.kind.group, x.number) == (y.kind.group, y.number) && x.kind.op != y.kind.op;
            if !x.meets(y) && (differ_in_op || a.is_pending(at) || b.is_pending(their_at)) {
                return since.or(Some(index));
            }
            let sites = [x, y].map(|call| (call.kind.group, call.kind.site));
            if sites[0] == sites[1] {
                since = since.filter(|_| !surplus.is_empty());
                continue;
            } else if x.meets(y) && *by_design.entry(sites).or_insert_with(|| self.is_by_design([at, their_at], code)) {
                continue;
            }
            for (site, change) in sites.into_iter().zip([1, -1]) {
                *surplus.entry(site).or_insert(0) += change;
            }
            surplus.retain(|_, count| *count != 0);
            since = since.or(Some(index));
        }
        let end = self.calls[1].len();
        let is_missed = self.calls[0].get(end).is_some_and(|&at| a.is_pending(at));
        is_missed.then(|| since.filter(|_| has_gone(b)).unwrap_or(end))
    }

    /// A call that one side has made from the very site of the other's, but in another group.
    fn in_another_group(&self, side: usize, index: usize) -> Option<usize> {
        let (own, other) = (self.ranks[side], self.ranks[1 - side]);
        let (places, start) =
            (self.places(index), index.checked_sub(1).map_or(0, |before| self.calls[side][before] + 1));
        let site = other.call(places[1 - side]?).kind.site;
        let is_it =
            |&at: &usize| own.call(at).kind.site == site && other.find(|call| call.is_like(own.call(at))).is_none();
        (start..places[side].unwrap_or(own.len())).filter(|&at| own.kind(at).exchange.is_none()).find(is_it)
    }

    fn fork(&self, code: &Code) -> Option<[Way<'a>; 2]> {
        let index = self.parting(code)?;
        let mut places = self.places(index);
        if let Some((side, at)) = [1, 0].into_iter().find_map(|side| Some((side, self.in_another_group(side, index)?)))
        {
            places[side] = Some(at);
        }
        let ways = [0, 1].map(|side| Way { ranks: vec![self.ranks[side]], at: places[side] });
        // One that has made no more calls may only be late, or wait for a third.
        let is_real = ways[1].at.is_some() || has_gone(self.ranks[1]);
        (is_real && ways[0].call().map(|it| it.kind) != ways[1].call().map(|it| it.kind)).then_some(ways)
    }
}

fn has_gone(witness: &Witness) -> bool {
    matches!(witness.since, Since::Left(_))
        || matches!(witness.since, Since::Unrecorded(_)) && witness.pending.is_empty()
}

/// Adds each other rank to the way that it went, if it has come so far.
fn add_followers<'a>(ways: &mut [Way<'a>; 2], all: &'a [Witness<'a>]) {
    let calls = [ways[0].call(), ways[1].call()];
    let Some((missed, group)) = calls[0].zip(ways[0].at.map(|at| ways[0].lead().group(at))) else { return };
    let differ_by_site_alone = calls[1].is_some_and(|other| other.meets(missed));
    let leads = [ways[0].lead().rank, ways[1].lead().rank];
    for witness in all.iter().filter(|witness| !leads.contains(&witness.rank)) {
        let made = |call: Call| witness.find(|own| own.is_like(call) || own.meets(call) && !differ_by_site_alone);
        let side = match calls.map(|call| call.and_then(made)) {
            [Some(first), Some(second)] => Some(usize::from(second < first)),
            [Some(_), None] => Some(0),
            [None, Some(_)] => Some(1),
            [None, None] => (calls[1].is_none() && group.has(witness.rank) && has_gone(witness)).then_some(1),
        };
        if let Some(side) = side {
            ways[side].ranks.push(witness);
        }
    }
}

/// The forks that lie behind the collectives which ranks wait in.
pub fn find<'a>(all: &'a [Witness<'a>], code: &Code) -> Vec<[Way<'a>; 2]> {
    let wait_of = |witness: &Witness| witness.pending.iter().copied().find(|&at| witness.kind(at).exchange.is_none());
    let classes = grouped(all, |it| {
        (wait_of(it).map(|at| it.call(at)), it.since.clone(), it.len().checked_sub(1).map(|at| it.call(at).kind))
    });
    let waiters = classes.iter().filter_map(|(_, class)| Some((class[0], wait_of(class[0])?)));
    let mut forks = Vec::new();
    for (waiter, wait) in waiters.take(MOST_WAITS) {
        let is_partner = |other: &&Witness| {
            waiter.group(wait).has(other.rank) && wait_of(other).is_none_or(|at| other.call(at) != waiter.call(wait))
        };
        let partners = classes.iter().filter_map(|(_, class)| class.iter().copied().find(is_partner));
        let is_known = |other: &&Witness| other.trail.history.is_some() || matches!(other.since, Since::Left(_));
        for partner in partners.filter(is_known).take(MOST_PARTNERS) {
            forks.extend(Pair::new([waiter, partner], wait).and_then(|pair| pair.fork(code)));
        }
    }
    forks.iter_mut().for_each(|ways| add_followers(ways, all));
    forks
}
