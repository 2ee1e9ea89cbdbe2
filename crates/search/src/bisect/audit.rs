//! Tests what an answer implies: that every later commit is like the one that it names.
//!
//! A bug can come, be fixed and come back. The commit that brought it first then passes every comparison with its
//! parent, and yet does not explain the failure at the end of the range.

use super::{Bisect, Change, DIRECTIONS, Direction};
use crate::engine::Problem;
use crate::evidence::{Counts, Fit, ln_odds_of_rate};

/// A commit is taken to be like the one that is named at these odds.
const ODDS_TO_AGREE: f64 = 20.0;
/// Where the other commits fail too, a few failures in a row come by chance.
const ODDS_TO_AGREE_OVER_A_BACKGROUND: f64 = 80.0;
const ODDS_TO_DOUBT: f64 = 10.0;
const ODDS_TO_CLEAR: f64 = 40.0;
const ODDS_TO_OVERTURN: f64 = 100.0;
/// The two commits of a doubt take turns of this many trials, since switching may cost a build.
const TURN: u32 = 6;

/// A commit that seems unlike the one that is named. The rate may only have drifted, so both get fresh trials.
#[derive(Clone, Copy, Debug)]
pub(super) struct Doubt {
    commits: [usize; 2],
    counts: [Counts; 2],
}

impl Doubt {
    pub fn observe(&mut self, commit: usize, hit: bool) {
        self.commits.iter().position(|&own| own == commit).into_iter().for_each(|side| self.counts[side].add(hit));
    }

    fn odds_of_a_difference(&self, direction: Direction) -> f64 {
        let [named, doubted] = self.counts;
        let split = if direction == Direction::Broke { Fit::split(named, doubted) } else { Fit::split(doubted, named) };
        (split.ln_likelihood - Fit::flat(named.plus(doubted)).ln_likelihood).exp()
    }

    fn next(&self) -> usize {
        let trials: u32 = self.counts.iter().map(|counts| counts.hits + counts.misses).sum();
        self.commits[usize::from(matches!(trials / TURN % 4, 0 | 3))]
    }
}

/// A change that was confirmed, and that had been undone by a later commit.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Episode {
    pub began: Change,
    pub over_by: usize,
}

impl Bisect {
    /// The odds, by its own trials, that a commit is like the named one and not like that one's parents.
    fn odds_of_likeness(&self, commit: usize, change: &Change) -> f64 {
        let belief = self.beliefs[change.commit][usize::from(change.direction == DIRECTIONS[1])];
        let tally = self.tally(commit);
        ln_odds_of_rate(Counts { hits: tally.hits, misses: tally.misses }, belief.with.hit, belief.without.hit).exp()
    }

    /// The commits that hold the change and can be tested, oldest first.
    fn later_than(&self, change: &Change) -> Vec<usize> {
        let later = change.commit + 1..self.history.len();
        later.filter(|commit| self.is_usable(commit) && self.history.contains(*commit, change.commit)).collect()
    }

    /// The stretches of later commits of which none is known to be like the named one.
    fn unchecked(&self, change: &Change) -> Vec<Vec<usize>> {
        let has_background = self.support(change).iter().all(|rate| rate.failures > 0);
        let enough = if has_background { ODDS_TO_AGREE_OVER_A_BACKGROUND } else { ODDS_TO_AGREE };
        let agrees = |commit: &usize| {
            *commit + 1 == self.history.len()
                || self.cleared.contains(commit)
                || self.tallies.contains_key(commit) && self.odds_of_likeness(*commit, change) >= enough
        };
        self.later_than(change).split(agrees).map(<[usize]>::to_vec).collect()
    }

    /// The most commits in a row in which the change could have been undone without that being seen.
    pub fn longest_unchecked(&self, change: &Change) -> usize {
        self.unchecked(change).iter().map(Vec::len).max().unwrap_or(0)
    }

