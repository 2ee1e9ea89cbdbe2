//! Watches a job: ticks, examinations when they are due, and the verdict.
//!
//! It has a thread of its own in the keeper, because reading a process can block for as long as that process is
//! stuck, and because ptrace ties a thread to its tracees.

use crate::chaos::Chaos;
use crate::clock::{self, Clock};
use crate::cluster::Fleet;
use crate::cluster::wire::{Depth, Question};
use crate::examiner::{self, Examiner, Subject};
use hangdog_judge::{Assessment, Case, Hints, Ledger, Limits, Patience, Ruling, Watch, explain_slowness, hosts};
use hangdog_model::{Certainty, Ending, Exception, Finding, Pid, Position, Scene, Verdict, words};
use hangdog_probe::ranks::Rank;
use regex::Regex;
use std::collections::HashMap;
use std::path::PathBuf;
use std::sync::{Arc, Condvar, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

const LAST_LOOK: Depth = Depth { call_seconds: 0.6, is_last: true, most_seconds: 4.0, has_call: false };
/// For an outpost to answer, beyond the time that it is given to follow threads. It may have symbols to load.
const ANSWER_SECONDS: f64 = 20.0;
/// A host is lost after this long a silence, or sooner if a suspected hang would be called sooner.
const LONGEST_LOSS_SECONDS: f64 = 60.0;
/// While a client is starting, so that its hosts are reached before a short job is over.
const EAGER_TICK_SECONDS: f64 = 0.05;

/// What the keeper knows of a job from its own words and its processes' ends, and what the watcher makes of it.
#[derive(Default)]
pub struct Board {
    pub clock: Clock,
    pub pids: Vec<Pid>,
    /// The same with their parents, where they are not descendants of this process.
    pub tree: Vec<(Pid, Pid)>,
    pub last_mark: f64,
    pub longest_gap_elsewhere: f64,
    pub hints: Hints,
    pub job_position: Position,
    pub positions: HashMap<Pid, Position>,
    /// What patience is kept under, for each process that is in a test.
    pub running_tests: HashMap<Pid, String>,
    pub ranks: HashMap<Pid, Rank>,
    pub ended: Vec<Ending>,
    pub exceptions: HashMap<Pid, Exception>,
    pub is_over: bool,
    pub chaos: Option<Chaos>,

    pub ledger: Ledger,
    pub timeline: crate::timeline::Recorder,
    pub watch: Watch,
    pub traces: u32,
    pub status: Option<String>,
    pub verdict: Option<(Finding, Scene)>,
}

impl Board {
    /// The processes that have ended, each with its last words.
    pub fn endings(&self) -> Vec<Ending> {
        let with_words = |ending: &Ending| Ending {
            exception: self.exceptions.get(&ending.pid).cloned(),
            position: self.positions.get(&ending.pid).cloned().unwrap_or_default(),
            ..ending.clone()
        };
        self.ended.iter().map(with_words).collect()
    }

    /// The time for which chaos has stalled the job, which `--timeout` does not count.
    pub fn stalled_seconds(&self) -> f64 {
        self.chaos.as_ref().map_or(0.0, Chaos::stalled_seconds)
    }
}

pub struct Shared(Mutex<Board>, Condvar);

impl Shared {
    pub fn new() -> Arc<Shared> {
        Arc::new(Shared(Mutex::default(), Condvar::new()))
    }

    pub fn board(&self) -> MutexGuard<'_, Board> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub fn now(&self) -> f64 {
        self.board().clock.now()
    }

    pub fn stop_watcher(&self) {
        self.board().is_over = true;
        self.1.notify_all();
    }

    /// A job is examined only while it runs freely, and is left so while it is under suspicion.
    fn calm_chaos(&self) {
        let Some(chaos) = self.board().chaos.clone() else { return };
        chaos.calm();
        let hints = &mut self.board().hints;
        hints.last_process_change = hints.last_process_change.max(chaos.disturbed_until());
    }

    fn let_chaos_go_on(&self) {
        let board = self.board();
        board.chaos.iter().filter(|_| !board.watch.is_suspicious()).for_each(Chaos::go_on);
    }

    fn sleep(&self, seconds: f64) {
        drop(
            self.1.wait_timeout_while(self.board(), Duration::from_secs_f64(seconds.max(0.0)), |board| !board.is_over),
        );
    }
}

pub struct Brief {
    pub subject: Subject,
    pub patience: Patience,
    pub timeout_seconds: Option<f64>,
    pub ignore: Vec<Regex>,
    pub channel: Option<PathBuf>,
    pub fleet: Arc<Fleet>,
}

pub fn patterns(texts: &[String]) -> Vec<Regex> {
    texts.iter().flat_map(|text| Regex::new(text)).collect()
}

pub fn tick_seconds(limits: &Limits) -> f64 {
    (limits.examine / 4.0).clamp(0.05, 1.0)
}

