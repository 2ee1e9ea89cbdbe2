//! The TCP transport: one connection for each pair of ranks, and one frame for each put.
//!
//! There is no receiving thread. Whoever waits, idles or cannot send takes in what has arrived.

use super::connection::{poll_for, readable};
use super::frame::{Decoder, HEADER_BYTES, Header, Piece};
use super::listener::{self, AuthenticatedListener};
use super::pumped::{LONGEST_SLEEP, Pumped};
use super::spin::Spin;
use super::token::Token;
use super::{FLAGS_PER_PEER, Flag, Transport};
use crate::arena::private_memory;
use crate::error::{Doing, Error, Result};
use crate::world::World;
use memmap2::MmapMut;
use rustix::event::{PollFd, PollFlags};
use socket2::Socket;
use std::io::{ErrorKind, IoSlice, IoSliceMut, Read};
use std::net::SocketAddr;
use std::time::Duration;

const CONNECT_TIMEOUT: Duration = Duration::from_secs(60);
const RECEIVE_BYTES: usize = 64 << 10;
const LONG_BODY_BYTES: usize = 32 << 10;

struct Peer {
    rank: usize,
    socket: Socket,
    decoder: Decoder,
}

impl Peer {
    /// Lands what has arrived. A body whose header is in goes straight to its place, and the rest through `buffer`.
    fn take_in(&mut self, window: &mut [u8], flags: &mut [u64], buffer: &mut [u8]) -> Result<()> {
        loop {
            let body = self.decoder.body_to_come().unwrap_or_default();
            // One long body is likely to be followed by another, so only the next header is taken with it.
            let buffer = if body.len() >= LONG_BODY_BYTES { &mut buffer[..HEADER_BYTES] } else { &mut *buffer };
            let mut parts = [IoSliceMut::new(&mut window[body.clone()]), IoSliceMut::new(buffer)];
            let arrived = match self.socket.read_vectored(&mut parts) {
                Err(error) if matches!(error.kind(), ErrorKind::WouldBlock | ErrorKind::Interrupted) => return Ok(()),
                Ok(0) | Err(_) => return Err(Error::PeerLost(self.rank)),
                Ok(arrived) => arrived,
            };
            let mut land = |piece: Piece| match piece {
                Piece::Body(at, part) => window[at..at + part.len()].copy_from_slice(part),
                Piece::End(Header { flag: Some((flag, value)), .. }) => flags[flag as usize] = value,
                Piece::End(_) => {}
            };
            let in_place = arrived.min(body.len());
            self.decoder.skip(in_place).map(Piece::End).map(&mut land);
            // It came over a member's own connection, so the link itself has damaged it.
            let damaged = |problem| Error::Failed(format!("a frame from rank {} is malformed: {problem}", self.rank));
            self.decoder.feed(&buffer[..arrived - in_place], land).map_err(damaged)?;
            if arrived < body.len() + buffer.len() {
                return Ok(());
            }
        }
    }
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
        let (rank, token) = (world.rank, Token::new(world.secret.to_string().as_bytes()));
        let mut listener = AuthenticatedListener::open(&SocketAddr::new(world.address, 0).into(), token.clone())
            .doing("listen for other ranks")?;
        let own_address =
            listener.address().doing("listen for other ranks")?.as_socket().map(|address| address.to_string());
        let mut sockets = Vec::from_iter((0..world.ranks).map(|_| None));
        for (peer, address) in world.share(own_address.unwrap_or_default())?.iter().enumerate().take(rank) {
            let dial = || {
                let address: SocketAddr = address.parse().map_err(std::io::Error::other)?;
                listener::call(&address.into(), &token, &rank, [CONNECT_TIMEOUT; 2])
            };
            sockets[peer] = Some(dial().doing(format_args!("connect to rank {peer} at {address}"))?.socket);
        }
        while sockets[rank + 1..].iter().any(Option::is_none) {
            readable(listener.sockets(), CONNECT_TIMEOUT).doing("wait for other ranks")?;
            for (connection, caller) in listener.greetings::<usize>() {
                if (rank + 1..world.ranks).contains(&caller) {
                    sockets[caller].get_or_insert(connection.socket);
                }
            }
        }
        Self::over(sockets, world, window_bytes)
    }

    /// On connections that are already made: one for each rank but this.
    pub fn over(sockets: Vec<Option<Socket>>, world: &World, window_bytes: usize) -> Result<Self> {
        let peer = |(rank, socket): (usize, Option<Socket>)| {
            Some(Peer { rank, socket: socket?, decoder: Decoder::new(window_bytes) })
        };
        let peers = Vec::from_iter(sockets.into_iter().enumerate().filter_map(peer));
        peers.iter().try_for_each(|peer| peer.socket.set_nonblocking(true)).doing("set up a connection")?;
        Ok(Self {
            rank: world.rank,
            peers,
            flags: vec![[0; FLAGS_PER_PEER]; world.ranks],
            window: private_memory(window_bytes).doing("allocate the receive window")?,
            received: vec![0; RECEIVE_BYTES],
            spin: Spin::new(world.local_ranks),
        })
    }

    /// Lands what has arrived, after waiting up to `timeout` for that or for room to send to `blocked_on`.
    fn attend(&mut self, blocked_on: Option<usize>, timeout: Duration) -> Result<()> {
        let interest =
            |peer: &Peer| if Some(peer.rank) == blocked_on { PollFlags::IN | PollFlags::OUT } else { PollFlags::IN };
        let mut polled = Vec::from_iter(self.peers.iter().map(|peer| PollFd::new(&peer.socket, interest(peer))));
        poll_for(&mut polled, timeout).doing("wait for other ranks")?;
        let has_news = Vec::from_iter(polled.iter().map(|entry| !(entry.revents() - PollFlags::OUT).is_empty()));
        for (peer, _) in self.peers.iter_mut().zip(has_news).filter(|&(_, has_news)| has_news) {
            peer.take_in(&mut self.window, &mut self.flags[peer.rank], &mut self.received)?;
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
                Err(error) if error.kind() == ErrorKind::WouldBlock => self.attend(Some(peer), LONGEST_SLEEP)?,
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
        self.pump_until(ready)
    }

    fn idle(&mut self, length: Duration) -> Result<()> {
        self.pump_for(length)
    }
}

