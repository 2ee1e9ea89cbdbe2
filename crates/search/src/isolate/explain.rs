//! What the trials say around a cause: the factors that do not matter, and the ways out.

use super::{Cause, Condition, Config, Isolate, with_level};
use crate::outcome::{Outcome, PATIENCE_ELSEWHERE, Tally};
use crate::rate::Rate;
use crate::timing::{lower_quartile, slowdown};
use fastrand::Rng;

/// A level is offered as a way out only after enough trials that the cause would have failed this often.
const FEWEST_FAILURES_AVOIDED: f64 = 4.0;
/// Of a factor with more levels, the ways out are not all tried.
const MOST_WAYS_OUT_TRIED: usize = 4;

#[derive(Clone, Debug, PartialEq)]
pub struct Explanation {
    /// A configuration in which the cause holds, and that has failed if any has.
    pub failing: Config,
    /// Factors seen to fail at more than one level.
    pub irrelevant: Vec<usize>,
    /// Factors outside the cause that were not seen to fail at a second level.
    pub undetermined: Vec<usize>,
    /// Safest first.
    pub workarounds: Vec<Workaround>,
}

/// The failing configuration with one factor changed.
#[derive(Clone, Debug, PartialEq)]
pub struct Workaround {
    pub factor: usize,
    pub level: usize,
    pub tally: Tally,
    /// How many times as long a passing trial takes, where that is markedly more.
    pub slowdown: Option<f64>,
}

impl Isolate {
    fn hits_within(&self, cause: &Cause) -> impl Iterator<Item = &Config> {
        let hits = self.observations.iter().filter(|seen| seen.outcome == Outcome::Hit).map(|seen| &seen.config);
        hits.filter(|config| cause.holds_in(config))
    }

    pub(super) fn failing_within(&self, cause: &Cause) -> Config {
        let is_alike = |one: &Config, other: &Config| cause.0.iter().all(|on| one[on.factor] == other[on.factor]);
        let hits_at = |config: &&Config| self.hits_within(cause).filter(|hit| is_alike(hit, config)).count() as f64;
        let failing = self.failing.as_ref().or_else(|| crate::best_by(self.hits_within(cause), hits_at));
        failing.cloned().unwrap_or_else(|| self.random_within(cause, &mut Rng::with_seed(0)))
    }

    fn outside(&self, cause: &Cause) -> Vec<usize> {
        (0..self.level_counts.len()).filter(|&factor| cause.on(factor).is_none()).collect()
    }

    fn has_failed_otherwise(&self, factor: usize, failing: &Config, cause: &Cause) -> bool {
        self.hits_within(cause).any(|config| config[factor] != failing[factor])
    }

    pub fn explain(&self, cause: &Cause) -> Explanation {
        let (failing, outside) = (self.failing_within(cause), self.outside(cause));
        // Any of the other factors may be a part of a second cause.
        let is_only_cause = self.second_cause(cause).is_none();
        let (irrelevant, undetermined) =
            outside.iter().partition(|&&factor| is_only_cause && self.has_failed_otherwise(factor, &failing, cause));
        let mut workarounds = self.workarounds(cause, &outside);
        workarounds.retain(|way| self.is_cured_by(way.factor, &failing, cause));
        workarounds.retain(|way| !self.may_still_fail(&with_level(&failing, way.factor, way.level)));
        Explanation { irrelevant, undetermined, workarounds, failing }
    }

    /// Over all trials: where the cause holds, and elsewhere.
    pub fn support(&self, cause: &Cause) -> [Rate; 2] {
        [true, false].map(|holds| self.tally_where(|config| cause.holds_in(config) == holds).rate())
    }

    /// Whether a failure would probably have shown in these trials, had the cause held.
    fn is_well_tried(&self, trials: u32, cause: &Cause) -> bool {
        f64::from(trials) * self.tally_where(|config| cause.holds_in(config)).smoothed_rate() >= FEWEST_FAILURES_AVOIDED
    }

    pub(super) fn untried_way_out(&self, cause: &Cause, rng: &mut Rng) -> Option<Config> {
        cause.0.iter().find_map(|&condition| {
            let (factor, rest) = (condition.factor, cause.without(condition.factor));
            let level = self.escapes(cause, condition).into_iter().take(MOST_WAYS_OUT_TRIED).find(|&level| {
                let tally = self.tally_where(|config| config[factor] == level && rest.holds_in(config));
                tally.undecided() < PATIENCE_ELSEWHERE && !self.is_well_tried(tally.decided(), cause)
            })?;
            Some(with_level(&self.random_within(cause, rng), factor, level))
        })
    }

