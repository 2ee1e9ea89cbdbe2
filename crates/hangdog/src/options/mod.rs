//! The flags that several verbs share.

mod hosts;

pub use hosts::HostOptions;

use crate::units;
use clap::Args;
use hangdog_model::OsText;
use hangdog_probe::CodeGlobs;
use hangdog_runner::chaos::Wish;
use hangdog_runner::settings::{SlotSettings, SlotVariable, TrialSettings};
use hangdog_sys::error::{Error, Result};
use hangdog_trial::{Hosts, Judging};
use hosts::Words;
use regex::Regex;
use std::ffi::OsString;
use std::fs::File;
use std::path::PathBuf;

const LEARN: &str = "learn";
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
    /// Read none of the job's variables, by which a report says why its ranks parted
    #[arg(long, help_heading = "Judging")]
    no_values: bool,
    /// Add a line to this file for each look at the job: what was seen, and by which rule
    #[arg(long, value_name = "FILE", help_heading = "Judging")]
    log: Option<PathBuf>,
}

impl JudgingOptions {
    /// These flags as settings. It makes the log, so that a path which cannot be written is refused at once.
    pub fn judging(self) -> Result<Judging> {
        if let Some(path) = &self.log {
            File::options()
                .append(true)
                .create(true)
                .open(path)
                .map_err(|error| Error::cannot("write", path, error))?;
        }
        Ok(Judging {
            ignore: self.ignore.iter().map(ToString::to_string).collect(),
            code: CodeGlobs { user: self.user_code, library: self.library_code },
            no_values: self.no_values,
            is_gentle: false,
            log: self.log.map(std::path::absolute).transpose()?.map(OsText::new),
            log_label: String::new(),
        })
    }
}

