//! Takes a result out of the buffer that the next call will reuse.

use super::with_guards;
use crate::check::Copies;
use crate::payload::{GUARD, GUARD_BYTES, POISON};
use crate::sys::uncached::copy_uncached;
use std::ops::Range;

/// Below this, a plain copy leaves the shortest gap between two calls.
pub const SIFTED_FROM_BYTES: usize = 128 << 10;
/// Stays in the nearest cache while it is read, compared and poisoned.
const BLOCK_BYTES: usize = 8 << 10;

fn apart<'a>(arena: &'a mut [u8], output: &Range<usize>, kept: &Range<usize>) -> [&'a mut [u8]; 2] {
    arena.get_disjoint_mut([output, kept].map(with_guards)).expect("buffers are apart")
}

pub fn copy(arena: &mut [u8], output: &Range<usize>, kept: &Range<usize>) {
    let [output, kept] = apart(arena, output, kept);
    copy_uncached(output, kept);
}

/// Like [`copy`], except that a result which is just as `expected` is not stored, and its buffer is poisoned again.
/// Says whether that was so. Storing it and reading it back would take longer than the operation did.
///
/// Each byte is read once, as by a copy: one that is wrong now and right a moment later is still kept as wrong.
pub fn sift(arena: &mut [u8], output: &Range<usize>, kept: &Range<usize>, expected: &Copies) -> bool {
    let [output, kept] = apart(arena, output, kept);
    let (end, mut seen) = (output.len() - GUARD_BYTES, [0; BLOCK_BYTES]);
    let mut right = end - GUARD_BYTES;
    for at in (GUARD_BYTES..end).step_by(BLOCK_BYTES) {
        let block = at..end.min(at + BLOCK_BYTES);
        let seen = &mut seen[..block.len()];
        seen.copy_from_slice(&output[block.clone()]);
        if !expected.holds(at - GUARD_BYTES, std::hint::black_box(&*seen)) {
            kept[block.end..end].copy_from_slice(&output[block.end..end]);
            kept[block].copy_from_slice(seen);
            right = at - GUARD_BYTES;
            break;
        }
        output[block].fill(POISON);
    }
    let guards = [0..GUARD_BYTES, end..output.len()];
    if right == end - GUARD_BYTES && guards.iter().all(|guard| output[guard.clone()] == [GUARD; GUARD_BYTES]) {
        return true;
    }
    guards.into_iter().for_each(|guard| kept[guard.clone()].copy_from_slice(&output[guard]));
    expected.fill(0, &mut kept[GUARD_BYTES..][..right]);
    false
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::case::Op;
    use crate::check::Checker;
    use crate::payload::Pattern;
    use proptest::prelude::*;

    proptest! {
        #[test]
        fn any_result_but_the_right_one_is_kept_exactly(
            runs in 1..4usize, run_bytes in 1..9000usize, spoilt in proptest::collection::vec(any::<prop::sample::Index>(), 0..3),
        ) {
            let checker = Checker { pattern: Pattern::new(1), rank: 0, ranks: 2 };
            let expected = Copies::of(checker, 7, Op::AllGather { runs, group: 2 }, runs * run_bytes);
            let (bytes, slot) = (2 * runs * run_bytes, 2 * runs * run_bytes + 2 * GUARD_BYTES);
            let [output, kept] = [GUARD_BYTES, slot + GUARD_BYTES].map(|start| start..start + bytes);
            let mut arena = [vec![GUARD; slot], vec![0; slot]].concat();
            expected.fill(0, &mut arena[output.clone()]);
            let right = arena[..slot].to_vec();
            spoilt.iter().for_each(|place| arena[place.index(slot)] ^= 1);
            let found = arena[..slot].to_vec();

            prop_assert_eq!(sift(&mut arena, &output, &kept, &expected), found == right);
            if found == right {
                prop_assert!(arena[output].iter().all(|&byte| byte == POISON));
            } else {
                prop_assert!(arena[slot..] == found);
            }
        }
    }
}
