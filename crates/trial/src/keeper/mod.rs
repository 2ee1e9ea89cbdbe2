//! The keeper: a small subreaper above the job, reused from trial to trial.
//!
//! As the job's ancestor it may read the job's stacks under Yama, and orphans fall to it. It ends the whole tree as
//! soon as its supervisor is gone, however that went. Only the keeper of `watch` leaves its job running then.

mod alarms;
mod attempt;
mod channel;
mod exits;
mod farewells;
pub(crate) mod launch;
mod lineage;
mod marks;
mod oom;
mod outpost;
mod output;

use crate::clock::Clock;
use crate::cluster::{Fleet, remote};
use crate::devices::Devices;
use crate::protocol::{HEARTBEAT_SECONDS, Hook, HookEnd, Reply, Request};
use crate::sweep;
use channel::Channel;
use exits::Connector;
use hangdog_model::Pid;
use hangdog_sys::frames::receive;
use hangdog_sys::helper::Role;
use hangdog_sys::signals::{self, Signals};
use hangdog_sys::{heritage, proc};
use rustix::process::Signal;
use serde::de::DeserializeOwned;
use std::cell::OnceCell;
use std::fs::File;
use std::io;
use std::os::fd::{AsFd, BorrowedFd, RawFd};
use std::sync::Arc;

/// The keeper's ties to the world above it.
struct SupervisorPipe {
    requests: File,
    replies: File,
    signals: Signals,
    /// The supervisor has closed its end.
    is_alone: bool,
    is_terminated: bool,
    /// Slurm has started this keeper, and may take its node away.
    is_away: bool,
    /// It is in the process group of a watched job, whose signals are not meant for it.
    ignores_signals: bool,
    /// SIGCONT has come, so this process may have been stopped for any time.
    was_continued: bool,
}

impl SupervisorPipe {
    fn send(&mut self, reply: &Reply) {
        let _ = reply.write(&mut self.replies);
    }

    /// Waits for a request, a signal or any of `others`, and says which of those can be read.
    fn wait<T: DeserializeOwned>(&mut self, others: &[BorrowedFd], seconds: f64) -> (Option<T>, Vec<bool>) {
        let mut fds = [others, &[self.signals.as_fd()]].concat();
        fds.extend((!self.is_alone).then(|| self.requests.as_fd()));
        let mut ready = signals::wait_readable(&fds, seconds);
        let own = ready.split_off(others.len());
        if own[0] {
            let caught = self.signals.take();
            self.was_continued |= caught.contains(&libc::SIGCONT);
            self.is_terminated |= !self.ignores_signals
                && caught.iter().any(|&signal| ![0, libc::SIGCHLD, libc::SIGXFSZ].contains(&signal));
        }
        let request = (own.get(1) == Some(&true)).then(|| receive(&mut self.requests));
        self.is_alone |= matches!(request, Some(Err(_)));
        (request.and_then(Result::ok), ready)
    }

    fn must_end(&self) -> bool {
        self.is_alone || self.is_terminated
    }
}

/// Serves requests on standard input until it closes, and gives the exit status.
pub fn serve(role: Role) -> io::Result<u8> {
    rustix::process::set_child_subreaper(Some(rustix::process::getpid()))?;
    let mut supervisor = SupervisorPipe {
        requests: io::stdin().as_fd().try_clone_to_owned()?.into(),
        replies: io::stdout().as_fd().try_clone_to_owned()?.into(),
        signals: Signals::catch(&[
            libc::SIGCHLD,
            libc::SIGTERM,
            libc::SIGINT,
            libc::SIGHUP,
            libc::SIGQUIT,
            libc::SIGXFSZ,
        ])?,
        is_alone: false,
        is_terminated: false,
        is_away: role != Role::Keeper,
        ignores_signals: false,
        was_continued: false,
    };
    if supervisor.is_away {
        remote::greet(&mut supervisor.replies)?;
    }
    if role == Role::Outpost {
        return outpost::serve(supervisor).map(|()| 0);
    }
    let (fleet, devices) = (Arc::new(Fleet::default()), Devices::default());
    let mut tools: Option<(Channel, Option<Connector>)> = None;
    let (mut has_survivors, mut fatal_signals) = (false, OnceCell::new());
    while !supervisor.must_end() {
        match supervisor.wait(&[], 3600.0).0 {
            Some(Request::Trial(spec)) => {
                match tools
                    .take()
                    .filter(|(channel, _)| channel.is_whole())
                    .map_or_else(|| Ok((Channel::create()?, Connector::open())), io::Result::Ok)
                {
                    Ok(made) => {
                        let (channel, connector) = tools.insert(made);
                        has_survivors = attempt::run(
                            &spec,
                            &mut supervisor,
                            channel,
                            connector.as_ref(),
                            &fleet,
                            &devices,
                            &mut fatal_signals,
                        );
                    }
                    Err(error) => supervisor.send(&Reply::Exhausted(format!(
                        "no temporary folder could be made in /dev/shm or TMPDIR: {error}"
                    ))),
                }
            }
            Some(Request::Hook(hook)) => {
                let reply = run_hook(&hook, &mut supervisor)
                    .map_or_else(|error| Reply::CouldNotStart(error.to_string()), Reply::HookEnded);
                supervisor.send(&reply);
            }
            Some(_) => {}
            None => drop(sweep::reap(|_, _| {})),
        }
    }
    fleet.close();
    devices.close();
    if !has_survivors {
        sweep::end_descendants();
    }
    Ok(0)
}

