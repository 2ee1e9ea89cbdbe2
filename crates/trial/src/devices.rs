//! Evidence from the devices that a job uses on this host.
//!
//! A sick driver blocks its callers, so the collectors run in a child process that can be abandoned. A thread of ours
//! tends that child, and callers wait only for the thread's answer, for as long as they choose. A job that has no
//! device open causes no child.

mod child;
mod tender;
#[cfg(test)]
mod tests;

pub(crate) use child::serve;
pub use hangdog_probe::collectors::Survey;

use child::{CollectorReply, Task};
use hangdog_model::{Device, Pid, words};
use hangdog_probe::collectors::Source;
use std::sync::mpsc;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};
use tender::{Errand, Settings, Tender};

/// The gaps between looks at what the job has open. They grow with the trial's age, from the first to the second.
const SHORTEST_GAP: Duration = Duration::from_millis(250);
const LONGEST_GAP: Duration = Duration::from_secs(30);
const MOST_DEVICES: usize = 256;

/// A handle. Its clones share one child, which goes when the last of them is dropped.
#[derive(Clone, Default)]
pub struct Devices(Arc<Inner>);

#[derive(Default)]
struct Inner {
    settings: Settings,
    trial: Arc<Mutex<TrialState>>,
    drivers: Tender,
    /// RAS has a child of its own, since it is most wanted when a driver has stopped answering.
    ras: Tender,
}

/// What is known of the trial under way.
struct TrialState {
    number: u64,
    began: Instant,
    next_notice: Instant,
    /// The job has been seen with a device open.
    has_device: bool,
    used: Vec<Device>,
}

impl Default for TrialState {
    fn default() -> TrialState {
        let began = Instant::now();
        TrialState { number: 0, began, next_notice: began + SHORTEST_GAP, has_device: false, used: Vec::new() }
    }
}

impl TrialState {
    fn put_off_notice(&mut self) {
        self.next_notice = Instant::now() + (self.began.elapsed() / 4).clamp(SHORTEST_GAP, LONGEST_GAP);
    }

    fn add_used(&mut self, survey: &Survey) {
        // A log's chips have no identity, and their cards are listed too.
        for reading in survey.readings.iter().filter(|reading| reading.cores.is_none()) {
            let seen = &reading.device;
            if let Some(known) = self.used.iter_mut().find(|known| known.name == seen.name) {
                // The highest is the clock that it works at, since an idle device slows down.
                known.clock_mhz = known.clock_mhz.max(seen.clock_mhz);
            } else if self.used.len() < MOST_DEVICES {
                self.used.push(seen.clone());
            }
        }
    }
}

fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

impl Devices {
    /// Faults and errors are counted from here, and `used` is emptied. Never blocks.
    pub fn begin_trial(&self) {
        let mut trial = lock(&self.0.trial);
        *trial = TrialState { number: trial.number + 1, ..TrialState::default() };
        drop(trial);
        if self.0.drivers.has_started() {
            self.send(&self.0.drivers, Task::BeginTrial, &[], None);
        }
    }

    /// Now and then has the job's devices looked for, and their errors listened to. It is for every tick: it mostly
    /// does nothing, and never waits.
    pub fn notice(&self, pids: &[Pid]) {
        let mut trial = lock(&self.0.trial);
        if !pids.is_empty() && Instant::now() >= trial.next_notice {
            trial.put_off_notice();
            drop(trial);
            self.send(&self.0.drivers, Task::Notice, pids, None);
        }
    }

    /// All that the job has been seen to use in this trial. Never blocks.
    pub fn used(&self) -> Vec<Device> {
        lock(&self.0.trial).used.clone()
    }

    /// The figures of the job's devices, within `seconds`. Those of traffic can take 0.2 s.
    pub fn read(&self, pids: &[Pid], seconds: f64) -> Survey {
        let answer = self.ask(&self.0.drivers, Task::Read, pids, seconds);
        self.survey_of(answer, "the job's devices are unseen")
    }

    /// NCCL's counts of collectives, within `seconds`. The job can feel this question, so it is only for a suspicion.
    pub fn launches(&self, pids: &[Pid], seconds: f64) -> Survey {
        let answer = self.ask(&self.0.ras, Task::Launches, pids, seconds);
        self.survey_of(answer, "NCCL's counts of collectives are unseen")
    }

    /// The sources of evidence that this host has, within `seconds`.
    pub fn sources(&self, seconds: f64) -> Result<Vec<Source>, String> {
        self.ask(&self.0.drivers, Task::Sources, &[], seconds).map(|answer| answer.sources)
    }

    /// Ends the children now, and waits a moment for that. It is for a process that exits while a thread still holds a
    /// handle: they would go by themselves, but only after it, and so as orphans.
    pub fn close(&self) {
        self.0.drivers.close();
        self.0.ras.close();
    }

    fn survey_of(&self, answer: Result<CollectorReply, String>, unseen: &str) -> Survey {
        match answer {
            Ok(answer) => answer.survey,
            Err(why) if lock(&self.0.trial).has_device => {
                Survey { blind_spots: vec![format!("{unseen}: {why}")], ..Survey::default() }
            }
            Err(_) => Survey::default(),
        }
    }

    fn ask(&self, tender: &Tender, task: Task, pids: &[Pid], seconds: f64) -> Result<CollectorReply, String> {
        let limit = Duration::try_from_secs_f64(seconds.min(3600.0)).unwrap_or_default();
        let (reply, answer) = mpsc::channel();
        self.send(tender, task, pids, Some((reply, Instant::now() + limit)));
        match answer.recv_timeout(limit) {
            Ok(answer) => answer,
            Err(_) => Err(format!("no answer came within {}, so a driver may be stuck", words::duration(seconds))),
        }
    }

    fn send(&self, tender: &Tender, task: Task, pids: &[Pid], caller: Option<tender::Caller>) {
        let trial = lock(&self.0.trial).number;
        tender.send(Errand { trial, task, pids: pids.to_vec(), caller }, &self.0.settings, &self.0.trial);
    }
}
