//! Ordered, flow-controlled messages between every pair of ranks, over any transport.
//!
//! Each rank's window has one ring for each peer. Both ends count bytes for ever, so no flag is reset or wraps.

use super::plant::Plant;
use crate::error::Result;
use crate::pulse::Pulse;
use crate::transport::{Flag, Transport};
use std::ops::Range;
use std::sync::Arc;

/// Messages start on this boundary, so that a piece never splits an element.
pub const ALIGN: usize = 64;

/// Where the rings and the dispatched rows lie in a window.
#[derive(Clone, Copy, Debug)]
pub struct Window {
    pub ranks: usize,
    pub ring_bytes: usize,
    /// For the rows that one peer dispatches here.
    pub inbox_bytes: usize,
}

impl Window {
    pub fn ring(&self, source: usize) -> usize {
        source * self.ring_bytes
    }

    pub fn inbox(&self, source: usize) -> usize {
        self.ring(self.ranks) + source * self.inbox_bytes
    }
}

/// What one rank sends and receives in one exchange. Both ends of a message must agree on its length.
pub trait Traffic {
    fn outgoing_bytes(&self, peer: usize) -> usize;
    fn incoming_bytes(&self, peer: usize) -> usize;
    fn outgoing(&mut self, peer: usize, part: Range<usize>) -> &[u8];
    fn incoming(&mut self, peer: usize, at: usize, bytes: &[u8]);
}

/// The current message in one direction between two ranks.
#[derive(Clone, Copy, Default)]
struct Message {
    /// The direction's byte count where the message starts.
    start: u64,
    bytes: usize,
    done: usize,
    /// Where its ring lies in the receiver's window, and where in that ring it starts.
    ring: usize,
    phase: usize,
    /// Which half of the size-change fault's double buffer is next.
    second_half: bool,
}

impl Message {
    /// The direction's byte count after what is done.
    fn count(&self) -> u64 {
        self.start + self.done.next_multiple_of(ALIGN) as u64
    }

    /// The window offset and the length of the next piece, if byte counts up to `limit` may be touched.
    fn next_piece(&self, limit: u64, ring_bytes: usize) -> Option<(usize, usize)> {
        if self.done == self.bytes || limit <= self.count() {
            return None;
        }
        let position = (self.phase + self.done) % ring_bytes;
        let room = ((limit - self.count()) as usize).min(ring_bytes - position).min((ring_bytes / 4).max(ALIGN));
        Some((self.ring + position, room.min(self.bytes - self.done)))
    }

    fn follow_with(&mut self, bytes: usize, source: usize, window: &Window, plant: Option<Plant>) {
        let start = self.count();
        let phase = (start % window.ring_bytes as u64) as usize;
        *self = Self { start, bytes, done: 0, ring: window.ring(source), phase, ..*self };
        match plant {
            Some(Plant::SlotReuse) => self.phase = 0,
            Some(Plant::SharedStaging) => (self.ring, self.phase) = (window.inbox(source), 0),
            Some(Plant::SizeChange) if (1..=window.ring_bytes / 2).contains(&bytes) => {
                self.ring = window.inbox(source);
                self.phase = if self.second_half { bytes.next_multiple_of(ALIGN) } else { 0 };
                self.second_half ^= true;
            }
            _ => {}
        }
    }
}

#[derive(Clone, Copy, Default)]
struct Lane {
    outgoing: Message,
    incoming: Message,
    /// The last count that the peer was told we have consumed.
    acknowledged: u64,
}

pub struct Rings<T> {
    pub transport: T,
    pub rank: usize,
    pub window: Window,
    pub pulse: Arc<Pulse>,
    lanes: Vec<Lane>,
}

impl<T: Transport> Rings<T> {
    pub fn new(transport: T, rank: usize, window: Window, pulse: Arc<Pulse>) -> Self {
        Self { transport, rank, window, pulse, lanes: vec![Lane::default(); window.ranks] }
    }

    /// The other ranks, starting with the next, so that ranks do not all turn to the same one first.
    pub fn peers(&self) -> impl Iterator<Item = usize> + Clone + use<T> {
        (self.rank + 1..self.window.ranks).chain(0..self.rank)
    }

