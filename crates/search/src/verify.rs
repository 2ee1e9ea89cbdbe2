//! Is it really fixed? Each claim is a bet that holds whenever the trials stop.

use crate::cost::{Stage, TrialCost};
use crate::engine::{SMALLEST_CHANGE, Search, Settings, Trial};
use crate::evidence::{Counts, Fit};
use crate::gate::{Expected, Gate, Sameness};
use crate::outcome::{Obstacle, Outcome, PATIENCE_AT_AN_END, Tally};
use crate::timing::{lower_quartile, slowdown};
pub use hangdog_model::search::Side;

/// A wrong "the rate fell" lets a bug through, so it is held to half the error of the other claims.
const FELL_GOAL: f64 = 40.0;
const GOAL: f64 = 20.0;
/// "Not fixed" means that the rate was not cut by this factor.
pub const SMALLEST_FIX: f64 = 3.0;
const FAILURES_OF_A_SECOND_CAUSE: u32 = 20;
/// Once the rate is known to have fallen, the old side is run only to keep an eye on it.
const AFTER_ODDS_ONCE_FALLEN: f64 = 3.0;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Ruling {
    Fixed,
    Improved,
    NotFixed,
    NotReproduced,
    /// The old side failed, and then stopped failing.
    Vanished,
    /// The new side fails in other ways, or runs out of time, more than the old one, which could hide the failure.
    Replaced,
    Blocked(Side, Obstacle),
}

pub struct Verify {
    settings: Settings,
    below: f64,
    cost: TrialCost,
    tallies: [Tally; 2],
    /// How long each side's passing trials took.
    timings: [Vec<f64>; 2],
    old_misses_in_a_row: u32,
    fell: Gate<Side>,
    sameness: Sameness,
    ruling: Option<Ruling>,
}

impl Verify {
    pub fn new(below: f64, settings: Settings) -> Self {
        Self {
            settings,
            below,
            cost: TrialCost::default(),
            tallies: Default::default(),
            timings: Default::default(),
            old_misses_in_a_row: 0,
            fell: Gate::new(0, 1, FELL_GOAL),
            sameness: Sameness::within(SMALLEST_FIX),
            ruling: None,
        }
    }

    pub fn tally(&self, side: Side) -> Tally {
        self.tallies[side as usize]
    }

    /// How many times as long the new side takes to pass, where that is markedly more.
    pub fn slowdown(&self) -> Option<f64> {
        let [before, after] = self.timings.clone().map(lower_quartile);
        slowdown(after?, before?)
    }

    pub fn rate_fell(&self) -> bool {
        self.fell.passed()
    }

    /// What the trials so far support, whether or not more would sharpen it.
    pub fn ruling(&self) -> Option<Ruling> {
        self.ruling.or(match self.rate_fell() {
            true if self.tally(Side::After).hits > 0 && !self.may_be_replaced() => Some(Ruling::Improved),
            false if self.is_above_bound() => Some(Ruling::NotFixed),
            _ => None,
        })
    }

    /// The stake won against "the rate is at the bound" by betting on other rates, each (rate, weight).
    fn stake_against_bound(&self, hits: u32, bets: &[(f64, f64)]) -> f64 {
        let misses = self.tally(Side::After).misses;
        let ln_likelihood = |rate: f64| f64::from(hits) * rate.max(1e-300).ln() + f64::from(misses) * (-rate).ln_1p();
        bets.iter().map(|&(rate, weight)| weight * (ln_likelihood(rate) - ln_likelihood(self.below)).exp()).sum()
    }

    fn is_below_bound(&self, hits: u32) -> bool {
        let bets = [(0.0, 0.7), (0.25, 0.2), (0.6, 0.1)];
        self.stake_against_bound(hits, &bets.map(|(share, weight)| (share * self.below, weight))) >= GOAL
    }

    fn is_above_bound(&self) -> bool {
        let at_odds = |times: f64| times * self.below / (1.0 + (times - 1.0) * self.below);
        let bets = [1.6, 3.0, 8.0, 30.0].map(|times| (at_odds(times), 0.25));
        self.stake_against_bound(self.tally(Side::After).hits, &bets) >= GOAL
    }

    /// The odds that other failures and slow trials are commoner on the new side than on the old.
    fn odds_of_replacement(&self) -> f64 {
        let [before, after] = self.tallies.map(|tally| Counts { hits: tally.undecided(), misses: tally.decided() });
        (Fit::split(after, before).ln_likelihood - Fit::flat(after.plus(before)).ln_likelihood).exp()
    }

