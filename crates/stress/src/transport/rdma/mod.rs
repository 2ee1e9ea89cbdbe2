//! The RDMA transport: a reliable-connected queue pair for each pair of ranks.
//!
//! A put is RDMA writes into the peer's window. Its flag follows as a message, whose completion at the peer promises
//! that the writes before it have landed; watching the memory would promise no such order.

mod choice;
mod endpoint;
mod setup;
mod tuning;

pub use endpoint::{Endpoint, RdmaOptions};
pub use setup::rdma_status;
pub use tuning::{MAX_SERVICE_LEVEL, Tuning};

use super::connection::readable;
use super::pumped::Pumped;
use super::spin::Spin;
use super::{FLAGS_PER_PEER, Flag, Transport};
use crate::error::{Doing, Error, Result};
use crate::sys::mapping::Mapping;
use crate::sys::verbs::abi::{IBV_WC_RETRY_EXC_ERR, IBV_WC_SUCCESS, ibv_wc};
use crate::sys::verbs::{Queues, Span, Write};
use hangdog_model::words;
use setup::refusal;
use std::collections::{BTreeSet, VecDeque};
use std::ops::Range;
use std::time::Duration;

/// How many posts to one peer may be unfinished, and how many of its messages are awaited.
const DEPTH: usize = 64;
/// A flag's index and its value.
const NOTE_BYTES: usize = 16;
/// For the bytes of puts, which the caller may overwrite at once. Shared out among the peers.
const STAGING_BYTES: usize = 2 << 20;
/// Marks the id of a receive. The rest of any id is a slot: the lane times [`DEPTH`], plus the place within it.
const RECEIVE: u64 = 1 << 63;

/// The traffic with one peer.
struct Lane {
    rank: usize,
    window: u64,
    window_key: u32,
    posts: usize,
    /// Bytes ever put into its staging ring, and those of them that are done with.
    staged: usize,
    released: usize,
    /// For each unfinished post, what `released` becomes once it is.
    unfinished: VecDeque<usize>,
}

pub struct Rdma {
    queues: Queues,
    endpoint: Endpoint,
    /// Of all ranks.
    port_names: BTreeSet<String>,
    rank: usize,
    /// Every rank but this one, in order.
    lanes: Vec<Lane>,
    flags: Vec<[u64; FLAGS_PER_PEER]>,
    window: Mapping,
    /// The staging rings, then the notes to send, then those to receive.
    private: Mapping,
    private_key: u32,
    /// Addresses that are sent from where they lie, and their key.
    pinned: (Range<u64>, u32),
    spin: Spin,
}

impl Rdma {
    fn private_span(&self, offset: usize, bytes: usize) -> Span {
        Span { addr: self.private.address() + offset as u64, length: bytes as u32, lkey: self.private_key }
    }

    fn received_note(&self, slot: usize) -> usize {
        STAGING_BYTES + (self.lanes.len() * DEPTH + slot) * NOTE_BYTES
    }

    fn await_note(&self, slot: usize) -> Result<()> {
        let target = self.private_span(self.received_note(slot), NOTE_BYTES);
        self.queues.post_receive(slot / DEPTH, RECEIVE | slot as u64, target).doing("post an RDMA receive")
    }

    /// Acts on the completions that there are, and says whether there were any.
    fn take_in(&mut self) -> Result<bool> {
        let mut room = [ibv_wc::default(); 16];
        let completions = self.queues.poll(&mut room).map_err(|cause| Error::Failed(cause.to_string()))?;
        for &ibv_wc { wr_id, status, byte_len, .. } in completions {
            let slot = (wr_id & !RECEIVE) as usize;
            let lane = &mut self.lanes[slot / DEPTH];
            let peer = lane.rank;
            match status {
                IBV_WC_SUCCESS if wr_id & RECEIVE == 0 => lane.released = lane.unfinished.pop_front().unwrap_or(0),
                IBV_WC_SUCCESS => {
                    let note = |bytes: &[u8]| [0, 1].map(|word| u64::from_le_bytes(bytes.as_chunks().0[word]));
                    let [flag, value] = self.private.read(self.received_note(slot), NOTE_BYTES, note);
                    let flag = self.flags[peer].get_mut(flag as usize).filter(|_| byte_len as usize == NOTE_BYTES);
                    *flag.ok_or_else(|| Error::Failed(format!("a message from rank {peer} is malformed")))? = value;
                    self.await_note(slot)?;
                }
                IBV_WC_RETRY_EXC_ERR => return Err(Error::PeerLost(peer)),
                _ => {
                    let status = self.queues.describe_status(status);
                    return Err(Error::Failed(format!("RDMA with rank {peer} ended in \"{status}\"")));
                }
            }
        }
        Ok(!completions.is_empty())
    }

