//! Commands that repeat a search's trials without the search.

use super::{Environment, SearchContext};
use crate::shell;
use hangdog_sys::error::{Error, Result};
use std::ffi::OsString;

/// The flags of a search that `hangdog run` needs to repeat one of its trials.
const FLAGS_OF_A_TRIAL: &str = "ranks patience timeout progress ignore user-code library-code no-shim pty setup reset hosts via each-host remote-hangdog local-only on slurm-args";
pub const LONGEST_PRINTED_COMMAND: usize = 2000;

impl SearchContext<'_> {
    /// Those of the user's flags that have these names.
    pub fn flags_among(&self, names: &[&str]) -> Vec<OsString> {
        let mut words = Vec::new();
        for (name, values) in self.invocation().flags.iter().filter(|(name, _)| names.contains(&name.as_str())) {
            let flag = OsString::from(format!("--{name}"));
            words.extend(values.is_empty().then(|| flag.clone()));
            words.extend(values.iter().flat_map(|value| [flag.clone(), value.clone()]));
        }
        words
    }

    /// The flags that run one trial again, with the `--slot-env` of the slot that failed most.
    pub fn flags_of_a_trial(&self) -> Result<Vec<OsString>> {
        let slots = &self.settings.slots;
        let slot = if slots.slot_env.is_empty() { 0 } else { self.circumstances()?.worst_slot() };
        let setting = |(name, value): (String, String)| format!("--slot-env={name}={}", value.replace(',', r"\,"));
        let chaos = self.recipe().map(|recipe| format!("--chaos={recipe}"));
        let own = chaos.into_iter().chain(slots.values_of(slot.min(slots.jobs - 1)).map(setting)).map(OsString::from);
        Ok(own.chain(self.flags_among(&Vec::from_iter(FLAGS_OF_A_TRIAL.split(' ')))).collect())
    }

    /// The `hangdog run` that loops a job until it shows the hunted failure, up to its `--`.
    pub fn run_until_it_fails(&self) -> Result<Vec<OsString>> {
        let has_rivals = self.session.state().tally.has_failure(|signature| !self.is_hunted(signature));
        let hunted = self
            .hunted_pattern()
            .filter(|_| has_rivals)
            .into_iter()
            .flat_map(|pattern| ["--match".into(), pattern.into()]);
        Ok(["hangdog", "run", "--until-fail"]
            .map(OsString::from)
            .into_iter()
            .chain(hunted)
            .chain(self.flags_of_a_trial()?)
            .collect())
    }

    /// A shell command that takes `steps` and then loops the job until it fails.
    pub fn reproduce(&self, mut steps: Vec<String>, environment: &Environment, command: &[OsString]) -> Result<String> {
        steps.push(shell::command(environment, self.run_until_it_fails()?.iter().chain(&["--".into()]).chain(command)));
        let line = steps.join(" && ");
        if line.len() <= LONGEST_PRINTED_COMMAND {
            return Ok(line);
        }
        let script = self.session.folder.join("reproduce.sh");
        std::fs::write(&script, line + "\n").map_err(|error| Error::cannot("write", &script, error))?;
        Ok(format!("sh {}", shell::quoted(script)))
    }
}
