//! Takes a result out of the buffer that the next call will reuse.

use super::with_guards;
use crate::burst::check::Copies;
use crate::payload::{GUARD, GUARD_BYTES};
use crate::sys::uncached::{WORTHWHILE_BYTES, copy_uncached};
use std::ops::Range;

/// Below this, a plain copy leaves the shortest gap between two calls.
pub const SIFTED_FROM_BYTES: usize = 128 << 10;
/// How much is compared at once. Its differences are held on the stack.
const BLOCK_BYTES: usize = 16 << 10;

fn apart<'a>(arena: &'a mut [u8], output: &Range<usize>, kept: &Range<usize>) -> [&'a mut [u8]; 2] {
    arena.get_disjoint_mut([output, kept].map(with_guards)).expect("buffers are apart")
}

pub fn copy(arena: &mut [u8], output: &Range<usize>, kept: &Range<usize>) {
    let [output, kept] = apart(arena, output, kept);
    if output.len() >= WORTHWHILE_BYTES { copy_uncached(output, kept) } else { kept.copy_from_slice(output) }
}

/// Like [`copy`], except that a result which is just as `expected` is not stored, and its buffer is poisoned again.
/// Says whether that was so. Storing it and reading it back would take longer than the operation did.
///
/// Each byte is read once, as by a copy: one that is wrong now and right a moment later is still kept as wrong.
pub fn sift(arena: &mut [u8], output: &Range<usize>, kept: &Range<usize>, expected: &Copies) -> bool {
    let [output, kept] = apart(arena, output, kept);
    let (end, mut differences) = (output.len() - GUARD_BYTES, [0; BLOCK_BYTES]);
    let wrong = (GUARD_BYTES..end).step_by(BLOCK_BYTES).map(|at| at..end.min(at + BLOCK_BYTES)).find(|block| {
        !expected.take_differences(block.start - GUARD_BYTES, &mut output[block.clone()], &mut differences)
    });
    if wrong.is_none() && [0, end].iter().all(|&at| output[at..at + GUARD_BYTES] == [GUARD; GUARD_BYTES]) {
        return true;
    }
    let last_read = wrong.unwrap_or(end..end);
    kept[last_read.end..].copy_from_slice(&output[last_read.end..]);
    kept[..GUARD_BYTES].copy_from_slice(&output[..GUARD_BYTES]);
    expected.fill(0, &mut kept[GUARD_BYTES..last_read.end]);
    kept[last_read].iter_mut().zip(differences).for_each(|(byte, difference)| *byte ^= difference);
    false
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::burst::check::Checker;
    use crate::case::Op;
    use crate::payload::{POISON, Pattern};
    use proptest::prelude::*;

    proptest! {
        #![proptest_config(crate::fuzz::seeded(256))]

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
