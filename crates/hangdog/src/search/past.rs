//! What the record of a resumed search already holds.

use super::lists::MOST_ITEMS;
use crate::cli::Cli;
use crate::error::{Error, Result};
use crate::resume::Invocation;
use clap::CommandFactory;
use clap::parser::ValueSource;
use hangdog_model::answer::HuntStep;
use hangdog_model::chaos::ChaosRole;
use hangdog_model::recipe::Recipe;
use hangdog_model::search::{Build, Plan, SearchEvent, Step};
use hangdog_model::{Event, OsText, Trial};
use hangdog_search::isolate::{MOST_FACTORS, MOST_LEVELS};
use std::collections::BTreeMap;
use std::ffi::OsString;

/// These do not change what the recorded trials mean.
const MAY_CHANGE: &[&str] = &[
    "for",
    "max-trials",
    "min-rate",
    "json",
    "color",
    "dir",
    "seed",
    "patience",
    "setup",
    "reset",
    "on-hang",
    "collect",
    "hook-timeout",
    "build-timeout",
    "keep-builds",
    "jobs",
    "slot-env",
    "on",
    "slurm-args",
    "remote-hangdog",
];

#[derive(Default)]
pub struct Past {
    pub(super) plans: Vec<Plan>,
    pub(super) concluded: Vec<HuntStep>,
    pub(super) steps: Vec<Step>,
    pub(super) builds: Vec<Build>,
    pub(super) hosts_set_aside: Vec<String>,
    pub(super) hunted: Option<String>,
    pub(super) warnings: Vec<String>,
    /// What a bare `--chaos` has settled on, and the trials that it has learned from.
    pub(super) recipe: Option<Recipe>,
    pub(super) exploring: Vec<Trial>,
}

impl Past {
    pub fn of(invocation: &Invocation) -> Result<Past> {
        let (mut past, mut first_arguments) = (Past::default(), None);
        let Some(folder) = &invocation.resumed else { return Ok(past) };
        hangdog_record::read(folder, |event| match event {
            Event::Start(start) if first_arguments.is_none() => first_arguments = Some(start.arguments),
            Event::Search(SearchEvent::Plan(plan)) => past.plans.push(plan),
            Event::Search(SearchEvent::Step(step)) => past.steps.push(step),
            Event::Search(SearchEvent::SetAside(decision)) => {
                super::bad_hosts::apply(&decision, &mut past.steps);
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
        let then = flags_in(&first_arguments.iter().flatten().map(OsText::to_os_string).collect::<Vec<_>>());
        let now = flags_in(&invocation.arguments);
        match then
            .keys()
            .chain(now.keys())
            .find(|&flag| !MAY_CHANGE.contains(&&**flag) && then.get(flag) != now.get(flag))
        {
            Some(flag) => Err(Error::usage(format!(
                "--{flag} is not as it was when this search began, so its trials would not apply"
            ))
            .hint("leave out --resume to start a new search")),
            None => Ok(past),
        }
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

/// The flags on a command line, by their long names, each with its values.
pub(super) fn flags_in(arguments: &[OsString]) -> BTreeMap<String, Vec<OsString>> {
    let program = Cli::command();
    let parsed = program.clone().try_get_matches_from([&OsString::from("hangdog")].into_iter().chain(arguments)).ok();
    let Some((verb, given)) = parsed.as_ref().and_then(|parsed| parsed.subcommand()) else { return BTreeMap::new() };
    let flags = program.find_subcommand(verb).into_iter().flat_map(|verb| verb.get_arguments()).filter_map(|flag| {
        let id = flag.get_id().as_str();
        let values = given.get_raw(id).filter(|_| given.value_source(id) == Some(ValueSource::CommandLine))?;
        Some((
            flag.get_long()?.to_owned(),
            values.filter(|_| flag.get_action().takes_values()).map(OsString::from).collect(),
        ))
    });
    flags.collect()
}
