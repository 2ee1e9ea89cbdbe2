//! Where searches run: the record, the slots that run their trials, and the budget.

mod hooks;
mod hunted;
mod options;
mod rerun;

pub use options::SearchOptions;
pub use rerun::LONGEST_PRINTED_COMMAND;

use super::past::Past;
use super::pool::Pool;
use crate::chaos::{Wish, with_recipe};
use crate::cluster::Placement;
use crate::error::Result;
use crate::resume::Invocation;
use crate::session::Session;
use crate::slot::{self, Activation, Slot};
use crate::{console, interrupts};
use hangdog_model::answer::{Answer, StepName};
use hangdog_model::chaos::ChaosRole;
use hangdog_model::recipe::Recipe;
use hangdog_model::search::{Plan, SearchEvent, SetAside};
use hangdog_model::{Counts, Event, OsText, SlotCounts, Trial, exit_code, signal_name, words};
use hangdog_report::text::{self, plain};
use hangdog_search::Settings;
use hangdog_trial::Job;
use std::ffi::OsString;
use std::path::Path;
use std::sync::{Mutex, PoisonError};

pub type Environment = Vec<(String, OsText)>;

/// What every job of a search starts from. A hunt puts in here what its other steps vary.
#[derive(Default)]
pub struct Fixed {
    pub command: Vec<OsString>,
    pub environment: Environment,
    pub folder: Option<OsText>,
}

pub struct Lab<'a> {
    options: &'a SearchOptions,
    session: &'a Session,
    /// For builds, and other hooks that concern all slots.
    home: Slot<'a>,
    pub pool: Pool,
    placement: Option<&'a Placement>,
    /// For the trials that start from now on.
    activation: Option<Activation>,
    progress: &'a Mutex<String>,
    pub past: Past,
    pub fixed: Fixed,
    arguments: &'a [OsString],
    /// The step of a hunt that is under way, and the share of the budget at which it must end.
    step: Option<(StepName, Option<f64>)>,
}

/// Opens the record, lets `search` work, and prints its answer. Gives the exit code.
pub fn conduct(
    options: &SearchOptions,
    invocation: &Invocation,
    past: Past,
    search: impl FnOnce(&mut Lab) -> Result<Answer>,
) -> Result<u8> {
    options.slots.check(&options.trial)?;
    let session = Session::open(&options.record, invocation, options.trial.patience, |_| {})?;
    let progress = Mutex::new(String::new());
    let (fixed, arguments) =
        (Fixed { command: options.job.command.clone(), ..Fixed::default() }, &invocation.arguments[..]);
    let placement = options.slots.placement(&options.trial);
    let (session, progress, placement) = (&session, &progress, placement.as_ref());
    let work = move || {
        placement.iter().for_each(|placement| past.hosts_set_aside.iter().for_each(|host| placement.set_aside(host)));
        let (home, slots) =
            slot::set_up_slots(session, (&options.slots, &options.trial), placement, &options.job.job())?;
        std::thread::scope(|scope| {
            let (pool, activation, step) = (Pool::new(scope, slots), None, None);
            let mut lab =
                Lab { options, session, home, pool, placement, activation, progress, past, fixed, arguments, step };
            let answer = search(&mut lab)?;
            lab.publish(answer)
        })
    };
    let result = console::with_status(true, || Some(status(options, session, progress)), work);
    if result.is_err() {
        // A keeper that was killed has left its job to us.
        hangdog_trial::sweep::end_descendants();
    }
    let summary = session.close(&result);
    let code = match &summary.answer {
        Some(answer) if answer.steps.is_empty() || summary.counts.total() == 0 => answer.outcome.exit_code(),
        Some(_) => summary.counts.worst().exit_code(),
        None => exit_code::UNDECIDED,
    };
    session.conclude(&summary, &text::summary(&summary), false, result, code)
}

fn status(options: &SearchOptions, session: &Session, progress: &Mutex<String>) -> String {
    let (elapsed, progress) =
        (words::duration(session.elapsed_seconds()), progress.lock().unwrap_or_else(PoisonError::into_inner).clone());
    let state = session.state();
    let of_trials = options.max_trials.map(|most| format!(" of {most}")).unwrap_or_default();
    let waiting = state.waiting.values().next().map(|waiting| format!("; {waiting}")).unwrap_or_default();
    format!("{}{of_trials} trials in {elapsed}; {progress}{waiting}", state.tally.counts.total())
}

