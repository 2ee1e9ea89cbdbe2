//! What every search is told.

use hangdog_model::OsText;
use hangdog_model::recipe::{Kind, Move, Place, Recipe};
use hangdog_runner::Invocation;
use hangdog_runner::chaos::Wish;
use hangdog_runner::settings::{self, SlotSettings, TrialSettings};
use hangdog_sys::error::{Error, Result};
use hangdog_trial::Job;
use regex::Regex;
use std::ffi::OsString;

#[derive(Clone)]
pub struct SearchSettings {
    pub invocation: Invocation,
    /// The signatures to hunt. Without it, that of the first failure is hunted.
    pub hunted: Option<Regex>,
    pub max_trials: Option<u64>,
    /// For how many seconds the search may go on.
    pub duration: Option<f64>,
    /// A failure that is shown to be rarer than this is not reproduced.
    pub min_rate: f64,
    pub chaos: Option<Wish>,
    pub command: Vec<OsString>,
    pub ranks: Option<u32>,
    pub slots: SlotSettings,
    pub trial: TrialSettings,
}

impl SearchSettings {
    /// The job as it was given.
    pub fn job(&self) -> Job {
        Job { command: self.command.iter().map(OsText::new).collect(), ranks: self.ranks, ..Job::default() }
    }

    /// The given recipe, if it is a hold whose places are lines, which can be followed from commit to commit.
    pub fn order_by_lines(&self) -> Option<&Recipe> {
        let Some(Wish::Replay(recipe)) = &self.chaos else { return None };
        let are_lines = recipe.0.iter().flat_map(Move::places).all(|place| matches!(place, Place::Line(..)));
        (recipe.has(Kind::Hold) && are_lines).then_some(recipe)
    }

    /// A stall that misses its place in another build would read as a cure.
    pub fn check_recipe_suits_any_build(&self) -> Result<()> {
        match &self.chaos {
            Some(Wish::Replay(recipe)) if recipe.is_for_one_build() => Err(Error::usage(
                "this --chaos recipe names an instruction or a line, which is elsewhere in another build",
            )
            .hint("give a bare --chaos, and the search learns a recipe that suits every build; `verify` also takes a `hold` at lines")),
            _ => Ok(()),
        }
    }

    /// For a job that runs in this folder, unless a hook may yet provide the program.
    pub fn check_program(&self, has_hooks: bool) -> Result<()> {
        let program = &self.command[0];
        let is_settled = !has_hooks
            && self.trial.needs_program_here(&self.job(), &self.slots)
            && !program.as_encoded_bytes().contains(&b'{');
        if is_settled { settings::check_program(program) } else { Ok(()) }
    }
}
