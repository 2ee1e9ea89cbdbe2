//! What a search is told about a trial, and counts of it.

use crate::Rate;
pub use hangdog_model::search::Outcome;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct Tally {
    pub hits: u32,
    pub misses: u32,
    pub others: u32,
    pub slow: u32,
    pub skips: u32,
}

impl Tally {
    pub fn add(&mut self, outcome: Outcome) {
        *match outcome {
            Outcome::Hit => &mut self.hits,
            Outcome::Miss => &mut self.misses,
            Outcome::Other => &mut self.others,
            Outcome::Slow => &mut self.slow,
            Outcome::Skip => &mut self.skips,
        } += 1;
    }

    pub fn decided(self) -> u32 {
        self.hits + self.misses
    }

    pub fn undecided(self) -> u32 {
        self.others + self.slow + self.skips
    }

    pub fn rate(self) -> Rate {
        Rate { failures: self.hits.into(), trials: self.decided().into() }
    }

    /// Never 0 or 1, so that it can be bet on.
    pub(crate) fn smoothed_rate(self) -> f64 {
        (f64::from(self.hits) + 0.5) / (f64::from(self.decided()) + 1.0)
    }

    /// Why more trials of this kind would be wasted, if they would.
    /// `patience` is how many unrelated failures to bear before the first useful trial.
    pub(crate) fn obstacle(self, patience: u32) -> Option<Obstacle> {
        if self.slow >= 5 + 3 * self.misses {
            Some(Obstacle::TooSlow)
        } else if self.skips > 3 * self.decided() {
            Some(Obstacle::Skipped)
        } else if self.others >= patience + 10 * self.decided() {
            Some(Obstacle::FailsOtherwise)
        } else {
            None
        }
    }
}

impl FromIterator<Outcome> for Tally {
    fn from_iter<I: IntoIterator<Item = Outcome>>(outcomes: I) -> Self {
        let mut tally = Self::default();
        outcomes.into_iter().for_each(|outcome| tally.add(outcome));
        tally
    }
}

/// Giving up on an end of the range ends the search, so it takes more than giving up on one suspect.
pub(crate) const PATIENCE_AT_AN_END: u32 = 25;
pub(crate) const PATIENCE_ELSEWHERE: u32 = 8;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Obstacle {
    /// It does not build, or the job declines to test it.
    Skipped,
    /// The timeout is shorter than a healthy run.
    TooSlow,
    /// Nearly every trial ends in a failure that is not the hunted one.
    FailsOtherwise,
}
