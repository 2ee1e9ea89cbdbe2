//! Where the steps before the bisect run: the user's folder, or a tree of the bad commit if that has to be built.

use super::plan::Planned;
use super::reproducer::Reproducer;
use crate::builds::Builds;
use crate::context::SearchContext;
use crate::git::Repository;
use crate::source::Source;
use hangdog_model::answer::Answer;
use hangdog_model::search::short;
use hangdog_sys::error::{Error, Result};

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
    pub fn enter(&mut self, reproducer: &Reproducer, context: &mut SearchContext) -> Result<()> {
        reproducer.with_all(context)?;
        let mut build = self.planned.build_for(reproducer);
        let activate = build.activate.take();
        if !std::mem::replace(&mut self.is_built, true) {
            let head =
                || Repository::here(&self.planned.common.invocation).ok().and_then(|repository| repository.head());
            let needs_tree =
                |bad: &&String| build.build.is_some() || !build.patch.is_empty() || head().as_ref() != Some(bad);
            match self.planned.bad().filter(needs_tree) {
                Some(bad) => self.check_out(bad, Source::open(&build, &self.planned.common)?, context)?,
                None => self.hook("build", build.build.as_deref(), context)?,
            }
        }
        self.hook("activate", activate.as_deref(), context)
    }

    fn check_out(&mut self, bad: &str, source: Source, context: &mut SearchContext) -> Result<()> {
        let tree = self.tree.insert(Builds::new(source, context)?);
        tree.warn_of_uncommitted_changes(bad, context)?;
        match tree.prepare(&(), bad, Vec::new(), context)? {
            Some(job) => context.fixed.folder = job.folder,
            None if context.is_cut_short() => {}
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

    fn hook(&self, flag: &str, script: Option<&str>, context: &mut SearchContext) -> Result<()> {
        let Some(script) = script else { return Ok(()) };
        let (job, seconds) = (context.job(context.command(), Vec::new()), self.planned.settings.build.build_timeout);
        let failure =
            context.try_hook(&format!("--{flag}"), script, &job, &format!("{flag}-hunt.log"), Some(seconds))?;
        failure.filter(|_| !context.is_cut_short()).map_or(Ok(()), |failure| Err(Error::internal(failure)))
    }

    pub fn leave(self, context: &mut SearchContext) -> Result<()> {
        context.fixed.folder = None;
        self.tree.map_or(Ok(()), |tree| tree.close(&mut Answer::default(), context))
    }
}
