//! Which factor levels, together, trigger the failure? A probe is a configuration.
//!
//! Causes are too many to list, so a pool holds the small ones that fit each unexplained failure
//! and grows around whichever lead. No size of cause is out of reach. Where the leader leaves several failures
//! unexplained, the pool also holds pairs of causes, since one cause that is bent to cover two names the wrong factors.

mod cause;
mod explain;
mod second_cause;
mod theory;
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
use theory::Theory;
use usable::Usable;

const MOST_CANDIDATES: usize = 1200;
const CANDIDATES_CONSULTED: usize = 200;
const LEADERS_EXPANDED: usize = 4;
/// Fewer failures that the leader does not explain are taken for background.
const STRAYS_FOR_A_SECOND_CAUSE: u32 = 3;

struct Candidate {
    theory: Theory,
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
    /// The likeliest first.
    pool: Vec<Candidate>,
    pooled: HashSet<Theory>,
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
        isolate.admit(Theory::default());
        isolate.reweigh();
        isolate
    }

    fn admit(&mut self, theory: Theory) {
        let spares_failing = self.failing.as_ref().is_some_and(|failing| !theory.holds_in(failing));
        if spares_failing || theory.is_one_cause_in_disguise() || self.pooled.contains(&theory) {
            return;
        }
        let mut hot = Counts::default();
        let held = self.observations.iter().filter(|seen| theory.holds_in(&seen.config));
        held.filter_map(|seen| seen.outcome.as_hit()).for_each(|hit| hot.add(hit));
        let ln_prior = theory.ln_prior(&self.level_counts, self.failing.as_ref());
        self.pooled.insert(theory.clone());
        self.pool.push(Candidate { theory, ln_prior, hot, fit: Fit::default(), probability: 0.0 });
    }

    /// Admits the whole of a configuration that failed, and its small parts, alone and beside each cause of the leader.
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
        let leader = &self.pool[0];
        let has_strays = self.all.hits - leader.hot.hits >= STRAYS_FOR_A_SECOND_CAUSE;
        let kept = if has_strays { leader.theory.causes().to_vec() } else { Vec::new() };
        for part in parts.into_iter().chain([Cause(whole)]) {
            kept.iter().for_each(|cause| self.admit(Theory::of([cause.clone(), part.clone()])));
            self.admit(Theory::of([part]));
        }
    }

    /// The cause that stands beside this one in the likeliest theory that has it.
    fn partner_of(&self, cause: &Cause) -> Option<&Cause> {
        self.pool.iter().find(|candidate| candidate.theory.causes().contains(cause))?.theory.beside(cause)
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
            candidate.fit = if candidate.theory.is_no_change() { flat } else { fits.of(candidate.hot) };
        }
        let some_ruled_out = self.usable.rules_out_any();
        let is_untestable = |theory: &Theory| theory.causes().iter().any(|cause| self.is_untestable(cause));
        let ln_weight = |candidate: &Candidate| match some_ruled_out && is_untestable(&candidate.theory) {
            true => f64::NEG_INFINITY,
            false => candidate.ln_prior + candidate.fit.ln_likelihood,
        };
        let mut weights: Vec<f64> = self.pool.iter().map(ln_weight).collect();
        normalise(&mut weights);
        self.pool.iter_mut().zip(weights).for_each(|(candidate, weight)| candidate.probability = weight);
        self.pool.sort_by(|a, b| b.probability.total_cmp(&a.probability));
        for dropped in self.pool.split_off(self.pool.len().min(MOST_CANDIDATES)) {
            self.pooled.remove(&dropped.theory);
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
            let held = self.pool.iter_mut().filter(|candidate| candidate.theory.holds_in(config));
            held.for_each(|candidate| candidate.hot.add(hit));
            let leader = &self.pool[0];
            let explained = leader.probability > 0.5 && !leader.theory.is_no_change() && leader.theory.holds_in(config);
            if hit && !explained {
                self.admit_parts_of(config);
            }
        }
        if self.all.hits > 0 {
            let leaders = self.pool.iter().take(LEADERS_EXPANDED);
            let neighbours: Vec<_> = leaders.flat_map(|leader| leader.theory.neighbours(&self.level_counts)).collect();
            neighbours.into_iter().chain([Theory::default()]).for_each(|theory| self.admit(theory));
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
        self.pool
            .iter()
            .find(|candidate| candidate.theory.is_no_change())
            .map_or(0.0, |candidate| candidate.probability)
    }

    /// A cause is as likely as all the theories that have it, and is expected to do as in the likeliest of them.
    fn suspects(&self, most: usize) -> Vec<Suspect<Cause>> {
        let mut suspects: Vec<Suspect<Cause>> = Vec::new();
        for candidate in self.pool.iter().take(CANDIDATES_CONSULTED).filter(|candidate| candidate.probability > 0.0) {
            let Candidate { theory, fit, probability, .. } = candidate;
            for cause in theory.causes().iter().filter(|it| self.failing.iter().all(|failing| it.holds_in(failing))) {
                let expected = Expected { subject: fit.hot.hit, control: fit.cold.hit };
                match suspects.iter_mut().find(|known| known.claim == *cause) {
                    Some(known) => known.probability += probability,
                    None => suspects.push(Suspect { claim: cause.clone(), probability: *probability, expected }),
                }
            }
        }
        suspects.sort_by(|a, b| b.probability.total_cmp(&a.probability));
        suspects.truncate(most);
        suspects
    }

    fn forecast(&self, config: &Config) -> Forecast {
        let consulted = &self.pool[..self.pool.len().min(CANDIDATES_CONSULTED)];
        let total: f64 = consulted.iter().map(|candidate| candidate.probability).sum();
        consulted.iter().fold(Forecast::default(), |sum, Candidate { theory, fit, probability, .. }| {
            sum.plus(probability / total, if theory.holds_in(config) { fit.hot } else { fit.cold })
        })
    }

    /// Climbs one factor at a time from a few likely starts.
    fn explore(&self, rng: &mut Rng, cost: &TrialCost, stage: &Stage<Config>) -> Config {
        let worth = |config: &Config| {
            (cost.worth(self.forecast(config), stage.seconds_to(config)) + 1e-12) * self.usable.chance(config)
        };
        let leaders = self.pool.iter().take(3).map(|leader| {
            let cause = rng.choice(leader.theory.causes()).cloned().unwrap_or_default();
            self.random_within(&cause, rng)
        });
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

    /// The other factors vary at random, which also puts "they do not matter" to the test. A second cause is kept
    /// away, or the controls would fail too.
    fn arm(&self, cause: &Cause, arm: usize, rng: &mut Rng) -> Config {
        let partner = self.partner_of(cause);
        let is_apart = |config: &Config| !partner.is_some_and(|partner| partner.holds_in(config));
        let apart = std::iter::repeat_with(|| self.random_within(cause, rng)).take(30).find(is_apart);
        let subject = apart.unwrap_or_else(|| self.random_within(cause, rng));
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
