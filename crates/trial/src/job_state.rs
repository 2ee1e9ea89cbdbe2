//! What the keeper's main thread and its watcher share.

use crate::chaos::Chaos;
use crate::clock::Clock;
use hangdog_judge::hindsight::{Alarm, Looks};
use hangdog_judge::pace::Rhythm;
use hangdog_judge::{Hints, Ledger, StallClock};
use hangdog_model::{Ending, Exception, Pid, Position, Scene};
use hangdog_probe::ranks::Rank;
use std::collections::HashMap;
use std::sync::{Arc, Condvar, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

/// The first half of them are kept, and the latest.
const MOST_ALARMS: usize = 16;
/// The ranks of a job give up within moments of each other, which is one event.
const ONE_EVENT_SECONDS: f64 = 10.0;

/// A look that cannot wait for its turn, since the job is about to end.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Urgent {
    /// A process has failed. The others are looked at, but not followed.
    AfterFailure,
    AfterTimeout,
    /// hangdog has been signalled.
    Interruption,
}

/// The job's processes. Whoever follows their starts and ends writes this.
#[derive(Default)]
pub struct Processes {
    pub pids: Vec<Pid>,
    /// Each with its parent, where they are not descendants of this process.
    pub tree: Vec<(Pid, Pid)>,
    pub ranks: HashMap<Pid, Rank>,
    pub ended: Vec<Ending>,
}

/// What the job has said of itself, through beats, tests and exceptions.
#[derive(Default)]
pub struct Said {
    pub last_mark: f64,
    pub rhythm: Rhythm,
    /// How many beats there have been, and when the last was.
    pub beats: (u64, f64),
    pub longest_gap_elsewhere: f64,
    pub job_position: Position,
    pub positions: HashMap<Pid, Position>,
    /// What patience is kept under, for each process that is in a test.
    pub running_tests: HashMap<Pid, String>,
    pub exceptions: HashMap<Pid, Exception>,
    pub pasts: crate::pasts::Pasts,
}

/// What watching has shown. It outlives the watcher, so that a fault there costs one look.
#[derive(Default)]
pub struct Seen {
    pub ledger: Ledger,
    pub timeline: crate::timeline::Recorder,
    pub watch: StallClock,
    pub looks: Looks,
    pub last_moments: crate::last_moments::LastMoments,
    /// The last scene that an examination took for work.
    pub acquittal: Option<Arc<Scene>>,
    /// It owes no work, or waits for its input.
    pub is_idle: bool,
    pub examinations: u32,
    pub traces: u32,
}

/// What is known of a running job. Verdicts are not kept here: the watcher gives them as events.
#[derive(Default)]
pub struct JobState {
    pub clock: Clock,
    pub processes: Processes,
    pub said: Said,
    pub seen: Seen,
    pub hints: Hints,
    pub chaos: Option<Chaos>,
    pub alarms: Vec<Alarm>,
    /// Set by the keeper, and cleared by the watcher once it has looked.
    pub urgent: Option<Urgent>,
    /// How often it has started afresh.
    pub pauses: u32,
    pub is_over: bool,
}

impl JobState {
    /// The processes that have ended, each with its last words.
    pub fn endings(&self) -> Vec<Ending> {
        let with_words = |ending: &Ending| Ending {
            exception: self.said.exceptions.get(&ending.pid).cloned(),
            position: match self.said.positions.get(&ending.pid) {
                Some(position) if ending.position == Position::default() => position.clone(),
                _ => ending.position.clone(),
            },
            ..ending.clone()
        };
        let mut endings = Vec::from_iter(self.processes.ended.iter().map(with_words));
        endings.iter_mut().for_each(|ending| self.seen.last_moments.add_to(ending));
        endings
    }

    /// Notes a sign that the job has given up, with all that has been seen so far. Says whether it was news.
    pub fn raise(&mut self, alarm: Alarm) -> bool {
        let kind = |alarm: &Alarm| (alarm.timeout, alarm.speaks_of_giving_up, alarm.pid == 0);
        let is_same = |known: &Alarm| kind(known) == kind(&alarm) && alarm.at - known.at < ONE_EVENT_SECONDS;
        if alarm.test.is_none() && self.alarms.iter().any(|known| known.test.is_none() && is_same(known)) {
            return false;
        }
        if self.alarms.len() >= MOST_ALARMS {
            self.alarms.remove(MOST_ALARMS / 2);
        }
        self.alarms.push(Alarm { looks: self.seen.looks.clone(), ..alarm });
        true
    }

    pub fn mark_progress(&mut self, at: f64) {
        self.said.last_mark = self.said.last_mark.max(at);
        self.seen.watch.time_mark(self.said.last_mark);
        self.said.rhythm.mark(self.said.last_mark);
    }

    /// Goes on after a pause that was not the job's doing, and from which nothing is to be learned.
    pub fn start_afresh(&mut self) {
        self.clock.resume();
        let now = self.clock.now();
        self.seen.watch.pardon(self.seen.watch.last_progress());
        self.said.rhythm.pass_over_gap();
        (self.said.last_mark, self.pauses) = (now, self.pauses + 1);
    }

    pub fn ask_for(&mut self, look: Urgent) {
        self.urgent = self.urgent.max(Some(look));
    }

    /// The time for which chaos has stalled the job, which `--timeout` does not count.
    pub fn stalled_seconds(&self) -> f64 {
        self.chaos.as_ref().map_or(0.0, Chaos::stalled_seconds)
    }
}

pub struct Shared(Mutex<JobState>, Condvar);

impl Shared {
    pub fn new() -> Arc<Shared> {
        Arc::new(Shared(Mutex::default(), Condvar::new()))
    }

    pub fn state(&self) -> MutexGuard<'_, JobState> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub fn now(&self) -> f64 {
        self.state().clock.now()
    }

    pub fn stop_watcher(&self) {
        self.state().is_over = true;
        self.wake_watcher();
    }

    pub fn wake_watcher(&self) {
        self.1.notify_all();
    }

    /// A job is examined only while it runs freely, and is left so while it is under suspicion.
    pub fn calm_chaos(&self) {
        let Some(chaos) = self.state().chaos.clone() else { return };
        chaos.calm();
        let hints = &mut self.state().hints;
        hints.last_process_change = hints.last_process_change.max(chaos.disturbed_until());
    }

    pub fn let_chaos_go_on(&self) {
        let state = self.state();
        state.chaos.iter().filter(|_| !state.seen.watch.is_suspicious()).for_each(Chaos::go_on);
    }

    pub fn sleep(&self, seconds: f64) {
        let is_quiet = |state: &mut JobState| !state.is_over && state.urgent.is_none();
        drop(self.1.wait_timeout_while(self.state(), Duration::from_secs_f64(seconds.max(0.0)), is_quiet));
    }
}
