//! Accelerators and network adapters: which they are, and what they showed when a job was examined.

use crate::{Counts, Pid, RateEstimate, is_default};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use std::collections::BTreeMap;

/// One device, as the record keeps it for each trial that used it.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct Device {
    pub host: String,
    /// What its host calls it, such as `GPU 3`.
    pub name: String,
    /// Its UUID or serial number, which stays the same when devices are numbered anew.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub id: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub model: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub driver: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub firmware: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub clock_mhz: Option<u32>,
    /// It is a network adapter, and runs no kernels.
    #[serde(skip_serializing_if = "is_default")]
    pub is_adapter: bool,
}

/// The trials that used one device, under one driver and firmware.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct DeviceCounts {
    /// With the highest clock of any trial.
    #[serde(flatten)]
    pub device: Device,
    /// That of the trial in which it was slowest.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub lowest_clock_mhz: Option<u32>,
    pub counts: Counts,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub failure_rate: Option<RateEstimate>,
}

/// A device with which a finding is commoner than chance explains.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct SuspectDevices {
    /// Several if they were always used together, so that the counts cannot tell which it is.
    pub devices: Vec<Device>,
    pub failures: u64,
    pub trials: u64,
    /// In the trials that used as many other devices, on the same hosts.
    pub failures_elsewhere: u64,
    pub trials_elsewhere: u64,
}

/// What one device showed. A figure that its source does not give is absent, and never zero.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct DeviceReading {
    pub device: Device,
    /// The job's processes that use it.
    pub users: Vec<Pid>,
    /// The figures may include the work of processes outside the job.
    #[serde(skip_serializing_if = "is_default")]
    pub is_shared: bool,
    /// The share of the time in which any kernel ran. One that only waits counts too.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub busy_percent: Option<u32>,
    /// The share of the time in which its memory was read or written.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub memory_percent: Option<u32>,
    /// Data sent and received over its links to other devices.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub link_bytes_per_second: Option<u64>,
    /// Data sent to and received from its host. A kernel that only polls the host's memory causes some too.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub host_bytes_per_second: Option<u64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub power_watts: Option<u32>,
    /// Why its clock is held down, such as `power cap`.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub throttling: Vec<String>,
    /// Errors since the trial began that can stop a device or its link, such as `Xid 79: fallen off the bus`.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub faults: Vec<String>,
    /// Lesser trouble since the trial began, such as retries on a link.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub warnings: Vec<String>,
    /// What the device's own log says of its cores, where the job keeps one.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub cores: Option<Cores>,
}

/// A comparison of the last two dumps of a device's cores.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct Cores {
    /// Some core has gone on to another operation between them.
    pub have_moved: bool,
    /// Those that were at the same point of the same operation in both.
    pub stuck: Vec<StuckCore>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct StuckCore {
    /// Such as `(0,3)`.
    pub core: String,
    /// Such as `NSW (waits for a semaphore)`.
    pub waypoint: String,
    pub kernel: String,
}

/// How many collectives a process has launched on one communicator, by its library's own count.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Launches {
    /// The same for all members, on every host.
    pub communicator: String,
    /// By operation. Sends and receives are not counted.
    pub counts: BTreeMap<String, u64>,
}
