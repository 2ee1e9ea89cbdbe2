//! How long a running job goes between its marks of progress, and so how long a silence means something.

use crate::patience::Limits;

const FEWEST_GAPS: u32 = 8;
/// A long gap, as at the job's start, is forgotten after one to two times this.
const MEMORY_SECONDS: f64 = 600.0;

#[derive(Default)]
pub struct Rhythm {
    last_mark: Option<f64>,
    gaps: u32,
    /// The longest gap of this stretch of `MEMORY_SECONDS`, and of the one before.
    longest: [f64; 2],
    stretch_began: f64,
}

impl Rhythm {
    pub fn mark(&mut self, at: f64) {
        let Some(before) = self.last_mark.replace(at).filter(|&before| at > before) else { return };
        if at - self.stretch_began > MEMORY_SECONDS {
            (self.longest, self.stretch_began) = ([0.0, self.longest[0]], at);
        }
        (self.gaps, self.longest[0]) = (self.gaps.saturating_add(1), self.longest[0].max(at - before));
    }

    /// The gap that is open now is not the job's own, and teaches nothing.
    pub fn pass_over_gap(&mut self) {
        self.last_mark = None;
    }

    /// Tightens the limits that hold for a job of which nothing is known. The job was last seen at work at
    /// `last_progress`, and has come out of a stall of `longest_stall`.
    pub fn tighten(&self, limits: Limits, last_progress: f64, longest_stall: f64) -> Limits {
        // Work that marks nothing shows that the rhythm no longer holds.
        let gap = self.longest[0].max(self.longest[1]).max(last_progress - self.last_mark.unwrap_or(last_progress));
        let limit = |times: f64, least: f64, most: f64| match self.gaps {
            ..FEWEST_GAPS => most.max(3.0 * longest_stall),
            _ => (times * gap).max(least).min(most).max(3.0 * longest_stall),
        };
        let examine = limit(3.0, 3.0, limits.examine);
        let (suspected, unseen) = (limit(10.0, 10.0, limits.suspected), limit(100.0, limits.suspected, limits.unseen));
        Limits { look: examine.min(limits.look), examine, suspected, unseen }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const UNKNOWN: Limits = Limits { look: 30.0, examine: 30.0, suspected: 300.0, unseen: 14400.0 };

    fn limits(marks: impl IntoIterator<Item = f64>, work_after: f64, longest_stall: f64) -> (f64, f64, f64) {
        let mut rhythm = Rhythm::default();
        marks.into_iter().for_each(|at| rhythm.mark(at));
        let limits = rhythm.tighten(UNKNOWN, rhythm.last_mark.unwrap() + work_after, longest_stall);
        (limits.examine, limits.suspected, limits.unseen)
    }

    fn every(seconds: f64, count: u32) -> impl Iterator<Item = f64> {
        (0..count).map(move |step| 100.0 + seconds * f64::from(step))
    }

    #[test]
    fn the_limits_follow_the_gaps_once_there_are_enough() {
        assert_eq!(limits(every(0.25, 5), 0.0, 0.0), (30.0, 300.0, 14400.0));
        assert_eq!(limits(every(0.25, 20), 0.0, 0.0), (3.0, 10.0, 300.0));
        assert_eq!(limits(every(5.0, 20), 0.0, 0.0), (15.0, 50.0, 500.0));
    }

    #[test]
    fn unmarked_work_and_a_stall_that_ended_loosen_them_and_a_slow_start_is_forgotten() {
        assert_eq!(limits(every(0.25, 20), 60.0, 0.0), (30.0, 300.0, 6000.0));
        assert_eq!(limits(every(0.25, 20), 0.0, 20.0), (60.0, 60.0, 300.0));
        assert_eq!(limits([0.0].into_iter().chain(every(1.0, 20)), 0.0, 0.0).1, 300.0);
        assert_eq!(limits([0.0].into_iter().chain(every(1.0, 1300)), 0.0, 0.0).1, 10.0);
    }
}
