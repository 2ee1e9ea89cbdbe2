//! `--profile`: a named set of flags in `hangdog.toml`.
//!
//! A profile becomes ordinary arguments before anything else sees them. The record holds those, so nothing that
//! follows, `--resume` included, depends on the file.

mod file;
#[cfg(test)]
mod tests;
mod words;

use crate::arguments::{self, split, take};
use crate::commands::Cli;
use crate::{cli, console};
use clap::error::ErrorKind;
use clap::parser::ValueSource;
use clap::{Arg, Command, CommandFactory};
use file::{File, HOOKS, INHERITS, Setting, Value, suggestion};
use hangdog_report::text::plain;
use hangdog_sys::error::{Error, Result};
use std::collections::HashSet;
use std::ffi::OsString;
use std::path::PathBuf;

const LONGEST_INHERITANCE: usize = 100;

pub struct Expanded {
    pub arguments: Vec<OsString>,
    pub profile: Option<String>,
    pub is_only_shown: bool,
}

fn take_value(own: &mut Vec<OsString>, flag: &str) -> Result<Option<PathBuf>> {
    take(own, flag).map(|value| value.ok_or_else(|| Error::usage(format!("{flag} needs a value")))).transpose()
}

pub fn expand(arguments: Vec<OsString>) -> Result<Expanded> {
    let (own, job) = split(&arguments);
    let mut own = own.to_vec();
    let name = if arguments::wants_help(&own) { None } else { take_value(&mut own, "--profile")? };
    let Some(name) = name.map(|name| name.to_string_lossy().into_owned()) else {
        return Ok(Expanded { arguments, profile: None, is_only_shown: false });
    };
    if take(&mut own, "--profile").is_some() {
        return Err(Error::usage("--profile was given twice").hint("a profile can build on another with `inherits`"));
    }
    let path = take_value(&mut own, "--config")?;
    let unset: Vec<PathBuf> =
        std::iter::from_fn(|| take_value(&mut own, "--unset").transpose()).collect::<Result<_>>()?;
    let is_only_shown = own.extract_if(.., |word| word == "--print-command").count() > 0;
    let mut program = Cli::command();
    program.build();
    let verb = cli::verb(&own).and_then(|verb| program.find_subcommand(verb));
    let verb =
        verb.ok_or_else(|| Error::usage("no command was given").hint(format!("write `hangdog run --profile {name}`")))?;

    let read = || {
        let verbs = Vec::from_iter(program.get_subcommands().map(Command::get_name));
        let file = File::read(&path.map_or_else(file::find, Ok)?, &verbs)?;
        check_keys(&file, &program)?;
        let settings = settings_of(&file, &name, verb.get_name())?;
        Ok::<_, Error>((file, settings))
    };
    // A record goes on as it began. The profile only says which record that is.
    let resumes = take(&mut own.clone(), "--resume").is_some() && job.is_empty();
    let arguments = match read() {
        Err(_) if resumes => own,
        Err(error) => return Err(error),
        Ok((file, mut settings)) => {
            for key in unset.iter().map(|key| key.to_string_lossy().replace('_', "-")) {
                if settings.extract_if(.., |setting| setting.key == key).count() == 0 {
                    return Err(Error::usage(format!("--unset {key}: the profile `{name}` does not set it")));
                }
            }
            settings.retain(|setting| !resumes || setting.key == "dir");
            merge(&file, &settings, verb, &own, job)?
        }
    };
    Ok(Expanded { arguments, profile: Some(name), is_only_shown })
}

/// In every profile, so that a slip shows now and not on the night that its profile is used.
fn check_keys(file: &File, program: &Command) -> Result<()> {
    let mut checked = HashSet::new();
    let settings = file.profiles.iter().flat_map(|profile| &profile.settings);
    for setting in settings.filter(|it| checked.insert((&it.key, &it.verb, std::mem::discriminant(&it.value)))) {
        let is_for = |verb: &&Command| setting.verb.as_ref().is_none_or(|own| own == verb.get_name());
        let verbs = || program.get_subcommands().filter(is_for);
        let is_known = verbs().any(|verb| words::argument_for(verb, setting).is_some());
        if is_known || setting.key == INHERITS && setting.verb.is_none() {
            continue;
        }
        let keys = verbs().flat_map(Command::get_arguments).filter_map(words::key);
        let tables = verbs().map(Command::get_name).filter(|_| matches!(setting.value, Value::Table(_)));
        let verb = setting.verb.as_deref();
        let hint = suggestion(&setting.key, keys.chain(tables).chain([INHERITS, HOOKS])).unwrap_or(format!(
            "keys are the long flags of `hangdog {} --help`, and `command`",
            verb.unwrap_or("COMMAND")
        ));
        let scope = verb.map(|verb| format!(" for `hangdog {verb}`")).unwrap_or_default();
        return Err(file.refuse(setting.line, &format!("unknown key `{}`{scope}", setting.key)).hint(hint));
    }
    Ok(())
}

