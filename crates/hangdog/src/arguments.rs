//! The command line as words, for `--profile` and `--resume`, which rewrite it before it is parsed.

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
