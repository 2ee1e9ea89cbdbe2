//! The flags of the searches.

use crate::options::{ChaosOption, JobOptions, RecordOptions, ResumeOption, SlotOptions, TrialOptions};
use crate::units;
use clap::Args;
use hangdog_hunt::bisect::BisectSettings;
use hangdog_hunt::hunt::HuntSettings;
use hangdog_hunt::isolate::IsolateSettings;
use hangdog_hunt::shrink::ShrinkSettings;
use hangdog_hunt::verify::VerifySettings;
use hangdog_hunt::{BuildSettings, SearchSettings};
use hangdog_model::OsText;
use hangdog_runner::Invocation;
use hangdog_sys::error::{Error, Result};
use regex::Regex;
use std::path::PathBuf;

#[derive(Args)]
pub struct SearchOptions {
    /// The signatures to hunt, such as `hang` or `crash:SIGSEGV` [default: the first failure's, or in a hunt the commonest]
    #[arg(long = "match", value_name = "REGEX", value_parser = units::pattern, help_heading = "Search")]
    hunted: Option<Regex>,
    /// Stop after N trials, with the best suspects so far
    #[arg(short = 'n', long, value_name = "N", value_parser = clap::value_parser!(u64).range(1..), help_heading = "Search")]
    max_trials: Option<u64>,
    /// Stop after this long, even within a trial or a build
    #[arg(long = "for", value_name = "DUR", value_parser = units::duration, help_heading = "Search")]
    duration: Option<f64>,
    /// Answer `not-reproduced` once the failure is shown to be rarer than this
    #[arg(long, value_name = "PERCENT", default_value = "1%", value_parser = units::rate, help_heading = "Search")]
    min_rate: f64,
    #[command(flatten, next_help_heading = "Search")]
    chaos: ChaosOption,
    #[command(flatten, next_help_heading = "Job")]
    job: JobOptions,
    #[command(flatten, next_help_heading = "Job")]
    slots: SlotOptions,
    #[command(flatten)]
    trial: TrialOptions,
    #[command(flatten)]
    record: RecordOptions,
    #[command(flatten)]
    resume: ResumeOption,
}

impl SearchOptions {
    pub fn settings(self, invocation: &Invocation) -> Result<(SearchSettings, RecordOptions)> {
        let settings = SearchSettings {
            invocation: invocation.clone(),
            hunted: self.hunted,
            max_trials: self.max_trials,
            duration: self.duration,
            min_rate: self.min_rate,
            chaos: self.chaos.chaos,
            command: self.job.command,
            ranks: self.job.ranks,
            slots: self.slots.settings(),
            trial: self.trial.settings()?,
        };
        Ok((settings, self.record))
    }
}

#[derive(Args)]
pub struct BisectOptions {
    /// A commit without the failure. If it is newer than --bad, the search is for the fix
    #[arg(long, value_name = "REV")]
    good: String,
    /// A commit with the failure
    #[arg(long, value_name = "REV", default_value = "HEAD")]
    bad: String,
    /// Treat each merged branch as one change
    #[arg(long)]
    first_parent: bool,
    #[command(flatten)]
    build: BuildOptions,
}

impl From<BisectOptions> for BisectSettings {
    fn from(it: BisectOptions) -> Self {
        Self { good: it.good, bad: it.bad, first_parent: it.first_parent, build: it.build.into() }
    }
}

#[derive(Args)]
pub struct IsolateOptions {
    /// A setting and its levels. The job gets the level as {NAME} in its command and as $NAME
    #[arg(long, value_name = "NAME=A,B,...", required_unless_present = "factors")]
    factor: Vec<String>,
    /// A file of such factors, one a line
    #[arg(long, value_name = "FILE")]
    factors: Option<PathBuf>,
    /// Levels that are known to fail. A factor left out is at its first level
    #[arg(long, value_name = "NAME=A,NAME=B,...")]
    failing: Option<String>,
    /// Run whenever the next trial has other levels, such as to set a clock
    #[arg(long, value_name = "SH")]
    activate: Option<String>,
}

impl From<IsolateOptions> for IsolateSettings {
    fn from(it: IsolateOptions) -> Self {
        Self { factor: it.factor, factors: it.factors, failing: it.failing, activate: it.activate }
    }
}

