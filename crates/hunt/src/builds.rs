//! Gets a commit ready for trials: checked out, patched, built and activated.

use super::context::{Environment, SearchContext};
use super::shell;
use super::source::{BuildSettings, Source};
use super::stray::StrayWatch;
use crate::git::{Extras, InPlace, Patched, Repository, Trouble, Worktrees};
use hangdog_model::OsText;
use hangdog_model::answer::Answer;
use hangdog_model::search::{Build, SearchEvent, short};
use hangdog_model::words;
use hangdog_runner::settings::check_program;
use hangdog_search::{Move, Stage};
use hangdog_sys::error::{Error, Result};
use hangdog_trial::Job;
use std::collections::HashMap;
use std::path::{Path, PathBuf};
use std::time::Instant;

enum Trees {
    Own(Worktrees),
    Borrowed(InPlace),
}

pub struct Builds<P> {
    pub repository: Repository,
    settings: BuildSettings,
    trees: Trees,
    extras: Extras,
    pub stage: Stage<P>,
    builds: HashMap<String, Build>,
    /// By patch, why it last did not fit.
    misfits: HashMap<usize, String>,
    stray: Option<StrayWatch>,
    active_tree: PathBuf,
    trees_built: usize,
}

impl<P: Clone + PartialEq> Builds<P> {
    pub fn new(source: Source, context: &mut SearchContext) -> Result<Self> {
        let Source { repository, settings, borrowed, patches, copies } = source;
        let mut extras = Extras { patches: Vec::new(), copies };
        for (number, patch) in (1..).zip(patches) {
            // A resumed search goes on with the patch that it began with.
            let file = context.record_folder().join(format!("patch{number}.diff"));
            if !file.exists() {
                let unfinished = file.with_extension("part");
                let written = std::fs::write(&unfinished, patch).and_then(|()| std::fs::rename(&unfinished, &file));
                written.map_err(|error| Error::cannot("write", &file, error))?;
            }
            extras.patches.push(file);
        }
        let (trees, slots, stray) = match borrowed {
            Some(borrowed) => {
                context.say(&format!(
                    "switching your checkout; should hangdog be killed, `git checkout {}` puts it back",
                    borrowed.home()
                ));
                (Trees::Borrowed(borrowed), 1, None)
            }
            None => {
                let mut stray = StrayWatch::new();
                stray.iter_mut().for_each(|stray| stray.watch(&repository.top, context.record_folder()));
                (
                    Trees::Own(Worktrees::under(context.record_folder(), &repository, settings.incremental)?),
                    settings.keep_builds,
                    stray,
                )
            }
        };
        let builds = context.past.builds.iter().map(|build| (build.commit.clone(), build.clone())).collect();
        let (stage, active_tree) = (Stage::with_slots(slots.into()), repository.top.clone());
        Ok(Self {
            repository,
            settings,
            trees,
            extras,
            stage,
            builds,
            misfits: HashMap::new(),
            stray,
            active_tree,
            trees_built: 0,
        })
    }

    pub fn failure(&self, commit: &str) -> Option<&str> {
        self.builds.get(commit)?.failure.as_deref()
    }

