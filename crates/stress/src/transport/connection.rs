//! Connections that carry JSON messages.

use super::frame::{Decoder, Header, Piece};
use crate::sys::peer::peer_credentials;
use rustix::event::{PollFd, PollFlags, Timespec, poll};
use serde::{Serialize, de::DeserializeOwned};
use socket2::{SockAddr, Socket, Type};
use std::io::{self, ErrorKind};
use std::net::{IpAddr, Ipv4Addr};
use std::os::fd::{AsFd, BorrowedFd};
use std::time::{Duration, Instant};

/// All that is taken from someone who has not yet shown that they belong.
const MAX_GREETING_BYTES: usize = 4096;
const MAX_MESSAGE_BYTES: usize = 160 << 20;
const RECEIVE_BYTES: usize = 16 << 10;
/// A peer that takes nothing for this long is not reading.
const SEND_TIMEOUT: Duration = Duration::from_secs(60);

/// Which of `sockets` can be read, waiting up to `timeout` for one.
pub fn readable<'a>(sockets: impl Iterator<Item = BorrowedFd<'a>>, timeout: Duration) -> io::Result<Vec<bool>> {
    let mut polled = Vec::from_iter(sockets.map(|socket| PollFd::from_borrowed_fd(socket, PollFlags::IN)));
    poll_for(&mut polled, timeout)?;
    Ok(polled.iter().map(|entry| !entry.revents().is_empty()).collect())
}

/// A signal ends the wait early, like a timeout.
pub fn poll_for(polled: &mut [PollFd], timeout: Duration) -> io::Result<()> {
    match poll(polled, Timespec::try_from(timeout).ok().as_ref()) {
        Ok(_) | Err(rustix::io::Errno::INTR) => Ok(()),
        Err(error) => Err(error.into()),
    }
}

pub fn send(socket: &Socket, message: &impl Serialize) -> io::Result<()> {
    let body = serde_json::to_vec(message)?;
    let frame = [&Header { length: body.len() as u32, ..Header::default() }.encode()[..], &body].concat();
    let mut rest = &frame[..];
    while !rest.is_empty() {
        match socket.send_with_flags(rest, libc::MSG_NOSIGNAL) {
            Ok(sent) => rest = &rest[sent..],
            Err(error) if error.kind() == ErrorKind::Interrupted => {}
            Err(error) => return Err(error),
        }
    }
    Ok(())
}

pub struct Connection {
    pub socket: Socket,
    decoder: Decoder,
    body: Vec<u8>,
}

impl Connection {
    pub(super) fn new(socket: Socket) -> io::Result<Self> {
        socket.set_write_timeout(Some(SEND_TIMEOUT))?;
        if !socket.local_addr()?.is_unix() {
            socket.set_tcp_nodelay(true)?;
        }
        let connection = Self { socket, decoder: Decoder::new(MAX_GREETING_BYTES), body: Vec::new() };
        if connection.is_another_users() { Err(ErrorKind::PermissionDenied.into()) } else { Ok(connection) }
    }

    pub(super) fn dial(address: &SockAddr, timeout: Duration) -> io::Result<Self> {
        let socket = Socket::new(address.domain(), Type::STREAM, None)?;
        // Or a call that reaches itself would keep a listener from that port for a minute.
        socket.set_reuse_address(true)?;
        socket.connect_timeout(address, timeout)?;
        if !address.is_unix() && socket.local_addr()? == *address {
            return Err(ErrorKind::ConnectionRefused.into());
        }
        Self::new(socket)
    }

    pub(super) fn trust(&mut self) {
        self.decoder.limit = MAX_MESSAGE_BYTES;
    }

    /// This host's address on it; loopback for a Unix socket.
    pub fn own_address(&self) -> IpAddr {
        let address = self.socket.local_addr().ok().and_then(|address| address.as_socket());
        address.map_or(Ipv4Addr::LOCALHOST.into(), |address| address.ip().to_canonical())
    }

