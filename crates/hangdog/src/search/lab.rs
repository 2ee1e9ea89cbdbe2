//! Where searches run: the record, the slots that run their trials, the budget and the hunted signature.

use super::past::{Past, flags_in};
use super::pool::Pool;
use super::shell;
use crate::chaos::{ChaosOption, Wish, with_recipe};
use crate::cluster::Placement;
use crate::error::{Error, Result};
use crate::options::{self, JobOptions, RecordOptions, ResumeOption, SlotOptions, TrialOptions};
use crate::resume::Invocation;
use crate::session::Session;
use crate::slot::{self, Activation, Slot};
use crate::{console, interrupts, units};
use hangdog_judge::is_artefact;
use hangdog_model::answer::{Answer, StepName};
use hangdog_model::chaos::ChaosRole;
use hangdog_model::recipe::Recipe;
use hangdog_model::search::{Outcome, Plan, SearchEvent, SetAside};
use hangdog_model::{Counts, Event, Exit, OsText, Trial, exit_code, signal_name, words};
use hangdog_report::text::{self, plain};
use hangdog_search::Settings;
use hangdog_trial::{HookEnd, Job};
use regex::Regex;
use std::ffi::OsString;
use std::path::Path;
use std::sync::{Mutex, PoisonError};

/// As for `git bisect run`.
const CANNOT_BE_TESTED: Exit = Exit::Code(125);
const SIGNATURE_OF_A_SKIP: &str = "fail:exit-125";
/// The flags of a search that `hangdog run` needs to repeat one of its trials.
const FLAGS_OF_A_TRIAL: &str =
    "ranks patience timeout progress ignore no-shim pty setup reset hosts via each-host remote-hangdog local-only";
const LONGEST_PRINTED_COMMAND: usize = 2000;

pub type Environment = Vec<(String, OsText)>;

#[derive(clap::Args, Clone, Debug)]
pub struct SearchOptions {
    /// The signatures to hunt, such as `hang` or `crash:SIGSEGV` [default: that of the first failure]
    #[arg(long = "match", value_name = "REGEX", value_parser = units::pattern, help_heading = "Search")]
    pub hunted: Option<Regex>,
    /// Stop after N trials, with the best suspects so far
    #[arg(short = 'n', long, value_name = "N", value_parser = clap::value_parser!(u64).range(1..), help_heading = "Search")]
    pub max_trials: Option<u64>,
    /// Start trials for this long
    #[arg(long = "for", value_name = "DUR", value_parser = units::duration, help_heading = "Search")]
    pub duration: Option<f64>,
    /// Answer `not-reproduced` once the failure is shown to be rarer than this
    #[arg(long, value_name = "PERCENT", default_value = "1%", value_parser = units::rate, help_heading = "Search")]
    pub min_rate: f64,
    #[command(flatten, next_help_heading = "Search")]
    pub chaos: ChaosOption,
    #[command(flatten, next_help_heading = "Job")]
    pub job: JobOptions,
    #[command(flatten, next_help_heading = "Job")]
    pub slots: SlotOptions,
    #[command(flatten)]
    pub trial: TrialOptions,
    #[command(flatten)]
    pub record: RecordOptions,
    #[command(flatten)]
    resume: ResumeOption,
}

impl SearchOptions {
    /// A stall that misses its instruction in another build would read as a cure.
    pub(super) fn check_recipe_suits_any_build(&self) -> Result<()> {
        match &self.chaos.chaos {
            Some(Wish::Replay(recipe)) if recipe.is_for_one_build() => {
                Err(Error::usage("this --chaos recipe names an instruction, which is elsewhere in another build")
                    .hint("give a bare --chaos, and the search learns a recipe that suits every build"))
            }
            _ => Ok(()),
        }
    }

    /// For a job that runs in this folder, unless a hook may yet provide the program.
    pub(super) fn check_program(&self, has_hooks: bool) -> Result<()> {
        let program = &self.job.command[0];
        let is_settled = !has_hooks
            && self.slots.on.is_none()
            && self.trial.needs_program_here(&self.job.job())
            && !program.as_encoded_bytes().contains(&b'{');
        if is_settled { options::check_program(program) } else { Ok(()) }
    }
}

/// What every job of a search starts from. A hunt puts in here what its other steps vary.
#[derive(Default)]
pub(super) struct Fixed {
    pub command: Vec<OsString>,
    pub environment: Environment,
    pub folder: Option<OsText>,
}

