//! Turns a setting into arguments, going by clap's description of the verb, so that every flag is also a key.

use super::file::{Setting, Value};
use clap::{Arg, ArgAction, Command};
use hangdog_sys::error::{Error, Result};

/// These say which profile or record to use, so no profile can set them.
const NOT_KEYS: [&str; 7] = ["profile", "config", "unset", "print-command", "resume", "help", "version"];

/// A flag's long name, or that of a positional argument such as `command`.
pub fn key(argument: &Arg) -> Option<&str> {
    let name = argument.get_long().or(argument.is_positional().then(|| argument.get_id().as_str()));
    name.filter(|name| !NOT_KEYS.contains(name))
}

fn repeats(argument: &Arg) -> bool {
    matches!(argument.get_action(), ArgAction::Append)
}

/// A list or table may go by the plural of a flag that repeats, as `factors` does for `--factor`.
pub fn argument_for<'a>(verb: &'a Command, setting: &Setting) -> Option<&'a Arg> {
    let named = |name: &str| {
        let is_alias = |argument: &Arg| argument.get_all_aliases().is_some_and(|aliases| aliases.contains(&name));
        verb.get_arguments().find(|argument| key(argument) == Some(name) || is_alias(argument))
    };
    let is_plural = matches!(setting.value, Value::List(_) | Value::Table(_));
    let singular = setting.key.strip_suffix('s').filter(|_| is_plural).and_then(named);
    singular.filter(|argument| repeats(argument)).or_else(|| named(&setting.key))
}

fn joined(values: &[String]) -> String {
    values.iter().map(|value| value.replace(',', "\\,")).collect::<Vec<_>>().join(",")
}

pub fn words(argument: &Arg, value: &Value) -> Result<Vec<String>> {
    let flag = argument.get_long().map(|long| format!("--{long}"));
    let may_stand_alone = flag.is_some() && argument.get_num_args().is_some_and(|range| range.min_values() == 0);
    let is_on_or_off = argument.get_possible_values().iter().any(|value| value.get_name() == "on");
    let has_parts = argument.get_value_names().is_some_and(|names| names.iter().any(|name| name.contains([',', '='])));
    let values = match value {
        Value::Switch(is_on) if is_on_or_off => vec![if *is_on { "on" } else { "off" }.to_owned()],
        Value::Switch(is_on) if may_stand_alone => return Ok(Vec::from_iter(flag.filter(|_| *is_on))),
        Value::Switch(_) => return Err(Error::usage("expected a value, not true or false")),
        _ if !argument.get_action().takes_values() => {
            return Err(Error::usage("expected true or false, without quotes"));
        }
        Value::Text(line) if argument.is_last_set() => split_command(line)?,
        Value::Text(text) => vec![text.clone()],
        Value::List(list) if repeats(argument) => list.clone(),
        Value::List(list) if has_parts => vec![joined(list)],
        Value::Table(table) if has_parts => {
            let pairs = Vec::from_iter(table.iter().map(|(name, values)| format!("{name}={}", joined(values))));
            if repeats(argument) { pairs } else { vec![pairs.join(",")] }
        }
        Value::List(_) => return Err(Error::usage("expected one value, not a list")),
        Value::Table(_) => return Err(Error::usage("expected a value, not a table")),
    };
    Ok(values.into_iter().map(|value| flag.as_ref().map_or(value.clone(), |flag| format!("{flag}={value}"))).collect())
}

/// At spaces and quotes, as a shell would. What only a shell could carry out is refused, not passed on as words.
fn split_command(line: &str) -> Result<Vec<String>> {
    let words = shell_words::split(line).map_err(|error| Error::usage(error.to_string()))?;
    let is_operator = |word: &&String| ["&&", "||", "|", ";", "&", "<", ">", ">>", "2>&1"].contains(&word.as_str());
    match words.iter().find(is_operator) {
        Some(operator) => {
            Err(Error::usage(format!("the job runs through no shell, so `{operator}` would be an argument"))
                .hint("write command = [\"sh\", \"-c\", \"...\"]"))
        }
        None => Ok(words),
    }
}
