//! A keeper on a host where something else starts the job's processes. It finds them, and does as it is told.
//!
//! If the line to it breaks it lets the job run on, since the job may well be healthy and the line be opened again.

use super::SupervisorPipe;
use super::channel::Channel;
use super::exits::Connector;
use super::lineage::Lineage;
use super::marks::Marks;
use crate::cluster::finder::{Census, Finder};
use crate::cluster::remote_examiner::RemoteExaminer;
use crate::devices::Devices;
use crate::examiner::{Examiner, Subject};
use crate::job_state::Shared;
use crate::sweep::Sweep;
use crate::wire::{HostTotals, News, Order, Question, RemoteSpec, Report, Roll};
use hangdog_judge::hosts::Arrival;
use hangdog_model::{Ending, Pid};
use hangdog_sys::frames::send;
use hangdog_sys::proc;
use std::fs::File;
use std::os::fd::AsFd;
use std::path::PathBuf;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::mpsc::{self, RecvTimeoutError};
use std::sync::{Arc, Mutex, PoisonError};
use std::time::{Duration, Instant};

const HEARTBEAT: Duration = Duration::from_secs(1);
/// The keeper's machine may vanish without closing the line.
const LONGEST_SILENCE: Duration = Duration::from_secs(120);
/// A thread that is being followed must be let go, or its breakpoint would kill it.
const RELEASE_DEADLINE: Duration = Duration::from_secs(5);
const SHORTEST_SCAN_SECONDS: f64 = 0.05;
const MOST_ENDINGS_TOLD: usize = 256;

#[derive(Clone)]
struct Reports(Arc<Mutex<File>>);

impl Reports {
    fn send(&self, report: &Report) {
        let _ = send(&mut *self.0.lock().unwrap_or_else(PoisonError::into_inner), report);
    }
}

struct Line {
    supervisor: SupervisorPipe,
    reports: Reports,
    last_order: Instant,
    devices: Devices,
}

impl Line {
    fn wait(&mut self, others: &[std::os::fd::BorrowedFd], seconds: f64) -> (Option<Order>, Vec<bool>) {
        let (order, ready) = self.supervisor.wait(others, seconds);
        if order.is_some() {
            self.last_order = Instant::now();
        }
        self.supervisor.is_alone |= self.last_order.elapsed() > LONGEST_SILENCE && seconds > 0.0;
        (order, ready)
    }
}

pub(super) fn serve(supervisor: SupervisorPipe) -> std::io::Result<()> {
    let reports = Reports(Arc::new(Mutex::new(supervisor.replies.try_clone()?)));
    let heartbeats = reports.clone();
    // Apart from all reading of processes, which can block for as long as one of them is stuck.
    std::thread::spawn(move || {
        loop {
            std::thread::sleep(HEARTBEAT);
            heartbeats.send(&Report::Alive);
        }
    });
    let mut line = Line { supervisor, reports, last_order: Instant::now(), devices: Devices::default() };
    let (mut census, connector, mut channel, mut next) = (Census::default(), Connector::open(), None, None);
    while !line.supervisor.must_end() {
        let Some(Order::Begin(number, spec)) = next.take().or_else(|| line.wait(&[], 10.0).0) else { continue };
        let keepers = spec.channel.as_ref().map(|folder| PathBuf::from(folder.to_os_string()));
        // Processes on the keeper's own host speak to the keeper.
        if let Some(folder) = keepers.as_ref().filter(|_| channel.is_none() && spec.home.1 != proc::hostname()) {
            channel = Channel::on_another_host(folder).ok();
        }
        if let Some(library) = &spec.mpi_library {
            crate::mpi::install(std::path::Path::new(&library.to_os_string()));
        }
        let recorders = channel.as_ref().map(|channel| channel.folder().to_owned()).or(keepers);
        let tools = (&mut census, connector.as_ref(), channel.as_ref());
        next = RemoteTrial::new(&mut line, number, *spec, tools, recorders).run();
    }
    line.devices.close();
    Ok(())
}

/// One trial.
struct RemoteTrial<'a> {
    line: &'a mut Line,
    number: u64,
    finder: Finder<'a>,
    lineage: Lineage<'a>,
    channel: Option<&'a Channel>,
    marks: Marks,
    shared: Arc<Shared>,
    questions: mpsc::Sender<(u64, Question, Vec<Arrival>)>,
    /// The number of the question whose answer is still wanted.
    wanted: Arc<AtomicU64>,
    examiner: std::thread::JoinHandle<()>,
    told: Roll,
    paused: Vec<(Pid, Pid)>,
    /// When the trial began or a new client appeared. Processes are looked for more often just after.
    alerted: f64,
    next_scan: f64,
    buffer: Vec<u8>,
}

