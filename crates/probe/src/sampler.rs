//! Cheap counters, read on every tick: who ran, and what each process spent.

use hangdog_model::{Pid, Spending, ThreadState, Usage};
use hangdog_sys::proc::{self, ticks_to_seconds};
use std::collections::HashMap;

#[derive(Clone, Copy, Default, PartialEq)]
pub(crate) struct Schedule {
    cpu_seconds: f64,
    queued_seconds: f64,
    runs: u64,
}

impl Schedule {
    pub fn read(pid: Pid, tid: Pid) -> Option<Schedule> {
        let text = if *proc::OLD_KERNEL { None } else { proc::task_text(pid, tid, "schedstat") };
        let numbers: Vec<u64> = text.iter().flat_map(|text| text.split_whitespace()).flat_map(str::parse).collect();
        if let [cpu @ (1..), queued, runs] = numbers[..] {
            return Some(Schedule { cpu_seconds: cpu as f64 / 1e9, queued_seconds: queued as f64 / 1e9, runs });
        }
        let stat = proc::thread_stat(pid, tid)?;
        let cpu_seconds = ticks_to_seconds(stat.utime + stat.stime);
        Some(Schedule { cpu_seconds, queued_seconds: 0.0, runs: sleeps(pid, tid) })
    }
}

pub(crate) fn sleeps(pid: Pid, tid: Pid) -> u64 {
    proc::task_text(pid, tid, "status").and_then(|status| proc::number(&status, "voluntary_ctxt_switches")).unwrap_or(0)
}

fn with_io(usage: Usage, io: Option<String>) -> Usage {
    let bytes = |key| io.as_deref().and_then(|io| proc::number(io, key)).unwrap_or(0);
    Usage { read_bytes: bytes("rchar"), written_bytes: bytes("wchar"), ..usage }
}

pub(crate) fn thread_usage(pid: Pid, tid: Pid, stat: &proc::Stat, schedule: Schedule) -> Usage {
    let Schedule { cpu_seconds, queued_seconds, .. } = schedule;
    let usage = Usage { cpu_seconds, queued_seconds, major_faults: stat.majflt, ..Usage::default() };
    with_io(usage, proc::task_text(pid, tid, "io"))
}

pub(crate) fn is_memory_wait(wchan: &str) -> bool {
    ["mem_cgroup", "reclaim", "swap", "compact", "alloc_pages", "lock_page_or_retry", "folio_lock_or_retry"]
        .iter()
        .any(|part| wchan.contains(part))
}

#[derive(Clone, Copy, Default)]
struct ThreadHistory {
    schedule: Schedule,
    state: ThreadState,
    last_ran: f64,
}

#[derive(Default)]
struct ProcessHistory {
    name: String,
    totals: Usage,
    throttled_periods: Option<u64>,
    reaped_faults: Option<u64>,
    threads: HashMap<Pid, ThreadHistory>,
}

#[derive(Default)]
pub(crate) struct Sampler {
    processes: HashMap<Pid, ProcessHistory>,
    last_tick: f64,
}

impl Sampler {
    /// What each process has spent since the tick before.
    pub fn tick(&mut self, now: f64, pids: &[Pid]) -> Vec<Spending> {
        let seconds = now - std::mem::replace(&mut self.last_tick, now);
        let mut known = std::mem::take(&mut self.processes);
        let mut spent = Vec::new();
        for &pid in pids {
            let mut history = known.remove(&pid).unwrap_or_default();
            spent.extend(history.advance(pid, now, seconds));
            self.processes.insert(pid, history);
        }
        spent
    }

    pub fn names(&self) -> impl Iterator<Item = (Pid, &str)> {
        self.processes.iter().map(|(&pid, process)| (pid, process.name.as_str()))
    }

    pub fn last_tick(&self) -> f64 {
        self.last_tick
    }

    pub fn idle_seconds(&self, pid: Pid, tid: Pid) -> f64 {
        let thread = self.processes.get(&pid).and_then(|process| process.threads.get(&tid));
        thread.map_or(0.0, |thread| self.last_tick - thread.last_ran)
    }

