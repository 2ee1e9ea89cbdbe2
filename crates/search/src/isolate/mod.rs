//! Which factor levels, together, trigger the failure? A probe is a configuration.
//!
//! Causes are too many to list, so a pool holds the small ones that fit each unexplained failure
//! and grows around whichever lead. No size of cause is out of reach.

mod cause;
mod explain;
mod second_cause;
mod usable;

pub use cause::{Cause, Condition, Config, MOST_FACTORS, MOST_LEVELS};
pub use explain::{Explanation, Workaround};

use crate::cost::{Stage, TrialCost};
use crate::engine::{Problem, Suspect};
use crate::evidence::{Counts, Fit, Fits, Forecast, normalise};
use crate::gate::Expected;
use crate::outcome::{Obstacle, Outcome, PATIENCE_AT_AN_END, Tally};
use fastrand::Rng;
use std::collections::HashSet;
use usable::Usable;

const NO_CHANGE_PRIOR: f64 = 0.1;
const MOST_CANDIDATES: usize = 1200;
const CANDIDATES_CONSULTED: usize = 200;
const LEADERS_EXPANDED: usize = 4;

struct Candidate {
    cause: Cause,
    ln_prior: f64,
    hot: Counts,
    fit: Fit,
    probability: f64,
}

struct Observation {
    config: Config,
    outcome: Outcome,
    seconds: f64,
}

pub struct Isolate {
    level_counts: Vec<usize>,
    failing: Option<Config>,
    observations: Vec<Observation>,
    all: Counts,
    usable: Usable,
    /// The likeliest first. The cause without conditions stands for "no factor matters".
    pool: Vec<Candidate>,
    pooled: HashSet<Cause>,
}

impl Isolate {
    /// # Panics
    /// With more than [`MOST_FACTORS`], or a factor with no level or more than [`MOST_LEVELS`].
    pub fn new(level_counts: Vec<usize>, failing: Option<Config>) -> Self {
        assert!(
            level_counts.len() <= MOST_FACTORS && level_counts.iter().all(|count| (1..=MOST_LEVELS).contains(count))
        );
        let mut isolate = Self {
            level_counts,
            failing,
            observations: Vec::new(),
            all: Counts::default(),
            usable: Usable::default(),
            pool: Vec::new(),
            pooled: HashSet::new(),
        };
        isolate.admit(Cause::default());
        isolate.reweigh();
        isolate
    }

    fn admit(&mut self, cause: Cause) {
        if self.failing.as_ref().is_some_and(|failing| !cause.holds_in(failing)) || self.pooled.contains(&cause) {
            return;
        }
        let mut hot = Counts::default();
        let held = self.observations.iter().filter(|seen| cause.holds_in(&seen.config));
        held.filter_map(|seen| seen.outcome.as_hit()).for_each(|hit| hot.add(hit));
        let ln_prior = if cause.0.is_empty() {
            NO_CHANGE_PRIOR.ln()
        } else {
            cause.ln_prior(&self.level_counts, self.failing.is_some())
        };
        self.pooled.insert(cause.clone());
        self.pool.push(Candidate { cause, ln_prior, hot, fit: Fit::default(), probability: 0.0 });
    }

    /// Admits the whole of a configuration that failed, and its small parts.
    fn admit_parts_of(&mut self, config: &Config) {
        let varied = config.iter().enumerate().filter(|&(factor, _)| self.level_counts[factor] > 1);
        let whole: Vec<_> = varied.map(|(factor, &level)| Condition::at(factor, level)).collect();
        let largest = if whole.len() <= 16 { 3 } else { 2 };
        let mut parts = vec![Cause::default()];
        for &condition in &whole {
            let grown: Vec<_> =
                parts.iter().filter(|part| part.0.len() < largest).map(|part| part.with(condition)).collect();
            parts.extend(grown);
        }
        parts.into_iter().chain([Cause(whole)]).for_each(|cause| self.admit(cause));
    }

    /// The levels of a factor that break the cause and that the job can run with.
    fn escapes(&self, cause: &Cause, condition: Condition) -> Vec<usize> {
        let levels = 0..self.level_counts[condition.factor];
        levels
            .filter(|&level| !condition.allows(level) && !self.usable.rules_out((condition.factor, level), cause))
            .collect()
    }

    /// Whether no trial could tell this cause from a simpler one, for want of levels that run.
    fn is_untestable(&self, cause: &Cause) -> bool {
        cause.0.iter().any(|&condition| {
            self.escapes(cause, condition).is_empty()
                || condition.levels().any(|level| self.usable.rules_out((condition.factor, level), cause))
        })
    }

