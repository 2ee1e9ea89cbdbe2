//! Tokens, and the stand-in for the experts between dispatch and combine.
//!
//! A token is plain pattern, so a dispatched row names its own source. An expert reads from each element a sign
//! and a power of four, and multiplies by a small factor, so the combined rows are exact.

use super::{Routes, Stream};
use crate::case::{Contract, Moe};
use crate::element::{element_size, zip_elements};
use crate::sys::vector::vectorised;

pub fn write_records(moe: &Moe, stream: Stream, routes: &Routes, records: &mut [u8]) {
    stream.fill(0, records);
    for (record, choices) in records.chunks_mut(moe.record_bytes()).zip(routes.iter()) {
        let (ids, weights) = record[moe.ids().start..].as_chunks_mut().0.split_at_mut(moe.top_k);
        for ((id, weight), choice) in ids.iter_mut().zip(weights).zip(choices) {
            (*id, *weight) = (choice.0.to_le_bytes(), choice.1.to_le_bytes());
        }
    }
}

/// What an expert multiplies by. It differs between neighbours, so that work done by the wrong one shows.
pub fn gain(moe: &Moe, expert: i32) -> f32 {
    moe.owner(expert).map_or(0.0, |owner| (1 + (expert as usize % moe.experts_per_rank + owner) % 2) as f32)
}

/// The factor that `choices` add to a token's combined row.
pub fn factor_of(moe: &Moe, choices: impl Iterator<Item = (i32, f32)>) -> f32 {
    choices.map(|(expert, weight)| gain(moe, expert) * weight).sum()
}

/// Writes the row, in the combine's type, that `token` becomes at `factor`.
pub fn scale_token(moe: &Moe, token: &[u8], factor: f32, row: &mut [u8]) {
    // The top byte's sign and two lowest bits land on a float's sign and the second and third of its exponent.
    const KEPT: u32 = 0x8300_0000;
    if factor == 0.0 {
        return row.fill(0);
    }
    let bits = factor.to_bits();
    vectorised(
        #[inline(always)]
        || match element_size(moe.dtype) {
            1 => {
                for (out, &element) in row.as_chunks_mut().0.iter_mut().zip(token) {
                    *out = ((bits.wrapping_add(u32::from(element) << 24 & KEPT) >> 16) as u16).to_le_bytes();
                }
            }
            2 => zip_elements(moe.dtype, row, token, |_, element| (bits >> 16).wrapping_add(element & KEPT >> 16)),
            _ => zip_elements(moe.dtype, row, token, |_, element| bits.wrapping_add(element & KEPT)),
        },
    );
}

/// One rank's experts, at work on the rows that its dispatch returned.
#[derive(Clone, Copy)]
pub struct Expert<'a> {
    pub moe: &'a Moe,
    pub rank: usize,
    pub records: &'a [u8],
}

impl Expert<'_> {
    /// Writes the output for the `index`th row received. Whatever the row holds is taken as it is.
    pub fn output(&self, index: usize, row: &mut [u8]) {
        let moe = self.moe;
        let Some(record) = self.records.chunks_exact(moe.record_bytes()).nth(index) else { return row.fill(0) };
        let mut choices = moe.choices(record);
        let factor = match moe.contract {
            Contract::PerRank => factor_of(moe, choices.filter(|&(expert, _)| moe.owner(expert) == Some(self.rank))),
            Contract::PerExpert => choices.next().map_or(0.0, |(expert, _)| gain(moe, expert)),
        };
        scale_token(moe, &record[..moe.token_bytes()], factor, row);
    }
}
