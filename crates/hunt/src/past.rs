//! What the record of a resumed search already holds.

use super::lists::MOST_ITEMS;
use hangdog_model::Signature;
use hangdog_model::answer::HuntStep;
use hangdog_model::chaos::ChaosRole;
use hangdog_model::recipe::Recipe;
use hangdog_model::search::{Build, Plan, SearchEvent, Step};
use hangdog_model::{Event, Trial};
use hangdog_search::isolate::{MOST_FACTORS, MOST_LEVELS};
use hangdog_sys::error::{Error, Result};
use std::path::Path;

#[derive(Default)]
pub struct Past {
    pub(super) plans: Vec<Plan>,
    pub(super) concluded: Vec<HuntStep>,
    pub(super) steps: Vec<Step>,
    pub(super) builds: Vec<Build>,
    pub(super) hosts_set_aside: Vec<String>,
    pub(super) hunted: Option<Signature>,
    pub(super) warnings: Vec<String>,
    /// What a bare `--chaos` has settled on, and the trials that it has learned from.
    pub(super) recipe: Option<Recipe>,
    pub(super) exploring: Vec<Trial>,
}

impl Past {
    pub fn of(resumed: Option<&Path>) -> Result<Past> {
        let mut past = Past::default();
        let Some(folder) = resumed else { return Ok(past) };
        hangdog_record::read(folder, |event| match event {
            Event::Search(SearchEvent::Plan(plan)) => past.plans.push(plan),
            Event::Search(SearchEvent::Step(step)) => past.steps.push(step),
            Event::Search(SearchEvent::SetAside(decision)) => {
                hangdog_search::bad_hosts::apply(&decision, &mut past.steps);
                past.hunted.take_if(|_| decision.restarts);
                past.hosts_set_aside.push(decision.host);
            }
            Event::Search(SearchEvent::Build(build)) => past.builds.push(build),
            Event::Search(SearchEvent::Hunting { signature }) => past.hunted = Some(signature),
            Event::Search(SearchEvent::Warning { text }) => past.warnings.push(text),
            Event::Search(SearchEvent::Concluded(step)) => past.concluded.push(*step),
            Event::Search(SearchEvent::Chaos { recipe }) => past.recipe = recipe.parse().ok(),
            Event::Trial(trial) if trial.chaos.as_ref().is_some_and(|run| run.role == ChaosRole::Explore) => {
                past.exploring.push(*trial)
            }
            _ => {}
        })?;
        if !past.plans.iter().all(is_within_limits) {
            return Err(Error::usage("the record's plan is not one that hangdog would have made")
                .hint("leave out --resume to start a new search"));
        }
        Ok(past)
    }

    pub(super) fn plan(&self, search: &str) -> Option<Plan> {
        self.plans.iter().find(|plan| plan.search == search).cloned()
    }
}

fn is_within_limits(plan: &Plan) -> bool {
    plan.items.len() <= MOST_ITEMS
        && plan.factors.len() <= MOST_FACTORS
        && plan.factors.iter().all(|factor| (1..=MOST_LEVELS).contains(&factor.levels.len()))
        && [0, 2].contains(&plan.commits.len())
}
