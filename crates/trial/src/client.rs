//! The supervisor's end of a keeper.

use crate::protocol::{Reply, Request};
use crate::signals;
use hangdog_model::Pid;
use std::io::{self, Read};
use std::os::fd::AsFd;
use std::os::unix::process::CommandExt;
use std::process::{Child, ChildStdin, ChildStdout, Command, Stdio};
use std::sync::{Arc, Mutex, PoisonError};
use std::time::{Duration, Instant};

/// Counted in waits of a second each, so that time spent suspended does not count.
const LONGEST_SILENCE: u32 = 120;
const EXIT_DEADLINE: Duration = Duration::from_secs(15);

/// Sends requests from any thread.
#[derive(Clone)]
pub struct Remote(Arc<Mutex<Option<ChildStdin>>>);

impl PartialEq for Remote {
    fn eq(&self, other: &Remote) -> bool {
        Arc::ptr_eq(&self.0, &other.0)
    }
}

impl Remote {
    /// A keeper that is gone shows in `receive`.
    pub fn send(&self, request: &Request) {
        if let Some(pipe) = &mut *self.0.lock().unwrap_or_else(PoisonError::into_inner) {
            let _ = request.write(pipe);
        }
    }
}

pub struct Keeper {
    child: Child,
    pub remote: Remote,
    replies: Option<ChildStdout>,
    is_holding: bool,
}

impl Keeper {
    /// Starts this program again, which must call `serve` when given `KEEPER_ARGUMENT`.
    pub fn start() -> io::Result<Keeper> {
        // Should a keeper be killed, its job then falls to us and not to init.
        rustix::process::set_child_subreaper(Some(rustix::process::getpid()))?;
        let mut command = Command::new("/proc/self/exe");
        // In a group of its own, it outlives a signal to ours and cleans up.
        command.arg0(crate::keeper::NAME).arg(crate::KEEPER_ARGUMENT).process_group(0);
        let mut child = command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped()).spawn()?;
        let (remote, replies) = (Remote(Arc::new(Mutex::new(child.stdin.take()))), child.stdout.take());
        Ok(Keeper { child, remote, replies, is_holding: false })
    }

    pub fn pid(&self) -> Pid {
        self.child.id() as Pid
    }

    pub fn receive(&mut self) -> io::Result<Reply> {
        let replies = self.replies.as_mut().ok_or(io::ErrorKind::BrokenPipe)?;
        let has_spoken = (0..LONGEST_SILENCE).any(|_| signals::wait_readable(&[replies.as_fd()], 1.0)[0]);
        if let Some(Ok(reply)) = has_spoken.then(|| Reply::read(replies)) {
            return Ok(reply);
        }
        let _ = self.child.kill();
        let mut said = String::new();
        if let Some(stderr) =
            self.child.stderr.take().filter(|stderr| signals::wait_readable(&[stderr.as_fd()], 1.0)[0])
        {
            let _ = stderr.take(2000).read_to_string(&mut said);
        }
        let fate = if has_spoken { "ended unexpectedly" } else { "stopped answering" };
        Err(io::Error::other(format!("the keeper process {fate} {}", said.trim()).trim_end().to_owned()))
    }

    /// Leaves the keeper and its hung job running after this program has ended.
    pub fn hold(&mut self) {
        self.remote.send(&Request::Hold);
        self.is_holding = true;
    }
}

impl Drop for Keeper {
    fn drop(&mut self) {
        self.remote.0.lock().unwrap_or_else(PoisonError::into_inner).take();
        self.replies = None;
        let deadline = Instant::now() + EXIT_DEADLINE;
        while !self.is_holding && matches!(self.child.try_wait(), Ok(None)) && Instant::now() < deadline {
            std::thread::sleep(Duration::from_micros(500));
        }
    }
}
