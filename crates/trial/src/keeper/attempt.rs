//! One trial, from the keeper's side. A single loop drains output, reaps, and takes requests, in every phase.

mod abroad;
mod ending;
mod hung_test;
mod vigil;
mod watching;

use super::channel::Channel;
use super::exits::Connector;
use super::farewells::Farewells;
use super::lineage::Lineage;
use super::marks::Marks;
use super::output::Output;
use super::{SupervisorPipe, alarms, launch};
use crate::chaos::Chaos;
use crate::clock;
use crate::cluster::Fleet;
use crate::devices::Devices;
use crate::job_state::Shared;
use crate::protocol::{HEARTBEAT_SECONDS, News, Reply, Request, Spec, Survivor, Then, Vigil};
use crate::sweep::{self, Sweep};
use crate::watcher;
use crate::wire::Order;
use hangdog_model::{Exit, Finding, Note, NoteKind, Pid, Scene, SlowCause, Verdict, words};
use hangdog_probe::FatalSignals;
use hangdog_probe::Ownership;
use hangdog_probe::ranks::Environment;
use hangdog_sys::proc::own_cpu_seconds;
use hangdog_sys::signals;
use std::cell::OnceCell;
use std::os::fd::AsFd;
use std::sync::{Arc, LazyLock};

/// A trial shorter than this is never watched, which keeps a loop of tiny ones cheap.
const FIRST_SCAN_SECONDS: f64 = 0.01;
/// How long past the timeout the watcher may take, should it be stuck reading a stuck process.
const WATCHER_DEADLINE_SECONDS: f64 = 30.0;
/// How long output is awaited from a pipe that something outside the job holds open.
const LAST_OUTPUT_SECONDS: f64 = 0.2;

struct Attempt<'a> {
    spec: &'a Spec,
    supervisor: &'a mut SupervisorPipe,
    channel: &'a Channel,
    fleet: &'a Arc<Fleet>,
    devices: &'a Devices,
    /// It is opened once a trial lasts long enough to be scanned, and is `None` where the kernel does not allow that.
    fatal_signals: &'a mut OnceCell<Option<FatalSignals>>,
    farewells: Farewells,
    /// What the outposts have told of the trial, once it is decided.
    elsewhere: abroad::Accounts,
    shared: Arc<Shared>,
    lineage: Lineage<'a>,
    output: Output,
    marks: Marks,
    progress: Option<regex::bytes::Regex>,
    buffer: Vec<u8>,
    roots: Vec<(Pid, Option<Exit>)>,
    has_children: bool,
    watching: watching::Watching,
    vigil: vigil::State,
    next_scan: f64,
    next_heartbeat: f64,
    paused: Vec<(Pid, Pid)>,
    was_paused: bool,
    is_told_to_end: bool,
    is_told_to_kill: bool,
    is_interrupted: bool,
    /// The last of the endings that has been looked through for failures.
    last_ending: Option<(Pid, Option<Exit>)>,
    is_held: bool,
    /// Off after a verdict: what the job prints as we end it is our doing, and would read as the cause.
    forwards_output: bool,
}

/// Says whether any process survived.
pub fn run(
    spec: &Spec,
    supervisor: &mut SupervisorPipe,
    channel: &Channel,
    connector: Option<&Connector>,
    fleet: &Arc<Fleet>,
    devices: &Devices,
    fatal_signals: &mut OnceCell<Option<FatalSignals>>,
) -> bool {
    fatal_signals.get_mut().into_iter().flatten().for_each(FatalSignals::begin_trial);
    devices.begin_trial();
    let mut attempt = Attempt {
        spec,
        supervisor,
        channel,
        fleet,
        devices,
        fatal_signals,
        farewells: Farewells::default(),
        elsewhere: Default::default(),
        lineage: Lineage::new(connector),
        shared: Shared::new(),
        output: Output::default(),
        marks: Marks::new(Ownership::new(&spec.judging.code)),
        progress: spec.progress.as_ref().and_then(|pattern| regex::bytes::Regex::new(pattern).ok()),
        buffer: vec![0; 64 << 10],
        roots: Vec::new(),
        has_children: true,
        watching: Default::default(),
        vigil: Default::default(),
        next_scan: FIRST_SCAN_SECONDS,
        next_heartbeat: HEARTBEAT_SECONDS,
        paused: Vec::new(),
        was_paused: false,
        is_told_to_end: false,
        is_told_to_kill: false,
        is_interrupted: false,
        last_ending: None,
        is_held: false,
        forwards_output: spec.forward_output,
    };
    let mark = abroad::new_mark(channel);
    // A host that cannot be reached does not keep a watched job from starting.
    let started = attempt.muster(&mark).or_else(|why| spec.vigil.map(drop).ok_or(Reply::Unreachable(why)));
    let reply = match started.and_then(|()| attempt.start(&mark).map_err(refusal)) {
        Ok(()) if let Some(vigil) = spec.vigil => attempt.keep_vigil(vigil),
        Ok(()) => attempt.supervise(),
        Err(reply) => {
            attempt.end_job();
            reply
        }
    };
    fleet.end_trial();
    attempt.supervisor.send(&reply);
    matches!(reply, Reply::Ended { survivors, .. } if !survivors.is_empty())
}

