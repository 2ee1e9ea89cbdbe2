//! Judges a job that is over, from the dumps of its flight recorders and its core files.

use crate::classified::ClassifiedScene;
use crate::parting::{self, Since, Witness};
use crate::{failure, last_moments};
use hangdog_model::{CallLane, words};
use hangdog_model::{
    Certainty, Collective, Ending, Finding, Group, History, Kind, Process, Scene, SlowCause, Verdict, signal_name,
};
use hangdog_runtimes::{Role, any_has};
use regex::Regex;
use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::sync::Arc;

/// Of a rank's unfinished calls, only the oldest can say who is missing.
const MOST_UNFINISHED: usize = 16;

fn histories(scene: &mut Scene) -> impl Iterator<Item = (u32, &mut History)> {
    scene.processes.iter_mut().filter_map(|it| Some((it.rank?, Arc::make_mut(it.trail.as_mut()?).history.as_mut()?)))
}

/// gloo's dumps do not list a group's members, so those are the ranks that have made a call in it. Gives the job's size.
fn fill_in_members(scene: &mut Scene) -> u32 {
    let sizes = scene.processes.iter().flat_map(|it| [it.world_size, it.rank.map(|rank| rank.saturating_add(1))]);
    let (mut size, mut seen) = (sizes.flatten().max().unwrap_or(0), HashMap::<String, Vec<u32>>::new());
    for (rank, history) in histories(scene) {
        for group in &history.groups {
            size = size.max(group.members.last().map_or(0, |&(_, last)| last + 1));
            seen.entry(group.name.clone()).or_default().push(rank);
        }
    }
    seen.insert(Group::DEFAULT.to_owned(), (0..size.min(Process::MOST_STAND_INS)).collect());
    let runs = HashMap::<_, _>::from_iter(seen.into_iter().map(|(name, ranks)| (name, Group::runs(ranks))));
    for group in histories(scene).flat_map(|(_, history)| &mut history.groups) {
        if group.members.is_empty() || group.name == Group::DEFAULT {
            group.members.clone_from(&runs[&group.name]);
        }
    }
    size.min(Process::MOST_STAND_INS)
}

/// gloo marks a call that has timed out as finished. It has not, if a member never made it or made another.
fn reopen_what_timed_out(scene: &mut Scene) {
    type Last = (u64, String, String);
    let mut lasts = HashMap::<String, BTreeSet<Last>>::new();
    let last_in = |history: &History, group: usize| {
        let is_it =
            |kind: &hangdog_model::CallKind| kind.group == group && !kind.is_on_device && kind.exchange.is_none();
        history.calls.iter().rposition(|call| is_it(history.kind(call)))
    };
    let key = |history: &History, at: usize| {
        let kind = history.kind(&history.calls[at]);
        (history.calls[at].number, kind.op.clone(), kind.size.clone())
    };
    for (_, history) in histories(scene) {
        for (index, group) in history.groups.iter().enumerate() {
            let last = last_in(history, index).map(|at| key(history, at)).or(history.is_whole.then(Last::default));
            lasts.entry(group.name.clone()).or_default().extend(last);
        }
    }
    for (_, history) in histories(scene) {
        for index in 0..history.groups.len() {
            let (Some(at), all) = (last_in(history, index), &lasts[&history.groups[index].name]) else { continue };
            let own = key(history, at);
            history.calls[at].finished &= !all.iter().any(|other| other.0 <= own.0 && *other != own);
        }
    }
}

/// gloo marks a call as finished only after it has woken the caller, who may have made the dump by then. So if all members
/// of a group have come equally far, a call that has finished for one of them has for all.
fn close_what_peers_finished(scene: &mut Scene) {
    let is_gloos = |kind: &hangdog_model::CallKind| !kind.is_on_device && kind.exchange.is_none();
    let mut lasts = HashMap::<String, BTreeSet<u64>>::new();
    let mut finished = BTreeSet::new();
    for (_, history) in histories(scene) {
        for (index, group) in history.groups.iter().enumerate() {
            let calls = history.calls.iter().filter(|it| history.kind(it).group == index && is_gloos(history.kind(it)));
            let latest = Vec::from_iter(calls.rev().take(MOST_UNFINISHED));
            lasts.entry(group.name.clone()).or_default().insert(latest.first().map_or(0, |call| call.number));
            finished.extend(latest.iter().filter(|call| call.finished).map(|call| (group.name.clone(), call.number)));
        }
    }
    for (_, history) in histories(scene) {
        for at in parting::pending(history, false) {
            let (call, kind) = (history.calls[at], history.kind(&history.calls[at]));
            let group = history.groups[kind.group].name.clone();
            history.calls[at].finished =
                is_gloos(kind) && lasts[&group].len() == 1 && finished.contains(&(group, call.number));
        }
    }
}

