//! Takes a last look at a rank that is crashing, failing or leaving, while its shim keeps it waiting.
//!
//! `python/hangdog/_last.py` is the other end. A crash is held because `faulthandler` writes to a socket that is full.

use crate::job_state::{Shared, Urgent};
use crate::protocol::Judging;
use hangdog_model::Pid;
use rustix::net::RecvFlags;
use std::io::Read;
use std::os::fd::{AsFd, BorrowedFd};
use std::os::unix::net::{UnixListener, UnixStream};
use std::sync::Arc;

/// Any further processes crash without a look.
const MOST_LINES: usize = 256;
/// The first look at a large program has its symbols to load.
const LONGEST_HOLD_SECONDS: f64 = 10.0;
/// Only the first few crashes of a trial are held: a job may get over any number of them.
const MOST_HOLDS: usize = 4;
/// The first byte of every pickle.
const PICKLE: u8 = 0x80;

#[derive(Clone, Copy, PartialEq)]
enum Stage {
    Silent,
    /// It is kept in its handler until the look is over, or until this time.
    Held(f64),
    /// What it writes is read and dropped, so that it dies of its own signal and not of a broken pipe.
    Released,
}

struct Line {
    pid: Pid,
    stream: UnixStream,
    stage: Stage,
}

#[derive(Default)]
pub struct Farewells {
    lines: Vec<Line>,
    holds: usize,
}

impl Farewells {
    /// What to wait on, beside the listener.
    pub fn fds(&self) -> impl Iterator<Item = BorrowedFd<'_>> {
        self.lines.iter().filter(|line| !matches!(line.stage, Stage::Held(_))).map(|line| line.stream.as_fd())
    }

    pub fn is_holding(&self) -> bool {
        self.lines.iter().any(|line| matches!(line.stage, Stage::Held(_)))
    }

    /// Deals with whatever has come, without waiting.
    pub fn attend(&mut self, listener: &UnixListener, shared: &Arc<Shared>, judging: &Judging) {
        for (stream, _) in std::iter::from_fn(|| listener.accept().ok()) {
            if let Ok(peer) = rustix::net::sockopt::socket_peercred(&stream)
                && self.lines.len() < MOST_LINES
            {
                self.lines.push(Line { pid: peer.pid.as_raw_pid(), stream, stage: Stage::Silent });
            }
        }
        for mut line in std::mem::take(&mut self.lines) {
            let mut first = [0];
            match (line.stage, rustix::net::recv(&line.stream, &mut first, RecvFlags::PEEK | RecvFlags::DONTWAIT)) {
                (_, Err(rustix::io::Errno::AGAIN)) => {}
                (_, Err(_) | Ok((0, _))) => continue,
                (Stage::Silent, _) if first == [PICKLE] => {
                    read_trail(line, shared.clone(), judging.clone());
                    continue;
                }
                (Stage::Silent, _) => line.stage = self.hold(line.pid, shared),
                (Stage::Held(until), _) => {
                    let state = shared.state();
                    if state.urgent.is_none() || state.is_over || state.clock.now() > until {
                        line.stage = Stage::Released;
                    }
                }
                (Stage::Released, _) => drop(line.stream.read(&mut [0; 4096])),
            }
            self.lines.push(line);
        }
    }

    fn hold(&mut self, pid: Pid, shared: &Shared) -> Stage {
        self.holds += 1;
        if self.holds > MOST_HOLDS {
            return Stage::Released;
        }
        let mut state = shared.state();
        state.seen.last_moments.crashing.push(pid);
        state.ask_for(Urgent::AfterFailure);
        shared.wake_watcher();
        Stage::Held(state.clock.now() + LONGEST_HOLD_SECONDS)
    }
}

/// Reads on a thread of its own, since reading a process can block. The rank goes on when its line is closed.
fn read_trail(line: Line, shared: Arc<Shared>, judging: Judging) {
    let read = move || {
        let now = shared.now();
        if let Some(mut trail) =
            hangdog_probe::of_ending_rank(&line.stream, line.pid, &judging.code, !judging.no_values)
        {
            trail.left_at_seconds = trail.left_at_seconds.map(|_| now);
            shared.state().seen.last_moments.keep_own_trail(line.pid, trail);
        }
    };
    let _ = std::thread::Builder::new().spawn(read);
}
