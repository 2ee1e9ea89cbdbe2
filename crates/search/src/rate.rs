//! A measured failure rate and its exact (Clopper-Pearson) bounds.

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Rate {
    pub failures: u64,
    pub trials: u64,
}

impl Rate {
    /// Zero when there were no trials.
    pub fn estimate(self) -> f64 {
        self.failures as f64 / self.trials.max(1) as f64
    }

    /// Two-sided, at 95%.
    pub fn interval(self) -> (f64, f64) {
        let passes = Rate { failures: self.trials.saturating_sub(self.failures), trials: self.trials };
        (1.0 - passes.highest_plausible(0.025), self.highest_plausible(0.025))
    }

    /// One-sided, at 95%.
    pub fn upper_bound(self) -> f64 {
        self.highest_plausible(0.05)
    }

    /// The rate at which this few failures, or fewer, have the chance `tail`.
    fn highest_plausible(self, tail: f64) -> f64 {
        if self.failures >= self.trials {
            return 1.0;
        }
        let (mut low, mut high) = (self.estimate(), 1.0);
        for _ in 0..60 {
            let middle = (low + high) / 2.0;
            if self.chance_of_no_more(middle) > tail { low = middle } else { high = middle }
        }
        high
    }

    /// The binomial lower tail at a `rate` above the estimate. There the terms shrink from the first,
    /// so a few standard deviations of them are enough however many trials there were.
    fn chance_of_no_more(self, rate: f64) -> f64 {
        let (failures, trials) = (self.failures as f64, self.trials as f64);
        let ln_factorial = |n: f64| libm::lgamma(n + 1.0);
        let ln_ways = ln_factorial(trials) - ln_factorial(failures) - ln_factorial(trials - failures);
        let mut term = (ln_ways + failures * rate.ln() + (trials - failures) * (-rate).ln_1p()).exp();
        let mut sum = term;
        for count in (1..=self.failures).rev() {
            if term <= sum * 1e-14 {
                break;
            }
            term *= count as f64 / (trials - count as f64 + 1.0) * (1.0 - rate) / rate;
            sum += term;
        }
        sum
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[track_caller]
    fn assert_interval(failures: u64, trials: u64, expected: (f64, f64), tolerance: f64) {
        let (low, high) = Rate { failures, trials }.interval();
        assert!((low - expected.0).abs() <= tolerance && (high - expected.1).abs() <= tolerance, "{low} to {high}");
    }

    #[test]
    fn intervals_are_clopper_pearson() {
        assert_interval(1, 42, (0.0006, 0.1257), 1e-4);
        assert_interval(6, 40, (0.0571, 0.2984), 1e-4);
        assert_interval(0, 10, (0.0, 1.0 - 0.025f64.powf(0.1)), 1e-12);
        assert_interval(10, 10, (0.025f64.powf(0.1), 1.0), 1e-12);
    }

    #[test]
    fn ten_million_trials_agree_with_the_normal_approximation() {
        let margin = 1.959964 * (0.25f64 / 1e7).sqrt();
        assert_interval(5_000_000, 10_000_000, (0.5 - margin, 0.5 + margin), 1e-7);
    }

    #[test]
    fn it_takes_299_clean_trials_to_show_a_rate_under_one_percent() {
        assert!(Rate { failures: 0, trials: 299 }.upper_bound() < 0.01);
        assert!(Rate { failures: 0, trials: 298 }.upper_bound() > 0.01);
    }

    #[test]
    fn no_trials_prove_nothing() {
        let rate = Rate::default();
        assert_eq!((rate.estimate(), rate.interval(), rate.upper_bound()), (0.0, (0.0, 1.0), 1.0));
    }
}
