//! Adds to a scene what only the keeper knows: what the job has said of itself, and how its processes have ended.

use crate::job_state::JobState;
use hangdog_model::{Ending, Exit, Pid, Process, Scene, ThreadState};
use hangdog_sys::proc;
use std::collections::{BTreeSet, HashMap, HashSet};

/// Adds what the job has said of itself, and how its processes have ended.
pub fn annotate(scene: &mut Scene, state: &JobState) {
    add_own_words(scene, state);
    // A worker that left without an error matters if it was started among others that are still there.
    let mut eldest: HashMap<(Pid, &String), Pid> = HashMap::new();
    for process in &scene.processes {
        eldest.entry((process.parent, &process.name)).or_insert(process.pid);
    }
    let has_twins = |ending: &Ending| eldest.get(&(ending.parent, &ending.name)).is_some_and(|&pid| pid <= ending.pid);
    scene.ended = state.endings();
    scene.ended.retain(|ending| ending.leads_rank || ending.is_bad() || has_twins(ending));
    let known: HashSet<Pid> = scene.ended.iter().map(|ending| ending.pid).collect();
    for zombie in
        scene.processes.iter().filter(|process| process.threads.iter().all(|thread| thread.state == ThreadState::Dead))
    {
        if !known.contains(&zombie.pid) {
            let exit = proc::stat(zombie.pid).and_then(|stat| stat.exit_code).map(Exit::from_wait_status);
            scene.ended.push(Ending {
                pid: zombie.pid,
                parent: zombie.parent,
                name: zombie.name.clone(),
                exit,
                ..Ending::default()
            });
        }
    }
}

/// The ranks and positions that processes have told the shared state of.
pub fn add_own_words(scene: &mut Scene, state: &JobState) {
    let mut ranks: HashMap<Pid, (Option<u32>, Option<u32>, bool)> = HashMap::new();
    for process in &mut scene.processes {
        let told = state.processes.ranks.get(&process.pid).map(|rank| (Some(rank.number), rank.world_size, false));
        let has_own = process.rank.is_some() && !process.is_ranked_by_slurm;
        let inherited =
            ranks.get(&process.parent).copied().filter(|(rank, _, is_slurms)| !has_own && rank.is_some() && !is_slurms);
        let rank = told.or(inherited).unwrap_or((process.rank, process.world_size, process.is_ranked_by_slurm));
        (process.rank, process.world_size, process.is_ranked_by_slurm) = rank;
        ranks.insert(process.pid, rank);
        process.exception = state.said.exceptions.get(&process.pid).cloned().or(process.exception.take());
        process.position = state.said.positions.get(&process.pid).cloned().unwrap_or_default().or(&process.position);
    }
    state.said.pasts.add_to(scene, &state.processes.ended);
    // An interpreter that is exiting has no frames to read.
    let exiting = scene.processes.iter().filter(|process| process.exception.is_some());
    let needless = Vec::from_iter(exiting.map(|process| hangdog_probe::unread_python(process.pid)));
    scene.blind_spots.retain(|spot| !needless.contains(spot));
    demote_launchers(&mut scene.processes);
}

/// A Slurm task that starts ranks of its own, as torchrun does, is their launcher and no rank.
fn demote_launchers(processes: &mut [Process]) {
    let mut task_of: HashMap<Pid, Pid> = HashMap::new();
    let mut launchers = HashSet::new();
    for process in processes.iter() {
        let task = task_of.get(&process.parent).copied();
        if process.is_ranked_by_slurm {
            task_of.insert(process.pid, task.unwrap_or(process.pid));
        } else if process.rank.is_some() {
            launchers.extend(task);
        }
    }
    for process in
        processes.iter_mut().filter(|process| task_of.get(&process.pid).is_some_and(|task| launchers.contains(task)))
    {
        (process.rank, process.world_size, process.is_ranked_by_slurm) = (None, None, false);
    }
}

/// A dead process has no environment to read. Where the ranks' launcher has lost just as many children as there are
/// ranks missing, they are those ranks, in the order of starting.
pub fn number_the_dead(scene: &mut Scene) {
    let is_leader = |process: &&Process| {
        process.rank.is_some() && scene.process(process.parent).is_none_or(|parent| parent.rank.is_none())
    };
    let Some(leader) = scene.processes.iter().find(is_leader) else { return };
    let known: BTreeSet<u32> = scene
        .processes
        .iter()
        .filter_map(|process| process.rank)
        .chain(scene.ended.iter().filter_map(|ending| ending.rank))
        .collect();
    let world_size = leader.world_size.or(known.last().map(|last| last.saturating_add(1))).unwrap_or(0);
    let is_sibling = |ending: &&mut Ending| {
        let is_told = ending.is_bad() || scene.processes.iter().any(|zombie| zombie.pid == ending.pid);
        ending.rank.is_none() && ending.parent == leader.parent && ending.name == leader.name && is_told
    };
    let mut unnumbered: Vec<&mut Ending> = scene.ended.iter_mut().filter(is_sibling).collect();
    let missing: Vec<u32> = (0..world_size).filter(|rank| !known.contains(rank)).take(unnumbered.len() + 1).collect();
    if missing.len() == unnumbered.len() {
        unnumbered.sort_by_key(|ending| ending.pid);
        for (ending, rank) in unnumbered.into_iter().zip(missing) {
            (ending.rank, ending.leads_rank) = (Some(rank), true);
        }
    }
}
