//! Pools that replace their workers without end, because each one dies as it starts.

use crate::cast::Cast;
use hangdog_model::{Ending, Frame, Pid, Process, Scene, Thread};
use hangdog_runtimes::{Role, Roled, any_has};

/// Fewer deaths in a row may be chance.
const FEWEST_DEATHS: usize = 4;
const LAG_SECONDS: f64 = 1.0;

pub struct Respawning<'a> {
    /// The process whose pool it is.
    pub owner: Pid,
    /// The workers that have died in the same way, one after another, the last first.
    pub dead: Vec<&'a Ending>,
    /// A worker that has lived for longer has got past what killed the others.
    pub oldest_doomed_seconds: f64,
}

fn replaces_workers(thread: &Thread) -> bool {
    any_has(&thread.stack, Role::ReplacesWorkers)
}

/// Whether a thread looks after a pool whose results nobody takes any more. It then spins on the unread ones.
pub fn serves_a_deaf_pool(process: &Process, thread: &Thread) -> bool {
    let may_take_results = |it: &Thread| it.stack.is_empty() || any_has(&it.stack, Role::TakesResults);
    replaces_workers(thread) && !process.threads.iter().any(may_take_results)
}

fn of_pool<'a>(scene: &'a Scene, owner: &Process) -> Option<Respawning<'a>> {
    // A fork server stands between the pool and its workers.
    let is_worker = |ending: &&Ending| {
        ending.parent == owner.pid || scene.process(ending.parent).is_some_and(|server| server.parent == owner.pid)
    };
    // A pool catches what its tasks raise, so a worker that raised never came to take one. Any other may have used one up.
    let way = |ending: &'a Ending| ending.exception.as_ref().map(|it| (&it.kind, &it.message));
    let ended = Vec::from_iter(scene.ended.iter().rev().filter(is_worker));
    let last = *ended.first().filter(|last| way(last).is_some())?;
    let dead = Vec::from_iter(ended.into_iter().take_while(|ending| way(ending) == way(last)));
    let longest_life = dead.iter().map(|ending| ending.ended_seconds - ending.started_seconds).fold(0.0, f64::max);
    let oldest_doomed_seconds = 2.0 * longest_life + LAG_SECONDS;
    let goes_on = scene.at_seconds - last.ended_seconds < oldest_doomed_seconds;
    (dead.len() >= FEWEST_DEATHS && goes_on).then_some(Respawning { owner: owner.pid, dead, oldest_doomed_seconds })
}

pub fn find(scene: &Scene) -> Vec<Respawning<'_>> {
    let starts_them_alike =
        |it: &Thread| replaces_workers(it) && it.python.as_ref().is_some_and(|it| it.unwatched_because.is_none());
    let owners = scene.processes.iter().filter(|process| process.threads.iter().any(starts_them_alike));
    owners.filter_map(|owner| of_pool(scene, owner)).collect()
}

impl Respawning<'_> {
    /// Whether a thread waits inside the pool, where no answer can come. If it wakes, that is only for the SIGCHLD of a
    /// worker that died while the pool was starting another.
    pub fn wakes_in_vain(&self, process: &Process, thread: &Thread) -> bool {
        let is_the_pools = |frame: &Frame| frame.has(Role::Gathers) && frame.has(Role::ProcessPool);
        process.pid == self.owner && thread.stack.iter().any(is_the_pools)
    }

    /// Whether a thread only starts such workers, or belongs to one that is yet to die.
    pub fn takes_in(&self, cast: &Cast, process: &Process, thread: &Thread) -> bool {
        let parent = self.dead[0].parent;
        let is_young_worker = |it: &Process| it.parent == parent && it.past.age_seconds < self.oldest_doomed_seconds;
        match process.pid == self.owner {
            true => replaces_workers(thread),
            false => process.pid == parent || cast.ancestry(cast.by_pid[&process.pid]).any(is_young_worker),
        }
    }
}
