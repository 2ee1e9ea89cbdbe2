//! The RDMA transport: a reliable-connected queue pair for each pair of ranks.
//!
//! A put is RDMA writes into the peer's window. Its flag follows as a message, whose completion at the peer promises
//! that the writes before it have landed; watching the memory would promise no such order.

mod endpoint;

pub use endpoint::{Endpoint, RdmaOptions};

use super::connection::readable;
use super::pumped::Pumped;
use super::spin::Spin;
use super::{FLAGS_PER_PEER, Flag, Transport};
use crate::backend::World;
use crate::error::{Doing, Error, Result};
use crate::size::format_size;
use crate::sys::mapping::Mapping;
use crate::sys::verbs::abi::{IBV_WC_RETRY_EXC_ERR, IBV_WC_SUCCESS, ibv_wc};
use crate::sys::verbs::{Keys, Queues, Route, Span, Write};
use rustix::process::{Resource, getrlimit};
use serde::{Deserialize, Serialize};
use std::collections::VecDeque;
use std::io;
use std::net::Ipv6Addr;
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

/// What a rank's peers need to reach it.
#[derive(Serialize, Deserialize)]
struct Card {
    fabric: String,
    gid: Ipv6Addr,
    lid: u16,
    mtu_code: u32,
    window: u64,
    window_key: u32,
    /// For each other rank, in order.
    queue_pairs: Vec<u32>,
}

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

/// Says what RDMA would run on here, or why it cannot and what to do about that.
pub fn rdma_status() -> Result<String> {
    let endpoint = Endpoint::choose(&RdmaOptions::default(), None)?;
    let (mut queues, memory) = (open(&endpoint, 1)?, Mapping::create(STAGING_BYTES).doing("allocate memory")?);
    queues.register_mapping(&memory, true).map_err(refusal("register memory", &endpoint))?;
    add_pair(&mut queues, &endpoint)?;
    let limit =
        getrlimit(Resource::Memlock).current.map(|bytes| format!("; memlock is limited to {}", format_size(bytes)));
    Ok(format!("{endpoint}{}", limit.unwrap_or_default()))
}

/// For a step of the set-up. Queues are locked in memory as buffers are, so the limit can strike at any.
fn refusal(action: &str, endpoint: &Endpoint) -> impl Fn(io::Error) -> Error {
    move |cause| {
        let limit = getrlimit(Resource::Memlock).current;
        let remedy = limit.filter(|_| matches!(cause.raw_os_error(), Some(libc::ENOMEM | libc::EPERM))).map(|limit| {
            format!(
                "; RDMA locks its buffers in memory, and the memlock limit is only {}: raise it with `ulimit -l \
                 unlimited` (limits.conf, or Docker's --ulimit memlock=-1), or use smaller sizes",
                format_size(limit)
            )
        });
        Error::Usage(format!("cannot {action} on {}: {cause}{}", endpoint.device, remedy.unwrap_or_default()))
    }
}

fn open(endpoint: &Endpoint, lanes: usize) -> Result<Queues> {
    // When a pair fails, the unsignalled half of each post completes too.
    Queues::new(endpoint.open()?, endpoint.port, 3 * DEPTH * lanes.max(1)).map_err(refusal("create queues", endpoint))
}

fn add_pair(queues: &mut Queues, endpoint: &Endpoint) -> Result<u32> {
    queues.add_pair(2 * DEPTH as u32, DEPTH as u32).map_err(refusal("create a reliable-connected queue pair", endpoint))
}

impl Rdma {
    /// What a rank registers beside its window.
    pub fn private_bytes(ranks: usize) -> usize {
        STAGING_BYTES + 2 * (ranks - 1) * DEPTH * NOTE_BYTES
    }

    pub fn connect(world: &mut World, endpoint: Endpoint, window_bytes: usize) -> Result<Self> {
        let (rank, peers) = (world.rank, world.ranks - 1);
        let mut queues = open(&endpoint, peers)?;
        let mut registered = |bytes, peers_may_write| -> Result<(Mapping, Keys)> {
            let (mapping, action) = (Mapping::create(bytes), format!("register {}", format_size(bytes as u64)));
            let mapping = mapping.doing("allocate memory for RDMA")?;
            let keys = queues.register_mapping(&mapping, peers_may_write).map_err(refusal(&action, &endpoint))?;
            Ok((mapping, keys))
        };
        let (window, window_keys) = registered(window_bytes, true)?;
        let (private, private_keys) = registered(Self::private_bytes(world.ranks), false)?;
        let queue_pairs = (0..peers).map(|_| add_pair(&mut queues, &endpoint)).collect::<Result<_>>()?;
        let Endpoint { gid, lid, mtu_code, fabric, .. } = endpoint;
        let (fabric, window_key) = (fabric.to_string(), window_keys.remote);
        let own = Card { fabric, gid, lid, mtu_code, window: window.address(), window_key, queue_pairs };
        let mut rdma = Self {
            queues,
            endpoint,
            rank,
            lanes: Vec::new(),
            flags: vec![[0; FLAGS_PER_PEER]; world.ranks],
            window,
            private,
            private_key: private_keys.local,
            pinned: (0..0, 0),
            spin: Spin::new(world.local_ranks),
        };
        let cards = world.share(serde_json::to_string(&own).doing("describe the queue pairs")?)?;
        for (peer, card) in cards.iter().enumerate().filter(|&(peer, _)| peer != rank) {
            let card = serde_json::from_str(card).doing(format_args!("read rank {peer}'s RDMA address"))?;
            rdma.add_lane(peer, &own, &card, world.secret)?;
        }
        (0..peers * DEPTH).try_for_each(|slot| rdma.await_note(slot))?;
        // Nobody sends before everybody can receive.
        world.share(String::new())?;
        Ok(rdma)
    }

    fn add_lane(&mut self, peer: usize, own: &Card, card: &Card, secret: u64) -> Result<()> {
        let (endpoint, address) = (&self.endpoint, card.gid.to_canonical());
        let unreachable = |cause: &dyn std::fmt::Display| {
            let remedy = "choose --device and --gid on one network with it";
            Error::Usage(format!("{endpoint} cannot reach rank {peer} at {address}: {cause}; {remedy}"))
        };
        if card.fabric != own.fabric {
            return Err(unreachable(&format_args!("it is on {}", card.fabric)));
        }
        let queue_pair = card.queue_pairs.get(self.rank - usize::from(self.rank > peer));
        let route = Route {
            own_gid_index: endpoint.gid_index,
            gid: card.gid.octets(),
            lid: card.lid,
            mtu_code: own.mtu_code.min(card.mtu_code),
            queue_pair: *queue_pair.ok_or_else(|| unreachable(&"it has no queue pair for this rank"))?,
            // So that packets of an earlier run are not taken for this one's.
            first_packet: secret as u32 & 0xff_ffff,
        };
        self.queues.connect(self.lanes.len(), &route).map_err(|cause| unreachable(&cause))?;
        let (window, window_key, unfinished) = (card.window, card.window_key, VecDeque::new());
        self.lanes.push(Lane { rank: peer, window, window_key, posts: 0, staged: 0, released: 0, unfinished });
        Ok(())
    }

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
        let action = format!("register {}", format_size(source.len() as u64));
        let keys = self.queues.register_source(source).map_err(refusal(&action, &self.endpoint))?;
        let Range { start, end } = source.as_ptr_range();
        self.pinned = (start as u64..end as u64, keys.local);
        Ok(())
    }

    fn hardware(&self) -> String {
        self.endpoint.to_string()
    }
}
