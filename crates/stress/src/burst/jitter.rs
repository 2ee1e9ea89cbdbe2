//! Seeded delays. Lengths are multiples of a round's own time, so that they open races at any size and cost little.

use crate::error::{Doing, Result};
use crate::random::Random;
use crate::sys::stall::stop_here;
use rustix::process::{Signal, getpid, kill_process};
use serde::{Deserialize, Serialize};
use std::time::Duration;

const SHORTEST: Duration = Duration::from_micros(3);
/// Long enough for the others to run far ahead.
const SHORTEST_LONG: Duration = Duration::from_micros(200);
const LONGEST: Duration = Duration::from_millis(200);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Point {
    BeforeCall,
    /// This long into the call.
    Inside(Duration),
    BeforeCopy,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Delay {
    pub rank: usize,
    pub point: Point,
    /// In a dispatch-combine round, whether it is the combine that is delayed.
    pub at_combine: bool,
    pub length: Duration,
}

/// The delays of one burst. Every rank draws the same ones.
pub struct Jitter {
    random: Random,
    ranks: usize,
    /// One round in this many has a delay.
    odds: Option<usize>,
}

impl Jitter {
    /// Some races need delays and some need none, so bursts differ. The first of a case, maybe its only, has many.
    pub fn new(random: Random, ranks: usize, burst: u64, rounds: usize, enabled: bool) -> Self {
        let odds = match burst % 5 {
            0 => Some(4),
            2 => Some(16),
            _ => None,
        };
        Self { random, ranks, odds: odds.filter(|_| enabled).map(|odds: usize| odds.min(rounds.max(2))) }
    }

    /// The next round's delay, given how long such a round takes.
    pub fn next(&mut self, pace: Duration) -> Option<Delay> {
        let random = &mut self.random;
        if !random.one_in(self.odds?) {
            return None;
        }
        let length = if random.one_in(16) {
            (pace * 8).max(SHORTEST_LONG)
        } else {
            pace.mul_f64(0.5 * 8f64.powf(random.fraction())).max(SHORTEST)
        };
        let point = match random.below(3) {
            0 => Point::BeforeCall,
            1 => Point::Inside(pace.mul_f64(random.fraction().powi(2) * 0.6)),
            _ => Point::BeforeCopy,
        };
        Some(Delay { rank: random.below(self.ranks), point, at_combine: random.one_in(2), length: length.min(LONGEST) })
    }
}

/// Something done once to one rank, just before a call.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Injection {
    pub action: Action,
    pub rank: usize,
    pub epoch: u64,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Action {
    Stop,
    Kill,
    Delay(Duration),
}

impl Action {
    /// Does it to this process. `idle` lets time pass.
    pub(crate) fn perform(self, idle: impl FnOnce(Duration) -> Result<()>) -> Result<()> {
        match self {
            Self::Stop => stop_here(),
            Self::Kill => kill_process(getpid(), Signal::KILL).doing("kill this rank")?,
            Self::Delay(length) => idle(length)?,
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn delays(seed: u64, pace: Duration, enabled: bool) -> Vec<Option<Delay>> {
        let mut jitter = Jitter::new(Random::new(seed), 3, 0, 400, enabled);
        (0..400).map(|_| jitter.next(pace)).collect()
    }

    #[test]
    fn every_rank_is_delayed_at_every_point() {
        let delays = Vec::from_iter(delays(1, Duration::from_millis(1), true).into_iter().flatten());
        for rank in 0..3 {
            let has = |point: fn(Point) -> bool| delays.iter().any(|delay| delay.rank == rank && point(delay.point));
            assert!(
                has(|p| p == Point::BeforeCall)
                    && has(|p| matches!(p, Point::Inside(_)))
                    && has(|p| p == Point::BeforeCopy)
            );
        }
    }

    #[test]
    fn the_seed_alone_says_who_is_delayed_when() {
        let victims =
            |seed, pace| Vec::from_iter(delays(seed, pace, true).iter().map(|delay| delay.map(|delay| delay.rank)));
        assert_eq!(victims(1, SHORTEST), victims(1, LONGEST));
        assert_ne!(victims(1, SHORTEST), victims(2, SHORTEST));
        assert!(delays(1, SHORTEST, false).iter().all(Option::is_none));
    }
}
