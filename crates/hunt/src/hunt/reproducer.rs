//! The user's command with levels and items put in, as far as they are not what a step varies.

use super::plan::Planned;
use crate::context::{Environment, SearchContext};
use crate::isolate::Levels;
use crate::{items, pytest, shrink};
use hangdog_model::answer::Answer;
use hangdog_model::search::{Factor, Suite};
use hangdog_search::isolate::Config;
use hangdog_sys::error::Result;
use std::ffi::OsString;

#[derive(Clone)]
pub struct Reproducer {
    command: Vec<OsString>,
    pub factors: Vec<Factor>,
    pub activate: Option<String>,
    pub config: Config,
    /// Empty for a test suite that has not been shrunk, which runs as it is.
    pub items: Vec<String>,
    pub all_items: Vec<String>,
    /// The test that fails, which is the last of both lists.
    pub victim: Option<String>,
    suite: Option<Suite>,
}

impl Reproducer {
    pub fn whole(planned: &Planned, context: &SearchContext) -> Reproducer {
        let factors = planned.plan.factors.clone();
        Reproducer {
            command: context.command().to_vec(),
            activate: planned.settings.build.activate.clone(),
            config: planned.failing.clone().unwrap_or(vec![0; factors.len()]),
            factors,
            items: planned.plan.items.clone(),
            all_items: planned.plan.items.clone(),
            victim: None,
            suite: None,
        }
    }

    pub fn levels(&self) -> Levels {
        Levels::new(self.factors.clone(), self.activate.clone())
    }

    pub fn activation(&self) -> Option<String> {
        self.levels().activation(&self.config)
    }

    pub fn is_shrunk(&self) -> bool {
        self.items.len() < self.all_items.len()
    }

    /// This one's levels, but for those that are named.
    pub fn config_with(&self, levels: &std::collections::BTreeMap<String, String>) -> Config {
        let level = |factor: &Factor| factor.levels.iter().position(|level| Some(level) == levels.get(&factor.name));
        self.factors.iter().zip(&self.config).map(|(factor, &own)| level(factor).unwrap_or(own)).collect()
    }

    pub fn take_levels(&mut self, reproduced: &Answer) {
        self.config = self.config_with(&reproduced.factors);
    }

    pub fn take_items(&mut self, shrunk: Option<&Answer>, context: &SearchContext) {
        if let Some((shrunk, plan)) = shrunk.zip(shrink::recorded_plan(&context.past)) {
            self.all_items = plan.items.into_iter().chain(plan.victim.clone()).collect();
            (self.items, self.victim, self.suite) = (shrunk.items.clone(), plan.victim, plan.suite);
        }
    }

    pub fn unshrunk(&self) -> Reproducer {
        let items = if self.suite.is_some() { Vec::new() } else { self.all_items.clone() };
        Reproducer { items, suite: None, ..self.clone() }
    }

    /// Has the context's jobs run this, with the items still to be put in.
    pub fn with_levels_only(&self, context: &mut SearchContext) {
        context.fixed.items = None;
        (context.fixed.command, context.fixed.environment) = self.levels().command(&self.config, &self.command);
    }

    /// Has the context's jobs run this, with the levels still to be put in.
    pub fn with_items_only(&self, context: &mut SearchContext) -> Result<()> {
        (context.fixed.command, context.fixed.environment) = (self.command.clone(), Vec::new());
        self.put_items(context)
    }

    pub fn with_all(&self, context: &mut SearchContext) -> Result<()> {
        self.with_levels_only(context);
        self.put_items(context)
    }

    fn put_items(&self, context: &mut SearchContext) -> Result<()> {
        // Trials that run side by side may have different lists.
        let file = context.record_folder().join(format!("items-{:x}.txt", digest(&self.items)));
        context.fixed.items = None;
        if self.suite.is_some() {
            let (command, environment) = pytest::selecting(&self.items, &file, context)?;
            context.fixed.command = command;
            context.fixed.environment.extend(environment);
        } else {
            items::write_if_read(&self.items, &file, context.command())?;
            context.fixed.items = Some((self.items.clone(), file));
        }
        Ok(())
    }

    /// As it runs without hangdog's help. `file_name` is that of its list in the record, should it need one.
    pub fn standing_alone(&self, file_name: &str, context: &SearchContext) -> Result<(Vec<OsString>, Environment)> {
        let levels = self.levels();
        let Some(suite) = &self.suite else {
            let (command, environment) = levels.command(&self.config, &self.command);
            return Ok((
                items::command_with(&self.items, &context.record_folder().join(file_name), &command)?,
                environment,
            ));
        };
        // Levels go into the user's command, and not into the ids of the tests.
        let mut command = pytest::plain_command(suite, &self.items);
        let tests = command.split_off(suite.command.len());
        let (command, environment) = levels.command(&self.config, &command);
        Ok(([command, tests].concat(), environment))
    }
}

fn digest(items: &[String]) -> u64 {
    use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};
    BuildHasherDefault::<DefaultHasher>::new().hash_one(items)
}