    /// Anyone on the host can reach a socket with an abstract name, or take the name first.
    fn is_another_users(&self) -> bool {
        self.local_peer().is_some_and(|peer| peer.uid != rustix::process::geteuid().as_raw())
    }

    /// Who is at the other end of a Unix socket.
    pub fn local_peer(&self) -> Option<libc::ucred> {
        self.socket.local_addr().is_ok_and(|address| address.is_unix()).then(|| peer_credentials(self.as_fd()))
    }

    /// The messages completed by what has arrived. Never blocks. The end of the stream is an error.
    pub fn receive<T: DeserializeOwned>(&mut self) -> io::Result<Vec<T>> {
        self.receive_at_most(RECEIVE_BYTES)
    }

    /// Waits for one message, and reads nothing beyond it.
    pub fn await_message<T: DeserializeOwned>(&mut self, limit: Duration) -> io::Result<T> {
        let start = Instant::now();
        loop {
            if let Some(message) = self.receive_at_most(self.decoder.bytes_to_boundary())?.pop() {
                return Ok(message);
            }
            let left = limit.saturating_sub(start.elapsed());
            if !readable([self.as_fd()].into_iter(), left)?[0] && left.is_zero() {
                return Err(ErrorKind::TimedOut.into());
            }
        }
    }

    fn receive_at_most<T: DeserializeOwned>(&mut self, bytes: usize) -> io::Result<Vec<T>> {
        let buffer = &mut [0; RECEIVE_BYTES][..bytes.min(RECEIVE_BYTES)];
        let arrived = match rustix::net::recv(&self.socket, &mut *buffer, rustix::net::RecvFlags::DONTWAIT) {
            Ok((0, _)) => return Err(ErrorKind::UnexpectedEof.into()),
            Ok((arrived, _)) => arrived,
            Err(rustix::io::Errno::AGAIN | rustix::io::Errno::INTR) => 0,
            Err(error) => return Err(error.into()),
        };
        let mut messages = Vec::new();
        let sink = |piece: Piece| match piece {
            Piece::Body(_, part) => self.body.extend_from_slice(part),
            Piece::End(_) => messages.push(serde_json::from_slice(&std::mem::take(&mut self.body))),
        };
        self.decoder.feed(&buffer[..arrived], sink).map_err(|error| io::Error::new(ErrorKind::InvalidData, error))?;
        messages.into_iter().collect::<Result<_, _>>().map_err(|error| io::Error::new(ErrorKind::InvalidData, error))
    }
}

impl AsFd for Connection {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.socket.as_fd()
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::fuzz::{damaged, seeded, socket_pair};
    use proptest::prelude::*;
    use serde_json::{Value, json};
    use std::io::Read;

    fn messages() -> [Value; 3] {
        [json!({"rank": 3, "host": "é\n"}), json!(null), json!([u64::MAX])]
    }

    fn stream() -> Vec<u8> {
        let ((near, mut far), mut bytes) = (socket_pair(), Vec::new());
        messages().iter().for_each(|message| send(&near, message).unwrap());
        near.shutdown(std::net::Shutdown::Write).and_then(|()| far.read_to_end(&mut bytes)).unwrap();
        bytes
    }

    /// Up to the first error, which at the latest is the end of the stream.
    fn heard(bytes: &[u8]) -> Vec<Value> {
        let (near, far) = socket_pair();
        near.send(bytes).and_then(|_| near.shutdown(std::net::Shutdown::Write)).unwrap();
        let mut connection = Connection::new(far).unwrap();
        let heard = Vec::from_iter(std::iter::from_fn(|| connection.await_message(Duration::MAX).ok()));
        assert!(connection.body.len() <= MAX_GREETING_BYTES);
        heard
    }

    #[test]
    fn messages_arrive_as_they_were_sent() {
        assert_eq!(heard(&stream()), messages());
    }

    proptest! {
        #![proptest_config(seeded(256))]

        #[test]
        fn a_damaged_stream_ends_in_an_error_and_gives_no_more_than_was_sent(bytes in damaged(stream())) {
            prop_assert!(heard(&bytes).len() <= messages().len());
        }
    }
}
