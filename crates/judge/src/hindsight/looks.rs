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
    /// When the first of the recorded calls in it runs out of time.
    pub deadline: Option<f64>,
}

impl SeenStall {
    pub fn new(finding: Finding, scene: Arc<Scene>, onset: f64, now: f64) -> SeenStall {
        // A call that is long overdue is one that nothing is timing.
        const LONGEST_OVERDUE_SECONDS: f64 = 5.0;
        let calls = scene.processes.iter().flat_map(|process| &process.collectives);
        let left = calls.filter_map(|call| call.seconds_left).filter(|&left| left > -LONGEST_OVERDUE_SECONDS);
        let deadline = left.reduce(f64::min).map(|left| scene.at_seconds + left);
        SeenStall { finding: Arc::new(finding), scene, onset, lasted_until: now, is_open: true, deadline }
    }
}

#[derive(Clone, Default)]
pub struct Looks {
    pub stall: Option<SeenStall>,
    /// The last two scenes of any kind, the later first. The later may show the job already giving up.
    pub recent: [Option<Arc<Scene>>; 2],
    /// The shortest timeout that the job is known to have set itself.
    pub own_timeout_seconds: Option<f64>,
    /// When the limit on the running test or command expires, and how long that is in all.
    pub deadline: Option<(f64, f64)>,
}

impl Looks {
    pub fn keep(&mut self, scene: Arc<Scene>) {
        for process in &scene.processes {
            self.learn_timeout(process.own_timeout_seconds);
            if let Some((seconds, main)) = process.timer_seconds.zip(process.threads.first()) {
                self.deadline.get_or_insert((scene.at_seconds - main.idle_seconds + seconds, seconds));
            }
        }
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

    /// The job has gone on, as it may have at any time since the stall was last seen.
    pub fn close_stall(&mut self, now: f64) {
        if let Some(stall) = self.open_stall() {
            (stall.is_open, stall.lasted_until) = (false, now);
        }
    }

    /// Forgets a deadline that has passed and ended nothing.
    pub fn drop_old_deadline(&mut self, now: f64) {
        const SECONDS_TO_TAKE_EFFECT: f64 = 5.0;
        self.deadline.take_if(|(at, _)| now > *at + SECONDS_TO_TAKE_EFFECT);
    }

    /// The latest scene that was taken before `moment`.
    pub fn before(&self, moment: f64) -> Option<&Arc<Scene>> {
        self.recent.iter().flatten().find(|scene| scene.at_seconds <= moment)
    }
}
