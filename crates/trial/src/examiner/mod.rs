//! Takes the scene of the job's processes on this host: first without disturbing them, and then with ptrace.
//!
//! It must stay on one thread, to which ptrace ties its tracees.

pub mod prefixes;

use crate::annotations::annotate;
use crate::devices::Devices;
use crate::job_state::Shared;
use crate::protocol::Judging;
use crate::sweep::{self, own_pid};
use crate::wire::{Depth, Question};
use hangdog_judge::{ClassifiedScene, hosts};
use hangdog_model::{Pid, Process, Scene, Spending, Thread, Trace, Wait, WaitKind};
use hangdog_probe::ranks::Environment;
use hangdog_probe::{Effort, SceneReader};
use hangdog_runtimes::blocking_call;
use hangdog_sys::proc;
use prefixes::Pending;
use regex::Regex;
use std::collections::{HashMap, HashSet};
use std::path::PathBuf;
use std::sync::Arc;
use std::time::{Duration, Instant};

/// The stretch before a timeout that a slow job's figures are taken over.
const SLOW_FIGURES_SECONDS: f64 = 5.0;
/// For loading symbols, beyond the time that a prefix is given to follow threads.
const PREFIX_SECONDS: f64 = 20.0;
/// For a flight recorder or a device to answer, within the time that the look has left.
const ANSWER_SECONDS: std::ops::RangeInclusive<f64> = 0.5..=3.0;
const HELD_ANSWER_SECONDS: f64 = 2.0;
/// A device's reading is taken again after a watch that has lasted longer than this.
const READING_LASTS_SECONDS: f64 = 2.0;

#[derive(Clone, Copy)]
pub enum Subject {
    /// The descendants of this process, which the keeper lists on the shared state.
    OwnJob,
    /// The descendants of this process, which is a prefix.
    BelowPrefix,
    /// A process that someone else started, with its descendants.
    Foreign(Pid),
    /// Processes that daemons started, as the shared state has them.
    Listed,
}

pub struct Examiner {
    subject: Subject,
    judging: Judging,
    ignore: Vec<Regex>,
    devices: Devices,
    /// Where the job's flight recorders listen.
    channel: Option<PathBuf>,
    shared: Arc<Shared>,
    pub reader: SceneReader,
    outer: Environment,
    /// Each prefix in the last scene with its parent, and the processes below them.
    prefixes: Vec<(Pid, Pid)>,
    delegated: HashSet<Pid>,
    is_fresh: bool,
}

impl Examiner {
    pub fn new(subject: Subject, channel: Option<PathBuf>, shared: Arc<Shared>, devices: Devices) -> Examiner {
        let outer = match subject {
            Subject::OwnJob | Subject::Listed => Environment::at_exec(own_pid()),
            Subject::Foreign(pid) => proc::stat(pid).and_then(|stat| Environment::at_exec(stat.ppid)),
            Subject::BelowPrefix => None,
        };
        let (judging, ignore, reader, prefixes, delegated) = Default::default();
        let outer = outer.unwrap_or_default();
        Examiner {
            subject,
            judging,
            ignore,
            devices,
            channel,
            shared,
            reader,
            outer,
            prefixes,
            delegated,
            is_fresh: true,
        }
    }

    pub fn heed(&mut self, judging: &Judging) {
        if *judging != self.judging {
            self.reader.heed(&judging.code);
            (self.ignore, self.judging) = (judging.ignored(), judging.clone());
        }
    }

    /// When the running test's own timeout expires. The timer that waits for that moment is no work.
    fn deadline(&self) -> Option<f64> {
        self.shared.state().seen.looks.deadline.map(|(at, _)| at)
    }

    pub fn case<'a>(&'a self, scene: &'a Scene) -> ClassifiedScene<'a> {
        ClassifiedScene::classified(scene, &self.ignore, self.deadline())
    }

    pub fn label(&self, scene: &mut Scene) {
        hangdog_judge::label(scene, &self.ignore, self.deadline());
    }

    fn tree(&self) -> Vec<(Pid, Pid)> {
        match self.subject {
            Subject::OwnJob | Subject::BelowPrefix => sweep::job_tree(),
            Subject::Listed => self.shared.state().processes.tree.clone(),
            Subject::Foreign(pid) => {
                let tree = proc::stat(pid).map(|stat| (pid, stat.ppid)).into_iter().chain(proc::descendants(pid));
                sweep::without(tree.collect(), |other| other == own_pid() && other != pid)
            }
        }
    }

    fn book(&self, now: f64, spent: Vec<Spending>) {
        let mut state = self.shared.state();
        let is_busy = |spent: &Spending| {
            spent.usage.cpu_seconds > 0.2 * spent.seconds
                || spent.usage.read_bytes + spent.usage.written_bytes > 64 << 10
        };
        if spent.iter().any(is_busy) {
            state.hints.last_busy = now;
        }
        state.seen.timeline.tick(now, &spent);
        state.seen.ledger.add(now, spent);
    }

