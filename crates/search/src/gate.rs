//! Confirmation by fresh, randomly interleaved trials.
//!
//! A gate compares a subject (arm 0) with controls. A coin picks the arm, and the gate then bets on
//! guessing the coin from the outcome. If the arms do not differ the bet is fair, however the failure
//! rate drifts, so the stake multiplies by N with a chance of at most 1/N, whenever one stops looking.
//!
//! Where switching is dear, one toss buys a block of trials that ends at its first hit and counts as one outcome.

use crate::outcome::{Outcome, Tally};
use fastrand::Rng;
pub use hangdog_model::search::Block;

/// How many controls run at once. With more, the subject would run too seldom to show that a claim lacks something.
const CONTROLS_AT_ONCE: usize = 3;

/// The failure rates that a gate bets on. Wrong ones make it slower, never wrong.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Expected {
    pub subject: f64,
    pub control: f64,
}

impl Expected {
    /// Hedged, so that one surprise or a quiet spell does not lose the whole stake.
    fn per_block(self, length: u32) -> [f64; 2] {
        let high = self.subject.max(self.control).max(1e-4);
        [self.subject, self.control].map(|rate| block_rate(0.85 * rate.clamp(0.04 * high, 1.0), length))
    }

    /// What the stake is multiplied by when a block on `side` (0: subject, 1: control) ends with or without a hit.
    fn payoff(self, length: u32, control_odds: f64, side: usize, hit: bool) -> f64 {
        let chances = self.per_block(length).map(|rate| if hit { rate } else { 1.0 - rate });
        chances[side] * (1.0 + control_odds) / (chances[0] + control_odds * chances[1])
    }

    /// The block length at which the stake should grow fastest.
    pub(crate) fn best_length(self, trial_seconds: f64, draw_seconds: f64) -> u32 {
        if draw_seconds < trial_seconds / 2.0 {
            return 1;
        }
        let growth_per_second = |&length: &u32| {
            let (mut growth, mut trials) = (0.0, 0.0);
            for (side, rate) in [self.subject, self.control].into_iter().enumerate() {
                let rate = rate.max(1e-6);
                let hit = block_rate(rate, length);
                growth += hit * self.payoff(length, 1.0, side, true).ln();
                growth += (1.0 - hit) * self.payoff(length, 1.0, side, false).ln();
                trials += hit / rate;
            }
            growth / (trials * trial_seconds + 2.0 * draw_seconds)
        };
        crate::best_by([1, 2, 3, 5, 8, 13, 21, 34, 55, 89], growth_per_second).unwrap_or(1)
    }
}

fn block_rate(rate: f64, length: u32) -> f64 {
    1.0 - (1.0 - rate).powf(length.into())
}

/// A block that has ended.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Settled {
    pub block: Block,
    pub hit: bool,
}

#[derive(Clone, Debug)]
pub(crate) struct Gate<P> {
    id: u32,
    /// For each control, the log of the stake won against "it is no different from the subject".
    ln_stakes: Vec<f64>,
    ln_goal: f64,
    pub tallies: Vec<Tally>,
    unfinished: Vec<(P, Block)>,
}

impl<P: Clone> Gate<P> {
    pub fn new(id: u32, controls: usize, goal: f64) -> Self {
        let tallies = vec![Tally::default(); controls + 1];
        Self { id, ln_stakes: vec![0.0; controls], ln_goal: goal.ln(), tallies, unfinished: Vec::new() }
    }

    pub fn passed(&self) -> bool {
        self.open_controls().next().is_none()
    }

    pub fn lowest_stake(&self) -> f64 {
        self.ln_stakes.iter().copied().fold(self.ln_goal, f64::min).exp()
    }

    fn open_controls(&self) -> impl Iterator<Item = usize> {
        (1..self.tallies.len()).filter(|arm| self.ln_stakes[arm - 1] < self.ln_goal)
    }

    /// The subject, and the controls that the next toss may choose.
    pub fn arms(&self) -> Vec<usize> {
        if self.passed() {
            return (0..self.tallies.len()).collect();
        }
        [0].into_iter().chain(self.open_controls().take(CONTROLS_AT_ONCE)).collect()
    }

    pub fn take_unfinished(&mut self) -> Option<(P, Block)> {
        self.unfinished.pop()
    }

    /// Tosses the coin for a block that starts at trial `number`. Each control that is still in doubt
    /// is `control_odds` times as likely as the subject.
    pub fn draw(&self, rng: &mut Rng, number: u64, length: u32, control_odds: f64) -> Block {
        let controls = &self.arms()[1..];
        let subject_chance = 1.0 / (1.0 + control_odds * controls.len() as f64);
        let arm = if rng.f64() < subject_chance { 0 } else { controls[rng.usize(..controls.len())] };
        let last_arm = controls.last().copied().unwrap_or(0);
        Block { gate: self.id, first_trial: number, arm, last_arm, control_odds, length, left: length }
    }

    /// Where many trials end in another failure, the side that should fail more shows that many fewer hits.
    fn allowing_for_undecided(&self, Expected { subject, control }: Expected) -> Expected {
        let tallies = if subject >= control { &self.tallies[..1] } else { &self.tallies[1..] };
        let [decided, undecided] =
            [Tally::decided, Tally::undecided].map(|count| tallies.iter().copied().map(count).sum::<u32>());
        let share = f64::from(decided + 2) / f64::from(decided + 2 + undecided);
        // Never so far that the sides change places.
        let lowered = |high: f64, low: f64| (high * share).max(low + 0.1 * (high - low));
        match subject >= control {
            true => Expected { subject: lowered(subject, control), control },
            false => Expected { subject, control: lowered(control, subject) },
        }
    }

