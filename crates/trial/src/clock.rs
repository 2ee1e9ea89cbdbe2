//! The one clock of a trial: seconds since it started, not counting time for which it was suspended.

use hangdog_sys::proc::own_cpu_seconds;
use rustix::time::{ClockId, clock_gettime};
use std::time::{Duration, Instant};

fn monotonic() -> f64 {
    let now = clock_gettime(ClockId::Monotonic);
    now.tv_sec as f64 + now.tv_nsec as f64 / 1e9
}

/// The least time before a routine reading is taken again, so that those of a huge job take a twentieth of a core.
pub fn rest_after(cpu_seconds_before: f64) -> f64 {
    const LONGEST_SECONDS: f64 = 4.0;
    (20.0 * (own_cpu_seconds() - cpu_seconds_before)).min(LONGEST_SECONDS)
}

/// Waits for something that is about to happen, and says whether it did.
pub fn comes_true_within(limit: Duration, mut is_true: impl FnMut() -> bool) -> bool {
    let deadline = Instant::now() + limit;
    while !is_true() {
        if Instant::now() >= deadline {
            return false;
        }
        std::thread::sleep(Duration::from_micros(500));
    }
    true
}

#[derive(Clone, Copy)]
pub struct Clock {
    origin: f64,
    paused_at: Option<f64>,
}

impl Default for Clock {
    fn default() -> Clock {
        Clock::start()
    }
}

impl Clock {
    pub fn start() -> Clock {
        Clock { origin: monotonic(), paused_at: None }
    }

    /// The system's clock, whose readings mean the same to every process on this host.
    pub fn of_the_system() -> Clock {
        Clock { origin: 0.0, paused_at: None }
    }

    pub fn now(&self) -> f64 {
        self.paused_at.unwrap_or_else(monotonic) - self.origin
    }

    /// A reading of the system's monotonic clock, as a time of this trial. A job's clock may be mocked.
    pub fn at(&self, reading: f64) -> f64 {
        let now = self.now();
        Some(reading - self.origin).filter(|at| (0.0..=now).contains(at)).unwrap_or(now)
    }

    pub fn is_paused(&self) -> bool {
        self.paused_at.is_some()
    }

    pub fn pause(&mut self) {
        self.paused_at.get_or_insert_with(monotonic);
    }

    pub fn resume(&mut self) {
        self.origin += self.paused_at.take().map_or(0.0, |paused_at| monotonic() - paused_at);
    }
}
