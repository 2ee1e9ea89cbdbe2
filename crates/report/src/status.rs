//! A watched job's status: as a line for people, and as metrics for Prometheus's node exporter.

use crate::wording::plain;
use hangdog_model::{JobState, Status, words};

pub fn line(status: &Status) -> String {
    let more = match (status.state, &status.finding, status.exit) {
        (JobState::Hung, Some(finding), _) => {
            Some(format!("for {}: {}", words::duration(status.quiet_seconds), finding.summary))
        }
        (JobState::Unwatched, ..) => Some("(its watcher is gone)".to_owned()),
        (_, _, Some(exit)) if status.hangs > status.recoveries => Some(format!("(it was hung, and {exit})")),
        (_, _, Some(exit)) => Some(format!("(it {exit})")),
        _ => None,
    };
    let first = Vec::from_iter([status.state.to_string()].into_iter().chain(more)).join(" ");
    let rest = status.slowdown.iter().chain(&status.straggler).filter(|_| status.exit.is_none());
    [&first].into_iter().chain(rest).map(|line| plain(line) + "\n").collect()
}

/// `job` tells this job's series from those of others on the host.
pub fn metrics(status: &Status, job: &str) -> String {
    let label = job.replace('\\', r"\\").replace('"', "\\\"").replace('\n', r"\n");
    let is = |state| f64::from(status.state == state);
    let is_watched = f64::from(![JobState::Ended, JobState::Unwatched].contains(&status.state));
    let series = [
        ("up", "gauge", "The job is running and watched.", is_watched),
        ("hung", "gauge", "The job is hung now.", is(JobState::Hung)),
        ("idle", "gauge", "The job has nothing to do.", is(JobState::Idle)),
        ("slow", "gauge", "The job has slowed down for a while.", f64::from(status.slowdown.is_some())),
        ("straggler", "gauge", "The ranks keep waiting for one of them.", f64::from(status.straggler.is_some())),
        ("quiet_seconds", "gauge", "Time since the job last showed progress.", status.quiet_seconds),
        ("hangs_total", "counter", "Hangs that the job has had.", status.hangs as f64),
        ("recoveries_total", "counter", "Hangs that the job has come out of.", status.recoveries as f64),
        ("updated_timestamp_seconds", "gauge", "When this file was written.", status.updated as f64),
    ];
    let text = |(name, kind, help, value): (&str, &str, &str, f64)| {
        format!(
            "# HELP hangdog_{name} {help}\n# TYPE hangdog_{name} {kind}\nhangdog_{name}{{record=\"{label}\"}} {value}\n"
        )
    };
    series.map(text).concat()
}
