//! What searches share: the record, the slots that run their trials, and the budget.

mod hooks;
mod hunted;
mod rerun;

pub use rerun::LONGEST_PRINTED_COMMAND;

use crate::past::Past;
use crate::settings::SearchSettings;
use hangdog_model::answer::{Answer, StepName};
use hangdog_model::chaos::ChaosRole;
use hangdog_model::recipe::Recipe;
use hangdog_model::search::{Plan, SearchEvent, SetAside};
use hangdog_model::{Counts, Event, OsText, SlotCounts, Trial, signal_name};
use hangdog_runner::chaos::{Wish, with_recipe};
use hangdog_runner::slot::{self, Activation, Slot};
use hangdog_runner::{Invocation, Message, Placement, Pool, Session};
use hangdog_search::Settings;
use hangdog_sys::error::Result;
use hangdog_trial::Job;
use std::ffi::OsString;
use std::path::{Path, PathBuf};

pub type Environment = Vec<(String, OsText)>;

/// What every job of a search starts from. A hunt puts in here what its other steps vary.
#[derive(Default)]
pub struct Fixed {
    pub command: Vec<OsString>,
    pub environment: Environment,
    pub folder: Option<OsText>,
    /// Those that are yet to be put into the command, and the file that holds them.
    pub items: Option<(Vec<String>, PathBuf)>,
}

pub struct SearchContext<'a> {
    settings: &'a SearchSettings,
    session: &'a Session,
    /// For builds, and other hooks that concern all slots.
    home: Slot<'a>,
    pub pool: Pool,
    placement: Option<&'a Placement>,
    /// For the trials that start from now on.
    activation: Option<Activation>,
    pub past: Past,
    pub fixed: Fixed,
    /// The step of a hunt that is under way, and the share of the budget at which it must end.
    step: Option<(StepName, Option<f64>)>,
    /// `--for` has ended a build or an activation.
    has_cut_a_hook: bool,
}

/// Sets up the slots, lets `search` work, and records its answer.
pub fn conduct(
    settings: &SearchSettings,
    session: &Session,
    past: Past,
    search: impl FnOnce(&mut SearchContext) -> Result<Answer>,
) -> Result<()> {
    session.state().patience.confirm_sooner();
    let placement = Placement::of(&settings.slots, &settings.trial);
    let placement = placement.as_ref();
    if let Some(placement) = placement {
        past.hosts_set_aside.iter().for_each(|host| placement.set_aside(host));
    }
    let (home, slots) = slot::set_up_slots(session, &settings.slots, &settings.trial, placement, &settings.job())?;
    let fixed = Fixed { command: settings.command.clone(), ..Fixed::default() };
    std::thread::scope(|scope| {
        let pool = Pool::new(scope, slots);
        let mut context = SearchContext {
            settings,
            session,
            home,
            pool,
            placement,
            activation: None,
            past,
            fixed,
            step: None,
            has_cut_a_hook: false,
        };
        let answer = search(&mut context)?;
        context.publish(answer)
    })
}