/// Serves the one job of `watch` over the socket with this number, and gives the exit status.
pub fn accompany(line: RawFd) -> io::Result<u8> {
    rustix::process::set_child_subreaper(Some(rustix::process::getpid()))?;
    let line = File::from(heritage::take_over(line)?);
    let mut supervisor = SupervisorPipe {
        requests: line.try_clone()?,
        replies: line,
        signals: Signals::catch(&signals::catchable())?.with_stops_of_children(),
        is_alone: false,
        is_terminated: false,
        is_away: false,
        ignores_signals: true,
        was_continued: false,
    };
    let Request::Trial(spec) = receive(&mut supervisor.requests)? else { return Ok(0) };
    let (fleet, devices) = (Arc::new(Fleet::default()), Devices::default());
    match Channel::create().and_then(Channel::with_mortal_beat_pipe) {
        Ok(channel) => {
            let connector = Connector::open();
            attempt::run(&spec, &mut supervisor, &channel, connector.as_ref(), &fleet, &devices, &mut OnceCell::new());
        }
        Err(error) => supervisor.send(&Reply::Exhausted(format!("no temporary folder could be made: {error}"))),
    }
    fleet.close();
    devices.close();
    Ok(0)
}

fn run_hook(hook: &Hook, supervisor: &mut SupervisorPipe) -> io::Result<HookEnd> {
    // The trials to come may need a server that an earlier hook has started.
    let of_earlier_hooks = sweep::job_tree();
    let pid = launch::hook(hook)?;
    let (mut clock, mut next_heartbeat) = (Clock::start(), HEARTBEAT_SECONDS);
    let timeout = hook.timeout_seconds.unwrap_or(f64::INFINITY);
    let mut paused: Vec<(Pid, Pid)> = Vec::new();
    let end = loop {
        let mut exit = None;
        sweep::reap(|reaped, status| exit = exit.or((reaped == pid).then_some(status)));
        if let Some(exit) = exit {
            return Ok(HookEnd::Exited(exit));
        } else if clock.now() >= timeout {
            break HookEnd::TimedOut;
        } else if clock.now() >= next_heartbeat {
            next_heartbeat += HEARTBEAT_SECONDS;
            supervisor.send(&Reply::Alive);
        }
        match supervisor.wait(&[], next_heartbeat.min(timeout) - clock.now()).0 {
            Some(Request::End | Request::Interrupt | Request::Kill) => break HookEnd::Interrupted,
            _ if supervisor.must_end() => break HookEnd::Interrupted,
            Some(Request::Pause) => paused = pause(&mut clock, sweep::job_tree()),
            Some(Request::Resume) => resume(&mut clock, &paused),
            _ => {}
        }
    };
    sweep::end_all_but(&of_earlier_hooks);
    Ok(end)
}

/// Stops the tree, and gives those that were not stopped already. SIGTSTP would be ignored in another session.
fn pause(clock: &mut Clock, mut tree: Vec<(Pid, Pid)>) -> Vec<(Pid, Pid)> {
    clock.pause();
    tree.retain(|&(pid, _)| proc::stat(pid).is_some_and(|stat| stat.state != 'T'));
    sweep::signal_all(&tree, &[Signal::STOP]);
    tree
}

fn resume(clock: &mut Clock, paused: &[(Pid, Pid)]) {
    sweep::signal_all(paused, &[Signal::CONT]);
    clock.resume();
}
