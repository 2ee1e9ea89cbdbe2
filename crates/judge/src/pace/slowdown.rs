//! Notices that a job's steps have become slower, and have stayed so.

use std::collections::VecDeque;

/// A window ends once it is this long and holds this many steps.
const WINDOW_SECONDS: f64 = 3.0;
const WINDOW_STEPS: u64 = 3;
const FEWEST_USUAL: usize = 2;
const MOST_USUAL: usize = 200;
/// So many windows in a row must each be this much slower than nine in ten of the usual ones.
const LASTING: usize = 4;
const SLOWER: f64 = 1.3;

#[derive(Debug, PartialEq)]
pub enum Change {
    /// Steps take `times` as long as they used to, and have for `seconds`.
    Slowed {
        times: f64,
        seconds: f64,
    },
    BackToUsual,
}

#[derive(Default)]
pub struct Slowdown {
    /// When the open window began, and the count of steps then.
    began: Option<(f64, u64)>,
    /// The seconds that a step took in each window.
    usual: VecDeque<f64>,
    /// The latest windows that were unlike those before them, each with its length.
    unlike: Vec<(f64, f64)>,
    is_slow: bool,
}

fn quantile(values: impl IntoIterator<Item = f64>, share: f64) -> f64 {
    let mut values = Vec::from_iter(values);
    values.sort_by(f64::total_cmp);
    values[(share * (values.len() - 1) as f64).round() as usize]
}

impl Slowdown {
    /// The open window holds a pause that is not the job's pace.
    pub fn pass_over_window(&mut self) {
        self.began = None;
    }

    /// Takes in that the job had made so many steps at some time.
    pub fn add(&mut self, at: f64, steps: u64) -> Option<Change> {
        let (since, before) = *self.began.get_or_insert((at, steps));
        if steps < before {
            self.pass_over_window();
        }
        let (seconds, made) = (at - since, steps.checked_sub(before)?);
        (seconds >= WINDOW_SECONDS && made >= WINDOW_STEPS).then_some(())?;
        self.began = Some((at, steps));
        let pace = seconds / made as f64;
        let is_slow = self.usual.len() >= FEWEST_USUAL && pace > SLOWER * quantile(self.usual.iter().copied(), 0.9);
        if is_slow == self.is_slow {
            // A pause that came and went belongs to the usual, as a checkpoint does.
            let passed = self.unlike.drain(..).map(|(pace, _)| pace).chain([pace]).filter(|_| !is_slow);
            self.usual.extend(passed);
            self.usual.drain(..self.usual.len().saturating_sub(MOST_USUAL));
            return None;
        }
        self.unlike.push((pace, seconds));
        (self.unlike.len() >= LASTING).then_some(())?;
        let (paces, lengths): (Vec<f64>, Vec<f64>) = self.unlike.drain(..).unzip();
        let times = quantile(paces, 0.5) / quantile(self.usual.iter().copied(), 0.5);
        self.is_slow = is_slow;
        Some(if is_slow { Change::Slowed { times, seconds: lengths.iter().sum() } } else { Change::BackToUsual })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// For stretches of so many seconds, at so many steps a second.
    fn changes(stretches: &[(u32, u64)]) -> Vec<Change> {
        let (mut slowdown, mut steps) = (Slowdown::default(), 0);
        let rates = stretches.iter().flat_map(|&(seconds, rate)| (0..seconds).map(move |_| rate));
        let add = |(second, rate): (usize, u64)| {
            steps += rate;
            slowdown.add(second as f64, steps)
        };
        rates.enumerate().filter_map(add).collect()
    }

    #[test]
    fn only_a_slowdown_that_lasts_is_told_and_so_is_its_end() {
        let slowed = Change::Slowed { times: 2.0, seconds: 12.0 };
        assert_eq!(changes(&[(31, 100), (60, 50), (30, 100)]), [slowed, Change::BackToUsual]);
        assert_eq!(changes(&[(30, 100), (6, 10), (30, 100), (20, 0), (30, 100), (60, 85), (30, 200)]), []);
    }
}