/// The weightiest first: the profile's table for this verb, its other keys, and then the same of what it inherits.
fn settings_of(file: &File, name: &str, verb: &str) -> Result<Vec<Setting>> {
    let (mut settings, mut seen) = (Vec::new(), Vec::new());
    let mut next = Some((name, file.path.display().to_string()));
    while let Some((name, place)) = next.take() {
        let names = || file.profiles.iter().map(|profile| profile.name.as_str());
        let Some(profile) = file.profiles.iter().find(|profile| profile.name == name) else {
            let all = Some(names().take(20).collect::<Vec<_>>().join(", ")).filter(|all| !all.is_empty());
            let hint = suggestion(name, names()).or(all.map(|all| format!("it has {all}")));
            return Err(Error::usage(format!("{place}: there is no profile `{name}`"))
                .hint(hint.unwrap_or(format!("start one with [profile.{name}]"))));
        };
        if seen.contains(&name) {
            return Err(Error::usage(format!("{place}: the profile `{name}` inherits from itself")));
        } else if seen.len() > LONGEST_INHERITANCE {
            return Err(Error::usage(format!(
                "{place}: `inherits` goes more than {LONGEST_INHERITANCE} profiles deep"
            )));
        }
        seen.push(name);
        for scope in [Some(verb), None] {
            for setting in profile.settings.iter().filter(|setting| setting.verb.as_deref() == scope) {
                match &setting.value {
                    Value::Text(parent) if setting.key == INHERITS => next = Some((parent, file.place(setting.line))),
                    _ if setting.key == INHERITS => {
                        return Err(file.refuse(setting.line, "expected one profile's name"));
                    }
                    _ => settings.push(setting.clone()),
                }
            }
        }
    }
    Ok(settings)
}

/// Parses one setting alone, so that a bad value is told with its line.
fn check_value(verb: &Command, words: &[String]) -> Result<()> {
    let arguments =
        Vec::from_iter([verb.get_name()].into_iter().chain(words.iter().map(String::as_str)).map(OsString::from));
    match Cli::command().try_get_matches_from([OsString::from("hangdog")].iter().chain(&arguments)) {
        Err(error) if matches!(error.kind(), ErrorKind::InvalidValue | ErrorKind::ValueValidation) => {
            Err(cli::explain(&error, &arguments))
        }
        _ => Ok(()),
    }
}

/// A setting gives way to a weightier one of the same flag, and to a flag on the command line that excludes it.
fn merge(
    file: &File,
    settings: &[Setting],
    verb: &Command,
    own: &[OsString],
    job: &[OsString],
) -> Result<Vec<OsString>> {
    let line = [OsString::from("hangdog")].into_iter().chain(own.iter().chain(job).cloned());
    let parsed = Cli::command().ignore_errors(true).try_get_matches_from(line).unwrap_or_default();
    let is_given = |argument: &&Arg| {
        let given = parsed.subcommand_matches(verb.get_name());
        given.is_some_and(|given| given.value_source(argument.get_id().as_str()) == Some(ValueSource::CommandLine))
    };
    let mut decided =
        Vec::from_iter(verb.get_arguments().filter(|argument| words::key(argument).is_some()).filter(is_given));
    let from_flags = decided.len();
    let excludes = |one: &Arg, other: &Arg| verb.get_arg_conflicts_with(one).contains(&other);
    let (mut positional, mut flags, mut command, mut unused) = (Vec::new(), Vec::new(), Vec::new(), Vec::new());
    for setting in settings {
        let Some(argument) = words::argument_for(verb, setting) else {
            unused.push(setting.key.as_str());
            continue;
        };
        let clashes = |other: &&Arg| excludes(argument, other) || excludes(other, argument);
        if decided.contains(&argument) || decided[..from_flags].iter().any(clashes) {
            continue;
        }
        decided.push(argument);
        let place = file.place(setting.line);
        let words = words::words(argument, &setting.value).map_err(|error| error.about(&setting.key).about(&place))?;
        if argument.is_last_set() {
            command = ["--".to_owned()].into_iter().chain(words).collect();
        } else {
            check_value(verb, &words).map_err(|error| error.about(&place))?;
            if argument.is_positional() { positional.extend(words) } else { flags.extend(words) }
        }
    }
    let runs_trials = verb.get_arguments().any(|argument| argument.get_long() == Some("seed"));
    if runs_trials && !unused.is_empty() {
        console::say(&format!(
            "hangdog: {} has no use for the profile's {}",
            verb.get_name(),
            plain(&unused.join(", "))
        ));
    }
    let (before, after) = own.split_at(own.iter().position(|word| word == verb.get_name()).map_or(0, |at| at + 1));
    let [positional, flags, command] =
        [positional, flags, command].map(|words| Vec::from_iter(words.into_iter().map(OsString::from)));
    Ok([before, &positional, after, &flags, if command.is_empty() { job } else { &command }].concat())
}
