//! The peers and queues of TCP and unix sockets, from the kernel's `sock_diag` interface.

use hangdog_model::Connection;
use rustix::net::{AddressFamily, RecvFlags, SendFlags, SocketFlags, SocketType, netlink, sockopt};
use std::collections::HashMap;
use std::net::{IpAddr, SocketAddr};
use std::time::Duration;

const SOCK_DIAG_BY_FAMILY: u16 = 20;
const STATE_ESTABLISHED: u8 = 1;
const STATE_LISTEN: u8 = 10;
const ALL_BUT_TIME_WAIT: u32 = !(1 << 6);
const INET_DIAG_INFO: u16 = 2;
const UNIX_DIAG_PEER: u16 = 2;
const UNIX_DIAG_RQLEN: u16 = 4;
const UDIAG_SHOW_PEER_AND_RQLEN: u32 = 0x4 | 0x10;
/// Offsets in `struct tcp_info`.
const MILLISECONDS_SINCE_SENT: usize = 44;
const MILLISECONDS_SINCE_RECEIVED: usize = 52;
const DATA_SEGMENTS_SENT: usize = 156;
const BYTES_ACKED: usize = 120;
const BYTES_RECEIVED: usize = 128;

#[derive(Clone, Default)]
pub struct Socket {
    pub listens: bool,
    pub local: Option<SocketAddr>,
    pub remote: Option<SocketAddr>,
    pub is_sending: bool,
    /// 0 where the peer is on another host, or has not been accepted.
    pub peer_inode: u64,
    /// Its other end is on this host, and no process has accepted it.
    pub is_unaccepted: bool,
    pub unread_bytes: u64,
    pub payload_bytes: u64,
    /// For an open TCP connection, how long ago it last sent and last received data, if it ever has.
    pub sent_seconds_ago: Option<f64>,
    pub received_seconds_ago: Option<f64>,
}

impl Socket {
    pub fn connection(&self) -> Option<Connection> {
        let (local, remote) = self.local.zip(self.remote).filter(|_| !self.listens)?;
        Some(Connection { local, remote, is_sending: self.is_sending })
    }
}

/// By inode. Sockets of another network namespace are missing.
pub fn all() -> HashMap<u64, Socket> {
    let mut request = [0; 24];
    request[0] = libc::AF_UNIX as u8;
    request[4..8].copy_from_slice(&ALL_BUT_TIME_WAIT.to_ne_bytes());
    request[12..16].copy_from_slice(&UDIAG_SHOW_PEER_AND_RQLEN.to_ne_bytes());
    let mut sockets: HashMap<u64, Socket> = dump(&request).iter().filter_map(|reply| parse_unix(reply)).collect();

    let mut tcp = Vec::new();
    for family in [libc::AF_INET, libc::AF_INET6] {
        let mut request = [0; 56];
        request[..3].copy_from_slice(&[family as u8, libc::IPPROTO_TCP as u8, 1 << (INET_DIAG_INFO - 1)]);
        request[4..8].copy_from_slice(&ALL_BUT_TIME_WAIT.to_ne_bytes());
        tcp.extend(dump(&request).iter().filter_map(|reply| parse_tcp(reply)));
    }
    let by_ends: HashMap<_, u64> = tcp.iter().map(|(inode, socket)| ((socket.local, socket.remote), *inode)).collect();
    for (inode, socket) in tcp {
        let peer = by_ends.get(&(socket.remote, socket.local)).copied();
        let is_unaccepted = peer == Some(0) && socket.is_unaccepted;
        sockets.insert(inode, Socket { peer_inode: peer.unwrap_or(0), is_unaccepted, ..socket });
    }
    sockets.remove(&0);
    sockets
}

fn bytes_at<const N: usize>(bytes: &[u8], offset: usize) -> Option<[u8; N]> {
    bytes.get(offset..)?.first_chunk().copied()
}

fn u32_at(bytes: &[u8], offset: usize) -> Option<u64> {
    bytes_at(bytes, offset).map(|word| u32::from_ne_bytes(word).into())
}

fn attribute(mut attributes: &[u8], wanted: u16) -> Option<&[u8]> {
    loop {
        let length = usize::from(u16::from_ne_bytes(bytes_at(attributes, 0)?));
        let payload = attributes.get(4..length)?;
        if u16::from_ne_bytes(bytes_at(attributes, 2)?) == wanted {
            return Some(payload);
        }
        attributes = attributes.get(length.next_multiple_of(4)..)?;
    }
}

fn parse_unix(reply: &[u8]) -> Option<(u64, Socket)> {
    let value = |kind| u32_at(attribute(reply.get(16..)?, kind)?, 0);
    let socket = Socket {
        listens: *reply.get(2)? == STATE_LISTEN,
        peer_inode: value(UNIX_DIAG_PEER).unwrap_or(0),
        unread_bytes: value(UNIX_DIAG_RQLEN).unwrap_or(0),
        ..Socket::default()
    };
    Some((u32_at(reply, 4)?, socket))
}

