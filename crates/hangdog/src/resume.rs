//! `--resume`: finds the record to continue, and the arguments that it was started with.

use crate::context;
use crate::error::{Error, Result};
use crate::options::DEFAULT_DIR;
use hangdog_model::{OsText, Start};
use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::OsStrExt;
use std::path::PathBuf;

#[derive(Clone)]
pub struct Invocation {
    /// Without the program's name and without `--resume`.
    pub arguments: Vec<OsString>,
    pub resumed: Option<PathBuf>,
    /// The profile that some of the arguments came from.
    pub profile: Option<String>,
}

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

fn arguments_of(start: &Start) -> Vec<OsString> {
    start.arguments.iter().map(OsText::to_os_string).collect()
}

/// With a job given again, the arguments are taken as they stand. Without, they are added to the recorded ones.
pub fn resolve(arguments: Vec<OsString>, profile: Option<String>) -> Result<Invocation> {
    let (own, job) = split(&arguments);
    let mut own = own.to_vec();
    let wants_help = own.iter().any(|word| word == "--help" || word == "-h");
    let Some((named, verb)) = take(&mut own, "--resume").zip(context::verb(&own)).filter(|_| !wants_help) else {
        return Ok(Invocation { arguments, resumed: None, profile });
    };
    let dir = take(&mut own.clone(), "--dir").flatten().unwrap_or(DEFAULT_DIR.into());
    let latest = hangdog_record::find(&dir, named.as_deref())?;
    let older = hangdog_record::list(&dir).into_iter().filter(|_| named.is_none());
    for folder in [latest].into_iter().chain(older) {
        let Some(start) = hangdog_record::starts(&folder)?.pop() else { continue };
        let recorded = arguments_of(&start);
        let (recorded_own, recorded_job) = split(&recorded);
        let is_of_another_profile = profile.is_some() && start.profile != profile && job.is_empty();
        if start.command != verb || is_of_another_profile || !job.is_empty() && job != recorded_job {
            continue;
        }
        let resumed = Some(folder.canonicalize()?);
        if !job.is_empty() {
            return Ok(Invocation { arguments: [&own[..], job].concat(), resumed, profile });
        }
        let place = PathBuf::from(start.folder.to_os_string());
        std::env::set_current_dir(&place).map_err(|error| {
            Error::usage(format!("the job ran in {}, which cannot be entered: {error}", place.display()))
                .hint("give the job again after --, to run it here")
        })?;
        // How the result is shown is up to whoever asks for it now.
        let kept = recorded_own.iter().filter(|word| *word != "--json");
        let added = own.iter().skip_while(|word| **word != *verb).skip(1);
        return Ok(Invocation {
            arguments: kept.chain(added).chain(recorded_job).cloned().collect(),
            resumed,
            profile: start.profile,
        });
    }
    let flag = profile.map(|name| format!(" --profile {name}")).unwrap_or_default();
    let what = if job.is_empty() { format!("`hangdog {verb}{flag}`") } else { "this job".to_owned() };
    Err(Error::usage(format!("there is no record of {what} to resume in {}", named.unwrap_or(dir).display()))
        .hint("leave out --resume to start one"))
}
