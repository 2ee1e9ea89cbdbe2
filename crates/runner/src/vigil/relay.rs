//! Stands in for the job towards whoever started hangdog: it passes each signal on once, stops when the job stops, and
//! learns how the job has ended.

use hangdog_model::{Exit, Pid};
use hangdog_sys::error::{Error, Result};
use hangdog_sys::signals::{self, Signals, wait_readable};
use hangdog_sys::{heritage, proc};
use hangdog_trial::sweep;
use hangdog_trial::witness::Witness;
use libc::{SIGCHLD, SIGCONT, SIGHUP, SIGINT, SIGPIPE, SIGQUIT, SIGTERM, SIGTSTP, SIGWINCH, SIGXFSZ};
use std::os::fd::AsFd;
use std::sync::mpsc::Receiver;
use std::time::{Duration, Instant};

/// A scheduler signals a job's processes one after another, and the witness may be among the last.
const TIME_TO_REACH_ALL: Duration = Duration::from_millis(30);
/// What the witness has had is matched with our own signals for this long.
const TESTIMONY_LASTS: Duration = Duration::from_secs(1);

pub(super) enum Notice {
    Started(Pid),
    Stopped(i32),
    Continued,
    Exited(Exit),
    Ending,
    CouldNotStart(String),
    CannotWatch(String),
    KeeperIsGone,
    AllIsTold,
}

pub enum Outcome {
    Exited(Exit),
    /// hangdog has ended it.
    EndedAsHung,
}

pub(super) struct Relay {
    caught: Signals,
    witness: Option<Witness>,
    notices: Receiver<Notice>,
    closing_seconds: f64,
    job: Option<Pid>,
    /// Signals that have yet to be passed on.
    pending: Vec<i32>,
    /// Signals that the witness has had, and that have not been matched yet.
    witnessed: Vec<(i32, Instant)>,
    /// The signal that has stopped the job, until we have stopped by it too.
    stop: Option<i32>,
    exit: Option<(Exit, Instant)>,
    is_ending: bool,
    is_keeper_gone: bool,
    is_all_told: bool,
}

/// Whether the terminal sends its keys' signals to our process group.
fn is_in_the_foreground() -> bool {
    proc::stat(std::process::id() as Pid).is_some_and(|own| own.tpgid == own.pgrp)
}

impl Relay {
    pub fn new(caught: Signals, witness: Option<Witness>, notices: Receiver<Notice>, closing_seconds: f64) -> Relay {
        Relay {
            caught,
            witness,
            notices,
            closing_seconds,
            job: None,
            pending: Vec::new(),
            witnessed: Vec::new(),
            stop: None,
            exit: None,
            is_ending: false,
            is_keeper_gone: false,
            is_all_told: false,
        }
    }

    pub fn run(mut self) -> Result<Outcome> {
        loop {
            let is_something_due = self.exit.is_some() || self.stop.is_some();
            wait_readable(&[self.caught.as_fd()], if is_something_due { 0.1 } else { 3600.0 });
            // These tell of our own children and writes.
            self.pending
                .extend(self.caught.take().into_iter().filter(|it| ![0, SIGCHLD, SIGPIPE, SIGXFSZ].contains(it)));
            self.take_notices()?;
            self.stop_with_the_job();
            // Orphans fall to us as the first process of a container, and the job does if its keeper is killed.
            if self.job.is_some() {
                sweep::reap(|pid, exit| {
                    self.exit = self.exit.or((Some(pid) == self.job).then(|| (exit, Instant::now())))
                });
            }
            match (self.job, self.exit) {
                (_, Some((exit, since))) if self.may_leave(since) => {
                    return Ok(if self.is_ending { Outcome::EndedAsHung } else { Outcome::Exited(exit) });
                }
                (Some(job), None) => self.pass_signals_on(job),
                _ => {}
            }
        }
    }

    /// Once the job has ended, a signal that asks for an end cuts the rest short.
    fn may_leave(&mut self, since: Instant) -> bool {
        const MOMENT: Duration = Duration::from_secs(1);
        if since.elapsed() < MOMENT {
            self.pending.clear();
        }
        let is_urged = self.pending.iter().any(|signal| [SIGINT, SIGTERM, SIGHUP, SIGQUIT].contains(signal));
        let is_overdue = since.elapsed().as_secs_f64() >= self.closing_seconds && !self.is_ending;
        self.is_all_told || is_urged || is_overdue
    }

    fn take_notices(&mut self) -> Result<()> {
        for notice in self.notices.try_iter() {
            match notice {
                Notice::Started(pid) => {
                    self.job = Some(pid);
                    heritage::let_go_of_descriptors();
                    // Whatever came before, the job has missed.
                    self.witness.as_mut().map(Witness::ask);
                }
                Notice::Stopped(signal) => self.stop = Some(signal),
                Notice::Continued => self.stop = None,
                Notice::Exited(exit) => self.exit = Some((exit, Instant::now())),
                Notice::Ending => self.is_ending = true,
                Notice::CouldNotStart(why) => return Err(Error::usage(why)),
                Notice::CannotWatch(why) => return Err(Error::internal(why)),
                Notice::KeeperIsGone if self.job.is_none() => {
                    return Err(Error::internal("the keeper ended unexpectedly"));
                }
                Notice::KeeperIsGone => self.is_keeper_gone = true,
                Notice::AllIsTold => self.is_all_told = true,
            }
        }
        Ok(())
    }

    fn stop_with_the_job(&mut self) {
        let of_our_child = self.job.filter(|_| self.is_keeper_gone).and_then(signals::take_terminal_stop);
        self.stop = of_our_child.or(self.stop);
        // A job that has been continued meanwhile, or is about to be, would leave us stopped for good.
        let is_due = self.job.is_some_and(proc::is_stopped) && !self.pending.contains(&SIGCONT);
        if let Some(signal) = self.stop.take_if(|_| is_due) {
            self.pending.retain(|signal| !signals::TERMINAL_STOPS.contains(signal));
            signals::stop_by(signal);
        }
    }

    /// Whether the job has had a signal from the same sender that we have had it from.
    fn has_had(&mut self, job: Pid, signal: i32) -> bool {
        let was_for_all = match self.witnessed.iter().position(|it| it.0 == signal) {
            Some(place) => (self.witnessed.remove(place), true).1,
            None => {
                self.witness.is_none()
                    && [SIGINT, SIGQUIT, SIGTSTP, SIGWINCH].contains(&signal)
                    && is_in_the_foreground()
            }
        };
        let group_of = |pid| proc::stat(pid).map(|stat| stat.pgrp);
        was_for_all && group_of(job) == group_of(std::process::id() as Pid)
    }

    fn pass_signals_on(&mut self, job: Pid) {
        if self.pending.is_empty() {
            return;
        }
        std::thread::sleep(TIME_TO_REACH_ALL);
        self.witnessed.retain(|it| it.1.elapsed() < TESTIMONY_LASTS);
        match self.witness.as_mut().and_then(Witness::ask) {
            Some(had) => self.witnessed.extend(had.into_iter().map(|signal| (signal, Instant::now()))),
            None => self.witness = None,
        }
        for signal in std::mem::take(&mut self.pending) {
            if !self.has_had(job, signal) {
                signals::send(job, signal);
            }
        }
    }
}
