//! Asks the shim inside each torch process for its flight recorder.

mod entries;
pub mod history;
pub mod pickle;

use crate::namespaces;
use hangdog_model::{Pid, Process, Scene, ThreadState};
use std::collections::HashMap;
use std::io::{Read, Write};
use std::os::unix::net::UnixStream;
use std::path::Path;
use std::time::{Duration, Instant};

const LARGEST_ANSWER: u64 = 16 << 20;

/// What the shim is asked for, as the byte that asks for it.
#[derive(Clone, Copy)]
pub enum Wanted {
    /// The calls that are unfinished or last, as JSON.
    Latest = b'l' as isize,
    /// All calls with their stacks, as pickles.
    History = b'h' as isize,
}

/// Asks these processes at once, and gives an answer or `None` for each that has a recorder.
///
/// The shim needs the GIL to answer, so one may well stay silent for all these `seconds`.
pub fn ask(processes: &[&Process], channel: &Path, wanted: Wanted, seconds: f64) -> HashMap<Pid, Option<Vec<u8>>> {
    let mut asked = Vec::new();
    for process in processes {
        let socket = channel.join(format!("{}.flight", namespaces::inner_pid(process.pid).unwrap_or(process.pid)));
        if socket.exists() {
            let can_answer = process.threads[0].state != ThreadState::Stopped;
            let stream = can_answer.then(|| connect(&socket, process.pid)).flatten();
            asked.push((process.pid, stream.filter(|mut stream| stream.write_all(&[wanted as u8]).is_ok())));
        }
    }
    let deadline = Instant::now() + Duration::from_secs_f64(seconds);
    asked.into_iter().map(|(pid, stream)| (pid, stream.and_then(|stream| receive(&stream, deadline)))).collect()
}

/// Adds the calls that each recorder has yet to see finished.
pub fn read_recorders(scene: &mut Scene, channel: &Path, seconds: f64) {
    let mut answers = ask(&Vec::from_iter(&scene.processes), channel, Wanted::Latest, seconds);
    for process in &mut scene.processes {
        let Some(answer) = answers.remove(&process.pid) else { continue };
        let calls = answer.and_then(|text| entries::parse(&text));
        process.recorder_is_silent = calls.is_none();
        process.collectives = calls.unwrap_or_default();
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

pub fn receive(stream: &UnixStream, deadline: Instant) -> Option<Vec<u8>> {
    // An answer that is ready may be larger than the socket holds, and so needs a moment even after the deadline.
    const SHORTEST_WAIT: Duration = Duration::from_millis(20);
    stream.set_read_timeout(Some(deadline.saturating_duration_since(Instant::now()).max(SHORTEST_WAIT))).ok()?;
    let mut text = Vec::new();
    stream.take(LARGEST_ANSWER).read_to_end(&mut text).ok()?;
    Some(text)
}
