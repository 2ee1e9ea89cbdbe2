//! The requests that a server has been sent and has not answered, going by what its TCP sockets did last.

use crate::waits::Descriptors;
use crate::waits::sockets::Socket;
use hangdog_model::{Pid, Request};
use std::collections::HashSet;

/// A connection's last word is a request if it came after the last answer, or has not even been read.
fn seconds_unanswered(socket: &Socket) -> Option<f64> {
    let is_last_word = |&ago: &f64| socket.unread_bytes > 0 || socket.sent_seconds_ago.is_none_or(|sent| ago < sent);
    socket.received_seconds_ago.filter(is_last_word)
}

pub fn unanswered(pids: &[Pid]) -> Vec<Request> {
    let descriptors = Descriptors::read(pids);
    let sockets = descriptors.open_to_others();
    let port = |socket: &Socket| socket.local.map_or(0, |local| local.port());
    let ports = HashSet::<u16>::from_iter(sockets.iter().filter(|it| it.1.listens).map(|it| port(it.1)));
    let (served, upstream): (Vec<_>, Vec<_>) = sockets.into_iter().partition(|it| ports.contains(&port(it.1)));
    let awaited_since = |socket: &Socket| {
        socket
            .sent_seconds_ago
            .filter(|_| seconds_unanswered(socket).is_none() && socket.received_seconds_ago != socket.sent_seconds_ago)
    };
    let last_asked_upstream = upstream.iter().filter_map(|it| awaited_since(it.1)).fold(f64::INFINITY, f64::min);
    let request = |(socket_id, socket): (u64, &Socket)| {
        // A listening socket counts the connections that wait to be accepted, and does not know since when.
        let seconds =
            if socket.listens { (socket.unread_bytes > 0).then_some(0.0) } else { seconds_unanswered(socket) }?;
        let client = socket.remote.filter(|_| !socket.listens);
        Some(Request { socket_id, port: port(socket), client, seconds, is_passed_on: last_asked_upstream <= seconds })
    };
    served.into_iter().filter_map(request).collect()
}
