//! Is anything in this scene getting anywhere?

use crate::activity::{self, Activity, Roles};
use crate::blame::{self, graph};
use crate::hosts::CLIENTS;
use hangdog_model::{
    Finding, LoopShape, Pid, Process, SHORT_TIMEOUT_SECONDS, Scene, Thread, Trace, WaitKind, library_call, user_frame,
};
use regex::Regex;
use std::collections::{HashMap, HashSet};

/// More than a keep-alive.
const TCP_PAYLOAD_BYTES: u64 = 4096;
/// A side thread that nothing is seen to wait for holds up a verdict for no longer than this.
const IDLE_WORKER_SECONDS: f64 = 10.0;

pub enum Assessment {
    Progress,
    /// Some threads must be followed before anything can be said.
    Undecided,
    Stalled(Stall),
}

/// Everything waits.
#[derive(Clone, Debug, Default)]
pub struct Stall {
    /// How long ago the last thread that matters woke.
    pub quiet_seconds: f64,
    /// The job may well go on by itself within this time: a loop's next look, or an alarm.
    pub grace_seconds: f64,
    /// It waits on a device, or a peer that is not among the processes seen.
    pub on_unseen: bool,
    /// Some thread waits inside a library call, whose return only a breakpoint shows.
    pub in_call: bool,
    pub spins: bool,
}

/// A scene, with the activity of each thread.
pub struct Case<'a> {
    pub(crate) scene: &'a Scene,
    pub(crate) roles: Roles<'a>,
    pub(crate) threads: HashMap<Pid, (&'a Process, &'a Thread)>,
    activities: HashMap<Pid, Activity>,
    /// Each rank's own process and its children.
    pub(crate) by_rank: HashMap<u32, Vec<&'a Process>>,
    /// Those whose source shows them to hold a Python lock.
    pub(crate) lock_holders: Vec<(&'a Process, &'a Thread)>,
    /// A proof stands although these threads are at work.
    overruled: bool,
}