    /// Reads counters only.
    pub fn tick(&mut self) {
        let pids: Vec<Pid> = match self.subject {
            Subject::Foreign(_) => self.tree().into_iter().map(|(pid, _)| pid).collect(),
            _ => self.shared.state().processes.pids.clone(),
        };
        let now = self.shared.now();
        let spent = self.reader.tick(now, &pids);
        self.book(now, spent);
        if self.reads_devices() {
            self.devices.notice(&pids);
        }
    }

    /// A prefix leaves that to whoever asks it, who sees all the host's ranks.
    fn reads_devices(&self) -> bool {
        !matches!(self.subject, Subject::BelowPrefix)
    }

    /// The job has made progress.
    pub fn forget(&mut self) {
        self.reader.forget();
        self.is_fresh = true;
    }

    pub fn forget_traffic(&mut self) {
        self.reader.forget_traffic();
    }

    fn question(&mut self, depth: Option<Depth>) -> Question {
        Question { is_fresh: std::mem::take(&mut self.is_fresh), judging: self.judging.clone(), depth }
    }

    /// Stops nothing.
    pub fn glance(&mut self) -> Scene {
        let (tree, question, shared) = (self.tree(), self.question(None), self.shared.clone());
        let mut asked = Vec::new();
        let own = sweep::without(tree.clone(), |pid| {
            let is_keeper = proc::read_text(format!("/proc/{pid}/comm"))
                .is_some_and(|name| name.trim_end() == hangdog_sys::helper::KEEPER_NAME);
            let pending = is_keeper.then(|| Pending::ask(pid, &question)).flatten();
            pending.map(|pending| asked.push((pid, pending))).is_some()
        });
        self.prefixes = tree.into_iter().filter(|(pid, _)| asked.iter().any(|(prefix, _)| prefix == pid)).collect();
        let outer = |pid| match self.subject {
            Subject::OwnJob | Subject::Foreign(_) => self.outer.clone(),
            Subject::Listed | Subject::BelowPrefix => self.outer.around(pid),
        };
        let (mut scene, spent) = self.reader.examine(&own, &outer, &|| shared.now());
        self.book(shared.now(), spent);
        self.take_in(&mut scene, asked.into_iter().map(|(_, pending)| Some(pending)).collect(), 0.0, &mut || true);
        annotate(&mut scene, &shared.state());
        self.reader.explain_forks(&mut scene);
        self.note_outer_launcher(&mut scene);
        scene
    }

    /// Where hangdog is itself one of a launcher's tasks, the job's peers run under other hangdogs.
    fn note_outer_launcher(&self, scene: &mut Scene) {
        let waits_for_peer = |(_, thread): (&Process, &Thread)| {
            let is_open = |wait: &Wait| wait.outside || wait.on == WaitKind::SharedCondition;
            thread.wait.as_ref().is_some_and(is_open) || blocking_call(&thread.stack).is_some()
        };
        let is_one_task = matches!(self.subject, Subject::OwnJob) && self.outer.is_one_of_several();
        let has_ranks = scene.processes.iter().any(|process| process.rank.is_some());
        if is_one_task && !has_ranks && !scene.is_partial && scene.threads().any(waits_for_peer) {
            scene.is_partial = true;
            scene.blind_spots.push(
                "a launcher has started hangdog, which sees only this task; put hangdog before the launcher".to_owned(),
            );
        }
    }

    /// Adds the scenes of the prefixes, with each prefix's children in its place. Says whether they stopped a thread.
    fn take_in(
        &mut self,
        scene: &mut Scene,
        asked: Vec<Option<Pending>>,
        seconds: f64,
        keep_going: &mut dyn FnMut() -> bool,
    ) -> bool {
        let deadline = Instant::now() + Duration::from_secs_f64(seconds + PREFIX_SECONDS);
        let (mut has_traced, mut stand_ins) = (false, HashMap::new());
        self.delegated.clear();
        for (&(prefix, parent), pending) in self.prefixes.iter().zip(asked) {
            let Some((mut below, traced)) = pending.and_then(|pending| pending.wait(deadline, keep_going)) else {
                scene.is_partial = true;
                scene.blind_spots.push(format!("`hangdog rank` (pid {prefix}) did not answer, so its rank is unseen"));
                continue;
            };
            has_traced |= traced;
            below.at_seconds = self.shared.state().clock.at(below.at_seconds);
            below.spent.clear();
            stand_ins.extend(below.processes.first().map(|first| (prefix, first.pid)));
            below
                .processes
                .iter_mut()
                .filter(|process| process.parent == prefix)
                .for_each(|child| child.parent = parent);
            self.delegated.extend(below.processes.iter().map(|process| process.pid));
            hosts::append(scene, below);
        }
        if !self.prefixes.is_empty() {
            self.adopt(scene, &stand_ins);
        }
        has_traced
    }

    /// What a parent waits for, and cannot find among its own, is the process that stands in for its prefix.
    fn adopt(&self, scene: &mut Scene, stand_ins: &HashMap<Pid, Pid>) {
        for &(prefix, parent) in &self.prefixes {
            let threads = scene
                .processes
                .iter_mut()
                .filter(|process| process.pid == parent)
                .flat_map(|process| &mut process.threads);
            for wait in threads.flat_map(|thread| &mut thread.wait).filter(|wait| wait.on == WaitKind::Child) {
                wait.peers.extend(stand_ins.get(&prefix).filter(|child| !wait.peers.contains(child)));
            }
        }
        hosts::follow_connections(scene);
    }

