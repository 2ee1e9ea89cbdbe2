//! Builds and activations, whose failure only means that something cannot be tested.

use super::SearchContext;
use hangdog_model::{Exit, words};
use hangdog_runner::slot::{self, Activation};
use hangdog_sys::error::{Error, Result};
use hangdog_trial::{HookEnd, Job};
use std::path::Path;

fn is_out_of_space(log: &Path) -> bool {
    let said = hangdog_sys::proc::read_text(log).unwrap_or_default();
    ["No space left on device", "Disk quota exceeded"].iter().any(|complaint| said.contains(complaint))
        || log
            .parent()
            .is_some_and(|folder| rustix::fs::statvfs(folder).is_ok_and(|disk| disk.f_bfree == 0 && disk.f_blocks > 0))
}

impl SearchContext<'_> {
    /// Runs a script whose failure does not end the search, and says how it failed if it did.
    /// Only then is its output kept, in the record's file `log_name`.
    pub fn try_hook(
        &mut self,
        what: &str,
        script: &str,
        place: &Job,
        log_name: &str,
        seconds: Option<f64>,
    ) -> Result<Option<String>> {
        let slots = &self.settings.slots;
        if what == "--activate" && slots.are_several_or_away() && slots.is_per_slot(script) {
            self.activation = Some(Activation::new((script.to_owned(), place.clone())));
            return Ok(None);
        }
        let log = self.session.folder.join(log_name);
        let _ = std::fs::remove_file(&log);
        let seconds = seconds.unwrap_or(self.settings.trial.hook_timeout_seconds());
        let left = self.seconds_left().filter(|&left| left < seconds && ["--build", "--activate"].contains(&what));
        let mut end = self.home.hook(script, place, &log, left.or(Some(seconds)))?;
        if left.is_some() && matches!(end, HookEnd::TimedOut) {
            (end, self.has_cut_a_hook) = (HookEnd::Interrupted, true);
        }
        // The last trial may have wedged what is being activated, which says nothing of the next commit or levels.
        if what == "--activate"
            && !matches!(end, HookEnd::Exited(Exit::Code(0)) | HookEnd::Interrupted)
            && let Some(reset) = self.settings.trial.reset.as_ref().filter(|_| !slots.are_several_or_away())
        {
            let reset_seconds = Some(self.settings.trial.hook_timeout_seconds());
            if matches!(self.home.hook(reset, place, &log, reset_seconds)?, HookEnd::Exited(Exit::Code(0))) {
                end = self.home.hook(script, place, &log, Some(seconds))?;
            }
        }
        let how = match end {
            HookEnd::Exited(Exit::Code(0)) => return Ok(std::fs::remove_file(&log).ok().and(None)),
            HookEnd::Exited(exit) => exit.to_string(),
            HookEnd::TimedOut => format!("was still running after {}", words::duration(seconds)),
            HookEnd::Interrupted => "was interrupted".to_owned(),
        };
        let last_words = slot::last_words(&log);
        // That says nothing of the commit or the levels, and must not be recorded as if it did.
        if is_out_of_space(&log) {
            return Err(Error::internal(format!("{what} {how}, and the disk seems to be full{last_words}"))
                .hint("free some space; `--resume` then continues from what was recorded"));
        }
        Ok(Some(format!("{what} {how}{last_words} (see {})", log.display())))
    }

    pub fn is_run_by_a_hook(&self, file: &Path) -> bool {
        let name = file.file_name().unwrap_or_default().to_string_lossy();
        [&self.settings.trial.reset, &self.settings.trial.on_hang]
            .into_iter()
            .flatten()
            .any(|script| script.contains(&*name))
    }
}
