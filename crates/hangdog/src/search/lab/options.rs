//! The flags that every search takes.

use crate::chaos::{ChaosOption, Wish};
use crate::error::{Error, Result};
use crate::options::{self, JobOptions, RecordOptions, ResumeOption, SlotOptions, TrialOptions};
use crate::units;
use regex::Regex;

#[derive(clap::Args, Clone, Debug)]
pub struct SearchOptions {
    /// The signatures to hunt, such as `hang` or `crash:SIGSEGV` [default: that of the first failure]
    #[arg(long = "match", value_name = "REGEX", value_parser = units::pattern, help_heading = "Search")]
    pub hunted: Option<Regex>,
    /// Stop after N trials, with the best suspects so far
    #[arg(short = 'n', long, value_name = "N", value_parser = clap::value_parser!(u64).range(1..), help_heading = "Search")]
    pub max_trials: Option<u64>,
    /// Start trials for this long
    #[arg(long = "for", value_name = "DUR", value_parser = units::duration, help_heading = "Search")]
    pub duration: Option<f64>,
    /// Answer `not-reproduced` once the failure is shown to be rarer than this
    #[arg(long, value_name = "PERCENT", default_value = "1%", value_parser = units::rate, help_heading = "Search")]
    pub min_rate: f64,
    #[command(flatten, next_help_heading = "Search")]
    pub chaos: ChaosOption,
    #[command(flatten, next_help_heading = "Job")]
    pub job: JobOptions,
    #[command(flatten, next_help_heading = "Job")]
    pub slots: SlotOptions,
    #[command(flatten)]
    pub trial: TrialOptions,
    #[command(flatten)]
    pub record: RecordOptions,
    #[command(flatten)]
    resume: ResumeOption,
}

impl SearchOptions {
    /// A stall that misses its place in another build would read as a cure.
    pub fn check_recipe_suits_any_build(&self) -> Result<()> {
        match &self.chaos.chaos {
            Some(Wish::Replay(recipe)) if recipe.is_for_one_build() => Err(Error::usage(
                "this --chaos recipe names an instruction or a line, which is elsewhere in another build",
            )
            .hint("give a bare --chaos, and the search learns a recipe that suits every build")),
            _ => Ok(()),
        }
    }

    /// For a job that runs in this folder, unless a hook may yet provide the program.
    pub fn check_program(&self, has_hooks: bool) -> Result<()> {
        let program = &self.job.command[0];
        let is_settled = !has_hooks
            && self.slots.on.is_none()
            && self.trial.needs_program_here(&self.job.job())
            && !program.as_encoded_bytes().contains(&b'{');
        if is_settled { options::check_program(program) } else { Ok(()) }
    }
}
