//! The process that runs the collectors. Its standard input is a socket, on which it answers each order.
//!
//! Standard output is not used for that, since a vendor's library may print there.

use hangdog_probe::collectors::{Collectors, Holdings, Roots, Source, Survey, ras};
use hangdog_sys::frames::{receive, send};
use hangdog_sys::signals;
use serde::{Deserialize, Serialize};
use std::io;
use std::os::fd::AsFd;
use std::os::unix::net::UnixStream;
use std::sync::mpsc::{self, Receiver};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Task {
    BeginTrial,
    Notice,
    Read,
    Launches,
    Sources,
}

#[derive(Serialize, Deserialize)]
pub struct CollectorOrder {
    pub roots: Roots,
    /// Every order has it, since the one that begins a trial is dropped if the child is busy.
    pub trial: u64,
    pub task: Task,
    pub job: Holdings,
    /// For a source that can keep a deadline.
    pub seconds: f64,
}

#[derive(Default, Serialize, Deserialize)]
pub struct CollectorReply {
    pub survey: Survey,
    pub sources: Vec<Source>,
}

/// Serves orders until the parent has gone or has hung up. This thread only listens, so it notices that even while a
/// driver holds the other.
pub fn serve() -> io::Result<u8> {
    let mut parent = UnixStream::from(io::stdin().as_fd().try_clone_to_owned()?);
    let answers = parent.try_clone()?;
    let (to_worker, orders) = mpsc::channel();
    std::thread::Builder::new().spawn(move || {
        // After a panic too, so that the parent need not wait for an answer.
        let _ = std::panic::catch_unwind(move || work(&orders, answers));
        signals::exit_at_once()
    })?;
    while let Ok(order) = receive(&mut parent)
        && to_worker.send(order).is_ok()
    {}
    signals::exit_at_once()
}

fn work(orders: &Receiver<CollectorOrder>, mut answers: UnixStream) -> io::Result<()> {
    let (mut collectors, mut last_trial) = (None, None);
    for CollectorOrder { roots, trial, task, job, seconds } in orders {
        let collectors = collectors.get_or_insert_with(|| Collectors::new(&roots));
        if last_trial.replace(trial) != Some(trial) {
            collectors.begin_trial();
        }
        let mut answer = CollectorReply::default();
        match task {
            Task::BeginTrial => {}
            Task::Notice => answer.survey = collectors.notice(&job),
            Task::Read => answer.survey = collectors.survey(&job),
            Task::Launches => answer.survey = ras::launches(&roots, &job, seconds),
            Task::Sources => answer.sources = collectors.sources(),
        }
        send(&mut answers, &answer)?;
    }
    Ok(())
}
