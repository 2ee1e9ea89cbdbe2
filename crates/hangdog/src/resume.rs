//! `--resume`: finds the record to continue, and the arguments that it was started with.

use crate::arguments::{self, split, take};
use crate::error::{Error, Result};
use crate::options::DEFAULT_DIR;
use hangdog_model::OsText;
use std::ffi::OsString;
use std::path::PathBuf;

#[derive(Clone)]
pub struct Invocation {
    /// Without the program's name and without `--resume`.
    pub arguments: Vec<OsString>,
    pub resumed: Option<PathBuf>,
    /// The profile that some of the arguments came from.
    pub profile: Option<String>,
}

/// With a job given again, the arguments are taken as they stand. Without, they are added to the recorded ones.
pub fn resolve(arguments: Vec<OsString>, profile: Option<String>) -> Result<Invocation> {
    let (own, job) = split(&arguments);
    let mut own = own.to_vec();
    let can_resume = |verb: &str| arguments::has(verb, |flag| flag.get_long() == Some("resume"));
    let asked = take(&mut own, "--resume").zip(arguments::verb(&own));
    let Some((named, verb)) = asked.filter(|(_, verb)| can_resume(verb) && !arguments::wants_help(&own)) else {
        return Ok(Invocation { arguments, resumed: None, profile });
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
