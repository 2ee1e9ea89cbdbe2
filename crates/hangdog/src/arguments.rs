//! The command line as words, for `--profile` and `--resume`, which rewrite it before it is parsed.

use crate::cli::{Cli, Command};
use clap::{Arg, CommandFactory, Subcommand};
use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::OsStrExt;
use std::path::PathBuf;

/// hangdog's own arguments, and the job's from `--` on.
pub fn split(arguments: &[OsString]) -> (&[OsString], &[OsString]) {
    arguments.split_at(arguments.iter().position(|word| word == "--").unwrap_or(arguments.len()))
}

/// Removes the last use of `flag`, and gives its value if it has one.
pub fn take(own: &mut Vec<OsString>, flag: &str) -> Option<Option<PathBuf>> {
    let joined = |word: &OsStr| {
        Some(OsStr::from_bytes(word.as_bytes().strip_prefix(flag.as_bytes())?.strip_prefix(b"=")?).into())
    };
    let at = own.iter().rposition(|word| word == flag || joined(word).is_some())?;
    let value = joined(&own.remove(at));
    Some(
        value.or_else(|| {
            own.get(at).is_some_and(|next| !next.as_bytes().starts_with(b"-")).then(|| own.remove(at).into())
        }),
    )
}

pub fn wants_help(own: &[OsString]) -> bool {
    own.iter().any(|word| word == "--help" || word == "-h")
}

pub fn verb(arguments: &[OsString]) -> Option<String> {
    let is_verb = |word: &&str| Command::has_subcommand(word);
    arguments.iter().filter_map(|word| word.to_str()).find(is_verb).map(str::to_owned)
}

/// Whether `verb` has such an argument.
pub fn has(verb: &str, is_such: impl Fn(&Arg) -> bool) -> bool {
    Cli::command().find_subcommand(verb).is_some_and(|verb| verb.get_arguments().any(is_such))
}
