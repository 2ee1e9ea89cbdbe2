//! The moves that only tell the scheduler something: one core, or the lowest priority.

use hangdog_model::Pid;
use hangdog_model::recipe::Kind;
use rustix::process;
use rustix::thread::{CpuSet, sched_getaffinity, sched_setaffinity};
use std::collections::HashMap;

const LOWEST_PRIORITY: i32 = 19;

/// What a thread had before.
#[derive(Clone)]
enum Setting {
    Cores(CpuSet),
    Priority(i32),
}

impl Setting {
    fn read(kind: Kind, tid: Option<process::Pid>) -> Option<Setting> {
        match kind {
            Kind::Squeeze => sched_getaffinity(tid).ok().map(Setting::Cores),
            _ => process::getpriority_process(tid).ok().map(Setting::Priority),
        }
    }

    /// Changes how a thread is scheduled. Without privileges a priority cannot be raised again, and then stays low for
    /// the rest of the trial.
    fn apply(&self, tid: Option<process::Pid>) {
        let _ = match self {
            Setting::Cores(cores) => sched_setaffinity(tid, cores),
            Setting::Priority(priority) => process::setpriority_process(tid, *priority),
        };
    }

    fn is(&self, other: &Setting) -> bool {
        match (self, other) {
            (Setting::Cores(these), Setting::Cores(those)) => these == those,
            (Setting::Priority(this), Setting::Priority(that)) => this == that,
            _ => false,
        }
    }
}

pub struct Restriction {
    kind: Kind,
    /// Our own, which the job started with.
    usual: Setting,
    imposed: Setting,
    before: HashMap<Pid, Setting>,
}

impl Restriction {
    pub fn new(kind: Kind, seed: u64) -> Option<Restriction> {
        let usual = Setting::read(kind, None)?;
        let imposed = match &usual {
            Setting::Cores(cores) => {
                let mut one = CpuSet::new();
                one.set(
                    (0..CpuSet::MAX_CPU)
                        .filter(|&core| cores.is_set(core))
                        .nth((seed % u64::from(cores.count())) as usize)?,
                );
                Setting::Cores(one)
            }
            Setting::Priority(_) => Setting::Priority(LOWEST_PRIORITY),
        };
        Some(Restriction { kind, usual, imposed, before: HashMap::new() })
    }

    pub fn impose(&mut self, threads: impl IntoIterator<Item = Pid>) {
        for raw in threads {
            let Some(tid) = process::Pid::from_raw(raw).filter(|_| !self.before.contains_key(&raw)) else { continue };
            let Some(now) = Setting::read(self.kind, Some(tid)) else { continue };
            // A new thread has inherited it.
            self.before.insert(raw, if now.is(&self.imposed) { self.usual.clone() } else { now });
            self.imposed.apply(Some(tid));
        }
    }

    /// From those of `living` that have not since chosen for themselves.
    pub fn lift(&mut self, living: impl IntoIterator<Item = Pid>) {
        let before = std::mem::take(&mut self.before);
        for (tid, setting) in living.into_iter().filter_map(|raw| process::Pid::from_raw(raw).zip(before.get(&raw))) {
            if Setting::read(self.kind, Some(tid)).is_some_and(|now| now.is(&self.imposed)) {
                setting.apply(Some(tid));
            }
        }
    }
}
