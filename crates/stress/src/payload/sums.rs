//! Addends whose sum is exact in any order and at any precision from the element type's own upwards.
//!
//! All ranks' addends for an element share a sign and a power of two, and differ in a whole number that is
//! small enough for the total to fit the significand. Every partial sum is then representable.

use super::pattern::{MAX_RANKS, Pattern};
use crate::element::{Encoding, element_size, encoding, zip_elements, zip_words};
use crate::sys::vector::vectorised;
use hangdog_model::Dtype;

const BLOCK_WORDS: usize = 256;

/// One rank's contribution in one epoch.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Term {
    pub epoch: u64,
    pub rank: usize,
}

#[derive(Clone, Copy, Debug)]
pub struct Sums {
    pattern: Pattern,
    dtype: Dtype,
    ranks: usize,
    /// How many ranks add to any one element. Narrow types have no room for all, so ranks take turns.
    contributors: usize,
    /// Each addend is 1 plus this many random bits.
    random_bits: u32,
}

impl Sums {
    pub fn new(pattern: Pattern, dtype: Dtype, ranks: usize) -> Self {
        let total_bits = match encoding(dtype) {
            Encoding::Float(format) => format.mantissa_bits + 1,
            Encoding::Double => 53,
            // No overflow, which some libraries wrap and others saturate.
            _ => element_size(dtype) as u32 * 8 - 2,
        };
        let contributors = ranks.min(1 << (total_bits - 1));
        let random_bits = total_bits - contributors.next_power_of_two().ilog2();
        Self { pattern, dtype, ranks, contributors, random_bits }
    }

    /// The terms of the right answer.
    pub fn total(self, epoch: u64) -> impl Iterator<Item = Term> + Clone {
        (0..self.ranks).map(move |rank| Term { epoch, rank })
    }

    /// Roughly how many bits of `bytes` of a sum could not be guessed.
    pub fn evidence_bits(self, bytes: usize) -> usize {
        bytes / element_size(self.dtype) * self.random_bits as usize
    }

    /// Writes the sum of `terms`, from `offset` on, into `target`.
    pub fn fill(self, terms: impl Iterator<Item = Term> + Clone, offset: usize, target: &mut [u8]) {
        self.find_in_blocks(terms, offset, target.len(), |at, block| {
            target[at..at + block.len()].copy_from_slice(block);
            None
        });
    }

    /// The first place in `found` that differs from the sum of `terms`, which is read from `offset` on.
    pub fn first_difference(
        self,
        terms: impl Iterator<Item = Term> + Clone,
        offset: usize,
        found: &[u8],
    ) -> Option<usize> {
        self.find_in_blocks(terms, offset, found.len(), |at, block| {
            let found = &found[at..at + block.len()];
            if found == block { None } else { found.iter().zip(block).position(|(a, b)| a != b).map(|n| at + n) }
        })
    }

    fn find_in_blocks(
        self,
        terms: impl Iterator<Item = Term> + Clone,
        offset: usize,
        bytes: usize,
        mut visit: impl FnMut(usize, &[u8]) -> Option<usize>,
    ) -> Option<usize> {
        let (mut block, mut shared) = ([[0; 8]; BLOCK_WORDS], [[0; 8]; BLOCK_WORDS]);
        let mut at = 0;
        while at < bytes {
            let (first_word, skip) = ((offset + at) / 8, (offset + at) % 8);
            let length = (bytes - at).min(BLOCK_WORDS * 8 - skip);
            let words = (skip + length).div_ceil(8);
            let (block, shared) = (&mut block[..words], shared[..words].as_flattened_mut());
            block.fill([0; 8]);
            terms.clone().for_each(|term| self.add_term(term, first_word, block));
            // Not by epoch, so that a sum over mixed epochs is exact too and can be recognised.
            self.pattern.stream(0, MAX_RANKS).fill(first_word * 8, shared);
            self.encode(block.as_flattened_mut(), shared);
            if let Some(found) = visit(at, &block.as_flattened()[skip..skip + length]) {
                return Some(found);
            }
            at += length;
        }
        None
    }

    /// Adds whole numbers, several to a word: none outgrows its lane.
    fn add_term(self, term: Term, first_word: usize, block: &mut [[u8; 8]]) {
        let ones = u64::MAX / (u64::MAX >> (64 - 8 * element_size(self.dtype)));
        let mask = ones * ((1 << self.random_bits) - 1);
        let add = |word: &mut [u8; 8], random: u64| {
            *word = u64::from_le_bytes(*word).wrapping_add(random & mask).wrapping_add(ones).to_le_bytes();
        };
        let stream = self.pattern.stream(term.epoch, term.rank);
        if self.contributors == self.ranks {
            return vectorised(
                #[inline(always)]
                || stream.zip(first_word, block, add),
            );
        }
        let mut turn = (term.rank + first_word + term.epoch as usize % self.ranks) % self.ranks;
        for (index, word) in block.iter_mut().enumerate() {
            if turn < self.contributors {
                add(word, stream.word(first_word + index));
            }
            turn = if turn + 1 == self.ranks { 0 } else { turn + 1 };
        }
    }

