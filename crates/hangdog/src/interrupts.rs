//! Signals from the user. Keepers are in process groups of their own, so each is passed on as a request.
//!
//! The first Ctrl-C takes a last look and ends the job with a grace period, the second kills it, and the third leaves that to the keepers.

use crate::console;
use crate::error::Result;
use hangdog_model::exit_code;
use hangdog_trial::signals::{Signals, wait_readable};
use hangdog_trial::{Remote, Request};
use std::os::fd::AsFd;
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

struct State {
    remotes: Vec<Remote>,
    signal: Option<i32>,
    is_stopping: bool,
    suspended: Duration,
}

static STATE: Mutex<State> =
    Mutex::new(State { remotes: Vec::new(), signal: None, is_stopping: false, suspended: Duration::ZERO });

fn state() -> MutexGuard<'static, State> {
    STATE.lock().unwrap_or_else(PoisonError::into_inner)
}

fn broadcast(request: &Request) {
    let remotes = state().remotes.clone();
    remotes.iter().for_each(|remote| remote.send(request));
}

pub fn listen() -> Result<()> {
    // With SIGXFSZ caught, a limit on file size gives an error as a full disk does.
    let signals =
        Signals::catch(&[libc::SIGINT, libc::SIGTERM, libc::SIGHUP, libc::SIGQUIT, libc::SIGTSTP, libc::SIGXFSZ])?;
    std::thread::spawn(move || {
        let mut count = 0;
        loop {
            wait_readable(&[signals.as_fd()], 3600.0);
            for signal in signals.take() {
                match signal {
                    libc::SIGXFSZ => {}
                    libc::SIGTSTP => suspend(),
                    _ => {
                        count += 1;
                        interrupt(signal, count);
                    }
                }
            }
        }
    });
    Ok(())
}

#[allow(clippy::exit)]
fn interrupt(signal: i32, count: u32) {
    state().signal.get_or_insert(signal);
    match count {
        1 => {
            state().is_stopping = true;
            broadcast(&Request::Interrupt);
        }
        2 => broadcast(&Request::Kill),
        _ => std::process::exit(exit_code::interrupted(signal).into()),
    }
}

fn suspend() {
    broadcast(&Request::Pause);
    console::clear_status();
    let since = Instant::now();
    hangdog_trial::signals::stop_self();
    state().suspended += since.elapsed();
    broadcast(&Request::Resume);
}

/// Ends every trial and hook in flight, and lets no other start.
pub fn stop_all() {
    state().is_stopping = true;
    broadcast(&Request::End);
}

/// Lets no trial or hook start, and says whether that is news. Those in flight go on until `stop_all`.
pub fn be_first_to_stop() -> bool {
    !std::mem::replace(&mut state().is_stopping, true)
}

pub fn is_stopping() -> bool {
    state().is_stopping
}

pub fn signal() -> Option<i32> {
    state().signal
}

pub fn suspended() -> Duration {
    state().suspended
}

pub fn register(remote: &Remote) {
    state().remotes.push(remote.clone());
}

pub fn unregister(remote: &Remote) {
    state().remotes.retain(|other| other != remote);
}

/// Sends a request that starts something. An interrupt that came just before it would have found nothing to end.
pub fn begin(remote: &Remote, request: &Request) {
    remote.send(request);
    if is_stopping() {
        remote.send(&Request::End);
    }
}
