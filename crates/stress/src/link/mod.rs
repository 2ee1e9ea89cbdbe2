//! The link test: two ends trade a tensor-parallel model's rows over one of the transports, and check every byte.
//!
//! The ends are equals, and either can speak for the run. Each has a thread for the [`exchanges`], and keeps a
//! [`watch`] over a second connection, which tells a peer that is busy from one that is stopped, cut off or dead.

mod exchanges;
mod gauge;
mod meeting;
mod outcome;
mod schedule;
mod watch;
mod worker;

pub use meeting::{Meeting, meet};
pub use outcome::{Ending, LinkResult, Stop};
pub use watch::Progress;

use crate::burst::Injection;
use crate::error::{Error, Result};
use crate::memory::free_memory;
use crate::transport::rdma::{Endpoint, RdmaOptions};
use hangdog_model::{LinkShape, LinkTransport, words};
use schedule::Schedule;
use std::net::IpAddr;
use std::time::Duration;

/// What one end was asked to do.
#[derive(Clone, Debug)]
pub struct Test {
    pub transport: LinkTransport,
    pub rdma: RdmaOptions,
    pub shape: LinkShape,
    /// How late one end starts each phase.
    pub skew: Duration,
    /// Further phases begin until this has passed.
    pub soak: Duration,
    /// How long no byte may move.
    pub deadline: Duration,
    /// The same while the peer answers, when an RDMA adapter may still be sending a lost packet again.
    pub blocked_deadline: Duration,
    pub injection: Option<Injection>,
}

impl Test {
    /// Whether this host can be `rank`, and hold `ends` of it. Nothing is allocated.
    pub fn check(&self, rank: usize, ends: u64) -> Result<()> {
        // Each end has the rows that it sends, and those that it receives.
        let (needed, free) = (Schedule::new(&self.shape)?.window_bytes() as u64 * 2 * ends, free_memory());
        if needed > free {
            let (needed, free) = (words::bytes(needed), words::bytes(free));
            return Err(Error::Usage(format!("this shape needs {needed}, but only {free} is free; use fewer rows")));
        }
        match self.transport {
            LinkTransport::Tcp => Ok(()),
            LinkTransport::Rdma => self.endpoint(rank, None).map(drop),
        }
    }

    /// Both ends take their host's first choice, which is likely to be on one rail, unless `--device` lists two.
    fn endpoint(&self, rank: usize, address: Option<IpAddr>) -> Result<Endpoint> {
        Endpoint::choose(&self.rdma, address, if self.rdma.device.is_some() { rank } else { 0 })
    }
}
