//! Bytes that look random, and of which any eight say where they came from.
//!
//! A word is a reversible scramble of its epoch, rank and position, so naming the source of wrong data needs no search.

use crate::random::Random;
use crate::sys::vector::vectorised;

const WORD_BITS: u32 = 29;
const RANK_BITS: u32 = 12;
const EPOCH_BITS: u32 = 64 - WORD_BITS - RANK_BITS;

/// The most that one rank can contribute to one operation.
pub const MAX_BYTES: u64 = 8 << WORD_BITS;
/// One more stream than this exists; it holds what all ranks' addends share.
pub const MAX_RANKS: usize = (1 << RANK_BITS) - 1;

const STEP: u64 = 0x9e37_79b9_7f4a_7c15;
/// Even, so that adding a multiple of the low half multiplies that half by an odd number.
const SPREAD: u64 = 0x85eb_ca6a;
/// A check reads this many places in turn, so many words at a time.
const PLACES: usize = 4;
const BLOCK_WORDS: usize = 64;
/// This many words' differences fit in registers.
const HELD_WORDS: usize = 16;

const fn inverse(odd: u64) -> u64 {
    let mut inverse = odd;
    while odd.wrapping_mul(inverse) != 1 {
        inverse = inverse.wrapping_mul(2u64.wrapping_sub(odd.wrapping_mul(inverse)));
    }
    inverse
}

/// Multiplies only 32 by 32 bits, which AVX2 and NEON both have.
#[inline(always)]
fn scramble(state: u64) -> u64 {
    let folded = state ^ (state >> 32);
    let spread = folded.wrapping_add((folded & 0xffff_ffff).wrapping_mul(SPREAD));
    spread ^ (spread >> 32)
}

fn unscramble(word: u64) -> u64 {
    let spread = word ^ (word >> 32);
    let low = spread.wrapping_mul(const { inverse(SPREAD + 1) }) & 0xffff_ffff;
    let folded = spread.wrapping_sub(low * SPREAD);
    folded ^ (folded >> 32)
}

/// All the payloads of one seed.
#[derive(Clone, Copy, Debug)]
pub struct Pattern {
    key: u64,
}

/// Where a byte stood in a rank's input.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Origin {
    pub epoch: u64,
    pub rank: usize,
    pub offset: usize,
}

impl Pattern {
    pub fn new(seed: u64) -> Self {
        Self { key: Random::new(seed).word() }
    }

    pub fn stream(self, epoch: u64, rank: usize) -> Stream {
        let identity = epoch << (WORD_BITS + RANK_BITS) | (rank as u64) << WORD_BITS;
        Stream { start: identity.wrapping_add(self.key).wrapping_mul(STEP) }
    }

    /// The origin that `word` would have if it were one of ours. Epochs wrap; the one nearest `near_epoch` is taken.
    pub fn origin(self, word: [u8; 8], near_epoch: u64) -> Origin {
        let state = unscramble(u64::from_le_bytes(word));
        let identity = state.wrapping_mul(const { inverse(STEP) }).wrapping_sub(self.key);
        let shift = 64 - EPOCH_BITS;
        let distance = ((identity >> shift).wrapping_sub(near_epoch) << shift) as i64 >> shift;
        Origin {
            epoch: near_epoch.wrapping_add_signed(distance),
            rank: (identity >> WORD_BITS) as usize & MAX_RANKS,
            offset: (identity as usize & ((1 << WORD_BITS) - 1)) * 8,
        }
    }
}

/// One rank's bytes for one epoch.
#[derive(Clone, Copy, Debug)]
pub struct Stream {
    start: u64,
}

impl Stream {
    #[inline(always)]
    fn state(self, word: usize) -> u64 {
        self.start.wrapping_add(STEP.wrapping_mul(word as u64))
    }

    #[inline(always)]
    pub(super) fn word(self, word: usize) -> u64 {
        scramble(self.state(word))
    }

    /// Visits each of `words` with the stream's value for it, counting from `first_word`.
    #[inline(always)]
    pub(super) fn zip(self, first_word: usize, words: &mut [[u8; 8]], visit: impl Fn(&mut [u8; 8], u64)) {
        let mut state = self.state(first_word);
        for word in words {
            visit(word, scramble(state));
            state = state.wrapping_add(STEP);
        }
    }

    pub fn byte(self, offset: usize) -> u8 {
        self.word(offset / 8).to_le_bytes()[offset % 8]
    }

    /// Writes the stream, from `offset` on, into `target`.
    pub fn fill(self, offset: usize, target: &mut [u8]) {
        let (head, rest) = target.split_at_mut((offset.wrapping_neg() % 8).min(target.len()));
        let (words, tail) = rest.as_chunks_mut();
        let tail_offset = offset + head.len() + words.len() * 8;
        vectorised(
            #[inline(always)]
            || self.zip(offset.div_ceil(8), words, |word, value| *word = value.to_le_bytes()),
        );
        for (start, edge) in [(offset, head), (tail_offset, tail)] {
            edge.iter_mut().zip(start..).for_each(|(byte, offset)| *byte = self.byte(offset));
        }
    }

    /// The first place in `found` that differs from the stream, which is read from `offset` on.
    pub fn first_difference(self, offset: usize, found: &[u8]) -> Option<usize> {
        let differs = |&at: &usize| found[at] != self.byte(offset + at);
        let head = (offset.wrapping_neg() % 8).min(found.len());
        let equal = vectorised(
            #[inline(always)]
            || self.equal_prefix(offset.div_ceil(8), found[head..].as_chunks().0),
        );
        (0..head).find(differs).or_else(|| (head + equal * 8..found.len()).find(differs))
    }