    fn may_be_replaced(&self) -> bool {
        let after = self.tally(Side::After);
        after.undecided() > 0
            && self.odds_of_replacement() > 2.0
            && !self.is_below_bound(after.hits + after.undecided())
    }

    /// Whether so much of the rate may be left, however low it was, that only one of several causes has gone.
    pub fn is_partly_cured(&self) -> bool {
        let [before, after] = self.tallies.map(Tally::rate);
        // The trials stop when the old side looks bad, which one failure fewer allows for.
        let before = before.failures.saturating_sub(1) as f64 / before.trials.max(1) as f64;
        match after.failures {
            0 => after.upper_bound() * SMALLEST_CHANGE > before,
            _ => after.interval().1 * SMALLEST_FIX > before,
        }
    }

    fn expected(&self) -> Expected {
        let (before, after) = (self.tally(Side::Before).smoothed_rate(), self.tally(Side::After));
        // Starts from a tenth of the old rate, with the weight of one and a half failures on the old side.
        let control = (f64::from(after.hits) + 0.15) / (f64::from(after.decided()) + 1.5 / before);
        Expected { subject: before, control: control.min(0.7 * before) }
    }

    fn decide(&self) -> Option<Ruling> {
        let blocked =
            |side| self.tally(side).obstacle(PATIENCE_AT_AN_END).map(|obstacle| Ruling::Blocked(side, obstacle));
        if let Some(ruling) = blocked(Side::Before).or_else(|| blocked(Side::After)) {
            Some(ruling)
        } else if self.settings.rules_out(self.tally(Side::Before)) {
            Some(Ruling::NotReproduced)
        } else if self.settings.has_vanished(self.old_misses_in_a_row) {
            Some(Ruling::Vanished)
        } else if !self.rate_fell() {
            (self.sameness.shown() && self.fell.lowest_stake() < 1.0).then_some(Ruling::NotFixed)
        } else if self.may_be_replaced() {
            (self.odds_of_replacement() >= 5.0 * GOAL).then_some(Ruling::Replaced)
        } else if self.is_below_bound(self.tally(Side::After).hits) {
            match self.is_partly_cured() {
                true => (self.tally(Side::After).hits >= FAILURES_OF_A_SECOND_CAUSE).then_some(Ruling::Improved),
                false => Some(Ruling::Fixed),
            }
        } else {
            // A rate that sits at the bound would never be shown to be on either side of it.
            (self.is_above_bound() || self.tally(Side::After).hits >= 100).then_some(Ruling::Improved)
        }
    }
}

impl Search for Verify {
    type Probe = Side;

    fn ask(&mut self, number: u64, stage: &Stage<Side>) -> Trial<Side> {
        if self.tally(Side::Before).hits == 0 {
            return Trial { probe: Side::Before, block: None };
        }
        let block = self.fell.take_unfinished().map(|(_, block)| block).unwrap_or_else(|| {
            let expected = self.expected();
            let length = expected.best_length(self.cost.seconds(expected.subject / 2.0), stage.seconds_per_draw(2));
            let odds = if self.rate_fell() && !self.may_be_replaced() { AFTER_ODDS_ONCE_FALLEN } else { 1.0 };
            self.fell.draw(&mut self.settings.rng_for(number), number, length, odds)
        });
        Trial { probe: if block.arm == 0 { Side::Before } else { Side::After }, block: Some(block) }
    }

    fn tell(&mut self, trial: &Trial<Side>, outcome: Outcome, seconds: f64) {
        if self.is_over() {
            return;
        }
        if let Some(block) = trial.block {
            let rate = (self.tally(Side::Before).smoothed_rate() + self.tally(Side::After).smoothed_rate()) / 2.0;
            if let Some(settled) = self.fell.tell(&trial.probe, block, outcome, self.expected()) {
                self.sameness.tell(settled, rate);
            }
        }
        self.cost.add(outcome, seconds);
        self.tallies[trial.probe as usize].add(outcome);
        self.timings[trial.probe as usize].extend((outcome == Outcome::Miss).then_some(seconds));
        if let (Side::Before, Some(hit)) = (trial.probe, outcome.as_hit()) {
            self.old_misses_in_a_row = if hit { 0 } else { self.old_misses_in_a_row + 1 };
        }
        self.ruling = self.decide();
    }

    fn is_over(&self) -> bool {
        self.ruling.is_some()
    }
}
