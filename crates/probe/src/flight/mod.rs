//! Asks the shim inside each torch process for its flight recorder.

mod entries;

use crate::namespaces;
use hangdog_model::{Collective, Pid, Scene, ThreadState};
use std::io::Read;
use std::os::unix::net::UnixStream;
use std::path::Path;
use std::time::{Duration, Instant};

const LARGEST_ANSWER: u64 = 16 << 20;

/// Adds what the recorders hold. The shim needs the GIL to answer, so one may well stay silent for all these `seconds`.
pub fn read_recorders(scene: &mut Scene, channel: &Path, seconds: f64) {
    let mut asked = Vec::new();
    for process in &mut scene.processes {
        let socket = channel.join(format!("{}.flight", namespaces::inner_pid(process.pid).unwrap_or(process.pid)));
        if socket.exists() {
            let can_answer = process.threads[0].state != ThreadState::Stopped;
            asked.push((can_answer.then(|| connect(&socket, process.pid)).flatten(), process));
        }
    }
    let deadline = Instant::now() + Duration::from_secs_f64(seconds);
    for (stream, process) in asked {
        let answer = stream.and_then(|stream| receive(stream, deadline));
        process.recorder_is_silent = answer.is_none();
        process.collectives = answer.unwrap_or_default();
    }
}

/// Connects to a rank's shim without blocking, which a full backlog would do for ever.
fn connect(path: &Path, pid: Pid) -> Option<UnixStream> {
    use rustix::net::{AddressFamily, SocketAddrUnix, SocketFlags, SocketType};
    let flags = SocketFlags::CLOEXEC | SocketFlags::NONBLOCK;
    let socket = rustix::net::socket_with(AddressFamily::UNIX, SocketType::STREAM, flags, None).ok()?;
    rustix::net::connect(&socket, &SocketAddrUnix::new(path).ok()?).ok()?;
    // Processes in different containers may have the same pid, and so the same name for their sockets.
    rustix::net::sockopt::socket_peercred(&socket).ok().filter(|peer| peer.pid.as_raw_pid() == pid)?;
    let stream = UnixStream::from(socket);
    stream.set_nonblocking(false).ok()?;
    Some(stream)
}

fn receive(stream: UnixStream, deadline: Instant) -> Option<Vec<Collective>> {
    // An answer that is ready may be larger than the socket holds, and so needs a moment even after the deadline.
    const SHORTEST_WAIT: Duration = Duration::from_millis(20);
    stream.set_read_timeout(Some(deadline.saturating_duration_since(Instant::now()).max(SHORTEST_WAIT))).ok()?;
    let mut text = Vec::new();
    stream.take(LARGEST_ANSWER).read_to_end(&mut text).ok()?;
    entries::parse(&text)
}
