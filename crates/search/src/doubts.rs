//! What a search does not vary, and which may explain its trials better than what it does: where they ran, and when.

use crate::excess::chance_of_excess;
use crate::rate::Rate;
use hangdog_model::Trial;
use hangdog_model::answer::{Answer, AnswerOutcome, HUNT_RESUME_HINT, RESUME_HINT};
use std::collections::BTreeMap;

/// A search changes the job from trial to trial, and one place may be dealt a run of the failing kind.
const CHANCE_OF_A_FALSE_CHARGE: f64 = 1e-5;
const FEWEST_IN_A_ROW: u64 = 8;

/// The hunted failures and the passes of a record.
#[derive(Default)]
pub struct Circumstances {
    by_place: BTreeMap<String, Rate>,
    failures_by_slot: BTreeMap<u32, u64>,
    all: Rate,
    /// The failures since the last pass, and the trial that began them.
    in_a_row: (u64, u64),
}

impl Circumstances {
    /// Takes in a pass or a hunted failure. `place` is its host or its slot.
    pub fn tell(&mut self, trial: &Trial, place: String) {
        let is_hit = trial.verdict.is_failure();
        for rate in [&mut self.all, self.by_place.entry(place).or_default()] {
            (rate.failures, rate.trials) = (rate.failures + u64::from(is_hit), rate.trials + 1);
        }
        *self.failures_by_slot.entry(trial.slot).or_default() += u64::from(is_hit);
        self.in_a_row = match self.in_a_row {
            _ if !is_hit => (0, 0),
            (0, _) => (1, trial.number),
            (count, first) => (count + 1, first),
        };
    }

    pub fn worst_slot(&self) -> u32 {
        self.failures_by_slot.iter().rev().max_by_key(|(_, failures)| **failures).map_or(0, |(&slot, _)| slot)
    }

    fn bad_place(&self) -> Option<String> {
        self.by_place.iter().find_map(|(place, &here)| {
            let elsewhere = Rate { failures: self.all.failures - here.failures, trials: self.all.trials - here.trials };
            let stands_out = here.estimate() > 3.0 * elsewhere.estimate()
                && chance_of_excess([(here, elsewhere)]) * (self.by_place.len() as f64) < CHANCE_OF_A_FALSE_CHARGE;
            let [here, elsewhere] = [here, elsewhere].map(|rate| format!("{} of {}", rate.failures, rate.trials));
            stands_out
                .then(|| format!("the failure keeps to {place}, with {here} trials there and {elsewhere} elsewhere"))
        })
    }

    /// Whether the trials before the last run of failures make it unlikely that chance brought that about.
    fn has_turned_for_good(&self) -> bool {
        let (count, _) = self.in_a_row;
        let rate_before = (self.all.failures - count + 1) as f64 / (self.all.trials - count + 2) as f64;
        self.all.trials - self.all.failures >= 3 && rate_before.powf(count as f64) < CHANCE_OF_A_FALSE_CHARGE
    }

    pub fn qualify(&self, answer: &mut Answer, has_reset: bool) {
        use AnswerOutcome::{Inconclusive, NoChange, NotFixed, NotReproduced};
        let names_nothing = matches!(answer.outcome, NoChange | NotFixed | NotReproduced | Inconclusive);
        match (self.bad_place(), self.in_a_row) {
            (Some(fact), _) if names_nothing => {
                let link = if answer.outcome == NotReproduced { "; without it, " } else { "; " };
                answer.summary = format!("{fact}{link}{}", answer.summary);
                answer.hints.retain(|hint| hint == RESUME_HINT || hint == HUNT_RESUME_HINT);
                answer.hints.push("suspect that host or device, and what it is given, before the code".into());
            }
            (Some(fact), _) => answer.warnings.push(format!("{fact}, while the rates here are over all of them")),
            (None, (FEWEST_IN_A_ROW.., first)) if names_nothing => {
                let fact = format!("every trial from trial {first} on failed, whatever was varied");
                if self.has_turned_for_good() {
                    (answer.outcome, answer.confidence, answer.summary) = (Inconclusive, None, fact);
                    answer.hints.clear();
                } else {
                    answer.warnings.push(fact);
                }
                let remedy = if has_reset { "--reset must mend that" } else { "give a --reset" };
                answer.hints.push(format!("if a failure leaves a device or a file unfit for the next trial, {remedy}"));
            }
            _ => {}
        }
    }
}
