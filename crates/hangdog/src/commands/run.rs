//! `hangdog run`

use crate::chaos::{ChaosOption, Schedule};
use crate::error::{Error, Result};
use crate::options::{self, JobOptions, RecordOptions, ResumeOption, SlotOptions, TrialOptions};
use crate::passthrough::Passthrough;
use crate::resume::Invocation;
use crate::session::Session;
use crate::slot::{self, Slot};
use crate::{console, interrupts, units};
use clap::Args;
use hangdog_model::{Trial, words};
use hangdog_report::text;
use hangdog_trial::Job;
use std::collections::HashSet;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Mutex, MutexGuard, PoisonError};

const EXAMPLES: &str = "Examples:
  hangdog run -- torchrun --nproc-per-node 8 train.py
  hangdog run --until-fail --reset 'tt-smi -r' -- pytest tests/ccl
  hangdog run -n 300 --patience 5s --ranks 4 -- python test_dispatch.py
  hangdog run --chaos --for 10m -- mpirun -n 4 ./exchange
  hangdog run --for 8h --jobs 2 --slot-env CUDA_VISIBLE_DEVICES=0,1 -- ./soak
  hangdog run -- srun -N4 --ntasks-per-node 8 python train.py
  hangdog run --for 8h --on slurm --jobs 16 --slurm-args '--gpus=8 --exclusive' -- ./soak

Exit status: 0 pass, 1 fail or crash, 3 hang, 4 slow, 2 usage, 70 hangdog or a hook failed.";

#[derive(Args)]
#[command(after_help = EXAMPLES)]
pub struct Options {
    /// Run at most N trials [default: one, unless --for or --until-fail is given]
    #[arg(short = 'n', long = "max-trials", value_name = "N", value_parser = clap::value_parser!(u64).range(1..))]
    trials: Option<u64>,
    /// Start trials for this long
    #[arg(long = "for", value_name = "DUR", value_parser = units::duration)]
    duration: Option<f64>,
    /// Stop at the first failure, crash or hang
    #[arg(long)]
    until_fail: bool,
    /// With --until-fail, go on past failures whose signature does not match
    #[arg(long = "match", value_name = "REGEX", value_parser = units::pattern, requires = "until_fail")]
    wanted: Option<regex::Regex>,
    /// Stop at the first hang, and leave the job alive to be looked at
    #[arg(long, conflicts_with = "on")]
    hold: bool,
    /// Pass the job's output through in a loop too
    #[arg(long, conflicts_with = "json")]
    show_output: bool,
    #[command(flatten)]
    chaos: ChaosOption,
    #[command(flatten)]
    slots: SlotOptions,
    #[command(flatten)]
    job: JobOptions,
    #[command(flatten)]
    trial: TrialOptions,
    #[command(flatten)]
    record: RecordOptions,
    #[command(flatten)]
    resume: ResumeOption,
}

impl Options {
    fn most_trials(&self) -> Option<u64> {
        self.trials.or((self.duration.is_none() && !self.until_fail).then_some(1))
    }
}

struct Loop<'a> {
    options: &'a Options,
    session: &'a Session,
    job: Job,
    /// Trials that have finished or are in flight.
    claimed: AtomicU64,
    schedule: Mutex<Schedule>,
    /// The signatures that have been announced.
    announced: Mutex<HashSet<String>>,
}

pub fn run(options: &Options, invocation: &Invocation) -> Result<u8> {
    options.slots.check(&options.trial)?;
    if options.trial.needs_program_here(&options.job.job()) && options.slots.on.is_none() {
        options::check_program(&options.job.command[0])?;
    }
    let mut schedule = Schedule::new();
    let session = Session::open(&options.record, invocation, options.trial.patience, |event| schedule.replay(event))?;
    let shows_output = options.show_output || options.most_trials() == Some(1) && !options.record.json;
    let output = shows_output.then(|| Passthrough::start(&session.folder));
    let (placement, mut held) = (options.slots.placement(&options.trial), None);
    let claimed = session.state().tally.counts.total().into();
    let trials = Loop {
        options,
        session: &session,
        job: options.job.job(),
        claimed,
        schedule: schedule.into(),
        announced: Mutex::default(),
    };
    let work = || {
        let (_home, mut slots) =
            slot::set_up_slots(&session, (&options.slots, &options.trial), placement.as_ref(), &trials.job)?;
        slots.truncate(options.most_trials().map_or(usize::MAX, |most| most as usize));
        slots.iter_mut().for_each(|slot| (slot.output, slot.holds) = (output.as_ref(), options.hold));
        let result = trials.run(&mut slots);
        held = slots.into_iter().filter_map(|slot| slot.held).reduce(|first, _| first);
        result
    };
    let result = console::with_status(!shows_output, || trials.status(), work);
    if held.is_none() && result.is_err() {
        // A keeper that was killed has left its job to us.
        hangdog_trial::sweep::end_descendants();
    }
    let summary = hangdog_model::Summary { held, ..session.close(&result) };
    output.inspect(|output| output.finish(|| interrupts::signal().is_some()));
    session.conclude(&summary, &text::summary(&summary), shows_output, result, summary.counts.worst().exit_code())
}

