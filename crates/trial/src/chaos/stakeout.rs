//! Catches a thread at single instructions of the user's own code, by hardware breakpoints, which leave the code alone.
//!
//! A trial takes a random few of the instructions whose effects others could see. So one that runs once is as likely
//! to be taken as one in a hot loop, and a window of any length as likely as another.

use super::grip::Grip;
use fastrand::Rng;
use hangdog_model::recipe::Place;
use hangdog_probe::{Code, Resume, Stop, Tracee};
use std::collections::HashSet;
use std::time::{Duration, Instant};

/// The bounds of the share of places that a trial takes. A stall just before a window keeps it from opening, which
/// speaks for few, and a large program for many.
const DENSEST: f64 = 0.5;
const SPARSEST: f64 = 0.08;
/// A thread that makes no system call is stopped this often, to see what lies ahead of it now.
const GLANCE: Duration = Duration::from_millis(20);

pub struct Stakeout {
    seed: u64,
    share: f64,
    retired: HashSet<u64>,
}

impl Stakeout {
    pub fn new(rng: &mut Rng) -> Stakeout {
        Stakeout { seed: rng.u64(..), share: DENSEST * (SPARSEST / DENSEST).powf(rng.f64()), retired: HashSet::new() }
    }

    fn targets(&self, code: &mut Code, tracee: &Tracee, only: Option<&Place>) -> Vec<u64> {
        code.refresh(tracee);
        let mut targets = match only {
            Some(Place::Code(file, offset)) => Vec::from_iter(code.address(file, *offset)),
            _ => code.ahead(tracee),
        };
        let (mut seen, is_taken) = (HashSet::new(), |at: u64| Rng::with_seed(self.seed ^ at).f64() < self.share);
        targets.retain(|&at| only.is_some() || is_taken(at) && !self.retired.contains(&at) && seen.insert(at));
        targets.truncate(Tracee::MOST_BREAKPOINTS);
        if targets.is_empty() || tracee.can_be_stepped() { targets } else { Vec::new() }
    }

    /// Leaves the thread stopped, and says whether that is at the place to stall it.
    pub fn spring(
        &mut self,
        (grip, code): (&mut Grip, &mut Code),
        only: Option<&Place>,
        deadline: Option<Instant>,
        rng: &mut Rng,
    ) -> Option<bool> {
        loop {
            let glance = Some(Instant::now() + GLANCE).filter(|_| !grip.tracee.is_in_call && code.has_own());
            let stop = match grip.stop_by(glance.into_iter().chain(deadline).min()) {
                Some(stop) => stop,
                None if glance.is_none() || deadline.is_some_and(|deadline| Instant::now() > deadline) => return None,
                None => grip.preempt()?,
            };
            let is_in_call = grip.tracee.is_in_call;
            match stop {
                Stop::Gone | Stop::Group => return Some(false),
                Stop::Trap => {
                    let [pc, ..] = grip.tracee.whereabouts()?;
                    self.retired.extend((rng.f64() < 0.6).then_some(pc));
                    return Some(true);
                }
                _ if is_in_call && grip.tracee.call().is_some_and(|call| call.is_untraceable()) => return Some(false),
                _ => {}
            }
            // None is left set in a call, which would have to be interrupted to remove it, or in a signal's handler,
            // which may block the trap.
            let is_safe = !is_in_call && !matches!(stop, Stop::Signal(_));
            let targets = if is_safe { self.targets(code, &grip.tracee, only) } else { Vec::new() };
            grip.tracee.set_breakpoints(&targets);
            grip.resume(Resume::ToSyscall);
        }
    }
}
