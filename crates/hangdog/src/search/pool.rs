//! The slots that run a search's trials, each on a thread of its own.

use crate::error::{Error, Result};
use crate::interrupts;
use crate::slot::{Activation, Brake, Slot};
use hangdog_model::Trial;
use hangdog_trial::{Job, Request};
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::mpsc::{self, Receiver, Sender};
use std::thread::Scope;
use std::time::{Duration, Instant};

/// How a slot's trial ended.
pub struct Landing {
    pub slot: usize,
    /// Nothing if it was lost, abandoned or interrupted.
    pub trial: Option<Trial>,
    /// With all that goes with it, such as resetting a device.
    pub seconds: f64,
}

enum Word {
    Ready(usize, Option<String>),
    Landed(Box<Landing>),
    Failed(usize, Error),
}

struct Worker {
    jobs: Sender<(Job, Option<Activation>)>,
    brake: Brake,
    is_busy: bool,
}

pub struct Pool {
    workers: Vec<Worker>,
    words: Receiver<Word>,
    /// With their hosts, longest idle first.
    idle: Vec<(usize, Option<String>)>,
    is_open: Arc<AtomicBool>,
}

fn work(
    mut slot: Slot,
    index: usize,
    jobs: Receiver<(Job, Option<Activation>)>,
    words: &Sender<Word>,
    is_open: &AtomicBool,
) -> Result<()> {
    while slot.get_ready(&|| is_open.load(Ordering::Relaxed))? {
        let _ = words.send(Word::Ready(index, slot.host().map(str::to_owned)));
        let Ok((job, activation)) = jobs.recv() else { break };
        slot.activation = activation;
        let (began, trial) = (Instant::now(), slot.run(&job)?);
        let _ =
            words.send(Word::Landed(Box::new(Landing { slot: index, trial, seconds: began.elapsed().as_secs_f64() })));
    }
    Ok(())
}

impl Pool {
    pub fn new<'scope>(scope: &'scope Scope<'scope, '_>, slots: Vec<Slot<'scope>>) -> Pool {
        let ((sender, words), is_open) = (mpsc::channel(), Arc::new(AtomicBool::new(true)));
        let start = |(index, slot): (usize, Slot<'scope>)| {
            let ((jobs, given), words, is_open) = (mpsc::channel(), Sender::clone(&sender), is_open.clone());
            let brake = slot.brake.clone();
            scope.spawn(move || {
                let ended = catch_unwind(AssertUnwindSafe(|| work(slot, index, given, &words, &is_open)));
                if let Err(error) = ended.unwrap_or_else(|_| Err(Error::internal("a slot's thread panicked"))) {
                    let _ = words.send(Word::Failed(index, error));
                }
            });
            Worker { jobs, brake, is_busy: false }
        };
        Pool { workers: slots.into_iter().enumerate().map(start).collect(), words, idle: Vec::new(), is_open }
    }

    pub fn in_flight(&self) -> usize {
        self.workers.iter().filter(|worker| worker.is_busy).count()
    }

    /// Makes the first idle slot whose host `suits` the next to be given a trial, and says whether there is one.
    pub fn choose_slot(&mut self, suits: impl Fn(Option<&str>) -> bool) -> bool {
        let chosen = self.idle.iter().position(|(_, host)| suits(host.as_deref()));
        chosen.inspect(|&at| self.idle[..=at].rotate_right(1)).is_some()
    }

    pub fn next_slot(&self) -> Option<usize> {
        self.idle.first().map(|&(slot, _)| slot)
    }

    /// Gives the slot, unless none is idle.
    pub fn start(&mut self, job: Job, activation: Option<Activation>) -> Option<usize> {
        let slot = self.next_slot()?;
        self.idle.remove(0);
        let worker = &mut self.workers[slot];
        worker.brake.release();
        worker.is_busy = worker.jobs.send((job, activation)).is_ok();
        Some(slot)
    }

    /// Waits a moment for a slot to land its trial or to become idle.
    pub fn wait(&mut self) -> Result<Option<Landing>> {
        match self.words.recv_timeout(Duration::from_millis(100)) {
            Ok(Word::Ready(slot, host)) => self.idle.push((slot, host)),
            Ok(Word::Landed(landing)) => {
                self.workers[landing.slot].is_busy = false;
                return Ok(Some(*landing));
            }
            Ok(Word::Failed(slot, error)) => {
                self.workers[slot].is_busy = false;
                return Err(error);
            }
            Err(_) => {}
        }
        Ok(None)
    }

    /// Runs one trial, again if it is lost. Nothing if interrupted.
    pub fn run(&mut self, job: &Job, activation: Option<&Activation>) -> Result<Option<Trial>> {
        while self.in_flight() > 0 || !interrupts::is_stopping() {
            if self.in_flight() == 0 {
                self.start(job.clone(), activation.cloned());
            }
            if let Some(trial) = self.wait()?.and_then(|landing| landing.trial) {
                return Ok(Some(trial));
            }
        }
        Ok(None)
    }

    /// Ends the trials in flight, which then count for nothing. With `last_look`, one that has stalled is recorded.
    pub fn abandon(&mut self, last_look: bool) -> Result<()> {
        let request = if last_look { Request::Interrupt } else { Request::End };
        self.workers.iter().filter(|worker| worker.is_busy).for_each(|worker| worker.brake.pull_with(&request));
        while self.in_flight() > 0 {
            self.wait()?;
        }
        Ok(())
    }
}

impl Drop for Pool {
    fn drop(&mut self) {
        self.is_open.store(false, Ordering::Relaxed);
        self.workers.iter().for_each(|worker| worker.brake.pull());
    }
}
