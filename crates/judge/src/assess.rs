//! Is anything in this scene getting anywhere?

use crate::activity::{self, Activity, Roles};
use crate::blame;
use crate::hosts::CLIENTS;
use hangdog_model::{
    Finding, LoopShape, Pid, Process, SHORT_TIMEOUT_SECONDS, Scene, Thread, Trace, WaitKind, library_call,
};
use regex::Regex;
use std::collections::{HashMap, HashSet};

/// More than a keep-alive.
const TCP_PAYLOAD_BYTES: u64 = 4096;

pub enum Assessment {
    Progress,
    /// These threads must be followed before anything can be said.
    Follow(HashSet<Pid>),
    Stalled(Stall),
}

/// Everything waits.
#[derive(Clone, Debug, Default)]
pub struct Stall {
    /// How long ago the last thread that matters woke.
    pub quiet_seconds: f64,
    /// The job may well go on by itself within this time: a poll's next look, or an alarm.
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
        let mut case = Case { scene, roles, threads, activities, by_rank, overruled: false };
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
        let undecided = self.undecided();
        if self.with(Activity::acquits).next().is_some()
            || self.scene.processes.iter().any(|process| self.moves_data(process))
        {
            Assessment::Progress
        } else if !undecided.is_empty() {
            Assessment::Follow(undecided)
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
            if !self.overruled {
                stall.grace_seconds = stall.grace_seconds.max(self.grace(process, thread, activity));
            }
        }
        stall
    }

    fn grace(&self, process: &Process, thread: &Thread, activity: Activity) -> f64 {
        // Under pytest such a timer is the test's timeout, and shells catch the signal as a matter of course.
        let may_get_alarm = process.has_timer && process.position.test.is_none() && !process.shell_polls;
        let polls = matches!(activity, Activity::Polling | Activity::Spinning);
        let only_relays = activity == Activity::Listening || activity::wait_kind(thread) == Some(WaitKind::Child);
        if may_get_alarm && !only_relays && thread.trace != Some(Trace::StaysInCall) {
            return SHORT_TIMEOUT_SECONDS;
        }
        // What a poll waits for may have happened since it last looked.
        let others = if process.shell_polls { &self.scene.processes[..] } else { &[] };
        let pauses = others.iter().filter(|child| child.parent == process.pid);
        let period = activity::timeout(pauses.flat_map(|child| &child.threads).next().unwrap_or(thread));
        let looks_again = polls && !matches!(activity::loop_shape(thread), Some(LoopShape::Endless | LoopShape::Retry));
        period.filter(|_| looks_again).map_or(0.0, |seconds| 1.1 * seconds)
    }

    /// Who is to blame, for a job that is stalled.
    pub fn diagnose(&self) -> Finding {
        blame::diagnose(self)
    }
}
