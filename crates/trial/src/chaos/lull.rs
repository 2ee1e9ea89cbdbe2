//! Tells when the threads that are not held have gone as far as they can.
//!
//! A thread that only lacks a core is waited for, so the order that comes of it does not depend on the machine's load.

use hangdog_model::Pid;
use hangdog_sys::proc;
use std::collections::HashMap;
use std::time::{Duration, Instant};

/// A thread that still runs when the time is up gets this much of a core, in case it has had none.
const LAST_SLICE: Duration = Duration::from_millis(2);
const LONGEST_WAIT_FOR_A_CORE: Duration = Duration::from_secs(1);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Lull {
    /// Someone can still run.
    None,
    /// All wait, and the clock will wake one.
    Asleep,
    /// All wait for each other.
    Still,
    /// They have had their time.
    TimeUp,
}

/// A thread that is not held.
pub struct Free {
    pub pid: Pid,
    pub tid: Pid,
    pub is_in_call: bool,
    pub is_timed: bool,
}

impl Free {
    fn is_moving(&self) -> bool {
        let state = || {
            let stat = proc::task_text(self.pid, self.tid, "stat")?;
            stat.rsplit_once(") ")?.1.chars().next()
        };
        // A main thread that has ended stays until the others have.
        !self.is_in_call || state().is_none_or(|state| state != 'S' && (state != 'Z' || self.tid != self.pid))
    }

    fn time_on_a_core(&self) -> Option<Duration> {
        let counts = proc::task_text(self.pid, self.tid, "schedstat").filter(|_| !*proc::OLD_KERNEL)?;
        counts.split(' ').next()?.parse().ok().map(Duration::from_nanos)
    }
}

pub struct Wait {
    length: Duration,
    since: Instant,
    /// For each thread, the time that it had had on a core when it was first seen running after the time was up.
    overtime: HashMap<Pid, Duration>,
}

impl Wait {
    pub fn new(length: Duration) -> Wait {
        Wait { length, since: Instant::now(), overtime: HashMap::new() }
    }

    pub fn begin_again(&mut self) {
        *self = Wait::new(self.length);
    }

    pub fn lull(&mut self, free: &[Free]) -> Lull {
        let Some(over) = self.since.elapsed().checked_sub(self.length) else {
            return match free {
                _ if free.iter().any(|thread| !thread.is_in_call) || free.iter().any(Free::is_moving) => Lull::None,
                _ if free.iter().any(|thread| thread.is_timed) => Lull::Asleep,
                _ => Lull::Still,
            };
        };
        let moving: Vec<&Free> = free.iter().filter(|thread| thread.is_moving()).collect();
        let mut is_starved = false;
        for (tid, had) in moving.iter().filter_map(|thread| Some((thread.tid, thread.time_on_a_core()?))) {
            is_starved |= had.saturating_sub(*self.overtime.entry(tid).or_insert(had)) < LAST_SLICE;
        }
        if is_starved && over < LONGEST_WAIT_FOR_A_CORE {
            Lull::None
        } else if moving.is_empty() && !free.iter().any(|thread| thread.is_timed) {
            Lull::Still
        } else {
            Lull::TimeUp
        }
    }
}