    /// In one pass over `found`: stores each byte's exclusive or with the stream, which is read from `offset` on, and
    /// overwrites it with `filler`. Says whether all were equal. `differences` starts as zeros, which are not all stored.
    pub fn take_differences(self, offset: usize, found: &mut [u8], differences: &mut [u8], filler: u8) -> bool {
        let head = (offset.wrapping_neg() % 8).min(found.len());
        let (words, slots) = (found[head..].as_chunks_mut::<8>().0, differences[head..].as_chunks_mut::<8>().0);
        // Hidden from the compiler, which would make a second pass of it.
        let (tail, fillers) = (head + 8 * words.len(), std::hint::black_box(u64::from_ne_bytes([filler; 8])));
        let mut any = vectorised(
            #[inline(always)]
            || self.take_words(offset.div_ceil(8), words, slots, fillers),
        );
        for at in (0..head).chain(tail..found.len()) {
            differences[at] = std::mem::replace(&mut found[at], filler) ^ self.byte(offset + at);
            any |= u64::from(differences[at]);
        }
        any == 0
    }

    #[inline(always)]
    fn take_words(self, first_word: usize, words: &mut [[u8; 8]], differences: &mut [[u8; 8]], filler: u64) -> u64 {
        let (groups, rest) = words.as_chunks_mut::<HELD_WORDS>();
        let (grouped, mut any) = (groups.len() * HELD_WORDS, 0);
        let mut states: [u64; HELD_WORDS] = std::array::from_fn(|index| self.state(first_word + index));
        for (group, slots) in groups.iter_mut().zip(differences.as_chunks_mut::<HELD_WORDS>().0) {
            let mut held = [0; HELD_WORDS];
            for index in 0..HELD_WORDS {
                held[index] = u64::from_le_bytes(group[index]) ^ scramble(states[index]);
                group[index] = filler.to_le_bytes();
                states[index] = states[index].wrapping_add(STEP.wrapping_mul(HELD_WORDS as u64));
            }
            if held.iter().fold(0, |any, difference| any | difference) != 0 {
                (*slots, any) = (held.map(u64::to_le_bytes), 1);
            }
        }
        let mut state = self.state(first_word + grouped);
        for (word, slot) in rest.iter_mut().zip(&mut differences[grouped..]) {
            let difference = u64::from_le_bytes(*word) ^ scramble(state);
            (*word, *slot) = (filler.to_le_bytes(), difference.to_le_bytes());
            any |= difference;
            state = state.wrapping_add(STEP);
        }
        any
    }

    /// How many words are surely equal: all of them, or those before the first block with a difference.
    #[inline(always)]
    fn equal_prefix(self, first_word: usize, words: &[[u8; 8]]) -> usize {
        // Memory serves one core faster from several places at once than from one.
        let part = words.len() / (PLACES * BLOCK_WORDS) * BLOCK_WORDS;
        let mut equal = self.equals(first_word + PLACES * part, &words[PLACES * part..]);
        for start in (0..part).step_by(BLOCK_WORDS) {
            for start in (0..PLACES).map(|place| place * part + start) {
                equal &= self.equals(first_word + start, &words[start..start + BLOCK_WORDS]);
            }
        }
        if equal {
            return words.len();
        }
        let blocks = words.chunks(BLOCK_WORDS).zip((first_word..).step_by(BLOCK_WORDS));
        blocks.take_while(|&(block, first_word)| self.equals(first_word, block)).map(|(block, _)| block.len()).sum()
    }

    #[inline(always)]
    fn equals(self, first_word: usize, words: &[[u8; 8]]) -> bool {
        let (mut state, mut differences) = (self.state(first_word), 0);
        for word in words {
            differences |= u64::from_le_bytes(*word) ^ scramble(state);
            state = state.wrapping_add(STEP);
        }
        differences == 0
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use proptest::prelude::*;

    proptest! {
        #![proptest_config(crate::fuzz::seeded(256))]

        #[test]
        fn any_word_names_its_origin(
            seed: u64, epoch in 0..1u64 << 40, age in 0..1u64 << 21, rank in 0..MAX_RANKS, word in 0..1usize << WORD_BITS,
        ) {
            let pattern = Pattern::new(seed);
            let mut bytes = [0; 8];
            pattern.stream(epoch, rank).fill(word * 8, &mut bytes);
            prop_assert_eq!(pattern.origin(bytes, epoch + age), Origin { epoch, rank, offset: word * 8 });
        }

        #[test]
        fn one_flipped_bit_is_found_at_any_alignment(
            seed: u64, offset in 0..100usize, length in 1..9000usize, place: prop::sample::Index, bit in 0..8u8,
        ) {
            let stream = Pattern::new(seed).stream(3, 1);
            let mut bytes = vec![0; length];
            stream.fill(offset, &mut bytes);
            prop_assert!(bytes.iter().zip(offset..).all(|(&byte, at)| byte == stream.byte(at)));
            prop_assert_eq!(stream.first_difference(offset, &bytes), None);
            let at = place.index(length);
            bytes[at] ^= 1u8 << bit;
            prop_assert_eq!(stream.first_difference(offset, &bytes), Some(at));
        }
    }

    #[test]
    fn every_byte_of_a_word_changes_with_epoch_rank_and_offset() {
        let pattern = Pattern::new(7);
        for lane in 0..8 {
            let byte = |epoch, rank, word: usize| pattern.stream(epoch, rank).byte(word * 8 + lane);
            let repeats = |of: &dyn Fn(usize) -> u8| (0..4000).filter(|&n| of(n) == of(n + 1)).count();
            for count in [repeats(&|n| byte(n as u64, 0, 0)), repeats(&|n| byte(1, n, 0)), repeats(&|n| byte(1, 0, n))]
            {
                assert!(count < 50, "byte {lane} repeats {count} times where 16 are expected");
            }
        }
    }
}
