//! Which items of a list does the failure need? A probe shows it if it holds them all.
//!
//! There are too many sets to list, so they are kept in families that no trial has yet told apart:
//! "the last needed items are these, and the one before them lies in this stretch". A probe is a few
//! chosen items after a prefix of the list, which splits a family into few pieces. In effect the needed
//! items are bisected one by one from the end, and every earlier finding stays open to doubt.

use crate::cost::{Stage, TrialCost};
use crate::engine::{Problem, Suspect};
use crate::evidence::{Counts, EvenRisk, Fit, Fits, Forecast, fails_like_the_cause, normalise};
use crate::gate::Expected;
use crate::outcome::{Obstacle, Outcome, PATIENCE_AT_AN_END, Tally};
use crate::rate::Rate;
use fastrand::Rng;
pub use hangdog_model::search::Sublist;
use std::collections::{BTreeMap, BTreeSet};
use std::rc::Rc;

const MOST_FAMILIES: usize = 800;
const TRIALS_BETWEEN_RESCUES: usize = 10;
const LEAST_PROBABILITY: f64 = 1e-14;
const FAMILIES_CONSULTED: usize = 150;
const FAMILIES_SAMPLED: usize = 12;
/// The whole list is taken to be cured without an item at these odds.
const ODDS_TO_CLEAR: f64 = 15.0;

/// The sets whose last items are `last`, and whose other items need a prefix of `shortest..=longest` to hold them.
#[derive(Clone, Debug)]
struct Family {
    /// Latest first.
    last: Rc<[usize]>,
    shortest: usize,
    longest: usize,
    hot: Counts,
    fit: Fit,
    ln_prior: f64,
    probability: f64,
}

impl Family {
    fn is_the_empty_set(&self) -> bool {
        self.last.is_empty() && self.longest == 0
    }

    /// `set` is latest first.
    fn includes(&self, set: &[usize]) -> bool {
        let others = set.strip_prefix(&*self.last);
        others.is_some_and(|others| (self.shortest..=self.longest).contains(&others.first().map_or(0, |item| item + 1)))
    }
}

pub struct Shrink {
    items: usize,
    may_be_empty: bool,
    /// The likeliest first.
    families: Vec<Family>,
    /// Pieces of a family that are less likely than this are dropped.
    floor: f64,
    observations: Vec<(Sublist, bool)>,
    all: Counts,
    /// How well the families, together, explain the trials.
    ln_likelihood: f64,
    even_risk: EvenRisk,
    whole: Tally,
    shortest_hit: Option<Sublist>,
    /// For each item of an answer, the trials of the whole list without it. They fail if there is a second cause.
    left_out: BTreeMap<usize, Counts>,
    is_checking: bool,
}

impl Shrink {
    /// Many commands read an empty list as "everything", so one is tried only if it `may_be_empty`.
    pub fn new(items: usize, may_be_empty: bool) -> Self {
        let mut shrink = Self {
            items,
            may_be_empty,
            families: Vec::new(),
            floor: LEAST_PROBABILITY,
            observations: Vec::new(),
            all: Counts::default(),
            ln_likelihood: 0.0,
            even_risk: EvenRisk::new(),
            whole: Tally::default(),
            shortest_hit: None,
            left_out: BTreeMap::new(),
            is_checking: false,
        };
        if !shrink.is_already_minimal() || items == 0 {
            shrink.families.push(shrink.family(Rc::from([]), 0, 0, Counts::default()));
        }
        if items > 0 {
            shrink.families.push(shrink.family(Rc::from([]), 1, items, Counts::default()));
        }
        shrink.reweigh();
        shrink
    }

    /// The trials of the whole list.
    pub fn whole(&self) -> Tally {
        self.whole
    }

    /// Over all trials: of the lists that hold these items, and of the rest.
    pub fn support(&self, needed: &[usize]) -> [Rate; 2] {
        let mut hot = Counts::default();
        let holding = self.observations.iter().filter(|(list, _)| needed.iter().all(|&item| list.contains(item)));
        holding.for_each(|&(_, hit)| hot.add(hit));
        self.all.split(hot)
    }

    pub fn shortest_hit(&self) -> Option<&Sublist> {
        self.shortest_hit.as_ref()
    }

    fn still_fails_without(&self, item: usize, needed: &[usize]) -> Option<bool> {
        let rates = self.support(needed).map(|rate| rate.estimate());
        self.left_out.get(&item).map_or(Some(false), |&counts| fails_like_the_cause(counts, rates, ODDS_TO_CLEAR))
    }

    /// Those of an answer's items without which the whole list still fails.
    pub fn replaceable(&self, needed: &[usize]) -> Vec<usize> {
        needed.iter().copied().filter(|&item| self.still_fails_without(item, needed) == Some(true)).collect()
    }

