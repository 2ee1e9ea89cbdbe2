//! Is anything in this scene getting anywhere?

use crate::activity::{Activity, Classifier};
use crate::blame::{self};
use crate::cast::{self, Cast};
use crate::classified::ClassifiedScene;
use crate::devices;
use crate::graph;
use crate::rule::Rule;
use crate::threads;
use hangdog_model::{
    Certainty, DeviceReading, Finding, LoopShape, Pid, Process, SHORT_TIMEOUT_SECONDS, Scene, Thread, Trace, WaitKind,
    user_frame,
};
use hangdog_runtimes::{Role, any_has, blocking_call, device_wait};
use regex::Regex;
use std::collections::{HashMap, HashSet};

/// TCP traffic is payload only if it is this much and this fast. Keep-alives reach any amount in time.
const TCP_PAYLOAD_BYTES: u64 = 4096;
const TCP_PAYLOAD_BYTES_PER_SECOND: f64 = 512.0;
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
    /// Which thread that was.
    pub last_to_wake: Pid,
    /// The job may well go on by itself within this time: a loop's next look, or an alarm.
    pub grace_seconds: f64,
    /// It waits on a peer that is not among the processes seen.
    pub on_unseen: bool,
    /// It waits on a device, or may do.
    pub on_device: bool,
    /// Every device that it waits on was seen to do no work.
    pub devices_are_still: bool,
    /// The threads whose waking would end it, each after its process.
    pub sleepers: Vec<(Pid, Pid)>,
    /// Some thread waits inside a library call, whose return only a breakpoint shows.
    pub in_call: bool,
    pub spins: bool,
}

