//! Checks an answer on a job that the search did not run: the job as it fails, beside variants that should not.

use crate::engine::{Search, Settings, Trial};
use crate::outcome::{Outcome, PATIENCE_AT_AN_END, PATIENCE_ELSEWHERE, Tally};
use crate::{Rate, Stage};

/// A control that never fails is cleared by six failures of the subject. One that sometimes does takes more.
const LEAST_FAILURES: u32 = 6;
const MOST_FAILURES: u32 = 20;

/// Arm 0 is the subject. Every round runs each arm once, in an order drawn by lot, so that drift favours none.
pub struct Contrast {
    settings: Settings,
    tallies: Vec<Tally>,
    /// The arms after these are only measured.
    controls: usize,
}

impl Contrast {
    pub fn new(controls: usize, only_measured: usize, settings: Settings) -> Contrast {
        Contrast { settings, tallies: vec![Tally::default(); 1 + controls + only_measured], controls }
    }

    pub fn tallies(&self) -> &[Tally] {
        &self.tallies
    }

    pub fn has_reproduced(&self) -> bool {
        self.tallies[0].hits >= LEAST_FAILURES
    }

    /// Whether the control has had too few of the failures for it to fail as often as the subject.
    pub fn is_cleared(&self, arm: usize) -> bool {
        let (subject, control) = (self.tallies[0], self.tallies[arm]);
        let fair_share = f64::from(control.decided()) / f64::from((control.decided() + subject.decided()).max(1));
        let share = Rate { failures: control.hits.into(), trials: (control.hits + subject.hits).into() };
        share.interval().1 < fair_share
    }

    /// Whether it has failed too often for further trials to be worth their time.
    pub fn still_fails(&self, arm: usize) -> bool {
        let (subject, control) = (self.tallies[0], self.tallies[arm]);
        let is_plain = control.hits >= 4 && 2.0 * control.rate().estimate() >= subject.rate().estimate();
        !self.is_cleared(arm) && (is_plain || subject.hits >= MOST_FAILURES && !self.is_untestable(arm))
    }

    pub fn is_untestable(&self, arm: usize) -> bool {
        self.tallies[arm].obstacle(if arm == 0 { PATIENCE_AT_AN_END } else { PATIENCE_ELSEWHERE }).is_some()
    }
}

impl Search for Contrast {
    type Probe = usize;

    fn ask(&mut self, number: u64, _: &Stage<usize>) -> Trial<usize> {
        let count = self.tallies.len() as u64;
        let mut arms: Vec<usize> = (0..self.tallies.len()).collect();
        self.settings.rng_for(number.saturating_sub(1) / count).shuffle(&mut arms);
        let arm = arms[(number.saturating_sub(1) % count) as usize];
        Trial { probe: if self.is_untestable(arm) { 0 } else { arm }, block: None }
    }

    fn tell(&mut self, trial: &Trial<usize>, outcome: Outcome, _: f64) {
        self.tallies[trial.probe].add(outcome);
    }

    fn is_over(&self) -> bool {
        let subject = self.tallies[0];
        let is_settled =
            (1..=self.controls).all(|arm| self.is_cleared(arm) || self.still_fails(arm) || self.is_untestable(arm));
        let is_too_rare = subject.decided() > 0 && subject.rate().upper_bound() < self.settings.min_rate;
        self.has_reproduced() && is_settled || is_too_rare || self.is_untestable(0)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// In how many of 200 checks a control that fails at `rate` is cleared, beside a subject at 30%.
    fn cleared(rate: f64) -> usize {
        let is_cleared = |&seed: &u64| {
            let (mut contrast, mut rng) =
                (Contrast::new(1, 1, Settings { seed, min_rate: 0.01 }), fastrand::Rng::with_seed(seed));
            for number in 1.. {
                let trial = contrast.ask(number, &Stage::with_slots(1));
                let is_hit = rng.f64() < [0.3, rate, 0.0][trial.probe];
                contrast.tell(&trial, if is_hit { Outcome::Hit } else { Outcome::Miss }, 1.0);
                if contrast.is_over() {
                    break;
                }
            }
            contrast.is_cleared(1)
        };
        (0..200).filter(is_cleared).count()
    }

    #[test]
    fn a_control_is_cleared_only_if_it_fails_less() {
        assert_eq!(cleared(0.0), 200);
        assert!(cleared(0.02) >= 195 && cleared(0.3) <= 12, "{} {}", cleared(0.02), cleared(0.3));
    }
}
