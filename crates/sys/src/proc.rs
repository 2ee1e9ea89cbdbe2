//! The small files of `/proc`. A process may vanish at any moment, so every reader returns an option.

use hangdog_model::{Pid, ThreadState};
use procfs_core::FromRead;
pub use procfs_core::process::Stat;
use std::collections::{HashMap, HashSet};
use std::fs::{self, File};
use std::io::Read;
use std::path::{Path, PathBuf};
use std::sync::LazyLock;

/// Turns off every kernel interface newer than Linux 4.18 or optional in it, so that the fallbacks can be tested.
pub static OLD_KERNEL: LazyLock<bool> = LazyLock::new(|| std::env::var_os("HANGDOG_OLD_KERNEL").is_some());

/// Unlike `fs::read`, this asks for no size: `/proc` has none to give.
pub fn read_bytes(path: impl AsRef<Path>) -> Option<Vec<u8>> {
    let mut bytes = Vec::with_capacity(2048);
    File::open(path).ok()?.take(64 << 20).read_to_end(&mut bytes).ok()?;
    Some(bytes)
}

pub fn read_text(path: impl AsRef<Path>) -> Option<String> {
    let text = String::from_utf8(read_bytes(path)?);
    Some(text.unwrap_or_else(|error| String::from_utf8_lossy(error.as_bytes()).into_owned()))
}

pub fn task_text(pid: Pid, tid: Pid, file: &str) -> Option<String> {
    read_text(format!("/proc/{pid}/task/{tid}/{file}"))
}

fn parse_stat(text: String) -> Option<Stat> {
    Stat::from_read(text.as_bytes()).ok()
}

pub fn stat(pid: Pid) -> Option<Stat> {
    read_text(format!("/proc/{pid}/stat")).and_then(parse_stat)
}

pub fn thread_stat(pid: Pid, tid: Pid) -> Option<Stat> {
    task_text(pid, tid, "stat").and_then(parse_stat)
}

pub fn thread_state(stat: &Stat) -> ThreadState {
    match stat.state {
        'R' => ThreadState::Running,
        'D' => ThreadState::Uninterruptible,
        'T' => ThreadState::Stopped,
        't' => ThreadState::Traced,
        'Z' | 'X' => ThreadState::Dead,
        _ => ThreadState::Sleeping,
    }
}

/// A process whose main thread has exited looks like a zombie while its other threads live.
pub fn is_zombie(stat: &Stat) -> bool {
    thread_state(stat) == ThreadState::Dead && stat.num_threads <= 1
}

pub fn is_alive(pid: Pid) -> bool {
    stat(pid).is_some_and(|stat| !is_zombie(&stat))
}

/// Whether a signal has stopped a process. A tracer's stop does not count: it may be ours.
pub fn is_stopped(pid: Pid) -> bool {
    state(pid) == Some('T')
}

/// The state of a thread, or of a process's main one, as `ps` shows it.
pub fn state(pid: Pid) -> Option<char> {
    stat(pid).map(|stat| stat.state)
}

pub fn set_own_name(name: &str) {
    let _ = fs::write("/proc/self/comm", name);
}

pub fn uptime() -> f64 {
    let now = rustix::time::clock_gettime(rustix::time::ClockId::Boottime);
    now.tv_sec as f64 + now.tv_nsec as f64 / 1e9
}

/// The uptime at which a process started.
pub fn start_of(stat: &Stat) -> f64 {
    ticks_to_seconds(stat.starttime)
}

pub fn ticks_to_seconds(ticks: u64) -> f64 {
    ticks as f64 / rustix::param::clock_ticks_per_second() as f64
}

/// The first word after `key` on the line that starts with it.
pub fn field<'a>(text: &'a str, key: &str) -> Option<&'a str> {
    text.lines().find_map(|line| line.strip_prefix(key)?.strip_prefix([':', ' '])?.split_whitespace().next())
}

pub fn number(text: &str, key: &str) -> Option<u64> {
    field(text, key)?.parse().ok()
}

/// Swapped or not, as `python/hangdog/pytest_plugin.py` counts it for the tests that end.
pub fn anonymous_bytes(pid: Pid) -> Option<u64> {
    let status = read_text(format!("/proc/{pid}/status"))?;
    let parts = ["RssAnon", "RssShmem", "VmSwap"].iter().filter_map(|key| number(&status, key));
    Some(parts.sum::<u64>() << 10).filter(|&bytes| bytes > 0)
}

pub fn mask_has(status: &str, key: &str, signal: i32) -> bool {
    let mask = field(status, key).and_then(|mask| u64::from_str_radix(mask, 16).ok());
    mask.is_some_and(|mask| mask >> (signal - 1) & 1 == 1)
}

pub fn has_cpu_limit(pid: Pid) -> bool {
    read_text(format!("/proc/{pid}/limits")).is_some_and(|limits| number(&limits, "Max cpu time").is_some())
}

pub fn numbered_entries(folder: &str) -> Vec<i32> {
    let entries = fs::read_dir(folder).into_iter().flatten().flatten();
    entries.filter_map(|entry| entry.file_name().to_str()?.parse().ok()).collect()
}

/// The main thread comes first.
pub fn threads(pid: Pid) -> Vec<Pid> {
    numbered_entries(&format!("/proc/{pid}/task"))
}

