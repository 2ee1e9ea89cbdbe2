//! The slots that run a command's trials, each on a thread of its own.

use crate::slot::{Abort, Activation, Slot};
use hangdog_model::{Held, Trial};
use hangdog_sys::error::{Error, Result};
use hangdog_trial::{Job, Request};
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::mpsc::{self, Receiver, Sender};
use std::thread::Scope;
use std::time::{Duration, Instant};

/// How a slot's trial ended.
pub struct TrialResult {
    pub slot: usize,
    /// Empty if it was lost, abandoned or interrupted.
    pub trial: Option<Trial>,
    /// How long it took with all that goes with it, such as resetting a device.
    pub seconds: f64,
    /// The job, if it was left alive.
    pub held: Option<Held>,
}

/// What a slot's thread tells the pool.
enum News {
    /// It can take a trial, on this host if Slurm has placed it.
    Ready(usize, Option<String>),
    Ended(Box<TrialResult>),
    Failed(usize, Error),
}

type Order = (Job, Option<Activation>);

struct Worker {
    /// Its thread ends once this is dropped.
    orders: Option<Sender<Order>>,
    abort: Abort,
    is_busy: bool,
}

pub struct Pool {
    workers: Vec<Worker>,
    news: Receiver<News>,
    /// The idle slots with their hosts, longest idle first.
    idle: Vec<(usize, Option<String>)>,
    is_open: Arc<AtomicBool>,
}

fn work(
    mut slot: Slot,
    index: usize,
    orders: Receiver<Order>,
    news: &Sender<News>,
    is_open: &AtomicBool,
) -> Result<()> {
    while slot.get_ready(&|| is_open.load(Ordering::Relaxed))? {
        let _ = news.send(News::Ready(index, slot.host().map(str::to_owned)));
        let Ok((job, activation)) = orders.recv() else { break };
        slot.activation = activation;
        let began = Instant::now();
        let trial = slot.run(&job, |_| {})?;
        let result = TrialResult { slot: index, trial, seconds: began.elapsed().as_secs_f64(), held: slot.held.take() };
        let _ = news.send(News::Ended(Box::new(result)));
    }
    slot.leave();
    Ok(())
}

impl Pool {
    pub fn new<'scope>(scope: &'scope Scope<'scope, '_>, slots: Vec<Slot<'scope>>) -> Pool {
        let (sender, news) = mpsc::channel();
        let mut pool = Pool { workers: Vec::new(), news, idle: Vec::new(), is_open: Arc::new(true.into()) };
        for (index, slot) in slots.into_iter().enumerate() {
            let (orders, given) = mpsc::channel();
            pool.workers.push(Worker { orders: Some(orders), abort: slot.abort.clone(), is_busy: false });
            let (news, is_open) = (sender.clone(), pool.is_open.clone());
            scope.spawn(move || {
                let ended = catch_unwind(AssertUnwindSafe(|| work(slot, index, given, &news, &is_open)));
                if let Err(error) = ended.unwrap_or_else(|_| Err(Error::internal("a slot's thread panicked"))) {
                    let _ = news.send(News::Failed(index, error));
                }
            });
        }
        pool
    }

    pub fn in_flight(&self) -> usize {
        self.workers.iter().filter(|worker| worker.is_busy).count()
    }

    /// Makes the first idle slot whose host `suits` the next to be given a trial, and says whether there is one.
    pub fn choose_slot(&mut self, suits: impl Fn(Option<&str>) -> bool) -> bool {
        let Some(chosen) = self.idle.iter().position(|(_, host)| suits(host.as_deref())) else { return false };
        self.idle[..=chosen].rotate_right(1);
        true
    }

    pub fn next_slot(&self) -> Option<usize> {
        self.idle.first().map(|&(slot, _)| slot)
    }

    /// Starts a trial in the next slot, and gives that slot unless none is idle.
    pub fn start(&mut self, job: Job, activation: Option<Activation>) -> Option<usize> {
        let slot = self.next_slot()?;
        self.idle.remove(0);
        let worker = &mut self.workers[slot];
        worker.abort.reset();
        worker.is_busy = worker.orders.as_ref()?.send((job, activation)).is_ok();
        Some(slot)
    }

    /// Gives the nodes of the idle slots back to Slurm.
    pub(crate) fn release_idle_nodes(&mut self) {
        for (slot, _) in self.idle.extract_if(.., |(_, host)| host.is_some()) {
            self.workers[slot].orders = None;
        }
    }

    /// Waits a moment for a slot to end its trial or to become idle.
    pub fn wait(&mut self) -> Result<Option<TrialResult>> {
        match self.news.recv_timeout(Duration::from_millis(100)) {
            Ok(News::Ready(slot, host)) => self.idle.push((slot, host)),
            Ok(News::Ended(result)) => {
                self.workers[result.slot].is_busy = false;
                return Ok(Some(*result));
            }
            Ok(News::Failed(slot, error)) => {
                self.workers[slot].is_busy = false;
                return Err(error);
            }
            Err(_) => {}
        }
        Ok(None)
    }

    fn abort_all(&self, request: &Request) {
        for worker in self.workers.iter().filter(|worker| worker.is_busy) {
            worker.abort.request(request);
        }
    }

    /// Ends the trials in flight, which then count for nothing. With `last_look`, one that has stalled is recorded.
    pub fn abandon(&mut self, last_look: bool) -> Result<()> {
        self.abort_all(if last_look { &Request::Interrupt } else { &Request::End });
        while self.in_flight() > 0 {
            self.wait()?;
        }
        Ok(())
    }
}

impl Drop for Pool {
    fn drop(&mut self) {
        self.is_open.store(false, Ordering::Relaxed);
        self.abort_all(&Request::End);
    }
}
