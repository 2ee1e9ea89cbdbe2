//! `--resume`: finds the record to continue, and the arguments that it was started with.

use crate::arguments::{self, split, take};
use crate::cli;
use crate::options::DEFAULT_DIR;
use hangdog_model::OsText;
use hangdog_sys::error::{Error, Result};
use std::ffi::OsString;
use std::path::{Path, PathBuf};

/// The flags of a search that do not change what its recorded trials mean.
const MAY_CHANGE: &[&str] = &[
    "for",
    "max-trials",
    "min-rate",
    "json",
    "color",
    "dir",
    "seed",
    "patience",
    "setup",
    "reset",
    "on-hang",
    "collect",
    "hook-timeout",
    "build-timeout",
    "keep-builds",
    "jobs",
    "slot-env",
    "on",
    "slurm-args",
    "remote-hangdog",
];

pub struct Resolved {
    /// Without the program's name and without `--resume`.
    pub arguments: Vec<OsString>,
    pub resumed: Option<PathBuf>,
    /// The profile that some of the arguments came from.
    pub profile: Option<String>,
}

/// Finds the record to resume and the arguments to use. With a job given again, the arguments are taken as they stand.
/// Without, they are added to the recorded ones.
pub fn resolve(arguments: Vec<OsString>, profile: Option<String>) -> Result<Resolved> {
    let (own, job) = split(&arguments);
    let mut own = own.to_vec();
    let can_resume = |verb: &str| cli::has(verb, |flag| flag.get_long() == Some("resume"));
    let asked = take(&mut own, "--resume").zip(cli::verb(&own));
    let Some((named, verb)) = asked.filter(|(_, verb)| can_resume(verb) && !arguments::wants_help(&own)) else {
        return Ok(Resolved { arguments, resumed: None, profile });
    };
    let dir = take(&mut own.clone(), "--dir").flatten().unwrap_or(DEFAULT_DIR.into());
    let latest = hangdog_record::find(&dir, named.as_deref())?;
    let older = hangdog_record::list(&dir).into_iter().filter(|_| named.is_none());
    for folder in [latest].into_iter().chain(older) {
        // Damage to a record of another command or job is no reason to stop.
        let first = match hangdog_record::first_start(&folder) {
            Err(hangdog_record::Error::NoStart(_)) if named.is_none() => continue,
            first => first?,
        };
        let is_of_another_job = || {
            let recorded = Vec::from_iter(first.arguments.iter().map(OsText::to_os_string));
            !job.is_empty() && job != split(&recorded).1
        };
        if first.command != verb || is_of_another_job() {
            continue;
        }
        let start = hangdog_record::last_start(&folder)?;
        let recorded = Vec::from_iter(start.arguments.iter().map(OsText::to_os_string));
        let (recorded_own, recorded_job) = split(&recorded);
        if profile.is_some() && start.profile != profile && job.is_empty() {
            continue;
        }
        let resumed = Some(folder.canonicalize()?);
        if !job.is_empty() {
            return Ok(Resolved { arguments: [&own[..], job].concat(), resumed, profile });
        }
        let place = PathBuf::from(start.folder.to_os_string());
        std::env::set_current_dir(&place).map_err(|error| {
            Error::usage(format!("the job ran in {}, which cannot be entered: {error}", place.display()))
                .hint("give the job again after --, to run it here")
        })?;
        // How the result is shown is up to whoever asks for it now.
        let kept = recorded_own.iter().filter(|word| *word != "--json");
        let added = own.iter().skip_while(|word| **word != *verb).skip(1);
        return Ok(Resolved {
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

/// Refuses to go on with a search whose recorded trials were run under other flags.
pub fn check_same_search(record: &Path, arguments: &[OsString]) -> Result<()> {
    let first = hangdog_record::first_start(record)?.arguments;
    let (then, now) =
        (cli::flags_in(&Vec::from_iter(first.iter().map(OsText::to_os_string))), cli::flags_in(arguments));
    let has_changed = |flag: &&String| !MAY_CHANGE.contains(&flag.as_str()) && then.get(*flag) != now.get(*flag);
    let Some(flag) = then.keys().chain(now.keys()).find(has_changed) else { return Ok(()) };
    Err(Error::usage(format!("--{flag} is not as it was when this search began, so its trials would not apply"))
        .hint("leave out --resume to start a new search"))
}
