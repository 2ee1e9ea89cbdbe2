//! Weighs a hypothesis without knowing the failure rates.
//!
//! A hypothesis calls each trial hot or cold, so its evidence is four counts. The two rates are
//! averaged over a grid. Unlike two free rates, the grid states a direction and a smallest effect,
//! which is what lets "nothing matters" win.

use std::collections::HashMap;
use std::sync::LazyLock;

/// (rate, prior weight)
const HOT_RATES: [(f64, f64); 15] = [
    (0.001, 0.1),
    (0.003, 0.2),
    (0.008, 0.5),
    (0.02, 1.0),
    (0.045, 1.0),
    (0.08, 1.0),
    (0.12, 1.0),
    (0.18, 1.0),
    (0.26, 1.0),
    (0.36, 1.0),
    (0.48, 1.0),
    (0.62, 1.0),
    (0.78, 1.0),
    (0.92, 1.0),
    (0.995, 1.5),
];
/// (cold rate as a share of the hot one, prior weight)
const COLD_SHARES: [(f64, f64); 5] = [(0.0005, 0.3), (0.03, 0.2), (0.1, 0.2), (0.22, 0.2), (0.45, 0.1)];

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub(crate) struct Counts {
    pub hits: u32,
    pub misses: u32,
}

impl Counts {
    pub fn add(&mut self, hit: bool) {
        *if hit { &mut self.hits } else { &mut self.misses } += 1;
    }

    pub fn plus(self, more: Counts) -> Counts {
        Counts { hits: self.hits + more.hits, misses: self.misses + more.misses }
    }

    /// The rates of `part` and of the rest.
    pub fn split(self, part: Counts) -> [crate::Rate; 2] {
        let rate = |Counts { hits, misses }| crate::Rate { failures: hits.into(), trials: (hits + misses).into() };
        [part, self.without(part)].map(rate)
    }

    pub fn without(self, part: Counts) -> Counts {
        Counts { hits: self.hits - part.hits, misses: self.misses - part.misses }
    }
}

struct Cell {
    ln_prior: f64,
    rates: [f64; 2],
    ln_hit: [f64; 2],
    ln_miss: [f64; 2],
}

fn grid(cold_shares: &[(f64, f64)]) -> Vec<Cell> {
    let total: f64 = HOT_RATES.iter().map(|&(_, weight)| weight).sum();
    let cells = HOT_RATES.iter().flat_map(|&(hot, hot_weight)| {
        cold_shares.iter().map(move |&(share, share_weight)| {
            let rates = [hot, hot * share];
            let ln_prior = (hot_weight / total * share_weight).ln();
            Cell { ln_prior, rates, ln_hit: rates.map(f64::ln), ln_miss: rates.map(|rate| (-rate).ln_1p()) }
        })
    });
    cells.collect()
}

static SPLIT: LazyLock<Vec<Cell>> = LazyLock::new(|| grid(&COLD_SHARES));
static FLAT: LazyLock<Vec<Cell>> = LazyLock::new(|| grid(&[(1.0, 1.0)]));

/// How well a hypothesis explains the trials, and what it expects of the next one.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Fit {
    pub ln_likelihood: f64,
    pub hot: Forecast,
    pub cold: Forecast,
}

impl Fit {
    pub fn split(hot: Counts, cold: Counts) -> Fit {
        Self::over(&SPLIT, [hot, cold])
    }

    /// The fit of "one rate throughout".
    pub fn flat(all: Counts) -> Fit {
        Self::over(&FLAT, [all, Counts::default()])
    }

    fn over(grid: &[Cell], sides: [Counts; 2]) -> Fit {
        let ln_weight = |cell: &Cell| {
            let side = |at: usize| {
                f64::from(sides[at].hits) * cell.ln_hit[at] + f64::from(sides[at].misses) * cell.ln_miss[at]
            };
            cell.ln_prior + side(0) + side(1)
        };
        let peak = grid.iter().map(ln_weight).fold(f64::MIN, f64::max);
        let (mut total, mut hot, mut cold) = (0.0, 0.0, 0.0);
        for cell in grid {
            let below_peak = ln_weight(cell) - peak;
            if below_peak > -20.0 {
                let weight = below_peak.exp();
                total += weight;
                hot += weight * cell.rates[0];
                cold += weight * cell.rates[1];
            }
        }
        Fit { ln_likelihood: peak + total.ln(), hot: Forecast::at(hot / total), cold: Forecast::at(cold / total) }
    }
}

