//! `hangdog watch`

use crate::options::{DEFAULT_DIR, HostOptions, JudgingOptions, LoadingOptions, When};
use crate::{console, units};
use clap::{Args, ValueEnum};
use hangdog_model::{Exit, OsText, exit_code};
use hangdog_runner::settings::{TrialSettings, check_program};
use hangdog_runner::vigil::{Outcome, Watch};
use hangdog_runner::{Invocation, Session};
use hangdog_sys::error::{Error, Result};
use hangdog_sys::heritage::SignalHeritage;
use hangdog_sys::signals;
use hangdog_trial::{Job, Then};
use std::ffi::OsString;
use std::os::unix::process::CommandExt;
use std::path::PathBuf;

const EXAMPLES: &str = "Examples:
  hangdog watch -- torchrun --nproc-per-node 8 train.py
  hangdog watch --then end --on-hang 'scontrol requeue $SLURM_JOB_ID' -- srun python train.py
  hangdog watch --service -- python server.py
  hangdog watch --then fail-test -- pytest -n 4

Exit status: that of the job, or 3 if --then end has ended it, or 2 if it could not be started.";

#[derive(Clone, Copy, ValueEnum)]
enum Action {
    /// Leave the job running
    Report,
    /// Fail the hung test of pytest, and go on with the rest
    FailTest,
    /// End the job
    End,
}

#[derive(Args)]
#[command(after_help = EXAMPLES)]
pub struct Options {
    /// What to do once a hang has been told of
    #[arg(long, value_name = "ACTION", default_value = "report")]
    then: Action,
    /// With --then end, the time between SIGTERM and SIGKILL
    #[arg(long, value_name = "DUR", value_parser = units::duration, default_value = "10s")]
    grace: f64,
    /// The job is a server, which is hung only while it owes an answer
    #[arg(long)]
    service: bool,
    /// How long the job may show no progress [default: by its rhythm; 8s for a server]
    #[arg(long, value_name = "DUR", value_parser = units::duration)]
    patience: Option<f64>,
    /// Run once for each hang; $HANGDOG_SUMMARY says what it is
    #[arg(long, value_name = "SH", help_heading = "Hooks")]
    on_hang: Option<String>,
    /// With --then fail-test, run after each hung test
    #[arg(long, value_name = "SH", help_heading = "Hooks")]
    reset: Option<String>,
    /// How long a hook may take [default: 10m]
    #[arg(long, value_name = "DUR", value_parser = units::duration, help_heading = "Hooks")]
    hook_timeout: Option<f64>,
    #[command(flatten)]
    judging: JudgingOptions,
    #[command(flatten)]
    loading: LoadingOptions,
    #[command(flatten)]
    hosts: HostOptions,
    /// The folder that records are kept in
    #[arg(long, value_name = "DIR", default_value = DEFAULT_DIR, help_heading = "Record")]
    dir: PathBuf,
    /// Keep metrics for Prometheus in this file too, such as one in the node exporter's folder
    #[arg(long, value_name = "FILE", help_heading = "Record")]
    metrics: Option<PathBuf>,
    /// The job, run as it is given and through no shell
    #[arg(value_name = "CMD", required = true, last = true)]
    command: Vec<OsString>,
}

/// A job is not kept from running for want of a folder.
fn open_record(options: &Options, invocation: &Invocation) -> Result<Session> {
    Session::open(invocation, &options.dir, None, options.patience).or_else(|error| {
        let spare = std::env::temp_dir().join(format!("hangdog-records-{}", rustix::process::geteuid().as_raw()));
        let session = Session::open(invocation, &spare, None, options.patience).map_err(|_| error.clone())?;
        console::warn(&format!("{error}; the record is in {}", spare.display()));
        Ok(session)
    })
}

fn watch(options: Options, invocation: &Invocation) -> Result<Outcome> {
    super::require_own_proc()?;
    let session = open_record(&options, invocation)?;
    let then = match options.then {
        Action::Report => Then::Report,
        Action::FailTest => Then::FailTest,
        Action::End => Then::End { grace_seconds: options.grace },
    };
    let trial = TrialSettings {
        patience: options.patience,
        judging: options.judging.judging()?,
        shim: !options.loading.no_shim,
        records_mpi: options.loading.mpi.and_then(When::decided),
        reset: options.reset,
        on_hang: options.on_hang,
        hook_timeout: options.hook_timeout,
        hosts: options.hosts.hosts(),
        ..TrialSettings::default()
    };
    let job = Job { command: options.command.iter().map(OsText::new).collect(), ..Job::default() };
    Watch { job, trial, then, is_service: options.service, metrics: options.metrics }.run(session)
}

pub fn run(options: Options, invocation: &Invocation) -> Result<u8> {
    check_program(&options.command[0])?;
    if options.loading.no_shim && matches!(options.then, Action::FailTest) {
        return Err(Error::usage("--then fail-test acts through the shim, which --no-shim turns off")
            .hint("drop one of the two"));
    }
    let mut alone = std::process::Command::new(&options.command[0]);
    SignalHeritage::own().pass_to(alone.args(&options.command[1..]));
    match watch(options, invocation) {
        Ok(Outcome::Exited(Exit::Code(code))) => Ok(code as u8),
        Ok(Outcome::Exited(Exit::Signal(signal))) => Ok(signals::die_of(signal)),
        Ok(Outcome::EndedAsHung) => Ok(exit_code::HANG),
        Err(error) => {
            console::warn(&format!("{error}; the job is run unwatched"));
            Err(Error::usage(format!("{:?} could not be started: {}", alone.get_program().to_owned(), alone.exec())))
        }
    }
}