pub fn arguments(pid: Pid) -> Vec<String> {
    let line = read_text(format!("/proc/{pid}/cmdline")).unwrap_or_default();
    line.split_terminator('\0').map(str::to_owned).collect()
}

pub const CGROUP_ROOT: &str = "/sys/fs/cgroup";

/// The folders of a process's control group for one controller, in version 1 and in version 2.
pub fn cgroups(pid: Pid, controller: &str) -> Vec<PathBuf> {
    let folder = |line: &str| {
        let (controllers, path) = line.split_once(':')?.1.split_once(':')?;
        let has_it = controllers.is_empty() || controllers.split(',').any(|name| name == controller);
        // Where both versions are mounted, the second has a folder of its own.
        let is_beside_first = controllers.is_empty() && Path::new(CGROUP_ROOT).join("unified").exists();
        let mount = if is_beside_first { "unified" } else { controllers };
        has_it.then(|| Path::new(CGROUP_ROOT).join(mount).join(path.trim_start_matches('/')))
    };
    read_text(format!("/proc/{pid}/cgroup")).unwrap_or_default().lines().filter_map(folder).collect()
}

/// The id by which a thread knows itself, in its own pid namespace.
pub fn own_id(pid: Pid, tid: Pid) -> Option<Pid> {
    let status = task_text(pid, tid, "status")?;
    status.lines().find_map(|line| line.strip_prefix("NSpid:"))?.split_whitespace().last()?.parse().ok()
}

/// Whether a process's control group is frozen, as by `docker pause`. The process itself then only seems to sleep.
pub fn is_frozen(pid: Pid) -> bool {
    cgroups(pid, "freezer").iter().any(|group| {
        read_text(group.join("freezer.state")).is_some_and(|state| state.trim() == "FROZEN")
            || read_text(group.join("cgroup.events")).is_some_and(|events| number(&events, "frozen") == Some(1))
    })
}

pub fn hostname() -> String {
    rustix::system::uname().nodename().to_string_lossy().into_owned()
}

/// A text that is equal for two processes only if they know each other's pids.
pub fn machine() -> String {
    let boot = read_text("/proc/sys/kernel/random/boot_id").unwrap_or_else(hostname);
    let pids = std::fs::read_link("/proc/self/ns/pid").unwrap_or_default();
    format!("{} {}", boot.trim(), pids.display())
}

pub fn kernel_release() -> String {
    rustix::system::uname().release().to_string_lossy().into_owned()
}

/// Every descendant of `root` as (pid, parent), parents first.
pub fn descendants(root: Pid) -> Vec<(Pid, Pid)> {
    static HAS_CHILDREN_FILE: LazyLock<bool> =
        LazyLock::new(|| !*OLD_KERNEL && Path::new("/proc/thread-self/children").exists());
    let mut by_parent: HashMap<Pid, Vec<Pid>> = HashMap::new();
    if !*HAS_CHILDREN_FILE {
        for stat in numbered_entries("/proc").into_iter().filter_map(stat) {
            by_parent.entry(stat.ppid).or_default().push(stat.pid);
        }
    }
    let mut children = |pid: Pid| -> Vec<Pid> {
        if !*HAS_CHILDREN_FILE {
            return by_parent.remove(&pid).unwrap_or_default();
        }
        let lists: String = threads(pid).into_iter().filter_map(|tid| task_text(pid, tid, "children")).collect();
        lists.split_whitespace().filter_map(|child| child.parse().ok()).collect()
    };
    let (mut found, mut seen, mut next) = (vec![(root, 0)], HashSet::from([root]), 0);
    while let Some(&(parent, _)) = found.get(next) {
        found.extend(children(parent).into_iter().filter(|&child| seen.insert(child)).map(|child| (child, parent)));
        next += 1;
    }
    found.split_off(1)
}

/// The processor time that the calling thread has had.
pub fn own_cpu_seconds() -> f64 {
    let spent = rustix::time::clock_gettime(rustix::time::ClockId::ThreadCPUTime);
    spent.tv_sec as f64 + spent.tv_nsec as f64 / 1e9
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_field_is_matched_by_its_whole_name() {
        let status = "nonvoluntary_ctxt_switches:\t7\nVmSwapX: 1\nVmSwap:\t  12 kB\nSigCgt:\t0000000000002000\n";
        assert_eq!(number(status, "VmSwap"), Some(12));
        assert_eq!(number(status, "voluntary_ctxt_switches"), None);
        assert!(mask_has(status, "SigCgt", libc::SIGALRM));
        assert!(!mask_has(status, "SigCgt", libc::SIGTERM));
    }

    proptest::proptest! {
        #[test]
        fn a_name_cannot_pass_for_other_fields(name in r"[() \nZ1é]{0,15}", noise in r"(SigCgt|VmSwap|[:\t\n f9é-]){0,30}") {
            let own = read_text("/proc/self/stat").unwrap();
            let stat = parse_stat(format!("7 ({name}) T 3 {}", own.rsplit(") ").next().unwrap().splitn(3, ' ').last().unwrap()));
            proptest::prop_assert_eq!(stat.map(|stat| (stat.comm, stat.state, stat.ppid)), Some((name, 'T', 3)));
            number(&noise, "VmSwap");
            mask_has(&noise, "SigCgt", libc::SIGALRM);
        }
    }
}
