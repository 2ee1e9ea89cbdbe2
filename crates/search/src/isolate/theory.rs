//! One account of all the failures: a single cause, or two of which either is enough.

use super::{Cause, Config};

const NO_CHANGE_PRIOR: f64 = 0.1;
const TWO_CAUSES_PRIOR: f64 = 0.1;

/// Its causes are sorted. With none, it stands for "no factor matters".
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub(super) struct Theory(Vec<Cause>);

impl Theory {
    /// A cause without conditions adds nothing, and is left out.
    pub fn of(causes: impl IntoIterator<Item = Cause>) -> Theory {
        let mut causes = Vec::from_iter(causes.into_iter().filter(|cause| !cause.0.is_empty()));
        causes.sort();
        causes.dedup();
        Theory(causes)
    }

    pub fn causes(&self) -> &[Cause] {
        &self.0
    }

    pub fn is_no_change(&self) -> bool {
        self.0.is_empty()
    }

    pub fn holds_in(&self, config: &[usize]) -> bool {
        self.is_no_change() || self.0.iter().any(|cause| cause.holds_in(config))
    }

    /// Whether one cause could say the same as these two. Such a pair would lend its odds to a part of that cause.
    pub fn is_one_cause_in_disguise(&self) -> bool {
        let [one, other] = &self.0[..] else { return false };
        let differing = one.0.iter().filter(|condition| other.on(condition.factor) != Some(**condition));
        let has_same_factors = one.0.iter().map(|it| it.factor).eq(other.0.iter().map(|it| it.factor));
        one.implies(other) || other.implies(one) || has_same_factors && differing.count() == 1
    }

    pub fn beside(&self, cause: &Cause) -> Option<&Cause> {
        self.0.iter().find(|other| *other != cause)
    }

    /// The theories in which one cause is a step away, or is gone.
    pub fn neighbours(&self, level_counts: &[usize]) -> Vec<Theory> {
        if self.is_no_change() {
            return Cause::default().neighbours(level_counts).into_iter().map(|near| Theory::of([near])).collect();
        }
        let mut neighbours = Vec::new();
        for cause in &self.0 {
            let other = self.beside(cause);
            let near = cause.neighbours(level_counts).into_iter();
            neighbours.extend(near.map(|near| Theory::of([near].into_iter().chain(other.cloned()))));
            neighbours.extend(other.map(|other| Theory::of([other.clone()])));
        }
        neighbours
    }

    pub fn ln_prior(&self, level_counts: &[usize], failing: Option<&Config>) -> f64 {
        let of = |cause: &Cause| cause.ln_prior(level_counts, failing.is_some_and(|failing| cause.holds_in(failing)));
        match &self.0[..] {
            [] => NO_CHANGE_PRIOR.ln(),
            [only] => of(only),
            both => TWO_CAUSES_PRIOR.ln() + both.iter().map(of).sum::<f64>(),
        }
    }
}