#[derive(Args)]
pub struct ShrinkOptions {
    /// The list, one item a line. The job gets it as the arguments {items}, or in the file {items_file}
    #[arg(long, value_name = "FILE", required_unless_present = "pytest", conflicts_with = "pytest")]
    items: Option<PathBuf>,
    /// The command runs pytest: find the tests that must run before the one that fails
    #[arg(long)]
    pytest: bool,
    /// That test [default: where the failure is seen]
    #[arg(long, value_name = "TEST_ID", conflicts_with = "items")]
    victim: Option<String>,
}

impl From<ShrinkOptions> for ShrinkSettings {
    fn from(it: ShrinkOptions) -> Self {
        Self { items: it.items, pytest: it.pytest, victim: it.victim }
    }
}

#[derive(Args)]
pub struct VerifyOptions {
    /// The commit that fails
    #[arg(long, value_name = "REV")]
    before: Option<String>,
    /// The commit that should not [default: HEAD]
    #[arg(long, value_name = "REV", requires = "before")]
    after: Option<String>,
    /// A setting of the side that fails. Without --before, both sides run in this folder as it is
    #[arg(long, value_name = "NAME=VALUE", value_parser = parse_setting)]
    before_env: Vec<(String, OsText)>,
    /// A setting of the side that should not
    #[arg(long, value_name = "NAME=VALUE", value_parser = parse_setting)]
    after_env: Vec<(String, OsText)>,
    /// The rate that the new side must be shown to be under
    #[arg(long, value_name = "PERCENT", default_value = "5%", value_parser = units::rate)]
    below: f64,
    #[command(flatten)]
    build: BuildOptions,
}

impl From<VerifyOptions> for VerifySettings {
    fn from(it: VerifyOptions) -> Self {
        Self {
            before: it.before,
            after: it.after,
            before_env: it.before_env,
            after_env: it.after_env,
            below: it.below,
            build: it.build.into(),
        }
    }
}

#[derive(Args)]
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
    /// Treat each merged branch as one change
    #[arg(long, requires = "good")]
    first_parent: bool,
    #[command(flatten)]
    build: BuildOptions,
}

impl From<HuntOptions> for HuntSettings {
    fn from(it: HuntOptions) -> Self {
        Self {
            items: it.items,
            pytest: it.pytest,
            victim: it.victim,
            factor: it.factor,
            factors: it.factors,
            failing: it.failing,
            good: it.good,
            bad: it.bad,
            first_parent: it.first_parent,
            build: it.build.into(),
        }
    }
}

#[derive(Args)]
#[command(next_help_heading = "Building")]
pub struct BuildOptions {
    /// Build a checked-out commit. If it fails, the commit cannot be tested
    #[arg(long, value_name = "SH")]
    build: Option<String>,
    /// Run whenever the next trial is of another commit or side, such as `pip install -e .`
    #[arg(long, value_name = "SH")]
    activate: Option<String>,
    /// How long --build and --activate may take
    #[arg(long, value_name = "DUR", default_value = "6h", value_parser = units::duration)]
    build_timeout: f64,
    /// Copy a file or folder, such as an untracked reproducer, to the same place in each tree
    #[arg(long, value_name = "PATH")]
    copy: Vec<PathBuf>,
    /// Apply a patch file, or the change that a commit made, to each commit that it fits
    #[arg(long, value_name = "FILE|REV")]
    patch: Vec<PathBuf>,
    /// How many built trees to keep
    #[arg(long, value_name = "N", default_value_t = 4, value_parser = clap::value_parser!(u8).range(2..=64))]
    keep_builds: u8,
    /// Leave the products of the last build in a tree for the next, which must then rebuild all that changed
    #[arg(long)]
    incremental: bool,
    /// Switch your own checkout, which must be clean, and put it back afterwards
    #[arg(long, conflicts_with_all = ["keep_builds", "incremental"])]
    in_place: bool,
}

impl From<BuildOptions> for BuildSettings {
    fn from(it: BuildOptions) -> Self {
        Self {
            build: it.build,
            activate: it.activate,
            build_timeout: it.build_timeout,
            copy: it.copy,
            patch: it.patch,
            keep_builds: it.keep_builds,
            incremental: it.incremental,
            in_place: it.in_place,
        }
    }
}

fn parse_setting(text: &str) -> Result<(String, OsText)> {
    let (name, value) = text
        .split_once('=')
        .filter(|(name, _)| !name.is_empty())
        .ok_or_else(|| Error::usage(format!("`{text}` is not NAME=VALUE")).hint("write it like USE_WORKAROUND=1"))?;
    Ok((name.to_owned(), OsText::new(value)))
}
