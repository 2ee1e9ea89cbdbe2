//! The document that `--json` prints.

use crate::{Counts, End, Finding, Note, Pid, StressSummary};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct Summary {
    pub format: u32,
    pub command: String,
    pub record: String,
    pub seed: String,
    pub counts: Counts,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub failure_rate: Option<RateEstimate>,
    /// Most severe first.
    pub findings: Vec<FindingGroup>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub slots: Vec<SlotCounts>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub tests: Vec<TestCounts>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub notes: Vec<NoteGroup>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub held: Option<Held>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub answer: Option<crate::answer::Answer>,
    #[serde(flatten)]
    pub stress: Option<StressSummary>,
    /// Never read back, since its `cases` would be taken for those of `stress`.
    #[serde(flatten, skip_deserializing)]
    pub link: Option<crate::LinkSummary>,
    #[serde(flatten)]
    pub end: End,
}

/// A share of the decided trials. With no failure the interval is one-sided, else two-sided; both hold at 95%.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct RateEstimate {
    pub estimate: f64,
    pub low: f64,
    pub high: f64,
}

/// The trials that share a signature, described by the first of them.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct FindingGroup {
    #[serde(flatten)]
    pub first: Finding,
    pub count: u64,
    pub first_trial: u64,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub rate: Option<RateEstimate>,
    /// Where they struck, commonest first.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub sites: Vec<Site>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub iterations: Option<Spread>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub evidence: Option<String>,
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
    pub counts: Counts,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub failure_rate: Option<RateEstimate>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct TestCounts {
    pub test: String,
    pub counts: Counts,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub failure_rate: Option<RateEstimate>,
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
