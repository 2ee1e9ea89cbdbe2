//! The supervisor's end of a keeper.

use crate::clock::comes_true_within;
use crate::cluster::remote::{self, Client, Greeting, Refusal};
use crate::protocol::{Reply, Request};
use hangdog_model::{OsText, Pid};
use hangdog_sys::frames::send;
use hangdog_sys::helper::Role;
use hangdog_sys::signals::wait_readable;
use std::io;
use std::os::fd::AsFd;
use std::os::unix::process::ExitStatusExt;
use std::process::{ChildStdin, ChildStdout, ExitStatus};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex, PoisonError};
use std::time::Duration;

/// Counted in waits of a second each, so that time spent suspended does not count.
const LONGEST_SILENCE: u32 = 120;
const LONGEST_SILENCE_AWAY: u32 = 60;
/// Once it has been told to end its job, and somebody is waiting. It speaks every few seconds.
const LONGEST_SILENCE_LEAVING: u32 = 12;
pub(crate) const EXIT_DEADLINE: Duration = Duration::from_secs(15);

/// Sends requests from any thread. It notes whether the latest was to end.
#[derive(Clone)]
pub struct Remote(Arc<Mutex<Option<ChildStdin>>>, Arc<AtomicBool>);

impl PartialEq for Remote {
    fn eq(&self, other: &Remote) -> bool {
        Arc::ptr_eq(&self.0, &other.0)
    }
}

impl Remote {
    /// A keeper that is gone shows in `receive`.
    pub fn send(&self, request: &Request) {
        self.1.store(matches!(request, Request::End | Request::Interrupt | Request::Kill), Ordering::Relaxed);
        if let Some(pipe) = &mut *self.0.lock().unwrap_or_else(PoisonError::into_inner) {
            let _ = send(pipe, request);
        }
    }
}

pub struct Keeper {
    client: Client,
    pub remote: Remote,
    replies: Option<ChildStdout>,
    is_holding: bool,
    is_away: bool,
    /// It is waiting in a queue, or has stopped answering, so it will not end by itself.
    is_mute: bool,
}

impl Keeper {
    /// Starts this program again, as a keeper.
    pub fn start() -> io::Result<Keeper> {
        // Should a keeper be killed, its job then falls to us and not to init.
        rustix::process::set_child_subreaper(Some(rustix::process::getpid()))?;
        // In a group of its own, it outlives a signal to ours and cleans up.
        Ok(Keeper::behind(Client::start(Role::Keeper.command(&()))?, false))
    }

    /// Has `via` start `program` as a keeper on `host`, or wherever it chooses. It cannot be used before its `greeting`.
    pub fn start_away(via: &[String], host: &str, program: &OsText) -> io::Result<Keeper> {
        Ok(Keeper::behind(Client::of_keeper(&remote::command_line(via, host, program), Role::PlacedKeeper)?, true))
    }

    fn behind(mut client: Client, is_away: bool) -> Keeper {
        let (remote, replies) =
            (Remote(Arc::new(Mutex::new(client.child.stdin.take())), Arc::default()), client.child.stdout.take());
        Keeper { client, remote, replies, is_holding: false, is_away, is_mute: is_away }
    }

    /// The keeper's greeting, or `None` if it has not come within `seconds`.
    pub fn greeting(&mut self, seconds: f64) -> Option<Result<Greeting, Refusal>> {
        let replies = self.replies.as_mut().filter(|replies| wait_readable(&[replies.as_fd()], seconds)[0])?;
        let greeting = remote::read_greeting(&mut Patient(replies, &|| LONGEST_SILENCE_AWAY));
        self.is_mute = !matches!(greeting, Some(Ok(_)));
        Some(greeting.unwrap_or_else(|| {
            self.client.end(Duration::from_secs(1));
            Err(self.client.refusal())
        }))
    }

    /// Whether an idle keeper has ended.
    pub fn is_gone(&mut self) -> bool {
        crate::sweep::has_ended(&mut self.client.child)
    }

    pub fn pid(&self) -> Pid {
        self.client.child.id() as Pid
    }

    pub fn receive(&mut self) -> io::Result<Reply> {
        let replies = self.replies.as_mut().ok_or(io::ErrorKind::BrokenPipe)?;
        let seconds = || match self.is_away {
            true if self.remote.1.load(Ordering::Relaxed) => LONGEST_SILENCE_LEAVING,
            true => LONGEST_SILENCE_AWAY,
            false => LONGEST_SILENCE,
        };
        let error = match Reply::read(&mut Patient(replies, &seconds)) {
            Ok(reply) => return Ok(reply),
            Err(error) => error,
        };
        self.is_mute = true;
        let ending = hangdog_sys::proc::stat(self.pid()).and_then(|stat| stat.exit_code).filter(|_| !self.is_away);
        let status = ending.and_then(|status| ExitStatus::from_raw(status).signal());
        if !self.is_away {
            let _ = self.client.child.kill();
        }
        let fate = match (error.kind(), status) {
            (io::ErrorKind::TimedOut, _) => "stopped answering".to_owned(),
            (_, Some(signal)) => format!("ended unexpectedly, by {}", hangdog_model::signal_name(signal)),
            _ => "ended unexpectedly".to_owned(),
        };
        let said = self.client.last_words().map(|words| format!(": {words}")).unwrap_or_default();
        Err(io::Error::other(format!("the keeper process {fate}{said}")))
    }

    /// Leaves the keeper and its hung job running after this program has ended.
    pub fn hold(&mut self) {
        self.remote.send(&Request::Hold);
        self.is_holding = true;
    }
}

/// Waits so many seconds for each read, since a host can die in the middle of a message.
struct Patient<'a>(&'a mut ChildStdout, &'a dyn Fn() -> u32);

impl io::Read for Patient<'_> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let has_spoken =
            (0..).take_while(|&waited| waited < self.1()).any(|_| wait_readable(&[self.0.as_fd()], 1.0)[0]);
        if has_spoken { self.0.read(buffer) } else { Err(io::ErrorKind::TimedOut.into()) }
    }
}

impl Drop for Keeper {
    fn drop(&mut self) {
        self.remote.0.lock().unwrap_or_else(PoisonError::into_inner).take();
        self.replies = None;
        if self.is_away {
            return self.client.end(if self.is_mute { Duration::ZERO } else { EXIT_DEADLINE });
        }
        comes_true_within(EXIT_DEADLINE, || self.is_holding || self.is_gone());
        crate::sweep::stop_sparing(self.pid());
    }
}