/// A rank's calls in the form in which a live recorder gives them.
fn latest_calls(history: &History, members: &mut HashMap<Vec<(u32, u32)>, Arc<[u32]>>) -> Vec<Collective> {
    let pending = parting::pending(history, false);
    let collectives = history.calls.iter().enumerate().filter(|(_, call)| history.kind(call).exchange.is_none());
    let series = |at: usize| (history.kind(&history.calls[at]).group, pending.binary_search(&at).is_ok());
    let lasts = BTreeMap::from_iter(collectives.map(|(at, _)| (series(at), at)));
    let kept = BTreeSet::from_iter(lasts.into_values().chain(pending.iter().copied().take(MOST_UNFINISHED)));
    let mut calls: Vec<Collective> = Vec::new();
    for at in kept {
        let (call, kind) = (history.calls[at], history.kind(&history.calls[at]));
        // Sends and receives that are unfinished side by side may be a batch, so none is taken to wait behind another.
        let joins_previous = kind.exchange.is_some() && calls.last().is_some_and(|it| it.exchange.is_some());
        calls.push(Collective {
            group: history.groups[kind.group].name.clone(),
            group_label: history.groups[kind.group].label.clone(),
            is_on_device: kind.is_on_device,
            sequence: call.number,
            op: kind.op.clone(),
            size: kind.size.clone(),
            exchange: kind.exchange,
            joins_previous,
            finished: !series(at).1,
            ..Collective::default()
        });
    }
    for group in &history.groups {
        let members = members.entry(group.members.clone()).or_insert_with(|| group.ranks().collect()).clone();
        match calls.iter_mut().find(|call| call.group == group.name) {
            Some(first) => first.members = members,
            None => {
                calls.push(Collective { group: group.name.clone(), members, finished: true, ..Collective::default() })
            }
        }
    }
    calls
}

/// Makes the scene like one of a live job, with a process for each rank that has left nothing.
fn complete(scene: &mut Scene) {
    let size = fill_in_members(scene);
    close_what_peers_finished(scene);
    reopen_what_timed_out(scene);
    let mut members = HashMap::new();
    for process in &mut scene.processes {
        let Some(history) = process.trail.as_ref().and_then(|trail| trail.history.as_ref()) else { continue };
        process.collectives = latest_calls(history, &mut members);
        if let Some(&at) = parting::pending(history, false).first().filter(|_| process.is_stand_in()) {
            process.threads[0].stack = history.sites[history.kind(&history.calls[at]).site].frames[..].into();
        }
    }
    let seen = BTreeSet::from_iter(scene.processes.iter().filter_map(|process| process.rank));
    let missing = (0..size).filter(|rank| !seen.contains(rank));
    scene.processes.extend(missing.map(|rank| Process { recorder_is_silent: true, ..Process::stand_in(rank) }));
}

/// Whether a process made its own core file. Otherwise a person or a watchdog had one made, to see why it hung.
fn has_crashed(ending: &Ending) -> bool {
    let is_fault =
        [libc::SIGSEGV, libc::SIGBUS, libc::SIGFPE, libc::SIGILL].into_iter().any(|it| ending.signal() == Some(it));
    is_fault || any_has(&ending.stack, Role::Aborts) && !any_has(&ending.stack, Role::Helper)
}

fn crash(scene: &Scene, first: &Ending) -> Finding {
    let culprit = failure::culprit(scene, first);
    let summary = format!("{} {}", failure::name(scene, first), culprit.reason);
    let kind = signal_name(first.signal().unwrap_or_default());
    let mut finding = Finding { culprits: vec![culprit], ..Finding::new(Verdict::Crash, kind, summary) };
    let others = scene.processes.iter().filter(|process| process.pid != first.pid);
    let as_ending = |it: &Process| Ending { pid: it.pid, rank: it.rank, trail: it.trail.clone(), ..Ending::default() };
    let trail = scene.process(first.pid).and_then(|process| process.trail.clone());
    let ended = others.map(as_ending).chain([Ending { trail, ..first.clone() }]).collect();
    last_moments::add(
        &mut finding,
        &Scene { ended, elsewhere: scene.elsewhere.clone(), ..Scene::default() },
        Some(scene),
    );
    finding.blind_spots.extend(scene.blind_spots.iter().cloned());
    finding
}

