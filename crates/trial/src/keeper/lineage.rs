//! Keeps track of a job's processes: who started whom, which are ranks, and how each ended.

use super::exits::{self, Connector, Happening};
use super::oom::OomKills;
use crate::job_state::JobState;
use crate::sweep;
use hangdog_model::{Ending, Exit, Pid};
use hangdog_probe::ranks::Environment;
use hangdog_sys::proc;
use std::collections::{HashMap, HashSet};
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::path::PathBuf;
use std::sync::LazyLock;

/// How long a new process is looked at again, in case it has started another program.
const YOUTH_SECONDS: f64 = 5.0;
const REST_SECONDS: f64 = 0.25;
const MOST_ENDINGS: usize = 4096;

/// A quarter of our descriptors, which leaves room for the job's pipes and for reading `/proc`.
static MOST_PIDFDS: LazyLock<u64> = LazyLock::new(|| {
    rustix::process::getrlimit(rustix::process::Resource::Nofile).current.map_or(1024, |limit| (limit / 4).min(1024))
});
static OWN_ENVIRONMENT: LazyLock<Environment> =
    LazyLock::new(|| Environment::at_exec(sweep::own_pid()).unwrap_or_default());

#[derive(Default)]
struct Member {
    ending: Ending,
    environment: Environment,
    pidfd: Option<OwnedFd>,
    oom_counter: Option<PathBuf>,
    /// Its rank is only the number of a Slurm task. That is no rank, once it has started ranks of its own.
    is_task: bool,
    has_started_ranks: bool,
}

pub struct Lineage<'a> {
    connector: Option<&'a Connector>,
    members: HashMap<Pid, Member>,
    oom_kills: OomKills,
    last_scan: f64,
    /// The topmost processes are not this one's children.
    pub has_arrivals: bool,
    /// The connector is not waited on after it has told only of strangers, of whom a busy host has hundreds a second.
    pub may_rest: bool,
    is_resting: bool,
}

fn lacks_status(state: &JobState, pid: Pid) -> bool {
    const RECENT: usize = 64;
    state.processes.ended.iter().rev().take(RECENT).any(|ending| ending.pid == pid && ending.exit.is_none())
}