impl<'a> Case<'a> {
    /// `ignore` matches the names of processes, threads and functions that are only housekeeping.
    pub fn new(scene: &'a Scene, ignore: &'a [Regex]) -> Case<'a> {
        let roles = Roles::new(scene, ignore);
        let threads = scene.threads().map(|(process, thread)| (thread.tid, (process, thread))).collect();
        let activities =
            scene.threads().map(|(process, thread)| (thread.tid, roles.classify(process, thread))).collect();
        let mut by_rank: HashMap<u32, Vec<&Process>> = HashMap::new();
        for process in &scene.processes {
            process.rank.into_iter().for_each(|rank| by_rank.entry(rank).or_default().push(process));
        }
        let holds_locks = |thread: &Thread| thread.python.as_ref().is_some_and(|python| !python.holds_locks.is_empty());
        let lock_holders = scene.threads().filter(|(_, thread)| holds_locks(thread)).collect();
        let mut case = Case { scene, roles, threads, activities, by_rank, lock_holders, overruled: false };
        case.set_aside_what_cannot_help();
        case
    }

    /// A proven hang stands whatever else ticks.
    fn set_aside_what_cannot_help(&mut self) {
        if !self.activities.values().any(|&activity| activity.may_be_at_work()) {
            return;
        }
        let as_seen = self.activities.clone();
        self.overruled = blame::has_fatal_lock_cycle(self);
        for (tid, activity) in self.activities.iter_mut().filter(|(_, activity)| activity.may_be_at_work()) {
            let (process, thread) = self.threads[tid];
            if self.overruled || *tid != process.pid && !self.roles.is_on_main_path(process, thread) {
                *activity = Activity::Housekeeping;
            }
        }
        let mains_wait = !self.activities.values().any(|&activity| activity.may_be_at_work());
        self.overruled |= mains_wait && blame::is_beyond_help(self);
        if !self.overruled {
            self.activities = as_seen;
        }
    }

    pub fn activity(&self, tid: Pid) -> Activity {
        self.activities.get(&tid).copied().unwrap_or(Activity::Dead)
    }

    pub(crate) fn with(&self, wanted: impl Fn(Activity) -> bool) -> impl Iterator<Item = (&'a Process, &'a Thread)> {
        self.scene.threads().filter(move |(_, thread)| wanted(self.activity(thread.tid)))
    }

    pub fn undecided(&self) -> HashSet<Pid> {
        self.with(|activity| activity == Activity::Undecided).map(|(_, thread)| thread.tid).collect()
    }

    pub(crate) fn moves_data(&self, process: &Process) -> bool {
        let is_ignored = process.threads.iter().all(|thread| self.activity(thread.tid) == Activity::Housekeeping);
        process.tcp_bytes >= TCP_PAYLOAD_BYTES && !self.roles.is_launcher(process) && !is_ignored && !self.overruled
    }

    /// How many of the job's ranks are neither among its processes nor known to have ended.
    pub(crate) fn unseen_ranks(&self) -> u32 {
        let alive = self.scene.processes.iter().filter_map(|process| process.rank);
        let seen: HashSet<u32> = alive.chain(self.scene.ended.iter().filter_map(|ending| ending.rank)).collect();
        let world_size = self.scene.processes.iter().filter_map(|process| process.world_size).max();
        world_size.unwrap_or(0).saturating_sub(seen.len() as u32)
    }

    /// A client such as `srun` or `ssh`, whose real work runs where it cannot be seen.
    pub(crate) fn remote_client(&self) -> Option<&'a Process> {
        let mut waiting = self.with(Activity::is_waiting).map(|(process, _)| process);
        waiting.find(|process| CLIENTS.contains(&process.name.as_str()) && !self.roles.is_launcher(process))
    }

    /// Whether a part of the job is known to run where it cannot be seen.
    pub(crate) fn is_partly_unseen(&self) -> bool {
        self.scene.is_partial || self.remote_client().is_some() || self.scene.spans_hosts() && self.unseen_ranks() > 0
    }

    /// Whether a rank is at work in a way that nothing seen on another host could overrule.
    pub fn has_rank_at_work(&self) -> bool {
        let mut workers = self.with(Activity::acquits);
        workers.any(|(process, thread)| self.roles.leads_rank(process) && thread.tid == process.pid)
    }

    pub fn assess(&self) -> Assessment {
        let is_over = self.with(|activity| activity.is_waiting() || activity == Activity::Stopped).next().is_none();
        if self.with(Activity::acquits).next().is_some()
            || self.scene.processes.iter().any(|process| self.moves_data(process))
        {
            Assessment::Progress
        } else if !self.undecided().is_empty() {
            Assessment::Undecided
        } else if is_over || self.is_partly_unseen() && !self.overruled {
            // Ranks that cannot be seen are no evidence of a hang.
            Assessment::Progress
        } else {
            Assessment::Stalled(self.stall())
        }
    }

    fn stall(&self) -> Stall {
        let mut stall = Stall { quiet_seconds: f64::INFINITY, on_unseen: self.unseen_ranks() > 0, ..Stall::default() };
        for (process, thread) in self.with(|activity| activity.is_waiting() || activity == Activity::Stopped) {
            let activity = self.activity(thread.tid);
            let is_main = self.roles.is_on_main_path(process, thread);
            if matches!(activity, Activity::Blocked | Activity::Stopped) && (is_main || !self.overruled) {
                stall.quiet_seconds = stall.quiet_seconds.min(thread.idle_seconds);
            }
            if activity != Activity::Listening {
                let on_device = library_call(&thread.stack).iter().any(|frame| frame.is_device_wait())
                    || process.uses_device && is_main;
                stall.on_unseen |= on_device
                    || thread.wait.as_ref().is_some_and(|wait| wait.outside && (is_main || thread.tid == process.pid));
            }
            stall.in_call |= thread.trace == Some(Trace::StaysInCall);
            stall.spins |= activity == Activity::Spinning;
        }
        let graces =
            self.scene.threads().filter(|_| !self.overruled).map(|(process, thread)| self.grace(process, thread));
        stall.grace_seconds = graces.fold(0.0, f64::max);
        stall
    }

    fn grace(&self, process: &Process, thread: &Thread) -> f64 {
        let (activity, parent) = (self.activity(thread.tid), self.roles.by_pid.get(&process.parent));
        let heeds_alarm = activity == Activity::Stopped || activity.is_waiting() && activity != Activity::Listening;
        if heeds_alarm && activity::may_get_alarm(process, thread) && thread.trace != Some(Trace::StaysInCall) {
            return SHORT_TIMEOUT_SECONDS;
        }
        // A script may mean to sit out its `timeout`. Around the whole job, that can only end in failure.
        let planned = process.timer_seconds.filter(|&seconds| seconds <= SHORT_TIMEOUT_SECONDS && parent.is_some());
        // What a loop waits for may have happened since it last looked.
        let looks_again = match (activity, activity::loop_shape(thread)) {
            (_, Some(LoopShape::Endless)) => false,
            (Activity::Polling, Some(LoopShape::Retry)) => {
                self.roles.is_on_main_path(process, thread)
                    || graph::gathers(&process.threads[0])
                    || activity::timeout(thread) <= Some(IDLE_WORKER_SECONDS)
            }
            (Activity::Polling | Activity::Spinning, _) => true,
            // Its next round may make the file that is being polled for.
            (Activity::Housekeeping, Some(LoopShape::Chore))
                if user_frame(&thread.stack).is_some()
                    && activity::loop_shape(&process.threads[0]) == Some(LoopShape::Poll)
                    && activity::timeout(thread) <= Some(SHORT_TIMEOUT_SECONDS) =>
            {
                true
            }
            (Activity::Housekeeping, Some(LoopShape::Idle | LoopShape::Chore)) => {
                activity::wait_kind(thread) == Some(WaitKind::Sleep)
                    && user_frame(&thread.stack).is_some()
                    && graph::gathers(&process.threads[0])
            }
            _ => parent.is_some_and(|shell| shell.shell_polls && self.activity(shell.pid) == Activity::Polling),
        };
        planned.or(activity::timeout(thread).filter(|_| looks_again)).map_or(0.0, |seconds| 1.1 * seconds)
    }

    /// Who is to blame, for a job that is stalled.
    pub fn diagnose(&self) -> Finding {
        blame::diagnose(self)
    }
}