    /// A short list that very probably holds all that is needed.
    pub fn shortest_sure(&self) -> Sublist {
        let (mut prefix, mut extra, mut covered) = (0, BTreeSet::new(), 0.0);
        for family in &self.families {
            if covered < 0.95 {
                covered += family.probability;
                prefix = prefix.max(family.longest);
                extra.extend(family.last.iter());
            }
        }
        Sublist::new(prefix.max(usize::from(extra.is_empty() && !self.may_be_empty)), extra)
    }

    /// The items likeliest to be needed, each with its probability.
    pub fn likely_items(&self, most: usize) -> Vec<(usize, f64)> {
        let mut chances = BTreeMap::new();
        for family in self.families.iter().take(FAMILIES_CONSULTED) {
            family.last.iter().for_each(|&item| *chances.entry(item).or_insert(0.0) += family.probability);
            let stretch = family.shortest.max(1)..=family.longest;
            for prefix in stretch.rev().take(most) {
                let share = self.share_within(family, prefix) - self.share_within(family, prefix - 1);
                *chances.entry(prefix - 1).or_insert(0.0) += family.probability * share;
            }
        }
        let mut ranked: Vec<_> = chances.into_iter().collect();
        crate::keep_best(&mut ranked, most, |&(_, chance)| chance);
        ranked
    }

    /// Whether the length of a list tells far better than its content how often it fails.
    pub fn follows_length(&self) -> bool {
        self.even_risk.ln_likelihood() - self.ln_likelihood > 1e5f64.ln()
    }

    fn is_already_minimal(&self) -> bool {
        self.items <= usize::from(!self.may_be_empty)
    }

    /// The log prior of "past `prefix`, just these `needed` items are needed". Each item is needed with one
    /// unknown, beta-distributed chance: about three are expected, and the more are found the more are expected.
    fn ln_prior_past(&self, needed: usize, prefix: usize) -> f64 {
        let (yes, no) = (2.0 + needed as f64, 0.7 * self.items as f64 + 1.0 + (self.items - prefix - needed) as f64);
        libm::lgamma(yes) + libm::lgamma(no) - libm::lgamma(yes + no)
    }

    fn family(&self, last: Rc<[usize]>, shortest: usize, longest: usize, hot: Counts) -> Family {
        if shortest == longest && shortest > 0 {
            let item = shortest - 1;
            return self.family(last.iter().copied().chain([item]).collect(), 0, item, hot);
        }
        let mut ln_prior = self.ln_prior_past(last.len(), longest);
        if shortest > 0 {
            ln_prior += (-(self.ln_prior_past(last.len(), shortest - 1) - ln_prior).exp_m1()).ln();
        }
        Family { last, shortest, longest, hot, fit: Fit::default(), ln_prior, probability: 0.0 }
    }

    /// The share of a family whose other items all lie within `prefix`.
    fn share_within(&self, family: &Family, prefix: usize) -> f64 {
        if prefix >= family.longest {
            return 1.0;
        } else if prefix < family.shortest {
            return 0.0;
        }
        let up_to = |prefix| (self.ln_prior_past(family.last.len(), prefix) - family.ln_prior).exp();
        up_to(prefix) - family.shortest.checked_sub(1).map_or(0.0, up_to)
    }

    /// Cuts each family into the pieces that `list` holds and the pieces that it does not.
    fn split_by(&mut self, list: &Sublist, hit: bool) {
        let mut uncut = std::mem::take(&mut self.families);
        uncut.reverse();
        while let Some(mut family) = uncut.pop() {
            if !family.last.iter().all(|&item| list.contains(item)) {
                self.families.push(family);
                continue;
            }
            if family.longest <= list.prefix {
                family.hot.add(hit);
                self.families.push(family);
                continue;
            }
            let piece = |shortest: usize, longest: usize| {
                let mut piece =
                    (shortest <= longest).then(|| self.family(family.last.clone(), shortest, longest, family.hot))?;
                piece.probability = family.probability * (piece.ln_prior - family.ln_prior).exp();
                (piece.probability >= self.floor).then_some(piece)
            };
            uncut.extend(piece(family.shortest, list.prefix));
            let mut from = family.shortest.max(list.prefix + 1);
            let mut cold = Vec::new();
            for prefix in list.extra.iter().map(|item| item + 1) {
                if (from..=family.longest).contains(&prefix) {
                    cold.extend(piece(from, prefix - 1));
                    uncut.extend(piece(prefix, prefix));
                    from = prefix + 1;
                }
            }
            cold.extend(piece(from, family.longest));
            self.families.extend(cold);
        }
    }

