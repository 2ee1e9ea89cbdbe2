//! Chains the searches under one budget. Each step works on the cheapest reproducer that those before it have found.

mod check;
mod diagnose;
mod home;
mod page;
mod plan;
mod reproduce;
mod reproducer;

pub use plan::{HuntOptions, plan};

use super::lab::Lab;
use super::{answers, bisect, isolate, shrink};
use crate::error::Result;
use hangdog_model::answer::{Answer, AnswerOutcome, HuntStep, StepName};
use hangdog_model::exit_code;
use hangdog_model::search::{Plan, SearchEvent};
use home::Home;
use plan::Planned;
use reproducer::Reproducer;

const NAME: &str = "hunt";
/// What each step after the first tends to cost.
const WEIGHTS: [(StepName, f64); 5] = [
    (StepName::Shrink, 3.0),
    (StepName::Isolate, 2.0),
    (StepName::Check, 2.0),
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

pub fn run(planned: &Planned, lab: &mut Lab) -> Result<Answer> {
    lab.begin(NAME, &planned.plan)?;
    let mut hunt = Hunt { planned, steps: Vec::new(), reproducer: Reproducer::whole(planned, lab) };
    let mut home = Home::new(planned);
    let reproduced = hunt.step(StepName::Reproduce, lab, |hunt, lab| reproduce::run(hunt, &mut home, lab))?;
    if let Some(reproduced) = reproduced {
        hunt.reproducer.take_levels(&reproduced);
        hunt.corner(home, lab)?;
        hunt.steps.splice(1..1, diagnose::run(lab)?);
    } else {
        home.leave(lab)?;
    }
    page::compose(hunt, lab)
}

impl Hunt<'_> {
    fn corner(&mut self, mut home: Home, lab: &mut Lab) -> Result<()> {
        let original = self.reproducer.clone();
        let shrunk = self.step(StepName::Shrink, lab, |hunt, lab| {
            home.enter(&original, lab)?;
            original.with_levels_only(lab);
            shrink::run(hunt.planned.to_shrink(lab), lab)
        })?;
        self.reproducer.take_items(shrunk.as_ref(), lab);
        let isolated = self.step(StepName::Isolate, lab, |hunt, lab| {
            home.enter(&original, lab)?;
            hunt.reproducer.with_items_only(lab)?;
            let plan = Plan { factors: hunt.planned.plan.factors.clone(), ..Plan::default() };
            isolate::run(
                isolate::Planned { plan, failing: Some(original.config.clone()), activate: original.activate.clone() },
                lab,
            )
        })?;
        self.step(StepName::Check, lab, |hunt, lab| {
            home.enter(&original, lab)?;
            check::settings_and_items(&hunt.reproducer, isolated.as_ref(), lab)
        })?;
        home.leave(lab)?;
        let bisected = self.step(StepName::Bisect, lab, |hunt, lab| {
            hunt.reproducer.with_all(lab)?;
            bisect::run(hunt.planned.to_bisect(&hunt.reproducer, lab)?, lab)
        })?;
        // The bisect has itself ended on a comparison, which stands if it ran the original command.
        if let Some(bisected) = bisected.filter(|_| self.reproducer.is_shrunk()) {
            self.step(StepName::CheckCommit, lab, |hunt, lab| check::commit(hunt.planned, &original, &bisected, lab))?;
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
        lab: &mut Lab,
        work: impl FnOnce(&Self, &mut Lab) -> Result<Answer>,
    ) -> Result<Option<Answer>> {
        if !self.planned.wants(name) {
            return Ok(None);
        }
        let answer = match (lab.past.concluded.iter().find(|known| known.step == name), lab.stop()) {
            (Some(known), _) => known.answer.clone(),
            (None, Some(why)) => answers::inconclusive(format!("not begun, as {why}"), &[]),
            (None, None) => self.attempt(name, lab, work)?,
        };
        self.steps.push(HuntStep { step: name, answer: answer.clone() });
        Ok(Some(answer).filter(|answer| answer.outcome.exit_code() == exit_code::OK))
    }

    fn attempt(
        &self,
        name: StepName,
        lab: &mut Lab,
        work: impl FnOnce(&Self, &mut Lab) -> Result<Answer>,
    ) -> Result<Answer> {
        let own = WEIGHTS.iter().find(|(other, _)| *other == name).map(|(_, weight)| weight);
        let share = own.map(|own| own / (own + RESERVE * self.weight_after(name)));
        lab.begin_step(name, share.map(|share| lab.budget_spent() + share * (1.0 - lab.budget_spent())));
        let mut answer = match work(self, lab) {
            // What one step cannot do must not stop the others.
            Err(error) if error.code == exit_code::USAGE && name != StepName::Reproduce => Answer {
                hints: error.hint.iter().cloned().collect(),
                ..Answer::new(AnswerOutcome::Inconclusive, error.to_string())
            },
            result => result?,
        };
        lab.end_step();
        // The page has one reproducer, and says once how to go on.
        answer.reproduce = None;
        answer.hints.retain(|hint| !hint.starts_with("--resume"));
        // A step that the end of the whole budget has cut off is taken up again by `--resume`.
        if lab.stop().is_none() || answer.outcome.exit_code() == exit_code::OK && !lab.is_interrupted() {
            lab.say(&format!("{name}: {}", answer.summary));
            lab.record(SearchEvent::Concluded(Box::new(HuntStep { step: name, answer: answer.clone() })))?;
        }
        Ok(answer)
    }
}
