//! Chains the searches under one budget. Each step works on the cheapest reproducer that those before it have found.

mod check;
mod diagnose;
mod home;
mod order;
mod page;
mod plan;
mod reproduce;
mod reproducer;

pub use plan::{HuntSettings, Planned, plan};

use super::context::SearchContext;
use super::{answers, bisect, isolate, shrink};
use hangdog_model::answer::{Answer, AnswerOutcome, HuntStep, RESUME_HINT, StepName};
use hangdog_model::exit_code;
use hangdog_model::search::{Plan, SearchEvent};
use hangdog_sys::error::Result;
use home::Home;
use reproducer::Reproducer;

const NAME: &str = "hunt";
/// What each step after the first tends to cost.
const WEIGHTS: [(StepName, f64); 6] = [
    (StepName::Shrink, 3.0),
    (StepName::Isolate, 2.0),
    (StepName::Check, 2.0),
    (StepName::Order, 1.0),
    (StepName::Bisect, 4.0),
    (StepName::CheckCommit, 1.0),
];
/// A step that is cut off has been in vain, so each may take more than its share.
const RESERVE: f64 = 0.6;

struct Hunt<'a> {
    planned: &'a Planned,
    steps: Vec<HuntStep>,
    reproducer: Reproducer,
}

pub fn run(planned: Planned, context: &mut SearchContext) -> Result<Answer> {
    let planned = &planned;
    context.begin(NAME, &planned.plan)?;
    let mut hunt = Hunt { planned, steps: Vec::new(), reproducer: Reproducer::whole(planned, context) };
    let mut home = Home::new(planned);
    let reproduced =
        hunt.step(StepName::Reproduce, context, |hunt, context| reproduce::run(hunt, &mut home, context))?;
    if let Some(reproduced) = reproduced {
        hunt.reproducer.take_levels(&reproduced);
        hunt.corner(home, context)?;
        hunt.steps.splice(1..1, diagnose::run(context)?);
    } else {
        home.leave(context)?;
    }
    page::compose(hunt, context)
}

impl Hunt<'_> {
    fn corner(&mut self, mut home: Home, context: &mut SearchContext) -> Result<()> {
        let original = self.reproducer.clone();
        let shrunk = self.step(StepName::Shrink, context, |hunt, context| {
            home.enter(&original, context)?;
            original.with_levels_only(context);
            shrink::run(hunt.planned.to_shrink(context), context)
        })?;
        self.reproducer.take_items(shrunk.as_ref(), context);
        let isolated = self.step(StepName::Isolate, context, |hunt, context| {
            home.enter(&original, context)?;
            hunt.reproducer.with_items_only(context)?;
            let plan = Plan { factors: hunt.planned.plan.factors.clone(), ..Plan::default() };
            isolate::run(
                isolate::Planned { plan, failing: Some(original.config.clone()), activate: original.activate.clone() },
                context,
            )
        })?;
        self.step(StepName::Check, context, |hunt, context| {
            home.enter(&original, context)?;
            check::settings_and_items(&hunt.reproducer, isolated.as_ref(), context)
        })?;
        // A failure that needs no chaos gives no sign of being a race.
        if context.recipe().is_some() && context.given_recipe().is_none() {
            self.step(StepName::Order, context, |hunt, context| {
                home.enter(&original, context)?;
                order::run(&hunt.reproducer, context)
            })?;
        }
        home.leave(context)?;
        let bisected = self.step(StepName::Bisect, context, |hunt, context| {
            hunt.reproducer.with_all(context)?;
            bisect::run(hunt.planned.to_bisect(&hunt.reproducer, context)?, context)
        })?;
        // The bisect has itself ended on a comparison, which stands if it ran the original command.
        if let Some(bisected) = bisected.filter(|_| self.reproducer.is_shrunk()) {
            self.step(StepName::CheckCommit, context, |hunt, context| {
                check::commit(hunt.planned, &original, &bisected, context)
            })?;
        }
        Ok(())
    }

    fn weight_after(&self, name: StepName) -> f64 {
        let later = WEIGHTS.iter().filter(|(other, _)| *other > name && self.planned.wants(*other));
        later.map(|(_, weight)| weight).sum()
    }

    /// Gives the step's answer if it has found what it looked for.
    fn step(
        &mut self,
        name: StepName,
        context: &mut SearchContext,
        work: impl FnOnce(&Self, &mut SearchContext) -> Result<Answer>,
    ) -> Result<Option<Answer>> {
        if !self.planned.wants(name) {
            return Ok(None);
        }
        let answer = match (context.past.concluded.iter().find(|known| known.step == name), context.stop()) {
            (Some(known), _) => known.answer.clone(),
            (None, Some(why)) => answers::inconclusive(format!("not begun, as {why}"), &[]),
            (None, None) => self.attempt(name, context, work)?,
        };
        self.steps.push(HuntStep { step: name, answer: answer.clone() });
        Ok(Some(answer).filter(|answer| answer.outcome.exit_code() == exit_code::OK))
    }

    fn attempt(
        &self,
        name: StepName,
        context: &mut SearchContext,
        work: impl FnOnce(&Self, &mut SearchContext) -> Result<Answer>,
    ) -> Result<Answer> {
        let own = WEIGHTS.iter().find(|(other, _)| *other == name).map(|(_, weight)| weight);
        let share = own.map(|own| own / (own + RESERVE * self.weight_after(name)));
        context.begin_step(name, share.map(|share| context.budget_spent() + share * (1.0 - context.budget_spent())));
        let mut answer = match work(self, context) {
            // What one step cannot do must not stop the others.
            Err(error) if error.code == exit_code::USAGE && name != StepName::Reproduce => Answer {
                hints: error.hint.iter().cloned().collect(),
                ..Answer::new(AnswerOutcome::Inconclusive, error.to_string())
            },
            result => result?,
        };
        context.end_step();
        // The page has one reproducer, and says once how to go on.
        answer.reproduce = None;
        answer.hints.retain(|hint| hint != RESUME_HINT);
        // A step that the end of the whole budget has cut off is taken up again by `--resume`.
        if context.stop().is_none() || answer.outcome.exit_code() == exit_code::OK && !context.is_interrupted() {
            context.say(&format!("{name}: {}", answer.summary));
            context.record(SearchEvent::Concluded(Box::new(HuntStep { step: name, answer: answer.clone() })))?;
        }
        Ok(answer)
    }
}
