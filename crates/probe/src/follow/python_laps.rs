//! Watches a Python loop go round, to see whether each lap is like the last.
//!
//! The thread stops at each system call, and now and then if it makes none. The loop polls if its whole state comes
//! back, if its calls only look, and if both are still the same a second later and at each later examination.

use super::looks::{self, Effect};
use super::tracee::{Resume, Stop, Tracee};
use super::{Context, Follower, STOP_DEADLINE, Target, Tracer, Turn, is_foreign};
use crate::python::{Loop, LoopState};
use crate::waits::stopped_call::StoppedCall;
use hangdog_model::{Pid, PythonFacts, Trace};
use hangdog_runtimes::{Role, any_has};
use std::collections::{HashMap, HashSet};
use std::rc::Rc;
use std::time::{Duration, Instant};

/// Longer than the tick of a file's times, or of any other clock that counts seconds.
const BETWEEN_ROUNDS: Duration = Duration::from_millis(1050);
/// A thread that runs for this long without waiting is stopped for a sample.
const BETWEEN_SAMPLES: Duration = Duration::from_millis(3);
const MOST_SAMPLES: u32 = 80;
/// A loop may wait in several states in turn. One that has shown this many, or new ones for this long, is at work.
const MOST_STATES_AT_A_WAIT: usize = 8;
const LONGEST_LEARNING: Duration = Duration::from_millis(1500);
/// Once a loop is known, a later examination does not sit out a longer wait to see it go round.
const LONGEST_WAIT_SAT_OUT: Duration = Duration::from_secs(5);

/// What a loop was seen to repeat. It is kept for as long as the suspicion lasts.
#[derive(Default)]
pub struct Habits {
    identity: u64,
    samples: Vec<LoopState>,
    /// The places at which it has waited.
    waits: HashSet<u64>,
    answers: HashMap<u64, HashSet<u64>>,
    /// What it reads although the other end is closed.
    closed: Option<&'static str>,
    /// The address that it last tried to connect to, and the last that refused it.
    tried: Option<String>,
    refused_by: Option<String>,
    /// When a state first came back.
    learned: Option<Instant>,
}

impl Habits {
    pub fn add_to(&self, facts: &mut PythonFacts) {
        facts.uses_files |= !self.answers.is_empty();
        facts.reads_closed = self.closed.map(str::to_owned);
        facts.refused_by.clone_from(&self.refused_by);
    }
}

pub struct LapWatch {
    pid: Pid,
    tid: Pid,
    watched: Rc<Loop>,
    period: Duration,
    /// When the thread was last seized, sampled, or let out of a wait.
    started: Instant,
    last_sample: Instant,
    samples: u32,
    /// The call that the thread is in.
    call: Option<StoppedCall>,
    /// That call is a wait that the loop itself makes.
    is_pausing: bool,
    /// The samples from this one on were taken since a wait last ran out, or the loop was last seen to move.
    first_of_this_lap: usize,
    has_woken: bool,
}

impl LapWatch {
    pub fn new(target: &Target) -> Option<LapWatch> {
        Some(LapWatch {
            pid: target.pid,
            tid: target.tid,
            watched: target.python_loop.clone()?,
            period: Duration::from_secs_f64(target.period_seconds.unwrap_or(0.0)),
            started: Instant::now(),
            last_sample: Instant::now(),
            samples: 0,
            call: None,
            is_pausing: false,
            first_of_this_lap: 0,
            has_woken: false,
        })
    }

