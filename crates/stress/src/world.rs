//! What a rank knows of its peers, which back ends and transports both need.

use crate::case::Case;
use crate::error::Result;
use crate::pulse::Pulse;
use std::net::IpAddr;
use std::sync::Arc;

pub const MAX_EMBEDDED_RANKS: usize = 64;

/// Gathers a text from every rank through the coordinator, and so is a barrier.
pub(crate) type Exchange<'a> = &'a dyn Fn(String) -> Result<Vec<String>>;

/// What a back end is given to find its peers.
pub(crate) struct World<'a> {
    pub rank: usize,
    pub ranks: usize,
    /// How many are on this host.
    pub local_ranks: usize,
    pub local_rank: usize,
    /// Known only to this run's ranks.
    pub secret: u64,
    /// What to listen on: loopback, unless the coordinator is elsewhere.
    pub address: IpAddr,
    pub cases: &'a [Case],
    /// Where a child can map the buffers, if the back end has one.
    pub arena_path: Option<String>,
    pub pulse: Arc<Pulse>,
    pub exchange: Exchange<'a>,
}

impl World<'_> {
    /// Every rank's `text`, gathered by the coordinator and so not through the thing under test.
    pub fn share(&self, text: String) -> Result<Vec<String>> {
        (self.exchange)(text)
    }
}
