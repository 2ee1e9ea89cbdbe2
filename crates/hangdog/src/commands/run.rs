//! `hangdog run`

use crate::options::{ChaosOption, JobOptions, RecordOptions, ResumeOption, SlotOptions, TrialOptions};
use crate::passthrough::Passthrough;
use crate::recording::Recording;
use crate::{console, units};
use clap::Args;
use hangdog_model::{OsText, Summary, words};
use hangdog_report::text;
use hangdog_runner::looping::Loop;
use hangdog_runner::settings::check_program;
use hangdog_runner::{Invocation, Session};
use hangdog_sys::error::Result;
use hangdog_trial::Job;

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

pub fn run(options: Options, invocation: &Invocation) -> Result<u8> {
    let JobOptions { command, ranks } = options.job;
    let any_failure = options.until_fail.then(|| units::pattern("")).transpose()?;
    let trials = Loop {
        job: Job { command: command.iter().map(OsText::new).collect(), ranks, ..Job::default() },
        trial: options.trial.settings()?,
        slots: options.slots.settings(),
        most_trials: options.trials.or((options.duration.is_none() && !options.until_fail).then_some(1)),
        most_seconds: options.duration,
        until: options.wanted.or(any_failure),
        holds: options.hold,
        chaos: options.chaos.chaos,
    };
    trials.slots.check(&trials.trial)?;
    if trials.trial.needs_program_here(&trials.job, &trials.slots) {
        check_program(&command[0])?;
    }
    let mut session = Recording::open(&options.record, invocation, trials.trial.patience)?;
    session.job_owns_stdout = options.show_output || trials.is_one_trial() && !options.record.json;
    let output = session.job_owns_stdout.then(|| Passthrough::start(&session.folder));
    let pass_on = output.as_ref().map(|output| |stream, bytes| output.send(stream, bytes));
    let mut held = None;
    let work = || trials.run(&session, pass_on.as_ref().map(|sink| sink as _), &mut held);
    let result = console::with_status(output.is_none(), || status(&trials, &session), work);
    if held.is_none() && result.is_err() {
        // A keeper that was killed has left its job to us.
        hangdog_trial::sweep::end_descendants();
    }
    let summary = Summary { held, ..session.close(&result) };
    if let Some(output) = &output {
        output.finish(|| invocation.cancel.signal().is_some());
    }
    session.conclude(&summary, &hangdog_report::text_summary(&summary), result, summary.counts.worst().exit_code())
}

fn status(trials: &Loop, session: &Session) -> Option<String> {
    let elapsed = words::duration(session.elapsed_seconds());
    let state = session.state();
    let (waiting, counts) = (state.waiting.values().next().cloned(), state.tally.counts);
    if trials.is_one_trial() {
        return waiting;
    }
    let done = counts.total();
    let so_far = trials.most_trials.map_or(words::counted(done, "trial"), |most| format!("{done} of {most} trials"));
    let of_time = trials.most_seconds.map(|seconds| format!(" of {}", words::duration(seconds))).unwrap_or_default();
    let progress = format!("{so_far} in {elapsed}{of_time}");
    let parts = [Some(progress), Some(text::counts(counts)).filter(|counts| !counts.is_empty()), waiting];
    Some(parts.into_iter().flatten().collect::<Vec<_>>().join("; "))
}
