//! Which process a rank is.

use hangdog_sys::proc;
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
        let host = proc::hostname();
        Self { rank, machine: format!("{host} {}", proc::machine()), host, pid: std::process::id() }
    }

    /// The identity of a child of this process.
    pub(crate) fn of_child(rank: usize, pid: u32) -> Self {
        Self { pid, ..Self::own(rank) }
    }

    pub(crate) fn is_beside(&self, other: &Self) -> bool {
        self.machine == other.machine
    }
}
