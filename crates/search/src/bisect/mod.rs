//! Which commit changed the failure rate? A probe is a commit, and shows the change if it contains the culprit.

mod audit;

pub use audit::Episode;

use crate::cost::{Stage, TrialCost};
use crate::engine::{Problem, Suspect};
use crate::evidence::{Counts, Fit, Fits, Forecast, normalise};
use crate::gate::Expected;
use crate::history::History;
use crate::outcome::{Obstacle, Outcome, PATIENCE_AT_AN_END, PATIENCE_ELSEWHERE, Tally};
use crate::rate::Rate;
use audit::Doubt;
use fastrand::Rng;
pub use hangdog_model::search::Direction;
use std::collections::{BTreeMap, BTreeSet};

const NO_CHANGE_PRIOR: f64 = 0.1;
/// The user may have the good and the bad end the wrong way round.
const MISTAKEN_ENDS_PRIOR: f64 = 0.02;
/// Enough to show a rate under 5% at the good end, once the bad end has not failed at all.
const TRIALS_FOR_MISTAKEN_ENDS: u32 = 59;
/// No more than one such part of the range stays untried after the commit that is named.
const AUDITED_PARTS: usize = 5;
const AUDITED_PARTS_WITHOUT_BUILDS: usize = 16;
const DIRECTIONS: [Direction; 2] = [Direction::Broke, Direction::Fixed];

/// The rate differs between `commit` and each of `parents`, so the change is one of `span`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Change {
    pub direction: Direction,
    pub commit: usize,
    /// The nearest ancestors that can be tested.
    pub parents: Vec<usize>,
    /// The commits between that cannot be tested, oldest first, and then `commit`.
    pub span: Vec<usize>,
}

#[derive(Clone, Copy, Debug, Default)]
struct Belief {
    probability: f64,
    with: Forecast,
    without: Forecast,
}

pub struct Bisect {
    history: History,
    old: usize,
    presumed: Direction,
    tallies: BTreeMap<usize, Tally>,
    unusable: BTreeSet<usize>,
    all: Counts,
    /// For each commit, the trials of the commits that contain it.
    containing: Vec<Counts>,
    /// For each commit and direction.
    beliefs: Vec<[Belief; 2]>,
    no_change: Belief,
    audited_parts: usize,
    doubt: Option<Doubt>,
    /// Commits that were doubted, and proved to be like the one that is named.
    cleared: BTreeSet<usize>,
    episodes: Vec<Episode>,
    /// The answer lies after each of these.
    floors: Vec<usize>,
    /// The commits of episodes that are over.
    set_aside: BTreeSet<usize>,
}

impl Bisect {
    /// The range runs from `old` to the last commit. Commits without parents are where it was cut off:
    /// they can be tested, and are not suspects.
    pub fn new(history: History, old: usize, presumed: Direction) -> Self {
        let mut bisect = Self {
            old,
            presumed,
            tallies: BTreeMap::new(),
            unusable: BTreeSet::new(),
            all: Counts::default(),
            containing: vec![Counts::default(); history.len()],
            beliefs: vec![Default::default(); history.len()],
            no_change: Belief::default(),
            audited_parts: AUDITED_PARTS,
            doubt: None,
            cleared: BTreeSet::new(),
            episodes: Vec::new(),
            floors: Vec::new(),
            set_aside: BTreeSet::new(),
            history,
        };
        bisect.reweigh();
        bisect
    }

    /// Where trying another commit costs no build, the answer is checked on more of them.
    pub fn without_builds(self) -> Self {
        Self { audited_parts: AUDITED_PARTS_WITHOUT_BUILDS, ..self }
    }

    fn count(&mut self, commit: usize, more: Counts) {
        if !self.set_aside.contains(&commit) {
            self.all = self.all.plus(more);
            for run in self.history.contained_in(commit) {
                self.containing[run.clone()].iter_mut().for_each(|counts| *counts = counts.plus(more));
            }
        }
    }

    /// The end said to be bad, and the end said to be good.
    pub fn bad_and_good(&self) -> [usize; 2] {
        let new = self.history.len() - 1;
        if self.presumed == Direction::Broke { [new, self.old] } else { [self.old, new] }
    }

    pub fn tally(&self, commit: usize) -> Tally {
        self.tallies.get(&commit).copied().unwrap_or_default()
    }

    /// That this commit is the one that changed the rate, in either direction.
    pub fn probability(&self, commit: usize) -> f64 {
        self.beliefs[commit].iter().map(|belief| belief.probability).sum()
    }

