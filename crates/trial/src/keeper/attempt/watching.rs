//! Starts a trial's watcher, and starts it again if it dies: an unwatched job would hang for ever.

use super::Attempt;
use crate::examiner::Subject;
use crate::signals;
use crate::watcher::{Brief, Watcher};
use hangdog_model::{Note, NoteKind};
use std::thread::JoinHandle;

/// A watcher that keeps dying is started again after this long, times the number of its deaths.
const PAUSE_SECONDS: f64 = 0.5;
const MOST_FAILED_STARTS: u32 = 3;

#[derive(Default)]
pub(super) struct Watching {
    thread: Option<JoinHandle<()>>,
    has_returned: bool,
    deaths: u32,
    next_start: f64,
    failed_starts: u32,
    /// What the first one to die said.
    last_words: Option<String>,
    /// Why none can be started.
    pub obstacle: Option<String>,
}

impl Watching {
    pub fn is_running(&self) -> bool {
        self.thread.as_ref().is_some_and(|thread| !thread.is_finished())
    }

    pub fn note(&self) -> Option<Note> {
        let summary =
            |words| format!("hangdog's watcher failed and was started again, which is a bug in hangdog: {words}");
        self.last_words.as_ref().map(|words| Note::new(NoteKind::Watcher, summary(words)))
    }

    fn collect(&mut self, now: f64) {
        match self.thread.take_if(|thread| thread.is_finished()).map(JoinHandle::join) {
            None => {}
            Some(Ok(())) => self.has_returned = true,
            Some(Err(panic)) => {
                let words = panic.downcast_ref::<String>().map(String::as_str).or(panic.downcast_ref().copied());
                self.last_words.get_or_insert(words.unwrap_or_default().to_owned());
                self.next_start = now + PAUSE_SECONDS * f64::from(self.deaths);
                self.deaths += 1;
            }
        }
    }
}

impl Attempt<'_> {
    pub(super) fn keep_watching(&mut self, now: f64) {
        self.watching.collect(now);
        if self.watching.thread.is_some() || self.watching.has_returned || now < self.watching.next_start {
            return;
        }
        let brief = Brief {
            subject: Subject::OwnJob,
            patience: self.spec.patience.clone(),
            timeout_seconds: self.spec.timeout_seconds,
            judging: self.spec.judging.clone(),
            devices: self.devices.clone(),
            fleet: self.fleet.clone(),
            channel: Some(self.channel.folder().to_owned()),
        };
        let shared = self.shared.clone();
        let watch = move || {
            let verdict = Watcher::new(brief, shared.clone()).run();
            shared.board().verdict = verdict;
            signals::wake();
        };
        match std::thread::Builder::new().spawn(watch) {
            Ok(thread) => self.watching.thread = Some(thread),
            Err(error) => {
                self.watching.failed_starts += 1;
                let is_hopeless = self.watching.failed_starts >= MOST_FAILED_STARTS;
                self.watching.obstacle =
                    is_hopeless.then(|| format!("no thread could be started to watch the job: {error}"));
            }
        }
    }
}