    /// Sends and receives everything, making progress wherever it can, so that no order of arrival blocks it.
    pub fn exchange(&mut self, traffic: &mut impl Traffic, plant: Option<Plant>) -> Result<()> {
        for peer in self.peers() {
            let lane = &mut self.lanes[peer];
            lane.outgoing.follow_with(traffic.outgoing_bytes(peer), self.rank, &self.window, plant);
            lane.incoming.follow_with(traffic.incoming_bytes(peer), peer, &self.window, plant);
        }
        loop {
            let mut moved = false;
            for peer in self.peers() {
                moved |= self.send_piece(peer, traffic, plant)?;
            }
            for peer in self.peers() {
                moved |= self.receive_piece(peer, traffic)?;
            }
            let unfinished = |&peer: &usize| {
                let Lane { outgoing, incoming, .. } = &self.lanes[peer];
                outgoing.done < outgoing.bytes || incoming.done < incoming.bytes
            };
            let awaited = self.peers().filter(unfinished);
            if awaited.clone().next().is_none() {
                return Ok(());
            }
            if !moved {
                let (lanes, ring_bytes) = (&self.lanes, self.window.ring_bytes);
                let can_move = |transport: &T, peer: usize| {
                    sendable(transport, peer, &lanes[peer].outgoing, ring_bytes, plant).is_some()
                        || receivable(transport, peer, &lanes[peer].incoming, ring_bytes).is_some()
                };
                let ready = |transport: &T| awaited.clone().any(|peer| can_move(transport, peer));
                self.pulse.awaiting(awaited.clone(), || self.transport.wait(ready))?;
            }
        }
    }

    fn send_piece(&mut self, peer: usize, traffic: &mut impl Traffic, plant: Option<Plant>) -> Result<bool> {
        let message = &mut self.lanes[peer].outgoing;
        let Some((offset, length)) = sendable(&self.transport, peer, message, self.window.ring_bytes, plant) else {
            return Ok(false);
        };
        let piece = traffic.outgoing(peer, message.done..message.done + length);
        message.done += length;
        if plant == Some(Plant::FlagBeforeData) {
            self.transport.signal(peer, Flag::Written, message.count())?;
            self.transport.put(peer, offset, piece, None)?;
        } else {
            self.transport.put(peer, offset, piece, Some((Flag::Written, message.count())))?;
        }
        self.pulse.tick();
        Ok(true)
    }

    fn receive_piece(&mut self, peer: usize, traffic: &mut impl Traffic) -> Result<bool> {
        let Lane { incoming: message, acknowledged, .. } = &mut self.lanes[peer];
        let Some((offset, length)) = receivable(&self.transport, peer, message, self.window.ring_bytes) else {
            return Ok(false);
        };
        self.transport.read(offset, length, |piece| traffic.incoming(peer, message.done, piece));
        message.done += length;
        // A blocked sender has a whole ring outstanding, so this cannot leave it waiting.
        if message.count() - *acknowledged >= self.window.ring_bytes as u64 / 2 {
            *acknowledged = message.count();
            self.transport.signal(peer, Flag::Consumed, *acknowledged)?;
        }
        self.pulse.tick();
        Ok(true)
    }

    /// Waits until `reached` holds of every peer's `flag`.
    pub fn wait_for_all(&mut self, flag: Flag, reached: impl Fn(u64) -> bool) -> Result<()> {
        for peer in self.peers() {
            let ready = |transport: &T| reached(transport.flag(peer, flag));
            self.pulse.awaiting([peer], || self.transport.wait(ready))?;
        }
        Ok(())
    }
}

fn sendable(
    transport: &impl Transport,
    peer: usize,
    message: &Message,
    ring_bytes: usize,
    plant: Option<Plant>,
) -> Option<(usize, usize)> {
    if message.done == message.bytes {
        return None;
    }
    let mut consumed = transport.flag(peer, Flag::Consumed);
    if matches!(plant, Some(Plant::SlotReuse | Plant::RingOverrun)) {
        consumed = consumed.max(message.start);
    }
    message.next_piece(consumed + ring_bytes as u64, ring_bytes)
}

fn receivable(transport: &impl Transport, peer: usize, message: &Message, ring_bytes: usize) -> Option<(usize, usize)> {
    if message.done == message.bytes {
        return None;
    }
    message.next_piece(transport.flag(peer, Flag::Written), ring_bytes)
}
