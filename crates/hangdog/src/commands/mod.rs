//! One module for each verb. Each has its `Options`, and a `run` that gives the exit code.

mod clean;
mod doctor;
pub mod help;
mod inspect;
mod link;
mod list;
mod manual;
mod rank;
mod report;
mod run;
mod search;
mod status;
mod stress;
mod watch;

use clap::{ColorChoice, Parser, Subcommand};
use hangdog_runner::Invocation;
use hangdog_sys::error::{Error, Result};
use hangdog_sys::helper::Assignment;

const EXAMPLES: &str = "Examples:
  hangdog run -- torchrun --nproc-per-node 8 train.py
  hangdog inspect 12345";

/// Catches, explains and corners intermittent hangs and races in multi-rank jobs.
#[derive(Parser)]
#[command(name = "hangdog", version, args_override_self = true, max_term_width = 110, after_help = EXAMPLES)]
pub struct Cli {
    #[command(subcommand)]
    pub command: Command,
    /// When to use colour
    #[arg(
        long,
        global = true,
        value_name = "WHEN",
        default_value = "auto",
        display_order = 900,
        hide_short_help = true
    )]
    pub color: ColorChoice,
    #[command(flatten)]
    _profile: crate::options::ProfileOptions,
}

#[derive(Subcommand)]
pub enum Command {
    /// Run a job, once or in a loop, and say whether it hung and who is to blame
    Run(Box<run::Options>),
    /// Run a job as it would run alone, and tell of each hang
    Watch(Box<watch::Options>),
    /// Say whether a watched job is working, idle, hung or over
    Status(status::Options),
    /// Diagnose a job that is already stuck, and leave it as it was
    Inspect(Box<inspect::Options>),
    #[command(flatten)]
    Search(search::Verb),
    /// Race collectives back to back, and explain any wrong data
    Stress(Box<stress::Options>),
    /// Test whether the link between two hosts can carry tensor-parallel inference
    Link(Box<link::Options>),
    /// Show a record as text, JSON, Markdown, HTML, JUnit or a trace
    Report(report::Options),
    /// List the records, with their verdicts
    List(list::Options),
    /// Remove old records
    Clean(clean::Options),
    /// Say what works on this machine, and how to fix what does not
    Doctor(doctor::Options),
    /// Print completions for a shell
    Completions(manual::CompletionsOptions),
    /// Print or install the manual pages
    Man(manual::ManOptions),
    /// Run one rank of a cluster job, on hosts where only a parent may read stacks
    Rank(rank::Options),
}

/// Gives the exit code. `assignment` is set in a copy that `stress` or `link` has started as one of its ranks.
pub fn run(command: Command, invocation: &Invocation, assignment: Option<Assignment>) -> Result<u8> {
    if matches!(command, Command::Run(_) | Command::Inspect(_) | Command::Search(_) | Command::Stress(_)) {
        require_own_proc()?;
    }
    match command {
        Command::Run(options) => run::run(*options, invocation),
        Command::Watch(options) => watch::run(*options, invocation),
        Command::Status(options) => status::run(&options),
        Command::Inspect(options) => inspect::run(*options, invocation),
        Command::Search(verb) => search::run(verb, invocation),
        Command::Stress(options) => stress::run(&options, invocation, assignment),
        Command::Link(options) => link::run(&options, invocation, assignment),
        Command::Rank(options) => rank::run(&options),
        Command::Report(options) => report::run(&options),
        Command::List(options) => list::run(&options),
        Command::Clean(options) => clean::run(&options),
        Command::Doctor(options) => doctor::run(&options),
        Command::Completions(options) => manual::completions(&options),
        Command::Man(options) => manual::man(&options),
    }
}

/// Under another namespace's `/proc`, every pid would name the wrong process, to look at and to kill.
fn require_own_proc() -> Result<()> {
    match std::fs::read_link("/proc/self") {
        Ok(own) if own.as_os_str() == &*std::process::id().to_string() => Ok(()),
        _ => Err(Error::internal("/proc is missing or belongs to another pid namespace, so no job can be watched")
            .hint("mount a /proc of this namespace, as `unshare --mount-proc` and `bwrap --proc /proc` do")),
    }
}
