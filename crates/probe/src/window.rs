//! Watches every thread for a fraction of a second: one sample cannot tell a thread that waits from one that works.

use crate::waits::Syscall;
use crate::{proc, sampler};
use hangdog_model::{Pid, Thread, ThreadState};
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

fn read_totals(pid: Pid, tid: Pid) -> Option<Thread> {
    let stat = proc::thread_stat(pid, tid)?;
    let (usage, sleeps) = (sampler::thread_usage(pid, tid, &stat), sampler::sleeps(pid, tid));
    Some(Thread { tid, state: proc::thread_state(&stat), usage, sleeps, name: stat.comm, ..Thread::default() })
}

/// Each process's threads, and the seconds watched. `on_sample` is told whether the sample is the last.
pub fn watch(pids: &[Pid], mut on_sample: impl FnMut(bool)) -> (HashMap<Pid, Vec<Seen>>, f64) {
    let all_threads = || pids.iter().flat_map(|&pid| proc::threads(pid).into_iter().map(move |tid| (pid, tid)));
    let started = Instant::now();
    let before: HashMap<(Pid, Pid), Thread> =
        all_threads().filter_map(|(pid, tid)| Some(((pid, tid), read_totals(pid, tid)?))).collect();
    let mut last_calls: HashMap<Pid, Syscall> = HashMap::new();
    for sample in 1..=SAMPLES {
        last_calls.extend(before.keys().filter_map(|&(pid, tid)| Some((tid, Syscall::read(pid, tid)?))));
        on_sample(sample == SAMPLES);
        if sample < SAMPLES {
            std::thread::sleep(BETWEEN_SAMPLES);
        }
    }
    let seconds = started.elapsed().as_secs_f64();
    let mut seen: HashMap<Pid, Vec<Seen>> = HashMap::new();
    for (pid, tid) in all_threads() {
        let Some(mut thread) = read_totals(pid, tid) else { continue };
        if let Some(before) = before.get(&(pid, tid)) {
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
