//! Under a bare `--chaos`, and in a hunt, finds the recipe that the searches then hold fixed.

use super::context::SearchContext;
use hangdog_model::Signature;
use hangdog_model::chaos::ChaosRole;
use hangdog_model::recipe::Recipe;
use hangdog_model::{Trial, Verdict};
use hangdog_runner::chaos::with_recipe;
use hangdog_search::chaos::{Lead, Learner};
use hangdog_sys::error::Result;
use hangdog_trial::Job;
use std::collections::HashMap;

/// Enough for each move on the menu of a small job to have been tried twice.
const MOST_TRIALS: u64 = 500;
const SHARE_OF_BUDGET: f64 = 0.3;
/// A failure that shows in half of this many trials without chaos needs none.
const TRIALS_ALONE: u32 = 4;
/// In a row. Giving up is then left to the search, which can say why.
const MOST_UNTESTABLE: u32 = 20;

/// The ways in which the job can be run: one for most searches, and many where it is not known which settings fail.
pub trait Variants {
    type Variant: Clone;

    /// `number` differs for each trial.
    fn fresh(&mut self, number: u64) -> Self::Variant;
    /// `None` if it cannot be tested.
    fn prepare(&mut self, variant: &Self::Variant, context: &mut SearchContext) -> Result<Option<Job>>;
    fn has_failed(&mut self, _: &Self::Variant, _: &Trial, _: &mut SearchContext) -> Result<()> {
        Ok(())
    }
}

pub struct WarmUp<V> {
    learner: Learner,
    /// Where each recipe last gave each signature.
    failed_at: HashMap<(String, Signature), V>,
    untestable: u32,
}

fn recipe_and_signature(trial: &Trial) -> Option<(String, Signature)> {
    let finding = trial.finding.as_ref().filter(|_| trial.verdict.is_failure())?;
    Some((trial.chaos.as_ref()?.recipe.clone(), finding.signature.clone()))
}

impl<V: Clone> WarmUp<V> {
    /// `variant_of` says where a recorded trial ran, if that is known.
    pub fn new(context: &mut SearchContext, variant_of: impl Fn(&Trial) -> Option<V>) -> Self {
        let mut warm_up = WarmUp { learner: Learner::new(true), failed_at: HashMap::new(), untestable: 0 };
        for trial in std::mem::take(&mut context.past.exploring) {
            warm_up.learner.tell(&trial);
            warm_up.failed_at.extend(recipe_and_signature(&trial).zip(variant_of(&trial)));
        }
        warm_up
    }

    pub fn trials(&self) -> u64 {
        self.learner.scores.trials
    }

    pub fn is_blocked(&self) -> bool {
        self.untestable >= MOST_UNTESTABLE
    }

    /// Whether the warm-up has run enough trials to give up or go on. A lower `--min-rate` takes more.
    pub fn has_tried_all(&self, context: &SearchContext) -> bool {
        self.trials() >= MOST_TRIALS
            && (self.best(context).is_some() || self.trials() as f64 * context.settings().min_rate >= 3.0)
    }

    /// Of the failures that may be hunted, the one that can be made most frequent.
    pub fn best(&self, context: &SearchContext) -> Option<Lead> {
        self.learner.scores.winner(|signature| context.may_hunt(signature))
    }

    pub fn variant_of(&self, lead: &Lead) -> Option<V> {
        self.failed_at.get(&(lead.recipe.to_string(), lead.signature.clone())).cloned()
    }

    /// Runs trials until enough is known or `is_done`. With `fixed`, all get that recipe.
    pub fn run(
        &mut self,
        variants: &mut impl Variants<Variant = V>,
        fixed: Option<&Recipe>,
        context: &mut SearchContext,
        is_done: impl Fn(&Self, &SearchContext) -> bool,
    ) -> Result<()> {
        let mut number = self.trials();
        while context.stop().is_none() && !self.is_blocked() && !is_done(self, context) {
            if self.learner.has_learned_enough(|signature| context.may_hunt(signature)) {
                break;
            }
            number += 1;
            let choice = self.learner.ask(context.settings().seed, number, |signature| context.may_hunt(signature));
            let variant =
                choice.follows.and_then(|lead| self.variant_of(&lead)).unwrap_or_else(|| variants.fresh(number));
            self.try_once(variants, variant, fixed.unwrap_or(&choice.recipe), context)?;
        }
        Ok(())
    }

    /// Gives the signature of a failure that may be hunted.
    fn try_once(
        &mut self,
        variants: &mut impl Variants<Variant = V>,
        variant: V,
        recipe: &Recipe,
        context: &mut SearchContext,
    ) -> Result<Option<Signature>> {
        self.untestable += 1;
        let Some(job) = variants.prepare(&variant, context)? else { return Ok(None) };
        let leader = self.best(context).map(|Lead { recipe, signature, rate, .. }| {
            format!(": {signature} in {} of {} with {}", rate.failures, rate.trials, recipe.describe())
        });
        context.show_progress(format!("making it fail{}", leader.unwrap_or_default()));
        let Some(trial) = context.run_trial(&with_recipe(&job, recipe, ChaosRole::Explore))? else { return Ok(None) };
        if !SearchContext::is_skipped(&trial) && trial.verdict != Verdict::Slow {
            self.untestable = 0;
        }
        self.learner.tell(&trial);
        let Some(key) = recipe_and_signature(&trial).filter(|(_, signature)| context.may_hunt(signature)) else {
            return Ok(None);
        };
        variants.has_failed(&variant, &trial, context)?;
        self.failed_at.insert(key.clone(), variant);
        Ok(Some(key.1))
    }

    /// Fixes the best recipe for all later trials, and its failure as the one to hunt.
    pub fn settle(&mut self, variants: &mut impl Variants<Variant = V>, context: &mut SearchContext) -> Result<()> {
        let Some(lead) = self.best(context) else {
            context.say("no recipe made the job fail, so it is left alone from here on");
            return context.hold_recipe(Recipe::default());
        };
        context.say(&format!(
            "{}: {} in {} of {}",
            lead.recipe.describe(),
            lead.signature,
            lead.rate.failures,
            lead.rate.trials
        ));
        context.hunt(&lead.signature)?;
        // Chaos slows every trial, and would take the credit for what these levels or this commit do by themselves.
        let (plain, mut failures_alone) = (Recipe::default(), 0);
        let variant = self.variant_of(&lead).filter(|_| !lead.recipe.is_plain() && context.given_recipe().is_none());
        for variant in variant.iter().cycle().take(TRIALS_ALONE as usize) {
            if context.stop().is_none() {
                failures_alone += u32::from(self.try_once(variants, variant.clone(), &plain, context)?.is_some());
            }
        }
        context.hold_recipe(if 2 * failures_alone >= TRIALS_ALONE { plain } else { lead.recipe })
    }
}

pub fn has_spent_its_share(context: &SearchContext) -> bool {
    context.budget_spent() >= SHARE_OF_BUDGET
}

pub fn settle_chaos(variants: &mut impl Variants, context: &mut SearchContext) -> Result<()> {
    if !context.is_to_learn_chaos() {
        return Ok(());
    }
    let mut warm_up = WarmUp::new(context, |_| None);
    warm_up.run(variants, None, context, |warm_up, context| {
        warm_up.has_tried_all(context) || has_spent_its_share(context)
    })?;
    if context.is_interrupted() || context.is_out_of_time() { Ok(()) } else { warm_up.settle(variants, context) }
}