pub struct Lab<'a> {
    options: &'a SearchOptions,
    session: &'a Session,
    /// For builds, and other hooks that concern all slots.
    home: Slot<'a>,
    pub(super) pool: Pool,
    placement: Option<&'a Placement>,
    /// For the trials that start from now on.
    activation: Option<Activation>,
    progress: &'a Mutex<String>,
    pub(super) past: Past,
    pub(super) fixed: Fixed,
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
    pub(super) fn settings(&self) -> Settings {
        Settings { seed: self.session.seed, min_rate: self.options.min_rate }
    }

    pub(super) fn record_folder(&self) -> &Path {
        &self.session.folder
    }

    pub(super) fn command(&self) -> &[OsString] {
        &self.fixed.command
    }

    /// The job with another command line and further variables.
    pub(super) fn job(&self, command: &[OsString], environment: Environment) -> Job {
        let (environment, folder) = ([&self.fixed.environment[..], &environment].concat(), self.fixed.folder.clone());
        let job =
            Job { command: command.iter().map(OsText::new).collect(), environment, folder, ..self.options.job.job() };
        self.recipe().map(|recipe| with_recipe(&job, recipe, ChaosRole::Hold)).unwrap_or(job)
    }

    /// The one that every trial of a search gets.
    pub(super) fn recipe(&self) -> Option<&Recipe> {
        self.given_recipe().or(self.past.recipe.as_ref()).filter(|recipe| !recipe.is_plain())
    }

    pub(super) fn given_recipe(&self) -> Option<&Recipe> {
        if let Some(Wish::Replay(recipe)) = &self.options.chaos.chaos { Some(recipe) } else { None }
    }

    pub(super) fn has_budget(&self) -> bool {
        self.options.duration.is_some() || self.options.max_trials.is_some()
    }

    pub(super) fn is_to_learn_chaos(&self) -> bool {
        self.options.chaos.chaos == Some(Wish::Learn) && self.past.recipe.is_none()
    }

    pub(super) fn hold_recipe(&mut self, recipe: Recipe) -> Result<()> {
        self.record(SearchEvent::Chaos { recipe: recipe.to_string() })?;
        self.past.recipe = Some(recipe);
        Ok(())
    }

    /// The share of `--for` or `--max-trials` that is gone.
    pub(super) fn budget_spent(&self) -> f64 {
        let of_trials = self.options.max_trials.map(|most| self.trials_run() as f64 / most as f64);
        of_trials
            .into_iter()
            .chain(self.options.duration.map(|seconds| self.session.elapsed_seconds() / seconds))
            .fold(0.0, f64::max)
    }

    pub(super) fn record(&self, event: SearchEvent) -> Result<()> {
        self.session.append(&Event::Search(event))
    }

    pub(super) fn begin(&mut self, search: &str, plan: &Plan) -> Result<()> {
        if self.past.plan(search).is_some() {
            return Ok(());
        }
        let plan = Plan { search: search.to_owned(), ..plan.clone() };
        self.past.plans.push(plan.clone());
        self.record(SearchEvent::Plan(plan))
    }

    pub(super) fn begin_step(&mut self, name: StepName, until_spent: Option<f64>) {
        self.step = Some((name, until_spent));
    }

    pub(super) fn end_step(&mut self) {
        self.step = None;
    }

    pub(super) fn counts(&self) -> Counts {
        self.session.state().tally.counts
    }

    pub(super) fn say(&self, line: &str) {
        console::say(&format!("hangdog: {}", plain(line)));
    }

    /// Said at once, and again with the answer.
    pub(super) fn warn(&mut self, text: String) -> Result<()> {
        if self.past.warnings.contains(&text) {
            return Ok(());
        }
        console::warn(&text);
        self.past.warnings.push(text.clone());
        self.record(SearchEvent::Warning { text })
    }

    pub(super) fn show_progress(&self, progress: String) {
        let step = self.step.map(|(name, _)| format!("{name}: ")).unwrap_or_default();
        *self.progress.lock().unwrap_or_else(PoisonError::into_inner) = step + &progress;
    }

    pub(super) fn trials_run(&self) -> u64 {
        self.session.state().tally.counts.total()
    }

    pub(super) fn is_interrupted(&self) -> bool {
        interrupts::is_stopping()
    }

    /// Why no further trial may start.
    pub(super) fn stop(&self) -> Option<String> {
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

    /// Runs a script whose failure does not end the search, and says how it failed if it did.
    /// Only then is its output kept, in the record's file `log_name`.
    pub(super) fn try_hook(
        &mut self,
        what: &str,
        script: &str,
        place: &Job,
        log_name: &str,
        seconds: Option<f64>,
    ) -> Result<Option<String>> {
        let slots = &self.options.slots;
        if what == "--activate" && slots.are_several_or_away() && slots.is_per_slot(script) {
            self.activation = Some(Activation::new((script.to_owned(), place.clone())));
            return Ok(None);
        }
        let log = self.session.folder.join(log_name);
        let _ = std::fs::remove_file(&log);
        let seconds = seconds.unwrap_or(self.options.trial.hook_timeout_seconds());
        let how = match self.home.hook(script, place, &log, Some(seconds))? {
            HookEnd::Exited(Exit::Code(0)) => return Ok(std::fs::remove_file(&log).ok().and(None)),
            HookEnd::Exited(exit) => exit.to_string(),
            HookEnd::TimedOut => format!("was still running after {}", words::duration(seconds)),
            HookEnd::Interrupted => "was interrupted".to_owned(),
        };
        Ok(Some(format!("{what} {how} (see {})", log.display())))
    }

    pub(super) fn is_run_by_a_hook(&self, file: &Path) -> bool {
        let name = file.file_name().unwrap_or_default().to_string_lossy();
        [&self.options.trial.reset, &self.options.trial.on_hang]
            .into_iter()
            .flatten()
            .any(|script| script.contains(&*name))
    }

    pub(super) fn run_trial(&mut self, job: &Job) -> Result<Option<Trial>> {
        self.pool.run(job, self.activation.as_ref())
    }

    /// Starts it in the slot that the pool has chosen, and gives that.
    pub(super) fn start_trial(&mut self, job: Job) -> Option<usize> {
        self.pool.start(job, self.activation.clone())
    }

    /// Whether the budget has room for a trial beside those in flight.
    pub(super) fn may_start_trial(&self) -> bool {
        let started = self.trials_run() + self.pool.in_flight() as u64;
        self.stop().is_none() && self.options.max_trials.is_none_or(|most| started < most)
    }

    pub(super) fn has_several_slots(&self) -> bool {
        self.options.slots.jobs > 1
    }

    /// The node that Slurm gave a trial, where hangdog could ask for another.
    pub(super) fn host_of(&self, trial: &Trial) -> Option<String> {
        self.placement.and(trial.hosts.first().cloned())
    }

    pub(super) fn set_aside(&mut self, decision: SetAside, why: String) -> Result<()> {
        self.placement.iter().for_each(|placement| placement.set_aside(&decision.host));
        self.past.hunted.take_if(|_| decision.restarts);
        self.record(SearchEvent::SetAside(decision))?;
        self.warn(why)
    }

    pub(super) fn is_hunted(&self, signature: &str) -> bool {
        match &self.options.hunted {
            // A pattern as loose as `.` must not turn slow trials into failures.
            Some(pattern) => {
                pattern.is_match(signature) && (!signature.starts_with("slow:") || pattern.as_str().contains("slow"))
            }
            None => self.past.hunted.as_deref() == Some(signature),
        }
    }

    /// Whether a failure is the hunted one, or could yet become so.
    pub(super) fn may_hunt(&self, signature: &str) -> bool {
        let is_open = self.options.hunted.is_none() && self.past.hunted.is_none();
        signature != SIGNATURE_OF_A_SKIP && !is_artefact(signature) && (is_open || self.is_hunted(signature))
    }

    /// Makes it the hunted one, unless there is one.
    pub(super) fn hunt(&mut self, signature: &str) -> Result<()> {
        if self.options.hunted.is_some() || self.past.hunted.is_some() {
            return Ok(());
        }
        self.past.hunted = Some(signature.to_owned());
        self.record(SearchEvent::Hunting { signature: signature.to_owned() })
    }

    pub(super) fn is_skipped(trial: &Trial) -> bool {
        // A launcher hides the status of its ranks, which the signature still shows.
        trial.exit == Some(CANNOT_BE_TESTED)
            || trial.finding.as_ref().is_some_and(|finding| finding.signature == SIGNATURE_OF_A_SKIP)
    }

    /// The first failure becomes the hunted one, unless one was asked for.
    pub(super) fn outcome_of(&mut self, trial: &Trial) -> Result<Outcome> {
        let Some(finding) = &trial.finding else { return Ok(Outcome::Miss) };
        if Self::is_skipped(trial) {
            return Ok(Outcome::Skip);
        } else if is_artefact(&finding.signature) {
            return Ok(Outcome::Other);
        }
        let (signature, is_failure) = (&finding.signature, trial.verdict.is_failure());
        if is_failure && self.options.hunted.is_none() && self.past.hunted.is_none() {
            self.hunt(signature)?;
            self.say(&format!(
                "hunting {signature}, the first failure seen ({}); --match chooses another",
                finding.summary
            ));
        } else if self.session.state().tally.count_of(signature) == 1 {
            let role = if self.is_hunted(signature) { "hunting" } else { "counting apart" };
            self.say(&format!("{role} {signature}: {}", finding.summary));
        }
        if is_failure {
            self.warn_if_commoner(signature)?;
        }
        Ok(match (self.is_hunted(signature), is_failure) {
            (true, _) => Outcome::Hit,
            (false, true) => Outcome::Other,
            (false, false) => Outcome::Slow,
        })
    }

    /// The first failure may have been a rare bystander, which would take very long to come to nothing.
    fn warn_if_commoner(&mut self, signature: &str) -> Result<()> {
        let Some(hunted) = &self.past.hunted else { return Ok(()) };
        let [hits, others] = [hunted, signature].map(|signature| self.session.state().tally.count_of(signature));
        if others < 5 * hits {
            return Ok(());
        }
        self.warn(format!(
            "{signature} is far commoner than the hunted {hunted}; if you meant that, start again with --match {}",
            shell::quoted(signature)
        ))
    }

    /// Those of the user's flags that have these names.
    pub(super) fn flags_among(&self, names: &[&str]) -> Vec<OsString> {
        let mut words = Vec::new();
        for (name, values) in flags_in(self.arguments).into_iter().filter(|(name, _)| names.contains(&&**name)) {
            let flag = OsString::from(format!("--{name}"));
            words.extend(values.is_empty().then(|| flag.clone()));
            words.extend(values.into_iter().flat_map(|value| [flag.clone(), value]));
        }
        words
    }

    pub(super) fn flags_of_a_trial(&self) -> Vec<OsString> {
        let chaos = self.recipe().map(|recipe| OsString::from(format!("--chaos={recipe}")));
        chaos.into_iter().chain(self.flags_among(&Vec::from_iter(FLAGS_OF_A_TRIAL.split(' ')))).collect()
    }

    /// As `--match` takes it.
    pub(super) fn hunted_pattern(&self) -> Option<String> {
        let exactly = |signature: &String| format!("^{}$", regex::escape(signature).replace(r"\-", "-"));
        self.options.hunted.as_ref().map(Regex::to_string).or(self.past.hunted.as_ref().map(exactly))
    }

    /// A shell command that takes `steps` and then loops the job until it fails.
    pub(super) fn reproduce(
        &self,
        mut steps: Vec<String>,
        environment: &Environment,
        command: &[OsString],
    ) -> Result<String> {
        let run = ["hangdog", "run", "--until-fail"].map(OsString::from);
        let (flags, end_of_flags) = (self.flags_of_a_trial(), OsString::from("--"));
        steps.push(shell::command(environment, run.iter().chain(&flags).chain([&end_of_flags]).chain(command)));
        let line = steps.join(" && ");
        if line.len() <= LONGEST_PRINTED_COMMAND {
            return Ok(line);
        }
        let script = self.session.folder.join("reproduce.sh");
        std::fs::write(&script, line + "\n").map_err(|error| Error::cannot("write", &script, error))?;
        Ok(format!("sh {}", shell::quoted(script)))
    }

    fn publish(&self, mut answer: Answer) -> Result<()> {
        let findings = self.session.state().tally.summary("").findings;
        let (hunted, others): (Vec<_>, Vec<_>) =
            findings.iter().partition(|group| self.is_hunted(&group.first.signature));
        let rivals = others.iter().filter(|other| {
            other.first.verdict.is_failure()
                && other.first.signature != SIGNATURE_OF_A_SKIP
                && !is_artefact(&other.first.signature)
        });
        if let Some(rival) =
            rivals.max_by_key(|other| other.count).filter(|_| answer.outcome.exit_code() == exit_code::UNDECIDED)
        {
            let (signature, trials) = (&rival.first.signature, words::counted(rival.count, "trial"));
            answer.hints.push(format!(
                "{signature} was counted apart, in {trials}; to hunt that, give --match {}",
                shell::quoted(signature)
            ));
        }
        answer.hunted = hunted.iter().map(|group| group.first.signature.clone()).collect();
        answer.warnings = self.past.warnings.clone();
        let slow: u64 = others.iter().filter(|other| !other.first.verdict.is_failure()).map(|other| other.count).sum();
        if slow * 10 > self.trials_run() && slow < self.trials_run() {
            answer.warnings.push(format!(
                "{} still working at --timeout, and not counted as hangs",
                words::counted(slow, "trial")
            ));
        }
        self.record(SearchEvent::Answer(Box::new(answer)))
    }
}