    pub(super) fn next_to_audit(&self, change: &Change) -> Option<usize> {
        if let Some(doubt) = self.doubt {
            return Some(doubt.next());
        }
        let allowed = self.history.len() / self.audited_parts;
        let stretch = self.unchecked(change).into_iter().rfind(|stretch| stretch.len() > allowed)?;
        // One that has been begun is gone on with, if it cuts off a fair part.
        let middle = &stretch[stretch.len() / 5..stretch.len() - stretch.len() / 5];
        let begun = middle.iter().copied().filter(|commit| self.tallies.contains_key(commit));
        let pieces = (stretch.len() + 1).div_ceil(allowed + 1);
        begun
            .max_by_key(|&commit| self.tally(commit).decided())
            .or(Some(stretch[stretch.len() * (pieces / 2) / pieces]))
    }

    /// Says whether the change still stands.
    pub(super) fn review_change(&mut self, change: &Change) -> bool {
        let [bad, good] = self.bad_and_good().map(|end| self.tally(end).rate());
        let is_last = change.commit + 1 == self.history.len();
        if change.direction != self.presumed && bad.estimate() > good.estimate() && !is_last {
            // The ends are as the user said, so this only ends an episode, and the answer lies after it.
            let before = |&commit: &usize| commit != change.commit && self.history.contains(change.commit, commit);
            let episode = (0..self.history.len()).filter(|&commit| commit != self.old).filter(before).collect();
            self.go_on_after(change.commit, episode);
            return false;
        }
        let is_open = |doubt: &Doubt| doubt.commits[0] == change.commit && self.is_usable(&doubt.commits[1]);
        self.doubt = self.doubt.filter(is_open);
        if let Some(doubt @ Doubt { commits: [_, doubted], .. }) = self.doubt {
            match doubt.odds_of_a_difference(change.direction) {
                ODDS_TO_OVERTURN.. => {
                    self.close_episode(Episode { began: change.clone(), over_by: doubted });
                    return false;
                }
                odds if odds < 1.0 / ODDS_TO_CLEAR => self.cleared.insert(doubted),
                _ => return true,
            };
        }
        let is_unlike = |commit: &usize| {
            self.tallies.contains_key(commit) && self.odds_of_likeness(*commit, change) < 1.0 / ODDS_TO_DOUBT
        };
        let doubted = self.unchecked(change).concat().into_iter().rfind(is_unlike);
        self.doubt = doubted.map(|doubted| Doubt { commits: [change.commit, doubted], counts: Default::default() });
        true
    }

    /// The commits of the episode no longer count, and the search goes on after it.
    fn close_episode(&mut self, episode: Episode) {
        let history = &self.history;
        let is_within = |&commit: &usize| {
            history.contains(commit, episode.began.commit) && !history.contains(commit, episode.over_by)
        };
        self.go_on_after(episode.over_by, (0..history.len()).filter(is_within).collect());
        self.episodes.push(episode);
    }

    fn go_on_after(&mut self, commit: usize, set_aside: Vec<usize>) {
        self.floors.push(commit);
        self.unusable.extend(&set_aside);
        self.set_aside.extend(set_aside);
        (self.doubt, self.all) = Default::default();
        self.containing.fill(Counts::default());
        for (commit, tally) in self.tallies.clone() {
            self.count(commit, Counts { hits: tally.hits, misses: tally.misses });
        }
        self.reweigh();
    }

    pub fn episodes(&self) -> &[Episode] {
        &self.episodes
    }

    /// A commit before the change that fails as often as those after it, which shows an earlier episode of the failure.
    pub fn earlier_failure(&self, change: &Change) -> Option<usize> {
        let as_counts = |commit: usize| Counts { hits: self.tally(commit).hits, misses: self.tally(commit).misses };
        let parents = change.parents.iter().fold(Counts::default(), |sum, &parent| sum.plus(as_counts(parent)));
        let stands_out = |commit: &usize| {
            let own = as_counts(*commit);
            Fit::split(own, parents).ln_likelihood - Fit::flat(own.plus(parents)).ln_likelihood > ODDS_TO_DOUBT.ln()
        };
        let earlier = self.tallies.keys().copied().filter(|&commit| !self.history.contains(commit, change.commit));
        earlier.filter(|_| change.direction == Direction::Broke).find(stands_out)
    }
}