    /// For commits that cannot be tested.
    pub fn remedy(&self) -> &'static str {
        match self.misfits.is_empty() {
            true => "--patch or --copy",
            false => "a smaller --patch, such as `git diff REV^ REV -- FILE`",
        }
    }

    /// Warns if the newest end leaves out work that the user may think is being tested.
    pub fn warn_of_uncommitted_changes(&self, commit: &str, context: &mut SearchContext) -> Result<()> {
        if self.repository.head().as_deref() == Some(commit) {
            let is_copied =
                |file: &&String| self.extras.copies.iter().any(|(_, place)| Path::new(file).starts_with(place));
            if let Some(file) = self.repository.changed_files()?.iter().find(|file| !is_copied(file)) {
                context.warn(format!(
                    "only commits are tested, so your uncommitted changes, such as those to {file}, are not"
                ))?;
            }
        }
        Ok(())
    }

    /// Whether preparing `probe` would change what the trials of the `running` ones see.
    pub fn disturbs(&self, probe: &P, running: &[&P]) -> bool {
        match self.stage.plan(probe) {
            Move::Stay => false,
            _ if self.settings.activate.is_some() => true,
            Move::Activate { .. } => false,
            Move::Build { slot } => self.stage.built_in(slot).is_some_and(|built| running.contains(&built)),
        }
    }

    /// `None` if the commit cannot be tested; `failure` then says why.
    pub fn prepare(
        &mut self,
        probe: &P,
        commit: &str,
        environment: Environment,
        context: &mut SearchContext,
    ) -> Result<Option<Job>> {
        let (slot, needs_building) = match self.stage.plan(probe) {
            Move::Stay => return Ok(Some(self.job(environment, context))),
            Move::Activate { slot } => (slot, false),
            Move::Build { slot } => (slot, true),
        };
        self.active_tree = match &self.trees {
            Trees::Own(worktrees) => worktrees.tree(slot),
            Trees::Borrowed(_) => self.repository.top.clone(),
        };
        let job = self.job(environment, context);
        let mut build = Build { commit: commit.to_owned(), ..Build::default() };
        let mut ready = Ok(());
        if needs_building {
            let start = Instant::now();
            ready = self.build(slot, &job, &mut build, context);
            build.seconds = start.elapsed().as_secs_f64();
            if ready.is_ok() {
                self.stage.built(slot, probe.clone(), build.seconds);
            }
        }
        let start = Instant::now();
        match ready.and_then(|()| self.activate(&job, commit, context)) {
            Ok(()) => self.stage.activated(slot, start.elapsed().as_secs_f64()),
            Err(Trouble::Unfit(why)) => {
                self.stage.spoiled(slot);
                build.failure = Some(why);
            }
            Err(Trouble::Fatal(error)) => return Err(error),
        }
        let is_ready = build.failure.is_none();
        if (needs_building || !is_ready) && !context.is_cut_short() {
            if let Some(failure) = &build.failure {
                context.say(&format!("{} cannot be tested: {failure}", short(commit)));
            }
            context.record(SearchEvent::Build(build.clone()))?;
            self.builds.insert(commit.to_owned(), build);
        }
        Ok(is_ready.then_some(job))
    }

    fn folder(&self) -> PathBuf {
        self.active_tree.join(&self.repository.subfolder).components().collect()
    }

    fn job(&self, mut environment: Environment, context: &SearchContext) -> Job {
        let folder = OsText::new(self.folder());
        // Makefiles trust it.
        environment.push(("PWD".into(), folder.clone()));
        Job { folder: Some(folder), ..context.job(context.command(), environment) }
    }

    fn hook(
        &self,
        flag: &str,
        script: Option<&String>,
        job: &Job,
        commit: &str,
        context: &mut SearchContext,
    ) -> Result<(), Trouble> {
        let Some(script) = script else { return Ok(()) };
        let log_name = format!("{flag}-{}.log", short(commit));
        let failure =
            context.try_hook(&format!("--{flag}"), script, job, &log_name, Some(self.settings.build_timeout))?;
        failure.map_or(Ok(()), |why| Err(Trouble::Unfit(why)))
    }

    fn build(&mut self, slot: usize, job: &Job, build: &mut Build, context: &mut SearchContext) -> Result<(), Trouble> {
        context.show_progress(format!("building {}", short(&build.commit)));
        let patched = match &mut self.trees {
            Trees::Own(worktrees) => {
                for submodule in worktrees.check_out(slot, &build.commit)? {
                    context.warn(format!("submodule {} stays empty, as it is in your checkout; `git submodule update --init --recursive` there fills it", submodule.display()))?;
                }
                worktrees.add(slot, &self.extras)?
            }
            Trees::Borrowed(borrowed) => borrowed.check_out(&build.commit, &self.extras)?,
        };
        for (at, patched) in patched.into_iter().enumerate() {
            build.patched.push(patched == Patched::Changed);
            if let Patched::Misfit(why) = patched {
                self.misfits.insert(at, format!("; at {}, {}", short(&build.commit), words::clipped(&why, 200)));
            }
        }
        std::fs::create_dir_all(self.folder())?;
        self.hook("build", self.settings.build.as_ref(), job, &build.commit, context)?;
        self.trees_built += 1;
        match &mut self.stray {
            // Two trees are enough to show a job that keeps using the one last built, where trials take turns.
            Some(stray) if self.trees_built <= 2 && !context.has_several_slots() => {
                stray.watch(&self.active_tree, context.record_folder())
            }
            _ => {}
        }
        if self.trees_built == 1 {
            self.warn_of_missing_files(context)?;
        }
        Ok(())
    }

    fn activate(&mut self, job: &Job, commit: &str, context: &mut SearchContext) -> Result<(), Trouble> {
        self.hook("activate", self.settings.activate.as_ref(), job, commit, context)?;
        let program = Path::new(&context.command()[0]);
        if program.components().count() > 1 && check_program(self.folder().join(program).as_os_str()).is_err() {
            let problem = format!("there is no program {} in the tree of {}", program.display(), short(commit));
            return Err(match context.trials_run() {
                0 => Error::usage(problem)
                    .hint("--build can make it, or --copy can bring it in from your checkout")
                    .into(),
                _ => Trouble::Unfit(problem),
            });
        }
        // What git and the hooks opened is not the job's doing.
        self.stray.iter_mut().for_each(|stray| drop(stray.take_opened()));
        Ok(())
    }

    fn warn_of_missing_files(&self, context: &mut SearchContext) -> Result<()> {
        let is_missing = |path: &&Path| path.is_relative() && path.is_file() && !self.folder().join(path).exists();
        match context.command()[1..].iter().map(Path::new).find(is_missing).map(Path::to_owned) {
            Some(path) => context.warn(format!(
                "{0} is not in the tree under test; if the job needs it, add --copy {0}",
                path.display()
            )),
            None => Ok(()),
        }
    }

    pub fn after_trial(&mut self, context: &mut SearchContext) -> Result<()> {
        let Some(file) = self.stray.as_mut().and_then(|stray| {
            stray.stray_file(&self.active_tree, &self.repository, |file| context.is_run_by_a_hook(file))
        }) else {
            return Ok(());
        };
        self.stray = None;
        context.warn(format!(
            "the job loads {} from outside the tree under test, so that code is the same at every commit; \
             for an editable install, add --activate 'pip install -e .'",
            file.display()
        ))
    }

    /// Warns of patches that did nothing, or that could account for a difference between `compared` commits.
    pub fn warn_of_patches(&self, compared: &[&str], context: &mut SearchContext) -> Result<()> {
        for (at, patch) in self.settings.patch.iter().enumerate() {
            let changed = |build: &Build| build.patched.get(at) == Some(&true);
            let compared: Vec<bool> =
                compared.iter().filter_map(|&commit| self.builds.get(commit)).map(changed).collect();
            if !self.builds.is_empty() && !self.builds.values().any(changed) {
                let why = self.misfits.get(&at).map_or("", |why| why);
                context
                    .warn(format!("--patch {} changed none of the commits that were built{why}", patch.display()))?;
            } else if compared.contains(&true) && compared.contains(&false) {
                context.warn(format!(
                    "--patch {} changed only one of the commits compared, so the difference may be its doing",
                    patch.display()
                ))?;
            }
        }
        Ok(())
    }

    /// The commands that make the user's checkout like the tree of `commit`.
    pub fn steps_to(&self, commit: &str, environment: &Environment) -> Vec<String> {
        let patched = self.builds.get(commit).map_or(&[][..], |build| &build.patched);
        let patches = self.extras.patches.iter().zip(patched).filter(|&(_, &changed)| changed);
        let patches = patches.map(|(file, _)| format!("git apply --3way {}", shell::quoted(file)));
        let hooks = self.settings.hooks().into_iter().map(|(_, script)| shell::hook(script, environment));
        let top = &self.repository.top;
        let submodules = if top.join(".gitmodules").exists() { " --recurse-submodules" } else { "" };
        let checkout = format!("git checkout --detach{submodules} {}", short(commit));
        let copies = self.extras.copies.iter().filter_map(|(source, place)| match top.join(place) {
            target if !source.starts_with(top) => {
                Some(shell::command(&[], ["cp".as_ref(), "-RT".as_ref(), source.as_path(), &target]))
            }
            target if self.repository.tracks(place) => {
                Some(format!("git checkout {} -- {}", short(&self.repository.head()?), shell::quoted(target)))
            }
            _ => None,
        });
        [checkout].into_iter().chain(patches).chain(copies).chain(hooks).collect()
    }

    /// Removes the worktrees, or puts the user's checkout back.
    pub fn close(self, answer: &mut Answer, context: &mut SearchContext) -> Result<()> {
        if self.settings.activate.is_some() {
            answer.hints.push("--activate last ran for a commit under test; run it again in your checkout".into());
        }
        let Trees::Borrowed(mut borrowed) = self.trees else { return Ok(()) };
        let returned = borrowed.give_back();
        borrowed.take_warning().map_or(Ok(()), |warning| context.warn(warning))?;
        if self.settings.build.is_some() {
            context.warn(format!(
                "your checkout is back on {}, but what is built in it is of another commit: rebuild it",
                borrowed.home()
            ))?;
        }
        returned
    }
}
