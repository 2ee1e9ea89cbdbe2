//! The TCP transport: one connection for each pair of ranks, and one frame for each put.
//!
//! There is no receiving thread. Whoever waits, idles or cannot send takes in what has arrived.

use super::door::{self, Connection, Door, poll_for};
use super::frame::{Decoder, Header, Piece};
use super::spin::Spin;
use super::{FLAGS_PER_PEER, Flag, Transport};
use crate::backend::World;
use crate::error::{Doing, Error, Result};
use memmap2::MmapMut;
use rustix::event::{PollFd, PollFlags};
use serde::{Deserialize, Serialize};
use socket2::Socket;
use std::io::{ErrorKind, IoSlice, Read};
use std::net::SocketAddr;
use std::time::{Duration, Instant};

const CONNECT_TIMEOUT: Duration = Duration::from_secs(60);
const RECEIVE_BYTES: usize = 128 << 10;

#[derive(Serialize, Deserialize)]
struct Greeting {
    secret: u64,
    rank: usize,
}

struct Peer {
    rank: usize,
    socket: Socket,
    decoder: Decoder,
}

pub struct Tcp {
    rank: usize,
    /// Every rank but this one, in order.
    peers: Vec<Peer>,
    flags: Vec<[u64; FLAGS_PER_PEER]>,
    window: MmapMut,
    received: Vec<u8>,
    spin: Spin,
}

impl Tcp {
    pub fn connect(world: &mut World, window_bytes: usize) -> Result<Self> {
        let (rank, secret) = (world.rank, world.secret);
        let mut door = Door::open(&SocketAddr::new(world.address, 0).into()).doing("listen for other ranks")?;
        let own_address =
            door.address().doing("listen for other ranks")?.as_socket().map(|address| address.to_string());
        let mut sockets = Vec::from_iter((0..world.ranks).map(|_| None));
        for (peer, address) in world.share(own_address.unwrap_or_default())?.iter().enumerate().take(rank) {
            let dial = || {
                let address: SocketAddr = address.parse().map_err(std::io::Error::other)?;
                let socket = Connection::dial(&address.into(), CONNECT_TIMEOUT)?.socket;
                door::send(&socket, &Greeting { secret, rank }).map(|()| socket)
            };
            sockets[peer] = Some(dial().doing(format_args!("connect to rank {peer} at {address}"))?);
        }
        while sockets[rank + 1..].iter().any(Option::is_none) {
            door::readable(door.sockets(), CONNECT_TIMEOUT).doing("wait for other ranks")?;
            for (connection, greeting) in door.greetings::<Greeting>() {
                if greeting.secret == secret && (rank + 1..world.ranks).contains(&greeting.rank) {
                    sockets[greeting.rank].get_or_insert(connection.socket);
                }
            }
        }
        // The answer to every greeting: data may flow.
        world.share(String::new())?;
        let peer = |(rank, socket): (usize, Option<Socket>)| {
            Some(Peer { rank, socket: socket?, decoder: Decoder::new(window_bytes) })
        };
        let peers = Vec::from_iter(sockets.into_iter().enumerate().filter_map(peer));
        peers.iter().try_for_each(|peer| peer.socket.set_nonblocking(true)).doing("set up a connection")?;
        Ok(Self {
            rank,
            peers,
            flags: vec![[0; FLAGS_PER_PEER]; world.ranks],
            window: MmapMut::map_anon(window_bytes).doing("allocate the receive window")?,
            received: vec![0; RECEIVE_BYTES],
            spin: Spin::new(world.local_ranks),
        })
    }

    /// Lands what has arrived, after waiting up to `timeout` for that or for room to send to `blocked_on`.
    fn pump(&mut self, blocked_on: Option<usize>, timeout: Option<Duration>) -> Result<()> {
        let interest =
            |peer: &Peer| if Some(peer.rank) == blocked_on { PollFlags::IN | PollFlags::OUT } else { PollFlags::IN };
        let mut polled = Vec::from_iter(self.peers.iter().map(|peer| PollFd::new(&peer.socket, interest(peer))));
        poll_for(&mut polled, timeout).doing("wait for other ranks")?;
        let has_news = Vec::from_iter(polled.iter().map(|entry| !(entry.revents() - PollFlags::OUT).is_empty()));
        for (peer, _) in self.peers.iter_mut().zip(has_news).filter(|&(_, has_news)| has_news) {
            let arrived = match peer.socket.read(&mut self.received) {
                Err(error) if matches!(error.kind(), ErrorKind::WouldBlock | ErrorKind::Interrupted) => continue,
                Ok(0) | Err(_) => return Err(Error::PeerLost(peer.rank)),
                Ok(arrived) => arrived,
            };
            let land = |piece: Piece| match piece {
                Piece::Body(at, part) => self.window[at..at + part.len()].copy_from_slice(part),
                Piece::End(Header { flag: Some((flag, value)), .. }) => self.flags[peer.rank][flag as usize] = value,
                Piece::End(_) => {}
            };
            // It came over a member's own connection, so the link itself has damaged it.
            let damaged = |problem| Error::Failed(format!("a frame from rank {} is malformed: {problem}", peer.rank));
            peer.decoder.feed(&self.received[..arrived], land).map_err(damaged)?;
        }
        Ok(())
    }
}

impl Transport for Tcp {
    fn put(&mut self, peer: usize, offset: usize, bytes: &[u8], flag: Option<(Flag, u64)>) -> Result<()> {
        if peer == self.rank {
            self.window[offset..offset + bytes.len()].copy_from_slice(bytes);
            if let Some((flag, value)) = flag {
                self.flags[peer][flag as usize] = value;
            }
            return Ok(());
        }
        let flag = flag.map(|(flag, value)| (flag as u32, value));
        let header = Header { offset: offset as u64, length: bytes.len() as u32, flag }.encode();
        let mut parts = [IoSlice::new(&header), IoSlice::new(bytes)];
        let mut unsent = &mut parts[..];
        while !unsent.is_empty() {
            let socket = &self.peers[peer - usize::from(peer > self.rank)].socket;
            match socket.send_vectored_with_flags(unsent, libc::MSG_NOSIGNAL) {
                Ok(sent) => IoSlice::advance_slices(&mut unsent, sent),
                Err(error) if error.kind() == ErrorKind::Interrupted => {}
                Err(error) if error.kind() == ErrorKind::WouldBlock => self.pump(Some(peer), None)?,
                Err(_) => return Err(Error::PeerLost(peer)),
            }
        }
        Ok(())
    }

    fn flag(&self, peer: usize, flag: Flag) -> u64 {
        self.flags[peer][flag as usize]
    }

    fn read<R>(&self, offset: usize, bytes: usize, reader: impl FnOnce(&[u8]) -> R) -> R {
        reader(&self.window[offset..offset + bytes])
    }

    fn wait(&mut self, ready: impl Fn(&Self) -> bool) -> Result<()> {
        let mut spin = self.spin;
        let mut pumped = Ok(());
        spin.until(|| {
            ready(self) || {
                pumped = self.pump(None, Some(Duration::ZERO));
                pumped.is_err()
            }
        });
        self.spin = spin;
        pumped?;
        while !ready(self) {
            self.pump(None, None)?;
        }
        Ok(())
    }

    fn idle(&mut self, length: Duration) -> Result<()> {
        let start = Instant::now();
        while let Some(left) = length.checked_sub(start.elapsed()) {
            self.pump(None, Some(left))?;
        }
        Ok(())
    }
}
