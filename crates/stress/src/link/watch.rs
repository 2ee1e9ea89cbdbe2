//! Keeps the deadline. The clock runs only while both ends are waiting and no byte moves, so skew, filling, checking
//! and a wait for a processor do not count against the link.

use super::exchanges::Exchanges;
use super::gauge::Gauge;
use super::meeting::{Meeting, Path};
use super::outcome::{EndTotals, FinalReport, Finish, LinkResult, Standstill, Stop, Trouble};
use super::schedule::Schedule;
use super::worker::Worker;
use crate::burst::check::Checker;
use crate::clocks::{Stopwatch, SummaryTimer};
use crate::error::{Doing, Error, Result};
use crate::payload::Pattern;
use crate::pulse::{Phase, Position, Pulse};
use crate::sys::tcp_info::TcpInfo;
use crate::transport::connection::{Connection, readable};
use crate::transport::line::Line;
use hangdog_model::LinkSummary;
use hangdog_sys::proc;
use serde::{Deserialize, Serialize};
use std::io::ErrorKind;
use std::os::fd::AsFd;
use std::sync::mpsc::TryRecvError;
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

const BEATS_PER_DEADLINE: u32 = 10;
const SHORTEST_BEAT: Duration = Duration::from_millis(1);
const LONGEST_BEAT: Duration = Duration::from_millis(50);
/// An end is silent while it makes its record, or waits for a disk.
const SET_UP_ALLOWANCE: Duration = Duration::from_secs(30);
/// How long a transport's error waits for the peer's death to explain it, and an end for its peer's last word.
const GRACE: Duration = Duration::from_secs(2);

#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub struct Beat {
    /// Since its last beat it has worked, or seen bytes move.
    is_moving: bool,
    is_set_up: bool,
    is_finished: bool,
}

#[derive(Serialize, Deserialize)]
pub enum Word {
    Beat(Beat),
    Share(String),
    FinalReport(Box<FinalReport>),
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Progress {
    /// Now and then in a soak: the rows, as this end alone has them.
    pub so_far: Option<Box<LinkSummary>>,
    pub verified: u64,
    pub still_for: Duration,
}

struct Deadline<'a> {
    control: Connection,
    line: &'a Line,
    worker: Worker,
    gauge: Gauge,
    deadline: Duration,
    blocked_deadline: Duration,
    beat: Duration,
    /// Set if the peer is a process of this host.
    peer_pid: Option<u32>,
    peer: Beat,
    peer_final_report: Option<FinalReport>,
    seen: (Position, u64),
    is_finished: bool,
    /// What the transport ended in, which is the verdict only if no cause turns up.
    failure: Option<Error>,
    still_for: Duration,
    silent_for: Duration,
}

