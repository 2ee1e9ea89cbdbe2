//! The two clocks that `stress` and `link` both keep.

use std::time::{Duration, Instant};

const FIRST_SUMMARY: Duration = Duration::from_secs(2);
const BETWEEN_SUMMARIES: Duration = Duration::from_secs(60);
/// Each summary is recorded whole, so a long one is due less often.
const PAUSE_PER_ROW: Duration = Duration::from_millis(500);

/// Counts only time in which its owner was running, so that being suspended is not taken for others' silence.
pub struct Stopwatch {
    since: Instant,
    longest_lap: Duration,
}

impl Stopwatch {
    pub fn new(longest_lap: Duration) -> Self {
        Self { since: Instant::now(), longest_lap }
    }

    pub fn lap(&mut self) -> Duration {
        std::mem::replace(&mut self.since, Instant::now()).elapsed().min(self.longest_lap)
    }
}

/// Says when the rows so far are to be recorded, so that a soak that is killed keeps them.
pub struct SummaryTimer {
    due: Duration,
    longest_pause: Duration,
}

impl SummaryTimer {
    pub fn new(rows: usize) -> Self {
        Self { due: FIRST_SUMMARY, longest_pause: BETWEEN_SUMMARIES.max(PAUSE_PER_ROW * rows as u32) }
    }

    pub fn is_due(&mut self, elapsed: Duration) -> bool {
        let is_due = elapsed >= self.due;
        if is_due {
            self.due = elapsed + (3 * elapsed).min(self.longest_pause);
        }
        is_due
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn summaries_come_early_and_then_once_a_minute_unless_they_are_long() {
        let seconds = |rows, until| {
            let mut timer = SummaryTimer::new(rows);
            Vec::from_iter((0..until).filter(|&second| timer.is_due(Duration::from_secs(second))))
        };
        assert_eq!(seconds(40, 240), [2, 8, 32, 92, 152, 212]);
        assert_eq!(seconds(10_000, 13_000), [2, 8, 32, 128, 512, 2048, 7048, 12_048]);
    }
}
