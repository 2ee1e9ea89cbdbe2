//! A hunt's first step: see the failure, find levels at which it shows, and make it more frequent if it is rare.

use super::Hunt;
use super::home::Home;
use crate::answers;
use crate::context::SearchContext;
use crate::driver::Subject;
use crate::isolate::Levels;
use crate::warm_up::{Variants, WarmUp, has_spent_its_share};
use hangdog_model::Trial;
use hangdog_model::answer::{Answer, AnswerOutcome, Sample};
use hangdog_model::recipe::Recipe;
use hangdog_model::search::{Outcome, Probe, SearchEvent, Step};
use hangdog_model::words::counted;
use hangdog_search::Rate;
use hangdog_search::chaos::Lead;
use hangdog_search::isolate::Config;
use hangdog_sys::error::Result;
use hangdog_trial::Job;

const NAME: &str = "reproduce";
/// A failure that shows `COMMON` times in these first trials needs no chaos.
const PLAIN_TRIALS: u64 = 12;
const COMMON: u64 = 3;

/// The first levels get most of the early trials, and the rest look for a failure that they do not show.
struct Configs {
    levels: Levels,
    first: Config,
    counts: Vec<usize>,
    seed: u64,
}

impl Variants for Configs {
    type Variant = Config;

    fn fresh(&mut self, number: u64) -> Config {
        let mut rng = fastrand::Rng::with_seed(self.seed ^ number.wrapping_mul(0x9e37_79b9_7f4a_7c15));
        if number <= PLAIN_TRIALS || self.counts.is_empty() || rng.f64() < 0.5_f64.min(50.0 / number as f64) {
            return self.first.clone();
        }
        self.counts.iter().map(|&count| rng.usize(..count)).collect()
    }

    fn prepare(&mut self, config: &Config, context: &mut SearchContext) -> Result<Option<Job>> {
        self.levels.prepare(config, context)
    }

    fn has_failed(&mut self, config: &Config, trial: &Trial, context: &mut SearchContext) -> Result<()> {
        let (probe, seconds) = (Probe::Levels(config.clone()), trial.seconds);
        let step = Step {
            host: None,
            search: NAME.into(),
            number: trial.number,
            trial: Some(trial.number),
            probe,
            outcome: Outcome::Hit,
            seconds,
            block: None,
        };
        context.record(SearchEvent::Step(step))
    }
}

pub fn run(hunt: &Hunt, home: &mut Home, context: &mut SearchContext) -> Result<Answer> {
    let whole = &hunt.reproducer;
    home.enter(whole, context)?;
    whole.with_items_only(context)?;
    let is_open = hunt.planned.failing.is_none();
    let counts = whole.factors.iter().filter(|_| is_open).map(|factor| factor.levels.len()).collect();
    let mut configs =
        Configs { levels: whole.levels(), first: whole.config.clone(), counts, seed: context.settings().seed };
    let failed: Vec<Step> = context.past.steps.extract_if(.., |step| step.search == NAME).collect();
    let config_of = |trial: &Trial| {
        configs.levels.restore(failed.iter().find(|step| step.trial == Some(trial.number))?.probe.clone())
    };
    let mut warm_up = WarmUp::new(context, config_of);

    let is_common = |warm_up: &WarmUp<Config>, context: &SearchContext| {
        warm_up.best(context).is_some_and(|lead| lead.rate.failures >= COMMON)
    };
    let given = context.given_recipe().cloned();
    let first = given.clone().unwrap_or_default();
    warm_up.run(&mut configs, Some(&first), context, |warm_up, context| {
        is_common(warm_up, context) || warm_up.trials() >= PLAIN_TRIALS || context.budget_spent() > 0.05
    })?;
    if warm_up.trials() > PLAIN_TRIALS || !is_common(&warm_up, context) {
        warm_up.run(&mut configs, given.as_ref(), context, |warm_up, context| match context.has_budget() {
            _ if given.is_some() && is_common(warm_up, context) => true,
            true => warm_up.best(context).is_some() && has_spent_its_share(context),
            false => warm_up.has_tried_all(context),
        })?;
    }
    let Some(lead) = warm_up.best(context) else {
        return Ok(context.unless_left_hanging(not_reproduced(&warm_up, &configs, context)));
    };
    if context.stop().is_some() {
        // For this page only: a resumed hunt may yet find a better one.
        context.past.hunted.get_or_insert(lead.signature.clone());
        let summary =
            format!("{} was seen, but {} before it was studied", lead.signature, context.stop().unwrap_or_default());
        return Ok(answers::inconclusive(summary, &[]));
    }
    warm_up.settle(&mut configs, context)?;
    let config = warm_up.variant_of(&lead).unwrap_or(configs.first);
    Ok(Answer { factors: configs.levels.named(&config), ..found(&lead, context.recipe()) })
}

fn found(Lead { signature, rate, recipe: tried, .. }: &Lead, recipe: Option<&Recipe>) -> Answer {
    let how = recipe.map_or("with no chaos".to_owned(), |recipe| format!("with {}", recipe.describe()));
    let sample = Sample { of: tried.describe(), failures: rate.failures, trials: rate.trials, set_aside: 0 };
    Answer { evidence: vec![sample], ..Answer::new(AnswerOutcome::Found, format!("{signature} is hunted, {how}")) }
}

fn not_reproduced(warm_up: &WarmUp<Config>, configs: &Configs, context: &SearchContext) -> Answer {
    let trials = context.counts().pass;
    if warm_up.is_blocked() || trials == 0 {
        let why = configs.levels.last_failure().unwrap_or("no trial passed, or failed in a way that can be hunted");
        return answers::inconclusive(format!("the job cannot be tested: {why}"), &[]);
    }
    let bound = Rate { failures: 0, trials }.upper_bound();
    let summary = format!(
        "no failure to hunt in {}: over all that was tried, its rate is under {} at 95%",
        counted(trials, "trial"),
        hangdog_report::text::bound(bound)
    );
    Answer { rate_bound: Some(bound), ..Answer::new(AnswerOutcome::NotReproduced, summary) }
}