/// The fit of "every part of the job is as risky as any other".
pub(crate) struct EvenRisk([f64; HOT_RATES.len()]);

impl EvenRisk {
    pub fn new() -> Self {
        let total: f64 = HOT_RATES.iter().map(|&(_, weight)| weight).sum();
        Self(HOT_RATES.map(|(_, weight)| (weight / total).ln()))
    }

    /// A trial ran this `share` of the job.
    pub fn add(&mut self, share: f64, hit: bool) {
        for (ln_weight, (whole_rate, _)) in self.0.iter_mut().zip(HOT_RATES) {
            let rate = (1.0 - (1.0 - whole_rate).powf(share)).max(1e-6);
            *ln_weight += if hit { rate.ln() } else { (-rate).ln_1p() };
        }
    }

    pub fn ln_likelihood(&self) -> f64 {
        normalise(&mut self.0.clone())
    }
}

/// Fits for one state of the evidence. Most hypotheses share their counts with many others.
pub(crate) struct Fits {
    all: Counts,
    known: HashMap<Counts, Fit>,
}

impl Fits {
    pub fn given(all: Counts) -> Self {
        Self { all, known: HashMap::new() }
    }

    pub fn of(&mut self, hot: Counts) -> Fit {
        *self.known.entry(hot).or_insert_with(|| Fit::split(hot, self.all.without(hot)))
    }
}

/// The log odds that these trials came of one rate and not of another.
pub(crate) fn ln_odds_of_rate(counts: Counts, rate: f64, other: f64) -> f64 {
    let [rate, other] = [rate, other].map(|rate| rate.clamp(1e-4, 0.98));
    f64::from(counts.hits) * (rate / other).ln() + f64::from(counts.misses) * ((1.0 - rate) / (1.0 - other)).ln()
}

/// Whether trials that lack a cause fail about as often as those that have it. `None` while that is open. A no
/// takes `odds_against`.
pub(crate) fn fails_like_the_cause(counts: Counts, [hot, cold]: [f64; 2], odds_against: f64) -> Option<bool> {
    const ODDS_FOR: f64 = 100.0;
    // A second cause has raised the rate of the cold trials, and one stray failure must not stand for such a cause.
    let ln_odds = ln_odds_of_rate(counts, hot, cold.clamp(hot / 20.0, hot / 4.0));
    let is_enough = counts.hits + counts.misses >= 1000;
    (ln_odds >= ODDS_FOR.ln() || ln_odds <= -odds_against.ln() || is_enough).then_some(ln_odds > 0.0)
}

/// Turns log weights into probabilities, and returns the log of their sum.
pub(crate) fn normalise(ln_weights: &mut [f64]) -> f64 {
    let peak = ln_weights.iter().copied().fold(f64::MIN, f64::max);
    ln_weights.iter_mut().for_each(|weight| *weight = (*weight - peak).exp());
    let total: f64 = ln_weights.iter().sum();
    ln_weights.iter_mut().for_each(|weight| *weight /= total);
    peak + total.ln()
}

/// What is expected of a trial. Summed over hypotheses by their probability, it tells how much the trial would teach.
#[derive(Clone, Copy, Debug, Default)]
pub struct Forecast {
    pub hit: f64,
    noise_bits: f64,
}

impl Forecast {
    fn at(rate: f64) -> Self {
        Self { hit: rate, noise_bits: entropy_bits(rate) }
    }

    pub fn plus(self, weight: f64, other: Forecast) -> Self {
        Self { hit: self.hit + weight * other.hit, noise_bits: self.noise_bits + weight * other.noise_bits }
    }

    pub fn information_bits(self) -> f64 {
        (entropy_bits(self.hit) - self.noise_bits).max(0.0)
    }
}

fn entropy_bits(chance: f64) -> f64 {
    let chance = chance.clamp(1e-12, 1.0 - 1e-12);
    -chance * chance.log2() - (1.0 - chance) * (1.0 - chance).log2()
}
