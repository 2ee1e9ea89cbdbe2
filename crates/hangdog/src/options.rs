//! The flags that several verbs share.

use crate::cluster::{self, HostOptions, Placement, Words};
use crate::error::{Error, Result};
use crate::units::{self, Levels};
use clap::Args;
use hangdog_model::OsText;
use hangdog_probe::CodeGlobs;
use hangdog_trial::{Job, Judging};
use regex::Regex;
use std::ffi::{OsStr, OsString};
use std::fs::File;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

pub const DEFAULT_DIR: &str = ".hangdog";

#[derive(Args, Clone, Debug)]
#[command(next_help_heading = "Record")]
pub struct RecordOptions {
    /// Print one JSON document on stdout, and keep the job's output in the record only
    #[arg(long)]
    pub json: bool,
    /// The folder that records are kept in
    #[arg(long, value_name = "DIR", default_value = DEFAULT_DIR)]
    pub dir: PathBuf,
    /// The seed of hangdog's own choices and of $HANGDOG_SEED [default: random]
    #[arg(long, value_name = "N")]
    pub seed: Option<u64>,
}

/// `resume::resolve` acts on this before the rest is parsed.
#[derive(Args, Clone, Debug)]
pub struct ResumeOption {
    /// Continue a record that was interrupted or killed [default: the latest]
    #[arg(long, value_name = "RECORD", help_heading = "Record")]
    resume: Option<Option<PathBuf>>,
}

/// How a job is read, wherever one is judged.
#[derive(Args, Clone, Debug, Default)]
pub struct JudgingOptions {
    /// Processes, threads or functions, by name, that are only housekeeping
    #[arg(long, value_name = "REGEX", value_parser = units::pattern, help_heading = "Judging")]
    ignore: Vec<Regex>,
    /// Files or folders that hold your own code, wherever they are installed
    #[arg(long, value_name = "GLOB", value_parser = units::code_pattern, help_heading = "Judging")]
    user_code: Vec<String>,
    /// Files or folders that hold a library's code, which is not blamed
    #[arg(long, value_name = "GLOB", value_parser = units::code_pattern, help_heading = "Judging")]
    library_code: Vec<String>,
    /// Add a line to this file for each look at the job: what was seen, and by which rule
    #[arg(long, value_name = "FILE", help_heading = "Judging")]
    log: Option<PathBuf>,
}

impl JudgingOptions {
    /// `trial` is what the log calls the trial.
    pub fn of(&self, trial: String) -> Result<Judging> {
        let open = |path: &PathBuf| -> Result<_> {
            File::options()
                .append(true)
                .create(true)
                .open(path)
                .map_err(|error| Error::cannot("write", path, error))?;
            Ok((OsText::new(std::path::absolute(path)?), trial))
        };
        Ok(Judging {
            ignore: self.ignore.iter().map(ToString::to_string).collect(),
            code: CodeGlobs { user: self.user_code.clone(), library: self.library_code.clone() },
            log: self.log.as_ref().map(open).transpose()?,
        })
    }
}

#[derive(Args, Clone, Debug, Default)]
pub struct TrialOptions {
    /// How long the job may show no progress before a hang is called [default: learned]
    #[arg(long, value_name = "DUR", value_parser = units::duration, help_heading = "Judging")]
    pub patience: Option<f64>,
    /// End a trial that is still working after this long, as `slow` [default: never]
    #[arg(long, value_name = "DUR", value_parser = units::duration, help_heading = "Judging")]
    pub timeout: Option<f64>,
    /// Output that counts as progress; a group in it gives the iteration number
    #[arg(long, value_name = "REGEX", value_parser = units::pattern, help_heading = "Judging")]
    pub progress: Option<Regex>,
    #[command(flatten)]
    pub judging: JudgingOptions,
    /// Load nothing into the job's Python: no pytest plugin, flight recorder or exceptions
    #[arg(long, help_heading = "Judging")]
    pub no_shim: bool,
    /// Give the job a terminal for its output, so that it does not buffer it
    #[arg(long, help_heading = "Judging")]
    pub pty: bool,

    /// Run once, before the first trial
    #[arg(long, value_name = "SH", help_heading = "Hooks")]
    pub setup: Option<String>,
    /// Run between trials; if it fails, the loop stops
    #[arg(long, value_name = "SH", help_heading = "Hooks")]
    pub reset: Option<String>,
    /// Run on a hang, before the job is ended; $HANGDOG_PIDS lists its processes
    #[arg(long, value_name = "SH", help_heading = "Hooks")]
    pub on_hang: Option<String>,
    /// Copy these files into the record when a trial does not pass
    #[arg(long, value_name = "GLOB", value_parser = units::file_pattern, help_heading = "Hooks")]
    pub collect: Vec<glob::Pattern>,
    /// How long --reset and --on-hang may take [default: --timeout, but at least 30s; else 10m]
    #[arg(long, value_name = "DUR", value_parser = units::duration, help_heading = "Hooks")]
    pub hook_timeout: Option<f64>,

    #[command(flatten)]
    pub hosts: HostOptions,
    /// Start the job on each of --hosts, and not here. --ranks and a torchrun with --nnodes imply it
    #[arg(long, requires = "hosts", help_heading = "Cluster")]
    pub each_host: bool,
}

