//! The user's shell commands around a slot's trials.

use super::{Activation, Slot, local_pids, started, variable};
use crate::evidence;
use hangdog_model::{Exit, Note, NoteKind, OsText, Pid, Scene, Trial, words};
use hangdog_sys::error::{Error, Result};
use hangdog_trial::{Hook, HookEnd, Job, Reply, Request};
use std::collections::BTreeSet;
use std::path::Path;
use std::sync::Arc;

fn pid_list(pids: &[Pid]) -> String {
    pids.iter().map(Pid::to_string).collect::<Vec<_>>().join(" ")
}

/// The last line of a hook's log after a colon, or nothing.
pub fn last_words(log: &Path) -> String {
    let output = hangdog_sys::proc::read_text(log).unwrap_or_default();
    let line = output.lines().rfind(|line| !line.trim().is_empty());
    line.map(|line| format!(": {}", words::clipped(line, 200))).unwrap_or_default()
}

impl Slot<'_> {
    /// Runs a shell command in the folder and environment of `place`, adding its output to `log`.
    pub fn hook(&mut self, script: &str, place: &Job, log: &Path, timeout_seconds: Option<f64>) -> Result<HookEnd> {
        // The job or another hook may have removed the record, which is made whole again later.
        let _ = std::fs::create_dir_all(&self.session.folder);
        let environment = [&self.environment[..], &place.environment].concat();
        let hook = Hook {
            script: script.to_owned(),
            environment,
            folder: place.folder.clone(),
            log: OsText::new(log),
            timeout_seconds,
        };
        if let Some((placement, node)) = self.placement.zip(self.node.as_ref()).filter(|_| self.hook_keeper.is_none()) {
            let joined = placement.join(node, &|| !self.session.cancel().is_stopping());
            if self.session.cancel().is_stopping() {
                return Ok(HookEnd::Interrupted);
            }
            self.session.cancel().register(&self.hook_keeper.insert(joined?).remote);
        }
        let keeper = started(&mut self.hook_keeper, self.session)?;
        self.session.cancel().begin(&keeper.remote, &Request::Hook(hook));
        loop {
            match keeper.receive()? {
                Reply::HookEnded(end) => return Ok(end),
                Reply::CouldNotStart(why) => {
                    return Err(Error::internal(format!("a hook could not be started: {why}")));
                }
                _ => {}
            }
        }
    }

    /// Runs a hook that nothing can go on without. `flag` is its name, such as `reset`.
    pub fn required_hook(&mut self, flag: &str, script: &str, place: &Job, timeout_seconds: Option<f64>) -> Result<()> {
        let log = self.session.folder.join(format!("{flag}-{}.log", self.index));
        // Only the latest run's output is kept.
        let _ = std::fs::remove_file(&log);
        let (what, hint) = match self.hook(script, place, &log, timeout_seconds)? {
            HookEnd::Exited(Exit::Code(0)) | HookEnd::Interrupted => return Ok(()),
            HookEnd::Exited(exit) => (exit.to_string(), ""),
            HookEnd::TimedOut => (
                format!("was still running after {}", words::duration(timeout_seconds.unwrap_or(0.0))),
                "; --hook-timeout gives it longer",
            ),
        };
        Err(Error::internal(format!("--{flag} {what}{}", last_words(&log)))
            .hint(format!("its output is in {}{hint}", log.display())))
    }

    pub(super) fn set_up(&mut self, place: &Job) -> Result<()> {
        self.settings.setup.as_ref().map_or(Ok(()), |script| self.required_hook("setup", script, place, None))
    }

    pub(super) fn run_hooks_before(&mut self, job: &Job) -> Result<()> {
        let seconds = Some(self.settings.hook_timeout_seconds());
        if let Some(script) = self.settings.reset.as_ref().filter(|_| self.needs_reset) {
            self.required_hook("reset", script, job, seconds)?;
        }
        let is_new = |wanted: &Activation| self.activated.as_ref().is_none_or(|done| !Arc::ptr_eq(done, wanted));
        if let Some(wanted) = self.activation.clone().filter(is_new) {
            self.required_hook("activate", &wanted.0, &wanted.1, seconds)?;
            self.activated = Some(wanted);
        }
        Ok(())
    }

    /// Runs `--on-hang`. Its failure is noted in the trial, and stops nothing.
    pub(crate) fn on_hang(&mut self, script: &str, trial: &mut Trial, scene: Option<&Scene>, job: &Job) {
        let mut place = job.clone();
        let (culprits, all) = scene.map(|scene| local_pids(trial, scene)).unwrap_or_default();
        let hosts = trial.finding.iter().flat_map(|finding| &finding.culprits).map(|culprit| &*culprit.host);
        place.environment.extend([
            variable("CULPRIT_PIDS", pid_list(&culprits)),
            variable("PIDS", pid_list(&all)),
            variable("SUMMARY", trial.finding.as_ref().map(|it| it.summary.replace('\0', "")).unwrap_or_default()),
            variable("CULPRIT_HOSTS", Vec::from_iter(BTreeSet::from_iter(hosts)).join(" ")),
        ]);
        let mut end = Ok(HookEnd::Interrupted);
        evidence::save(self.session, trial, "the output of --on-hang", |folder| {
            place.environment.push(variable("EVIDENCE", folder));
            end = self.hook(script, &place, &folder.join("on-hang.log"), Some(self.settings.hook_timeout_seconds()));
            Ok(())
        });
        let trouble = match end {
            Ok(HookEnd::Exited(Exit::Code(0)) | HookEnd::Interrupted) => None,
            Ok(HookEnd::Exited(exit)) => Some(exit.to_string()),
            Ok(HookEnd::TimedOut) => Some("ran out of time, and was ended".to_owned()),
            Err(error) => Some(format!("failed: {error}")),
        };
        trial.notes.extend(trouble.map(|trouble| Note::new(NoteKind::Evidence, format!("--on-hang {trouble}"))));
    }
}