impl<'a> RemoteTrial<'a> {
    fn new(
        line: &'a mut Line,
        number: u64,
        spec: RemoteSpec,
        (census, connector, channel): (&'a mut Census, Option<&'a Connector>, Option<&'a Channel>),
        recorders: Option<PathBuf>,
    ) -> RemoteTrial<'a> {
        let (shared, wanted, (questions, asked)) = (Shared::new(), Arc::new(AtomicU64::new(0)), mpsc::channel());
        let (for_examiner, still_wanted, reports) = (shared.clone(), wanted.clone(), line.reports.clone());
        let tick = Duration::from_secs_f64(spec.tick_seconds);
        line.devices.begin_trial();
        let devices = line.devices.clone();
        let examiner = std::thread::spawn(move || {
            let mut examiner =
                RemoteExaminer::new(Examiner::new(Subject::Listed, recorders, for_examiner, devices), false);
            loop {
                match asked.recv_timeout(tick) {
                    Ok((number, question, arrivals)) => {
                        let mut answer =
                            examiner.answer(&question, &mut || still_wanted.load(Ordering::Relaxed) == number);
                        answer.arrivals = arrivals;
                        reports.send(&Report::HostScene(number, Box::new(answer)));
                    }
                    Err(RecvTimeoutError::Timeout) => examiner.examiner.tick(),
                    Err(RecvTimeoutError::Disconnected) => return,
                }
            }
        });
        let mut lineage = Lineage::new(connector);
        lineage.has_arrivals = true;
        RemoteTrial {
            line,
            number,
            finder: Finder::new(census, spec),
            lineage,
            channel,
            marks: Marks::default(),
            shared,
            questions,
            wanted,
            examiner,
            told: Roll::default(),
            paused: Vec::new(),
            alerted: 0.0,
            next_scan: 0.0,
            buffer: vec![0; 64 << 10],
        }
    }

    /// Gives the order that began the next trial, if one did.
    fn run(mut self) -> Option<Order> {
        let last = loop {
            match self.turn() {
                Some(order @ (Order::Begin(..) | Order::End { .. })) => break Some(order),
                _ if self.line.supervisor.must_end() => break None,
                Some(order) => self.obey(order),
                None => {}
            }
        };
        self.wanted.store(0, Ordering::Relaxed);
        super::resume(&mut self.shared.state().clock, &self.paused);
        self.scan();
        drop(std::mem::replace(&mut self.questions, mpsc::channel().0));
        let deadline = Instant::now() + RELEASE_DEADLINE;
        while !self.examiner.is_finished() && Instant::now() < deadline {
            std::thread::sleep(Duration::from_millis(1));
        }
        if let Some(Order::End { has_grace }) = last {
            self.end_job(has_grace);
        }
        self.channel.iter().for_each(|channel| channel.tidy());
        last
    }

    fn turn(&mut self) -> Option<Order> {
        let (pids, mut fds) = self.lineage.fds();
        fds.extend(self.channel.map(|channel| channel.beats.as_fd()));
        let clock = self.shared.state().clock;
        let (order, ready) = self.line.wait(&fds, if clock.is_paused() { 1.0 } else { self.next_scan - clock.now() });
        let mut state = self.shared.state();
        if let Some(channel) = self.channel.filter(|_| ready.last() == Some(&true)) {
            self.marks.read_pipe(&mut state, channel, &mut self.buffer);
        }
        let endings = state.processes.ended.len();
        let renewed = self.lineage.attend(&mut state, &pids, &ready);
        // The outpost may be ended along with the job, so what could explain a failure is told at once.
        let is_news =
            state.processes.ended.get(endings..).unwrap_or_default().iter().any(|ending| self.matters(ending));
        drop(state);
        self.lineage.refresh_all(&renewed);
        if clock.now() >= self.next_scan {
            self.scan();
        } else if is_news {
            self.send_news(false);
        }
        order
    }

    fn obey(&mut self, order: Order) {
        match order {
            Order::Tickets(tickets) => {
                self.finder.spec.tickets.extend(tickets);
                self.alerted = self.shared.now();
                self.scan();
            }
            Order::Ask(number, question) => {
                self.scan();
                self.wanted.store(number, Ordering::Relaxed);
                let _ = self.questions.send((number, question, self.finder.arrivals.clone()));
            }
            Order::Desist => self.wanted.store(0, Ordering::Relaxed),
            Order::HostTotals { with_timeline } => self.account(with_timeline),
            Order::Pause if self.finder.spec.mark.is_some() => {
                self.wanted.store(0, Ordering::Relaxed);
                self.paused = super::pause(&mut self.shared.state().clock, self.finder.tree());
            }
            Order::Resume => super::resume(&mut self.shared.state().clock, &std::mem::take(&mut self.paused)),
            Order::Pause | Order::Alive | Order::Begin(..) | Order::End { .. } => {}
        }
    }