impl<'a> ClassifiedScene<'a> {
    /// `ignore` matches the names of processes, threads and functions that are only housekeeping.
    pub fn new(scene: &'a Scene, ignore: &'a [Regex]) -> ClassifiedScene<'a> {
        ClassifiedScene::classified(scene, ignore, None)
    }

    /// For a scene of a job that went on to give up at `moment`.
    pub(crate) fn in_hindsight(scene: &'a Scene, ignore: &'a [Regex], moment: f64) -> ClassifiedScene<'a> {
        ClassifiedScene::classified(scene, ignore, Some(moment))
    }

    /// For a job that is known to give up at some moment, if it is.
    pub fn classified(scene: &'a Scene, ignore: &'a [Regex], gave_up_at: Option<f64>) -> ClassifiedScene<'a> {
        let cast = Cast::new(scene, ignore);
        let threads = scene.threads().map(|(process, thread)| (thread.tid, (process, thread))).collect();
        let classify = |(process, thread)| Classifier { cast: &cast, process, thread, gave_up_at }.classify();
        let activities = scene.threads().map(|pair| (pair.1.tid, classify(pair))).collect();
        let mut by_rank: HashMap<u32, Vec<&Process>> = HashMap::new();
        for process in &scene.processes {
            process.rank.into_iter().for_each(|rank| by_rank.entry(rank).or_default().push(process));
        }
        let holds_locks = |thread: &Thread| {
            thread
                .python
                .as_ref()
                .is_some_and(|python| !python.holds_locks.is_empty() || !python.holds_locks_at.is_empty())
        };
        let lock_holders = scene.threads().filter(|(_, thread)| holds_locks(thread)).collect();
        let mut case = ClassifiedScene { scene, cast, threads, activities, by_rank, lock_holders, overruled: false };
        case.set_aside_what_cannot_help();
        case
    }

    /// A proven hang stands against the threads that could not end it.
    fn set_aside_what_cannot_help(&mut self) {
        if !self.activities.values().any(|(activity, _)| activity.may_be_at_work()) {
            return;
        }
        let as_seen = self.activities.clone();
        self.overruled = blame::has_fatal_lock_cycle(self);
        for (tid, ruling) in self.activities.iter_mut().filter(|(_, (activity, _))| activity.may_be_at_work()) {
            let (process, thread) = self.threads[tid];
            if self.overruled || *tid != process.pid && !self.cast.is_on_main_path(process, thread) {
                *ruling = (Activity::Housekeeping, Rule::Overruled);
            }
        }
        let mains_wait = !self.activities.values().any(|(activity, _)| activity.may_be_at_work());
        let may_be_users = |tid: &&Pid| {
            let thread = self.threads[tid].1;
            // A timer or a pool's worker may be about to call the user's function, with none of it on its stack yet.
            let is_unknown = thread.python.is_some() || thread.stack.is_empty() || thread.stack_is_cut;
            as_seen[tid].0.may_be_at_work() && (user_frame(&thread.stack).is_some() || is_unknown)
        };
        let busy = HashSet::from_iter(as_seen.keys().filter(may_be_users).map(|tid| self.threads[tid].0.pid));
        self.overruled |= mains_wait && blame::is_beyond_help(self, &busy);
        if !self.overruled {
            self.activities = as_seen;
        }
    }

    pub(crate) fn moves_data(&self, process: &Process) -> bool {
        let is_ignored = process.threads.iter().all(|thread| self.activity(thread.tid) == Activity::Housekeeping);
        let keepers = || process.threads.iter().filter(|thread| any_has(&thread.stack, Role::KeepsAlive));
        let keep_alives = || keepers().flat_map(|thread| &thread.wait).map(|wait| wait.tcp_bytes).sum();
        // Such a loop carries the payload too, but is then busy.
        let only_ticks = || keepers().any(|thread| self.ruling(thread.tid).1 == Rule::RuntimeTicks);
        let is_payload = |bytes: u64| {
            bytes >= TCP_PAYLOAD_BYTES && bytes as f64 >= TCP_PAYLOAD_BYTES_PER_SECOND * process.tcp_seconds
        };
        is_payload(process.tcp_bytes)
            && is_payload(process.tcp_bytes.saturating_sub(keep_alives()))
            && !self.cast.is_launcher(process)
            && !only_ticks()
            && !is_ignored
            && !self.overruled
    }

    /// A device whose work may yet end the job's waits.
    pub(crate) fn device_at_work(&self) -> Option<&'a DeviceReading> {
        let (shared, own): (Vec<_>, Vec<_>) = devices::at_work(self.scene).partition(|reading| reading.is_shared);
        if let Some(own) = own.first() {
            return (!blame::has_fatal_lock_cycle(self)).then_some(own);
        }
        // The work may be a stranger's, so it counts only where the job may be waiting for it, and not against a proof.
        let is_awaited = |reading: &&DeviceReading| {
            let mut threads =
                reading.users.iter().filter_map(|pid| self.cast.by_pid.get(pid)).flat_map(|it| &it.threads);
            threads.any(|thread| {
                thread.trace.is_some() && blocking_call(&thread.stack).is_some() || self.blocks_on_device(thread)
            })
        };
        shared.into_iter().find(is_awaited).filter(|_| self.diagnose().certainty != Some(Certainty::Proven))
    }

    fn blocks_on_device(&self, thread: &Thread) -> bool {
        self.activity(thread.tid) == Activity::Blocked && device_wait(&thread.stack).is_some()
    }

    /// What shows the job to be getting somewhere, for a log.
    pub fn sign_of_work(&self) -> Option<String> {
        let name = |process: &Process| self.who(&Vec::from_iter(process.threads.first().map(|main| main.tid)));
        if let Some((_, thread)) = self.with(Activity::acquits).next() {
            Some(format!("{} {}", self.clause(&[thread.tid], &self.doing_where(thread.tid)), self.reason(thread)))
        } else if let Some(process) = self.scene.processes.iter().find(|process| self.moves_data(process)) {
            Some(format!("{} moves data over TCP", name(process)))
        } else if let Some(process) = self.scene.processes.iter().find(|it| it.has_communicated && !self.overruled) {
            Some(format!("{} has begun more calls to its peers", name(process)))
        } else {
            let reading = self.device_at_work()?;
            Some(format!("{} is at work: {}", devices::name(self.scene, reading), devices::figures(reading)))
        }
    }

    /// Whether a rank is at work in a way that nothing seen on another host could overrule.
    pub fn has_rank_at_work(&self) -> bool {
        let mut workers = self.with(Activity::acquits);
        workers.any(|(process, thread)| self.cast.leads_rank(process) && thread.tid == process.pid)
    }

    pub fn assess(&self) -> Assessment {
        let is_over = self.with(|activity| activity.is_waiting() || activity == Activity::Stopped).next().is_none();
        if self.sign_of_work().is_some() {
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
        stall.devices_are_still = true;
        for (process, thread) in self.with(|activity| activity.is_waiting() || activity == Activity::Stopped) {
            let activity = self.activity(thread.tid);
            let is_main = self.cast.is_on_main_path(process, thread);
            let wakes_in_vain = self.cast.respawns.iter().any(|pool| pool.wakes_in_vain(process, thread));
            let waking_matters = (is_main || !self.overruled) && !wakes_in_vain;
            if matches!(activity, Activity::Blocked | Activity::Stopped) && waking_matters {
                if thread.idle_seconds < stall.quiet_seconds {
                    (stall.quiet_seconds, stall.last_to_wake) = (thread.idle_seconds, thread.tid);
                }
                stall.sleepers.push((process.pid, thread.tid));
            }
            if activity != Activity::Listening {
                let kind = threads::wait_kind(thread);
                // Any wait but one for a lock may be for a device, through a runtime that hangdog does not know.
                let on_device = device_wait(&thread.stack).is_some()
                    || process.uses_device
                        && (is_main && kind != Some(WaitKind::Lock) || kind == Some(WaitKind::Device));
                stall.on_device |= on_device;
                stall.devices_are_still &= !on_device || self.cast.with_still_devices.contains(&process.pid);
                let is_outside = thread.wait.as_ref().is_some_and(|wait| wait.outside);
                let is_in_driver = kind == Some(WaitKind::Device) && on_device || device_wait(&thread.stack).is_some();
                stall.on_unseen |= is_outside
                    && !is_in_driver
                    && (is_main || thread.tid == process.pid || cast::hides_its_main_path(process));
            }
            stall.in_call |= threads::stays_in_call(thread);
            stall.spins |= activity == Activity::Spinning;
        }
        let graces =
            self.scene.threads().filter(|_| !self.overruled).map(|(process, thread)| self.grace(process, thread));
        stall.grace_seconds = graces.fold(0.0, f64::max);
        stall
    }

    fn grace(&self, process: &Process, thread: &Thread) -> f64 {
        let (activity, parent) = (self.activity(thread.tid), self.cast.by_pid.get(&process.parent));
        let heeds_alarm = activity == Activity::Stopped || activity.is_waiting() && activity != Activity::Listening;
        // A signal's handler does not end a library's call, but another thread may.
        let can_be_freed =
            !threads::stays_in_call(thread) || process.threads.iter().any(|it| threads::awaits_timer(process, it));
        let may_be_continued = activity == Activity::Stopped && self.cast.may_be_continued(process);
        if heeds_alarm && threads::may_get_alarm(process, thread) && can_be_freed || may_be_continued {
            return SHORT_TIMEOUT_SECONDS;
        }
        if let Some(seconds) = threads::lap_of_tasks(thread) {
            return 1.1 * seconds;
        } else if let Some(pool) = self.cast.respawns.iter().find(|pool| pool.owner == thread.tid) {
            return pool.oldest_doomed_seconds;
        }
        // A script may mean to sit out its `timeout`. Around the whole job, that can only end in failure.
        let planned = process.timer_seconds.filter(|&seconds| seconds <= SHORT_TIMEOUT_SECONDS && parent.is_some());
        // What a loop waits for may have happened since it last looked.
        let looks_again = match activity {
            _ if threads::loop_shape(thread) == Some(LoopShape::Endless) => false,
            Activity::Polling if threads::retries(thread) => {
                self.cast.is_on_main_path(process, thread)
                    || graph::gathers(&process.threads[0])
                    || threads::timeout(thread) <= Some(IDLE_WORKER_SECONDS)
            }
            Activity::Polling | Activity::Spinning => true,
            _ => parent.is_some_and(|shell| shell.shell_polls && self.activity(shell.pid) == Activity::Polling),
        };
        planned.or(threads::timeout(thread).filter(|_| looks_again)).map_or(0.0, |seconds| 1.1 * seconds)
    }

    /// Whether a wait for a device was seen to end.
    pub fn has_left_device_wait(&self) -> bool {
        self.scene
            .threads()
            .any(|(_, thread)| thread.trace == Some(Trace::Advances) && device_wait(&thread.stack).is_some())
    }

    /// Who is to blame, for a job that is stalled.
    pub fn diagnose(&self) -> Finding {
        blame::diagnose(self)
    }
}

/// Writes beside each thread what it was taken to be doing, and by which rule. `gave_up_at` is as for `in_hindsight`.
pub fn label(scene: &mut Scene, ignore: &[Regex], gave_up_at: Option<f64>) {
    let case = ClassifiedScene::classified(scene, ignore, gave_up_at);
    let words = |thread: &Thread| format!("{} {}", case.activity(thread.tid).name(), case.reason(thread));
    let labels = Vec::from_iter(scene.threads().map(|(_, thread)| words(thread)));
    for (thread, label) in scene.processes.iter_mut().flat_map(|process| &mut process.threads).zip(labels) {
        thread.judged = Some(label);
    }
}