    /// Turns whole numbers into elements, with the sign and the power of two that `shared` gives.
    fn encode(self, numbers: &mut [u8], shared: &[u8]) {
        let dtype = self.dtype;
        vectorised(
            #[inline(always)]
            || match encoding(dtype) {
                Encoding::Float(format) => {
                    let mantissa_bits = format.mantissa_bits;
                    let rebias = (127 - format.bias) << mantissa_bits;
                    let sign_and_power = 1 << (format.bits - 1) | 3 << mantissa_bits;
                    zip_elements(dtype, numbers, shared, |number, shared| {
                        let bits = ((number as i32 as f32).to_bits() >> (23 - mantissa_bits)).wrapping_sub(rebias);
                        if number == 0 { 0 } else { bits.wrapping_add(shared & sign_and_power) }
                    });
                }
                Encoding::Double => zip_words(numbers, shared, |number, shared| {
                    (number as i64 as f64).to_bits().wrapping_add(shared & (1 << 63 | 3 << 52))
                }),
                Encoding::Integer { .. } if dtype == Dtype::I64 => {
                    zip_words(
                        numbers,
                        shared,
                        |number, shared| if shared & 1 == 0 { number } else { number.wrapping_neg() },
                    );
                }
                Encoding::Integer { signed: true } => {
                    zip_elements(
                        dtype,
                        numbers,
                        shared,
                        |number, shared| {
                            if shared & 1 == 0 { number } else { number.wrapping_neg() }
                        },
                    )
                }
                Encoding::Integer { signed: false } | Encoding::Opaque => {}
            },
        );
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::element::add_weighted;
    use crate::random::Random;
    use proptest::prelude::*;
    use std::iter::once;

    fn summable() -> impl Strategy<Value = Dtype> {
        prop::sample::select(Dtype::ALL).prop_filter("opaque", |&dtype| dtype != Dtype::Bfp8)
    }

    fn addends(sums: Sums, bytes: usize) -> Vec<Vec<u8>> {
        let addend = |term| {
            let mut addend = vec![0; bytes];
            sums.fill(once(term), 0, &mut addend);
            addend
        };
        sums.total(9).map(addend).collect()
    }

    /// Reads an element from the format's definition, sharing no code with the generator or the adder.
    fn value(dtype: Dtype, element: &[u8]) -> i128 {
        let bits = element.iter().rev().fold(0i128, |bits, &byte| bits << 8 | i128::from(byte));
        let width = element.len() as u32 * 8;
        let negative = bits >> (width - 1) == 1;
        let (mantissa_bits, bias, largest) = match dtype {
            Dtype::F64 => (52, 1023, i128::MAX),
            Dtype::F32 => (23, 127, i128::MAX),
            Dtype::Bf16 => (7, 127, i128::MAX),
            Dtype::F16 => (10, 15, 65504),
            Dtype::E4m3fn => (3, 7, 448),
            Dtype::E4m3fnuz => (3, 8, 240),
            Dtype::E5m2 => (2, 15, 57344),
            Dtype::U8 => return bits,
            _ => return if negative { bits - (1 << width) } else { bits },
        };
        if bits == 0 {
            return 0;
        }
        let exponent = ((bits % (1 << (width - 1))) >> mantissa_bits) - bias;
        let scaled = (bits % (1 << mantissa_bits) + (1 << mantissa_bits)) << exponent;
        assert!(scaled % (1 << mantissa_bits) == 0 && scaled >> mantissa_bits <= largest);
        (scaled >> mantissa_bits) * if negative { -1 } else { 1 }
    }

    proptest! {
        #![proptest_config(crate::fuzz::seeded(256))]

        #[test]
        fn the_total_is_the_true_sum(seed: u64, dtype in summable(), ranks in 1..70usize) {
            let sums = Sums::new(Pattern::new(seed), dtype, ranks);
            let (addends, mut total) = (addends(sums, 256), [0; 256]);
            sums.fill(sums.total(9), 0, &mut total);
            let size = element_size(dtype);
            for at in (0..256).step_by(size) {
                let sum: i128 = addends.iter().map(|addend| value(dtype, &addend[at..at + size])).sum();
                prop_assert_eq!(sum, value(dtype, &total[at..at + size]));
            }
        }

        #[test]
        fn any_reduction_tree_gives_the_total(seed: u64, dtype in summable(), ranks in 1..70usize, skip in 0..9usize) {
            let sums = Sums::new(Pattern::new(seed), dtype, ranks);
            let (mut partial, mut random) = (addends(sums, 4400), Random::new(seed));
            while partial.len() > 1 {
                let addend = partial.swap_remove(random.below(partial.len()));
                let into = random.below(partial.len());
                add_weighted(dtype, &mut partial[into], &addend, 1.0);
            }
            let offset = skip * element_size(dtype);
            prop_assert_eq!(sums.first_difference(sums.total(9), offset, &partial[0][offset..]), None);
        }

        #[test]
        fn leaving_out_any_rank_shows(seed: u64, dtype in summable(), ranks in 2..65usize, absent in 0..64usize) {
            let sums = Sums::new(Pattern::new(seed), dtype, ranks);
            let mut partial = [0; 512];
            sums.fill(sums.total(9).filter(|term| term.rank != absent % ranks), 0, &mut partial);
            prop_assert!(sums.first_difference(sums.total(9), 0, &partial).is_some());
        }
    }
}
