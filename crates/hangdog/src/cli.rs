//! Parses the command line, and says what is wrong with one that does not parse.

use crate::commands::help;
use crate::commands::{Cli, Command};
use crate::{arguments, console};
use clap::error::{ContextKind, ErrorKind};
use clap::parser::ValueSource;
use clap::{Arg, CommandFactory, FromArgMatches, Subcommand};
use hangdog_sys::error::{Error, Result};
use std::collections::BTreeMap;
use std::ffi::OsString;

/// Gives nothing where help or the version was asked for, and has been printed.
pub fn parse(arguments: &[OsString]) -> Result<Option<Cli>> {
    let line = [OsString::from("hangdog")].into_iter().chain(arguments.iter().cloned());
    let matches = help::arrange(Cli::command()).try_get_matches_from(line);
    let error = match matches.and_then(|matches| Cli::from_arg_matches(&matches)) {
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
    let takes_a_job = |verb: String| has(&verb, Arg::is_last_set);
    error.kind() == ErrorKind::UnknownArgument
        && is_a_word
        && arguments::split(arguments).1.is_empty()
        && verb(arguments).is_some_and(takes_a_job)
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

pub fn verb(arguments: &[OsString]) -> Option<String> {
    let is_verb = |word: &&str| Command::has_subcommand(word);
    arguments.iter().filter_map(|word| word.to_str()).find(is_verb).map(str::to_owned)
}

/// Whether `verb` has such an argument.
pub fn has(verb: &str, is_such: impl Fn(&Arg) -> bool) -> bool {
    Cli::command().find_subcommand(verb).is_some_and(|verb| verb.get_arguments().any(is_such))
}

/// The flags on a command line, by their long names, each with its values.
pub fn flags_in(arguments: &[OsString]) -> BTreeMap<String, Vec<OsString>> {
    let program = Cli::command();
    let parsed = program.clone().try_get_matches_from([&OsString::from("hangdog")].into_iter().chain(arguments)).ok();
    let Some((verb, given)) = parsed.as_ref().and_then(|parsed| parsed.subcommand()) else { return BTreeMap::new() };
    let flags = program.find_subcommand(verb).into_iter().flat_map(|verb| verb.get_arguments()).filter_map(|flag| {
        let id = flag.get_id().as_str();
        let values = given.get_raw(id).filter(|_| given.value_source(id) == Some(ValueSource::CommandLine))?;
        Some((
            flag.get_long()?.to_owned(),
            values.filter(|_| flag.get_action().takes_values()).map(OsString::from).collect(),
        ))
    });
    flags.collect()
}
