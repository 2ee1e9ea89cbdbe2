//! `hangdog inspect`

use crate::options::{HostOptions, JudgingOptions, RecordOptions};
use crate::recording::Recording;
use crate::{console, units};
use clap::Args;
use hangdog_model::{Event, Note, NoteKind, Pid, Trial, Verdict, words};
use hangdog_probe::dumps::{self, Dumps};
use hangdog_runner::{Invocation, evidence};
use hangdog_sys::error::{Error, Result};
use hangdog_sys::proc;
use hangdog_trial::Judging;
use hangdog_trial::cluster::slurm;
use hangdog_trial::inspect::{Inspection, Target};
use std::path::{Path, PathBuf};

const LONGEST_NOTE: usize = 2000;

const EXAMPLES: &str = "Examples:
  hangdog inspect 12345
  hangdog inspect --slurm-job 81234
  hangdog inspect --dumps /tmp/nccl_traces

Exit status: 3 hung, 4 still working, 2 no such process or job. With --dumps: 1 crashed, 4 cannot tell, 0 nothing amiss.";

#[derive(Args)]
#[command(after_help = EXAMPLES)]
pub struct Options {
    /// The job's topmost process, such as torchrun, mpirun or pytest
    #[arg(value_parser = clap::value_parser!(Pid).range(1..), required_unless_present_any = ["slurm_job", "dumps"])]
    pid: Option<Pid>,
    /// Every process of this Slurm job, on all its nodes
    #[arg(long, value_name = "ID", conflicts_with_all = ["pid", "hosts", "local_only"])]
    slurm_job: Option<String>,
    /// A job that is over: the folder with its flight recorders' dumps or its core files
    #[arg(long, value_name = "DIR", conflicts_with_all = ["pid", "slurm_job", "hosts", "local_only"])]
    dumps: Option<PathBuf>,
    /// How long it must show no progress to be called hung
    #[arg(long, value_name = "DUR", value_parser = units::duration, default_value = "2s")]
    patience: f64,
    #[command(flatten)]
    judging: JudgingOptions,
    #[command(flatten)]
    hosts: HostOptions,
    #[command(flatten)]
    record: RecordOptions,
}

fn process(given: Pid) -> Result<Target> {
    let status = proc::read_text(format!("/proc/{given}/status")).unwrap_or_default();
    // A thread's id stands for its process.
    let pid = proc::number(&status, "Tgid").map(|pid| pid as Pid).filter(|&pid| proc::is_alive(pid));
    pid.map(Target::Process).ok_or_else(|| {
        Error::usage(format!("no process with pid {given} is running"))
            .hint("`ps f` shows the pid of the job's launcher")
    })
}

fn slurm_job(name: &str) -> Result<Target> {
    let refuse = |why: String| Error::usage(format!("Slurm job {name} {why}")).hint("`squeue --me` lists your jobs");
    if !name.starts_with(|first: char| first.is_ascii_digit()) || name.contains([',', '.']) {
        return Err(refuse("is not the number of one job".into()));
    }
    match slurm::job(name).map_err(|why| refuse(format!("was not found: {why}")))? {
        slurm::SlurmJob { id, state, nodes } if state == "RUNNING" => Ok(Target::SlurmJob { id, nodes }),
        job => Err(refuse(format!("is {}, and not running", job.state.to_lowercase()))),
    }
}

/// Diagnoses a job that is over. A file that cannot be read is told of, and the rest still count.
fn from_dumps(folder: &Path, options: Options, invocation: &Invocation) -> Result<u8> {
    let judging = options.judging.judging()?;
    let Dumps { mut scene, errors } = dumps::read(folder, &judging.code, !judging.no_values)
        .map_err(|error| Error::usage(format!("cannot read {}: {error}", folder.display())))?;
    if scene.processes.is_empty() {
        let why = errors.first().map(|error| format!(": {error}")).unwrap_or_default();
        return Err(Error::usage(format!("{} holds no dump or core file that can be read{why}", folder.display()))
            .hint("a flight recorder's dump is a file whose name ends in its rank, such as trace_3"));
    }
    let session = Recording::open(&options.record, invocation, None)?;
    let finding = hangdog_judge::dumps::explain(&mut scene, &judging.ignored());
    let verdict = finding.as_ref().map_or(Verdict::Pass, |finding| finding.verdict);
    let mut trial = Trial { number: 1, verdict, finding, ..Trial::default() };
    if !errors.is_empty() {
        trial.notes.push(Note::new(NoteKind::Dumps, words::clipped(&errors.join("; "), LONGEST_NOTE)));
    }
    hangdog_judge::hosts::thin(&mut scene, &[]);
    evidence::save_scene(&session, &mut trial, &scene);
    let result = session.append(&Event::Trial(Box::new(trial)));
    session.finish(result)
}

pub fn run(mut options: Options, invocation: &Invocation) -> Result<u8> {
    if let Some(folder) = options.dumps.take() {
        return from_dumps(&folder, options, invocation);
    }
    let target = options.pid.map_or_else(|| slurm_job(options.slurm_job.as_deref().unwrap_or_default()), process)?;
    let name = match &target {
        Target::Process(pid) => format!("pid {pid}"),
        Target::SlurmJob { id, .. } => format!("Slurm job {id}"),
    };
    let judging = Judging { log_label: name.clone(), ..options.judging.judging()? };
    let session = Recording::open(&options.record, invocation, Some(options.patience))?;
    let inspection = Inspection { target, hosts: options.hosts.hosts(), patience_seconds: options.patience, judging };
    let inspect = || inspection.run_in_helper(|| invocation.cancel.is_stopping());
    let answer = console::with_status(true, || Some(format!("watching {name}")), inspect);
    let result = answer.map_err(Error::from).and_then(|answer| match answer {
        Ok(Some(mut outcome)) => {
            evidence::save_scene(&session, &mut outcome.trial, &outcome.scene.unwrap_or_default());
            session.append(&Event::Trial(Box::new(outcome.trial)))
        }
        _ if invocation.cancel.is_stopping() => Ok(()),
        Err(why) => Err(Error::unreachable(why).about(&name)),
        Ok(None) if matches!(inspection.target, Target::Process(pid) if proc::is_alive(pid)) => {
            Err(Error::internal(format!("{name} could not be read in time"))
                .hint("it may be stuck in the kernel: see /proc/PID/wchan"))
        }
        Ok(None) => Err(Error::usage(format!("{name} ended while it was watched, so it was not hung"))),
    });
    session.finish(result)
}
