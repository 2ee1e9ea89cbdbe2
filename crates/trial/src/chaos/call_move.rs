//! Follows a thread from call to call, up to a place where a stall is likely to matter.
//!
//! A rank that mostly waits is almost never caught running by a stall at a random moment. And the thread waits for
//! us at each of these places, so they are hit however loaded the machine is.

use super::traced::{Rest, TracedThread};
use fastrand::Rng;
use hangdog_model::recipe::{Kind, Place};
use hangdog_probe::{Resume, Stop, StoppedCall};
use std::collections::HashMap;
use std::time::{Duration, Instant};

const MOST_STOPS_SKIPPED: f64 = 24.0;
const MOST_PLACES: usize = 1 << 16;
const MOST_STEPS: f64 = 400.0;
/// The bounds of how long a thread runs before it is preempted.
const SHORTEST_RUN: Duration = Duration::from_micros(8);
const LONGEST_RUN: Duration = Duration::from_micros(800);

/// How often a thread has passed each place: an instruction, the depth of the stack there, and the way in or out.
/// The depth tells apart the callers of one library function.
pub type Passes = HashMap<(u64, u64, bool), u32>;

pub fn place_of(call: StoppedCall, is_entry: bool) -> Option<Place> {
    call.name().map(str::to_owned).map(if is_entry { Place::Before } else { Place::After })
}

pub struct CallMove<'a, 'gate> {
    pub traced: &'a mut TracedThread<'gate>,
    pub rng: &'a mut Rng,
    /// Places are counted before this, and passed.
    pub not_before: Instant,
    pub deadline: Option<Instant>,
    pub passes: &'a mut Passes,
}

impl CallMove<'_, '_> {
    /// Between 1 and `most`, with each order of magnitude as likely as the next.
    fn up_to(&mut self, most: f64) -> f64 {
        most.powf(self.rng.f64())
    }

    /// Whether to stall at a seldom seen place. Not every first pass is taken: a stall just before a window keeps it
    /// shut.
    fn is_rare_place(&mut self, is_entry: bool) -> bool {
        let Some([pc, sp, ..]) = self.traced.tracee.whereabouts() else { return false };
        if self.passes.len() == MOST_PLACES {
            self.passes.clear();
        }
        let count = self.passes.entry((pc, sp, is_entry)).or_default();
        *count = count.saturating_add(1);
        self.rng.f64() * f64::from(*count) < 0.4 && Instant::now() >= self.not_before
    }

    /// Leaves the thread stopped, and says whether that is at the place to stall it.
    pub fn spring(&mut self, kind: Kind, only: Option<&Place>) -> Option<bool> {
        let mut to_skip = if kind == Kind::Wake { 0 } else { self.up_to(MOST_STOPS_SKIPPED) as u32 - 1 };
        let mut entry: Option<Rest> = None;
        loop {
            match self.traced.stop_by(self.deadline)? {
                Stop::Gone | Stop::Group(_) => return Some(false),
                Stop::Syscall => {
                    let (call, is_entry) = (self.traced.tracee.call(), self.traced.tracee.is_in_call);
                    let is_due = match kind {
                        Kind::Rare => self.is_rare_place(is_entry),
                        _ if only.is_some() => call.and_then(|call| place_of(call, is_entry)).as_ref() == only,
                        _ => to_skip == 0,
                    };
                    to_skip = to_skip.saturating_sub(1);
                    match entry.take() {
                        None if call.is_some_and(|call| call.is_untraceable()) => return Some(false),
                        None if matches!(kind, Kind::Call | Kind::Rare) && is_due => return Some(true),
                        None => entry = Some(Rest::at_entry(self.traced)),
                        // A signal is about to be delivered, and the call is not over.
                        Some(_) if call.is_some_and(|call| call.will_restart() || call.has_failed_for_the_stop()) => {}
                        Some(_) if !is_due => {}
                        Some(rest) => match kind {
                            Kind::Wake if !rest.is_over(self.traced.tracee.pid, self.traced.tracee.tid) => {}
                            Kind::Preempt if self.run_a_little()? => return Some(true),
                            Kind::Preempt => continue,
                            Kind::Step => return self.step_a_little(),
                            Kind::Rare if self.rng.bool() => return self.step_a_little(),
                            _ => return Some(true),
                        },
                    }
                }
                _ => {}
            }
            self.traced.resume(Resume::ToSyscall);
        }
    }

    /// Says whether the thread was then stopped in its own code, and not by its next call.
    fn run_a_little(&mut self) -> Option<bool> {
        let start = self.traced.tracee.whereabouts();
        let mut length = SHORTEST_RUN.mul_f64(self.up_to(LONGEST_RUN.div_duration_f64(SHORTEST_RUN)));
        loop {
            self.traced.resume(Resume::ToSyscall);
            std::thread::sleep(length);
            if self.traced.preempt()? != Stop::Interrupted {
                return Some(false);
            } else if self.traced.tracee.whereabouts() != start || length > LONGEST_RUN {
                return Some(true);
            }
            // It had not yet been given a core.
            length = length.mul_f64(1.5);
        }
    }

    /// Lets the thread run a few instructions, which reaches windows that are too short to be timed.
    fn step_a_little(&mut self) -> Option<bool> {
        if !self.traced.tracee.can_be_stepped() {
            return Some(true);
        }
        for _ in 0..self.up_to(MOST_STEPS) as u32 {
            if self.traced.tracee.is_at_the_last_step() {
                return Some(true);
            }
            self.traced.resume(Resume::Step);
            if self.traced.stop_by(None)? != Stop::Trap {
                return Some(false);
            }
        }
        Some(true)
    }
}
