//! The move `order`: threads wait at a random share of the user's places, and go on one at a time.
//!
//! As in PCT, priorities that are drawn by lot decide, so that one thread can fall far behind. As in SURW, a crowd of
//! like threads must not drown the odd one: in most trials the priority belongs to the place, whoever waits there.

use super::lull::Lull;
use super::script::{Arrival, Script};
use fastrand::Rng;
use hangdog_model::Pid;
use hangdog_probe::digest;
use std::collections::HashMap;

/// The least share of places that a trial takes. Few places make long stretches, and many make fine interleavings.
const SPARSEST: f64 = 0.1;
const BY_PLACE_ALONE: f64 = 0.6;
/// A thread stops at one place at most this often, so that a hot loop costs little.
const MOST_PASSES: f64 = 48.0;
const MOST_TURNS: u32 = 4000;
/// After this many waits that ran their full length, sleepers are no longer waited for; after twice as many, nobody is.
const MOST_FULL_WAITS: u32 = 8;

pub struct OrderMove {
    seed: u64,
    share: f64,
    is_by_place_alone: bool,
    most_passes: u32,
    /// By thread and place.
    passes: HashMap<(Pid, u64), u32>,
    turns: u32,
    full_waits: u32,
}

impl OrderMove {
    pub fn new(seed: u64) -> OrderMove {
        let mut rng = Rng::with_seed(seed);
        OrderMove {
            seed: rng.u64(..),
            share: SPARSEST.powf(rng.f64()),
            is_by_place_alone: rng.f64() < BY_PLACE_ALONE,
            most_passes: MOST_PASSES.powf(rng.f64().sqrt()) as u32,
            passes: HashMap::new(),
            turns: 0,
            full_waits: 0,
        }
    }

    fn passes(&self, tid: Pid, key: u64) -> u32 {
        self.passes.get(&(tid, key)).copied().unwrap_or(0)
    }

    fn priority(&self, &Arrival { tid, key, .. }: &Arrival) -> u64 {
        digest((self.seed, key, (!self.is_by_place_alone).then(|| (tid, self.passes(tid, key)))))
    }
}

impl Script for OrderMove {
    fn looks_ahead(&self, _: Pid) -> bool {
        self.turns < MOST_TURNS && self.full_waits < 2 * MOST_FULL_WAITS
    }

    fn wants(&self, tid: Pid, key: u64) -> bool {
        Rng::with_seed(self.seed ^ key).f64() < self.share && self.passes(tid, key) < self.most_passes
    }

    fn arrive(&mut self, &Arrival { tid, key, is_victim, .. }: &Arrival) -> bool {
        let is_taken = self.looks_ahead(tid) && self.wants(tid, key);
        if is_taken {
            *self.passes.entry((tid, key)).or_default() += 1;
            self.turns += 1;
        }
        is_taken && is_victim
    }

    fn release(&mut self, held: &[&Arrival], lull: Lull) -> Vec<Pid> {
        let Some(next) = held.iter().max_by_key(|arrival| self.priority(arrival)) else { return Vec::new() };
        match lull {
            _ if !self.looks_ahead(next.tid) => return held.iter().map(|arrival| arrival.tid).collect(),
            Lull::None => return Vec::new(),
            Lull::Asleep if self.full_waits < MOST_FULL_WAITS => return Vec::new(),
            Lull::Asleep | Lull::Still => {}
            Lull::TimeUp => {
                self.full_waits += 1;
                // The few long waits are better spent on other places.
                self.passes.insert((next.tid, next.key), self.most_passes);
            }
        }
        vec![next.tid]
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use hangdog_model::recipe::Place;

    #[test]
    fn one_thread_at_a_place_of_its_own_is_not_drowned_by_a_hundred_at_another() {
        let at = |tid, key| Arrival { tid, key, place: Place::Code("job".into(), key), is_victim: true };
        let held: Vec<Arrival> = (1..=100).map(|tid| at(tid, 1)).chain([at(101, 2)]).collect();
        let held: Vec<&Arrival> = held.iter().collect();
        let firsts = (0..400).filter(|&seed| OrderMove::new(seed).release(&held, Lull::Still) == [101]).count();
        assert!((80..200).contains(&firsts), "{firsts}");
        assert!(OrderMove::new(0).release(&held, Lull::None).is_empty());
    }
}