    fn habits<'a>(&self, tracer: &'a mut Tracer) -> &'a mut Habits {
        let (identity, habits) = (self.watched.identity(), tracer.habits.entry(self.tid).or_default());
        if habits.identity != identity {
            *habits = Habits { identity, ..Habits::default() };
        }
        habits
    }

    /// Says whether a call that has returned only looked, and saw nothing new.
    fn take_call(&mut self, call: &StoppedCall, context: &Context, habits: &mut Habits) -> bool {
        if self.is_pausing && !call.will_restart() {
            (self.first_of_this_lap, self.has_woken) = (habits.samples.len(), true);
        }
        match looks::effect(call, &context.space.memory) {
            Effect::None | Effect::Writes(1 | 2) => true,
            Effect::FindsClosed(what) => {
                habits.closed = Some(what);
                true
            }
            Effect::Connects(address) => {
                habits.tried = Some(address);
                true
            }
            Effect::IsRefused(address) => {
                habits.refused_by = address.or(habits.tried.take());
                true
            }
            Effect::Writes(_) => self.watched.is_logging(&context.space.memory),
            Effect::Looks { question, answer } => {
                let answers = habits.answers.entry(question).or_default();
                let is_new = !answers.is_empty() && !answers.contains(&answer);
                answers.insert(answer);
                !is_new || habits.learned.is_none()
            }
            Effect::Acts => false,
        }
    }

    /// Whether the loop has been in this state before, and has gone round since. Within one long call it has not.
    fn has_come_back(&self, state: LoopState, habits: &Habits) -> bool {
        let Some(before) = habits.samples.iter().position(|&sample| sample == state) else { return false };
        before < self.first_of_this_lap || habits.samples[before..].iter().any(|it| it.instruction != state.instruction)
    }

    /// Notes whether a running spin has left the place of its last sample. Stopping it would not show that: it is
    /// back in the call that looks sooner than a stop can reach it, and stops there.
    fn glance(&mut self, context: &Context, habits: &Habits) {
        let has_looked = habits.closed.is_some() || !habits.answers.is_empty();
        let last = habits.samples.last().filter(|_| has_looked && habits.learned.is_none());
        let has_left = |last: &LoopState| {
            self.watched.instruction(&context.space.memory).is_some_and(|now| now != last.instruction)
        };
        if self.first_of_this_lap < habits.samples.len() && last.is_some_and(has_left) {
            self.first_of_this_lap = habits.samples.len();
        }
    }

    fn take_sample(&mut self, is_waiting: bool, context: &mut Context, habits: &mut Habits) -> Option<Trace> {
        let state = match self.watched.state(&context.space.memory, context.sources) {
            Ok(state) => Some(state),
            // A thread that is stopped just anywhere may be halfway through changing an object.
            Err(_) if !is_waiting => None,
            Err(_) => return Some(Trace::Advances),
        };
        (self.samples, self.last_sample) = (self.samples + 1, Instant::now());
        let is_new_at_wait =
            |state: &LoopState| is_waiting && habits.waits.contains(&state.place) && !habits.samples.contains(state);
        let has_moved_on = match (state.filter(is_new_at_wait), habits.learned) {
            (Some(_), Some(_)) => true,
            (Some(state), None) => {
                let states = habits.samples.iter().filter(|sample| sample.place == state.place).count();
                states >= MOST_STATES_AT_A_WAIT || self.started.elapsed() + self.period > LONGEST_LEARNING
            }
            (None, _) => false,
        };
        if has_moved_on || self.samples > MOST_SAMPLES {
            return Some(Trace::Advances);
        }
        let state = state?;
        if habits.learned.is_none() {
            if self.has_come_back(state, habits) {
                (habits.learned, self.samples) = (Some(Instant::now()), 0);
            }
            habits.samples.push(state);
            habits.waits.extend(is_waiting.then_some(state.place));
            return None;
        }
        let has_gone_round = self.has_woken || !is_waiting || self.period > LONGEST_WAIT_SAT_OUT;
        let is_late_enough = habits.learned.is_some_and(|learned| learned.elapsed() >= BETWEEN_ROUNDS);
        (habits.samples.contains(&state) && has_gone_round && is_late_enough).then(|| self.conclude(context))
    }

    /// For a thread that is stopped in a state that has come back.
    fn conclude(&self, context: &mut Context) -> Trace {
        let memory = &context.space.memory;
        let sample = context.interpreter.as_mut().and_then(|interpreter| interpreter.sample(memory, false));
        let is_inside = sample.is_some_and(|sample| sample.get(&self.tid).is_some_and(|it| self.watched.holds(it)));
        if is_inside && !self.watched.may_give_up_soon(memory, self.period.as_secs_f64()) {
            Trace::Repeats
        } else {
            Trace::Advances
        }
    }

    /// Takes in a stop. Says what the thread does, once that is known.
    fn take_stop(&mut self, stop: Stop, tracee: &Tracee, context: &mut Context, habits: &mut Habits) -> Option<Trace> {
        match (stop, tracee.call()) {
            (Stop::Syscall, Some(call)) if call.is_untraceable() => Some(Trace::Advances),
            (Stop::Syscall, Some(call)) if tracee.is_in_call => {
                self.call = Some(call);
                self.is_pausing = looks::is_wait(&call) && !waits_for_the_gil(&call, tracee, context);
                // A wait with no time to it is no pause, and the spin around it must not use up the samples at once.
                let is_due = !self.period.is_zero() || self.last_sample.elapsed() >= BETWEEN_SAMPLES;
                (self.is_pausing && is_due).then(|| self.take_sample(true, context, habits))?
            }
            (Stop::Syscall, Some(StoppedCall { result, .. })) => {
                let call = StoppedCall { result, ..self.call.take()? };
                if !self.take_call(&call, context, habits) {
                    return Some(Trace::Advances);
                } else if self.is_pausing && !self.period.is_zero() {
                    self.last_sample = Instant::now();
                }
                self.is_overdue().then(|| self.take_sample(false, context, habits))?
            }
            (Stop::Interrupted, call) if call.is_none_or(|call| !call.will_restart()) => {
                self.take_sample(false, context, habits)
            }
            _ => None,
        }
    }

    /// Whether the thread has run for so long that it may never wait. Tracing slows the lap of one that does.
    fn is_overdue(&self) -> bool {
        self.last_sample.elapsed() >= if self.period.is_zero() { BETWEEN_SAMPLES } else { 30 * BETWEEN_SAMPLES }
    }
}

