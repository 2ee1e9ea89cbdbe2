//! Chooses, of all the wrong results that ranks have explained, the one that best shows the fault.

use crate::pulse::Operation;
use hangdog_model::{Mismatch, MismatchKind};
use std::cmp::Reverse;

/// The earliest of the commonest kind. The very first is often untypical: stale data, the first time, is zeros.
pub fn most_telling(mismatches: &[Mismatch]) -> Option<&Mismatch> {
    let is_in = |mismatch: &Mismatch, operation: Operation| mismatch.operation == operation.name();
    // A wrong dispatch makes other ranks' combines wrong.
    let follows_dispatch = |mismatch: &Mismatch| {
        is_in(mismatch, Operation::Combine)
            && mismatches.iter().any(|other| other.epoch == mismatch.epoch && is_in(other, Operation::Dispatch))
    };
    let causes = Vec::from_iter(mismatches.iter().filter(|mismatch| !follows_dispatch(mismatch)));
    let mut counts = [0; MismatchKind::ALL.len()];
    causes.iter().for_each(|mismatch| counts[mismatch.kind as usize] += 1);
    causes.into_iter().min_by_key(|mismatch| {
        let has_no_source = matches!(mismatch.kind, MismatchKind::Corrupt | MismatchKind::Zeroed);
        (has_no_source, Reverse(counts[mismatch.kind as usize]), mismatch.epoch, mismatch.rank)
    })
}

#[cfg(test)]
mod tests {
    use super::*;
    use MismatchKind::*;

    #[test]
    fn causes_come_before_their_fallout_and_sources_before_mysteries() {
        let chosen = |seen: &[(MismatchKind, u64, &str)]| {
            let mismatch = |&(kind, epoch, operation): &(_, _, &str)| Mismatch {
                kind,
                epoch,
                operation: operation.to_owned(),
                ..Mismatch::default()
            };
            most_telling(&Vec::from_iter(seen.iter().map(mismatch))).map(|mismatch| (mismatch.kind, mismatch.epoch))
        };
        assert_eq!(chosen(&[]), None);
        assert_eq!(
            chosen(&[(Missing, 3, "combine"), (Missing, 3, "combine"), (Zeroed, 3, "dispatch")]),
            Some((Zeroed, 3))
        );
        assert_eq!(
            chosen(&[(Zeroed, 1, "broadcast"), (Zeroed, 2, "broadcast"), (Stale, 9, "broadcast")]),
            Some((Stale, 9))
        );
        assert_eq!(
            chosen(&[(Unwritten, 1, "broadcast"), (Stale, 3, "broadcast"), (Stale, 2, "broadcast")]),
            Some((Stale, 2))
        );
    }
}