impl Lab<'_> {
    pub fn settings(&self) -> Settings {
        Settings { seed: self.session.seed, min_rate: self.options.min_rate }
    }

    pub fn record_folder(&self) -> &Path {
        &self.session.folder
    }

    pub fn command(&self) -> &[OsString] {
        &self.fixed.command
    }

    /// The job with another command line and further variables.
    pub fn job(&self, command: &[OsString], environment: Environment) -> Job {
        let (environment, folder) = ([&self.fixed.environment[..], &environment].concat(), self.fixed.folder.clone());
        let job =
            Job { command: command.iter().map(OsText::new).collect(), environment, folder, ..self.options.job.job() };
        self.recipe().map(|recipe| with_recipe(&job, recipe, ChaosRole::Hold)).unwrap_or(job)
    }

    /// The one that every trial of a search gets.
    pub fn recipe(&self) -> Option<&Recipe> {
        self.given_recipe().or(self.past.recipe.as_ref()).filter(|recipe| !recipe.is_plain())
    }

    pub fn given_recipe(&self) -> Option<&Recipe> {
        if let Some(Wish::Replay(recipe)) = &self.options.chaos.chaos { Some(recipe) } else { None }
    }

    pub fn has_budget(&self) -> bool {
        self.options.duration.is_some() || self.options.max_trials.is_some()
    }

    pub fn is_to_learn_chaos(&self) -> bool {
        self.options.chaos.chaos == Some(Wish::Learn) && self.past.recipe.is_none()
    }

    pub fn hold_recipe(&mut self, recipe: Recipe) -> Result<()> {
        self.record(SearchEvent::Chaos { recipe: recipe.to_string() })?;
        self.past.recipe = Some(recipe);
        Ok(())
    }

    /// The share of `--for` or `--max-trials` that is gone.
    pub fn budget_spent(&self) -> f64 {
        self.session.budget_spent(self.options.max_trials, self.options.duration)
    }

    pub fn record(&self, event: SearchEvent) -> Result<()> {
        self.session.append(&Event::Search(event))
    }

    pub fn begin(&mut self, search: &str, plan: &Plan) -> Result<()> {
        if self.past.plan(search).is_some() {
            return Ok(());
        }
        let plan = Plan { search: search.to_owned(), ..plan.clone() };
        self.past.plans.push(plan.clone());
        self.record(SearchEvent::Plan(plan))
    }

    pub fn begin_step(&mut self, name: StepName, until_spent: Option<f64>) {
        self.step = Some((name, until_spent));
    }

    pub fn end_step(&mut self) {
        self.step = None;
    }

    pub fn counts(&self) -> Counts {
        self.session.state().tally.counts
    }

    pub fn say(&self, line: &str) {
        console::say(&format!("hangdog: {}", plain(line)));
    }

    /// Said at once, and again with the answer.
    pub fn warn(&mut self, text: String) -> Result<()> {
        if self.past.warnings.contains(&text) {
            return Ok(());
        }
        console::warn(&text);
        self.past.warnings.push(text.clone());
        self.record(SearchEvent::Warning { text })
    }

    pub fn show_progress(&self, progress: String) {
        let step = self.step.map(|(name, _)| format!("{name}: ")).unwrap_or_default();
        *self.progress.lock().unwrap_or_else(PoisonError::into_inner) = step + &progress;
    }

    pub fn trials_run(&self) -> u64 {
        self.session.state().tally.counts.total()
    }

    pub fn is_interrupted(&self) -> bool {
        interrupts::is_stopping()
    }

    /// Why no further trial may start.
    pub fn stop(&self) -> Option<String> {
        if let Some(signal) = interrupts::signal() {
            Some(format!("{} came", signal_name(signal)))
        } else if self.options.max_trials.is_some_and(|most| self.trials_run() >= most) {
            Some("--max-trials ran out".into())
        } else if self.options.duration.is_some_and(|seconds| self.session.elapsed_seconds() >= seconds) {
            Some("--for ran out".into())
        } else {
            let until = self.step.and_then(|(_, until)| until);
            until.filter(|&until| self.budget_spent() >= until).map(|_| "its share of the budget ran out".into())
        }
    }

    pub fn run_trial(&mut self, job: &Job) -> Result<Option<Trial>> {
        self.pool.run(job, self.activation.as_ref())
    }

    /// Starts it in the slot that the pool has chosen, and gives that.
    pub fn start_trial(&mut self, job: Job) -> Option<usize> {
        self.pool.start(job, self.activation.clone())
    }

    /// Whether the budget has room for a trial beside those in flight.
    pub fn may_start_trial(&self) -> bool {
        let started = self.trials_run() + self.pool.in_flight() as u64;
        self.stop().is_none() && self.options.max_trials.is_none_or(|most| started < most)
    }

    pub fn has_several_slots(&self) -> bool {
        self.options.slots.jobs > 1
    }

    /// The node that Slurm gave a trial, where hangdog could ask for another.
    pub fn host_of(&self, trial: &Trial) -> Option<String> {
        self.placement.and(trial.hosts.first().cloned())
    }

    /// Its host or its slot, whichever may differ from another trial's.
    pub fn place_of(&self, trial: &Trial) -> String {
        let environment = self.options.slots.values_of(trial.slot.min(self.options.slots.jobs - 1)).collect();
        self.host_of(trial)
            .unwrap_or_else(|| SlotCounts { slot: trial.slot, environment, ..SlotCounts::default() }.name())
    }

    pub fn set_aside(&mut self, decision: SetAside, why: String) -> Result<()> {
        self.placement.iter().for_each(|placement| placement.set_aside(&decision.host));
        self.past.hunted.take_if(|_| decision.restarts);
        self.record(SearchEvent::SetAside(decision))?;
        self.warn(why)
    }
}
