//! A combination of factor levels that is said to trigger the failure.

/// The level of each factor.
pub type Config = Vec<usize>;

pub const MOST_FACTORS: usize = 32;
pub const MOST_LEVELS: usize = u64::BITS as usize;

/// One factor is at any of some levels, and not all of them.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Condition {
    pub factor: usize,
    levels: u64,
}

impl Condition {
    pub(super) fn at(factor: usize, level: usize) -> Self {
        Self { factor, levels: 1 << level }
    }

    pub fn allows(self, level: usize) -> bool {
        self.levels >> level & 1 == 1
    }

    pub fn levels(self) -> impl Iterator<Item = usize> {
        (0..(u64::BITS - self.levels.leading_zeros()) as usize).filter(move |&level| self.allows(level))
    }
}

/// All of its conditions hold. They are in the order of the factors.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Cause(pub Vec<Condition>);

impl Cause {
    pub fn holds_in(&self, config: &[usize]) -> bool {
        self.0.iter().all(|condition| condition.allows(config[condition.factor]))
    }

    pub fn on(&self, factor: usize) -> Option<Condition> {
        self.0.iter().copied().find(|condition| condition.factor == factor)
    }

    pub(super) fn implies(&self, other: &Cause) -> bool {
        other.0.iter().all(|wide| self.on(wide.factor).is_some_and(|own| own.levels & !wide.levels == 0))
    }

    pub(super) fn without(&self, factor: usize) -> Cause {
        Cause(self.0.iter().copied().filter(|condition| condition.factor != factor).collect())
    }

    pub(super) fn with(&self, condition: Condition) -> Cause {
        let mut cause = self.without(condition.factor);
        cause.0.push(condition);
        cause.0.sort();
        cause
    }

    /// The causes one step away: a factor fewer, a factor more, or a level more or fewer of one factor.
    pub(super) fn neighbours(&self, level_counts: &[usize]) -> Vec<Cause> {
        let mut neighbours = Vec::new();
        for (factor, &count) in level_counts.iter().enumerate() {
            let every_level = u64::MAX >> (MOST_LEVELS - count);
            let masks: Vec<u64> = match self.on(factor) {
                Some(condition) => {
                    neighbours.push(self.without(factor));
                    (0..count).flat_map(|level| [condition.levels ^ 1 << level, 1 << level]).collect()
                }
                None => (0..count).flat_map(|level| [1 << level, every_level ^ 1 << level]).collect(),
            };
            let proper = masks.into_iter().filter(|&levels| levels != 0 && levels != every_level);
            neighbours.extend(proper.map(|levels| self.with(Condition { factor, levels })));
        }
        neighbours
    }

    /// Few factors are likelier than many, and one level of a factor than several.
    /// With a configuration `known` to fail, one level of each condition is given.
    pub(super) fn ln_prior(&self, level_counts: &[usize], known: bool) -> f64 {
        const SEVERAL_LEVELS: f64 = 0.1;
        let size = self.0.len();
        let by_size = if size == 1 { 0.2 } else { 0.42 * 0.4f64.powi(size as i32 - 2) };
        let conditions = self.0.iter().map(|condition| {
            let (count, allowed) = (level_counts[condition.factor], condition.levels.count_ones() as usize);
            let by_width = match (count, allowed) {
                (2, _) => 1.0,
                (_, 1) => 1.0 - SEVERAL_LEVELS,
                _ => SEVERAL_LEVELS / (count - 2) as f64,
            };
            by_width.ln() - ln_choose(count - usize::from(known), allowed - usize::from(known))
        });
        by_size.ln() - ln_choose(level_counts.len(), size) + conditions.sum::<f64>()
    }
}

fn ln_choose(from: usize, chosen: usize) -> f64 {
    (0..chosen).map(|taken| ((from - taken) as f64 / (taken + 1) as f64).ln()).sum()
}
