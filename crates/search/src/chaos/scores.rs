//! How each recipe has fared, by the kind of failure.

use super::sides::{Inquiry, inquire};
use crate::{Rate, best_by};
use hangdog_model::chaos::{ChaosRole, Race};
use hangdog_model::recipe::{Place, Recipe, Sites};
use hangdog_model::{Frame, Signature, Trial, Verdict};
use std::collections::BTreeMap;

/// Later ones are not scored, which bounds the memory of an endless run.
const MOST_RECIPES: usize = 50_000;
/// How many trials the signature's usual luck is worth, beside a recipe's own.
const PRIOR_TRIALS: f64 = 2.0;
const CHEAP_STALL_SECONDS: f64 = 0.1;

#[derive(Clone, Debug, Default)]
struct Counts {
    trials: u64,
    failures: BTreeMap<Signature, u64>,
    slow: u64,
    /// Of a hold, as its first trial that had any gave them.
    passed: Vec<Place>,
    followed: Vec<Place>,
}

impl Counts {
    fn add(&mut self, signature: Option<&Signature>) {
        self.trials += 1;
        if let Some(signature) = signature {
            *self.failures.entry(signature.clone()).or_default() += 1;
        }
    }

    fn rate(&self, signature: &Signature) -> Rate {
        Rate { failures: self.failures.get(signature).copied().unwrap_or(0), trials: self.trials }
    }
}

/// A recipe under which a failure has been seen.
#[derive(Clone, Debug)]
pub struct Lead {
    pub recipe: Recipe,
    pub signature: Signature,
    pub rate: Rate,
    /// What the next trial is expected to give, and the standard deviation of that.
    pub mean: f64,
    pub doubt: f64,
}

impl Lead {
    /// Scores a lead: its mean plus so many standard deviations. A further move must earn its place, or it would be
    /// thought a cause, and so must a longer stall, which every trial pays for, and so must one that draws its
    /// places by lot.
    pub fn worth(&self, doubts: f64) -> f64 {
        let for_moves =
            if self.recipe.can_be_seen() { 0.5 } else { 0.8f64.powi(self.recipe.0.len().max(1) as i32 - 1) };
        let for_length = (self.recipe.longest_stall().as_secs_f64() / CHEAP_STALL_SECONDS).max(1.0).powf(-0.06);
        let for_luck = if super::is_a_lottery(&self.recipe) { 0.85 } else { 1.0 };
        (self.mean + doubts * self.doubt) * for_moves * for_length * for_luck
    }
}

#[derive(Clone, Debug, Default)]
pub struct Scores {
    all: BTreeMap<Recipe, Counts>,
    /// The recipes that have failed.
    leads: Vec<Recipe>,
    /// The trials that came after a recipe was settled on.
    measured: BTreeMap<Recipe, Counts>,
    /// By place.
    pub(super) stacks: BTreeMap<String, Vec<Frame>>,
    /// The one that a search has settled on.
    pub held: Option<Recipe>,
    pub sites: Sites,
    pub trials: u64,
    pub stalls: u64,
    pub records_mpi: bool,
    pub artefacts: u64,
    /// The longest that a passing trial has run, stalls aside.
    pub healthy_seconds: Option<f64>,
}

impl Scores {
    /// Gives the trial's recipe.
    pub fn add(&mut self, trial: &Trial) -> Option<Recipe> {
        let run = trial.chaos.as_ref()?;
        let recipe: Recipe = run.recipe.parse().ok()?;
        self.trials += 1;
        self.stalls = self.stalls.saturating_add(run.stall_count);
        self.records_mpi |= run.records_mpi;
        self.sites.extend(run.sites.clone());
        self.artefacts += u64::from(run.artefact.is_some());
        if trial.verdict == Verdict::Pass {
            self.healthy_seconds = Some(self.healthy_seconds.unwrap_or(0.0).max(trial.seconds - run.stalled_seconds));
        }
        if run.role == ChaosRole::Hold {
            self.held = Some(recipe.clone());
            return Some(recipe);
        }
        let is_failure = trial.verdict.is_failure() && run.artefact.is_none();
        let signature = trial.finding.as_ref().filter(|_| is_failure).map(|finding| &finding.signature);
        if run.role == ChaosRole::Measure {
            self.measured.entry(recipe.clone()).or_default().add(signature);
        }
        self.stacks.extend(run.sides.iter().map(|side| (side.place.clone(), side.stack.clone())));
        if self.all.len() < MOST_RECIPES || self.all.contains_key(&recipe) {
            let counts = self.all.entry(recipe.clone()).or_default();
            self.leads.extend((signature.is_some() && counts.failures.is_empty()).then(|| recipe.clone()));
            counts.add(signature);
            counts.slow += u64::from(trial.verdict == Verdict::Slow);
            for (known, new) in [(&mut counts.passed, &run.passed), (&mut counts.followed, &run.followed)] {
                if known.is_empty() {
                    known.extend(new.iter().flat_map(|place| place.parse()));
                }
            }
        }
        Some(recipe)
    }

    pub fn has_scored(&self) -> bool {
        !self.all.is_empty()
    }

    pub fn recipes_tried(&self) -> u64 {
        self.all.keys().filter(|recipe| !recipe.is_plain()).count() as u64
    }

    pub fn tries(&self, recipe: &Recipe) -> u64 {
        self.all.get(recipe).map_or(0, |counts| counts.trials)
    }