    /// Completes the scene of the last glance, as far as it takes to assess it. Says whether a thread was stopped.
    pub fn deepen(&mut self, scene: &mut Scene, depth: Depth, keep_going: &mut dyn FnMut() -> bool) -> bool {
        let (began, shared) = (self.shared.now(), self.shared.clone());
        let deadline = began + depth.most_seconds;
        // A rank that is held at its crash is not about to be ended, and cannot be asked again.
        let crashed = shared.state().seen.last_moments.crashing.clone();
        let is_held = crashed.into_iter().any(hangdog_sys::proc::is_alive);
        let least = if is_held { HELD_ANSWER_SECONDS } else { *ANSWER_SECONDS.start() };
        let answer_seconds = || (deadline - shared.now()).clamp(least, *ANSWER_SECONDS.end());
        self.read_devices(scene, answer_seconds());
        // A device at work spares the job being stopped.
        if !depth.is_last && !scene.devices.is_empty() && self.case(scene).sign_of_work().is_some() {
            return false;
        }
        let question = self.question(Some(depth));
        let asked = self.prefixes.iter().map(|&(prefix, _)| Pending::ask(prefix, &question)).collect();
        scene.processes.retain(|process| !self.delegated.contains(&process.pid));
        self.reader.complete_stacks(scene, |_| true);
        let undecided = self.case(scene).undecided();
        if undecided.is_empty() && depth.has_call {
            let until = deadline.min(self.shared.now() + depth.call_seconds);
            while self.shared.now() < until && keep_going() {
                std::thread::sleep(Duration::from_millis(20));
            }
        } else if !undecided.is_empty() {
            let effort = Effort {
                call_seconds: depth.call_seconds,
                exhaustive: depth.is_last,
                may_set_breakpoints: !self.judging.is_gentle,
            };
            self.reader.follow(scene, &undecided, effort, &mut || keep_going() && self.shared.now() < deadline);
        }
        if !undecided.is_empty() || depth.has_call {
            self.tick();
            self.reader.refresh_idleness(scene);
        }
        let has_traced = self.take_in(scene, asked, depth.call_seconds, keep_going) | self.reader.has_traced();
        if !self.prefixes.is_empty() {
            annotate(scene, &self.shared.state());
        }
        // Asking for counts is felt by the job, so it is left until nothing else has shown work.
        let has_advanced = scene.threads().any(|(_, thread)| thread.trace == Some(Trace::Advances));
        if depth.is_last || !has_advanced && keep_going() {
            if self.shared.now() - began > READING_LASTS_SECONDS {
                self.read_devices(scene, answer_seconds());
            }
            self.read_collectives(scene, answer_seconds(), depth.is_last);
        }
        self.note_outer_launcher(scene);
        if depth.is_last {
            let state = self.shared.state();
            let now = state.clock.now();
            scene.spent = state.seen.ledger.between(now - SLOW_FIGURES_SECONDS.min(now / 2.0 + 0.5), now);
        }
        has_traced
    }

    fn read_devices(&self, scene: &mut Scene, seconds: f64) {
        if self.reads_devices() {
            let survey = self.devices.read(&pids_of(scene), seconds);
            scene.devices = survey.readings;
            add_blind_spots(scene, survey.blind_spots);
        }
    }

    /// From the flight recorders, and from the communication library where those do not cover every rank.
    fn read_collectives(&mut self, scene: &mut Scene, seconds: f64, is_last: bool) {
        if let Some(channel) = &self.channel {
            hangdog_probe::read_recorders(scene, channel, seconds);
        }
        let has_calls = |process: &Process| process.collectives.iter().any(|call| call.is_on_device);
        let is_covered =
            scene.processes.iter().any(has_calls) && !scene.processes.iter().any(|it| it.recorder_is_silent);
        if self.reads_devices() && !is_covered {
            let mut survey = self.devices.launches(&pids_of(scene), seconds);
            if !survey.launches.is_empty() {
                self.reader.discount_tcp_bytes();
            }
            for process in &mut scene.processes {
                process.launches = survey.launches.remove(&process.pid).unwrap_or_default();
            }
            add_blind_spots(scene, survey.blind_spots);
        }
        self.reader.read_mpi(scene);
        self.reader.compare_collectives(scene);
        if is_last || !scene.processes.iter().any(|process| process.has_communicated) {
            self.reader.read_trails(scene, self.channel.as_deref(), seconds, !self.judging.no_values);
        }
    }
}

fn pids_of(scene: &Scene) -> Vec<Pid> {
    scene.processes.iter().map(|process| process.pid).collect()
}

fn add_blind_spots(scene: &mut Scene, spots: Vec<String>) {
    for spot in spots {
        if !scene.blind_spots.contains(&spot) {
            scene.blind_spots.push(spot);
        }
    }
}
