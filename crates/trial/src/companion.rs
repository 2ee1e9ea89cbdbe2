//! The supervisor's end of the keeper of `watch`. That keeper's standard streams are the job's, so it is spoken to over a socket.

use crate::client::EXIT_DEADLINE;
use crate::clock::comes_true_within;
use crate::protocol::{Reply, Request, Spec};
use hangdog_sys::frames::send;
use hangdog_sys::helper::Role;
use hangdog_sys::heritage;
use std::io;
use std::os::fd::AsRawFd;
use std::os::unix::net::UnixStream;
use std::process::Child;
use std::sync::{Mutex, PoisonError};

pub struct Companion {
    keeper: Mutex<Child>,
    line: UnixStream,
    /// Keeps the requests of two threads apart.
    turn: Mutex<()>,
}

impl Companion {
    /// Starts the keeper, which starts the job. Should the keeper be killed, the job falls to this process.
    pub fn start(spec: Spec) -> io::Result<Companion> {
        rustix::process::set_child_subreaper(Some(rustix::process::getpid()))?;
        let (line, theirs) = UnixStream::pair()?;
        let mut command = Role::Companion.command(&theirs.as_raw_fd());
        heritage::hand_down(&mut command, theirs.into());
        let companion = Companion { keeper: Mutex::new(command.spawn()?), line, turn: Mutex::default() };
        companion.send(&Request::Trial(Box::new(spec)));
        Ok(companion)
    }

    /// A keeper that is gone shows in `receive`.
    pub fn send(&self, request: &Request) {
        let _turn = self.turn.lock().unwrap_or_else(PoisonError::into_inner);
        let _ = send(&mut &self.line, request);
    }

    /// Gives `None` once the keeper is gone.
    pub fn receive(&self) -> Option<Reply> {
        Reply::read(&mut &self.line).ok()
    }

    /// The keeper tidies up after its last reply. A scheduler would cut that short, if we were to leave before it.
    pub fn wait_for_its_end(&self) {
        let mut keeper = self.keeper.lock().unwrap_or_else(PoisonError::into_inner);
        comes_true_within(EXIT_DEADLINE, || crate::sweep::has_ended(&mut keeper));
    }
}
