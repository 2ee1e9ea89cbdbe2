//! Takes the scene of the job's processes on this host: first without disturbing them, and then with ptrace.
//!
//! It must stay on one thread, to which ptrace ties its tracees.

use crate::cluster::prefix::Pending;
use crate::cluster::wire::{Depth, Question};
use crate::sweep::{self, own_pid};
use crate::watcher::{Board, Shared};
use hangdog_judge::{Case, hosts};
use hangdog_model::{Ending, Exit, Pid, Process, Scene, Spending, Thread, ThreadState, Wait, WaitKind, blocking_call};
use hangdog_probe::ranks::Environment;
use hangdog_probe::{Effort, Observer, proc};
use regex::Regex;
use std::collections::{BTreeSet, HashMap, HashSet};
use std::path::PathBuf;
use std::sync::Arc;
use std::time::{Duration, Instant};

/// The stretch before a timeout that a slow job's figures are taken over.
const SLOW_FIGURES_SECONDS: f64 = 5.0;
/// For loading symbols, beyond the time that a prefix is given to follow threads.
const PREFIX_SECONDS: f64 = 20.0;

#[derive(Clone, Copy)]
pub enum Subject {
    /// The descendants of this process, which the keeper lists on the board.
    OwnJob,
    /// The same, for a prefix.
    BelowPrefix,
    /// A process that someone else started, with its descendants.
    Foreign(Pid),
    /// Processes that daemons started, as the board has them.
    Listed,
}

pub struct Examiner {
    subject: Subject,
    pub ignore: Vec<Regex>,
    /// Where the job's flight recorders listen.
    channel: Option<PathBuf>,
    shared: Arc<Shared>,
    pub observer: Observer,
    outer: Environment,
    /// Each prefix in the last scene with its parent, and the processes below them.
    prefixes: Vec<(Pid, Pid)>,
    delegated: HashSet<Pid>,
    is_fresh: bool,
}

impl Examiner {
    pub fn new(subject: Subject, ignore: Vec<Regex>, channel: Option<PathBuf>, shared: Arc<Shared>) -> Examiner {
        let outer = match subject {
            Subject::OwnJob | Subject::Listed => Environment::at_exec(own_pid()),
            Subject::Foreign(pid) => proc::stat(pid).and_then(|stat| Environment::at_exec(stat.ppid)),
            Subject::BelowPrefix => None,
        };
        let (observer, prefixes, delegated) = Default::default();
        let outer = outer.unwrap_or_default();
        Examiner { subject, ignore, channel, shared, observer, outer, prefixes, delegated, is_fresh: true }
    }