impl TrialOptions {
    /// Whether the program has to be on this host from the start.
    pub fn needs_program_here(&self, job: &Job) -> bool {
        self.setup.is_none() && !self.hosts.hosts_of(job, self.each_host).runs_on_each
    }

    pub fn hook_timeout_seconds(&self) -> f64 {
        self.hook_timeout.or(self.timeout.map(|seconds| seconds.max(30.0))).unwrap_or(600.0)
    }
}

#[derive(Args, Clone, Debug)]
pub struct SlotOptions {
    /// Run this many trials side by side, each in a slot numbered by $HANGDOG_SLOT
    #[arg(short, long, value_name = "N", default_value_t = 1, value_parser = clap::value_parser!(u32).range(1..=256))]
    pub jobs: u32,
    /// Give each slot its own value of a variable, such as CUDA_VISIBLE_DEVICES=0,1
    #[arg(long, value_name = "NAME=A,B,...", value_parser = units::levels)]
    pub slot_env: Vec<Levels>,
    /// Run each slot's trials on a node: as a step inside an allocation, else as a job
    #[arg(long, value_name = "SCHEDULER", conflicts_with = "hosts", help_heading = "Cluster")]
    pub on: Option<Scheduler>,
    /// Further flags for each slot's srun, such as '-p gpu --gpus=1 -c8 -t 4:00:00'
    #[arg(long, value_name = "FLAGS", value_parser = cluster::words, allow_hyphen_values = true, requires = "on", help_heading = "Cluster")]
    slurm_args: Option<Words>,
}

#[derive(Clone, Copy, Debug, clap::ValueEnum)]
pub enum Scheduler {
    Slurm,
}

impl SlotOptions {
    pub fn placement(&self, trial: &TrialOptions) -> Option<Placement> {
        let arguments = self.slurm_args.clone().map(|words| words.0).unwrap_or_default();
        self.on.map(|Scheduler::Slurm| Placement::new(arguments, trial.hosts.program().unwrap_or_default()))
    }

    /// Whether there is more to the trials than one slot on this host.
    pub fn are_several_or_away(&self) -> bool {
        self.jobs > 1 || self.on.is_some()
    }

    pub fn is_per_slot(&self, script: &str) -> bool {
        script.contains("HANGDOG_SLOT") || self.slot_env.iter().any(|variable| script.contains(&variable.name))
    }

    pub fn check(&self, trial: &TrialOptions) -> Result<()> {
        if let Some(short) = self.slot_env.iter().find(|variable| variable.values.len() < self.jobs as usize) {
            let message = format!("--slot-env {} has fewer values than the {} slots of --jobs", short.name, self.jobs);
            return Err(Error::usage(message).hint("give one value for each slot, separated by commas"));
        }
        if self.jobs > 1 && trial.reset.as_ref().is_some_and(|script| !self.is_per_slot(script)) {
            let hint = "have it reset only the device of slot $HANGDOG_SLOT, or drop --jobs";
            return Err(
                Error::usage("with --jobs, this --reset would run while other slots are in their trials").hint(hint)
            );
        }
        Ok(())
    }

    pub fn values_of(&self, slot: u32) -> impl Iterator<Item = (String, String)> {
        self.slot_env.iter().map(move |variable| (variable.name.clone(), variable.values[slot as usize].clone()))
    }

    pub fn environment(&self, slot: u32) -> Vec<(String, OsText)> {
        self.values_of(slot).map(|(name, value)| (name, OsText::new(value))).collect()
    }
}

#[derive(Args, Clone, Debug)]
pub struct JobOptions {
    /// Start N copies of the command, with torchrun's environment variables
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u32).range(1..=4096))]
    pub ranks: Option<u32>,
    /// The job, run as it is given and through no shell
    #[arg(value_name = "CMD", required = true, last = true)]
    pub command: Vec<OsString>,
}

impl JobOptions {
    pub fn job(&self) -> Job {
        Job { command: self.command.iter().map(OsText::new).collect(), ranks: self.ranks, ..Job::default() }
    }
}

/// Says at once what the first trial would only find out after the record has been made.
pub fn check_program(program: &OsStr) -> Result<()> {
    let path = Path::new(program);
    let is_runnable =
        |path: &Path| path.metadata().is_ok_and(|file| file.is_file() && file.permissions().mode() & 0o111 != 0);
    let is_path = program.as_encoded_bytes().contains(&b'/');
    let in_path = || {
        std::env::var_os("PATH")
            .is_none_or(|list| std::env::split_paths(&list).any(|folder| is_runnable(&folder.join(path))))
    };
    if if is_path { is_runnable(path) } else { in_path() } {
        return Ok(());
    }
    let name = path.display();
    let (problem, hint) = match () {
        _ if path.is_file() && !is_runnable(path) => {
            ("is not executable", format!("put its interpreter before it, or run `chmod +x {name}`"))
        }
        _ if path.is_file() => ("is not on PATH", format!("write ./{name}")),
        _ if program.as_encoded_bytes().contains(&b' ') => {
            ("was not found", "the job runs through no shell; for one, write -- sh -c '...'".to_owned())
        }
        _ => ("was not found", "check its spelling, and that it is installed and on PATH".to_owned()),
    };
    Err(Error::usage(format!("the program `{name}` {problem}")).hint(hint))
}