    fn scan(&mut self) {
        let tree = self.finder.tree();
        let mut state = self.shared.state();
        let renewed = self.lineage.scan(&mut state, &tree);
        self.channel.iter().for_each(|channel| self.marks.read_pages(&mut state, channel));
        let (now, tick) = (state.clock.now(), self.finder.spec.tick_seconds);
        self.next_scan = now + ((now - self.alerted) / 4.0).max(SHORTEST_SCAN_SECONDS).min(tick);
        state.processes.tree = tree;
        drop(state);
        self.lineage.refresh_all(&renewed);
        self.send_news(false);
    }

    fn has_arrived(&self, pid: Pid) -> bool {
        self.finder.arrivals.iter().any(|arrival| arrival.pid == pid)
    }

    fn matters(&self, ending: &Ending) -> bool {
        ending.leads_rank || ending.is_bad() || self.has_arrived(ending.pid)
    }

    fn send_news(&mut self, with_all_endings: bool) {
        let mut state = self.shared.state();
        if let Some(channel) = self.channel {
            self.marks.read_pipe(&mut state, channel, &mut self.buffer);
        }
        let mut ended = state.endings();
        if !with_all_endings {
            ended.retain(|ending| self.matters(ending));
            ended.drain(..ended.len().saturating_sub(MOST_ENDINGS_TOLD));
        }
        let rank_of = |process: &Ending| {
            state
                .processes
                .ranks
                .get(&process.pid)
                .map(|rank| rank.number)
                .or(process.rank.filter(|_| process.leads_rank))
        };
        let mut living: Vec<_> = self.lineage.living().map(|process| (process.pid, rank_of(process))).collect();
        let has_ranks = living.iter().any(|(_, rank)| rank.is_some());
        living.retain(|&(pid, rank)| if has_ranks { rank.is_some() } else { self.has_arrived(pid) });
        living.sort_unstable_by_key(|&(pid, rank)| (rank, pid));
        let roll = Roll { arrivals: self.finder.arrivals.clone(), living, ended };
        let roll = (roll != self.told).then(|| roll.clone()).inspect(|_| self.told = roll);
        let positions =
            state.said.positions.values().chain(state.processes.ended.iter().map(|ending| &ending.position));
        let position = positions.max_by_key(|position| position.iteration).cloned().unwrap_or_default();
        let position = state.said.job_position.clone().or(&position);
        let news = News { now: state.clock.now(), last_mark: state.said.last_mark, position, hints: state.hints, roll };
        drop(state);
        self.line.reports.send(&Report::News(self.number, Box::new(news)));
    }

    fn account(&mut self, with_timeline: bool) {
        self.scan();
        self.send_news(true);
        let state = &mut *self.shared.state();
        let timeline = with_timeline.then(|| self.lineage.timeline(state, state.clock.now())).flatten();
        let account = HostTotals {
            lanes: timeline.unwrap_or_default().lanes,
            tests: std::mem::take(&mut self.marks.tests),
            failed_test: self.marks.failed_test.take(),
            devices: self.line.devices.used(),
        };
        self.line.reports.send(&Report::HostTotals(self.number, Box::new(account)));
    }

    fn end_job(&mut self, has_grace: bool) {
        let is_ours = self.finder.spec.mark.is_some();
        let mut living =
            || Vec::from_iter(self.finder.tree().into_iter().filter(|&(pid, _)| is_ours && proc::is_alive(pid)));
        let (mut tree, mut hurries) = (living(), !has_grace);
        let mut sweep = Sweep::begin(&tree).0;
        let survivors = loop {
            if std::mem::take(&mut hurries) {
                sweep.hurry();
            }
            match sweep.press(|| tree.clone()) {
                Some(survivors) => break survivors,
                None if tree.is_empty() => break Vec::new(),
                None => hurries = matches!(self.line.wait(&[], 0.02).0, Some(Order::End { has_grace: false })),
            }
            tree = living();
        };
        // The rank that failed first may have been slower to end than the job.
        self.scan();
        self.send_news(true);
        self.line.reports.send(&Report::Ended(self.number, survivors));
    }
}