impl<'a> Lineage<'a> {
    pub fn new(connector: Option<&'a Connector>) -> Lineage<'a> {
        connector.into_iter().flat_map(Connector::happenings).for_each(drop);
        Lineage {
            connector,
            members: HashMap::new(),
            oom_kills: OomKills::default(),
            last_scan: 0.0,
            has_arrivals: false,
            may_rest: false,
            is_resting: false,
        }
    }

    pub fn add_root(&mut self, pid: Pid, name: &str, rank: Option<u32>) {
        let ending = Ending {
            pid,
            parent: sweep::own_pid(),
            name: name.to_owned(),
            rank,
            leads_rank: rank.is_some(),
            ..Ending::default()
        };
        self.members.insert(pid, Member { ending, environment: OWN_ENVIRONMENT.clone(), ..Member::default() });
    }

    fn add(&mut self, state: &mut JobState, pid: Pid, parent: Pid, now: f64) {
        let (name, rank, environment) = match self.members.get(&parent) {
            Some(above) => (above.ending.name.clone(), above.ending.rank, above.environment.clone()),
            None => (String::new(), None, OWN_ENVIRONMENT.clone()),
        };
        let pidfd = (self.connector.is_none() && (self.members.len() as u64) < *MOST_PIDFDS)
            .then(|| exits::open_pidfd(pid))
            .flatten();
        let ending = Ending { pid, parent, name, rank, started_seconds: now, ..Ending::default() };
        let oom_counter = self.members.get(&parent).and_then(|above| above.oom_counter.clone());
        self.members.insert(pid, Member { ending, environment, pidfd, oom_counter, ..Member::default() });
        state.hints.last_process_change = now;
    }

    /// Reads what a new program has changed: its name, and perhaps its rank and control group.
    fn refresh(&mut self, pid: Pid) {
        let Some(parent) = self.members.get(&pid).map(|member| member.ending.parent) else { return };
        let outer = || if self.has_arrivals { OWN_ENVIRONMENT.around(pid) } else { OWN_ENVIRONMENT.clone() };
        let inherited = self.members.get(&parent).map_or_else(outer, |above| above.environment.clone());
        let inherited_rank = self.members.get(&parent).and_then(|above| above.ending.rank);
        let Some((member, environment)) = self.members.get_mut(&pid).zip(Environment::at_exec(pid)) else { return };
        let given = environment.rank_given_by(&inherited).filter(|_| !member.has_started_ranks);
        if let Some(rank) = given {
            (member.ending.rank, member.ending.leads_rank, member.is_task) = (Some(rank.number), true, rank.is_slurms);
        }
        // It may have been found along with its parent, whose rank was then still unread.
        member.ending.rank = member.ending.rank.or(inherited_rank);
        member.environment = environment;
        member.oom_counter = self.oom_kills.follow(pid);
        if let Some(name) = proc::read_text(format!("/proc/{pid}/comm")) {
            name.trim_end().clone_into(&mut member.ending.name);
        }
        if given.is_some_and(|rank| !rank.is_slurms) {
            self.demote_task_above(parent);
        }
    }

    fn demote_task_above(&mut self, parent: Pid) {
        let line = std::iter::successors(Some(parent), |below| Some(self.members.get(below)?.ending.parent));
        let task = line.take(self.members.len()).find(|pid| self.members.get(pid).is_some_and(|above| above.is_task));
        if let Some(task) = task.and_then(|pid| self.members.get_mut(&pid)) {
            (task.ending.rank, task.ending.leads_rank, task.has_started_ranks) = (None, false, true);
        }
    }

    pub fn end(&mut self, state: &mut JobState, pid: Pid, exit: Option<Exit>, at: f64) {
        let Some(Member { mut ending, oom_counter, .. }) = self.members.remove(&pid) else {
            // Its main thread may have been heard of first, with a status that was not yet the process's.
            let known = state.processes.ended.iter_mut().rfind(|ending| ending.pid == pid);
            known.into_iter().for_each(|ending| ending.exit = exit.or(ending.exit));
            return;
        };

        let was_killed = exit == Some(Exit::Signal(libc::SIGKILL));
        ending.out_of_memory = was_killed && oom_counter.is_some_and(|counter| self.oom_kills.claim(&counter, at));
        if let Some(rank) = state.processes.ranks.remove(&pid) {
            (ending.rank, ending.leads_rank) = (Some(rank.number), true);
        }
        state.said.running_tests.remove(&pid);
        state.said.pasts.forget(pid);
        state.hints.last_process_change = state.clock.now();
        if state.processes.ended.len() >= MOST_ENDINGS {
            let mut spare = MOST_ENDINGS / 2;
            state.processes.ended.retain(|old| {
                old.leads_rank && old.is_bad() || spare.checked_sub(1).map(|left| spare = left).is_none()
            });
            state.processes.ended.truncate(MOST_ENDINGS * 3 / 4);
        }
        state.processes.ended.push(Ending { exit, ended_seconds: at, ..ending });
    }

    pub fn living(&self) -> impl Iterator<Item = &Ending> {
        self.members.values().map(|member| &member.ending)
    }

    pub fn timeline(&self, state: &mut JobState, seconds: f64) -> Option<hangdog_model::Timeline> {
        let known =
            state.processes.ended.iter().map(|ended| (ended, false)).chain(self.living().map(|living| (living, true)));
        state.seen.timeline.finish(seconds, known, &state.processes.ranks)
    }

    /// Whether the kernel has lately killed a process for memory that was not seen to die of it.
    pub fn has_unclaimed_oom_kill(&mut self, now: f64) -> bool {
        self.oom_kills.has_unclaimed(now)
    }

    /// How long the next wait may be.
    pub fn longest_wait(&self) -> f64 {
        if self.is_resting { REST_SECONDS } else { f64::INFINITY }
    }

    /// What to wait on. A pid stands beside each pidfd.
    pub fn fds(&self) -> (Vec<Option<Pid>>, Vec<BorrowedFd<'_>>) {
        let pidfds = self.members.iter().filter_map(|(&pid, member)| Some((Some(pid), member.pidfd.as_ref()?.as_fd())));
        let connector = self.connector.filter(|_| !self.is_resting);
        connector.map(|connector| (None, connector.0.as_fd())).into_iter().chain(pidfds).unzip()
    }

    /// Deals with those of `fds` that are `ready`, and gives the processes that have started new programs.
    pub fn attend(&mut self, state: &mut JobState, pids: &[Option<Pid>], ready: &[bool]) -> Vec<Pid> {
        let mut renewed = Vec::new();
        self.is_resting = false;
        for (pid, _) in pids.iter().zip(ready).filter(|(_, ready)| **ready) {
            match *pid {
                Some(pid) => self.on_gone(state, pid),
                None => {
                    let last_change = state.hints.last_process_change;
                    renewed = self.listen(state);
                    self.is_resting = self.may_rest && state.hints.last_process_change == last_change;
                }
            }
        }
        renewed
    }

    fn on_gone(&mut self, state: &mut JobState, pid: Pid) {
        if let Some(member) = self.members.get(&pid) {
            self.end(state, pid, exits::status_of(pid, member.pidfd.as_ref()), state.clock.now());
        }
    }

    /// Takes in what the connector has heard, and gives the processes that have started new programs.
    pub fn listen(&mut self, state: &mut JobState) -> Vec<Pid> {
        let mut renewed = Vec::new();
        for (happening, time) in self.connector.into_iter().flat_map(Connector::happenings) {
            let at = state.clock.at(time);
            match happening {
                Happening::Fork { parent, child } if self.members.contains_key(&parent) => {
                    self.add(state, child, parent, at)
                }
                Happening::Exec(pid) if self.members.contains_key(&pid) => renewed.push(pid),
                // A scan may have found it gone first, and too late to read its status.
                Happening::Exit(pid, exit) if self.members.contains_key(&pid) || lacks_status(state, pid) => {
                    self.end(state, pid, Some(exit), at);
                }
                _ => {}
            }
        }
        renewed
    }

    /// Apart from `listen`, because reading a process can block and must not do so with the shared state locked.
    pub fn refresh_all(&mut self, pids: &[Pid]) {
        pids.iter().for_each(|&pid| self.refresh(pid));
    }

    /// Whether to walk the tree. With the connector listening, a settled job needs that only now and then.
    pub fn needs_scan(&self, state: &JobState) -> bool {
        let now = state.clock.now();
        self.connector.is_none()
            || now - state.hints.last_process_change < YOUTH_SECONDS
            || now - self.last_scan > YOUTH_SECONDS
    }

    /// Catches up with `tree`, and gives the processes that may have started new programs.
    pub fn scan(&mut self, state: &mut JobState, tree: &[(Pid, Pid)]) -> Vec<Pid> {
        let mut renewed = self.listen(state);
        let now = state.clock.now();
        let ended: HashSet<Pid> = state.processes.ended.iter().map(|ending| ending.pid).collect();
        for &(pid, parent) in tree {
            let is_new = !self.members.contains_key(&pid) && (!ended.contains(&pid) || proc::is_alive(pid));
            if is_new {
                self.add(state, pid, parent, now);
            }
            let is_young =
                self.members.get(&pid).is_some_and(|member| now - member.ending.started_seconds < YOUTH_SECONDS);
            renewed.extend((is_new || is_young).then_some(pid));
        }
        let listed: HashSet<Pid> = tree.iter().map(|&(pid, _)| pid).collect();
        let is_unwatched =
            |pid: &Pid, member: &Member| !listed.contains(pid) || self.connector.is_none() && member.pidfd.is_none();
        let gone: Vec<Pid> = self
            .members
            .iter()
            .filter(|(pid, member)| is_unwatched(pid, member) && !proc::is_alive(**pid))
            .map(|(&pid, _)| pid)
            .collect();
        // The connector speaks a moment after the parent has been told.
        renewed.extend(self.listen(state));
        gone.into_iter().for_each(|pid| self.on_gone(state, pid));
        self.oom_kills.update(now);
        self.last_scan = now;
        state.processes.pids = tree.iter().map(|&(pid, _)| pid).collect();
        renewed
    }
}
