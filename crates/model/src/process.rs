//! Processes: their ids, and what they spend.

use crate::is_default;
use serde::{Deserialize, Serialize};

pub type Pid = i32;

/// Resources spent, as totals or as the difference between two readings.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Usage {
    pub cpu_seconds: f64,
    /// Time spent ready to run, without a core.
    pub queued_seconds: f64,
    pub major_faults: u64,
    pub read_bytes: u64,
    pub written_bytes: u64,
}

impl Usage {
    pub fn since(self, earlier: Usage) -> Usage {
        Usage {
            cpu_seconds: (self.cpu_seconds - earlier.cpu_seconds).max(0.0),
            queued_seconds: (self.queued_seconds - earlier.queued_seconds).max(0.0),
            major_faults: self.major_faults.saturating_sub(earlier.major_faults),
            read_bytes: self.read_bytes.saturating_sub(earlier.read_bytes),
            written_bytes: self.written_bytes.saturating_sub(earlier.written_bytes),
        }
    }
}

impl std::ops::AddAssign for Usage {
    fn add_assign(&mut self, more: Usage) {
        self.cpu_seconds += more.cpu_seconds;
        self.queued_seconds += more.queued_seconds;
        self.major_faults += more.major_faults;
        self.read_bytes += more.read_bytes;
        self.written_bytes += more.written_bytes;
    }
}

/// What one process spent over a stretch of a trial.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Spending {
    pub pid: Pid,
    pub usage: Usage,
    pub seconds: f64,
    /// Time in which a thread was found in uninterruptible sleep.
    pub disk_wait_seconds: f64,
    /// The part of that spent on memory.
    pub memory_wait_seconds: f64,
    /// Time in which its control group had used up its CPU quota.
    pub throttled_seconds: f64,
    pub memory_bytes: u64,
    pub swapped_bytes: u64,
    /// A signal had stopped it when the stretch ended.
    #[serde(skip_serializing_if = "is_default")]
    pub stopped: bool,
}

impl std::ops::AddAssign<&Spending> for Spending {
    fn add_assign(&mut self, later: &Spending) {
        self.usage += later.usage;
        self.seconds += later.seconds;
        self.stopped = later.stopped;
        self.disk_wait_seconds += later.disk_wait_seconds;
        self.memory_wait_seconds += later.memory_wait_seconds;
        self.throttled_seconds += later.throttled_seconds;
        (self.pid, self.memory_bytes, self.swapped_bytes) = (later.pid, later.memory_bytes, later.swapped_bytes);
    }
}
