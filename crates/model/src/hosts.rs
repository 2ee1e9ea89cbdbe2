//! What the record says of the hosts that trials ran on.

use crate::{Counts, RateEstimate, is_default};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

/// A trial whose host or Slurm job went away. It is neither a pass nor a failure.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct LostTrial {
    pub number: u64,
    pub slot: u32,
    pub host: String,
    pub reason: String,
}

/// The trials that had a process on one host.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct HostCounts {
    pub host: String,
    pub counts: Counts,
    /// Trials that were lost there.
    #[serde(skip_serializing_if = "is_default")]
    pub lost: u64,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub failure_rate: Option<RateEstimate>,
}

/// A host on which a finding is commoner than chance explains.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct SuspectHost {
    pub host: String,
    pub failures: u64,
    pub trials: u64,
    /// In the trials that had no process on it.
    pub failures_elsewhere: u64,
    pub trials_elsewhere: u64,
}