fn last_calls(scene: &Scene, first: Option<u32>) -> Vec<CallLane> {
    let witnesses =
        scene.processes.iter().filter_map(|it| Some(Witness::new(it.rank?, it.trail.as_ref()?, Since::Nothing)));
    parting::last_calls(&Vec::from_iter(witnesses), first)
}

fn unknown(summary: String) -> Finding {
    Finding { cause: Some(SlowCause::Unknown), ..Finding::new(Verdict::Slow, SlowCause::Unknown, summary) }
}

/// For dumps in which every call is marked as finished. That shows the job to be well only if every rank has left one.
fn in_doubt(scene: &Scene) -> Option<Finding> {
    let silent = Vec::from_iter(scene.processes.iter().filter(|it| it.recorder_is_silent).filter_map(|it| it.rank));
    let summary = format!(
        "the dumps show no unfinished call, though gloo marks one that has timed out as finished; if the job hung, look at {}, of which there is no dump",
        words::ranks(silent.iter().copied())
    );
    (!silent.is_empty()).then(|| Finding { last_calls: last_calls(scene, None), ..unknown(summary) })
}

fn stall(scene: &Scene, ignore: &[Regex]) -> Option<Finding> {
    let case = ClassifiedScene::new(scene, ignore);
    let mains = || scene.processes.iter().map(|process| (process, &process.threads[0]));
    let is_in_a_call = mains().any(|(process, main)| crate::calls::call_of(&case, process, main).is_some());
    let mut cores = mains().filter(|(process, _)| !process.is_stand_in()).peekable();
    if !is_in_a_call && cores.peek().is_none() {
        return in_doubt(scene);
    }
    let is_running = |(process, main): (&Process, &hangdog_model::Thread)| {
        main.wait.is_none() && crate::calls::call_of(&case, process, main).is_none()
    };
    if !is_in_a_call && cores.any(is_running) {
        let summary = "the job was running when its core files were made, and they cannot show whether it got anywhere";
        return Some(Finding {
            groups: case.groups(&[]),
            blind_spots: case.blind_spots(),
            ..unknown(summary.to_owned())
        });
    }
    let mut finding = case.diagnose();
    // Only the times of the files say that such a call is unfinished, and a slow dump has the same.
    let is_on_a_device = mains().any(|(process, _)| process.collectives.iter().any(|call| call.is_on_device));
    if finding.singles_nobody_out && !is_on_a_device && mains().all(|(process, _)| process.is_stand_in()) {
        let summary = format!("the dumps cannot show whether the last call finished: {}", finding.summary);
        return Some(Finding { last_calls: last_calls(scene, None), ..unknown(summary) });
    }
    // Core files are made one after another, so where they disagree the job may only have moved on.
    let has_histories = scene.processes.iter().any(|process| !process.collectives.is_empty());
    if !has_histories && finding.signature.kind() != Some(Kind::LockCycle) {
        finding.certainty = Some(Certainty::Suspected);
    }
    if finding.parting.is_none() {
        finding.last_calls = last_calls(scene, finding.culprits.first().and_then(|it| it.rank));
    }
    Some(finding)
}

/// Completes the scene, and judges it. There is no finding if every recorded call has finished.
pub fn explain(scene: &mut Scene, ignore: &[Regex]) -> Option<Finding> {
    complete(scene);
    let crashed = std::mem::take(&mut scene.ended).into_iter().find(has_crashed);
    let mut finding = match &crashed {
        Some(first) => crash(scene, first),
        None => stall(scene, ignore)?,
    };
    let stand_ins = BTreeSet::from_iter(scene.processes.iter().filter(|it| it.is_stand_in()).map(|it| it.pid));
    for culprit in finding.culprits.iter_mut().filter(|culprit| stand_ins.contains(&culprit.pid)) {
        (culprit.pid, culprit.tid) = (0, None);
    }
    Some(finding)
}