    pub fn rate(&self, recipe: &Recipe, signature: &Signature) -> Rate {
        self.all.get(recipe).map(|counts| counts.rate(signature)).unwrap_or_default()
    }

    pub(super) fn rate_of_any_failure(&self, recipe: &Recipe) -> Rate {
        let rate = |counts: &Counts| Rate { failures: counts.failures.values().sum(), trials: counts.trials };
        self.all.get(recipe).map(rate).unwrap_or_default()
    }

    pub(super) fn passed(&self, recipe: &Recipe) -> &[Place] {
        self.all.get(recipe).map_or(&[], |counts| &counts.passed)
    }

    pub(super) fn followed(&self, recipe: &Recipe) -> &[Place] {
        self.all.get(recipe).map_or(&[], |counts| &counts.followed)
    }

    pub fn race(&self, signature: &Signature) -> Option<Race> {
        if let Inquiry::Named(race) = inquire(self, signature)? { Some(*race) } else { None }
    }

    /// How many trials only chaos has made slow, and the recipe of most of them.
    pub fn slowed(&self) -> Option<(u64, &Recipe)> {
        let alone = self.all.get(&Recipe::default());
        alone.is_none_or(|counts| counts.slow == 0).then_some(())?;
        let slow = || self.all.iter().filter(|(_, counts)| counts.slow > 0);
        let (recipe, _) = best_by(slow(), |(_, counts)| counts.slow as f64)?;
        Some((slow().map(|(_, counts)| counts.slow).sum(), recipe))
    }

    /// A recipe's commonest failure since it was settled on, and that failure's rate.
    pub fn fresh(&self, recipe: &Recipe) -> (Option<&Signature>, Rate) {
        let Some(counts) = self.measured.get(recipe) else { return Default::default() };
        let signature = best_by(&counts.failures, |(_, count)| **count as f64).map(|(signature, _)| signature);
        let no_failure = Rate { failures: 0, trials: counts.trials };
        (signature, signature.map_or(no_failure, |signature| counts.rate(signature)))
    }

    /// Of the recipes that were settled on, the one that is surest to be good. None if its fresh trials have shown
    /// it to be worse than another that has had none.
    pub fn measured(&self) -> Option<(&Recipe, Option<&Signature>, Rate)> {
        let recipe = best_by(self.measured.keys(), |recipe| self.fresh(recipe).1.interval().0)?;
        let (signature, rate) = self.fresh(recipe);
        let is_better =
            |lead: Lead| !self.measured.contains_key(&lead.recipe) && lead.rate.interval().0 > rate.estimate();
        (!self.winner(|_| true).is_some_and(is_better)).then_some((recipe, signature, rate))
    }

    /// A recipe's first failure is what brought it to notice, so that one does not count. Until much has followed, it
    /// is expected to do as the signature's other leads did, which soon ends the chase of one that strikes at random.
    pub fn leads(&self, is_wanted: impl Fn(&Signature) -> bool) -> Vec<Lead> {
        let seen = || {
            let of_leads = self.leads.iter().filter_map(|recipe| self.all.get_key_value(recipe));
            let all = of_leads.flat_map(|(recipe, counts)| {
                counts.failures.keys().map(move |signature| (recipe, signature, counts.rate(signature)))
            });
            all.filter(|(_, signature, _)| is_wanted(signature))
        };
        // A stall at one place leaves little to luck, so those are judged by each other.
        let is_pinned = |recipe: &Recipe| !recipe.is_plain() && recipe.0.iter().all(|step| step.at.is_some());
        let mut repeats: BTreeMap<(&Signature, bool), (f64, f64)> = BTreeMap::new();
        for (recipe, signature, rate) in seen() {
            let at_first = if is_pinned(recipe) { (1.5, 2.0) } else { (0.5, 1.0) };
            let (failures, trials) = repeats.entry((signature, is_pinned(recipe))).or_insert(at_first);
            // No single recipe is to speak for all.
            let weight = (10.0 / rate.trials as f64).min(1.0);
            *failures += weight * (rate.failures - 1) as f64;
            *trials += weight * (rate.trials - 1) as f64;
        }
        let lead = |(recipe, signature, rate): (&Recipe, &Signature, Rate)| {
            let (failures, trials) = repeats[&(signature, is_pinned(recipe))];
            let usual = (failures / trials).min(0.6);
            let trials = (rate.trials - 1) as f64 + PRIOR_TRIALS;
            let mean = ((rate.failures - 1) as f64 + PRIOR_TRIALS * usual) / trials;
            Lead {
                recipe: recipe.clone(),
                signature: signature.clone(),
                rate,
                mean,
                doubt: (mean * (1.0 - mean) / (trials + 1.0)).sqrt(),
            }
        };
        seen().map(lead).collect()
    }

    /// The held recipe if there is one, else the winner.
    pub fn best(&self) -> Option<Lead> {
        let of_held = self.leads(|_| true).into_iter().filter(|lead| Some(&lead.recipe) == self.held.as_ref());
        best_by(of_held, |lead| lead.mean).or_else(|| self.winner(|_| true))
    }

    /// The one that is surest to be good.
    pub fn winner(&self, is_wanted: impl Fn(&Signature) -> bool) -> Option<Lead> {
        let leads = self.leads(is_wanted);
        let has_repeated = leads.iter().any(|lead| lead.rate.failures > 1);
        best_by(leads.into_iter().filter(|lead| lead.rate.failures > 1 || !has_repeated), |lead| lead.worth(-1.0))
    }
}