impl Meeting {
    /// Runs the test. `on_progress` is called several times a second, and may end it.
    ///
    /// The exchanges may be left stuck on a thread of their own, so the process should end soon afterwards.
    pub fn run(self, on_progress: &mut dyn FnMut(Progress) -> Option<Stop>) -> Result<LinkResult> {
        let Meeting { test, rank, cards, control, path } = self;
        let (schedule, line) = (Schedule::new(&test.shape)?, Arc::new(Line::on(&control)?));
        let gauge = match &path {
            Path::Tcp(data) => Gauge::Tcp(data.socket.try_clone().doing("share the data connection")?),
            Path::Rdma(endpoint) => Gauge::Rdma(endpoint.clone(), endpoint.error_counters()),
        };
        let exchanges = Exchanges {
            schedule: schedule.clone(),
            checker: Checker { pattern: Pattern::new(cards[0].seed), rank, ranks: 2 },
            skew: test.skew,
            soak: cards[0].soak.max(cards[1].soak),
            injection: test.injection.filter(|injection| injection.rank == rank),
            delayed: cards.each_ref().map(|card| card.delayed),
            pulse: line.pulse.clone(),
            accounts: Arc::new(Mutex::new(vec![EndTotals::default(); schedule.cases().len()])),
        };
        let peer = &cards[1 - rank];
        let mut watch = Deadline {
            control,
            line: &line,
            worker: Worker::start(exchanges, path, &cards, line.clone())?,
            gauge,
            deadline: test.deadline,
            blocked_deadline: test.blocked_deadline,
            beat: (test.deadline.min(peer.deadline) / BEATS_PER_DEADLINE).clamp(SHORTEST_BEAT, LONGEST_BEAT),
            peer_pid: peer.identity.is_beside(&cards[rank].identity).then_some(peer.identity.pid),
            peer: Beat::default(),
            peer_final_report: None,
            seen: (Pulse::default().position(), 0),
            is_finished: false,
            failure: None,
            still_for: Duration::ZERO,
            silent_for: Duration::ZERO,
        };
        let summary = LinkSummary { transport: test.transport, shape: test.shape, ..LinkSummary::default() };
        let outcome = |own, peers| {
            let final_reports = if rank == 0 { [Some(own), peers] } else { [peers, Some(own)] };
            Finish { rank, schedule: &schedule, cards: &cards, final_reports }.outcome(summary.clone())
        };
        let (start, mut summaries) = (Instant::now(), SummaryTimer::new(schedule.cases().len()));
        let ended = watch.until_over(|watch| {
            let so_far =
                summaries.is_due(start.elapsed()).then(|| Box::new(outcome(watch.final_report(None), None).summary));
            let verified = watch.worker.accounts().iter().map(|account| account.verified).sum();
            on_progress(Progress { so_far, verified, still_for: watch.still_for })
        });
        Ok(outcome(watch.part(ended.err()), watch.peer_final_report))
    }
}