pub struct Watcher {
    brief: Brief,
    shared: Arc<Shared>,
    examiner: Examiner,
    /// The outposts have yet to hear that the job has made progress.
    is_fresh: bool,
    /// The last look found a wait inside a library call.
    has_call: bool,
}

impl Watcher {
    pub fn new(brief: Brief, shared: Arc<Shared>) -> Watcher {
        let examiner = Examiner::new(brief.subject, brief.ignore.clone(), brief.channel.clone(), shared.clone());
        Watcher { brief, shared, examiner, is_fresh: true, has_call: false }
    }

    fn limits(&self) -> Limits {
        self.brief.patience.limits(self.shared.board().running_tests.values().map(String::as_str))
    }

    /// Says whether the next tick should come soon.
    pub fn tick(&mut self) -> bool {
        self.examiner.tick();
        self.brief.fleet.follow_clients(&self.examiner.observer, false)
    }

    fn forget(&mut self) {
        self.examiner.forget();
        (self.is_fresh, self.has_call) = (true, false);
    }

    /// Says whether the job has marked progress since this was last called.
    fn take_mark(&mut self) -> bool {
        let shared = self.shared.clone();
        let board = &mut *shared.board();
        let is_new = board.watch.mark(board.last_mark);
        if is_new {
            self.forget();
            board.status = None;
        }
        is_new
    }

    /// Until there is a verdict, or the job is over.
    pub fn run(&mut self) -> Option<(Finding, Scene)> {
        loop {
            let timeout = self.brief.timeout_seconds.unwrap_or(f64::INFINITY) + self.shared.board().stalled_seconds();
            let (limits, clock) = (self.limits(), self.shared.board().clock);
            if self.shared.board().is_over {
                return None;
            } else if clock.is_paused() {
                self.shared.sleep(0.1);
                continue;
            }
            let cpu_before = clock::own_cpu_seconds();
            let pause = if self.tick() { EAGER_TICK_SECONDS } else { tick_seconds(&limits) };
            let pause = pause.max(clock::rest_after(cpu_before));
            self.take_mark();
            if let Some(verdict) = self.loss(&limits) {
                return Some(verdict);
            }
            let (due, now) = (self.shared.board().watch.due_at(&limits), clock.now());
            if now >= timeout {
                match self.last_look() {
                    None => continue,
                    verdict => return verdict,
                }
            } else if now < due {
                self.shared.let_chaos_go_on();
                self.shared.sleep(pause.min(due.min(timeout) - now));
            } else if let Some(verdict) = self.look(&limits, timeout) {
                return Some(verdict);
            }
        }
    }

    /// Starts the examination of the other hosts, if there are any.
    fn ask_abroad(&mut self, depth: Option<Depth>) -> bool {
        let is_active = self.brief.fleet.is_active();
        if is_active {
            let ignore = self.brief.ignore.iter().map(ToString::to_string).collect();
            self.brief.fleet.ask(Question { is_fresh: std::mem::take(&mut self.is_fresh), ignore, depth });
        }
        is_active
    }

    fn gather(&self, own: Scene, seconds: f64, keep_going: &mut dyn FnMut() -> bool) -> Option<Scene> {
        let mut scene = self.brief.fleet.gather(own, seconds + ANSWER_SECONDS, keep_going)?;
        // Ranks that a daemon has started on this host speak to this keeper.
        examiner::add_own_words(&mut scene, &self.shared.board());
        Some(scene)
    }

    /// As much of a scene as it takes to assess it. Nothing where less than that has shown the job at work.
    fn examine(&mut self, depth: Depth) -> Option<Scene> {
        let (shared, mark) = (self.shared.clone(), self.shared.board().last_mark);
        let mut keep_going = || {
            let board = shared.board();
            !(board.is_over || board.clock.is_paused() || board.last_mark != mark && !depth.is_last)
        };
        self.brief.fleet.follow_clients(&self.examiner.observer, true);
        let is_abroad = self.ask_abroad(depth.is_last.then_some(depth));
        let mut scene = self.examiner.glance();
        if !is_abroad {
            examiner::number_the_dead(&mut scene);
        }
        if !depth.is_last {
            let whole = if is_abroad { Some(self.gather(scene.clone(), 0.0, &mut keep_going)?) } else { None };
            if let Assessment::Progress = Case::new(whole.as_ref().unwrap_or(&scene), &self.brief.ignore).assess() {
                return None;
            }
            drop(whole);
            self.ask_abroad(Some(depth));
        }
        let has_traced = self.examiner.deepen(&mut scene, depth, &mut keep_going);
        let whole = if is_abroad { self.gather(scene, depth.call_seconds, &mut keep_going) } else { Some(scene) };
        let has_traced = has_traced | self.brief.fleet.has_traced();
        shared.board().traces += u32::from(has_traced);
        whole
    }

