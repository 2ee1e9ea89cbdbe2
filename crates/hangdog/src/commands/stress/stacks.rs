//! The stacks of a stalled run, taken and judged as `hangdog inspect` would.

use hangdog_judge::{Assessment, Case};
use hangdog_model::{Certainty, Culprit, Finding, Pid, Process, Scene, SlowCause, Summary};
use regex::Regex;
use std::path::Path;
use std::process::{Command, Stdio};

/// The coordinator has already waited out the real patience.
const PATIENCE_SECONDS: f64 = 0.5;
/// Our own threads and processes, which tick whatever the library does.
const HOUSEKEEPING: &str = "^(hd-keeper|stress-pulse|stress-lead)$|await_python_worker";

fn housekeeping() -> Vec<Regex> {
    Regex::new(HOUSEKEEPING).into_iter().collect()
}

/// On a busy machine an inspection can run out of time before it dares call what it sees a hang.
pub fn without_more_waiting((finding, scene): (Finding, Scene)) -> (Finding, Scene) {
    let ignore = housekeeping();
    let case = Case::new(&scene, &ignore);
    let is_stalled = finding.cause == Some(SlowCause::Unknown) && matches!(case.assess(), Assessment::Stalled(_));
    (if is_stalled { case.diagnose() } else { finding }, scene)
}

pub fn of_own_job(keeper: Pid) -> Option<(Finding, Scene)> {
    let outcome = hangdog_trial::inspect(keeper, PATIENCE_SECONDS, housekeeping(), crate::interrupts::is_stopping)?;
    outcome.trial.finding.zip(outcome.scene)
}

/// From another process, since this one is among those to be looked at. It sees the ranks on this host.
pub fn of_launchers_job(launcher: u32, record: &Path) -> Option<(Finding, Scene)> {
    let (folder, patience) = (record.join("inspect"), format!("--patience={PATIENCE_SECONDS}s"));
    let mut command = Command::new(std::env::current_exe().ok()?);
    command
        .args(["inspect", &launcher.to_string(), "--json", &patience, "--ignore", HOUSEKEEPING, "--dir"])
        .arg(&folder);
    let output = command.env_remove("GITHUB_ACTIONS").stdin(Stdio::null()).stderr(Stdio::null()).output().ok()?;
    let read = || {
        let summary: Summary = serde_json::from_slice(&output.stdout).ok()?;
        let group = summary.findings.into_iter().next()?;
        let scene = std::fs::read(Path::new(&summary.record).join(group.evidence?).join("scene.json")).ok()?;
        Some((group.first, serde_json::from_slice(&scene).ok()?))
    };
    let examined = read();
    let _ = std::fs::remove_dir_all(folder);
    examined
}

/// Where the coordinator could blame nobody, the judge's culprits stand. Otherwise its own get their stacks.
pub fn add(finding: &mut Finding, examined: &Finding, scene: &Scene) {
    finding.blind_spots.clone_from(&examined.blind_spots);
    if finding.culprits.is_empty() && examined.certainty.is_some() {
        finding.summary = format!("{}; {}", finding.summary, examined.summary);
        (finding.culprits, finding.groups) = (examined.culprits.clone(), examined.groups.clone());
        if examined.certainty == Some(Certainty::Proven) {
            (finding.certainty, finding.signature) = (examined.certainty, examined.signature.clone());
        }
        return;
    }
    let ranks =
        |culprits: &[Culprit]| std::collections::BTreeSet::from_iter(culprits.iter().map(|culprit| culprit.rank));
    if ranks(&finding.culprits) == ranks(&examined.culprits) {
        finding.groups.clone_from(&examined.groups);
    }
    for culprit in finding.culprits.iter_mut().filter(|culprit| culprit.host == scene.host) {
        // A Python library runs in the rank's child.
        let is_worker = |process: &&Process| {
            process.parent == culprit.pid && process.threads.iter().any(|thread| thread.python.is_some())
        };
        let Some(process) = scene.processes.iter().find(is_worker).or_else(|| scene.process(culprit.pid)) else {
            continue;
        };
        culprit.pid = process.pid;
        (culprit.tid, culprit.stack) =
            process.threads.first().map(|main| (Some(main.tid), main.stack.to_vec())).unwrap_or_default();
    }
}
