//! `hangdog inspect`

use crate::error::{Error, Result};
use crate::options::RecordOptions;
use crate::resume::Invocation;
use crate::session::Session;
use crate::{console, evidence, interrupts, units};
use clap::Args;
use hangdog_model::{Event, Pid};
use hangdog_probe::proc;
use hangdog_report::text;
use regex::Regex;

#[derive(Args)]
#[command(after_help = "Exit status: 3 hung, 4 still working, 2 no such process.")]
pub struct Options {
    /// The job's topmost process, such as torchrun, mpirun or pytest
    #[arg(value_parser = clap::value_parser!(Pid).range(1..))]
    pid: Pid,
    /// How long it must show no progress to be called hung
    #[arg(long, value_name = "DUR", value_parser = units::duration, default_value = "2s")]
    patience: f64,
    /// Processes, threads or functions, by name, that are only housekeeping
    #[arg(long, value_name = "REGEX", value_parser = units::pattern)]
    ignore: Vec<Regex>,
    #[command(flatten)]
    record: RecordOptions,
}

pub fn run(options: &Options, invocation: &Invocation) -> Result<u8> {
    let status = proc::read_text(format!("/proc/{}/status", options.pid)).unwrap_or_default();
    // A thread's id stands for its process.
    let pid = proc::number(&status, "Tgid").map(|pid| pid as Pid).filter(|&pid| proc::is_alive(pid));
    let pid = pid.ok_or_else(|| {
        Error::usage(format!("no process with pid {} is running", options.pid))
            .hint("`ps f` shows the pid of the job's launcher")
    })?;
    let session = Session::open(&options.record, invocation, Some(options.patience), |_| {})?;
    let watch = || hangdog_trial::inspect(pid, options.patience, options.ignore.clone(), interrupts::is_stopping);
    let result = match console::with_status(true, || Some(format!("watching pid {pid}")), watch) {
        Some(mut outcome) => {
            evidence::save_scene(&session, &mut outcome.trial, &outcome.scene.unwrap_or_default());
            session.append(&Event::Trial(Box::new(outcome.trial)))
        }
        None if interrupts::is_stopping() => Ok(()),
        None if proc::is_alive(pid) => Err(Error::internal(format!("pid {pid} could not be read in time"))
            .hint("it may be stuck in the kernel: see /proc/PID/wchan")),
        None => Err(Error::usage(format!("pid {pid} ended while it was watched, so it was not hung"))),
    };
    let summary = session.close(&result);
    session.conclude(&summary, &text::summary(&summary), false, result, summary.counts.worst().exit_code())
}
