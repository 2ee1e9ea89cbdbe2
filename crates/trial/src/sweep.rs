//! Ends every descendant of this process, which must be a subreaper.

use crate::protocol::Survivor;
use hangdog_model::{Exit, Pid};
use hangdog_sys::proc;
use rustix::process::{self, PidfdFlags, Signal};
use std::collections::HashSet;
use std::process::{Child, Command};
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

const GRACE: Duration = Duration::from_secs(2);
/// Freeing a large process's memory takes seconds. One that is stuck in a driver never goes.
const KILL_DEADLINE: Duration = Duration::from_secs(10);
const BETWEEN_KILLS: Duration = Duration::from_millis(50);

pub(crate) fn own_pid() -> Pid {
    std::process::id() as Pid
}

/// The children through which other hosts are reached.
fn spared() -> MutexGuard<'static, Vec<Pid>> {
    static SPARED: Mutex<Vec<Pid>> = Mutex::new(Vec::new());
    SPARED.lock().unwrap_or_else(PoisonError::into_inner)
}

/// Starts a child that is no part of the job, until `stop_sparing`.
pub(crate) fn spawn_spared(command: &mut Command) -> std::io::Result<Child> {
    let mut spared = spared();
    command.spawn().inspect(|child| spared.push(child.id() as Pid))
}

/// Reaps a child that has ended. One that `reap` has taken along with the orphans counts as ended too.
pub(crate) fn has_ended(child: &mut Child) -> bool {
    !matches!(child.try_wait(), Ok(None))
}

pub(crate) fn stop_sparing(pid: Pid) {
    spared().retain(|&other| other != pid);
}

/// `tree`, which has parents first, less those that are `left_out` and all below them.
pub(crate) fn without(mut tree: Vec<(Pid, Pid)>, mut left_out: impl FnMut(Pid) -> bool) -> Vec<(Pid, Pid)> {
    let mut gone = HashSet::new();
    tree.retain(|&(pid, parent)| !((gone.contains(&parent) || left_out(pid)) && gone.insert(pid)));
    tree
}

/// The descendants of this process that belong to its job, as (pid, parent), parents first.
pub(crate) fn job_tree() -> Vec<(Pid, Pid)> {
    let spared = spared();
    let pids: HashSet<&Pid> = spared.iter().collect();
    without(proc::descendants(own_pid()), |pid| pids.contains(&pid))
}

/// Signals each process of `tree`, having checked that its pid has not since passed to a stranger.
pub(crate) fn signal_all(tree: &[(Pid, Pid)], signals: &[Signal]) {
    let family: HashSet<Pid> = tree.iter().flat_map(|&(pid, parent)| [pid, parent]).chain([own_pid()]).collect();
    for &(raw, _) in tree {
        let Some(pid) = process::Pid::from_raw(raw) else { continue };
        let handle = if *proc::OLD_KERNEL { None } else { process::pidfd_open(pid, PidfdFlags::empty()).ok() };
        if proc::stat(raw).is_some_and(|stat| family.contains(&stat.ppid)) {
            for &signal in signals {
                let _ = match &handle {
                    Some(handle) => process::pidfd_send_signal(handle, signal),
                    None => process::kill_process(pid, signal),
                };
            }
        }
    }
}

/// Reaps the children that have ended, and says whether any are left.
#[allow(unsafe_code)]
pub fn reap(mut on_exit: impl FnMut(Pid, Exit)) -> bool {
    loop {
        // SAFETY: all zeroes is a valid `siginfo_t`, which `waitid` fills in as a child's status.
        let (result, pid, code, status) = unsafe {
            let mut info: libc::siginfo_t = std::mem::zeroed();
            // Only a look at first: a child's ptrace stop shows here too, and belongs to the thread that traces it.
            let flags = libc::WEXITED | libc::WNOHANG | libc::WNOWAIT | libc::__WNOTHREAD | libc::__WALL;
            (libc::waitid(libc::P_ALL, 0, &mut info, flags), info.si_pid(), info.si_code, info.si_status())
        };
        match code {
            _ if result == -1 => return false,
            libc::CLD_EXITED => on_exit(pid, Exit::Code(status)),
            libc::CLD_KILLED | libc::CLD_DUMPED => on_exit(pid, Exit::Signal(status)),
            _ => return true,
        }
        // SAFETY: a null status pointer is allowed.
        unsafe { libc::waitpid(pid, std::ptr::null_mut(), libc::WNOHANG | libc::__WALL) };
    }
}

/// TERM, a grace period, then KILL until the tree is empty.
pub(crate) struct Sweep {
    kill_from: Instant,
    next_kill: Instant,
}

impl Sweep {
    /// Starts to end a tree of processes, and gives the number of them that were alive.
    pub fn begin(tree: &[(Pid, Pid)]) -> (Sweep, usize) {
        let alive = tree.iter().filter(|&&(pid, _)| proc::is_alive(pid)).count();
        signal_all(tree, &[Signal::TERM, Signal::CONT]);
        let kill_from = Instant::now() + GRACE;
        (Sweep { kill_from, next_kill: kill_from }, alive)
    }

    pub fn with_grace(self, grace: Duration) -> Sweep {
        let kill_from = self.kill_from - GRACE + grace;
        Sweep { kill_from, next_kill: kill_from }
    }

    pub fn hurry(&mut self) {
        self.kill_from = self.kill_from.min(Instant::now());
        self.next_kill = self.kill_from;
    }

    /// To be called while there are children. Gives the survivors once there is no more hope.
    pub fn press(&mut self, tree: impl FnOnce() -> Vec<(Pid, Pid)>) -> Option<Vec<Survivor>> {
        let now = Instant::now();
        if now < self.next_kill {
            return None;
        }
        self.next_kill = now + BETWEEN_KILLS;
        let tree = tree();
        signal_all(&tree, &[Signal::KILL]);
        let survivor = |&(pid, _): &(Pid, Pid)| {
            let stat = proc::stat(pid).filter(|stat| !proc::is_zombie(stat))?;
            let wchan = proc::read_text(format!("/proc/{pid}/wchan")).unwrap_or_default();
            Some(Survivor { pid, name: stat.comm, state: stat.state, wchan })
        };
        (now > self.kill_from + KILL_DEADLINE).then(|| tree.iter().filter_map(survivor).collect())
    }
}

/// Ends the job but for the processes of `kept`, an earlier `job_tree`, and those below them.
pub(crate) fn end_all_but(kept: &[(Pid, Pid)]) {
    let kept: HashSet<Pid> = kept.iter().map(|&(pid, _)| pid).collect();
    let others = || without(job_tree(), |pid| kept.contains(&pid));
    let mut sweep = Sweep::begin(&others()).0;
    while reap(|_, _| {}) && !others().is_empty() && sweep.press(others).is_none() {
        std::thread::sleep(Duration::from_millis(10));
    }
}

/// For when there is no output to drain meanwhile. Must be called on the main thread, which orphans fall to.
pub fn end_descendants() -> Vec<Survivor> {
    let mut sweep = None;
    while reap(|_, _| {}) {
        if let Some(survivors) = sweep.get_or_insert_with(|| Sweep::begin(&job_tree()).0).press(job_tree) {
            return survivors;
        }
        std::thread::sleep(Duration::from_millis(2));
    }
    Vec::new()
}
