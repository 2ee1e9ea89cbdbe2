//! `hangdog rank -- CMD`: an ancestor for a process that a daemon starts, since Yama lets no other read it.
//!
//! Whoever examines the job leaves the processes below a prefix to the prefix, and asks it over a unix socket that only
//! its own user and root may use.

use super::scout::Scout;
use super::wire::{Answer, Question};
use crate::board::Shared;
use crate::clock::Clock;
use crate::examiner::{Examiner, Subject};
use crate::keeper::launch;
use crate::protocol::{Job, receive, send};
use crate::signals::{self, Signals, wait_readable};
use crate::sweep;
use hangdog_judge::hosts::Unpacker;
use hangdog_model::{Exit, OsText, Pid, Scene};
use hangdog_probe::proc;
use rustix::process::Signal;
use std::ffi::{OsStr, OsString};
use std::io;
use std::os::fd::AsFd;
use std::os::linux::net::SocketAddrExt;
use std::os::unix::net::{SocketAddr, UnixListener, UnixStream};
use std::os::unix::process::CommandExt;
use std::process::Command;
use std::sync::Arc;
use std::time::{Duration, Instant};

const TICK_SECONDS: f64 = 1.0;
const LONGEST_SILENCE: Duration = Duration::from_secs(60);

fn address(pid: Pid) -> io::Result<SocketAddr> {
    SocketAddr::from_abstract_name(format!("hangdog rank {} {pid}", hangdog_probe::origin::machine()))
}

/// Runs `command` as its only child, and ends as that does.
pub fn keep_rank(command: &[OsString]) -> io::Result<u8> {
    rustix::process::set_child_subreaper(Some(rustix::process::getpid()))?;
    let listener = UnixListener::bind_addr(&address(sweep::own_pid())?)?;
    let _ = std::fs::write("/proc/self/comm", crate::keeper::NAME);
    use libc::{SIGCHLD, SIGHUP, SIGINT, SIGQUIT, SIGTERM, SIGUSR1, SIGUSR2};
    let caught = Signals::catch(&[SIGCHLD, SIGHUP, SIGINT, SIGQUIT, SIGTERM, SIGUSR1, SIGUSR2])?;
    let child = Command::new(&command[0]).args(&command[1..]).spawn()?.id() as Pid;
    let shared = Shared::new();
    shared.board().clock = Clock::of_the_system();
    let for_scout = shared.clone();
    std::thread::spawn(move || serve(&listener, for_scout));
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
    let mut scout = Scout::new(Examiner::new(Subject::BelowPrefix, None, shared.clone(), Default::default()), true);
    loop {
        shared.board().pids = sweep::job_tree().into_iter().map(|(pid, _)| pid).collect();
        scout.examiner.tick();
        if wait_readable(&[listener.as_fd()], TICK_SECONDS)[0] {
            let _ = listener.accept().and_then(|(stream, _)| answer(stream, &mut scout));
        }
    }
}

fn answer(mut stream: UnixStream, scout: &mut Scout) -> io::Result<()> {
    let asker = rustix::net::sockopt::socket_peercred(&stream)?.uid;
    if asker != rustix::process::geteuid() && !asker.is_root() {
        return Ok(());
    }
    stream.set_read_timeout(Some(LONGEST_SILENCE))?;
    stream.set_write_timeout(Some(LONGEST_SILENCE))?;
    let question: Question = receive(&mut stream)?;
    // The asker hangs up when it has no more use for the answer.
    let answer = scout.answer(&question, &mut || !wait_readable(&[stream.as_fd()], 0.0)[0]);
    send(&mut stream, &answer)
}

/// A question that has been put to a prefix.
pub(crate) struct Pending(UnixStream);

impl Pending {
    /// Nothing if `pid` is no prefix, or cannot answer.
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
        let answer: Answer = receive(&mut self.0).ok()?;
        Some((Unpacker::default().unpack(answer.scene?), answer.has_traced))
    }
}

/// A job as one word, which means the same to a shell as to `exec`.
pub(crate) fn encode(job: &Job) -> String {
    serde_json::to_vec(job).unwrap_or_default().iter().map(|byte| format!("{byte:02x}")).collect()
}

/// Becomes a prefix of the job that `word` stands for, with its variables in its own environment.
pub(crate) fn start_encoded(word: &OsStr) -> io::Result<u8> {
    let byte = |pair: &[u8]| u8::from_str_radix(str::from_utf8(pair).ok()?, 16).ok();
    let job: Job = serde_json::from_slice(&Vec::from_iter(word.as_encoded_bytes().chunks(2).map_while(byte)))?;
    let mut command = Command::new(std::env::current_exe()?);
    command.args(["rank", "--"]).args(job.command.iter().map(OsText::to_os_string));
    command.envs(job.environment.iter().map(|(name, value)| (name, value.to_os_string())));
    let path = job.environment.iter().rfind(|(name, _)| name == "PYTHONPATH").map(|(_, path)| path.to_os_string());
    if let Some((ours, own)) = path.zip(std::env::var_os("PYTHONPATH").filter(|own| !own.is_empty())) {
        command.env("PYTHONPATH", [ours, own].join(OsStr::new(":")));
    }
    command.env(launch::OUTPUT_VARIABLE, launch::pipe_numbers([io::stdout().as_fd(), io::stderr().as_fd()]));
    // A host that does not share the folder runs the job in the one that it is entered at.
    job.folder.iter().for_each(|folder| drop(std::env::set_current_dir(folder.to_os_string())));
    Err(command.exec())
}
