//! What `stress` and `link` show and record in the same way.

use crate::console;
use hangdog_model::{Finding, Trial, words};
use hangdog_runner::Invocation;
use hangdog_runner::Session;
use std::sync::{Mutex, PoisonError};
use std::time::Duration;

/// A launcher ends every rank as soon as one fails, so those that have nothing to say wait for the one that has.
pub const TIME_TO_SPEAK: Duration = Duration::from_secs(1);

/// The command as it was given, with those of `settings` added that it left to chance.
pub fn rerun(invocation: &Invocation, settings: &[(&str, u64)]) -> String {
    let given = invocation.arguments.iter().map(|word| word.to_string_lossy().into_owned());
    let mut words = Vec::from_iter(given.filter(|word| word != "--json"));
    let lacks = |flag: &str| !words.iter().any(|word| word.split('=').next() == Some(flag));
    let added = Vec::from_iter(
        settings.iter().filter(|(flag, _)| lacks(flag)).flat_map(|(flag, n)| [flag.to_string(), n.to_string()]),
    );
    let end = words.iter().position(|word| word == "--").unwrap_or(words.len());
    words.splice(end..end, added);
    format!("hangdog {}", shell_words::join(words))
}

/// `work` is given a way to say how far it has got, and for how long nothing has moved.
pub fn with_progress<T>(work: impl FnOnce(&dyn Fn(String, Duration)) -> T) -> T {
    let status = Mutex::new(None);
    let status_line = || status.lock().unwrap_or_else(PoisonError::into_inner);
    let show = |so_far: String, still_for: Duration| {
        let still = format!("; nothing has moved for {}", words::duration(still_for.as_secs_f64()));
        *status_line() = Some(if still_for.as_secs() >= 2 { so_far + &still } else { so_far });
    };
    console::with_status(true, || status_line().clone(), || work(&show))
}

/// A trial that no keeper has judged.
pub fn own_trial(session: &Session, finding: Option<Finding>) -> Trial {
    let (number, seconds) = (session.state().tally.last_number + 1, session.elapsed_seconds());
    let verdict = finding.as_ref().map(|finding| finding.verdict).unwrap_or_default();
    Trial { number, verdict, seconds, finding, ..Trial::default() }
}