    /// Brings back the sets next to the leader that were dropped when they looked unlikely: the leader
    /// with an item fewer, an item more, or one exchanged for an item beside it.
    fn rescue_neighbours(&mut self) {
        let leaders = self.families.iter().filter(|family| family.shortest == 0 && !family.last.is_empty());
        let Some(leader) = crate::best_by(leaders, |family| family.probability).map(|family| family.last.clone())
        else {
            return;
        };
        // The trials that lacked at most one of the leader's items, each with that item.
        let near: Vec<_> = (self.observations.iter())
            .filter_map(|(list, hit)| {
                let mut lacking = leader.iter().copied().filter(|&item| !list.contains(item));
                let first = lacking.next();
                lacking.next().is_none().then_some((first, list, *hit))
            })
            .collect();
        let telling = near.iter().filter(|&&(_, _, hit)| hit).map(|(_, list, _)| list);
        let more: BTreeSet<usize> =
            telling.flat_map(|list| list.extra.iter().copied().chain(list.prefix.checked_sub(1))).collect();
        let exchanges = leader
            .iter()
            .flat_map(|&item| [None, item.checked_sub(1), Some(item + 1)].map(|added| (Some(item), added)));
        for (removed, added) in exchanges.chain(more.into_iter().map(|item| (None, Some(item)))) {
            if added.is_some_and(|item| item >= self.items || leader.contains(&item)) {
                continue;
            }
            let mut set: Vec<usize> =
                leader.iter().copied().filter(|&item| Some(item) != removed).chain(added).collect();
            set.sort_by(|a, b| b.cmp(a));
            if !self.families.iter().any(|family| family.includes(&set)) {
                let mut hot = Counts::default();
                for &(lacking, list, hit) in &near {
                    if (lacking.is_none() || lacking == removed) && added.is_none_or(|item| list.contains(item)) {
                        hot.add(hit);
                    }
                }
                self.families.push(self.family(set.into(), 0, 0, hot));
            }
        }
    }

    fn reweigh(&mut self) {
        let mut fits = Fits::given(self.all);
        for family in &mut self.families {
            family.fit = if family.is_the_empty_set() { Fit::flat(self.all) } else { fits.of(family.hot) };
        }
        let mut weights: Vec<f64> =
            self.families.iter().map(|family| family.ln_prior + family.fit.ln_likelihood).collect();
        self.ln_likelihood = normalise(&mut weights) - self.ln_prior_past(0, self.items);
        self.families.iter_mut().zip(weights).for_each(|(family, weight)| family.probability = weight);
        crate::keep_best(&mut self.families, MOST_FAMILIES, |family| family.probability);
        let crowded_out = self.families.get(MOST_FAMILIES - 1).map_or(0.0, |last| last.probability);
        self.floor = crowded_out.clamp(LEAST_PROBABILITY, 1e-6);
    }

    /// The lists that bear on a family: all of it, cuts through its stretch, and each without one of its last items.
    fn lists_around(&self, family: &Family, rng: &mut Rng) -> Vec<Sublist> {
        let Family { ref last, shortest, longest, .. } = *family;
        let middle = shortest.midpoint(longest);
        let cuts =
            [longest, shortest.saturating_sub(1), middle, middle.midpoint(longest), rng.usize(shortest..=longest)];
        let mut lists: Vec<_> = cuts.into_iter().map(|prefix| Sublist::new(prefix, last.iter().copied())).collect();
        for left_out in [last.last(), rng.choice(last.iter())].into_iter().flatten() {
            lists.push(Sublist::new(longest, last.iter().copied().filter(|item| item != left_out)));
        }
        lists
    }

    /// Stands in for the empty list where that may not be run.
    fn least_list(&self, without: Option<usize>, rng: &mut Rng) -> Sublist {
        let others = (0..self.items).filter(|&item| !self.may_be_empty && Some(item) != without);
        Sublist::new(0, rng.choice(others.collect::<Vec<_>>()))
    }
}

impl Problem for Shrink {
    type Probe = Sublist;
    /// In the order of the list.
    type Claim = Vec<usize>;

    fn opening(&self, rare: bool, _: &mut Rng) -> Option<Sublist> {
        (!rare).then(|| Sublist::new(self.items, []))
    }

    /// A list that breaks in another way is no reproducer, so what it lacks is needed.
    fn interpret(outcome: Outcome) -> Outcome {
        if outcome == Outcome::Hit { Outcome::Hit } else { Outcome::Miss }
    }

