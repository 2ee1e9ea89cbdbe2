//! Connections that carry JSON messages, and a listener that lets in only those that greet it properly.

use super::frame::{Decoder, Header, Piece};
use crate::sys::peer::peer_credentials;
use rustix::event::{PollFd, PollFlags, Timespec, poll};
use serde::{Serialize, de::DeserializeOwned};
use socket2::{SockAddr, Socket, Type};
use std::collections::VecDeque;
use std::io::{self, ErrorKind};
use std::os::fd::{AsFd, BorrowedFd};
use std::time::Duration;

const MAX_GREETING_BYTES: usize = 4096;
const MAX_MESSAGE_BYTES: usize = 32 << 20;
/// Past this many connections that have not greeted, the oldest is dropped.
const MAX_WAITING: usize = 256;
/// A peer that takes nothing for this long is not reading.
const SEND_TIMEOUT: Duration = Duration::from_secs(60);

/// Which of `sockets` can be read, waiting up to `timeout` for one.
pub fn readable<'a>(sockets: impl Iterator<Item = BorrowedFd<'a>>, timeout: Duration) -> io::Result<Vec<bool>> {
    let mut polled = Vec::from_iter(sockets.map(|socket| PollFd::from_borrowed_fd(socket, PollFlags::IN)));
    poll_for(&mut polled, Some(timeout))?;
    Ok(polled.iter().map(|entry| !entry.revents().is_empty()).collect())
}

/// A signal ends the wait early, like a timeout.
pub fn poll_for(polled: &mut [PollFd], timeout: Option<Duration>) -> io::Result<()> {
    match poll(polled, timeout.and_then(|timeout| Timespec::try_from(timeout).ok()).as_ref()) {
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
    fn new(socket: Socket, limit: usize) -> io::Result<Self> {
        socket.set_write_timeout(Some(SEND_TIMEOUT))?;
        if !socket.local_addr()?.is_unix() {
            socket.set_tcp_nodelay(true)?;
        }
        Ok(Self { socket, decoder: Decoder::new(limit), body: Vec::new() })
    }

    pub fn dial(address: &SockAddr, timeout: Duration) -> io::Result<Self> {
        let socket = Socket::new(address.domain(), Type::STREAM, None)?;
        socket.connect_timeout(address, timeout)?;
        let connection = Self::new(socket, MAX_MESSAGE_BYTES)?;
        if connection.is_another_users() { Err(ErrorKind::PermissionDenied.into()) } else { Ok(connection) }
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
        let mut buffer = [0; 16 << 10];
        let arrived = match rustix::net::recv(&self.socket, &mut buffer[..], rustix::net::RecvFlags::DONTWAIT) {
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
        Ok(messages.into_iter().collect::<Result<_, _>>()?)
    }
}

impl AsFd for Connection {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.socket.as_fd()
    }
}

/// A stranger, however silent, slow or garbled, delays nobody.
pub struct Door {
    listener: Socket,
    waiting: VecDeque<Connection>,
}

impl Door {
    pub fn open(address: &SockAddr) -> io::Result<Self> {
        let listener = Socket::new(address.domain(), Type::STREAM, None)?;
        listener.set_reuse_address(true)?;
        listener.bind(address)?;
        listener.listen(4096)?;
        listener.set_nonblocking(true)?;
        Ok(Self { listener, waiting: VecDeque::new() })
    }

    pub fn address(&self) -> io::Result<SockAddr> {
        self.listener.local_addr()
    }

    /// When one of these is readable, [`Self::greetings`] has work.
    pub fn sockets(&self) -> impl Iterator<Item = BorrowedFd<'_>> {
        self.waiting.iter().map(AsFd::as_fd).chain([self.listener.as_fd()])
    }

    /// The connections that have now sent one well-formed greeting. Never blocks.
    /// A caller must send nothing more until it has been answered.
    pub fn greetings<T: DeserializeOwned>(&mut self) -> Vec<(Connection, T)> {
        // Few enough at a time that each is heard before later ones can crowd it out.
        for (socket, _) in std::iter::from_fn(|| self.listener.accept().ok()).take(MAX_WAITING / 8) {
            self.waiting.extend(Connection::new(socket, MAX_GREETING_BYTES).ok().filter(|new| !new.is_another_users()));
        }
        self.waiting.drain(..self.waiting.len().saturating_sub(MAX_WAITING));
        let mut greeted = Vec::new();
        for mut connection in std::mem::take(&mut self.waiting) {
            match connection.receive().map(|mut messages| messages.pop()) {
                Ok(Some(greeting)) => {
                    connection.decoder.limit = MAX_MESSAGE_BYTES;
                    greeted.push((connection, greeting));
                }
                Ok(None) => self.waiting.push_back(connection),
                Err(_) => {}
            }
        }
        greeted
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use std::io::{Read, Write};
    use std::net::{SocketAddr, TcpStream};

    #[test]
    fn strangers_are_dropped_and_a_member_still_gets_in() {
        let mut door = Door::open(&SocketAddr::from(([127, 0, 0, 1], 0)).into()).unwrap();
        let address = door.address().unwrap();
        let knock = |bytes: &[u8]| {
            let mut stream = TcpStream::connect(address.as_socket().unwrap()).unwrap();
            stream.write_all(bytes).unwrap();
            stream
        };
        let header = |length| Header { length, ..Header::default() }.encode();
        let _silent = Vec::from_iter((0..MAX_WAITING + 20).map(|_| knock(b"")));
        let garbled = [knock(&[b'x'; 100]), knock(&header(u32::MAX)), knock(&[&header(2)[..], b"{]"].concat())];
        let member = Connection::dial(&address, SEND_TIMEOUT).unwrap();
        send(&member.socket, &7).unwrap();

        let mut greetings = Vec::new();
        while greetings.is_empty() {
            readable(door.sockets(), SEND_TIMEOUT).unwrap();
            greetings.extend(door.greetings::<u32>().into_iter().map(|(_, greeting)| greeting));
        }
        assert_eq!(greetings, [7]);
        assert!(door.waiting.len() <= MAX_WAITING);
        for mut stranger in garbled {
            assert_eq!(stranger.read(&mut [0]).unwrap_or(0), 0);
        }
    }
}
