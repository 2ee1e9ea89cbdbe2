//! How long a job may show no progress: the user's word, or what passing trials have taught.

use hangdog_model::{Certainty, Trial, Verdict};
use serde::{Deserialize, Serialize};
use std::collections::HashMap;

const FIRST_LOOK_SECONDS: f64 = 30.0;
pub const SUSPECTED_SECONDS: f64 = 5.0 * 60.0;
/// Healthy waits for a device or a distant peer have been known to last hours.
const UNSEEN_SECONDS: f64 = 4.0 * 3600.0;
const TIGHTEST_SECONDS: f64 = 2.0;
const MARGIN: f64 = 3.0;
/// A wait for a device that is this many times as long as the trial's others is not one of them.
const DEVICE_MARGIN: f64 = 100.0;
/// A search confirms its first suspected hang by a wait of this many times a healthy trial's, and at least this long.
const SEARCH_MARGIN: f64 = 30.0;
const SEARCH_SECONDS: f64 = 15.0;
/// A job is looked at this often within its own timeout, so that a stall is known before the job ends it.
const LOOKS_PER_OWN_TIMEOUT: f64 = 3.0;
const SHORTEST_LOOK_SECONDS: f64 = 0.5;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Patience {
    explicit_seconds: Option<f64>,
    /// The longest that a passing trial went without a mark of progress.
    longest_gap: Option<f64>,
    longest_stall: f64,
    longest_by_test: HashMap<String, f64>,
    /// A suspected hang has outlasted the long wait, so the next of its kind need not.
    has_outlasted: bool,
    has_outlasted_unseen: bool,
    confirms_sooner: bool,
}

/// Seconds without progress.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Limits {
    /// Before the job is examined. It is `examine`, unless the job has a short timeout of its own.
    pub look: f64,
    /// Before a proven hang is called.
    pub examine: f64,
    pub suspected: f64,
    /// For a suspected hang that waits on a device or a peer that cannot be seen.
    pub unseen: f64,
}

impl Limits {
    pub fn within_own_timeout(self, seconds: Option<f64>) -> Limits {
        let look = seconds.map_or(self.look, |seconds| (seconds / LOOKS_PER_OWN_TIMEOUT).max(SHORTEST_LOOK_SECONDS));
        Limits { look: look.min(self.look), ..self }
    }

    /// For a suspected hang on a device that was not seen to be still. `longest_wait` is the longest that the trial is
    /// known to have come out of.
    pub fn on_device(&self, longest_wait: Option<f64>) -> f64 {
        longest_wait.map_or(self.unseen, |seconds| (DEVICE_MARGIN * seconds).max(self.suspected).min(self.unseen))
    }
}

impl Patience {
    /// For a job that calls its own hangs, and is never to be examined.
    pub const ENDLESS_SECONDS: f64 = u32::MAX as f64;

    pub fn is_endless(&self) -> bool {
        self.explicit_seconds == Some(Patience::ENDLESS_SECONDS)
    }

    /// The user's word, if there is one.
    pub fn given(&self) -> Option<f64> {
        self.explicit_seconds
    }

    pub fn new(explicit_seconds: Option<f64>) -> Patience {
        Patience { explicit_seconds, ..Patience::default() }
    }

    /// For a search, which compares rates and so is not misled for good by one trial.
    pub fn confirm_sooner(&mut self) {
        self.confirms_sooner = true;
    }

    /// The wait that confirms the first suspected hang.
    fn confirming_seconds(&self) -> f64 {
        let healthy = self.longest_gap.filter(|_| self.confirms_sooner);
        healthy.map_or(SUSPECTED_SECONDS, |seconds| (SEARCH_MARGIN * seconds).clamp(SEARCH_SECONDS, SUSPECTED_SECONDS))
    }

    pub fn learn(&mut self, trial: &Trial) {
        if self.explicit_seconds.is_some() {
            return;
        }
        for test in trial.tests.iter().filter(|test| test.verdict == Verdict::Pass) {
            let longest = self.longest_by_test.entry(test.key().to_owned()).or_default();
            *longest = longest.max(test.seconds);
        }
        if trial.disturbed {
            return;
        }
        if trial.verdict == Verdict::Pass {
            self.longest_gap = Some(self.longest_gap.unwrap_or(0.0).max(trial.longest_gap_seconds));
            self.longest_stall = self.longest_stall.max(trial.longest_stall_seconds);
        }
        let suspected = trial.finding.as_ref().filter(|finding| finding.certainty == Some(Certainty::Suspected));
        let waited = suspected.and_then(|finding| finding.stalled_seconds).unwrap_or(0.0);
        self.has_outlasted |= waited >= self.confirming_seconds();
        self.has_outlasted_unseen |= waited >= UNSEEN_SECONDS;
    }