    /// Posts as much of `bytes` as can be at once, with `flag` if that is all of them, and says how much that was.
    fn post(&mut self, index: usize, offset: usize, bytes: &[u8], flag: Option<(Flag, u64)>) -> Result<usize> {
        let ring_bytes = STAGING_BYTES / self.lanes.len();
        let (address, (pinned, pinned_key)) = (bytes.as_ptr() as u64, self.pinned.clone());
        let is_pinned = pinned.contains(&address) && address + bytes.len() as u64 <= pinned.end;
        let (position, mut length) = (self.lanes[index].staged % ring_bytes, bytes.len());
        length = length.min(self.endpoint.max_message_bytes.max(1));
        let staged = if is_pinned { 0 } else { length.min(ring_bytes - position).min(ring_bytes / 4) };
        let has_room = |rdma: &Self| {
            let lane = &rdma.lanes[index];
            lane.unfinished.len() < DEPTH && lane.staged + staged - lane.released <= ring_bytes
        };
        if !has_room(self) {
            self.wait(has_room)?;
        }
        let source = if is_pinned {
            Span { addr: address, length: length as u32, lkey: pinned_key }
        } else {
            length = staged;
            self.private.write(index * ring_bytes + position, &bytes[..length]);
            self.private_span(index * ring_bytes + position, length)
        };
        let slot = index * DEPTH + self.lanes[index].posts % DEPTH;
        let note = flag.filter(|_| length == bytes.len()).map(|(flag, value)| {
            let at = STAGING_BYTES + slot * NOTE_BYTES;
            self.private.write(at, [flag as u64, value].map(u64::to_le_bytes).as_flattened());
            self.private_span(at, NOTE_BYTES)
        });
        let lane = &mut self.lanes[index];
        let write = Write { source, target: lane.window.wrapping_add(offset as u64), target_key: lane.window_key };
        self.queues.post(index, slot as u64, (length > 0).then_some(write), note).doing("post to an RDMA queue")?;
        (lane.posts, lane.staged) = (lane.posts + 1, lane.staged + staged);
        lane.unfinished.push_back(lane.staged);
        Ok(length)
    }
}

impl Pumped for Rdma {
    fn pump(&mut self, timeout: Duration) -> Result<()> {
        if self.take_in()? || timeout.is_zero() {
            return Ok(());
        }
        self.queues.arm().doing("ask for RDMA events")?;
        if !self.take_in()? && readable([self.queues.bell()].into_iter(), timeout).doing("wait for other ranks")?[0] {
            self.queues.answer_bell();
            self.take_in()?;
        }
        Ok(())
    }

    fn spin(&mut self) -> &mut Spin {
        &mut self.spin
    }
}

impl Transport for Rdma {
    fn put(&mut self, peer: usize, offset: usize, bytes: &[u8], mut flag: Option<(Flag, u64)>) -> Result<()> {
        if peer == self.rank {
            self.window.write(offset, bytes);
            flag.inspect(|&(flag, value)| self.flags[peer][flag as usize] = value);
            return Ok(());
        }
        let mut done = 0;
        while done < bytes.len() || flag.is_some() {
            done += self.post(peer - usize::from(peer > self.rank), offset + done, &bytes[done..], flag)?;
            flag.take_if(|_| done == bytes.len());
        }
        Ok(())
    }

    fn flag(&self, peer: usize, flag: Flag) -> u64 {
        self.flags[peer][flag as usize]
    }

    fn read<R>(&self, offset: usize, bytes: usize, reader: impl FnOnce(&[u8]) -> R) -> R {
        self.window.read(offset, bytes, reader)
    }

    fn wait(&mut self, ready: impl Fn(&Self) -> bool) -> Result<()> {
        self.pump_until(ready)
    }

    fn idle(&mut self, length: Duration) -> Result<()> {
        self.pump_for(length)
    }

    fn pin(&mut self, source: &[u8]) -> Result<()> {
        let action = format!("register {}", words::bytes(source.len() as u64));
        let keys = self.queues.register_source(source).map_err(refusal(&action, &self.endpoint))?;
        let Range { start, end } = source.as_ptr_range();
        self.pinned = (start as u64..end as u64, keys.local);
        Ok(())
    }

    fn hardware(&self) -> String {
        let ports = Vec::from_iter(self.port_names.iter().map(String::as_str)).join(", ");
        let others = if self.port_names.len() > 1 { format!("; the ranks use {ports}") } else { String::new() };
        format!("{}{others}", self.endpoint)
    }
}