    /// Over all trials: of the commits that hold the change, and of the rest.
    pub fn support(&self, change: &Change) -> [Rate; 2] {
        self.all.split(self.containing[change.commit])
    }

    pub fn obstacle_at(&self, commit: usize) -> Option<Obstacle> {
        let is_end = self.bad_and_good().contains(&commit);
        self.tally(commit).obstacle(if is_end { PATIENCE_AT_AN_END } else { PATIENCE_ELSEWHERE })
    }

    fn reweigh(&mut self) {
        let is_suspect = |commit: usize| {
            let is_undone = |&floor: &usize| self.history.contains(floor, commit);
            !self.history.parents(commit).is_empty() && !self.floors.iter().any(is_undone)
        };
        let suspects = (0..self.history.len()).filter(|&commit| is_suspect(commit)).count() as f64;
        let ln_priors = DIRECTIONS.map(|direction| {
            let share = if direction == self.presumed {
                1.0 - NO_CHANGE_PRIOR - MISTAKEN_ENDS_PRIOR
            } else {
                MISTAKEN_ENDS_PRIOR
            };
            (share / suspects).ln()
        });
        let mut fits = Fits::given(self.all);
        let mut weights = Vec::with_capacity(2 * self.history.len() + 1);
        let mut previous: Option<(Counts, [Fit; 2])> = None;
        for (commit, &with) in self.containing.iter().enumerate() {
            let [broke, fixed] = match previous {
                Some((counts, both)) if counts == with => both,
                _ => [fits.of(with), fits.of(self.all.without(with))],
            };
            previous = Some((with, [broke, fixed]));
            self.beliefs[commit] = [(broke.hot, broke.cold), (fixed.cold, fixed.hot)].map(|(with, without)| Belief {
                probability: 0.0,
                with,
                without,
            });
            let ln_weights = [ln_priors[0] + broke.ln_likelihood, ln_priors[1] + fixed.ln_likelihood];
            weights.extend(if is_suspect(commit) { ln_weights } else { [f64::NEG_INFINITY; 2] });
        }
        let flat = Fit::flat(self.all);
        weights.push(NO_CHANGE_PRIOR.ln() + flat.ln_likelihood);
        normalise(&mut weights);
        self.no_change = Belief { probability: weights[weights.len() - 1], with: flat.hot, without: flat.hot };
        self.beliefs.iter_mut().flatten().zip(weights).for_each(|(belief, weight)| belief.probability = weight);
    }

    fn change_at(&self, commit: usize, direction: Direction) -> Change {
        let (mut between, mut nearest) = (BTreeSet::new(), BTreeSet::new());
        let mut queue = self.history.parents(commit).to_vec();
        while let Some(ancestor) = queue.pop() {
            if !self.unusable.contains(&ancestor) {
                nearest.insert(ancestor);
            } else if between.insert(ancestor) {
                let further = self.history.parents(ancestor);
                queue.extend(further);
                if further.is_empty() {
                    // A branch forked from before the range, at a commit that cannot be tested.
                    nearest.insert(self.old);
                }
            }
        }
        let is_cleared = |ancestor: usize| {
            self.history.parents(ancestor).is_empty()
                || nearest.iter().any(|&parent| self.history.contains(parent, ancestor))
        };
        let span = between.into_iter().filter(|&ancestor| !is_cleared(ancestor)).chain([commit]).collect();
        Change { direction, commit, parents: nearest.into_iter().collect(), span }
    }

    /// Broken commits come in stretches, so the chance is taken from the nearest tried commit on each side.
    fn chance_usable(&self, commit: usize) -> f64 {
        if self.unusable.is_empty() || self.tallies.contains_key(&commit) {
            return 1.0;
        }
        let neighbours = [self.tallies.range(..commit).next_back(), self.tallies.range(commit..).next()];
        let (mut usable, mut total) = (0.0, 1e-9);
        for (&neighbour, _) in neighbours.into_iter().flatten() {
            let closeness = 1.0 / neighbour.abs_diff(commit) as f64;
            total += closeness;
            usable += if self.unusable.contains(&neighbour) { 0.1 * closeness } else { closeness };
        }
        usable / total
    }
}

impl Problem for Bisect {
    type Probe = usize;
    type Claim = Change;
    const ENDS_DECIDE: bool = true;
    const CONTROL_ODDS: f64 = 1.0;

    fn opening(&self, rare: bool, _: &mut Rng) -> Option<usize> {
        let [bad, good] = self.bad_and_good();
        if rare { (self.tally(good).misses < TRIALS_FOR_MISTAKEN_ENDS).then_some(good) } else { Some(bad) }
    }