#[derive(Args, Clone, Debug, Default)]
pub struct TrialOptions {
    /// How long the job may show no progress before a hang is called [default: 30s if proven, 5m if suspected]
    ///
    /// A wait for a device or a peer that cannot be seen is given up to 4h. Once trials have passed, the first limit shrinks
    /// to three times the job's longest pause, and the others do once a hang has outlasted them.
    /// A job that is seen at work is never called hung.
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
    #[command(flatten)]
    pub loading: LoadingOptions,
    /// Give the job a terminal for its output, so that it does not buffer it
    #[arg(long, help_heading = "Job")]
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

// What hangdog loads into the job.
#[derive(Args, Clone, Debug, Default)]
pub struct LoadingOptions {
    /// Load nothing into the job's Python: no pytest plugin, flight recorder or exceptions
    #[arg(long, help_heading = "Judging")]
    pub no_shim: bool,
    /// Record the calls of MPI, with a library that is preloaded into the job [default: auto]
    #[arg(long, value_name = "WHEN", help_heading = "Judging")]
    pub mpi: Option<When>,
}

#[derive(Clone, Copy, Debug, PartialEq, clap::ValueEnum)]
pub enum When {
    /// If the command, or a script or a program that it names, speaks of MPI
    Auto,
    On,
    Off,
}

impl When {
    pub fn decided(self) -> Option<bool> {
        (self != When::Auto).then_some(self == When::On)
    }
}

impl TrialOptions {
    pub fn settings(self) -> Result<TrialSettings> {
        Ok(TrialSettings {
            patience: self.patience,
            timeout: self.timeout,
            progress: self.progress.map(|pattern| pattern.to_string()),
            judging: self.judging.judging()?,
            shim: !self.loading.no_shim,
            records_mpi: self.loading.mpi.and_then(When::decided),
            pty: self.pty,
            setup: self.setup,
            reset: self.reset,
            on_hang: self.on_hang,
            collect: self.collect,
            hook_timeout: self.hook_timeout,
            hosts: Hosts { runs_on_each: self.each_host, ..self.hosts.hosts() },
            remote_program: self.hosts.program().unwrap_or_default(),
        })
    }
}

#[derive(Args, Clone, Debug)]
pub struct SlotOptions {
    /// Run this many trials side by side, each in a slot numbered by $HANGDOG_SLOT
    #[arg(short, long, value_name = "N", default_value_t = 1, value_parser = clap::value_parser!(u32).range(1..=256))]
    pub jobs: u32,
    /// Give each slot its own value of a variable, such as CUDA_VISIBLE_DEVICES=0,1
    #[arg(long, value_name = "NAME=A,B,...", value_parser = units::slot_variable)]
    pub slot_env: Vec<SlotVariable>,
    /// Run each slot's trials on a node: as a step inside an allocation, else as a job
    #[arg(long, value_name = "SCHEDULER", conflicts_with = "hosts", help_heading = "Cluster")]
    pub on: Option<Scheduler>,
    /// Further flags for each slot's srun, such as '-p gpu --gpus=1 -c8 -t 4:00:00'
    #[arg(long, value_name = "FLAGS", value_parser = hosts::words, allow_hyphen_values = true, requires = "on", help_heading = "Cluster")]
    slurm_args: Option<Words>,
}

#[derive(Clone, Copy, Debug, clap::ValueEnum)]
pub enum Scheduler {
    Slurm,
}

impl SlotOptions {
    pub fn settings(self) -> SlotSettings {
        let slurm_arguments = self.on.map(|Scheduler::Slurm| self.slurm_args.map(|words| words.0).unwrap_or_default());
        SlotSettings { jobs: self.jobs, slot_env: self.slot_env, slurm_arguments }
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

fn wish(text: &str) -> Result<Wish> {
    let refuse =
        |problem| Error::usage(problem).hint("write it like stall:rank1,for=10ms,every=5ms; a bare --chaos finds one");
    if text == LEARN { Ok(Wish::Learn) } else { text.parse().map(Wish::Replay).map_err(refuse) }
}

#[derive(Args, Clone, Debug)]
pub struct ChaosOption {
    /// Perturb the job's timing, and learn what makes it fail; or replay a recipe
    #[arg(long, value_name = "RECIPE", num_args = 0..=1, require_equals = true, default_missing_value = LEARN, value_parser = wish)]
    pub chaos: Option<Wish>,
}

/// `config::expand` acts on these before the rest is parsed.
#[derive(Args)]
#[command(next_help_heading = "Profile", next_display_order = 800)]
pub struct ProfileOptions {
    /// Take flags and the job from [profile.NAME] in hangdog.toml; those given here win
    #[arg(long, global = true, value_name = "NAME", hide_short_help = true)]
    profile: Option<String>,
    /// The file of profiles [default: hangdog.toml, here or above]
    #[arg(long, global = true, value_name = "FILE", requires = "profile", hide_short_help = true)]
    config: Option<PathBuf>,
    /// Leave out a key of the profile
    #[arg(long, global = true, value_name = "KEY", requires = "profile", hide_short_help = true)]
    unset: Vec<String>,
    /// Print the command that the profile stands for, and run nothing
    #[arg(long, global = true, requires = "profile", hide_short_help = true)]
    print_command: bool,
}

#[cfg(test)]
mod tests {
    use hangdog_model::recipe::Recipe;

    const MOVE: &str = "(stall|call|spot|late|nice|x)(:(each|rank[0-9]{1,11}|[a-z+é]{0,3}@[0-9]|thread1))?\
        (,(for|every|from|until)=([0-9]{1,4}|0?\\.[0-9]{1,7}|1e[0-9]{1,3}|-1|inf)(us|ms|s|h)|,at=(a.so@0x[0-9a-f]{1,17}|before-.{0,3})){0,3}";

    proptest::proptest! {
        #![proptest_config(crate::fuzz::cases(1000))]

        #[test]
        fn a_recipe_that_is_taken_reads_back_the_same(moves in proptest::collection::vec(MOVE, 1..3), junk in ".{0,20}") {
            for recipe in [moves.join("+"), junk].iter().flat_map(|text| text.parse::<Recipe>()) {
                assert_eq!(recipe.to_string().parse().as_ref(), Ok(&recipe), "{}", recipe.describe());
            }
        }
    }
}
