//! The verbs, and how a mistake on the command line is told.

use crate::error::{Error, Result};
use crate::{arguments, commands, console};
use clap::error::{ContextKind, ErrorKind};
use clap::{Arg, ColorChoice, Parser, Subcommand};
use std::ffi::OsString;

/// Catches, explains and corners intermittent hangs and races in multi-rank jobs.
#[derive(Parser)]
#[command(name = "hangdog", version, args_override_self = true, max_term_width = 110)]
pub struct Cli {
    #[command(subcommand)]
    pub command: Command,
    /// When to use colour
    #[arg(long, global = true, value_name = "WHEN", default_value = "auto", display_order = 900)]
    pub color: ColorChoice,
    #[command(flatten)]
    _profile: crate::config::ProfileOptions,
}

#[derive(Subcommand)]
pub enum Command {
    /// Run a job, once or in a loop, and say whether it hung and who is to blame
    Run(Box<commands::run::Options>),
    /// Diagnose a job that is already stuck, and leave it as it was
    Inspect(Box<commands::inspect::Options>),
    #[command(flatten)]
    Search(commands::search::Verb),
    /// Race collectives back to back, and explain any wrong data
    Stress(Box<commands::stress::Options>),
    /// Test whether the link between two hosts can carry tensor-parallel inference
    Link(Box<commands::link::Options>),
    /// Show a record as text, JSON, Markdown, HTML, JUnit or a trace
    Report(commands::report::Options),
    /// List the records, with their verdicts
    List(commands::list::Options),
    /// Remove old records
    Clean(commands::clean::Options),
    /// Say what works on this machine, and how to fix what does not
    Doctor(commands::doctor::Options),
    /// Print completions for a shell
    Completions(commands::manual::CompletionsOptions),
    /// Print or install the manual pages
    Man(commands::manual::ManOptions),
    /// Stand above one rank that srun or ssh starts, so that its stacks can be read under Yama
    Rank(commands::rank::Options),
}

/// Nothing where help or the version was asked for, and has been printed.
pub fn parse(arguments: &[OsString]) -> Result<Option<Cli>> {
    let error = match Cli::try_parse_from([OsString::from("hangdog")].iter().chain(arguments)) {
        Ok(cli) => return Ok(Some(cli)),
        Err(error) => error,
    };
    if !error.use_stderr() {
        console::print(&error.render().ansi().to_string());
        return Ok(None);
    }
    Err(explain(&error, arguments))
}

fn is_a_job_without_dashes(error: &clap::Error, arguments: &[OsString]) -> bool {
    let is_a_word = error.get(ContextKind::InvalidArg).is_some_and(|word| !word.to_string().starts_with('-'));
    let takes_a_job = |verb: String| arguments::has(&verb, Arg::is_last_set);
    error.kind() == ErrorKind::UnknownArgument
        && is_a_word
        && arguments::split(arguments).1.is_empty()
        && arguments::verb(arguments).is_some_and(takes_a_job)
}

/// clap's complaint about `arguments`, as one sentence and a hint.
pub fn explain(error: &clap::Error, arguments: &[OsString]) -> Error {
    let whole = error.render().to_string();
    let verb =
        arguments.first().map(|verb| verb.to_string_lossy()).filter(|_| error.kind() != ErrorKind::InvalidSubcommand);
    let see_help = format!(
        "see `hangdog {}--help`",
        verb.filter(|verb| !verb.starts_with('-')).map_or(String::new(), |verb| format!("{verb} "))
    );
    match (error.kind(), std::error::Error::source(error).and_then(|source| source.downcast_ref::<Error>())) {
        (ErrorKind::DisplayHelpOnMissingArgumentOrSubcommand, _) => {
            console::say(whole.trim_end());
            Error::usage("no command was given")
        }
        (_, Some(own)) => {
            let flag = error.get(ContextKind::InvalidArg).map(|flag| flag.to_string()).unwrap_or_default();
            own.clone().about(flag.split(' ').next().unwrap_or_default())
        }
        _ => {
            let first_paragraph = whole.trim_start_matches("error: ").split("\n\n").next().unwrap_or_default();
            let suggestion = [ContextKind::SuggestedArg, ContextKind::SuggestedSubcommand]
                .into_iter()
                .find_map(|kind| error.get(kind));
            let hint = match suggestion {
                Some(suggestion) => format!("did you mean `{suggestion}`?"),
                None if is_a_job_without_dashes(error, arguments) => "put -- before the job's command".to_owned(),
                None => see_help,
            };
            Error::usage(first_paragraph.split_whitespace().collect::<Vec<_>>().join(" ")).hint(hint)
        }
    }
}
