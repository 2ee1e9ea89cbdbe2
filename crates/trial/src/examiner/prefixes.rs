//! Asks `hangdog rank` for the scene of the processes below it.

use crate::wire::{HostScene, Question};
use hangdog_judge::hosts::Unpacker;
use hangdog_model::{Pid, Scene};
use hangdog_sys::frames::{receive, send};
use hangdog_sys::proc;
use hangdog_sys::signals::wait_readable;
use std::io;
use std::os::fd::AsFd;
use std::os::linux::net::SocketAddrExt;
use std::os::unix::net::{SocketAddr, UnixStream};
use std::time::{Duration, Instant};

/// Where the prefix with this pid listens.
pub fn address(pid: Pid) -> io::Result<SocketAddr> {
    SocketAddr::from_abstract_name(format!("hangdog rank {} {pid}", proc::machine()))
}

/// A question that has been put to a prefix.
pub(crate) struct Pending(UnixStream);

impl Pending {
    /// Puts a question to a prefix. Gives `None` if `pid` is no prefix, or cannot answer.
    pub fn ask(pid: Pid, question: &Question) -> Option<Pending> {
        proc::stat(pid).filter(|stat| stat.state != 'T')?;
        let mut stream = UnixStream::connect_addr(&address(pid).ok()?).ok()?;
        let server = rustix::net::sockopt::socket_peercred(&stream).ok()?.pid;
        (server.as_raw_pid() == pid && send(&mut stream, question).is_ok()).then_some(Pending(stream))
    }

    /// The scene, and whether any thread was stopped for it. Its time is that of the system's clock.
    pub fn wait(mut self, deadline: Instant, keep_going: &mut dyn FnMut() -> bool) -> Option<(Scene, bool)> {
        while !wait_readable(&[self.0.as_fd()], 0.05)[0] {
            (Instant::now() < deadline && keep_going()).then_some(())?;
        }
        self.0.set_read_timeout(Some(Duration::from_secs(5))).ok()?;
        let answer: HostScene = receive(&mut self.0).ok()?;
        Some((Unpacker::default().unpack(answer.scene?), answer.has_traced))
    }
}