/// Tells a job that cannot be started from a machine that has run out of something.
fn refusal(error: std::io::Error) -> Reply {
    use std::io::ErrorKind::{OutOfMemory, WouldBlock};
    match error.kind() {
        OutOfMemory | WouldBlock => Reply::Exhausted(error.to_string()),
        _ => Reply::CouldNotStart(error.to_string()),
    }
}

/// The shortest timeout that the job's variables set, as it is given them.
fn own_timeout_seconds(spec: &Spec) -> Option<f64> {
    static INHERITED: LazyLock<Option<f64>> =
        LazyLock::new(|| Environment::at_exec(sweep::own_pid())?.own_timeout_seconds);
    let given = spec.job.environment.iter().map(|(name, value)| format!("{name}={}", value.to_os_string().display()));
    Environment::parse(given).own_timeout_seconds.or(*INHERITED)
}

impl Attempt<'_> {
    fn start(&mut self, mark: &str) -> std::io::Result<()> {
        let chaos = self.spec.job.chaos.as_ref().map(Chaos::start).transpose()?;
        chaos.iter().filter(|_| crate::mpi::library_for(self.spec).is_some()).for_each(Chaos::note_mpi);
        self.shared.state().chaos = chaos.clone();
        self.shared.state().seen.looks.learn_timeout(own_timeout_seconds(self.spec));
        let mut started = Vec::new();
        let result = launch::job(self.spec, self.channel, mark, chaos.as_ref(), &mut started);
        let program = self.spec.job.command.first().map(|program| program.to_os_string()).unwrap_or_default();
        let name = std::path::Path::new(&program).file_name().unwrap_or_default().to_string_lossy();
        for mut process in started {
            self.output.add(&mut process);
            // A client is not the rank that it starts.
            self.lineage.add_root(process.pid, &name, process.rank.filter(|_| process.ticket.is_none()));
            process.ticket.into_iter().for_each(|ticket| self.fleet.offer(ticket, process.pid));
            self.roots.push((process.pid, None));
        }
        result
    }

    fn must_end(&self) -> bool {
        self.is_told_to_end || self.supervisor.is_terminated || self.supervisor.is_alone && !self.is_held
    }

    /// The first failure among the processes that we started, or success once all have ended.
    fn exit(&self) -> Option<Exit> {
        let exits = || self.roots.iter().map(|&(_, exit)| exit);
        exits()
            .flatten()
            .find(|&exit| exit != Exit::Code(0))
            .or_else(|| exits().all(|exit| exit.is_some()).then_some(Exit::Code(0)))
    }

    fn supervise(&mut self) -> Reply {
        let verdict = loop {
            self.turn(1.0);
            let verdict = self.watching.verdict.take().or_else(|| self.overdue());
            if self.must_end() || self.exit().is_some() {
                break None;
            } else if verdict.is_some() {
                break verdict;
            } else if let Some(error) = self.watching.obstacle.take() {
                self.end_job();
                return Reply::Exhausted(format!("no thread could be started to watch the job: {error}"));
            }
        };
        let (seconds, exit) = (self.shared.now(), self.exit());
        if verdict.is_none() {
            self.take_last_looks(seconds);
        }
        self.hear_from_abroad(exit);
        let exit = exit.filter(|_| !self.must_end());
        if let Some((finding, scene)) = verdict {
            let (finding, scene) = self.behind_dead_peer(finding, scene);
            let outcome = self.conclude(seconds, Some(finding), Some(scene));
            self.supervisor.send(&Reply::Log(self.output.log()));
            self.supervisor.send(&Reply::Judged(Box::new(outcome)));
            self.forwards_output = false;
            while !self.must_end() && (self.has_children || !self.is_held) {
                self.turn(1.0);
            }
        }
        let (left_over, survivors) = self.end_job();
        let outcome = exit.map(|exit| {
            let (finding, scene) = (exit != Exit::Code(0)).then(|| self.explain(exit, seconds)).unzip();
            let mut outcome = Box::new(self.conclude(seconds, finding, scene.flatten()));
            let trial = &mut outcome.trial;
            trial.exit = Some(exit);
            if left_over > 0 && trial.verdict == Verdict::Pass {
                let summary =
                    format!("{} outlived the job, and had to be ended", words::counted(left_over as u64, "process"));
                trial.notes.push(Note::new(NoteKind::Leftovers, summary));
            }
            if self.spec.keep_log || trial.verdict != Verdict::Pass {
                self.supervisor.send(&Reply::Log(self.output.log()));
            }
            outcome
        });
        if self.marks.has_heard {
            self.channel.tidy();
        }
        Reply::Ended { outcome, survivors }
    }

    fn overdue(&self) -> Option<(Finding, Scene)> {
        let timeout = self.spec.timeout_seconds? + self.shared.state().stalled_seconds();
        let summary = "the job was still running, and examining it did not finish in time".to_owned();
        let finding = || Finding {
            cause: Some(SlowCause::Unknown),
            ..Finding::new(Verdict::Slow, hangdog_model::SlowCause::Unknown, summary)
        };
        (self.next_scan > timeout + WATCHER_DEADLINE_SECONDS).then(|| (finding(), Scene::default()))
    }

    /// Waits at most `seconds` for anything to happen, and deals with it.
    fn turn(&mut self, seconds: f64) {
        let ((sources, outputs), (pids, ends)) = (self.output.fds(), self.lineage.fds());
        let farewells = Vec::from_iter(self.channel.farewells.iter().map(AsFd::as_fd).chain(self.farewells.fds()));
        let fds = [&outputs[..], &farewells, &ends, &[self.channel.beats.as_fd()]].concat();
        let (clock, seconds) = (self.shared.state().clock, seconds.min(self.lineage.longest_wait()));
        let (request, ready) = self
            .supervisor
            .wait(&fds, if clock.is_paused() { seconds } else { seconds.min(self.next_scan - clock.now()) });
        let (from_outputs, rest) = ready.split_at(sources.len());
        let (from_farewells, rest) = rest.split_at(farewells.len());
        sources.iter().zip(from_outputs).filter(|(_, ready)| **ready).for_each(|(&index, _)| self.drain(index));

        let mut state = self.shared.state();
        if rest.last() == Some(&true) {
            self.marks.read_pipe(&mut state, self.channel, &mut self.buffer);
        }
        let renewed = self.lineage.attend(&mut state, &pids, rest);
        self.has_children = sweep::reap(|pid, exit| {
            // Its children's ends come first.
            self.lineage.listen(&mut state);
            let now = state.clock.now();
            self.lineage.end(&mut state, pid, Some(exit), now);
            for root in self.roots.iter_mut().filter(|root| **root == (pid, None)) {
                root.1 = Some(exit);
                // It is told before it is reaped, so that the status is not lost should we be killed.
                self.spec.vigil.inspect(|_| self.supervisor.send(&Reply::News(News::Exited(exit))));
            }
        });
        match &request {
            Some(Request::Act(words)) => self.vigil.clear_to_act(words),
            Some(Request::GoOn) => self.vigil.may_go_on = true,
            Some(Request::End) => self.is_told_to_end = true,
            Some(Request::Interrupt) => (self.is_told_to_end, self.is_interrupted) = (true, true),
            Some(Request::Kill) => (self.is_told_to_end, self.is_told_to_kill) = (true, true),
            Some(Request::Hold) => self.is_held = true,
            Some(Request::Pause) => {
                (self.paused, self.was_paused) = (super::pause(&mut state.clock, sweep::job_tree()), true);
            }
            Some(Request::Resume) => {
                super::resume(&mut state.clock, &self.paused);
                state.said.last_mark = state.clock.now();
            }
            Some(Request::Trial(_) | Request::Hook(_)) | None => {}
        }
        let now = state.clock.now();
        drop(state);
        self.raise_alarms();
        self.take_events();
        if let Some(listener) = &self.channel.farewells
            && (from_farewells.contains(&true) || self.farewells.is_holding())
        {
            self.farewells.attend(listener, &self.shared, &self.spec.judging);
        }
        match request {
            Some(Request::Pause) => self.fleet.tell_all(&Order::Pause),
            Some(Request::Resume) => self.fleet.tell_all(&Order::Resume),
            _ => {}
        }
        self.lineage.refresh_all(&renewed);
        if now >= self.next_scan {
            self.scan(now);
        }
    }

    fn drain(&mut self, index: usize) {
        let (source, bytes) = self.output.read(index, &mut self.buffer);
        if bytes.is_empty() {
            return;
        }
        let mut state = self.shared.state();
        state.hints.last_output = state.clock.now();
        if !state.is_over {
            alarms::on_output(&mut state, bytes);
        }
        if let Some(pattern) = &self.progress {
            source.lines.feed(bytes, |line| self.marks.on_output_line(&mut state, pattern, line));
        }
        drop(state);
        if self.forwards_output {
            self.supervisor.send(&Reply::Output(source.stream, bytes.to_vec()));
        }
    }

    /// Often at first, when ranks are being started, and then once a tick.
    fn scan(&mut self, now: f64) {
        let cpu_before = own_cpu_seconds();
        let needs_scan = self.lineage.needs_scan(&self.shared.state());
        let tree = needs_scan.then(sweep::job_tree);
        let mut state = self.shared.state();
        let renewed = tree.map(|tree| self.lineage.scan(&mut state, &tree)).unwrap_or_default();
        self.marks.read_pages(&mut state, self.channel);
        self.marks.forget_the_dead(&mut state);
        let tick =
            watcher::tick_seconds(&self.spec.patience.limits(state.said.running_tests.values().map(String::as_str)));
        let (is_over, pids) = (state.is_over, state.processes.pids.clone());
        drop(state);
        self.lineage.refresh_all(&renewed);
        if !is_over {
            self.fatal_signals.get_or_init(FatalSignals::open);
            self.fatal_signals.get_mut().into_iter().flatten().for_each(|it| it.notice(&pids, now));
        }
        self.next_scan = now + (now / 2.0).min(tick.max(clock::rest_after(cpu_before)));
        if now >= self.next_heartbeat {
            self.next_heartbeat = now + HEARTBEAT_SECONDS;
            self.supervisor.send(&Reply::Alive);
        }
        if !is_over {
            self.start_watching();
        }
    }

    /// Gives the number of processes that were still alive, and those that could not be ended.
    fn end_job(&mut self) -> (usize, Vec<Survivor>) {
        self.shared.stop_watcher();
        self.shared.state().chaos.iter().for_each(Chaos::end);
        let (mut left_over, mut survivors) = (0, None);
        self.fleet.tell_all(&Order::End { has_grace: true });
        if self.has_children {
            self.shared.state().clock.resume();
            let mut sweep;
            (sweep, left_over) = Sweep::begin(&sweep::job_tree());
            if let Some(Vigil { then: Then::End { grace_seconds }, .. }) = self.spec.vigil {
                sweep = sweep.with_grace(std::time::Duration::from_secs_f64(grace_seconds));
            }
            while self.has_children && survivors.is_none() {
                if std::mem::take(&mut self.is_told_to_kill) {
                    sweep.hurry();
                    self.fleet.tell_all(&Order::End { has_grace: false });
                }
                survivors = sweep.press(sweep::job_tree);
                self.turn(0.02);
            }
            self.fleet.cancel_own_jobs();
        }
        survivors.get_or_insert_default().extend(self.survivors_abroad());
        // Fixed from here: a talkative process outside the job must not be able to put it off.
        let deadline = self.shared.now() + LAST_OUTPUT_SECONDS;
        while !self.output.fds().0.is_empty() && (self.shared.now() < deadline || self.has_unread_output(deadline)) {
            self.turn(0.02);
        }
        let mut state = self.shared.state();
        self.marks.drain_pipe(&mut state, self.channel, &mut self.buffer);
        self.marks.read_pages(&mut state, self.channel);
        (left_over, survivors.unwrap_or_default())
    }

    /// On a loaded machine the deadline can pass before what the job left in its pipes has been read.
    fn has_unread_output(&self, deadline: f64) -> bool {
        self.shared.now() < deadline + 2.0 && signals::wait_readable(&self.output.fds().1, 0.0).contains(&true)
    }
}
