//! Watches every thread for a fraction of a second: one sample cannot tell a thread that waits from one that works.

use crate::sampler::{self, Schedule};
use crate::waits::Syscall;
use hangdog_model::{Pid, Thread, ThreadState};
use hangdog_sys::proc;
use std::collections::HashMap;
use std::time::{Duration, Instant};

const SAMPLES: u32 = 5;
const BETWEEN_SAMPLES: Duration = Duration::from_millis(45);

pub struct Seen {
    /// Its name, usage and commonest state.
    pub thread: Thread,
    /// The last system call that it was blocked in.
    pub call: Option<Syscall>,
}

/// `earlier` serves for a thread that has not run since, as most of a large job's have not.
fn read_totals(pid: Pid, tid: Pid, earlier: Option<&(Schedule, Thread)>) -> Option<(Schedule, Thread)> {
    let (stat, schedule) = (proc::thread_stat(pid, tid)?, Schedule::read(pid, tid)?);
    let (usage, sleeps) = match earlier {
        Some((before, thread)) if *before == schedule => (thread.usage, thread.sleeps),
        _ => (sampler::thread_usage(pid, tid, &stat, schedule), sampler::sleeps(pid, tid)),
    };
    Some((
        schedule,
        Thread { tid, state: proc::thread_state(&stat), usage, sleeps, name: stat.comm, ..Thread::default() },
    ))
}

/// Each process's threads, and the seconds watched. `on_sample` is told whether the sample is the last.
pub fn watch(pids: &[Pid], mut on_sample: impl FnMut(bool)) -> (HashMap<Pid, Vec<Seen>>, f64) {
    let all_threads = || pids.iter().flat_map(|&pid| proc::threads(pid).into_iter().map(move |tid| (pid, tid)));
    let started = Instant::now();
    let before: HashMap<(Pid, Pid), _> =
        all_threads().filter_map(|(pid, tid)| Some(((pid, tid), read_totals(pid, tid, None)?))).collect();
    let (mut restless, mut last_calls) = (Vec::from_iter(before.keys()), HashMap::new());
    for sample in 1..=SAMPLES {
        // Twice in the same call is enough.
        restless.retain(|&&(pid, tid)| {
            Syscall::read(pid, tid).is_none_or(|call| last_calls.insert(tid, call) != Some(call))
        });
        on_sample(sample == SAMPLES);
        if sample < SAMPLES {
            std::thread::sleep(BETWEEN_SAMPLES);
        }
    }
    let seconds = started.elapsed().as_secs_f64();
    let mut seen: HashMap<Pid, Vec<Seen>> = HashMap::new();
    for (pid, tid) in all_threads() {
        let before = before.get(&(pid, tid));
        let Some((_, mut thread)) = read_totals(pid, tid, before) else { continue };
        if let Some((_, before)) = before {
            thread.usage = thread.usage.since(before.usage);
            thread.sleeps = thread.sleeps.saturating_sub(before.sleeps);
        }
        let call = Syscall::read(pid, tid).or(last_calls.get(&tid).copied());
        if thread.state == ThreadState::Running && call.is_some() {
            thread.state = ThreadState::Sleeping;
        }
        seen.entry(pid).or_default().push(Seen { thread, call });
    }
    (seen, seconds)
}