impl SearchContext<'_> {
    pub fn settings(&self) -> Settings {
        Settings { seed: self.session.seed, min_rate: self.settings.min_rate }
    }

    pub fn invocation(&self) -> &Invocation {
        &self.session.invocation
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
        let with_items = self.fixed.items.as_ref().map(|(items, file)| crate::items::put_in(items, file, command));
        let command = with_items.as_deref().unwrap_or(command);
        let job =
            Job { command: command.iter().map(OsText::new).collect(), environment, folder, ..self.settings.job() };
        self.recipe().map(|recipe| with_recipe(&job, recipe, ChaosRole::Hold)).unwrap_or(job)
    }

    /// The one that every trial of a search gets.
    pub fn recipe(&self) -> Option<&Recipe> {
        self.given_recipe().or(self.past.recipe.as_ref()).filter(|recipe| !recipe.is_plain())
    }

    pub fn given_recipe(&self) -> Option<&Recipe> {
        if let Some(Wish::Replay(recipe)) = &self.settings.chaos { Some(recipe) } else { None }
    }

    pub fn has_budget(&self) -> bool {
        self.settings.duration.is_some() || self.settings.max_trials.is_some()
    }

    pub fn is_to_learn_chaos(&self) -> bool {
        self.settings.chaos == Some(Wish::Learn) && self.past.recipe.is_none()
    }

    pub fn hold_recipe(&mut self, recipe: Recipe) -> Result<()> {
        self.record(SearchEvent::Chaos { recipe: recipe.to_string() })?;
        self.past.recipe = Some(recipe);
        Ok(())
    }

    /// The share of `--for` or `--max-trials` that is gone.
    pub fn budget_spent(&self) -> f64 {
        self.session.budget_spent(self.settings.max_trials, self.settings.duration)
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
        self.session.tell(Message::Progress(line));
    }

    /// Said at once, and again with the answer.
    pub fn warn(&mut self, text: String) -> Result<()> {
        if self.past.warnings.contains(&text) {
            return Ok(());
        }
        self.session.tell(Message::Warning(&text));
        self.past.warnings.push(text.clone());
        self.record(SearchEvent::Warning { text })
    }

    pub fn show_progress(&self, progress: String) {
        let step = self.step.map(|(name, _)| format!("{name}: ")).unwrap_or_default();
        self.session.state().progress = step + &progress;
    }

    pub fn trials_run(&self) -> u64 {
        self.session.state().tally.counts.total()
    }

    pub fn is_interrupted(&self) -> bool {
        self.session.cancel().is_stopping()
    }

    /// Whether a hook that has just failed may only have been ended by an interrupt or by `--for`.
    pub fn is_cut_short(&self) -> bool {
        self.is_interrupted() || self.has_cut_a_hook
    }

    fn seconds_left(&self) -> Option<f64> {
        self.settings.duration.map(|seconds| (seconds - self.session.elapsed_seconds()).max(0.0))
    }

    /// Whether `--for` is over, which ends the trials in flight too.
    pub fn is_out_of_time(&self) -> bool {
        self.has_cut_a_hook || self.seconds_left() == Some(0.0)
    }

    /// Why no further trial may start.
    pub fn stop(&self) -> Option<String> {
        if let Some(signal) = self.session.cancel().signal() {
            Some(format!("{} came", signal_name(signal)))
        } else if self.settings.max_trials.is_some_and(|most| self.trials_run() >= most) {
            Some("--max-trials ran out".into())
        } else if self.is_out_of_time() {
            Some("--for ran out".into())
        } else {
            let until = self.step.and_then(|(_, until)| until);
            until.filter(|&until| self.budget_spent() >= until).map(|_| "its share of the budget ran out".into())
        }
    }

    /// Runs one trial, again if it is lost. Gives nothing after an interrupt, or once `--for` is over.
    pub fn run_trial(&mut self, job: &Job) -> Result<Option<Trial>> {
        while !self.is_out_of_time() && (self.pool.in_flight() > 0 || !self.is_interrupted()) {
            if self.pool.in_flight() == 0 {
                self.start_trial(job.clone());
            }
            if let Some(trial) = self.pool.wait()?.and_then(|result| result.trial) {
                return Ok(Some(trial));
            }
        }
        self.pool.abandon(true).map(|()| None)
    }

    /// Starts it in the slot that the pool has chosen, and gives that.
    pub fn start_trial(&mut self, job: Job) -> Option<usize> {
        self.pool.start(job, self.activation.clone())
    }

    /// Whether the budget has room for a trial beside those in flight.
    pub fn may_start_trial(&self) -> bool {
        let started = self.trials_run() + self.pool.in_flight() as u64;
        self.stop().is_none() && self.settings.max_trials.is_none_or(|most| started < most)
    }

    pub fn has_several_slots(&self) -> bool {
        self.settings.slots.jobs > 1
    }

    /// The node that Slurm gave a trial, where hangdog could ask for another.
    pub fn host_of(&self, trial: &Trial) -> Option<String> {
        self.placement.and(trial.hosts.first().cloned())
    }

    /// Where a trial ran: its host or its slot, whichever may differ from another trial's.
    pub fn place_of(&self, trial: &Trial) -> String {
        let environment = self.settings.slots.values_of(trial.slot.min(self.settings.slots.jobs - 1)).collect();
        self.host_of(trial)
            .unwrap_or_else(|| SlotCounts { slot: trial.slot, environment, ..SlotCounts::default() }.name())
    }

    pub fn set_aside(&mut self, decision: SetAside, why: String) -> Result<()> {
        if let Some(placement) = self.placement {
            placement.set_aside(&decision.host);
        }
        self.past.hunted.take_if(|_| decision.restarts);
        self.record(SearchEvent::SetAside(decision))?;
        self.warn(why)
    }
}
