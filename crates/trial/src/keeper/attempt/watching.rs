//! Runs the watcher beside a trial. Under `run` and the searches its first verdict ends the watching.

use super::Attempt;
use crate::examiner::Subject;
use crate::protocol::{News, Reply};
use crate::watcher::{self, Event, WatchSettings};
use hangdog_model::{Finding, Note, NoteKind, Scene};
use hangdog_sys::signals;
use std::io;
use std::ops::ControlFlow::{Break, Continue};
use std::sync::mpsc::{self, Receiver, Sender};
use std::thread::JoinHandle;

#[derive(Default)]
pub(super) struct Watching {
    thread: Option<JoinHandle<io::Result<()>>>,
    events: Option<Receiver<Event>>,
    /// For other threads that have something to tell.
    pub sender: Option<Sender<Event>>,
    pub verdict: Option<(Finding, Scene)>,
    /// What the look after a signal to hangdog has found.
    pub interruption: Option<(Finding, Scene)>,
    /// The note on the first fault.
    pub fault: Option<Note>,
    /// Why no thread could be started.
    pub obstacle: Option<io::Error>,
}

impl Watching {
    pub fn is_running(&self) -> bool {
        self.thread.as_ref().is_some_and(|thread| !thread.is_finished())
    }
}

impl Attempt<'_> {
    /// Does nothing if it has been called before.
    pub(super) fn start_watching(&mut self) {
        if self.watching.events.is_some() {
            return;
        }
        let settings = WatchSettings {
            subject: Subject::OwnJob,
            patience: self.spec.patience.clone(),
            timeout_seconds: self.spec.timeout_seconds,
            judging: self.spec.judging.clone(),
            devices: self.devices.clone(),
            fleet: self.fleet.clone(),
            channel: Some(self.channel.folder().to_owned()),
            vigil: self.spec.vigil,
        };
        let (sender, events) = mpsc::channel();
        self.watching.sender = Some(sender.clone());
        let goes_on = self.spec.vigil.is_some();
        let mut policy = move |event| {
            let flow = if matches!(event, Event::Hung(..)) && !goes_on { Break(()) } else { Continue(()) };
            let _ = sender.send(event);
            signals::wake();
            flow
        };
        let shared = self.shared.clone();
        self.watching.events = Some(events);
        match std::thread::Builder::new().spawn(move || watcher::watch(&settings, &shared, &mut policy)) {
            Ok(thread) => self.watching.thread = Some(thread),
            Err(error) => self.watching.obstacle = Some(error),
        }
    }

    pub(super) fn take_events(&mut self) {
        let watching = &mut self.watching;
        if let Some(Ok(Err(error))) = watching.thread.take_if(|thread| thread.is_finished()).map(JoinHandle::join) {
            watching.obstacle = Some(error);
        }
        for event in watching.events.iter().flat_map(Receiver::try_iter) {
            match event {
                Event::Status(status) => self.supervisor.send(&Reply::Status(status)),
                Event::Suspected(finding) | Event::AtOnePlace(finding) => {
                    self.supervisor.send(&Reply::Suspected(Box::new(finding)));
                }
                Event::Hung(finding, scene) | Event::OutOfTime(finding, scene) => {
                    watching.verdict = Some((finding, scene))
                }
                Event::Interrupted(finding, scene) => watching.interruption = Some((finding, scene)),
                Event::Fault(words) => {
                    let summary =
                        format!("hangdog's watcher failed and was started again, which is a bug in hangdog: {words}");
                    watching.fault.get_or_insert(Note::new(NoteKind::Watcher, summary));
                }
                Event::Recovered if self.spec.vigil.is_some() => {
                    if watching.verdict.take().is_none() && self.vigil.recover() {
                        self.supervisor.send(&Reply::News(News::Recovered));
                    }
                }
                Event::Recovered => {}
                Event::Pace(note, lasts) => self.supervisor.send(&Reply::News(News::Pace(note, lasts))),
            }
        }
    }
}
