//! Switching between settings in the user's own folder, for searches that check nothing out.

use super::context::SearchContext;
use hangdog_search::{Move, Stage};
use hangdog_sys::error::Result;
use hangdog_trial::Job;
use std::time::Instant;

pub struct Switch<P> {
    pub stage: Stage<P>,
    pub last_failure: Option<String>,
    failures: u32,
    hook_seconds: Option<f64>,
}

impl<P: Clone + PartialEq> Switch<P> {
    pub fn new(hook_seconds: Option<f64>) -> Self {
        Self { stage: Stage::with_slots(1), last_failure: None, failures: 0, hook_seconds }
    }

    /// Whether hooks would have to run first, which no trial in flight must see.
    pub fn is_a_switch(&self, probe: &P) -> bool {
        self.stage.plan(probe) != Move::Stay
    }

    /// Runs `hooks`, each a flag and its script, unless the last trial was of the same probe.
    /// `None` if one fails.
    pub fn prepare(
        &mut self,
        probe: &P,
        job: Job,
        hooks: &[(&str, &str)],
        context: &mut SearchContext,
    ) -> Result<Option<Job>> {
        if !self.is_a_switch(probe) {
            return Ok(Some(job));
        }
        let start = Instant::now();
        for (flag, script) in hooks {
            if let Some(failure) = context.try_hook(
                &format!("--{flag}"),
                script,
                &job,
                &format!("{flag}-{}.log", self.failures),
                self.hook_seconds,
            )? {
                self.failures += 1;
                self.stage.spoiled(0);
                if !context.is_cut_short() {
                    context.warn(format!("settings for which --{flag} fails are not tested"))?;
                    context.say(&failure);
                }
                self.last_failure = Some(failure);
                return Ok(None);
            }
        }
        self.stage.built(0, probe.clone(), if hooks.is_empty() { 0.0 } else { start.elapsed().as_secs_f64() });
        self.stage.activated(0, 0.0);
        Ok(Some(job))
    }
}
