//! Tells what the keeper of a watched job has seen: on stderr, in the record, and in the status and the metrics.

use super::Shared;
use super::acting::{self, Deed};
use crate::evidence;
use crate::invocation::Message;
use hangdog_model::{Event, FORMAT, JobState, Note, NoteKind, Status, Verdict, words};
use hangdog_sys::error::{Error, Result};
use hangdog_trial::{News, Reply, TrialOutcome};
use std::sync::mpsc::{self, Receiver, Sender};
use std::time::{Instant, SystemTime};

/// Later ones are still told and counted, but the record grows no more.
const MOST_RECORDED: u64 = 1000;

struct Teller<'a> {
    shared: &'a Shared,
    deeds: Sender<Deed>,
    status: Status,
    /// When the hang began that the job is in.
    hung_since: Option<Instant>,
    recorded: u64,
    has_warned: bool,
    is_ending: bool,
}

/// Goes on until the keeper is gone, and then closes the record.
pub(super) fn tell(shared: &Shared, replies: Receiver<Reply>) {
    let (deeds, to_do) = mpsc::channel();
    let status =
        Status { format: FORMAT, record: shared.session.folder.to_string_lossy().into_owned(), ..Status::default() };
    let mut teller =
        Teller { shared, deeds, status, hung_since: None, recorded: 0, has_warned: false, is_ending: false };
    let result = std::thread::scope(|scope| {
        scope.spawn(|| acting::act(shared, to_do));
        let result = replies.iter().find_map(|reply| teller.take(reply));
        let result = result.unwrap_or_else(|| teller.lose_the_keeper());
        drop(teller);
        result
    });
    shared.session.close(&result);
}

