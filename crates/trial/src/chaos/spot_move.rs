//! Catches a thread in the user's own code: at an instruction, by a hardware breakpoint, which leaves the code alone;
//! or at a line of Python, which the shim shows.
//!
//! A trial takes a random few of these places. So one that is passed once is as likely to be taken as one in a hot
//! loop, and a window of any length as likely as another.

use super::traced::TracedThread;
use fastrand::Rng;
use hangdog_model::recipe::Place;
use hangdog_probe::{Code, Resume, Stop, Tracee, digest};
use std::collections::HashSet;
use std::time::{Duration, Instant};

/// The bounds of the share of places that a trial takes. A stall just before a window keeps it from opening, which
/// speaks for few, and a large program for many.
const DENSEST: f64 = 0.5;
const SPARSEST: f64 = 0.08;
/// The chance that a place is left alone after a stall there. A later pass may find the job in another state.
const RETIREMENT: f64 = 0.6;
/// A thread that makes no system call is stopped this often, to see what lies ahead of it now.
const GLANCE: Duration = Duration::from_millis(20);

pub struct SpotMove<'a> {
    only: Option<&'a Place>,
    rng: Rng,
    seed: u64,
    share: f64,
    /// Addresses, and digests of lines.
    retired: HashSet<u64>,
    /// The thread is still at the stop where it was last caught.
    is_caught: bool,
    /// The line that it was caught at, or is about to be.
    pub line: Option<Place>,
    pub has_seen_lines: bool,
}

impl<'a> SpotMove<'a> {
    pub fn new(only: Option<&'a Place>, mut rng: Rng) -> SpotMove<'a> {
        let (seed, share) = (rng.u64(..), DENSEST * (SPARSEST / DENSEST).powf(rng.f64()));
        SpotMove {
            only,
            rng,
            seed,
            share,
            retired: HashSet::new(),
            is_caught: false,
            line: None,
            has_seen_lines: false,
        }
    }

    fn is_taken(&self, key: u64) -> bool {
        Rng::with_seed(self.seed ^ key).f64() < self.share && !self.retired.contains(&key)
    }

    fn targets(&self, code: &mut Code, tracee: &Tracee) -> Vec<u64> {
        code.refresh(tracee);
        let mut seen = HashSet::new();
        let mut targets: Vec<u64> = match self.only {
            Some(Place::Code(file, offset)) => code.address(file, *offset).into_iter().collect(),
            Some(_) => Vec::new(),
            None => code.ahead(tracee).into_iter().filter(|&at| self.is_taken(at) && seen.insert(at)).collect(),
        };
        targets.truncate(Tracee::MOST_BREAKPOINTS);
        if targets.is_empty() || tracee.can_be_stepped() { targets } else { Vec::new() }
    }

    /// What tells the place at which the thread is to be stalled, if it is at one.
    fn catch(&mut self, stop: Stop, tracee: &Tracee, code: &Code) -> Option<u64> {
        match stop {
            _ if std::mem::take(&mut self.is_caught) => self.line = None,
            Stop::Trap => return tracee.whereabouts().map(|[pc, ..]| pc),
            Stop::Syscall if tracee.is_in_call => {
                let line = code.line_shown(tracee);
                self.has_seen_lines |= line.is_some();
                self.line =
                    line.filter(|line| self.only.map_or_else(|| self.is_taken(digest(line)), |only| only == line));
            }
            Stop::Syscall => return self.line.as_ref().map(digest),
            _ => self.line = None,
        }
        None
    }

    /// Leaves the thread stopped, and says whether that is at the place to stall it.
    pub fn spring(&mut self, traced: &mut TracedThread, code: &mut Code, deadline: Option<Instant>) -> Option<bool> {
        loop {
            let glance = Some(Instant::now() + GLANCE).filter(|_| !traced.tracee.is_in_call && code.has_own());
            let stop = match traced.stop_by(glance.into_iter().chain(deadline).min()) {
                Some(stop) => stop,
                None if glance.is_none() || deadline.is_some_and(|deadline| Instant::now() > deadline) => return None,
                None => traced.preempt()?,
            };
            let is_in_call = traced.tracee.is_in_call;
            if matches!(stop, Stop::Gone | Stop::Group(_))
                || is_in_call && traced.tracee.call().is_some_and(|call| call.is_untraceable())
            {
                return Some(false);
            } else if let Some(key) = self.catch(stop, &traced.tracee, code) {
                self.retired.extend((self.rng.f64() < RETIREMENT).then_some(key));
                self.is_caught = true;
                return Some(true);
            }
            // None is left set in a call, which would have to be interrupted to remove it, or in a signal's handler,
            // which may block the trap.
            let is_safe = !is_in_call && !matches!(stop, Stop::Signal(_));
            let targets = if is_safe { self.targets(code, &traced.tracee) } else { Vec::new() };
            traced.tracee.set_breakpoints(&targets);
            traced.resume(Resume::ToSyscall);
        }
    }
}
