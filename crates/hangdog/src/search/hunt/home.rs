//! Where the steps before the bisect run: the user's folder, or a tree of the bad commit if that has to be built.

use super::plan::Planned;
use super::reproducer::Reproducer;
use crate::error::{Error, Result};
use crate::git::Repository;
use crate::search::builds::Builds;
use crate::search::lab::Lab;
use crate::search::source::Source;
use hangdog_model::answer::Answer;
use hangdog_model::search::short;
use std::path::Path;

pub struct Home<'a> {
    planned: &'a Planned,
    tree: Option<Builds<()>>,
    is_built: bool,
}

impl<'a> Home<'a> {
    pub fn new(planned: &'a Planned) -> Home<'a> {
        Home { planned, tree: None, is_built: false }
    }

    /// Builds at the first call, which a resumed hunt may never make, and activates the reproducer's levels.
    pub fn enter(&mut self, reproducer: &Reproducer, lab: &mut Lab) -> Result<()> {
        reproducer.with_all(lab)?;
        let mut build = self.planned.build_for(reproducer);
        let activate = build.activate.take();
        if !std::mem::replace(&mut self.is_built, true) {
            let head = || Repository::around(Path::new(".")).ok().and_then(|repository| repository.head());
            let needs_tree =
                |bad: &&String| build.build.is_some() || !build.patch.is_empty() || head().as_ref() != Some(bad);
            match self.planned.bad().filter(needs_tree) {
                Some(bad) => self.check_out(bad, Source::open(&build, &self.planned.common)?, lab)?,
                None => self.hook("build", build.build.as_deref(), lab)?,
            }
        }
        self.hook("activate", activate.as_deref(), lab)
    }

    fn check_out(&mut self, bad: &str, source: Source, lab: &mut Lab) -> Result<()> {
        let tree = self.tree.insert(Builds::new(source, lab)?);
        tree.warn_of_uncommitted_changes(bad, lab)?;
        match tree.prepare(&(), bad, Vec::new(), lab)? {
            Some(job) => lab.fixed.folder = job.folder,
            None if lab.is_interrupted() => {}
            None => {
                let problem = format!(
                    "the bad commit {} cannot be tested: {}",
                    short(bad),
                    tree.failure(bad).unwrap_or_default()
                );
                return Err(Error::internal(problem));
            }
        }
        Ok(())
    }

    fn hook(&self, flag: &str, script: Option<&str>, lab: &mut Lab) -> Result<()> {
        let Some(script) = script else { return Ok(()) };
        let (job, seconds) = (lab.job(lab.command(), Vec::new()), self.planned.options.build.build_timeout);
        let failure = lab.try_hook(&format!("--{flag}"), script, &job, &format!("{flag}-hunt.log"), Some(seconds))?;
        failure.filter(|_| !lab.is_interrupted()).map_or(Ok(()), |failure| Err(Error::internal(failure)))
    }

    pub fn leave(self, lab: &mut Lab) -> Result<()> {
        lab.fixed.folder = None;
        self.tree.map_or(Ok(()), |tree| tree.close(&mut Answer::default(), lab))
    }
}
