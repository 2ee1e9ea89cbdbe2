//! Learns which levels, and pairs of levels, the job cannot run with.

use super::cause::{Cause, Config};
use crate::evidence::Counts;
use crate::outcome::{Outcome, PATIENCE_ELSEWHERE, Tally};
use std::collections::BTreeMap;

/// (factor, level)
type Setting = (usize, usize);

/// A setting paired with itself stands for that setting alone.
type Pair = [Setting; 2];

#[derive(Default)]
pub(super) struct Usable {
    decided: BTreeMap<Pair, Counts>,
    configs: BTreeMap<Config, Tally>,
    /// The pairs whose trials have shown next to nothing, and the chance that the next one will.
    doubtful: BTreeMap<Pair, f64>,
}

fn excess(undecided: u32, decided: u32) -> u32 {
    undecided.saturating_sub(10 * decided)
}

fn chance(excess: u32) -> f64 {
    if excess >= PATIENCE_ELSEWHERE { 0.0 } else { 0.6f64.powi(excess as i32) }
}

fn pairs_in(config: &Config) -> impl Iterator<Item = Pair> {
    let settings = || config.iter().copied().enumerate();
    settings().flat_map(move |first| settings().skip(first.0).map(move |second| [first, second]))
}

fn has(config: &Config, pair: &Pair) -> bool {
    pair.iter().all(|&(factor, level)| config[factor] == level)
}

impl Usable {
    pub fn observe(&mut self, config: &Config, outcome: Outcome) {
        self.configs.entry(config.clone()).or_default().add(outcome);
        let decided = outcome.as_hit().is_some();
        if let Some(hit) = outcome.as_hit() {
            pairs_in(config).for_each(|pair| self.decided.entry(pair).or_default().add(hit));
        }
        if !decided || self.doubtful.keys().any(|pair| has(config, pair)) {
            self.assign_blame();
        }
    }

    /// Each wasted trial is held against one pair only, or the company of a bad level would be ruled out with it.
    fn assign_blame(&mut self) {
        self.doubtful.clear();
        let mut unexplained: Vec<_> = self.configs.iter().filter(|(_, tally)| tally.undecided() > 0).collect();
        loop {
            let mut wasted: BTreeMap<Pair, u32> = BTreeMap::new();
            for (config, tally) in &unexplained {
                pairs_in(config).for_each(|pair| *wasted.entry(pair).or_default() += tally.undecided());
            }
            let excesses = wasted.into_iter().map(|(pair, count)| {
                (excess(count, self.decided.get(&pair).map_or(0, |seen| seen.hits + seen.misses)), pair)
            });
            let worst = excesses.max_by_key(|&(excess, pair)| (excess, pair[0] == pair[1]));
            let Some((excess @ 1.., pair)) = worst else { return };
            self.doubtful.insert(pair, chance(excess));
            unexplained.retain(|(config, _)| !has(config, &pair));
        }
    }

    /// The decided trials of each pair that has had any.
    pub fn by_pair(&self) -> impl Iterator<Item = Counts> {
        self.decided.values().copied()
    }

    pub fn tally(&self, config: &Config) -> Tally {
        self.configs.get(config).copied().unwrap_or_default()
    }

    pub fn chance(&self, config: &Config) -> f64 {
        let own = self.tally(config);
        let applying = self.doubtful.iter().filter(|(pair, _)| has(config, pair));
        applying.map(|(_, &chance)| chance).fold(chance(excess(own.undecided(), own.decided())), f64::min)
    }

    /// Whether the job cannot run with this setting wherever `cause` holds for the other factors.
    pub fn rules_out(&self, setting: Setting, cause: &Cause) -> bool {
        let is_forced = |(factor, level): Setting| {
            factor != setting.0 && cause.on(factor).is_some_and(|on| on.levels().eq([level]))
        };
        let mut hopeless = self.doubtful.iter().filter(|&(_, &chance)| chance == 0.0);
        hopeless
            .any(|(pair, _)| pair.contains(&setting) && pair.iter().all(|&other| other == setting || is_forced(other)))
    }

    pub fn rules_out_any(&self) -> bool {
        self.doubtful.values().any(|&chance| chance == 0.0)
    }
}