    /// A factor is said not to matter only once the failure has been seen at two of its levels.
    pub(super) fn untried_bystander(&self, cause: &Cause, rng: &mut Rng) -> Option<Config> {
        let failing = self.failing_within(cause);
        let mut config = None;
        for factor in self.outside(cause).into_iter().filter(|&it| !self.has_failed_otherwise(it, &failing, cause)) {
            let tally = self.tally_where(|config| config[factor] != failing[factor] && cause.holds_in(config));
            let is_open = tally.undecided() < PATIENCE_ELSEWHERE && !self.is_well_tried(tally.decided() / 3, cause);
            if let Some(level) =
                rng.choice(self.escapes(cause, Condition::at(factor, failing[factor]))).filter(|_| is_open)
            {
                config.get_or_insert_with(|| failing.clone())[factor] = level;
            }
        }
        config
    }

    fn workarounds(&self, cause: &Cause, outside: &[usize]) -> Vec<Workaround> {
        let timings = self.timings_without_effect_of(outside);
        let typical_seconds = |applies: &dyn Fn(&Config) -> bool| {
            lower_quartile(timings.iter().filter(|(config, _)| applies(config)).map(|&(_, ln_seconds)| ln_seconds))
                .map(f64::exp)
        };
        let failing_rate = self.tally_where(|config| cause.holds_in(config)).rate().estimate();
        let mut found = Vec::new();
        for &condition in &cause.0 {
            let (factor, rest) = (condition.factor, cause.without(condition.factor));
            for level in self.escapes(cause, condition) {
                let applies = |config: &Config| config[factor] == level && rest.holds_in(config);
                let tally = self.tally_where(applies);
                let well_tried = self.is_well_tried(tally.decided(), cause);
                if well_tried && tally.misses > tally.undecided() && tally.rate().estimate() <= failing_rate / 2.0 {
                    found.push((Workaround { factor, level, tally, slowdown: None }, typical_seconds(&applies)));
                }
            }
        }
        // Where the cause always fails, nothing says how long it should take but the quickest way out.
        let quickest = || found.iter().filter_map(|&(_, seconds)| seconds).min_by(f64::total_cmp);
        let usual = typical_seconds(&|config| cause.holds_in(config)).or_else(quickest);
        let mut workarounds: Vec<_> = (found.into_iter())
            .map(|(workaround, seconds)| Workaround {
                slowdown: seconds.zip(usual).and_then(|(seconds, usual)| slowdown(seconds, usual)),
                ..workaround
            })
            .collect();
        let risk = |workaround: &Workaround| workaround.slowdown.unwrap_or(0.0) + workaround.tally.rate().upper_bound();
        workarounds.sort_by(|a, b| risk(a).total_cmp(&risk(b)));
        workarounds
    }

    /// The log durations of passing trials, less what `factors` account for: a size that has nothing to do
    /// with the failure may still decide how long a trial takes.
    fn timings_without_effect_of(&self, factors: &[usize]) -> Vec<(&Config, f64)> {
        let passes = self.observations.iter().filter(|seen| seen.outcome == Outcome::Miss);
        let (configs, mut residuals): (Vec<_>, Vec<_>) =
            passes.map(|seen| (&seen.config, seen.seconds.max(1e-6).ln())).unzip();
        let mut timings = residuals.clone();
        for factor in (0..self.level_counts.len()).cycle().take(10 * self.level_counts.len()) {
            let mean = residuals.iter().sum::<f64>() / residuals.len() as f64;
            for level in 0..self.level_counts[factor] {
                let members: Vec<usize> = (0..configs.len()).filter(|&at| configs[at][factor] == level).collect();
                let effect = members.iter().map(|&at| residuals[at] - mean).sum::<f64>() / members.len() as f64;
                for at in members {
                    residuals[at] -= effect;
                    timings[at] -= if factors.contains(&factor) { effect } else { 0.0 };
                }
            }
        }
        configs.into_iter().zip(timings).collect()
    }
}
