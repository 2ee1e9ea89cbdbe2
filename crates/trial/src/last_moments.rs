//! What has been seen of the job's processes just before they ended.

use hangdog_model::{Ending, Frame, Pid, Scene, Trail, interrupted};
use std::collections::HashMap;
use std::sync::Arc;

/// A job may start any number of ranks, one launch after another. Only the latest are kept.
const MOST_TRAILS: usize = 256;

#[derive(Default)]
pub struct LastMoments {
    /// The processes that are, or were, held in the handler of a fatal signal.
    pub crashing: Vec<Pid>,
    /// The first scene that was taken while one was.
    pub at_the_crash: Option<Arc<Scene>>,
    /// The stack of each thread that a signal has struck, by its process.
    pub stacks: HashMap<Pid, Vec<Frame>>,
    trails: Vec<(Pid, Arc<Trail>)>,
}

impl LastMoments {
    /// Keeps the trail that a rank has shown as it ended, unless a crash was seen first and the rank has since moved on.
    pub fn keep_own_trail(&mut self, pid: Pid, trail: Trail) {
        if self.at_the_crash.is_none() || self.trail(pid).is_none() {
            self.keep(pid, Arc::new(trail));
        }
    }

    fn keep(&mut self, pid: Pid, trail: Arc<Trail>) {
        self.trails.retain(|(own, _)| *own != pid);
        self.trails.drain(..self.trails.len().saturating_sub(MOST_TRAILS - 1));
        self.trails.push((pid, trail));
    }

    fn trail(&self, pid: Pid) -> Option<&Arc<Trail>> {
        self.trails.iter().find(|(own, _)| *own == pid).map(|(_, trail)| trail)
    }

    /// Takes in a scene of a job that is failing.
    pub fn take_in(&mut self, scene: &Arc<Scene>) {
        for process in &scene.processes {
            if let Some(trail) = process.trail.clone().filter(|_| self.trail(process.pid).is_none()) {
                self.keep(process.pid, trail);
            }
            let struck = process.threads.iter().find_map(|thread| interrupted(&thread.stack));
            if let Some(stack) = struck.filter(|_| self.crashing.contains(&process.pid)) {
                self.stacks.insert(process.pid, stack.to_vec());
                self.at_the_crash.get_or_insert_with(|| scene.clone());
            }
        }
    }

    pub fn add_to(&self, ending: &mut Ending) {
        ending.trail = self.trail(ending.pid).cloned();
        ending.stack = self.stacks.get(&ending.pid).filter(|_| ending.signal().is_some()).cloned().unwrap_or_default();
    }
}
