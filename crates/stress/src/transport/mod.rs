//! One-sided transports: a rank writes into a peer's window, then raises a flag there.
//!
//! That is how GPU collectives and RDMA work, so their races can be planted above any transport here.

pub mod connection;
pub mod frame;
pub mod line;
pub mod listener;
mod pumped;
pub mod rdma;
pub mod shm;
pub mod spin;
pub mod tcp;
pub mod token;

use crate::error::Result;
use std::time::Duration;

/// Each rank holds one of each for every peer, and only that peer sets it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Flag {
    /// Bytes that the peer has put into its ring here.
    Written,
    /// Bytes that the peer has taken out of our ring there.
    Consumed,
    /// The peer's latest dispatch, and how many rows of it are for us.
    Announced,
    /// The peer's latest dispatch whose rows are all here.
    Landed,
    /// The peer's latest finished combine.
    Combined,
}

pub const FLAGS_PER_PEER: usize = Flag::Combined as usize + 1;

pub trait Transport {
    /// Writes `bytes` into `peer`'s window, then sets the flag, if any. Puts to one peer land in order.
    /// `peer` may be this rank.
    fn put(&mut self, peer: usize, offset: usize, bytes: &[u8], flag: Option<(Flag, u64)>) -> Result<()>;

    /// Everything that `peer` put before it set this value can be read.
    fn flag(&self, peer: usize, flag: Flag) -> u64;

    /// Lends part of this rank's own window.
    fn read<R>(&self, offset: usize, bytes: usize, reader: impl FnOnce(&[u8]) -> R) -> R;

    /// Returns once `ready`, which may only look at flags, holds. Spins briefly, then sleeps.
    fn wait(&mut self, ready: impl Fn(&Self) -> bool) -> Result<()>;

    /// Lets `length` pass while peers' puts go on landing. With zero, it lands those that have arrived.
    fn idle(&mut self, length: Duration) -> Result<()>;

    /// Puts from `source` may from now on be read after they return, so it must not change until the peer has them.
    fn pin(&mut self, _source: &[u8]) -> Result<()> {
        Ok(())
    }

    /// What it runs on, where there is a choice.
    fn hardware(&self) -> String {
        String::new()
    }

    fn signal(&mut self, peer: usize, flag: Flag, value: u64) -> Result<()> {
        self.put(peer, 0, &[], Some((flag, value)))
    }
}
