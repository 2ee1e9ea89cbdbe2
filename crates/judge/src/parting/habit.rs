//! What a rank's own earlier steps would have it do next.

use super::witness::Witness;

/// How many of its last sends and receives a rank may have made since it left its habit.
const FURTHEST_BACK: usize = 256;

/// An earlier stretch of calls that the latest ones repeat.
struct Echo {
    /// How many calls ago.
    period: usize,
    length: usize,
}

/// The longest earlier stretch that `calls` end with, and of those the nearest. This is the Z algorithm, run backwards.
fn longest_echo(calls: &[u64]) -> Option<Echo> {
    let back = |index: usize| calls[calls.len() - 1 - index];
    let (mut lengths, mut from, mut to) = (vec![0; calls.len()], 0, 0);
    for period in 1..calls.len() {
        let mut length = if period < to { lengths[period - from].min(to - period) } else { 0 };
        while period + length < calls.len() && back(length) == back(period + length) {
            length += 1;
        }
        if period + length > to {
            (from, to) = (period, period + length);
        }
        lengths[period] = length;
    }
    let (period, &length) = lengths.iter().enumerate().rev().max_by_key(|(_, length)| **length)?;
    (length > 0).then_some(Echo { period, length })
}

pub fn token(witness: &Witness, at: usize) -> u64 {
    let kind = witness.call(at).kind;
    kind.role ^ kind.what.rotate_left(1) ^ kind.site.rotate_left(2)
}

/// The call that a rank's earlier steps would have it make at `at`, if they have been regular.
pub fn expected(witness: &Witness, at: usize) -> Option<u64> {
    let calls = Vec::from_iter((0..at).map(|at| token(witness, at)));
    // Any calls have some echo by chance, so it must be a good part of them.
    longest_echo(&calls).filter(|echo| 3 * echo.length >= at).map(|echo| calls[at - echo.period])
}

/// The place of the send or receive at which a rank left the order of its earlier steps, and that of the call which it
/// used to make there. The end of an inner loop is no such place until a whole step has shown how long that loop is.
fn departure(witness: &Witness) -> Option<(usize, usize)> {
    let is_exchange = |&at: &usize| witness.kind(at).exchange.is_some();
    let places = Vec::from_iter((0..=witness.pending.iter().copied().find(is_exchange)?).filter(is_exchange));
    let calls = Vec::from_iter(places.iter().map(|&at| token(witness, at)));
    (0..calls.len()).rev().take(FURTHEST_BACK).find_map(|at| {
        let Echo { period, length } = longest_echo(&calls[..at])?;
        let is_of_whole_steps =
            (length >= period || length + period == at) && calls[at - period..at].contains(&calls[at]);
        let is_in_last_step = calls.len() - at <= period;
        (calls[at - period] != calls[at] && is_of_whole_steps && is_in_last_step)
            .then(|| (places[at], places[at - period]))
    })
}

/// The place of a collective that a rank waits in and has never made before, where its earlier steps had a send or a
/// receive, and the place of that.
fn new_collective(witness: &Witness) -> Option<(usize, usize)> {
    let at = *witness.pending.first().filter(|&&at| witness.kind(at).exchange.is_none())?;
    let calls = Vec::from_iter((0..at).map(|at| token(witness, at)));
    let usual = at - longest_echo(&calls).filter(|echo| echo.length >= echo.period)?.period;
    (witness.kind(usual).exchange.is_some() && !calls.contains(&token(witness, at))).then_some((at, usual))
}

/// The one suspect that has left its habit while the others have kept theirs, with where it did and what it used to do.
pub fn only_one_to_depart<'a>(suspects: &[&'a Witness<'a>]) -> Option<(&'a Witness<'a>, (usize, usize))> {
    let departures = suspects.iter().filter_map(|&it| Some((it, departure(it).or_else(|| new_collective(it))?)));
    let [only] = Vec::from_iter(departures)[..] else { return None };
    Some(only)
}

#[cfg(test)]
mod tests {
    use super::*;

    proptest::proptest! {
        #[test]
        fn the_echo_is_the_one_that_a_plain_search_finds(calls in proptest::collection::vec(0..3u64, 0..40)) {
            let length = |period: usize| calls.iter().rev().zip(calls.iter().rev().skip(period)).take_while(|(a, b)| a == b).count();
            let plain = (1..calls.len()).rev().map(|period| (period, length(period))).max_by_key(|it| it.1).filter(|it| it.1 > 0);
            proptest::prop_assert_eq!(longest_echo(&calls).map(|echo| (echo.period, echo.length)), plain);
        }
    }
}
