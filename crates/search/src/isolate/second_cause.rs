//! Tests what a cause implies: that the job does not fail without it.

use super::{Cause, Config, Isolate, with_level};
use crate::evidence::{Counts, fails_like_the_cause};
use crate::outcome::{Outcome, PATIENCE_ELSEWHERE, Tally};

/// Over a high background, following up every stray failure would cost more than the search.
const MOST_STRAYS_FOLLOWED: usize = 4;
/// A configuration is taken to be free of the failure at these odds, and at higher ones where the cause leaves many
/// failures unexplained.
const ODDS_TO_CLEAR: f64 = 6.0;
const ODDS_TO_CLEAR_AMONG_STRAYS: f64 = 300.0;
const MANY_STRAYS: u64 = 8;

impl Isolate {
    /// Whether it fails as often as where the cause holds. `None` while that is open.
    fn fails_as_often(&self, tally: Tally, cause: &Cause) -> Option<bool> {
        let [within, outside] = self.support(cause);
        let odds = if outside.failures >= MANY_STRAYS { ODDS_TO_CLEAR_AMONG_STRAYS } else { ODDS_TO_CLEAR };
        let counts = Counts { hits: tally.hits, misses: tally.misses };
        fails_like_the_cause(counts, [within.estimate(), outside.estimate()], odds)
            .or((tally.undecided() >= PATIENCE_ELSEWHERE).then_some(false))
    }

    /// The configurations that have failed although the cause does not hold in them.
    fn strays(&self, cause: &Cause) -> Vec<&Config> {
        let hits =
            self.observations.iter().filter(|seen| seen.outcome == Outcome::Hit && !cause.holds_in(&seen.config));
        let mut strays: Vec<&Config> = Vec::new();
        for seen in hits {
            strays.extend(Some(&seen.config).filter(|config| !strays.contains(config)));
        }
        strays
    }

    /// The failure that brought it to notice does not count.
    fn fails_again(&self, config: &Config, cause: &Cause) -> Option<bool> {
        let since = self.observations.iter().filter(|seen| seen.config == *config).map(|seen| seen.outcome);
        self.fails_as_often(since.skip_while(|&outcome| outcome != Outcome::Hit).skip(1).collect(), cause)
    }

    /// A configuration that is shown to fail for some other reason than this cause.
    pub fn second_cause(&self, cause: &Cause) -> Option<&Config> {
        self.strays(cause).into_iter().find(|config| self.fails_again(config, cause) == Some(true))
    }

    /// The trials of the failing configuration with this factor alone at a level that breaks the cause.
    fn without_only(&self, factor: usize, failing: &Config, cause: &Cause) -> Tally {
        self.tally_where(|config| !cause.holds_in(config) && with_level(config, factor, failing[factor]) == *failing)
    }

    /// Whether changing this factor alone is shown to cure the failing configuration. It does not if a second cause
    /// holds there too.
    pub(super) fn is_cured_by(&self, factor: usize, failing: &Config, cause: &Cause) -> bool {
        self.fails_as_often(self.without_only(factor, failing, cause), cause) == Some(false)
    }

    /// Whether some cause may well hold in a configuration.
    pub(super) fn may_still_fail(&self, config: &Config) -> bool {
        const MOST_RISK: f64 = 0.2;
        let holding = self.pool.iter().filter(|candidate| candidate.theory.holds_in(config));
        holding.map(|candidate| candidate.probability).sum::<f64>() > MOST_RISK
    }

    pub(super) fn untried_cure(&self, cause: &Cause) -> Option<Config> {
        let failing = self.failing_within(cause);
        cause.0.iter().find_map(|&condition| {
            let factor = condition.factor;
            self.fails_as_often(self.without_only(factor, &failing, cause), cause).is_none().then_some(())?;
            let rest = cause.without(factor);
            let trials = |&level: &usize| {
                let tally = self.tally_where(|config| config[factor] == level && rest.holds_in(config));
                tally.decided() + 4 * tally.undecided()
            };
            Some(with_level(&failing, factor, self.escapes(cause, condition).into_iter().min_by_key(trials)?))
        })
    }

    pub(super) fn unexplained_failure(&self, cause: &Cause) -> Option<Config> {
        let strays = self.strays(cause).into_iter().take(MOST_STRAYS_FOLLOWED);
        let mut open = strays.filter(|config| self.fails_again(config, cause).is_none());
        open.next().filter(|_| self.second_cause(cause).is_none()).cloned()
    }
}
