//! What ranks send. Every byte follows from the seed, the epoch, the rank and the offset.

mod pattern;
mod routing;
mod sums;
mod tokens;

pub use pattern::{MAX_BYTES, MAX_RANKS, Origin, Pattern, Stream};
pub use routing::{Routes, Routing};
pub use sums::{Sums, Term};
pub use tokens::{Expert, factor_of, gain, scale_token, write_records};

/// Fills an output before the call. It is a large number in every float type, so a sum that starts from it shows.
pub const POISON: u8 = 0xdb;
/// Fills an input once its call has returned.
pub const SPENT: u8 = 0xd5;
/// Fills the bytes on either side of an output.
pub const GUARD: u8 = 0xe7;
pub const GUARD_BYTES: usize = 64;
