//! What a hunt is asked to do, checked before anything runs.

use super::NAME;
use super::reproducer::Reproducer;
use crate::bisect::{self, BisectSettings};
use crate::context::SearchContext;
use crate::factors::{read_factors, read_failing};
use crate::git::Range;
use crate::past::Past;
use crate::placeholders::mentions;
use crate::settings::SearchSettings;
use crate::source::{BuildSettings, Source};
use crate::{pytest, shrink};
use hangdog_model::answer::StepName;
use hangdog_model::search::Plan;
use hangdog_search::isolate::Config;
use hangdog_sys::error::{Error, Result};
use std::path::PathBuf;

/// What the flags of `hangdog hunt` say, by their names.
#[derive(Clone)]
pub struct HuntSettings {
    pub items: Option<PathBuf>,
    pub pytest: bool,
    pub victim: Option<String>,
    pub factor: Vec<String>,
    pub factors: Option<PathBuf>,
    pub failing: Option<String>,
    pub good: Option<String>,
    pub bad: Option<String>,
    pub first_parent: bool,
    pub build: BuildSettings,
}

pub struct Planned {
    pub(super) settings: HuntSettings,
    pub(super) common: SearchSettings,
    /// Its commits are the good one and the bad one, if there is to be a bisect.
    pub(super) plan: Plan,
    pub(super) failing: Option<Config>,
    is_pytest: bool,
}

pub fn plan(settings: &HuntSettings, common: &SearchSettings, past: &Past) -> Result<Planned> {
    let plan = match past.plan(NAME) {
        Some(plan) => plan,
        None => first_plan(settings, common)?,
    };
    let failing = settings.failing.as_ref().map(|text| read_failing(text, &plan.factors)).transpose()?;
    let is_pytest = settings.items.is_none()
        && (settings.pytest || settings.victim.is_some() || pytest::position(&common.command).is_some());
    Ok(Planned { settings: settings.clone(), common: common.clone(), plan, failing, is_pytest })
}

fn first_plan(settings: &HuntSettings, common: &SearchSettings) -> Result<Plan> {
    let (mut plan, command) = (Plan::default(), &common.command);
    if !settings.factor.is_empty() || settings.factors.is_some() {
        plan.factors = read_factors(&settings.factor, settings.factors.as_deref())?;
    } else if settings.failing.is_some() {
        return Err(Error::usage("--failing names levels, but there are no factors").hint("add --factor NAME=A,B"));
    }
    let wants_items = command.iter().any(|word| mentions(word, "items") || mentions(word, "items_file"));
    match &settings.items {
        Some(file) => plan.items = shrink::read_items(file, command)?,
        None if wants_items && pytest::position(command).is_none() && !settings.pytest => {
            return Err(Error::usage("the command has a place for items, but there are none").hint("add --items FILE"));
        }
        None => {}
    }
    let BuildSettings { copy, patch, in_place, .. } = &settings.build;
    if let Some(good) = &settings.good {
        let source = Source::open(&settings.build, common)?;
        let [good, bad] =
            source.plan(None, [("--good", good), ("--bad", settings.bad.as_deref().unwrap_or("HEAD"))])?.1;
        Range::between(&source.repository, &good, &bad, settings.first_parent)?;
        plan.commits = vec![good, bad];
    } else if !copy.is_empty() || !patch.is_empty() || *in_place {
        return Err(
            Error::usage("--copy, --patch and --in-place are for a bisect").hint("add --good REV, or leave them out")
        );
    } else {
        common.check_program(
            !settings.build.hooks().is_empty() || plan.factors.iter().any(|factor| factor.name == "PATH"),
        )?;
    }
    Ok(plan)
}

impl Planned {
    pub(super) fn wants(&self, step: StepName) -> bool {
        match step {
            StepName::Shrink => self.is_pytest || !self.plan.items.is_empty(),
            StepName::Isolate => !self.plan.factors.is_empty(),
            StepName::Bisect | StepName::CheckCommit => !self.plan.commits.is_empty(),
            _ => true,
        }
    }

    pub(super) fn bad(&self) -> Option<&String> {
        self.plan.commits.last()
    }

    pub(super) fn to_shrink(&self, context: &SearchContext) -> shrink::Planned {
        match shrink::recorded_plan(&context.past) {
            Some(plan) => shrink::Planned::Known(plan),
            None if self.is_pytest => shrink::Planned::ToCollect { victim: self.settings.victim.clone() },
            None => shrink::Planned::Known(Plan { items: self.plan.items.clone(), ..Plan::default() }),
        }
    }

    /// How commits are built, with the reproducer's levels in `--activate`.
    pub(super) fn build_for(&self, reproducer: &Reproducer) -> BuildSettings {
        BuildSettings { activate: reproducer.activation(), ..self.settings.build.clone() }
    }

    pub(super) fn to_bisect(&self, reproducer: &Reproducer, context: &SearchContext) -> Result<bisect::Planned> {
        let (good, bad) = (self.plan.commits[0].clone(), self.plan.commits[1].clone());
        let settings =
            BisectSettings { good, bad, first_parent: self.settings.first_parent, build: self.build_for(reproducer) };
        bisect::plan(&settings, &self.common, &context.past)
    }
}
