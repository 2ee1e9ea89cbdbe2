//! The trials that each place, such as a host or a device, had a part in, and whether a finding keeps to one.

use hangdog_model::RateEstimate;
use hangdog_model::Signature;
use hangdog_model::{Counts, FindingGroup, Summary, Trial};
use hangdog_search::{Rate, chance_of_excess};
use std::collections::BTreeMap;

/// Of naming any place, for one finding, where the places are all alike.
const CHANCE_OF_A_FALSE_CHARGE: f64 = 0.01;
/// A search changes the job from trial to trial, and one place may be dealt a run of the failing kind.
const CHANCE_IN_A_SEARCH: f64 = 1e-5;

/// Some of a record's trials.
#[derive(Default)]
pub(crate) struct Share {
    pub counts: Counts,
    by_signature: BTreeMap<Signature, u64>,
}

impl Share {
    pub fn add(&mut self, trial: &Trial) {
        self.counts.add(trial.verdict);
        if let Some(finding) = &trial.finding {
            *self.by_signature.entry(finding.signature.clone()).or_default() += 1;
        }
    }

    fn rate(&self, group: &FindingGroup) -> Rate {
        let trials = self.counts.chances_of(group.first.verdict);
        Rate { failures: self.by_signature.get(&group.first.signature).copied().unwrap_or(0).min(trials), trials }
    }

    /// The finding's rate in these trials, and in the rest of `all`.
    pub fn against(&self, all: &Share, group: &FindingGroup) -> (Rate, Rate) {
        let (here, all) = (self.rate(group), all.rate(group));
        let trials = all.trials.saturating_sub(here.trials);
        (here, Rate { failures: all.failures.saturating_sub(here.failures).min(trials), trials })
    }
}

/// The chance that may be taken of charging one of so many places falsely.
pub(crate) fn chance_for_each(summary: &Summary, places: usize) -> f64 {
    let chance = if summary.command == "run" { CHANCE_OF_A_FALSE_CHARGE } else { CHANCE_IN_A_SEARCH };
    chance / places as f64
}

/// The sums of the rates here and elsewhere, if the first is higher than `chance` explains. Each pair is of like trials.
pub(crate) fn excess(pairs: &[(Rate, Rate)], chance: f64) -> Option<(Rate, Rate)> {
    let add = |sum: Rate, rate: Rate| Rate { failures: sum.failures + rate.failures, trials: sum.trials + rate.trials };
    let (here, elsewhere) = pairs.iter().copied().reduce(|sum, pair| (add(sum.0, pair.0), add(sum.1, pair.1)))?;
    let stands_out = here.estimate() > elsewhere.estimate() && chance_of_excess(pairs.iter().copied()) < chance;
    stands_out.then_some((here, elsewhere))
}

/// The most trials that are believed. Only a damaged record claims more, and an exact interval would take hours.
pub(crate) const MOST_TRIALS: u64 = 1 << 32;

pub(crate) fn rate(failures: u64, trials: u64) -> Option<RateEstimate> {
    let rate = Some(Rate { failures, trials }).filter(|_| (1..=MOST_TRIALS).contains(&trials))?;
    let (low, high) = if failures == 0 { (0.0, rate.upper_bound()) } else { rate.interval() };
    Some(RateEstimate { estimate: rate.estimate(), low, high })
}

pub(crate) fn failure_rate(counts: Counts) -> Option<RateEstimate> {
    rate(counts.failures(), counts.decided())
}
