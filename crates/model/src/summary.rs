//! The document that `--json` prints.

use crate::RateEstimate;
use crate::{Counts, End, Finding, Note, Pid, StressSummary};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use std::collections::BTreeMap;

/// What `--json` prints, for every command that makes or reports a record.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct Summary {
    pub format: u32,
    pub command: String,
    pub record: String,
    /// The page in the record.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub report: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub unfinished: Option<Unfinished>,
    /// Only in a report of several records.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub comparison: Option<Comparison>,
    pub seed: String,
    pub counts: Counts,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub failure_rate: Option<RateEstimate>,
    /// Most severe first.
    pub findings: Vec<FindingGroup>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub slots: Vec<SlotCounts>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub hosts: Vec<crate::HostCounts>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub devices: Vec<crate::DeviceCounts>,
    /// Trials whose host or Slurm job went away. They are in no other count.
    #[serde(skip_serializing_if = "crate::is_default")]
    pub lost: u64,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub tests: Vec<TestCounts>,
    /// The tests that were collected, and that no trial came to.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub unrun_tests: Vec<String>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub notes: Vec<NoteGroup>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub held: Option<Held>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub answer: Option<crate::answer::Answer>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub chaos: Option<crate::chaos::ChaosSummary>,
    #[serde(flatten)]
    pub stress: Option<StressSummary>,
    /// Never read back, since its `cases` would be taken for those of `stress`.
    #[serde(flatten, skip_deserializing)]
    pub link: Option<crate::LinkSummary>,
    #[serde(flatten)]
    pub end: End,
}

/// The trials that share a signature, described by the first of them.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct FindingGroup {
    #[serde(flatten)]
    pub first: Finding,
    pub count: u64,
    pub first_trial: u64,
    /// It is a stall that was going on when hangdog was interrupted. Its count is 0, and it is in no rate.
    #[serde(skip_serializing_if = "crate::is_default")]
    pub interrupted: bool,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub rate: Option<RateEstimate>,
    /// Where they struck, commonest first.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub sites: Vec<Site>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub iterations: Option<Spread>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub suspect_hosts: Vec<crate::SuspectHost>,
    /// The suspect hosts, if it struck nowhere else.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub only_on: Vec<String>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub suspect_devices: Vec<crate::SuspectDevices>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub evidence: Option<String>,
    /// The names of what is in that folder.
    #[serde(skip)]
    pub evidence_files: Vec<String>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct Site {
    pub site: String,
    pub count: u64,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Spread {
    pub min: u64,
    pub median: u64,
    pub max: u64,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct SlotCounts {
    pub slot: u32,
    /// What `--slot-env` gave it.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub environment: BTreeMap<String, String>,
    pub counts: Counts,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub failure_rate: Option<RateEstimate>,
}

impl SlotCounts {
    /// `slot 0 (BOARD=0)`
    pub fn name(&self) -> String {
        let values = Vec::from_iter(self.environment.iter().map(|(name, value)| format!("{name}={value}")));
        let values = if values.is_empty() { String::new() } else { format!(" ({})", values.join(" ")) };
        format!("slot {}{values}", self.slot)
    }
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct TestCounts {
    pub test: String,
    pub counts: Counts,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub failure_rate: Option<RateEstimate>,
    /// What it said when it first failed.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub message: Option<String>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct NoteGroup {
    #[serde(flatten)]
    pub first: Note,
    pub count: u64,
    pub first_trial: u64,
}

/// A hung job that `--hold` left alive.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct Held {
    /// Sending this process SIGTERM ends the whole job.
    pub keeper_pid: Pid,
    pub pids: Vec<Pid>,
}

crate::named_enum! {
    /// Why a record has no end.
    Unfinished as "state" {
        Running = "running",
        Killed = "killed",
        /// Its lock cannot be seen from this host.
        Unknown = "unknown",
    }
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct Comparison {
    pub records: Vec<NamedCounts>,
    pub commits: Vec<NamedCounts>,
    pub hosts: Vec<NamedCounts>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct NamedCounts {
    pub name: String,
    pub counts: Counts,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub failure_rate: Option<RateEstimate>,
}
