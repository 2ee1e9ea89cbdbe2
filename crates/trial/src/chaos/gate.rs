//! What the threads that perturb a job share: whether they may, and the account of what they did.

use hangdog_model::Pid;
use hangdog_model::chaos::{ChaosRun, ChaosStall, StalledPlace};
use hangdog_model::recipe::LONG_STALL;
use std::collections::VecDeque;
use std::sync::{Condvar, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

const MOST_STALLS_KEPT: usize = 300;
const MOST_PLACES_KEPT: usize = 24;

#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
pub enum Mode {
    #[default]
    Open,
    /// Stalls run their course, and no other begins.
    Calm,
    /// Stalls end at once, and for good.
    Over,
}

#[derive(Default)]
pub struct State {
    pub mode: Mode,
    /// Whether any thread of the job may still be traced or restricted.
    pub is_acting: bool,
    pub has_ended: bool,
    /// How many moves are waiting for a process to be born.
    pub awaited_births: usize,
    /// Which of the lines that Python runs the shim is to show, as its variable says it.
    pub lines_wanted: Option<String>,
    pub was_denied: bool,
    pub was_let_in: bool,
    pub long_stall_ended: Duration,
    pub run: ChaosRun,
    pub stalls: VecDeque<ChaosStall>,
    holders: usize,
    held_since: Duration,
}

pub struct Gate {
    started: Instant,
    state: Mutex<State>,
    changed: Condvar,
}

impl Gate {
    pub fn new() -> Gate {
        Gate { started: Instant::now(), state: Mutex::default(), changed: Condvar::new() }
    }

    pub fn now(&self) -> Duration {
        self.started.elapsed()
    }

    pub fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub fn change(&self, change: impl FnOnce(&mut State)) {
        change(&mut self.state());
        self.changed.notify_all();
    }

    pub fn wait_while(&self, most: Duration, holds: impl Fn(&State) -> bool) -> MutexGuard<'_, State> {
        let waited = self.changed.wait_timeout_while(self.state(), most, |state| holds(state));
        waited.unwrap_or_else(PoisonError::into_inner).0
    }

    /// Sleeps, and says whether chaos may go on.
    pub fn rest(&self, length: Duration) -> bool {
        self.wait_while(length, |state| state.mode == Mode::Open).mode == Mode::Open
    }

    /// Books a stall that begins now and lasts until what is returned is dropped.
    pub fn begin_stall(&self, pid: Pid, rank: Option<u32>) -> Stalling<'_> {
        let (since, mut state) = (self.now(), self.state());
        if state.holders == 0 {
            state.held_since = since;
        }
        state.holders += 1;
        Stalling { gate: self, pid, rank, since }
    }

    /// The caller has stopped its victim, and lets it go when this returns.
    pub fn stall(&self, pid: Pid, rank: Option<u32>, length: Duration, meanwhile: impl FnOnce()) {
        let stalling = self.begin_stall(pid, rank);
        meanwhile();
        drop(self.wait_while((stalling.since + length).saturating_sub(self.now()), |state| state.mode != Mode::Over));
    }

    pub fn note_place(&self, mut new: StalledPlace) {
        let places = &mut self.state().run.places;
        if let Some(at) = places.iter().position(|old| (&old.victim, &old.place) == (&new.victim, &new.place)) {
            new.seconds = new.seconds.max(places.remove(at).seconds);
        }
        places.push(new);
        places.drain(..places.len().saturating_sub(MOST_PLACES_KEPT));
    }

    /// Including a stall that is going on.
    pub fn stalled_seconds(&self) -> f64 {
        let state = self.state();
        let ongoing = if state.holders > 0 { self.now().saturating_sub(state.held_since) } else { Duration::ZERO };
        state.run.stalled_seconds + ongoing.as_secs_f64()
    }
}

pub struct Stalling<'a> {
    gate: &'a Gate,
    pid: Pid,
    rank: Option<u32>,
    since: Duration,
}

impl Drop for Stalling<'_> {
    fn drop(&mut self) {
        let (mut state, now) = (self.gate.state(), self.gate.now());
        state.holders -= 1;
        if state.holders == 0 {
            state.run.stalled_seconds += (now - state.held_since).as_secs_f64();
        }
        if now - self.since >= LONG_STALL {
            state.long_stall_ended = now;
        }
        state.run.stall_count += 1;
        if state.stalls.len() == MOST_STALLS_KEPT {
            state.stalls.pop_front();
        }
        let seconds = |length: Duration| length.as_micros() as f64 / 1e6;
        let (at_seconds, seconds) = (seconds(self.since), seconds(now - self.since));
        state.stalls.push_back(ChaosStall { pid: self.pid, rank: self.rank, at_seconds, seconds });
    }
}
