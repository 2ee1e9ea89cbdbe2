//! Watches a job: ticks, examinations when they are due, and the verdict.
//!
//! It has a thread of its own in the keeper, because reading a process can block for as long as that process is
//! stuck, and because ptrace ties a thread to its tracees.

use crate::chaos::Chaos;
use crate::clock::Clock;
use hangdog_judge::{Assessment, Case, Hints, Ledger, Limits, Patience, Ruling, Watch, explain_slowness};
use hangdog_model::{Certainty, Ending, Exit, Finding, Pid, Position, Scene, Spending, ThreadState, words};
use hangdog_probe::ranks::{Environment, Rank};
use hangdog_probe::{Effort, Observer, proc};
use regex::Regex;
use std::collections::{BTreeSet, HashMap};
use std::path::PathBuf;
use std::sync::{Arc, Condvar, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

/// The stretch before a timeout that a slow job's figures are taken over.
const SLOW_FIGURES_SECONDS: f64 = 5.0;
const LAST_LOOK_SECONDS: f64 = 4.0;

/// What the keeper knows of a job from its own words and its processes' ends, and what the watcher makes of it.
pub struct Board {
    pub clock: Clock,
    pub pids: Vec<Pid>,
    pub last_mark: f64,
    pub hints: Hints,
    pub job_position: Position,
    pub positions: HashMap<Pid, Position>,
    /// What patience is kept under, for each process that is in a test.
    pub running_tests: HashMap<Pid, String>,
    pub ranks: HashMap<Pid, Rank>,
    pub ended: Vec<Ending>,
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
    /// The time for which chaos has stalled the job, which `--timeout` does not count.
    pub fn stalled_seconds(&self) -> f64 {
        self.chaos.as_ref().map_or(0.0, Chaos::stalled_seconds)
    }
}

pub struct Shared(Mutex<Board>, Condvar);

impl Shared {
    pub fn new() -> Arc<Shared> {
        let board = Board {
            clock: Clock::start(),
            pids: Vec::new(),
            last_mark: 0.0,
            hints: Hints::default(),
            job_position: Position::default(),
            positions: HashMap::new(),
            running_tests: HashMap::new(),
            ranks: HashMap::new(),
            ended: Vec::new(),
            is_over: false,
            chaos: None,
            ledger: Ledger::default(),
            timeline: Default::default(),
            watch: Watch::default(),
            traces: 0,
            status: None,
            verdict: None,
        };
        Arc::new(Shared(Mutex::new(board), Condvar::new()))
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

#[derive(Clone, Copy)]
pub enum Subject {
    /// The descendants of this process, which the keeper lists on the board.
    OwnJob,
    /// A process that someone else started, with its descendants.
    Foreign(Pid),
}

pub struct Brief {
    pub subject: Subject,
    pub patience: Patience,
    pub timeout_seconds: Option<f64>,
    pub ignore: Vec<Regex>,
    pub channel: Option<PathBuf>,
}

pub fn tick_seconds(limits: &Limits) -> f64 {
    (limits.examine / 4.0).clamp(0.05, 1.0)
}

pub struct Watcher {
    brief: Brief,
    shared: Arc<Shared>,
    observer: Observer,
    outer: Environment,
}

fn own_cpu_seconds() -> f64 {
    let spent = rustix::time::clock_gettime(rustix::time::ClockId::ThreadCPUTime);
    spent.tv_sec as f64 + spent.tv_nsec as f64 / 1e9
}

impl Watcher {
    pub fn new(brief: Brief, shared: Arc<Shared>) -> Watcher {
        let starter = match brief.subject {
            Subject::OwnJob => Some(crate::sweep::own_pid()),
            Subject::Foreign(pid) => proc::stat(pid).map(|stat| stat.ppid),
        };
        let outer = starter.and_then(Environment::at_exec).unwrap_or_default();
        Watcher { brief, shared, observer: Observer::default(), outer }
    }

    fn tree(&self) -> Vec<(Pid, Pid)> {
        match self.brief.subject {
            Subject::OwnJob => proc::descendants(crate::sweep::own_pid()),
            Subject::Foreign(pid) => {
                let others = proc::descendants(pid).into_iter().filter(|&(other, _)| other != crate::sweep::own_pid());
                proc::stat(pid).map(|stat| (pid, stat.ppid)).into_iter().chain(others).collect()
            }
        }
    }

    fn limits(&self) -> Limits {
        self.brief.patience.limits(self.shared.board().running_tests.values().map(String::as_str))
    }

    fn book(&self, now: f64, spent: Vec<Spending>) {
        let mut board = self.shared.board();
        let is_busy = |spent: &Spending| {
            spent.usage.cpu_seconds > 0.2 * spent.seconds
                || spent.usage.read_bytes + spent.usage.written_bytes > 64 << 10
        };
        if spent.iter().any(is_busy) {
            board.hints.last_busy = now;
        }
        board.timeline.tick(now, &spent);
        board.ledger.add(now, spent);
    }

    fn tick(&mut self) {
        let pids = match self.brief.subject {
            Subject::OwnJob => self.shared.board().pids.clone(),
            Subject::Foreign(_) => self.tree().into_iter().map(|(pid, _)| pid).collect(),
        };
        let now = self.shared.now();
        let spent = self.observer.tick(now, &pids);
        self.book(now, spent);
    }

    /// Says whether the job has marked progress since this was last called.
    fn take_mark(&mut self) -> bool {
        let board = &mut *self.shared.board();
        let is_new = board.watch.mark(board.last_mark);
        if is_new {
            self.observer.forget();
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
            self.tick();
            self.take_mark();
            let (due, now) = (self.shared.board().watch.due_at(&limits), clock.now());
            if now >= timeout {
                return Some(self.last_look());
            } else if now < due {
                self.shared.let_chaos_go_on();
                self.shared.sleep(tick_seconds(&limits).min(due.min(timeout) - now));
            } else if let Some(verdict) = self.look(&limits, timeout) {
                return Some(verdict);
            }
        }
    }

    /// As much of a scene as it takes to assess it, or as there is time for before `deadline`.
    fn examine(&mut self, effort: Effort, deadline: f64) -> Scene {
        let shared = self.shared.clone();
        let (mut scene, spent) = self.observer.examine(&self.tree(), &self.outer, &|| shared.now());
        self.book(shared.now(), spent);
        annotate(&mut scene, &shared.board());
        let case = Case::new(&scene, &self.brief.ignore);
        if matches!(case.assess(), Assessment::Progress) && !effort.exhaustive {
            return scene;
        }
        self.observer.complete_stacks(&mut scene, |_| true);
        if let Some(channel) = &self.brief.channel {
            Observer::read_collectives(&mut scene, channel);
        }
        let undecided = Case::new(&scene, &self.brief.ignore).undecided();
        if !undecided.is_empty() {
            let mark = shared.board().last_mark;
            let mut keep_going = || {
                let board = shared.board();
                let has_marked = board.last_mark != mark && !effort.exhaustive;
                !(board.is_over || board.clock.is_paused() || has_marked) && board.clock.now() < deadline
            };
            self.observer.follow(&mut scene, &undecided, effort, &mut keep_going);
            self.tick();
            self.observer.refresh_idleness(&mut scene);
        }
        shared.board().traces += u32::from(self.observer.has_traced());
        scene
    }

    fn look(&mut self, limits: &Limits, timeout: f64) -> Option<(Finding, Scene)> {
        self.shared.calm_chaos();
        if self.take_mark() || self.shared.board().is_over {
            return None;
        }
        let (began, cpu_before) = (self.shared.now(), own_cpu_seconds());
        let call_seconds = self.shared.board().watch.call_watch_seconds(began);
        let scene = self.examine(Effort { call_seconds, exhaustive: false }, timeout);
        if self.take_mark() {
            return None;
        }
        let case = Case::new(&scene, &self.brief.ignore);
        let Assessment::Stalled(stall) = case.assess() else {
            self.observer.forget();
            let board = &mut *self.shared.board();
            board.watch.acquit(board.clock.now(), own_cpu_seconds() - cpu_before, limits);
            board.status = None;
            return None;
        };
        let mut finding = case.diagnose();
        let board = &mut *self.shared.board();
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
                finding.position = finding.position.or(&board.job_position);
                return Some((finding, scene));
            }
        }
        None
    }

    /// Time is up: the job is slow, unless it is proven hung.
    fn last_look(&mut self) -> (Finding, Scene) {
        self.shared.calm_chaos();
        let mut scene =
            self.examine(Effort { call_seconds: 0.6, exhaustive: true }, self.shared.now() + LAST_LOOK_SECONDS);
        let board = self.shared.board();
        let now = board.clock.now();
        scene.spent = board.ledger.between(now - SLOW_FIGURES_SECONDS.min(now / 2.0 + 0.5), now);
        let case = Case::new(&scene, &self.brief.ignore);
        let stalled_seconds = match case.assess() {
            Assessment::Stalled(stall) => stall.quiet_seconds.min(now - board.last_mark),
            _ => 0.0,
        };
        let proof =
            (stalled_seconds >= 1.0).then(|| case.diagnose()).filter(|hang| hang.certainty == Some(Certainty::Proven));
        let mut finding = match proof {
            Some(hang) => Finding { stalled_seconds: Some(stalled_seconds), ..hang },
            None => explain_slowness(&case),
        };
        finding.position = finding.position.or(&board.job_position);
        drop(board);
        (finding, scene)
    }
}

/// Adds what the job has said of itself, and how its processes have ended.
fn annotate(scene: &mut Scene, board: &Board) {
    let mut ranks: HashMap<Pid, (Option<u32>, Option<u32>)> = HashMap::new();
    for process in &mut scene.processes {
        let told = board.ranks.get(&process.pid).map(|rank| (Some(rank.number), rank.world_size));
        let inherited = ranks.get(&process.parent).copied().filter(|_| process.rank.is_none());
        (process.rank, process.world_size) = told.or(inherited).unwrap_or((process.rank, process.world_size));
        ranks.insert(process.pid, (process.rank, process.world_size));
        process.position = board.positions.get(&process.pid).cloned().unwrap_or_default().or(&process.position);
    }
    scene.at_seconds = board.clock.now();
    scene.ended = board.ended.iter().filter(|ending| ending.leads_rank || ending.is_bad()).cloned().collect();
    for zombie in
        scene.processes.iter().filter(|process| process.threads.iter().all(|thread| thread.state == ThreadState::Dead))
    {
        if scene.ended.iter().all(|ending| ending.pid != zombie.pid) {
            let exit = proc::stat(zombie.pid).and_then(|stat| stat.exit_code).map(Exit::from_wait_status);
            scene.ended.push(Ending {
                pid: zombie.pid,
                parent: zombie.parent,
                name: zombie.name.clone(),
                exit,
                ..Ending::default()
            });
        }
    }
    number_the_dead(scene);
}

/// A dead process has no environment to read. Where the ranks' launcher has lost just as many children as there are
/// ranks missing, they are those ranks, in the order of starting.
fn number_the_dead(scene: &mut Scene) {
    let is_leader = |process: &&hangdog_model::Process| {
        process.rank.is_some() && scene.process(process.parent).is_none_or(|parent| parent.rank.is_none())
    };
    let Some(leader) = scene.processes.iter().find(is_leader) else { return };
    let known: BTreeSet<u32> = scene
        .processes
        .iter()
        .filter_map(|process| process.rank)
        .chain(scene.ended.iter().filter_map(|ending| ending.rank))
        .collect();
    let world_size = leader.world_size.or(known.last().map(|last| last + 1)).unwrap_or(0);
    let is_sibling =
        |ending: &&mut Ending| ending.rank.is_none() && ending.parent == leader.parent && ending.name == leader.name;
    let mut unnumbered: Vec<&mut Ending> = scene.ended.iter_mut().filter(is_sibling).collect();
    let missing: Vec<u32> = (0..world_size).filter(|rank| !known.contains(rank)).take(unnumbered.len() + 1).collect();
    if missing.len() == unnumbered.len() {
        unnumbered.sort_by_key(|ending| ending.pid);
        for (ending, rank) in unnumbered.into_iter().zip(missing) {
            (ending.rank, ending.leads_rank) = (Some(rank), true);
        }
    }
}
