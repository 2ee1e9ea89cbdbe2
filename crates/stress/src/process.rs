//! Which process a rank is, and whether it runs.

use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Identity {
    pub rank: usize,
    pub host: String,
    pub pid: u32,
    /// Equal where two processes share memory and process numbers. Host names can repeat.
    machine: String,
}

impl Identity {
    pub(crate) fn own(rank: usize) -> Self {
        let host = rustix::system::uname().nodename().to_string_lossy().into_owned();
        let boot = std::fs::read_to_string("/proc/sys/kernel/random/boot_id").unwrap_or_default();
        let pids = std::fs::read_link("/proc/self/ns/pid").unwrap_or_default();
        Self { rank, machine: format!("{host} {} {}", boot.trim(), pids.display()), host, pid: std::process::id() }
    }

    /// Of a child of this process.
    pub(crate) fn of_child(rank: usize, pid: u32) -> Self {
        Self { pid, ..Self::own(rank) }
    }

    pub(crate) fn is_beside(&self, other: &Self) -> bool {
        self.machine == other.machine
    }
}

/// Whether a signal has stopped this process of our host. A tracer's stop does not count: it may be ours.
pub fn is_stopped(pid: u32) -> bool {
    process_state(pid) == Some('T')
}

/// Of a thread, or of a process's main one.
pub fn process_state(pid: u32) -> Option<char> {
    std::fs::read_to_string(format!("/proc/{pid}/stat")).ok()?.rsplit_once(") ")?.1.chars().next()
}