fn parse_tcp(reply: &[u8]) -> Option<(u64, Socket)> {
    let end = |port_offset, address_offset| {
        let address = match i32::from(*reply.first()?) {
            libc::AF_INET => IpAddr::from(bytes_at::<4>(reply, address_offset)?),
            _ => IpAddr::from(bytes_at::<16>(reply, address_offset)?).to_canonical(),
        };
        Some(SocketAddr::new(address, u16::from_be_bytes(bytes_at(reply, port_offset)?)))
    };
    let info = attribute(reply.get(72..)?, INET_DIAG_INFO).unwrap_or_default();
    let counter = |offset| bytes_at(info, offset).map_or(0, u64::from_ne_bytes);
    let is_open = *reply.get(1)? == STATE_ESTABLISHED;
    let seconds_ago =
        |offset, count: u64| u32_at(info, offset).filter(|_| is_open && count > 0).map(|it| it as f64 / 1e3);
    let socket = Socket {
        sent_seconds_ago: seconds_ago(MILLISECONDS_SINCE_SENT, u32_at(info, DATA_SEGMENTS_SENT).unwrap_or(0)),
        received_seconds_ago: seconds_ago(MILLISECONDS_SINCE_RECEIVED, counter(BYTES_RECEIVED)),
        listens: *reply.get(1)? == STATE_LISTEN,
        local: end(4, 8),
        remote: end(6, 24),
        is_sending: u32_at(reply, 60)? > 0,
        peer_inode: 0,
        // So far only that it is established: a peer that has closed its end has no inode either.
        is_unaccepted: is_open,
        unread_bytes: u32_at(reply, 56)?,
        payload_bytes: counter(BYTES_ACKED).saturating_add(counter(BYTES_RECEIVED)),
    };
    Some((u32_at(reply, 68)?, socket))
}

/// The payload of each reply, or as many as came before an error.
fn dump(request: &[u8]) -> Vec<Vec<u8>> {
    let mut replies = Vec::new();
    let _: Option<()> = (|| {
        let (family, kind) = (AddressFamily::NETLINK, SocketType::DGRAM);
        let socket = rustix::net::socket_with(family, kind, SocketFlags::CLOEXEC, Some(netlink::SOCK_DIAG)).ok()?;
        sockopt::set_socket_timeout(&socket, sockopt::Timeout::Recv, Some(Duration::from_secs(1))).ok()?;
        let flags = (libc::NLM_F_REQUEST | libc::NLM_F_DUMP) as u16;
        let length = (16 + request.len() as u32).to_ne_bytes();
        let message =
            [&length[..], &SOCK_DIAG_BY_FAMILY.to_ne_bytes(), &flags.to_ne_bytes(), &[0; 8], request].concat();
        rustix::net::send(&socket, &message, SendFlags::empty()).ok()?;
        let mut buffer = vec![0; 64 << 10];
        loop {
            let (count, _) = rustix::net::recv(&socket, &mut buffer[..], RecvFlags::empty()).ok()?;
            let mut rest = buffer.get(..count).filter(|rest| !rest.is_empty())?;
            while let Some(length) = u32_at(rest, 0).map(|length| length as usize) {
                (u16::from_ne_bytes(bytes_at(rest, 4)?) == SOCK_DIAG_BY_FAMILY).then_some(())?;
                replies.push(rest.get(16..length)?.to_vec());
                rest = rest.get(length.next_multiple_of(4)..).unwrap_or_default();
            }
        }
    })();
    replies
}

#[cfg(test)]
mod tests {
    use std::io::Write;
    use std::net::{TcpListener, TcpStream};
    use std::os::fd::AsFd;
    use std::os::unix::net::UnixStream;

    fn inode(socket: impl AsFd) -> u64 {
        rustix::fs::fstat(socket).unwrap().st_ino
    }

    #[test]
    fn real_sockets_are_paired_with_their_queues() {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let mut client = TcpStream::connect(listener.local_addr().unwrap()).unwrap();
        let server = listener.accept().unwrap().0;
        client.write_all(&[0; 100]).unwrap();
        assert_eq!(server.peek(&mut [0; 100]).unwrap(), 100);
        let (mut left, right) = UnixStream::pair().unwrap();
        left.write_all(b"abc").unwrap();

        let all = super::all();
        assert!(all[&inode(&listener)].listens);
        assert_eq!(all[&inode(&client)].peer_inode, inode(&server));
        assert_eq!((all[&inode(&server)].unread_bytes, all[&inode(&server)].payload_bytes), (100, 100));
        assert_eq!((all[&inode(&right)].peer_inode, all[&inode(&right)].unread_bytes), (inode(&left), 3));
    }

    proptest::proptest! {
        #[test]
        fn any_reply_can_be_read(reply in proptest::collection::vec(proptest::prop_oneof![0..9u8, 0..=255u8], 0..240)) {
            proptest::prop_assert_eq!(super::parse_unix(&reply).is_some(), reply.len() >= 8);
            proptest::prop_assert_eq!(super::parse_tcp(&reply).is_some(), reply.len() >= 72);
        }
    }
}