    fn observe(&mut self, list: &Sublist, outcome: Outcome, _: f64) {
        if list.len() == self.items {
            self.whole.add(outcome);
        }
        let Some(hit) = outcome.as_hit() else { return };
        if list.len() + 1 == self.items
            && let Some(counts) = self.left_out.get_mut(&list.prefix).filter(|_| !list.contains(list.prefix))
        {
            counts.add(hit);
            // While the answer is being checked, a second cause must not count against the first.
            // Nor may a list with that many single items be split by, which would make no end of families.
            if self.is_checking || list.extra.len() > self.left_out.len() + 1 {
                return;
            }
        }
        self.is_checking = false;
        if hit && self.shortest_hit.as_ref().is_none_or(|shortest| list.len() < shortest.len()) {
            self.shortest_hit = Some(list.clone());
        }
        self.all.add(hit);
        self.even_risk.add(list.len() as f64 / self.items.max(1) as f64, hit);
        self.observations.push((list.clone(), hit));
        self.split_by(list, hit);
        if self.observations.len().is_multiple_of(TRIALS_BETWEEN_RESCUES) {
            self.rescue_neighbours();
        }
        self.reweigh();
    }

    fn obstacle(&self) -> Option<Obstacle> {
        self.whole.obstacle(PATIENCE_AT_AN_END)
    }

    fn fits_badly(&self) -> bool {
        self.follows_length()
    }

    fn is_usable(&self, _: &Sublist) -> bool {
        true
    }

    fn no_change_probability(&self) -> f64 {
        let empty = self.families.iter().find(|family| family.is_the_empty_set() && !self.is_already_minimal());
        empty.map_or(0.0, |family| family.probability)
    }

    fn suspects(&self, most: usize) -> Vec<Suspect<Vec<usize>>> {
        let may_be_complete = |family: &&Family| family.shortest == 0 && (!family.last.is_empty() || self.items == 0);
        let mut suspects: Vec<_> = (self.families.iter().filter(may_be_complete).take(4 * most))
            .map(|family| Suspect {
                claim: family.last.iter().rev().copied().collect(),
                probability: family.probability * self.share_within(family, 0),
                expected: Expected { subject: family.fit.hot.hit, control: family.fit.cold.hit },
            })
            .collect();
        crate::keep_best(&mut suspects, most, |suspect| suspect.probability);
        suspects
    }

    fn forecast(&self, list: &Sublist) -> Forecast {
        let consulted = &self.families[..self.families.len().min(FAMILIES_CONSULTED)];
        let total: f64 = consulted.iter().map(|family| family.probability).sum();
        consulted.iter().fold(Forecast::default(), |sum, family| {
            let holds_last = family.last.iter().all(|&item| list.contains(item));
            let hot = if holds_last { self.share_within(family, list.prefix) } else { 0.0 };
            let weight = family.probability / total;
            sum.plus(weight * hot, family.fit.hot).plus(weight * (1.0 - hot), family.fit.cold)
        })
    }

    fn explore(&self, rng: &mut Rng, cost: &TrialCost, _: &Stage<Sublist>) -> Sublist {
        let mut lists = vec![self.least_list(None, rng), Sublist::new(self.items, [])];
        // Evenly spaced through the probability, and the runners-up, which decide the end game.
        let (mut passed, mut next) = (0.0, rng.f64() / FAMILIES_SAMPLED as f64);
        for (rank, family) in self.families.iter().enumerate() {
            passed += family.probability;
            if passed > next || rank < 4 {
                for list in self.lists_around(family, rng) {
                    if (self.may_be_empty || !list.is_empty()) && !lists.contains(&list) {
                        lists.push(list);
                    }
                }
            }
            while passed > next {
                next += 1.0 / FAMILIES_SAMPLED as f64;
            }
        }
        crate::best_by(lists, |list| cost.worth(self.forecast(list), 0.0)).unwrap_or_default()
    }

    fn controls(&self, needed: &Vec<usize>) -> usize {
        if self.is_already_minimal() { 0 } else { needed.len() }
    }

    fn arm(&self, needed: &Vec<usize>, arm: usize, rng: &mut Rng) -> Sublist {
        let left_out = arm.checked_sub(1).map(|at| needed[at]);
        let list = Sublist::new(0, needed.iter().copied().filter(|&item| Some(item) != left_out));
        if list.is_empty() { self.least_list(left_out, rng) } else { list }
    }

    fn review(&mut self, needed: &Vec<usize>) -> bool {
        // With no other item, the confirmation has run these lists.
        for &item in needed.iter().filter(|_| needed.len() < self.items) {
            self.left_out.entry(item).or_default();
        }
        self.is_checking = true;
        true
    }

    fn loose_end(&self, needed: &Vec<usize>, _: &mut Rng) -> Option<Sublist> {
        let &item = needed.iter().find(|&&item| self.still_fails_without(item, needed).is_none())?;
        Some(Sublist::new(item, item + 1..self.items))
    }

    fn ends(&self, rng: &mut Rng) -> [Sublist; 2] {
        [Sublist::new(self.items, []), self.least_list(None, rng)]
    }
}