impl Teller<'_> {
    fn say(&self, line: &str) {
        self.shared.session.tell(Message::Progress(line));
    }

    /// Trouble with the disk is told once, and stops nothing.
    fn warn_once(&mut self, result: Result<()>) {
        if let Some(error) = result.err().filter(|_| !std::mem::replace(&mut self.has_warned, true)) {
            self.shared.session.tell(Message::Warning(&format!("{error}; the job runs on, and is still watched")));
        }
    }

    fn record(&mut self, event: Event) {
        self.recorded += 1;
        if self.recorded <= MOST_RECORDED || self.status.state == JobState::Ended {
            let written = self.shared.session.append(&event);
            self.warn_once(written);
            self.shared.session.renew_page();
        }
    }

    fn note(&mut self, note: Note) {
        self.say(&note.summary);
        self.record(Event::Note { at_seconds: self.shared.session.elapsed_seconds(), note });
    }

    fn publish(&mut self) {
        let folder = &self.shared.session.folder;
        self.status.updated = SystemTime::UNIX_EPOCH.elapsed().map_or(0, |it| it.as_secs());
        self.status.quiet_seconds =
            self.hung_since.map_or(self.status.quiet_seconds, |since| since.elapsed().as_secs_f64());
        let metrics =
            hangdog_report::status::metrics(&self.status, &folder.file_name().unwrap_or_default().to_string_lossy());
        let files = [folder.join(hangdog_record::METRICS_NAME)].into_iter().chain(self.shared.watch.metrics.clone());
        let written = Vec::from_iter(files.map(|file| hangdog_record::replace_file(&file, metrics.as_bytes())));
        let written =
            written.into_iter().fold(hangdog_record::write_status(folder, &self.status), std::result::Result::and);
        self.warn_once(written.map_err(Error::from));
    }

    /// Gives how the record is to end, once there is nothing more to tell.
    fn take(&mut self, reply: Reply) -> Option<Result<()>> {
        match reply {
            Reply::News(news) => self.take_news(news),
            Reply::Judged(outcome) => self.tell_of_hang(*outcome),
            Reply::Suspected(finding) => self.shared.session.show_stall(&finding, None),
            Reply::CouldNotStart(why) | Reply::Exhausted(why) => return Some(Err(Error::usage(why))),
            Reply::Ended { outcome, .. } => {
                self.tell_of_end(outcome.map(|outcome| *outcome));
                return Some(Ok(()));
            }
            _ => {}
        }
        None
    }

    fn take_news(&mut self, news: News) {
        match news {
            News::Started(pid) => self.status.pid = Some(pid),
            News::Heartbeat { quiet_seconds, is_idle } if self.hung_since.is_none() => {
                self.status.quiet_seconds = quiet_seconds;
                self.status.state = if is_idle { JobState::Idle } else { JobState::Working };
            }
            News::Recovered => {
                let length = words::duration(self.end_hang());
                self.status.recoveries += 1;
                self.publish();
                self.note(Note::new(
                    NoteKind::Recovered,
                    format!("the job has recovered, after {length} without progress"),
                ));
            }
            News::Pace(note, lasts) => {
                let told = if note.kind == NoteKind::Slowdown {
                    &mut self.status.slowdown
                } else {
                    &mut self.status.straggler
                };
                *told = lasts.then(|| note.summary.clone());
                self.note(note);
            }
            News::Ending => {
                self.is_ending = true;
                self.say("ending the hung job");
            }
            News::TestEnded(test) => {
                self.end_hang();
                self.say(&format!("{test} has been failed, and the other tests go on"));
                let _ = self.deeds.send(Deed::AfterTest);
            }
            News::Exited(exit) => self.status.exit = Some(exit),
            News::Heartbeat { .. } | News::Stopped(_) | News::Continued => {}
        }
        self.publish();
    }

    /// Gives how long it lasted.
    fn end_hang(&mut self) -> f64 {
        (self.status.state, self.status.finding, self.status.quiet_seconds) = (JobState::Working, None, 0.0);
        self.hung_since.take().map_or(0.0, |since| since.elapsed().as_secs_f64())
    }

    /// Numbers a hang or the job's end, and keeps its evidence if there is room.
    fn keep(&mut self, TrialOutcome { trial, scene, .. }: &mut TrialOutcome) {
        let session = &self.shared.session;
        trial.number = session.next_trial_number();
        let (timeline, mut kept) = (trial.timeline.take(), trial.clone());
        if evidence::is_wanted(session, trial) && self.recorded < MOST_RECORDED {
            scene.iter().for_each(|scene| evidence::save_scene(session, &mut kept, scene));
            timeline.iter().for_each(|timeline| evidence::save_timeline(session, &mut kept, timeline));
        } else {
            evidence::thin(&mut kept);
        }
        trial.evidence.clone_from(&kept.evidence);
        self.record(Event::Trial(Box::new(kept)));
    }

    fn tell_of_hang(&mut self, mut outcome: TrialOutcome) {
        let Some(finding) = outcome.trial.finding.clone() else { return };
        let length = std::time::Duration::try_from_secs_f64(finding.stalled_seconds.unwrap_or(0.0)).unwrap_or_default();
        let finding = self.shared.session.state().tally.secrets.mask(&finding).unwrap_or(finding);
        self.keep(&mut outcome);
        self.hung_since = Instant::now().checked_sub(length).or(Some(Instant::now()));
        (self.status.hangs, self.status.finding) = (self.status.hangs + 1, Some(finding.clone()));
        self.status.state = if self.status.state == JobState::Ended { JobState::Ended } else { JobState::Hung };
        self.publish();
        // The hook goes first, since a stderr that nobody reads may block.
        let _ = self.deeds.send(Deed::AfterHang(Box::new(outcome)));
        self.shared.session.tell(Message::Hang(&finding));
    }

    fn tell_of_end(&mut self, outcome: Option<TrialOutcome>) {
        let was_hung = self.hung_since.take().is_some();
        if was_hung && outcome.as_ref().is_some_and(|it| it.trial.verdict == Verdict::Pass) && !self.is_ending {
            (self.status.recoveries, self.status.finding) = (self.status.recoveries + 1, None);
            self.note(Note::new(NoteKind::Recovered, "the job has recovered, and has ended well".to_owned()));
        }
        self.status.state = JobState::Ended;
        match outcome {
            // The job's own timeout has ended a stall. If that has been told of, it is not told twice.
            Some(outcome) if outcome.trial.verdict == Verdict::Hang && !was_hung => self.tell_of_hang(outcome),
            Some(outcome) if outcome.trial.verdict == Verdict::Hang => {}
            Some(mut outcome) => self.keep(&mut outcome),
            None => {}
        }
        self.publish();
    }

    fn lose_the_keeper(&mut self) -> Result<()> {
        let error = Error::internal("hangdog's keeper has ended unexpectedly, so the job runs on unwatched");
        (self.status.state, self.hung_since) = (JobState::Unwatched, None);
        self.publish();
        self.shared.session.tell(Message::Warning(&error.to_string()));
        Err(error)
    }
}
