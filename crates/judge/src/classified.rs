//! A scene in which each thread has been given its activity, and the plain questions that can be asked of it.

use crate::activity::Activity;
use crate::cast::Cast;
use crate::rule::Rule;
use hangdog_model::{Pid, Process, Scene, Thread, Wait, WaitKind};
use hangdog_runtimes::{Program, Role, any_has, device_wait, program_is};
use std::collections::{HashMap, HashSet};

/// A scene, with the activity of each thread.
pub struct ClassifiedScene<'a> {
    pub(crate) scene: &'a Scene,
    pub(crate) cast: Cast<'a>,
    pub(crate) threads: HashMap<Pid, (&'a Process, &'a Thread)>,
    pub(crate) activities: HashMap<Pid, (Activity, Rule)>,
    /// Each rank's own process and its children.
    pub(crate) by_rank: HashMap<u32, Vec<&'a Process>>,
    /// Those whose source shows them to hold a Python lock.
    pub(crate) lock_holders: Vec<(&'a Process, &'a Thread)>,
    /// A proof stands although these threads are at work.
    pub(crate) overruled: bool,
}

impl<'a> ClassifiedScene<'a> {
    pub fn activity(&self, tid: Pid) -> Activity {
        self.ruling(tid).0
    }

    /// What a thread is doing, and the rule that says so.
    pub fn ruling(&self, tid: Pid) -> (Activity, Rule) {
        self.activities.get(&tid).copied().unwrap_or((Activity::Dead, Rule::Dead))
    }

    /// A thread's rule in brackets, with why its loop is taken for work if it is.
    pub(crate) fn reason(&self, thread: &Thread) -> String {
        let (activity, rule) = self.ruling(thread.tid);
        match thread.python.as_ref().and_then(|python| python.unwatched_because.as_ref()).filter(|_| activity.acquits())
        {
            Some(obstacle) => format!("[{rule}: its loop cannot be watched, since {obstacle}]"),
            None => format!("[{rule}]"),
        }
    }

    pub(crate) fn with(&self, wanted: impl Fn(Activity) -> bool) -> impl Iterator<Item = (&'a Process, &'a Thread)> {
        self.scene.threads().filter(move |(_, thread)| wanted(self.activity(thread.tid)))
    }

    pub fn undecided(&self) -> HashSet<Pid> {
        self.with(|activity| activity == Activity::Undecided).map(|(_, thread)| thread.tid).collect()
    }

    /// The threads of a process that wait for a device.
    pub(crate) fn device_waiters(&self, process: &'a Process) -> impl Iterator<Item = &'a Thread> {
        let waits = |thread: &&Thread| self.activity(thread.tid).is_waiting() && device_wait(&thread.stack).is_some();
        process.threads.iter().filter(waits)
    }

    /// Whether the job waits for a person, or for the input that it has been given.
    pub fn awaits_input(&self) -> bool {
        let is_input = |wait: &Wait| {
            let is_on_terminal =
                |name: &str| name.starts_with("/dev/pts/") || name.starts_with("/dev/tty") || name == "/dev/console";
            let is_standard = matches!(&wait.ends[..], [only] if only.descriptor == 0);
            wait.outside
                && wait.on != WaitKind::Write
                && (is_standard || wait.detail.as_deref().is_some_and(is_on_terminal))
        };
        self.scene.threads().any(|(process, thread)| {
            let is_the_programs = thread.tid == process.pid && !self.cast.is_launcher(process);
            any_has(&thread.stack, Role::DebuggersPrompt)
                || is_the_programs && thread.wait.as_ref().is_some_and(is_input)
        })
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
        waiting.find(|process| program_is(&process.name, Program::Client) && !self.cast.is_launcher(process))
    }

    /// Whether a part of the job is known to run where it cannot be seen.
    pub(crate) fn is_partly_unseen(&self) -> bool {
        self.scene.is_partial || self.remote_client().is_some() || self.scene.spans_hosts() && self.unseen_ranks() > 0
    }
}