    /// Takes a thread's runs since the last tick for our own doing: a ptrace stop wakes it.
    pub fn discount(&mut self, pid: Pid, tid: Pid) {
        if let Some(thread) = self.processes.get_mut(&pid).and_then(|process| process.threads.get_mut(&tid)) {
            thread.schedule = Schedule::read(pid, tid).unwrap_or(thread.schedule);
        }
    }
}

impl ProcessHistory {
    fn advance(&mut self, pid: Pid, now: f64, seconds: f64) -> Option<Spending> {
        let stat = proc::stat(pid)?;
        self.name.clone_from(&stat.comm);
        let page = rustix::param::page_size() as u64;
        let mut spent = Spending { pid, seconds, memory_bytes: stat.rss * page, ..Spending::default() };
        spent.stopped = stat.state == 'T';
        let reaped_cpu = ticks_to_seconds((stat.cutime + stat.cstime).max(0) as u64);
        let totals = Usage { cpu_seconds: reaped_cpu, major_faults: stat.majflt, ..Usage::default() };
        let totals = with_io(totals, proc::read_text(format!("/proc/{pid}/io")));
        spent.usage = totals.since(std::mem::replace(&mut self.totals, totals));
        // Starting a program reads its libraries, and a parent is booked with that when it reaps the child.
        let has_seen_a_start = self.reaped_faults.replace(stat.cminflt) != Some(stat.cminflt);
        if has_seen_a_start && spent.usage.read_bytes < 1 << 20 {
            spent.usage.read_bytes = 0;
        }
        // Children are booked when reaped, and the long-lived ones have been counted already.
        spent.usage.cpu_seconds = spent.usage.cpu_seconds.min(seconds);

        let known = std::mem::take(&mut self.threads);
        for tid in if stat.num_threads == 1 { vec![pid] } else { proc::threads(pid) } {
            let Some(schedule) = Schedule::read(pid, tid) else { continue };
            let mut thread = known.get(&tid).copied().unwrap_or(ThreadHistory { last_ran: now, ..Default::default() });
            if schedule != thread.schedule {
                spent.usage.cpu_seconds += (schedule.cpu_seconds - thread.schedule.cpu_seconds).max(0.0);
                spent.usage.queued_seconds += (schedule.queued_seconds - thread.schedule.queued_seconds).max(0.0);
                let own_stat = if tid == pid { Some(stat.clone()) } else { proc::thread_stat(pid, tid) };
                let state = own_stat.as_ref().map_or(ThreadState::Dead, proc::thread_state);
                thread = ThreadHistory { schedule, state, last_ran: now };
            }
            if thread.state == ThreadState::Uninterruptible {
                spent.disk_wait_seconds = seconds;
                let in_fault = proc::task_text(pid, tid, "syscall").is_some_and(|call| call.starts_with("-1"));
                if in_fault || is_memory_wait(&proc::task_text(pid, tid, "wchan").unwrap_or_default()) {
                    spent.memory_wait_seconds = seconds;
                }
            }
            self.threads.insert(tid, thread);
        }

        if spent.usage.major_faults > 0 {
            let status = proc::read_text(format!("/proc/{pid}/status")).unwrap_or_default();
            spent.swapped_bytes = proc::number(&status, "VmSwap").unwrap_or(0) << 10;
        }
        if stat.state == 'R' && spent.usage.cpu_seconds < 0.9 * seconds || spent.usage.queued_seconds > 0.2 * seconds {
            let periods = throttled_periods(pid);
            if self.throttled_periods.replace(periods).is_some_and(|before| periods > before) {
                spent.throttled_seconds = seconds;
            }
        }
        Some(spent)
    }
}

/// How often the process's control group, or one above it, has run out of CPU quota.
fn throttled_periods(pid: Pid) -> u64 {
    let groups = proc::cgroups(pid, "cpu");
    let with_parents = groups.iter().flat_map(|group| group.ancestors()).filter(|up| up.starts_with(proc::CGROUP_ROOT));
    with_parents.filter_map(|group| proc::number(&proc::read_text(group.join("cpu.stat"))?, "nr_throttled")).sum()
}
