//! Writes that go past the cache. For results that are kept and not read again until the burst is over, they take
//! half the time, and leave the cache to the buffers that are in use.

/// Below this, a burst's results may well fit the cache.
pub const WORTHWHILE_BYTES: usize = 256 << 10;
const LINE_VECTORS: usize = 4;

/// Copies `source` to `target`, which is as long.
pub fn copy_uncached(source: &[u8], target: &mut [u8]) {
    assert_eq!(source.len(), target.len());
    write_uncached::<LINE_VECTORS>(target, |at, part| part.copy_from_slice(&source[at..at + part.len()]));
}

pub fn fill_uncached(target: &mut [u8], byte: u8) {
    write_uncached::<LINE_VECTORS>(target, |_, part| part.fill(byte));
}

/// For a `make` that costs too much to be called for every cache line.
pub fn generate_uncached(target: &mut [u8], make: impl Fn(usize, &mut [u8])) {
    write_uncached::<{ 16 * LINE_VECTORS }>(target, make);
}

/// `make` gives the bytes for a part of `target`, by its offset, `VECTORS` times 16 at once.
#[inline(always)]
fn write_uncached<const VECTORS: usize>(target: &mut [u8], make: impl Fn(usize, &mut [u8])) {
    #[cfg(target_arch = "x86_64")]
    {
        use std::arch::x86_64::{__m128i, _mm_loadu_si128, _mm_sfence, _mm_stream_si128};
        // SAFETY: any bytes are a valid vector.
        let (head, lines, tail) = unsafe { target.align_to_mut::<[__m128i; VECTORS]>() };
        make(0, head);
        make(head.len() + size_of_val(lines), tail);
        let mut bytes = [[0; 16]; VECTORS];
        for (line, at) in lines.iter_mut().zip((head.len()..).step_by(16 * VECTORS)) {
            make(at, bytes.as_flattened_mut());
            for (vector, from) in line.iter_mut().zip(&bytes) {
                // SAFETY: SSE2 is part of x86-64; `vector` is aligned, and is not touched again before the fence.
                unsafe { _mm_stream_si128(vector, _mm_loadu_si128(from.as_ptr().cast())) };
            }
        }
        // SAFETY: SSE is part of x86-64.
        unsafe { _mm_sfence() };
    }
    #[cfg(not(target_arch = "x86_64"))]
    make(0, target);
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_byte_arrives_at_any_alignment() {
        let source = Vec::from_iter((0..WORTHWHILE_BYTES + 64).map(|at| (at % 251) as u8));
        for (from, to, length) in [(0, 0, WORTHWHILE_BYTES), (3, 9, WORTHWHILE_BYTES + 21), (1, 2, 5)] {
            let mut target = vec![255; source.len()];
            copy_uncached(&source[from..from + length], &mut target[to..to + length]);
            assert!(target[to..to + length] == source[from..from + length] && target[to + length] == 255);
            fill_uncached(&mut target[to..to + length], 7);
            assert!(target[to..to + length].iter().all(|&byte| byte == 7) && target[to + length] == 255);
        }
    }
}