    /// A trial that shows nothing counts against the claim: as a miss on the side that should fail
    /// more, and not at all on the other, where it is run again.
    pub fn tell(&mut self, probe: &P, block: Block, outcome: Outcome, expected: Expected) -> Option<Settled> {
        let expected = self.allowing_for_undecided(expected);
        self.tallies.get_mut(block.arm)?.add(outcome);
        self.unfinished.retain(|(_, waiting)| waiting.first_trial != block.first_trial);
        let hit = outcome == Outcome::Hit;
        let should_fail_more = (block.arm == 0) == (expected.subject >= expected.control);
        let left = block.left.saturating_sub((outcome == Outcome::Miss || should_fail_more).into());
        if !hit && left > 0 {
            self.unfinished.push((probe.clone(), Block { left, ..block }));
            return None;
        }
        let ln_payoff = expected.payoff(block.length, block.control_odds, block.arm.min(1), hit).ln();
        let is_compared = |&arm: &usize| arm == block.arm || (block.arm == 0 && arm <= block.last_arm);
        let compared: Vec<usize> = self.open_controls().filter(is_compared).collect();
        compared.into_iter().for_each(|arm| self.ln_stakes[arm - 1] += ln_payoff);
        Some(Settled { block, hit })
    }
}

/// The opposite bet: against "the subject fails at least `ratio` times as often as the control".
#[derive(Clone, Copy, Debug)]
pub(crate) struct Sameness {
    ratio: f64,
    ln_stake: f64,
}

impl Sameness {
    const GOAL: f64 = 20.0;

    pub fn within(ratio: f64) -> Self {
        Self { ratio, ln_stake: 0.0 }
    }

    /// `rate` is the rate over both arms. It matters only to blocks, whose hits saturate and so differ by less.
    pub fn tell(&mut self, Settled { block, hit }: Settled, rate: f64) {
        if hit {
            let low = (2.0 * rate).min(1.0) / (1.0 + self.ratio);
            let ratio = block_rate(low * self.ratio, block.length) / block_rate(low, block.length);
            let weight = if block.arm == 0 { ratio } else { 1.0 };
            self.ln_stake += ((ratio + block.control_odds) / (1.0 + block.control_odds) / weight).ln();
        }
    }

    pub fn shown(self) -> bool {
        self.ln_stake >= Self::GOAL.ln()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The share of 2,000 gates that pass within 300 trials of a job that ends as `job(arm, trial, rng)` says.
    fn share_passed(length: u32, job: impl Fn(usize, u64, &mut Rng) -> Outcome) -> f64 {
        share_passed_expecting(Expected { subject: 0.3, control: 0.03 }, length, job)
    }

    fn share_passed_expecting(expected: Expected, length: u32, job: impl Fn(usize, u64, &mut Rng) -> Outcome) -> f64 {
        let passes = (0..2000).filter(|&seed| {
            let (mut gate, mut rng) = (Gate::new(0, 1, 20.0), Rng::with_seed(seed));
            (0..300).any(|number| {
                let unfinished = gate.take_unfinished();
                let block = unfinished.map_or_else(|| gate.draw(&mut rng, number, length, 1.5), |((), block)| block);
                gate.tell(&(), block, job(block.arm, number, &mut rng), expected);
                gate.passed()
            })
        });
        passes.count() as f64 / 2000.0
    }

    fn toss(rate: f64, rng: &mut Rng) -> Outcome {
        if rng.f64() < rate { Outcome::Hit } else { Outcome::Miss }
    }

    #[test]
    fn failures_that_come_in_bursts_do_not_pass_for_a_difference() {
        for length in [1, 5] {
            assert!(share_passed(length, |_, trial, rng| toss(if trial % 40 < 10 { 0.9 } else { 0.02 }, rng)) < 0.05);
        }
    }

    #[test]
    fn another_failure_on_either_arm_does_not_pass_for_a_difference() {
        let masks_the_control =
            |arm, _, rng: &mut Rng| if arm == 1 && rng.f64() < 0.8 { Outcome::Other } else { toss(0.3, rng) };
        let replaces_the_subjects_passes = |arm, _, rng: &mut Rng| match toss(0.3, rng) {
            Outcome::Miss if arm == 0 => Outcome::Other,
            outcome => outcome,
        };
        assert!(share_passed(1, masks_the_control) < 0.05);
        assert!(share_passed(1, replaces_the_subjects_passes) < 0.05);
    }

    #[test]
    fn a_real_difference_passes_although_most_trials_fail_in_another_way() {
        let job =
            |arm: usize, _, rng: &mut Rng| if rng.f64() < 0.7 { Outcome::Other } else { toss([1.0, 0.0][arm], rng) };
        assert!(share_passed_expecting(Expected { subject: 1.0, control: 0.0 }, 1, job) > 0.97);
    }

    #[test]
    fn a_real_difference_passes() {
        assert!(share_passed(1, |arm, _, rng| toss([0.3, 0.03][arm], rng)) > 0.99);
    }
}
