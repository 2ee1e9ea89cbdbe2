//! Names the rank for which the others keep waiting, and the function in which it loses its time.
//!
//! All ranks are asked at one instant how many collectives they have begun. One that is alone behind is being waited
//! for. Chance puts every rank there now and then, so a rank is named only if it is there far more often than any other.

use crate::phrases::grouped;
use hangdog_model::Frame;
use std::collections::{BTreeMap, VecDeque};

/// A verdict takes at least the first number of instants, and is given up after the second.
const FEWEST_INSTANTS: usize = 150;
const MOST_INSTANTS: usize = 600;
/// By so many standard deviations, and by this share of the time, it must lead the next rank.
const SURE: f64 = 4.0;
const LEAST_SHARE: f64 = 0.07;
/// So many instants are enough to see whether a closer look is worth its cost.
const GLANCE: usize = 60;

/// One rank at one instant.
pub struct Pulse {
    pub rank: u32,
    /// For each of its groups by name, the collectives that it has begun.
    pub counts: BTreeMap<String, u64>,
    /// The innermost frame of the user's, if that was asked for.
    pub frame: Option<Frame>,
}

struct Instant {
    awaited: Option<u32>,
    /// Where each rank was, or `None` for one that was waiting.
    places: Vec<(u32, Option<Frame>)>,
}

#[derive(Default)]
pub struct Straggler {
    instants: VecDeque<Instant>,
}

impl Straggler {
    pub fn add(&mut self, pulses: Vec<Pulse>) {
        let counts = pulses.iter().flat_map(|it| it.counts.iter().map(move |(group, &count)| (group, count, it.rank)));
        let (mut behind, mut ahead) = (Vec::new(), Vec::new());
        for (_, members) in grouped(counts, |it| it.0) {
            let least = members.iter().map(|it| it.1).min();
            let (last, rest): (Vec<_>, Vec<_>) = members.into_iter().partition(|it| Some(it.1) == least);
            behind.extend(last.first().filter(|_| last.len() == 1 && !rest.is_empty()).map(|it| it.2));
            ahead.extend(rest.into_iter().map(|it| it.2));
        }
        let awaited = behind.into_iter().find(|rank| !ahead.contains(rank));
        let places = pulses.into_iter().map(|it| (it.rank, it.frame.filter(|_| !ahead.contains(&it.rank)))).collect();
        self.instants.push_back(Instant { awaited, places });
    }

    pub fn forget(&mut self) {
        self.instants.clear();
    }

    /// The rank that is awaited most often in these instants, with the share of the time by which it leads the next, and
    /// how many standard deviations that is.
    fn leader<'a>(instants: impl ExactSizeIterator<Item = &'a Instant>) -> Option<(u32, f64, f64)> {
        let total = instants.len() as f64;
        let mut counts = Vec::from_iter(
            grouped(instants.filter_map(|it| it.awaited), |&rank| rank).into_iter().map(|it| (it.1.len(), it.0)),
        );
        counts.sort_unstable();
        let ((most, rank), (next, _)) = (counts.pop()?, counts.pop().unwrap_or_default());
        let lead = (most - next) as f64;
        Some((rank, lead / total, lead / ((most + next) as f64).sqrt()))
    }

    /// Whether the latest instants hint at a straggler. Only those are kept.
    pub fn has_hint(&mut self) -> bool {
        self.instants.drain(..self.instants.len().saturating_sub(GLANCE));
        Straggler::leader(self.instants.iter())
            .is_some_and(|(_, share, deviations)| share >= LEAST_SHARE && deviations >= 2.0)
    }

    /// Whether more instants could still bring a verdict.
    pub fn is_worth_watching(&self) -> bool {
        let is_promising = |(_, share, deviations): (u32, f64, f64)| share >= LEAST_SHARE / 2.0 && deviations >= 1.0;
        self.instants.len() < GLANCE
            || self.instants.len() < MOST_INSTANTS && Straggler::leader(self.instants.iter()).is_some_and(is_promising)
    }

    /// The function in which a rank spends most more time than the others do, as its frame that was seen most.
    fn slow_function(&self, rank: u32) -> Option<&Frame> {
        let places = || self.instants.iter().flat_map(|it| &it.places);
        let own = places().filter(|it| it.0 == rank).count() as f64;
        let others = places().count() as f64 - own;
        let seen = places().filter_map(|(of, frame)| Some((*of == rank, frame.as_ref()?)));
        let excess =
            |seen: &[(bool, &Frame)]| seen.iter().map(|it| if it.0 { 1.0 / own } else { -1.0 / others }).sum::<f64>();
        let functions = grouped(seen, |(_, frame)| (&frame.function, frame.file_name())).into_iter().map(|it| it.1);
        let slowest =
            functions.max_by(|a, b| excess(a).total_cmp(&excess(b))).filter(|it| excess(it) >= LEAST_SHARE / 2.0)?;
        let lines = grouped(slowest, |(_, frame)| frame.line).into_iter().map(|it| it.1);
        lines.max_by(|a, b| excess(a).total_cmp(&excess(b))).map(|it| it[0].1)
    }

    /// The rank and a sentence on it. It must lead in each half of the instants, or it has only had a bad moment.
    pub fn verdict(&self) -> Option<(u32, String)> {
        let (rank, share, deviations) = Straggler::leader(self.instants.iter())?;
        let half = self.instants.len() / 2;
        let leads = |leader: Option<(u32, f64, f64)>| leader.is_some_and(|it| it.0 == rank && it.1 >= LEAST_SHARE);
        let lasts = leads(Straggler::leader(self.instants.range(..half)))
            && leads(Straggler::leader(self.instants.range(half..)));
        (self.instants.len() >= FEWEST_INSTANTS && deviations >= SURE && lasts).then_some(())?;
        let place = self.slow_function(rank).map(|frame| format!(", which loses that time in {}", frame.site()));
        Some((
            rank,
            format!(
                "the other ranks wait {:.0}% of the time for rank {rank}{}",
                100.0 * share,
                place.unwrap_or_default()
            ),
        ))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Three ranks load and then compute for one unit of time each. `extra` gives what a rank adds to its loading in a step.
    fn verdict(extra: impl Fn(u32, u32) -> f64) -> Option<(u32, String)> {
        let mut straggler = Straggler::default();
        for step in 0..300 {
            let length = (0..3).map(|rank| 2.0 + extra(rank, step)).fold(0.0, f64::max);
            let now = (f64::from(step) * 0.618).fract() * length;
            let pulse = |rank: u32| {
                let loaded = 1.0 + extra(rank, step);
                let frame =
                    Frame { function: if now < loaded { "load" } else { "compute" }.into(), ..Frame::default() };
                let counts = [("0".to_owned(), u64::from(step) + u64::from(now > loaded + 1.0))].into();
                Pulse { rank, counts, frame: Some(frame) }
            };
            straggler.add((0..3).map(pulse).collect());
        }
        straggler.verdict()
    }

    #[test]
    fn the_slow_rank_is_named_with_the_function_that_is_slow_and_not_the_one_that_comes_last() {
        let (rank, words) = verdict(|rank, _| if rank == 1 { 0.4 } else { 0.0 }).unwrap();
        assert!(rank == 1 && words.ends_with("loses that time in load"), "{words}");
    }

    #[test]
    fn ranks_that_are_late_by_turns_or_for_a_moment_are_not_named() {
        assert_eq!(verdict(|rank, step| if step % 3 == rank { 1.0 } else { 0.0 }), None);
        assert_eq!(verdict(|rank, step| if rank == 1 && step < 100 { 5.0 } else { 0.0 }), None);
    }
}
