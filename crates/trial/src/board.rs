//! What the keeper's main thread and its watcher share.

use crate::chaos::Chaos;
use crate::clock::Clock;
use hangdog_judge::hindsight::{Alarm, Looks};
use hangdog_judge::{Hints, Ledger, Watch};
use hangdog_model::{Ending, Exception, Finding, Pid, Position, Scene};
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

/// What the keeper knows of a job from its own words and its processes' ends, and what the watcher makes of it.
#[derive(Default)]
pub struct Board {
    pub clock: Clock,
    pub pids: Vec<Pid>,
    /// The same with their parents, where they are not descendants of this process.
    pub tree: Vec<(Pid, Pid)>,
    pub last_mark: f64,
    pub longest_gap_elsewhere: f64,
    pub hints: Hints,
    pub job_position: Position,
    pub positions: HashMap<Pid, Position>,
    /// What patience is kept under, for each process that is in a test.
    pub running_tests: HashMap<Pid, String>,
    pub ranks: HashMap<Pid, Rank>,
    pub ended: Vec<Ending>,
    pub exceptions: HashMap<Pid, Exception>,
    pub is_over: bool,
    pub chaos: Option<Chaos>,
    pub alarms: Vec<Alarm>,
    /// Set by the keeper, and cleared by the watcher once it has looked.
    pub urgent: Option<Urgent>,

    pub ledger: Ledger,
    pub timeline: crate::timeline::Recorder,
    pub watch: Watch,
    pub looks: Looks,
    /// The last scene that an examination took for work.
    pub acquittal: Option<Arc<Scene>>,
    pub examinations: u32,
    pub traces: u32,
    pub status: Option<String>,
    /// A stall, or a stay at one place, that has lasted long enough to be shown, until the keeper has passed it on.
    pub suspicion: Option<Finding>,
    /// What the look after a signal to hangdog has found so far.
    pub interruption: Option<(Finding, Scene)>,
    pub verdict: Option<(Finding, Scene)>,
}

impl Board {
    /// The processes that have ended, each with its last words.
    pub fn endings(&self) -> Vec<Ending> {
        let with_words = |ending: &Ending| Ending {
            exception: self.exceptions.get(&ending.pid).cloned(),
            position: match self.positions.get(&ending.pid) {
                Some(position) if ending.position == Position::default() => position.clone(),
                _ => ending.position.clone(),
            },
            ..ending.clone()
        };
        self.ended.iter().map(with_words).collect()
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
        self.alarms.push(Alarm { looks: self.looks.clone(), ..alarm });
        true
    }

    pub fn ask_for(&mut self, look: Urgent) {
        self.urgent = self.urgent.max(Some(look));
    }

    /// The time for which chaos has stalled the job, which `--timeout` does not count.
    pub fn stalled_seconds(&self) -> f64 {
        self.chaos.as_ref().map_or(0.0, Chaos::stalled_seconds)
    }
}

pub struct Shared(Mutex<Board>, Condvar);

impl Shared {
    pub fn new() -> Arc<Shared> {
        Arc::new(Shared(Mutex::default(), Condvar::new()))
    }

    pub fn board(&self) -> MutexGuard<'_, Board> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub fn now(&self) -> f64 {
        self.board().clock.now()
    }

    pub fn stop_watcher(&self) {
        self.board().is_over = true;
        self.wake_watcher();
    }

    pub fn wake_watcher(&self) {
        self.1.notify_all();
    }

    /// A job is examined only while it runs freely, and is left so while it is under suspicion.
    pub fn calm_chaos(&self) {
        let Some(chaos) = self.board().chaos.clone() else { return };
        chaos.calm();
        let hints = &mut self.board().hints;
        hints.last_process_change = hints.last_process_change.max(chaos.disturbed_until());
    }

    pub fn let_chaos_go_on(&self) {
        let board = self.board();
        board.chaos.iter().filter(|_| !board.watch.is_suspicious()).for_each(Chaos::go_on);
    }

    pub fn sleep(&self, seconds: f64) {
        let is_quiet = |board: &mut Board| !board.is_over && board.urgent.is_none();
        drop(self.1.wait_timeout_while(self.board(), Duration::from_secs_f64(seconds.max(0.0)), is_quiet));
    }
}