    /// A job cannot end well while it waits for a host that is gone, unless it shows that it is getting on without it.
    fn loss(&mut self, limits: &Limits) -> Option<(Finding, Scene)> {
        let seconds = limits.suspected.min(LONGEST_LOSS_SECONDS);
        let last_mark = self.shared.board().last_mark;
        let is_quiet = self.shared.now() - last_mark >= seconds.max(limits.examine);
        let lost = |fleet: &Fleet| is_quiet.then(|| fleet.lost(seconds, |_| false)).filter(|lost| !lost.is_empty());
        lost(&self.brief.fleet)?;
        let scene = self.examine(LAST_LOOK)?;
        // They may have spoken meanwhile.
        let lost = lost(&self.brief.fleet)?;
        let mut finding = hosts::explain_loss(Verdict::Hang, &lost);
        finding.groups = Case::new(&scene, &self.brief.ignore).groups(&[]);
        finding.stalled_seconds = lost.iter().map(|lost| lost.silent_seconds).reduce(f64::min);
        Some(self.pronounce(finding, scene))
    }

    fn pronounce(&self, mut finding: Finding, mut scene: Scene) -> (Finding, Scene) {
        finding.position = finding.position.or(&self.shared.board().job_position);
        hosts::thin(&mut scene, &Vec::from_iter(finding.culprits.iter().map(|culprit| &*culprit.host)));
        (finding, scene)
    }

    fn look(&mut self, limits: &Limits, timeout: f64) -> Option<(Finding, Scene)> {
        self.shared.calm_chaos();
        if self.take_mark() || self.shared.board().is_over {
            return None;
        }
        let (began, cpu_before) = (self.shared.now(), clock::own_cpu_seconds());
        let call_seconds = self.shared.board().watch.call_watch_seconds(began);
        // JSON has no infinity.
        let most_seconds = (timeout - began).min(f64::MAX);
        let scene = self.examine(Depth { call_seconds, is_last: false, most_seconds, has_call: self.has_call });
        if self.take_mark() {
            return None;
        }
        let case = scene.as_ref().map(|scene| (Case::new(scene, &self.brief.ignore), scene.at_seconds));
        let stalled = case.and_then(|(case, at)| match case.assess() {
            Assessment::Stalled(stall) => Some((stall, case.diagnose(), at)),
            _ => None,
        });
        let Some((mut stall, mut finding, seen_at)) = stalled.filter(|_| !self.brief.fleet.is_suspended()) else {
            self.forget();
            // What it has cost other hosts is not known.
            let cost = if self.brief.fleet.is_active() { f64::INFINITY } else { clock::own_cpu_seconds() - cpu_before };
            let board = &mut *self.shared.board();
            board.watch.acquit(board.clock.now(), cost, limits);
            board.status = None;
            return None;
        };
        self.has_call = stall.in_call;
        let mut guard = self.shared.board();
        let board = &mut *guard;
        stall.quiet_seconds += (board.clock.now() - seen_at).max(0.0);
        if board.clock.is_paused() {
            return None;
        }
        let certainty = finding.certainty.unwrap_or(Certainty::Suspected);
        match board.watch.consider(&stall, certainty, (began, board.clock.now()), board.hints, limits) {
            Ruling::Restarted => board.status = None,
            Ruling::Waiting { stalled_seconds, limit_seconds } => {
                let (stalled, limit) = (words::duration(stalled_seconds), words::duration(limit_seconds));
                let is_long = limit_seconds - stalled_seconds > 5.0;
                board.status = is_long
                    .then(|| format!("no progress for {stalled}, a {certainty} hang at {limit}: {}", finding.summary));
            }
            Ruling::Hang { stalled_seconds } => {
                finding.stalled_seconds = Some(stalled_seconds);
                drop(guard);
                return Some(self.pronounce(finding, scene?));
            }
        }
        None
    }

    /// Time is up: the job is slow, unless it is proven hung.
    fn last_look(&mut self) -> Option<(Finding, Scene)> {
        self.shared.calm_chaos();
        let scene = self.examine(LAST_LOOK)?;
        let last_mark = self.shared.board().last_mark;
        let case = Case::new(&scene, &self.brief.ignore);
        let stalled_seconds = match case.assess() {
            Assessment::Stalled(stall) => stall.quiet_seconds.min(self.shared.now() - last_mark),
            _ => 0.0,
        };
        let proof =
            (stalled_seconds >= 1.0).then(|| case.diagnose()).filter(|hang| hang.certainty == Some(Certainty::Proven));
        let finding = match proof {
            Some(hang) => Finding { stalled_seconds: Some(stalled_seconds), ..hang },
            None => explain_slowness(&case),
        };
        Some(self.pronounce(finding, scene))
    }
}