    /// Two separate causes that cover most configurations look like no cause at all. What gives them away
    /// is a pair of levels that is spared.
    fn flat_fit(&self, fits: &mut Fits) -> Fit {
        let mut fit = Fit::flat(self.all);
        let mut spared: Vec<f64> =
            self.usable.by_pair().map(|pair| fits.of(self.all.without(pair)).ln_likelihood).collect();
        let ln_spared = normalise(&mut spared) - (spared.len().max(1) as f64).ln();
        fit.ln_likelihood -= (ln_spared - fit.ln_likelihood).max(0.0);
        fit
    }

    fn reweigh(&mut self) {
        let mut fits = Fits::given(self.all);
        let flat = self.flat_fit(&mut fits);
        for candidate in &mut self.pool {
            candidate.fit = if candidate.cause.0.is_empty() { flat } else { fits.of(candidate.hot) };
        }
        let some_ruled_out = self.usable.rules_out_any();
        let ln_weight = |candidate: &Candidate| match some_ruled_out && self.is_untestable(&candidate.cause) {
            true => f64::NEG_INFINITY,
            false => candidate.ln_prior + candidate.fit.ln_likelihood,
        };
        let mut weights: Vec<f64> = self.pool.iter().map(ln_weight).collect();
        normalise(&mut weights);
        self.pool.iter_mut().zip(weights).for_each(|(candidate, weight)| candidate.probability = weight);
        self.pool.sort_by(|a, b| b.probability.total_cmp(&a.probability));
        for dropped in self.pool.split_off(self.pool.len().min(MOST_CANDIDATES)) {
            self.pooled.remove(&dropped.cause);
        }
    }

    /// A random configuration that is likely to run, with each factor at one of its `choices`.
    fn random_config(&self, rng: &mut Rng, choices: impl Fn(usize) -> Vec<usize>) -> Config {
        let choices: Vec<_> = (0..self.level_counts.len()).map(choices).collect();
        let mut config = Config::new();
        for _ in 0..30 {
            config = choices.iter().map(|levels| levels[rng.usize(..levels.len())]).collect();
            if rng.f64() < self.usable.chance(&config) {
                break;
            }
        }
        config
    }

    fn random_within(&self, cause: &Cause, rng: &mut Rng) -> Config {
        self.random_config(rng, |factor| match cause.on(factor) {
            Some(condition) => condition.levels().collect(),
            None => (0..self.level_counts[factor]).collect(),
        })
    }

    /// The configuration given as failing, or else the first that failed.
    pub fn known_to_fail(&self) -> Option<&Config> {
        let first_hit = || self.observations.iter().find(|seen| seen.outcome == Outcome::Hit).map(|seen| &seen.config);
        self.failing.as_ref().or_else(first_hit)
    }

    fn tally_where(&self, applies: impl Fn(&Config) -> bool) -> Tally {
        self.observations.iter().filter(|seen| applies(&seen.config)).map(|seen| seen.outcome).collect()
    }
}

impl Problem for Isolate {
    type Probe = Config;
    type Claim = Cause;
    const VARIANTS: usize = 8;

    fn opening(&self, rare: bool, rng: &mut Rng) -> Option<Config> {
        (!rare).then(|| self.failing.clone().unwrap_or_else(|| self.random_within(&Cause::default(), rng)))
    }

    fn observe(&mut self, config: &Config, outcome: Outcome, seconds: f64) {
        self.usable.observe(config, outcome);
        self.observations.push(Observation { config: config.clone(), outcome, seconds });
        if let Some(hit) = outcome.as_hit() {
            self.all.add(hit);
            let held = self.pool.iter_mut().filter(|candidate| candidate.cause.holds_in(config));
            held.for_each(|candidate| candidate.hot.add(hit));
            let leader = &self.pool[0];
            let explained = leader.probability > 0.5 && !leader.cause.0.is_empty() && leader.cause.holds_in(config);
            if hit && !explained {
                self.admit_parts_of(config);
            }
        }
        if self.all.hits > 0 {
            let leaders = self.pool.iter().take(LEADERS_EXPANDED);
            let neighbours: Vec<_> = leaders.flat_map(|leader| leader.cause.neighbours(&self.level_counts)).collect();
            neighbours.into_iter().chain([Cause::default()]).for_each(|cause| self.admit(cause));
            self.reweigh();
        }
    }

