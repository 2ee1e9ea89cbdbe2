//! Under a bare `--chaos`, finds the recipe that a search then holds fixed.

use super::lab::Lab;
use crate::chaos::with_recipe;
use crate::error::Result;
use hangdog_model::chaos::ChaosRole;
use hangdog_model::recipe::Recipe;
use hangdog_search::chaos::{Lead, Learner};
use hangdog_trial::Job;
use std::collections::HashMap;

/// Enough for each move on the menu of a small job to have been tried twice.
const MOST_TRIALS: u64 = 500;
const SHARE_OF_BUDGET: f64 = 0.3;
/// Giving up is left to the search, which can say why.
const MOST_UNTESTABLE: u32 = 10;

/// The ways in which the job can be run: one for most searches, and many where it is not known which settings fail.
pub trait Variants {
    type Variant: Clone;

    /// `number` differs for each trial.
    fn fresh(&mut self, number: u64) -> Self::Variant;
    /// `None` if it cannot be tested.
    fn prepare(&mut self, variant: &Self::Variant, lab: &mut Lab) -> Result<Option<Job>>;
    /// `failure` is the signature of a failure that may be the one to hunt.
    fn tell(&mut self, _: &Self::Variant, _trial: u64, _failure: Option<&str>, _: &mut Lab) -> Result<()> {
        Ok(())
    }
}

pub struct WarmUp<V> {
    learner: Learner,
    /// Where each recipe last failed.
    pub failed_at: HashMap<Recipe, V>,
}

impl<V: Clone> WarmUp<V> {
    pub fn new(lab: &mut Lab) -> Self {
        let mut learner = Learner::new(false);
        std::mem::take(&mut lab.past.exploring).iter().for_each(|trial| learner.tell(trial));
        WarmUp { learner, failed_at: HashMap::new() }
    }

    pub fn trials(&self) -> u64 {
        self.learner.scores.trials
    }

    /// The commonest failure that may be hunted, however rare.
    pub fn best(&self, lab: &Lab) -> Option<Lead> {
        self.learner.scores.winner(|signature| lab.may_hunt(signature))
    }

    /// Runs trials until enough is known or `is_spent`. With `fixed`, all get that recipe.
    pub fn run(
        &mut self,
        variants: &mut impl Variants<Variant = V>,
        fixed: Option<&Recipe>,
        lab: &mut Lab,
        is_spent: impl Fn(&Self, &Lab) -> bool,
    ) -> Result<()> {
        let (mut number, mut untestable) = (self.trials(), 0);
        while lab.stop().is_none() && untestable < MOST_UNTESTABLE && !is_spent(self, lab) {
            if self.learner.has_learned_enough(|signature| lab.may_hunt(signature)) {
                break;
            }
            number += 1;
            let choice = self.learner.ask(lab.settings().seed, number, |signature| lab.may_hunt(signature));
            let known = choice.follows.and_then(|lead| self.failed_at.get(&lead).cloned());
            let (variant, recipe) = (known.unwrap_or_else(|| variants.fresh(number)), fixed.unwrap_or(&choice.recipe));
            let Some(job) = variants.prepare(&variant, lab)? else {
                untestable += 1;
                continue;
            };
            lab.show_progress(self.best(lab).map_or("making it fail".to_owned(), |lead| {
                format!(
                    "making it fail: {} of {} with {}",
                    lead.rate.failures,
                    lead.rate.trials,
                    lead.recipe.describe()
                )
            }));
            let Some(trial) = lab.run_trial(&with_recipe(&job, recipe, ChaosRole::Explore))? else { break };
            untestable = if Lab::is_skipped(&trial) { untestable + 1 } else { 0 };
            self.learner.tell(&trial);
            let failure = trial.finding.as_ref().map(|finding| &*finding.signature);
            let failure = failure.filter(|signature| trial.verdict.is_failure() && lab.may_hunt(signature));
            variants.tell(&variant, trial.number, failure, lab)?;
            if failure.is_some() {
                self.failed_at.insert(recipe.clone(), variant);
            }
        }
        Ok(())
    }

    /// Fixes the recipe for all later trials, and the failure that it raised as the one to hunt.
    pub fn settle(&self, lab: &mut Lab) -> Result<()> {
        let winner = self.learner.winner(|signature| lab.may_hunt(signature));
        if let Some(Lead { recipe, signature, rate, .. }) = &winner {
            lab.say(&format!("{}: {signature} in {} of {}", recipe.describe(), rate.failures, rate.trials));
            lab.hunt(signature)?;
        } else {
            lab.say("no recipe made a failure repeat, so the job is left alone from here on");
        }
        lab.hold_recipe(winner.map(|lead| lead.recipe).unwrap_or_default())
    }
}

pub fn settle_chaos(variants: &mut impl Variants, lab: &mut Lab) -> Result<()> {
    if !lab.is_to_learn_chaos() {
        return Ok(());
    }
    let mut warm_up = WarmUp::new(lab);
    warm_up.run(variants, None, lab, |warm_up, lab| {
        warm_up.trials() >= MOST_TRIALS || lab.budget_spent() >= SHARE_OF_BUDGET
    })?;
    if lab.is_interrupted() { Ok(()) } else { warm_up.settle(lab) }
}