    fn tree(&self) -> Vec<(Pid, Pid)> {
        match self.subject {
            Subject::OwnJob | Subject::BelowPrefix => sweep::job_tree(),
            Subject::Listed => self.shared.board().tree.clone(),
            Subject::Foreign(pid) => {
                let tree = proc::stat(pid).map(|stat| (pid, stat.ppid)).into_iter().chain(proc::descendants(pid));
                sweep::without(tree.collect(), |other| other == own_pid() && other != pid)
            }
        }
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

    /// Reads counters only.
    pub fn tick(&mut self) {
        let pids: Vec<Pid> = match self.subject {
            Subject::Foreign(_) => self.tree().into_iter().map(|(pid, _)| pid).collect(),
            _ => self.shared.board().pids.clone(),
        };
        let now = self.shared.now();
        let spent = self.observer.tick(now, &pids);
        self.book(now, spent);
    }

    /// The job has made progress.
    pub fn forget(&mut self) {
        self.observer.forget();
        self.is_fresh = true;
    }

    fn question(&mut self, depth: Option<Depth>) -> Question {
        let ignore = self.ignore.iter().map(ToString::to_string).collect();
        Question { is_fresh: std::mem::take(&mut self.is_fresh), ignore, depth }
    }

    /// Stops nothing.
    pub fn glance(&mut self) -> Scene {
        let (tree, question, shared) = (self.tree(), self.question(None), self.shared.clone());
        let mut asked = Vec::new();
        let own = sweep::without(tree.clone(), |pid| {
            let is_keeper =
                proc::read_text(format!("/proc/{pid}/comm")).is_some_and(|name| name.trim_end() == crate::keeper::NAME);
            let pending = is_keeper.then(|| Pending::ask(pid, &question)).flatten();
            pending.map(|pending| asked.push((pid, pending))).is_some()
        });
        self.prefixes = tree.into_iter().filter(|(pid, _)| asked.iter().any(|(prefix, _)| prefix == pid)).collect();
        let outer = |pid| match self.subject {
            Subject::OwnJob | Subject::Foreign(_) => self.outer.clone(),
            Subject::Listed | Subject::BelowPrefix => self.outer.around(pid),
        };
        let (mut scene, spent) = self.observer.examine(&own, &outer, &|| shared.now());
        self.book(shared.now(), spent);
        self.take_in(&mut scene, asked.into_iter().map(|(_, pending)| Some(pending)).collect(), 0.0, &mut || true);
        annotate(&mut scene, &shared.board());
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
            below.at_seconds = self.shared.board().clock.at(below.at_seconds);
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
        let (question, deadline) = (self.question(Some(depth)), self.shared.now() + depth.most_seconds);
        let asked = self.prefixes.iter().map(|&(prefix, _)| Pending::ask(prefix, &question)).collect();
        scene.processes.retain(|process| !self.delegated.contains(&process.pid));
        self.observer.complete_stacks(scene, |_| true);
        self.read_collectives(scene);
        let undecided = Case::new(scene, &self.ignore).undecided();
        if undecided.is_empty() && depth.has_call {
            let until = deadline.min(self.shared.now() + depth.call_seconds);
            while self.shared.now() < until && keep_going() {
                std::thread::sleep(Duration::from_millis(20));
            }
        } else if !undecided.is_empty() {
            let effort = Effort { call_seconds: depth.call_seconds, exhaustive: depth.is_last };
            self.observer.follow(scene, &undecided, effort, &mut || keep_going() && self.shared.now() < deadline);
        }
        if !undecided.is_empty() || depth.has_call {
            self.tick();
            self.observer.refresh_idleness(scene);
        }
        let has_traced = self.take_in(scene, asked, depth.call_seconds, keep_going) | self.observer.has_traced();
        if !self.prefixes.is_empty() {
            self.read_collectives(scene);
            annotate(scene, &self.shared.board());
        }
        self.note_outer_launcher(scene);
        if depth.is_last {
            let board = self.shared.board();
            let now = board.clock.now();
            scene.spent = board.ledger.between(now - SLOW_FIGURES_SECONDS.min(now / 2.0 + 0.5), now);
        }
        has_traced
    }

    fn read_collectives(&self, scene: &mut Scene) {
        self.channel.iter().for_each(|channel| Observer::read_collectives(scene, channel));
    }
}

/// Adds what the job has said of itself, and how its processes have ended.
fn annotate(scene: &mut Scene, board: &Board) {
    add_own_words(scene, board);
    // A worker that left without an error matters if it was started among others that are still there.
    let mut eldest: HashMap<(Pid, &String), Pid> = HashMap::new();
    for process in &scene.processes {
        eldest.entry((process.parent, &process.name)).or_insert(process.pid);
    }
    let has_twins = |ending: &Ending| eldest.get(&(ending.parent, &ending.name)).is_some_and(|&pid| pid <= ending.pid);
    scene.ended = board.endings();
    scene.ended.retain(|ending| ending.leads_rank || ending.is_bad() || has_twins(ending));
    let known: HashSet<Pid> = scene.ended.iter().map(|ending| ending.pid).collect();
    for zombie in
        scene.processes.iter().filter(|process| process.threads.iter().all(|thread| thread.state == ThreadState::Dead))
    {
        if !known.contains(&zombie.pid) {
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
}

/// The ranks and positions that processes have told the board of.
pub fn add_own_words(scene: &mut Scene, board: &Board) {
    let mut ranks: HashMap<Pid, (Option<u32>, Option<u32>, bool)> = HashMap::new();
    for process in &mut scene.processes {
        let told = board.ranks.get(&process.pid).map(|rank| (Some(rank.number), rank.world_size, false));
        let has_own = process.rank.is_some() && !process.is_ranked_by_slurm;
        let inherited =
            ranks.get(&process.parent).copied().filter(|(rank, _, is_slurms)| !has_own && rank.is_some() && !is_slurms);
        let rank = told.or(inherited).unwrap_or((process.rank, process.world_size, process.is_ranked_by_slurm));
        (process.rank, process.world_size, process.is_ranked_by_slurm) = rank;
        ranks.insert(process.pid, rank);
        process.position = board.positions.get(&process.pid).cloned().unwrap_or_default().or(&process.position);
    }
    demote_launchers(&mut scene.processes);
}

/// A Slurm task that starts ranks of its own, as torchrun does, is their launcher and no rank.
fn demote_launchers(processes: &mut [Process]) {
    let mut task_of: HashMap<Pid, Pid> = HashMap::new();
    let mut launchers = HashSet::new();
    for process in processes.iter() {
        let task = task_of.get(&process.parent).copied();
        if process.is_ranked_by_slurm {
            task_of.insert(process.pid, task.unwrap_or(process.pid));
        } else if process.rank.is_some() {
            launchers.extend(task);
        }
    }
    for process in
        processes.iter_mut().filter(|process| task_of.get(&process.pid).is_some_and(|task| launchers.contains(task)))
    {
        (process.rank, process.world_size, process.is_ranked_by_slurm) = (None, None, false);
    }
}

/// A dead process has no environment to read. Where the ranks' launcher has lost just as many children as there are
/// ranks missing, they are those ranks, in the order of starting.
pub fn number_the_dead(scene: &mut Scene) {
    let is_leader = |process: &&Process| {
        process.rank.is_some() && scene.process(process.parent).is_none_or(|parent| parent.rank.is_none())
    };
    let Some(leader) = scene.processes.iter().find(is_leader) else { return };
    let known: BTreeSet<u32> = scene
        .processes
        .iter()
        .filter_map(|process| process.rank)
        .chain(scene.ended.iter().filter_map(|ending| ending.rank))
        .collect();
    let world_size = leader.world_size.or(known.last().map(|last| last.saturating_add(1))).unwrap_or(0);
    let is_sibling = |ending: &&mut Ending| {
        let is_told = ending.is_bad() || scene.processes.iter().any(|zombie| zombie.pid == ending.pid);
        ending.rank.is_none() && ending.parent == leader.parent && ending.name == leader.name && is_told
    };
    let mut unnumbered: Vec<&mut Ending> = scene.ended.iter_mut().filter(is_sibling).collect();
    let missing: Vec<u32> = (0..world_size).filter(|rank| !known.contains(rank)).take(unnumbered.len() + 1).collect();
    if missing.len() == unnumbered.len() {
        unnumbered.sort_by_key(|ending| ending.pid);
        for (ending, rank) in unnumbered.into_iter().zip(missing) {
            (ending.rank, ending.leads_rank) = (Some(rank), true);
        }
    }
}