    /// `tests` are those that are running.
    pub fn limits<'a>(&self, tests: impl Iterator<Item = &'a str>) -> Limits {
        if let Some(seconds) = self.explicit_seconds {
            return Limits { look: seconds, examine: seconds, suspected: seconds, unseen: seconds };
        }
        let of_tests: Option<Vec<f64>> = tests.map(|test| self.longest_by_test.get(test).copied()).collect();
        let healthy = of_tests.and_then(|seconds| seconds.into_iter().reduce(f64::max)).or(self.longest_gap);
        let learned = healthy.map(|seconds| (MARGIN * seconds).max(TIGHTEST_SECONDS));
        let wait = |long: f64, has_outlasted: bool| {
            let tight = learned.unwrap_or(long).min(long);
            (if has_outlasted { tight } else { long }).max(MARGIN * self.longest_stall)
        };
        let examine = learned.unwrap_or(FIRST_LOOK_SECONDS).min(FIRST_LOOK_SECONDS).max(MARGIN * self.longest_stall);
        Limits {
            look: examine,
            examine,
            suspected: wait(self.confirming_seconds(), self.has_outlasted),
            unseen: wait(UNSEEN_SECONDS, self.has_outlasted_unseen),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use hangdog_model::{Finding, TestRun};

    fn passed(longest_gap_seconds: f64) -> Trial {
        Trial { longest_gap_seconds, ..Trial::default() }
    }

    fn limits(patience: &Patience, tests: &[&str]) -> (f64, f64, f64) {
        let limits = patience.limits(tests.iter().copied());
        (limits.examine, limits.suspected, limits.unseen)
    }

    #[test]
    fn a_suspected_hang_is_called_early_only_after_one_long_wait() {
        let mut patience = Patience::new(None);
        assert_eq!(limits(&patience, &[]), (30.0, 300.0, 14400.0));
        patience.learn(&passed(1.5));
        assert_eq!(limits(&patience, &[]), (4.5, 300.0, 14400.0));
        let finding =
            Finding { certainty: Some(Certainty::Suspected), stalled_seconds: Some(301.0), ..Finding::default() };
        patience.learn(&Trial { verdict: Verdict::Hang, finding: Some(finding), ..passed(301.0) });
        assert_eq!(limits(&patience, &[]), (4.5, 4.5, 14400.0));
    }

    #[test]
    fn a_search_confirms_a_suspected_hang_once_by_what_a_passing_trial_took() {
        let mut patience = Patience::new(None);
        patience.confirm_sooner();
        assert_eq!(limits(&patience, &[]).1, 300.0);
        patience.learn(&passed(1.0));
        assert_eq!(limits(&patience, &[]), (3.0, 30.0, 14400.0));
        let finding =
            Finding { certainty: Some(Certainty::Suspected), stalled_seconds: Some(31.0), ..Finding::default() };
        patience.learn(&Trial { verdict: Verdict::Hang, finding: Some(finding), ..passed(31.0) });
        assert_eq!(limits(&patience, &[]).1, 3.0);
    }

    #[test]
    fn a_stall_that_ended_well_lengthens_the_wait() {
        let mut patience = Patience::new(None);
        patience.learn(&Trial { longest_stall_seconds: 200.0, ..passed(200.0) });
        assert_eq!(limits(&patience, &[]).1, 600.0);
    }

    #[test]
    fn each_test_has_its_own_patience_and_the_users_word_beats_all() {
        let test = |id: &str, seconds| TestRun { id: id.to_owned(), seconds, ..TestRun::default() };
        let trial = Trial { tests: vec![test("quick", 0.01), test("long", 8.0)], ..passed(8.0) };
        let (mut learned, mut explicit) = (Patience::new(None), Patience::new(Some(7.0)));
        learned.learn(&trial);
        explicit.learn(&trial);
        assert_eq!(
            [&["quick"][..], &["long"], &["quick", "new"]].map(|tests| limits(&learned, tests).0),
            [2.0, 24.0, 24.0]
        );
        assert_eq!(limits(&explicit, &["quick"]), (7.0, 7.0, 7.0));
    }
}
