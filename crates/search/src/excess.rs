//! Whether one place, such as a host, fails more often than the others do under like conditions.

use crate::Rate;

/// The chance of this many failures `here` or more, were places alike. Each pair, `(here, elsewhere)`, is compared
/// only within itself; for one pair, this is Fisher's exact test.
pub fn chance_of_excess(pairs: impl IntoIterator<Item = (Rate, Rate)>) -> f64 {
    let (mut chances, mut seen) = (vec![1.0], 0);
    for (here, elsewhere) in pairs {
        let fewest = (here.failures + elsewhere.failures).saturating_sub(elsewhere.trials);
        seen += (here.failures - fewest) as usize;
        chances = of_sum(&chances, &splits(here, elsewhere, fewest));
    }
    chances[seen..].iter().sum()
}

/// The chance of each number of the failures, from `fewest` on, falling here.
fn splits(here: Rate, elsewhere: Rate, fewest: u64) -> Vec<f64> {
    let ln_factorial = |n: u64| libm::lgamma(n as f64 + 1.0);
    let ln_ways = |n: u64, k: u64| ln_factorial(n) - ln_factorial(k) - ln_factorial(n - k);
    let failures = here.failures + elsewhere.failures;
    let all = ln_ways(here.trials + elsewhere.trials, failures);
    let chance = |count| (ln_ways(here.trials, count) + ln_ways(elsewhere.trials, failures - count) - all).exp();
    (fewest..=failures.min(here.trials)).map(chance).collect()
}

fn of_sum(left: &[f64], right: &[f64]) -> Vec<f64> {
    let mut sums = vec![0.0; left.len() + right.len() - 1];
    for (at, chance) in left.iter().enumerate() {
        sums[at..].iter_mut().zip(right).for_each(|(sum, other)| *sum += chance * other);
    }
    sums
}

#[cfg(test)]
mod tests {
    use super::*;

    fn chance(pairs: &[[u64; 4]]) -> f64 {
        let rate = |failures, trials| Rate { failures, trials };
        chance_of_excess(pairs.iter().map(|&[a, b, c, d]| (rate(a, b), rate(c, d))))
    }

    #[test]
    fn one_pair_is_fishers_test() {
        assert!((chance(&[[4, 4, 0, 4]]) - 1.0 / 70.0).abs() < 1e-12);
        assert!((chance(&[[3, 4, 1, 4]]) - 17.0 / 70.0).abs() < 1e-12);
        assert!((chance(&[[9, 9, 0, 0]]) - 1.0).abs() < 1e-12);
    }

    #[test]
    fn a_place_that_was_given_the_harder_trials_is_not_blamed_for_them() {
        assert!(chance(&[[20, 22, 2, 22]]) < 1e-6);
        assert!(chance(&[[20, 20, 2, 2], [0, 2, 0, 20]]) > 0.99);
        assert!((chance(&[[4, 4, 0, 4], [4, 4, 0, 4]]) - 1.0 / 4900.0).abs() < 1e-12);
    }
}
