//! How long to spin before sleeping.

use std::time::{Duration, Instant};

const LONGEST: Duration = Duration::from_micros(50);
const SHORTEST: Duration = Duration::from_nanos(500);
/// After this many waits a long spin is tried again, in case the machine has become quieter.
const RETRY_EVERY: u32 = 128;

/// Spinning only pays while the awaited rank has a core of its own; otherwise it keeps that rank off this one.
/// So each spin that comes to nothing halves the next.
#[derive(Clone, Copy, Debug, Default)]
pub struct Spin {
    longest: Duration,
    next: Duration,
    waits: u32,
}

impl Spin {
    pub fn new(local_ranks: usize) -> Self {
        let cores = std::thread::available_parallelism().map_or(1, usize::from);
        let longest = if local_ranks <= cores { LONGEST } else { SHORTEST };
        Self { longest, next: longest, waits: 0 }
    }

    /// Whether `is_over` came to hold before the time ran out.
    pub fn until(&mut self, mut is_over: impl FnMut() -> bool) -> bool {
        self.waits = self.waits.wrapping_add(1);
        let (start, length) =
            (Instant::now(), if self.waits.is_multiple_of(RETRY_EVERY) { self.longest } else { self.next });
        let mut spun = false;
        while start.elapsed() < length {
            if is_over() {
                self.next = if spun { self.longest } else { self.next };
                return true;
            }
            spun = true;
            std::hint::spin_loop();
        }
        self.next = (self.next / 2).max(SHORTEST).min(self.longest);
        false
    }
}
