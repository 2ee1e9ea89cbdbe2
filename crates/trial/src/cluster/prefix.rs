//! `hangdog rank -- CMD`: an ancestor for a process that a daemon starts, since Yama lets no other read it.
//!
//! Whoever examines the job leaves the processes below a prefix to the prefix, and asks it over a unix socket that only
//! its own user and root may use.

use super::remote_examiner::RemoteExaminer;
use crate::clock::Clock;
use crate::examiner::prefixes::address;
use crate::examiner::{Examiner, Subject};
use crate::job_state::Shared;
use crate::sweep;
use crate::wire::Question;
use hangdog_model::{Exit, Pid};
use hangdog_sys::frames::{receive, send};
use hangdog_sys::signals::{self, Signals, wait_readable};
use rustix::process::Signal;
use std::ffi::OsString;
use std::io;
use std::os::fd::AsFd;
use std::os::unix::net::{UnixListener, UnixStream};
use std::process::Command;
use std::sync::Arc;
use std::time::Duration;

const TICK_SECONDS: f64 = 1.0;
const LONGEST_SILENCE: Duration = Duration::from_secs(60);

/// Runs `command` as its only child, and ends as that does.
pub fn keep_rank(command: &[OsString]) -> io::Result<u8> {
    rustix::process::set_child_subreaper(Some(rustix::process::getpid()))?;
    let listener = UnixListener::bind_addr(&address(sweep::own_pid())?)?;
    hangdog_sys::proc::set_own_name(hangdog_sys::helper::KEEPER_NAME);
    use libc::{SIGCHLD, SIGHUP, SIGINT, SIGQUIT, SIGTERM, SIGUSR1, SIGUSR2};
    let caught = Signals::catch(&[SIGCHLD, SIGHUP, SIGINT, SIGQUIT, SIGTERM, SIGUSR1, SIGUSR2])?;
    let child = Command::new(&command[0]).args(&command[1..]).spawn()?.id() as Pid;
    let shared = Shared::new();
    shared.state().clock = Clock::of_the_system();
    let for_examiner = shared.clone();
    std::thread::spawn(move || serve(&listener, for_examiner));
    let exit = loop {
        let mut exit = None;
        sweep::reap(|pid, status| exit = exit.or((pid == child).then_some(status)));
        if let Some(exit) = exit {
            break exit;
        }
        wait_readable(&[caught.as_fd()], 3600.0);
        // Launchers signal a whole group, and a second SIGINT or SIGUSR1 would mean more than the first did.
        for signal in caught.take().into_iter().filter(|signal| [SIGTERM, SIGHUP].contains(signal)) {
            let signal = if signal == SIGTERM { Signal::TERM } else { Signal::HUP };
            sweep::signal_all(&[(child, sweep::own_pid())], &[signal]);
        }
    };
    match exit {
        Exit::Code(code) => Ok(code as u8),
        Exit::Signal(signal) => Ok(signals::die_of(signal)),
    }
}

fn serve(listener: &UnixListener, shared: Arc<Shared>) {
    let mut examiner =
        RemoteExaminer::new(Examiner::new(Subject::BelowPrefix, None, shared.clone(), Default::default()), true);
    loop {
        shared.state().processes.pids = sweep::job_tree().into_iter().map(|(pid, _)| pid).collect();
        examiner.examiner.tick();
        if wait_readable(&[listener.as_fd()], TICK_SECONDS)[0] {
            let _ = listener.accept().and_then(|(stream, _)| answer(stream, &mut examiner));
        }
    }
}

fn answer(mut stream: UnixStream, examiner: &mut RemoteExaminer) -> io::Result<()> {
    let asker = rustix::net::sockopt::socket_peercred(&stream)?.uid;
    if asker != rustix::process::geteuid() && !asker.is_root() {
        return Ok(());
    }
    stream.set_read_timeout(Some(LONGEST_SILENCE))?;
    stream.set_write_timeout(Some(LONGEST_SILENCE))?;
    let question: Question = receive(&mut stream)?;
    // The asker hangs up when it has no more use for the answer.
    let answer = examiner.answer(&question, &mut || !wait_readable(&[stream.as_fd()], 0.0)[0]);
    send(&mut stream, &answer)
}