    fn obstacle(&self) -> Option<Obstacle> {
        // Some configurations may be slow or refused without all being so.
        let all = self.tally_where(|_| true);
        let enough = if all.slow == all.undecided() { 12 } else { PATIENCE_AT_AN_END };
        let overall = all.obstacle(PATIENCE_AT_AN_END).filter(|_| all.undecided() >= enough + 10 * all.misses);
        overall.or_else(|| self.usable.tally(self.failing.as_ref()?).obstacle(PATIENCE_AT_AN_END))
    }

    fn is_usable(&self, config: &Config) -> bool {
        self.usable.chance(config) > 0.1
    }

    fn no_change_probability(&self) -> f64 {
        self.pool.iter().find(|candidate| candidate.cause.0.is_empty()).map_or(0.0, |candidate| candidate.probability)
    }

    fn suspects(&self, most: usize) -> Vec<Suspect<Cause>> {
        let causes = self.pool.iter().filter(|candidate| !candidate.cause.0.is_empty() && candidate.probability > 0.0);
        let suspects = causes.take(most).map(|Candidate { cause, fit, probability, .. }| Suspect {
            claim: cause.clone(),
            probability: *probability,
            expected: Expected { subject: fit.hot.hit, control: fit.cold.hit },
        });
        suspects.collect()
    }

    fn forecast(&self, config: &Config) -> Forecast {
        let consulted = &self.pool[..self.pool.len().min(CANDIDATES_CONSULTED)];
        let total: f64 = consulted.iter().map(|candidate| candidate.probability).sum();
        consulted.iter().fold(Forecast::default(), |sum, Candidate { cause, fit, probability, .. }| {
            sum.plus(probability / total, if cause.holds_in(config) { fit.hot } else { fit.cold })
        })
    }

    /// Climbs one factor at a time from a few likely starts.
    fn explore(&self, rng: &mut Rng, cost: &TrialCost, stage: &Stage<Config>) -> Config {
        let worth = |config: &Config| {
            (cost.worth(self.forecast(config), stage.seconds_to(config)) + 1e-12) * self.usable.chance(config)
        };
        let leaders = self.pool.iter().take(3).map(|leader| self.random_within(&leader.cause, rng));
        let mut configs: Vec<Config> = leaders.chain(self.known_to_fail().cloned()).collect();
        let mut factors: Vec<usize> = (0..self.level_counts.len()).collect();
        for config in &mut configs {
            rng.shuffle(&mut factors);
            for &factor in factors.iter().chain(&factors) {
                let (count, from) = (self.level_counts[factor], config[factor]);
                let variants = (0..count).map(|step| with_level(config, factor, (from + step) % count));
                *config = crate::best_by(variants, worth).unwrap_or_default();
            }
        }
        crate::best_by(configs.into_iter().chain(stage.active().cloned()), worth).unwrap_or_default()
    }

    fn controls(&self, cause: &Cause) -> usize {
        cause.0.len()
    }

    /// The other factors vary at random, which also puts "they do not matter" to the test.
    fn arm(&self, cause: &Cause, arm: usize, rng: &mut Rng) -> Config {
        let subject = self.random_within(cause, rng);
        let Some(&condition) = arm.checked_sub(1).map(|at| &cause.0[at]) else { return subject };
        let rest = cause.without(condition.factor);
        let least_tried = |&level: &usize| {
            let tally = self.tally_where(|config| config[condition.factor] == level && rest.holds_in(config));
            -f64::from(tally.decided() + tally.undecided())
        };
        let level = crate::best_by(self.escapes(cause, condition), least_tried);
        with_level(&subject, condition.factor, level.unwrap_or(subject[condition.factor]))
    }

    fn loose_end(&self, cause: &Cause, rng: &mut Rng) -> Option<Config> {
        (self.untried_cure(cause))
            .or_else(|| self.untried_way_out(cause, rng))
            .or_else(|| self.untried_bystander(cause, rng))
            .or_else(|| self.unexplained_failure(cause))
    }

    fn ends(&self, rng: &mut Rng) -> [Config; 2] {
        let failing = self.known_to_fail().cloned().unwrap_or_else(|| vec![0; self.level_counts.len()]);
        let unlike = self.random_config(rng, |factor| {
            let others = self.escapes(&Cause::default(), Condition::at(factor, failing[factor]));
            if others.is_empty() { vec![failing[factor]] } else { others }
        });
        let unlike =
            if self.usable.chance(&unlike) > 0.0 { unlike } else { self.random_within(&Cause::default(), rng) };
        [failing, unlike]
    }
}

fn with_level(config: &Config, factor: usize, level: usize) -> Config {
    let mut changed = config.clone();
    changed[factor] = level;
    changed
}
