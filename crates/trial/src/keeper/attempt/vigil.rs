//! The policy of `watch`: each hang is told and the watching goes on. The job is ended only if that was asked for.

use super::Attempt;
use super::hung_test::HungTest;
use crate::pacer;
use crate::protocol::{HEARTBEAT_SECONDS, News, Reply, Then, TrialOutcome, Vigil};
use hangdog_judge::SUSPECTED_SECONDS;
use hangdog_model::{Certainty, Exit, Finding, Pid, Scene, Trial, Verdict};
use hangdog_sys::{heritage, proc, signals};
use std::time::Duration;

/// For the watcher to let go of the threads that it traces.
const LETTING_GO: Duration = Duration::from_secs(5);

/// A hang that has been told of, and lasts.
struct Standing {
    test: Option<String>,
    /// Until then it is not sure enough to end the job for.
    may_end_at: f64,
    /// The diagnosis, once the supervisor has run its hook.
    words: Option<String>,
}

#[derive(Default)]
pub(super) struct State {
    standing: Option<Standing>,
    pub hung_test: Option<HungTest>,
    pub may_go_on: bool,
    is_stopped: bool,
    is_idle: bool,
    next_heartbeat: f64,
}

impl State {
    pub fn clear_to_act(&mut self, words: &str) {
        self.standing.iter_mut().for_each(|standing| standing.words = Some(words.to_owned()));
    }

    /// Says whether there was a hang to recover from.
    pub fn recover(&mut self) -> bool {
        self.standing.take().is_some()
    }
}

impl Attempt<'_> {
    pub(super) fn tell(&mut self, news: News) {
        self.supervisor.send(&Reply::News(news));
    }

    pub(super) fn keep_vigil(&mut self, vigil: Vigil) -> Reply {
        let root = self.roots[0].0;
        self.tell(News::Started(root));
        heritage::let_go_of_descriptors();
        heritage::block_only([]);
        self.lineage.may_rest = true;
        self.start_watching();
        if let Some(events) = self.watching.sender.clone().filter(|_| !vigil.is_service) {
            pacer::start(self.shared.clone(), self.channel.folder(), self.spec, events);
        }
        while self.exit().is_none() && !self.must_end() {
            self.turn(if self.vigil.hung_test.is_some() { 0.05 } else { 1.0 });
            // Nothing is made of them until the end, and this job may have none.
            self.marks.gaps.clear();
            self.follow_stops(root);
            self.send_heartbeat();
            self.follow_hung_test();
            if let Some((finding, scene)) = self.watching.verdict.take() {
                self.tell_of_hang(finding, scene);
            }
            if self.act(vigil.then) {
                self.tell(News::Ending);
                return Reply::Ended { outcome: None, survivors: self.end_job().1 };
            }
        }
        self.take_leave()
    }

    /// The time for which the terminal has stopped the job is no stall. The supervisor stops and goes on with the job.
    fn follow_stops(&mut self, root: Pid) {
        let stop = signals::take_terminal_stop(root);
        let was_stopped = self.vigil.is_stopped;
        // An examination that is still going on makes a stopped job look traced.
        self.vigil.is_stopped = stop.is_some() || was_stopped && matches!(proc::state(root), Some('T' | 't'));
        match stop {
            Some(signal) => {
                self.shared.state().clock.pause();
                self.send_heartbeat();
                self.tell(News::Stopped(signal));
            }
            None if was_stopped && !self.vigil.is_stopped => self.tell(News::Continued),
            None => {}
        }
        // A hang that stands is not ended by a SIGCONT that changes nothing.
        let was_continued = std::mem::take(&mut self.supervisor.was_continued) && self.vigil.standing.is_none();
        if !self.vigil.is_stopped && (was_stopped || was_continued) {
            self.shared.state().start_afresh();
        }
    }

    fn send_heartbeat(&mut self) {
        let state = self.shared.state();
        let (now, is_idle) = (state.clock.now(), state.seen.is_idle || self.vigil.is_stopped);
        let quiet_seconds = now - state.seen.watch.last_progress().max(state.said.last_mark);
        drop(state);
        if std::mem::replace(&mut self.vigil.is_idle, is_idle) != is_idle || now >= self.vigil.next_heartbeat {
            self.vigil.next_heartbeat = now + HEARTBEAT_SECONDS;
            self.tell(News::Heartbeat { quiet_seconds, is_idle });
        }
    }

    fn tell_of_hang(&mut self, finding: Finding, scene: Scene) {
        let (finding, scene) = self.behind_dead_peer(finding, scene);
        let (seconds, examinations) = (self.shared.now(), self.shared.state().seen.examinations);
        // A rhythm is enough to tell of a hang, but a job is ended on no weaker grounds than under `run`.
        let is_sure = finding.certainty == Some(Certainty::Proven) || self.spec.patience.given().is_some();
        let may_end_at =
            if is_sure { seconds } else { seconds - finding.stalled_seconds.unwrap_or(0.0) + SUSPECTED_SECONDS };
        let test = finding.position.test.clone().filter(|_| finding.position.is_in_test());
        self.vigil.standing = Some(Standing { test, may_end_at, words: None });
        let trial =
            Trial { verdict: Verdict::Hang, seconds, examinations, devices: self.devices.used(), ..Trial::default() };
        let outcome =
            TrialOutcome { trial: Trial { finding: Some(finding), ..trial }, scene: Some(scene), acquittal: None };
        self.supervisor.send(&Reply::Judged(Box::new(outcome)));
    }

    /// Does what was asked for to a hang that still stands. Says whether the job is to be ended.
    fn act(&mut self, then: Then) -> bool {
        let Some(Standing { test, may_end_at, words: Some(words) }) = &self.vigil.standing else { return false };
        match (then, test) {
            (Then::End { .. }, _) => return self.shared.now() >= *may_end_at,
            (Then::FailTest, Some(test)) if self.vigil.hung_test.is_none() => {
                self.vigil.hung_test =
                    HungTest::interrupt(test, words, self.channel.folder(), &self.shared, &self.marks);
                self.vigil.standing.take_if(|_| self.vigil.hung_test.is_some());
            }
            _ => {}
        }
        false
    }

    /// The job has ended, or the supervisor has. Whatever still runs is left running.
    fn take_leave(&mut self) -> Reply {
        let (seconds, exit) = (self.shared.now(), self.exit());
        if exit.is_some() {
            self.take_last_looks(seconds);
            self.hear_from_abroad(exit);
        }
        self.shared.stop_watcher();
        self.turn_until(LETTING_GO, |attempt| !attempt.watching.is_running());
        let outcome = exit.map(|exit| {
            self.marks.drain_pipe(&mut self.shared.state(), self.channel, &mut self.buffer);
            let (finding, scene) = (exit != Exit::Code(0)).then(|| self.explain(exit, seconds)).unzip();
            let mut outcome = Box::new(self.conclude(seconds, finding, scene.flatten()));
            outcome.trial.exit = Some(exit);
            outcome
        });
        Reply::Ended { outcome, survivors: Vec::new() }
    }
}