impl Loop<'_> {
    fn run(&self, slots: &mut [Slot]) -> Result<()> {
        std::thread::scope(|scope| {
            let threads: Vec<_> = slots
                .iter_mut()
                .map(|slot| scope.spawn(|| self.fill(slot).inspect_err(|_| interrupts::stop_all())))
                .collect();
            threads
                .into_iter()
                .try_for_each(|thread| thread.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic)))
        })
    }

    fn has_found_enough(&self) -> bool {
        let is_wanted = |signature: &str| self.options.wanted.as_ref().is_none_or(|wanted| wanted.is_match(signature));
        self.options.until_fail && self.session.state().tally.has_failure(is_wanted)
    }

    fn wants_another_after(&self, claimed: u64) -> bool {
        let has_time =
            claimed == 0 || self.options.duration.is_none_or(|seconds| self.session.elapsed_seconds() < seconds);
        let is_wanted = has_time && !interrupts::is_stopping() && !self.has_found_enough();
        is_wanted && claimed < self.options.most_trials().unwrap_or(u64::MAX)
    }

    /// A slot claims a trial only once it can run it, so that one in Slurm's queue holds nothing up.
    fn claim(&self, slot: &mut Slot) -> Result<bool> {
        let is_wanted = || self.wants_another_after(self.claimed.load(Ordering::Relaxed));
        let claim = |claimed| self.wants_another_after(claimed).then_some(claimed + 1);
        Ok(is_wanted()
            && slot.get_ready(&is_wanted)?
            && self.claimed.fetch_update(Ordering::Relaxed, Ordering::Relaxed, claim).is_ok())
    }

    fn schedule(&self) -> MutexGuard<'_, Schedule> {
        self.schedule.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn next_job(&self) -> Job {
        let Some(wish) = &self.options.chaos.chaos else { return self.job.clone() };
        let spent = self.session.budget_spent(self.options.trials, self.options.duration);
        self.schedule().perturb(
            &self.job,
            wish,
            self.session.seed,
            (self.options.most_trials() != Some(1)).then_some(spent),
        )
    }

    fn fill(&self, slot: &mut Slot) -> Result<()> {
        while self.claim(slot)? {
            let Some(trial) = slot.run(&self.next_job())? else {
                if self.options.slots.on.is_some() {
                    self.claimed.fetch_sub(1, Ordering::Relaxed);
                    continue;
                } else if interrupts::is_stopping() {
                    break;
                }
                return Err(Error::internal("a signal ended the keeper process, and with it the trial")
                    .hint("the job may be signalling its parent, or processes by name"));
            };
            self.schedule().tell(&trial);
            if slot.held.is_some() || self.has_found_enough() {
                interrupts::stop_all();
            } else {
                self.announce(&trial);
            }
        }
        slot.leave();
        Ok(())
    }

    /// The first of each kind, so that a night's loop need not end before its findings can be read.
    fn announce(&self, trial: &Trial) {
        let is_news = |finding: &&hangdog_model::Finding| {
            self.announced.lock().is_ok_and(|mut announced| announced.insert(finding.signature.clone()))
        };
        if let Some(finding) = trial.finding.as_ref().filter(is_news).filter(|_| self.options.most_trials() != Some(1))
        {
            console::say(&format!(
                "{}: {}",
                text::headline(finding, Some(trial.number)),
                text::plain(&finding.summary)
            ));
        }
    }

    fn status(&self) -> Option<String> {
        let elapsed = words::duration(self.session.elapsed_seconds());
        let state = self.session.state();
        let (waiting, counts) = (state.waiting.values().next().cloned(), state.tally.counts);
        if self.options.most_trials() == Some(1) {
            return waiting;
        }
        let done = counts.total();
        let trials =
            self.options.trials.map_or(words::counted(done, "trial"), |most| format!("{done} of {most} trials"));
        let of_time =
            self.options.duration.map(|seconds| format!(" of {}", words::duration(seconds))).unwrap_or_default();
        let progress = format!("{trials} in {elapsed}{of_time}");
        let parts = [Some(progress), Some(text::counts(counts)).filter(|counts| !counts.is_empty()), waiting];
        Some(parts.into_iter().flatten().collect::<Vec<_>>().join("; "))
    }
}
