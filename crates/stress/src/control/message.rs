//! What passes between a rank and the coordinator. Both are the same version, so none of it is a promise.

use super::tally::Histogram;
use crate::burst::Settings;
use crate::case::Case;
use crate::error::{Error, Result};
use crate::process::Identity;
use crate::pulse::Position;
use hangdog_model::{Exit, Frame, Mismatch, words};
use serde::{Deserialize, Serialize};
use std::time::Duration;

/// Both ends speak at least this often.
pub const HEARTBEAT: Duration = Duration::from_millis(200);
pub const LONGEST_LAP: Duration = HEARTBEAT.saturating_mul(3);
pub const VERSION: &str = env!("CARGO_PKG_VERSION");

/// Of all ranks together. Escaped, it still fits one message.
const MAX_SHARED_BYTES: usize = 64 << 20;

pub fn check_shared(bytes: usize) -> Result<()> {
    if bytes <= MAX_SHARED_BYTES {
        return Ok(());
    }
    let [bytes, limit] = [bytes, MAX_SHARED_BYTES].map(|bytes| words::bytes(bytes as u64));
    Err(Error::Usage(format!("context.share was given {bytes} at once; it takes {limit} from all ranks together")))
}

#[derive(Debug, Serialize, Deserialize)]
pub enum Greeting {
    Hello(Hello),
    /// From the parent of a rank that a launcher started.
    Ended(Identity, Exit),
}

#[derive(Debug, Serialize, Deserialize)]
pub struct Hello {
    pub version: String,
    pub backend: String,
    pub ranks: usize,
    pub identity: Identity,
    pub free_memory: u64,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Setup {
    pub settings: Settings,
    pub cases: Vec<Case>,
    pub secret: u64,
    pub coordinator: Identity,
    /// The address by which other hosts know the coordinator's, if there are any.
    pub outward: Option<std::net::IpAddr>,
    pub arena_bytes: usize,
    pub local_rank: usize,
    pub local_ranks: usize,
}

/// Bursts to run before reporting.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Order {
    /// Indices of the cases to draw from.
    pub cases: Vec<usize>,
    pub first_burst: u64,
    pub bursts: u64,
    pub rounds: u32,
}

#[derive(Debug, Serialize, Deserialize)]
pub enum ToRank {
    Setup(Box<Setup>),
    Shared(Vec<String>),
    Run(Order),
    ShutDown,
    Heartbeat,
    /// The coordinator is about to take stacks, and says nothing meanwhile.
    Examining,
    /// The run is over, and this is its exit code.
    Dismiss(u8),
}

#[derive(Debug, Serialize, Deserialize)]
pub enum Report {
    Heartbeat(Position),
    Share(String),
    Ready(Ready),
    /// Sent at once, since wrong data may go on to hang the order.
    Wrong(Box<Mismatch>),
    Done(Done),
    ShutDown,
    Failed(Failure),
}

#[derive(Debug, Serialize, Deserialize)]
pub struct Ready {
    pub library: String,
    /// For each case, why it cannot be run.
    pub lacks: Vec<Option<String>>,
}

#[derive(Debug, Default, Serialize, Deserialize)]
pub struct Done {
    pub rounds: u64,
    pub shortest_burst: u32,
    pub wrong_epochs: Vec<u64>,
    pub undisturbed: Histogram,
    pub disturbed: Histogram,
    /// Time outside the calls, jitter excepted: what the others had to wait for.
    pub own_time: Duration,
}

#[derive(Debug, Serialize, Deserialize)]
pub enum Failure {
    Usage(String),
    Internal(String),
    Library(Position, String, Vec<Frame>),
    /// The process that ran the library is gone.
    Ended(Option<Position>, Exit),
    PeerLost(Position, String),
}
