//! The stacks of a stalled run, taken and judged as `hangdog inspect` would.

use hangdog_judge::{Assessment, ClassifiedScene};
use hangdog_model::{Certainty, Culprit, Finding, Pid, Process, Scene, SlowCause, Verdict};
use hangdog_runner::Cancel;
use hangdog_trial::inspect::{Inspection, Target};
use hangdog_trial::{Hosts, Judging};
use regex::Regex;
use std::collections::{BTreeSet, HashMap};

/// The coordinator has already waited out the real patience.
const PATIENCE_SECONDS: f64 = 0.5;
/// The name of our processes that are among a launcher's ranks and run no library.
pub const HELPER: &str = "stress-helper";
/// Our own threads and processes, which tick whatever the library does.
const HOUSEKEEPING: &str = "^(hd-keeper|stress-pulse|stress-helper)$|await_python_worker|await_coordinator";

fn housekeeping() -> Vec<Regex> {
    Regex::new(HOUSEKEEPING).into_iter().collect()
}

/// Where ranks were started by hand, their launcher is a shell, and its other children are no part of the run.
fn drop_bystanders(processes: &mut Vec<Process>) {
    let parents: HashMap<Pid, Pid> = processes.iter().map(|process| (process.pid, process.parent)).collect();
    let lineage = |pid| std::iter::successors(Some(pid), |pid| parents.get(pid).copied()).take(parents.len());
    let helpers = BTreeSet::from_iter(processes.iter().filter(|it| it.name == HELPER).map(|it| it.pid));
    let above = BTreeSet::from_iter(helpers.iter().copied().flat_map(lineage));
    if !helpers.is_empty() {
        processes.retain(|it| above.contains(&it.pid) || lineage(it.pid).any(|pid| helpers.contains(&pid)));
    }
}

/// Their children take their place. Says whether there were any.
fn cut_out(processes: &mut Vec<Process>, is_ours: impl Fn(&Process) -> bool) -> bool {
    let ours: HashMap<Pid, Pid> = processes.extract_if(.., |it| is_ours(it)).map(|it| (it.pid, it.parent)).collect();
    processes.iter_mut().for_each(|it| it.parent = ours.get(&it.parent).copied().unwrap_or(it.parent));
    !ours.is_empty()
}

fn awaits_python(process: &Process) -> bool {
    process.threads.iter().flat_map(|thread| thread.stack.iter()).any(|at| at.function.contains("await_python_worker"))
}

/// Judges the library alone. And on a busy machine an inspection can run out of time before it dares call a hang.
pub fn judged_again((finding, mut scene): (Finding, Scene)) -> (Finding, Scene) {
    drop_bystanders(&mut scene.processes);
    let had_helpers = cut_out(&mut scene.processes, |process| process.name == HELPER);
    // The scene keeps these, since the coordinator knows the ranks by their pids.
    let (mut library, ignore) = (scene.clone(), housekeeping());
    let has_changed = cut_out(&mut library.processes, awaits_python) || had_helpers;
    let case = ClassifiedScene::new(&library, &ignore);
    let is_open = finding.cause == Some(SlowCause::Unknown) || finding.verdict == Verdict::Hang && has_changed;
    (if is_open && matches!(case.assess(), Assessment::Stalled(_)) { case.diagnose() } else { finding }, scene)
}

fn inspection(pid: Pid) -> Inspection {
    let judging = Judging { ignore: vec![HOUSEKEEPING.to_owned()], ..Judging::default() };
    Inspection { target: Target::Process(pid), hosts: Hosts::default(), patience_seconds: PATIENCE_SECONDS, judging }
}

/// Looks from this process, which as the keeper's ancestor may do so under Yama.
pub fn of_own_job(keeper: Pid, cancel: &Cancel) -> Option<(Finding, Scene)> {
    let outcome = inspection(keeper).run(|| cancel.is_stopping()).ok()??;
    outcome.trial.finding.zip(outcome.scene)
}

/// Looks from another process, since this one waits for a rank and so cannot trace it. It sees the ranks on this host.
pub fn of_launchers_job(launcher: u32, cancel: &Cancel) -> Option<(Finding, Scene)> {
    let outcome = inspection(launcher as Pid).run_in_helper(|| cancel.is_stopping()).ok()?.ok()??;
    outcome.trial.finding.zip(outcome.scene)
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
    let ranks = |culprits: &[Culprit]| BTreeSet::from_iter(culprits.iter().map(|culprit| culprit.rank));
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

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_shells_other_children_are_left_out() {
        let kept = |helper: &str| {
            let tree = [(2, 1, "bash"), (3, 2, "vim"), (4, 3, "make"), (5, 2, "sh"), (6, 5, helper), (7, 6, "hangdog")];
            let process = |(pid, parent, name): (Pid, Pid, &str)| Process {
                pid,
                parent,
                name: name.into(),
                ..Process::default()
            };
            let mut processes = Vec::from(tree.map(process));
            drop_bystanders(&mut processes);
            Vec::from_iter(processes.iter().map(|process| process.pid))
        };
        assert_eq!(kept(HELPER), [2, 5, 6, 7]);
        assert_eq!(kept("hangdog"), [2, 3, 4, 5, 6, 7]);
    }
}
