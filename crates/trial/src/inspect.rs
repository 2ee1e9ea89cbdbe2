//! Diagnoses a job that something else started.

use crate::protocol::Outcome;
use crate::watcher::{Brief, Shared, Subject, Watcher};
use hangdog_judge::Patience;
use hangdog_model::{Pid, Trial};
use hangdog_probe::proc;
use regex::Regex;
use std::time::Duration;

/// Time for two examinations after the patience.
const EXTRA_SECONDS: f64 = 4.0;

/// Watches `pid` and its descendants until they are found hung, or for a little longer than the patience.
/// Gives nothing if it ends first, or once `is_interrupted` says so.
pub fn inspect(
    pid: Pid,
    patience_seconds: f64,
    ignore: Vec<Regex>,
    is_interrupted: impl Fn() -> bool,
) -> Option<Outcome> {
    let brief = Brief {
        subject: Subject::Foreign(pid),
        patience: Patience::new(Some(patience_seconds)),
        // A spin on something unseen is watched for a whole patience more.
        timeout_seconds: Some(2.0 * patience_seconds + EXTRA_SECONDS),
        ignore,
        channel: None,
    };
    let shared = Shared::new();
    let for_watcher = shared.clone();
    let watcher = std::thread::spawn(move || Watcher::new(brief, for_watcher).run());
    let is_alive = || proc::is_alive(pid);
    let give_up_at = 2.0 * patience_seconds + 60.0;
    while !watcher.is_finished() && shared.now() < give_up_at {
        if is_interrupted() || !is_alive() {
            shared.stop_watcher();
        }
        std::thread::sleep(Duration::from_millis(20));
    }
    let (finding, scene) = watcher.is_finished().then(|| watcher.join().ok())???;
    let (seconds, traces) = (shared.now(), shared.board().traces);
    let trial =
        Trial { number: 1, verdict: finding.verdict, seconds, traces, finding: Some(finding), ..Trial::default() };
    (is_alive() && !is_interrupted()).then_some(Outcome { trial, scene: Some(scene) })
}
