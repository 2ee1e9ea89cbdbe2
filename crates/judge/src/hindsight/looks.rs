//! What is kept of the looks at a job, for when somebody else ends it.

use hangdog_model::{Finding, Scene};
use std::sync::Arc;

/// A stall that an examination found.
#[derive(Clone)]
pub struct SeenStall {
    pub finding: Arc<Finding>,
    pub scene: Arc<Scene>,
    pub onset: f64,
    /// It is known to have lasted until then.
    pub lasted_until: f64,
    /// Nothing has shown it to be over.
    pub is_open: bool,
}

#[derive(Clone, Default)]
pub struct Looks {
    pub stall: Option<SeenStall>,
    /// The last two scenes of any kind, the later first. The later may show the job already giving up.
    pub recent: [Option<Arc<Scene>>; 2],
    /// The shortest timeout that the job is known to have set itself.
    pub own_timeout_seconds: Option<f64>,
    /// When the running test's own timeout expires, and how long that is in all.
    pub deadline: Option<(f64, f64)>,
}

impl Looks {
    pub fn keep(&mut self, scene: Arc<Scene>) {
        self.recent = [Some(scene), self.recent[0].take()];
    }

    pub fn learn_timeout(&mut self, seconds: Option<f64>) {
        let both = [self.own_timeout_seconds, seconds.filter(|&seconds| seconds > 0.0)];
        self.own_timeout_seconds = both.into_iter().flatten().reduce(f64::min);
    }

    /// The shortest of the timeouts that are running.
    pub fn timeout_seconds(&self) -> Option<f64> {
        [self.own_timeout_seconds, self.deadline.map(|(_, seconds)| seconds)].into_iter().flatten().reduce(f64::min)
    }

    pub fn open_stall(&mut self) -> Option<&mut SeenStall> {
        self.stall.as_mut().filter(|stall| stall.is_open)
    }

    pub fn close_stall(&mut self) {
        if let Some(stall) = &mut self.stall {
            stall.is_open = false;
        }
    }

    /// The latest scene that was taken before `moment`.
    pub fn before(&self, moment: f64) -> Option<&Arc<Scene>> {
        self.recent.iter().flatten().find(|scene| scene.at_seconds <= moment)
    }
}