    fn observe(&mut self, &commit: &usize, outcome: Outcome, _: f64) {
        self.tallies.entry(commit).or_default().add(outcome);
        if self.obstacle_at(commit).is_some() {
            self.unusable.insert(commit);
        }
        if let Some(hit) = outcome.as_hit() {
            self.doubt.iter_mut().for_each(|doubt| doubt.observe(commit, hit));
            self.count(commit, Counts { hits: hit.into(), misses: (!hit).into() });
            self.reweigh();
        }
    }

    fn obstacle(&self) -> Option<Obstacle> {
        self.bad_and_good().into_iter().find_map(|end| self.obstacle_at(end))
    }

    fn is_usable(&self, commit: &usize) -> bool {
        !self.unusable.contains(commit)
    }

    fn no_change_probability(&self) -> f64 {
        self.no_change.probability
    }

    fn suspects(&self, most: usize) -> Vec<Suspect<Change>> {
        let mut ranked = Vec::with_capacity(2 * self.history.len());
        for commit in (0..self.history.len()).filter(|commit| self.is_usable(commit)) {
            let follows_a_gap = self.history.parents(commit).iter().any(|parent| !self.is_usable(parent));
            let span = follows_a_gap.then(|| self.change_at(commit, self.presumed).span);
            let members = span.as_deref().unwrap_or(std::slice::from_ref(&commit));
            for side in 0..2 {
                let probability: f64 = members.iter().map(|&member| self.beliefs[member][side].probability).sum();
                ranked.push((probability, commit, side));
            }
        }
        crate::keep_best(&mut ranked, most, |&(probability, ..)| probability);
        let suspects =
            ranked.into_iter().filter(|&(probability, ..)| probability > 0.0).map(|(probability, commit, side)| {
                let Belief { with, without, .. } = self.beliefs[commit][side];
                let expected = Expected { subject: with.hit, control: without.hit };
                Suspect { claim: self.change_at(commit, DIRECTIONS[side]), probability, expected }
            });
        suspects.collect()
    }

    fn forecast(&self, &commit: &usize) -> Forecast {
        let mut forecast = Forecast::default().plus(self.no_change.probability, self.no_change.without);
        let mut runs = self.history.contained_in(commit).iter().peekable();
        for (suspect, beliefs) in self.beliefs.iter().enumerate() {
            runs.next_if(|run| run.end == suspect);
            let contained = runs.peek().is_some_and(|run| run.contains(&suspect));
            for belief in beliefs {
                forecast = forecast.plus(belief.probability, if contained { belief.with } else { belief.without });
            }
        }
        forecast
    }

    /// Forecasts every commit at once, from running sums.
    fn explore(&self, _: &mut Rng, cost: &TrialCost, stage: &Stage<usize>) -> usize {
        let mut containing_none = Forecast::default().plus(self.no_change.probability, self.no_change.without);
        // `shifts[n]` is what containing the first n commits adds to the forecast.
        let mut shifts = vec![Forecast::default()];
        for beliefs in &self.beliefs {
            let mut shift = shifts[shifts.len() - 1];
            for belief in beliefs {
                containing_none = containing_none.plus(belief.probability, belief.without);
                shift = shift.plus(belief.probability, belief.with).plus(-belief.probability, belief.without);
            }
            shifts.push(shift);
        }
        let worth = |commit: &usize| {
            let runs = self.history.contained_in(*commit).iter();
            let forecast =
                runs.fold(containing_none, |sum, run| sum.plus(1.0, shifts[run.end]).plus(-1.0, shifts[run.start]));
            cost.worth(forecast, stage.seconds_to(commit)) * self.chance_usable(*commit)
        };
        crate::best_by((0..self.history.len()).filter(|commit| self.is_usable(commit)), worth).unwrap_or(self.old)
    }

    fn controls(&self, change: &Change) -> usize {
        change.parents.len()
    }

    fn arm(&self, change: &Change, arm: usize, _: &mut Rng) -> usize {
        arm.checked_sub(1).map_or(change.commit, |parent| change.parents[parent])
    }

    fn review(&mut self, change: &Change) -> bool {
        self.review_change(change)
    }

    fn loose_end(&self, change: &Change, _: &mut Rng) -> Option<usize> {
        self.next_to_audit(change)
    }

    fn ends(&self, _: &mut Rng) -> [usize; 2] {
        self.bad_and_good()
    }
}