impl Pumped for Tcp {
    fn pump(&mut self, timeout: Duration) -> Result<()> {
        match &mut self.peers[..] {
            // Reading is as quick as asking whether there is anything to read.
            [peer] if timeout.is_zero() => {
                peer.take_in(&mut self.window, &mut self.flags[peer.rank], &mut self.received)
            }
            _ => self.attend(None, timeout),
        }
    }

    fn spin(&mut self) -> &mut Spin {
        &mut self.spin
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::fuzz::{damaged, seeded, socket_pair};
    use proptest::prelude::*;

    const WINDOW_BYTES: usize = 300;

    fn stream() -> Vec<u8> {
        let frame = |(offset, length, flag): (u64, u32, _)| {
            [&Header { offset, length, flag }.encode()[..], &vec![length as u8; length as usize]].concat()
        };
        [(0, 100, None), (0, 0, Some((1, 5))), (90, 210, Some((4, u64::MAX))), (7, 1, Some((0, 1)))].map(frame).concat()
    }

    /// The window and the flags, and whether every frame was sound.
    fn landed(bytes: &[u8], piece_bytes: usize) -> ([u8; WINDOW_BYTES], [u64; FLAGS_PER_PEER], bool) {
        let (near, socket) = socket_pair();
        socket.set_nonblocking(true).unwrap();
        let mut peer = Peer { rank: 1, socket, decoder: Decoder::new(WINDOW_BYTES) };
        let (mut window, mut flags) = ([0; WINDOW_BYTES], [0; FLAGS_PER_PEER]);
        let is_sound = bytes.chunks(piece_bytes).all(|piece| {
            near.send(piece).unwrap();
            peer.take_in(&mut window, &mut flags, &mut [0; 4096]).is_ok()
        });
        (window, flags, is_sound)
    }

    proptest! {
        #![proptest_config(seeded(256))]

        /// A body is read straight into its place only if its header came earlier, so the pieces take another path.
        #[test]
        fn any_stream_lands_the_same_in_pieces_as_whole(bytes in damaged(stream()), piece_bytes in 1..200usize) {
            prop_assert_eq!(landed(&bytes, piece_bytes), landed(&bytes, 4096));
        }
    }
}
