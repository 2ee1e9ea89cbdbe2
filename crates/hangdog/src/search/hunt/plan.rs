//! What a hunt is asked to do, checked before anything runs.

use super::NAME;
use super::reproducer::Reproducer;
use crate::error::{Error, Result};
use crate::git::Range;
use crate::search::bisect::{self, BisectOptions};
use crate::search::factors::{read_factors, read_failing};
use crate::search::lab::{Lab, SearchOptions};
use crate::search::past::Past;
use crate::search::placeholders::mentions;
use crate::search::source::{BuildOptions, Source};
use crate::search::{pytest, shrink};
use hangdog_model::answer::StepName;
use hangdog_model::search::Plan;
use hangdog_search::isolate::Config;
use std::path::PathBuf;

#[derive(clap::Args, Clone, Debug)]
pub struct HuntOptions {
    /// Shrink this list, one item a line. The job gets it as the arguments {items}, or in the file {items_file}
    #[arg(long, value_name = "FILE")]
    items: Option<PathBuf>,
    /// Shrink the tests that the command runs [default: if it names pytest]
    #[arg(long, conflicts_with = "items")]
    pytest: bool,
    /// The test that fails [default: where the failure is seen]
    #[arg(long, value_name = "TEST_ID", conflicts_with = "items")]
    victim: Option<String>,
    /// A setting to isolate, and its levels. The job gets the level as {NAME} in its command and as $NAME
    #[arg(long, value_name = "NAME=A,B,...")]
    factor: Vec<String>,
    /// A file of such factors, one a line
    #[arg(long, value_name = "FILE")]
    factors: Option<PathBuf>,
    /// Levels that are known to fail [default: the first of each, then any]
    #[arg(long, value_name = "NAME=A,NAME=B,...")]
    failing: Option<String>,
    /// Bisect from this commit, which does not have the failure
    #[arg(long, value_name = "REV")]
    good: Option<String>,
    /// A commit with the failure [default: HEAD]
    #[arg(long, value_name = "REV", requires = "good")]
    bad: Option<String>,
    /// Treats each merged branch as one change
    #[arg(long, requires = "good")]
    first_parent: bool,
    #[command(flatten)]
    pub(super) build: BuildOptions,
}

pub struct Planned {
    pub(super) options: HuntOptions,
    pub(super) common: SearchOptions,
    /// Its commits are the good one and the bad one, if there is to be a bisect.
    pub(super) plan: Plan,
    pub(super) failing: Option<Config>,
    is_pytest: bool,
}

pub fn plan(options: &HuntOptions, common: &SearchOptions, past: &Past) -> Result<Planned> {
    let plan = match past.plan(NAME) {
        Some(plan) => plan,
        None => first_plan(options, common)?,
    };
    let failing = options.failing.as_ref().map(|text| read_failing(text, &plan.factors)).transpose()?;
    let is_pytest = options.items.is_none()
        && (options.pytest || options.victim.is_some() || pytest::position(&common.job.command).is_some());
    Ok(Planned { options: options.clone(), common: common.clone(), plan, failing, is_pytest })
}

fn first_plan(options: &HuntOptions, common: &SearchOptions) -> Result<Plan> {
    let (mut plan, command) = (Plan::default(), &common.job.command);
    if !options.factor.is_empty() || options.factors.is_some() {
        plan.factors = read_factors(&options.factor, options.factors.as_deref())?;
    } else if options.failing.is_some() {
        return Err(Error::usage("--failing names levels, but there are no factors").hint("add --factor NAME=A,B"));
    }
    let wants_items = command.iter().any(|word| mentions(word, "items") || mentions(word, "items_file"));
    match &options.items {
        Some(file) => plan.items = shrink::read_items(file, command)?,
        None if wants_items && pytest::position(command).is_none() && !options.pytest => {
            return Err(Error::usage("the command has a place for items, but there are none").hint("add --items FILE"));
        }
        None => {}
    }
    let BuildOptions { copy, patch, in_place, .. } = &options.build;
    if let Some(good) = &options.good {
        let source = Source::open(&options.build, common)?;
        let [good, bad] = source.plan(None, [("--good", good), ("--bad", options.bad.as_deref().unwrap_or("HEAD"))])?.1;
        Range::between(&source.repository, &good, &bad, options.first_parent)?;
        plan.commits = vec![good, bad];
    } else if !copy.is_empty() || !patch.is_empty() || *in_place {
        return Err(
            Error::usage("--copy, --patch and --in-place are for a bisect").hint("add --good REV, or leave them out")
        );
    } else {
        common.check_program(
            !options.build.hooks().is_empty() || plan.factors.iter().any(|factor| factor.name == "PATH"),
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

    pub(super) fn to_shrink(&self, lab: &Lab) -> shrink::Planned {
        match shrink::recorded_plan(&lab.past) {
            Some(plan) => shrink::Planned::Known(plan),
            None if self.is_pytest => shrink::Planned::ToCollect { victim: self.options.victim.clone() },
            None => shrink::Planned::Known(Plan { items: self.plan.items.clone(), ..Plan::default() }),
        }
    }

    /// With the reproducer's levels in `--activate`.
    pub(super) fn build_for(&self, reproducer: &Reproducer) -> BuildOptions {
        BuildOptions { activate: reproducer.activation(), ..self.options.build.clone() }
    }

    pub(super) fn to_bisect(&self, reproducer: &Reproducer, lab: &Lab) -> Result<bisect::Planned> {
        let (good, bad) = (self.plan.commits[0].clone(), self.plan.commits[1].clone());
        let options =
            BisectOptions { good, bad, first_parent: self.options.first_parent, build: self.build_for(reproducer) };
        bisect::plan(&options, &self.common, &lab.past)
    }
}
