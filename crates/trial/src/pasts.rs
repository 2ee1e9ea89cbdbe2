//! What the job's Pythons have told of their forks, of their threads that died, and of those that a test left behind.

use hangdog_model::{Death, Ending, Fork, Pid, Scene};
use hangdog_sys::proc;
use std::collections::HashMap;

const MOST_DEATHS_OF_A_PROCESS: usize = 16;
/// Beyond this many entries, those of the dead are dropped.
const MOST_ENTRIES: usize = 4096;

#[derive(Default)]
pub struct Pasts {
    forks: HashMap<Pid, Fork>,
    deaths: HashMap<Pid, Vec<Death>>,
    /// For each thread, by its id.
    tests: HashMap<Pid, String>,
}

/// Makes room for one more entry, and says whether there is any.
fn has_room<T>(entries: &mut HashMap<Pid, T>) -> bool {
    if entries.len() >= MOST_ENTRIES {
        entries.retain(|&pid, _| proc::is_alive(pid));
    }
    entries.len() < MOST_ENTRIES
}

impl Pasts {
    pub fn add_fork(&mut self, child: Pid, fork: Fork) {
        if has_room(&mut self.forks) {
            self.forks.insert(child, fork);
        }
    }

    pub fn add_death(&mut self, pid: Pid, death: Death) {
        if has_room(&mut self.deaths) {
            let deaths = self.deaths.entry(pid).or_default();
            deaths.push(death);
            deaths.drain(..deaths.len().saturating_sub(MOST_DEATHS_OF_A_PROCESS));
        }
    }

    pub fn add_left_thread(&mut self, tid: Pid, test: String) {
        if has_room(&mut self.tests) {
            self.tests.insert(tid, test);
        }
    }

    /// A later process may get the same pid.
    pub fn forget(&mut self, pid: Pid) {
        self.forks.remove(&pid);
        self.deaths.remove(&pid);
    }

    /// It may be called again for the same scene. `ended` are all the processes that are known to have ended.
    pub fn add_to(&self, scene: &mut Scene, ended: &[Ending]) {
        let mut children: HashMap<Pid, (u32, f64)> = HashMap::new();
        for ending in ended {
            let (count, last) = children.entry(ending.parent).or_default();
            (*count, *last) = (*count + 1, last.max(ending.ended_seconds));
        }
        for process in &mut scene.processes {
            let past = &mut process.past;
            past.ended_children = children.get(&process.pid).copied().or(past.ended_children);
            if let Some((fork, told)) =
                past.fork.as_mut().filter(|it| it.stack.is_empty()).zip(self.forks.get(&process.pid))
            {
                fork.clone_from(told);
            }
            for death in self.deaths.get(&process.pid).into_iter().flatten() {
                if !past.deaths.contains(death) {
                    past.deaths.push(death.clone());
                }
            }
            for thread in process.threads.iter_mut().filter(|thread| thread.left_by_test.is_none()) {
                thread.left_by_test = self.tests.get(&thread.tid).cloned();
            }
        }
    }
}