/// Whether a wait is the interpreter's own, which can come anywhere in a lap. Python's locks are semaphores, and only
/// its global lock is made of a mutex and a condition.
fn waits_for_the_gil(call: &StoppedCall, tracee: &Tracee, context: &mut Context) -> bool {
    const INNERMOST_FRAMES: usize = 4;
    call.number == libc::SYS_futex
        && context.walk(tracee).is_some_and(|walk| {
            let innermost = &walk.frames[..walk.frames.len().min(INNERMOST_FRAMES)];
            any_has(innermost, Role::Condition) || any_has(innermost, Role::LocksMutex)
        })
}

impl Follower for LapWatch {
    fn turn(&mut self, slot: &mut Option<Tracee>, context: &mut Context, tracer: &mut Tracer) -> Turn {
        // A loop that goes round quickly runs free between the rounds.
        let is_resting = |habits: &Habits| habits.learned.is_some_and(|learned| learned.elapsed() < BETWEEN_ROUNDS);
        if self.period < BETWEEN_ROUNDS && is_resting(self.habits(tracer)) {
            tracer.leaving.extend(slot.take());
            return Turn::Waiting;
        }
        let Some(tracee) = slot else {
            if tracer.leaving.iter().any(|tracee| tracee.tid == self.tid) {
                return if self.last_sample.elapsed() > 4 * STOP_DEADLINE {
                    Turn::Done(Trace::Unreadable)
                } else {
                    Turn::Waiting
                };
            }
            (self.started, self.last_sample, self.call, self.has_woken) = (Instant::now(), Instant::now(), None, false);
            *slot = tracer.seize(self.pid, self.tid);
            return if slot.is_some() { Turn::Acted } else { Turn::Done(Trace::Unreadable) };
        };
        let Some(stop) = tracee.poll() else {
            // A wait that outlasts those seen so far may be another one, which is for the next examination to judge.
            if self.last_sample.elapsed() > 2 * (STOP_DEADLINE + self.period) {
                return Turn::Done(Trace::Unreadable);
            } else if !tracee.is_in_call && self.is_overdue() {
                tracee.interrupt();
            } else if self.period.is_zero() {
                self.glance(context, self.habits(tracer));
            }
            return Turn::Waiting;
        };
        if is_foreign(stop) {
            return Turn::Done(Trace::Unreadable);
        }
        let samples = self.samples;
        match self.take_stop(stop, tracee, context, self.habits(tracer)) {
            Some(trace) => Turn::Done(trace),
            None => {
                // A spin that is stopped at each call would only ever be sampled there, so every other stretch runs free.
                let runs_free =
                    self.period.is_zero() && self.samples != samples && samples.is_multiple_of(2) && !tracee.is_in_call;
                tracee.resume(if runs_free { Resume::Run } else { Resume::ToSyscall });
                Turn::Acted
            }
        }
    }
}