impl Deadline<'_> {
    fn until_over(&mut self, mut on_progress: impl FnMut(&Self) -> Option<Stop>) -> Result<(), Trouble> {
        let (mut stopwatch, mut last_beat, mut is_moving) = (Stopwatch::new(2 * self.beat), Instant::now(), true);
        loop {
            let _ = readable([self.control.as_fd()].into_iter(), self.beat);
            let lap = stopwatch.lap();
            self.silent_for += lap;
            // Before the peer is heard, since one that has been starved speaks as soon as it runs again.
            let peer_state =
                self.peer_pid.filter(|_| self.silent_for > 2 * self.beat).and_then(|id| proc::state(id as i32));
            // The clock is only held: a peer that is cut off runs now and then too.
            if peer_state != Some('R') {
                self.still_for += lap;
            }
            self.hear_worker()?;
            self.hear_peer()?;
            if self.peer_final_report.is_some() || self.is_finished && self.peer.is_finished {
                return Ok(());
            }
            if self.has_moved() {
                (is_moving, self.still_for) = (true, Duration::ZERO);
            }
            // Ever fewer to a silent peer, so that they never fill its socket.
            if last_beat.elapsed() >= self.beat.max(self.silent_for / BEATS_PER_DEADLINE) {
                let (is_set_up, is_finished) = (self.seen.0.epoch > 0, self.is_finished);
                self.line.send(&Word::Beat(Beat { is_moving, is_set_up, is_finished }));
                (last_beat, is_moving) = (Instant::now(), false);
            }
            self.keep_deadline(peer_state)?;
            on_progress(self).map_or(Ok(()), |stop| Err(Trouble::Ended(stop)))?;
        }
    }

    fn hear_worker(&mut self) -> Result<(), Trouble> {
        match self.worker.result.try_recv() {
            Ok(Ok(None)) => self.is_finished = true,
            Ok(Ok(Some(mismatch))) => return Err(Trouble::Wrong(Box::new(mismatch))),
            Ok(Err(Error::Usage(why))) => return Err(Trouble::Refused(why)),
            Ok(Err(error @ Error::Io { .. })) => return Err(Trouble::Broken(error.to_string())),
            Ok(Err(error)) => self.failure = Some(error),
            Err(TryRecvError::Disconnected) if !self.is_finished && self.failure.is_none() => {
                return Err(Trouble::Broken("hangdog's own code panicked".to_owned()));
            }
            Err(_) => {}
        }
        Ok(())
    }

    /// All that has arrived, which after a suspension may be much, with the peer's last word at the end.
    fn hear_peer(&mut self) -> Result<(), Trouble> {
        let start = Instant::now();
        while self.peer_final_report.is_none() && start.elapsed() < GRACE {
            let word = match self.control.await_message(Duration::ZERO) {
                Ok(word) => word,
                Err(error) if error.kind() == ErrorKind::TimedOut && error.raw_os_error().is_none() => break,
                Err(error) => {
                    return Err(match error.kind() {
                        ErrorKind::UnexpectedEof | ErrorKind::ConnectionReset | ErrorKind::BrokenPipe => {
                            Trouble::PeerGone
                        }
                        ErrorKind::InvalidData => Trouble::Failed(format!("a control message is damaged: {error}")),
                        _ => Trouble::Stuck(Standstill::Unreachable, self.still_for),
                    });
                }
            };
            self.silent_for = Duration::ZERO;
            match word {
                Word::Beat(beat) => {
                    self.peer = beat;
                    self.still_for = if beat.is_moving { Duration::ZERO } else { self.still_for };
                }
                Word::Share(text) => drop(self.worker.shares.try_send(text)),
                Word::FinalReport(final_report) => self.peer_final_report = Some(*final_report),
            }
        }
        Ok(())
    }

    fn has_moved(&mut self) -> bool {
        let now = (self.line.pulse.position(), self.gauge.headway());
        // A thread that waits is asleep, so one that could run has only yet to get a core, or a page.
        let is_held_up = || matches!(self.worker.thread.and_then(|id| proc::state(id as i32)), Some('R' | 'D'));
        std::mem::replace(&mut self.seen, now) != now || now.0.phase == Phase::Working || is_held_up()
    }

    fn keep_deadline(&mut self, peer_state: Option<char>) -> Result<(), Trouble> {
        let limit = match peer_state {
            Some('R') => return Ok(()),
            Some('D') => self.deadline.max(SET_UP_ALLOWANCE),
            Some('T') => self.deadline,
            // Rows are sent only to a peer that is ready for them.
            _ if !self.peer.is_set_up && self.seen.0.ticks == 0 => self.deadline.max(SET_UP_ALLOWANCE),
            _ if self.failure.is_some() => self.deadline.min(GRACE),
            _ if self.silent_for <= self.deadline / 2 => self.blocked_deadline,
            _ => self.deadline,
        };
        if self.still_for < limit {
            return Ok(());
        }
        let standstill = match (&self.failure, &self.gauge) {
            _ if peer_state == Some('T') => Standstill::Stopped,
            _ if self.silent_for > limit / 2 => {
                let unheard_for = TcpInfo::of(self.control.as_fd()).since_last_acknowledgement();
                if unheard_for > limit / 2 { Standstill::Unreachable } else { Standstill::Silent }
            }
            // The adapter has given up sending again what the link lost.
            (None, _) | (Some(Error::PeerLost(_)), Gauge::Rdma(..)) => Standstill::Blocked,
            (Some(failure), _) => return Err(Trouble::Failed(failure.to_string())),
        };
        Err(Trouble::Stuck(standstill, self.still_for))
    }

    fn final_report(&self, trouble: Option<Trouble>) -> FinalReport {
        let (epoch, accounts) = (self.line.pulse.position().epoch, self.worker.accounts().clone());
        FinalReport { trouble, epoch, accounts, counters: self.gauge.counters() }
    }

    /// Gives this end's last word to the peer, and waits for the peer's if one can be expected.
    fn part(&mut self, trouble: Option<Trouble>) -> FinalReport {
        let may_answer = !matches!(trouble, Some(Trouble::Stuck(standstill, _)) if standstill != Standstill::Blocked);
        let final_report = self.final_report(trouble);
        self.line.send(&Word::FinalReport(Box::new(final_report.clone())));
        let (start, limit) = (Instant::now(), self.deadline.clamp(GRACE, 3 * GRACE));
        while may_answer && self.hear_peer().is_ok() && self.peer_final_report.is_none() && start.elapsed() < limit {
            let _ = readable([self.control.as_fd()].into_iter(), self.beat);
        }
        final_report
    }
}
