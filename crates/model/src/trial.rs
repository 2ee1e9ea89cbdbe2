//! One run of the job, as the record keeps it.

use crate::{Finding, Pid, SlowCause, Verdict, is_default};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Trial {
    /// Counted from 1, in the order of starting.
    pub number: u64,
    #[serde(skip_serializing_if = "is_default")]
    pub slot: u32,
    /// Where the job had processes, if it was spread over hosts or sent to one.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub hosts: Vec<String>,
    /// The devices that the job was seen to use.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub devices: Vec<crate::Device>,
    pub verdict: Verdict,
    pub seconds: f64,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub exit: Option<crate::Exit>,
    /// The longest time between two marks of progress, the start and the end included.
    pub longest_gap_seconds: f64,
    /// The longest time for which everything was seen waiting, before it went on.
    #[serde(skip_serializing_if = "is_default")]
    pub longest_stall_seconds: f64,
    /// How often the job was examined.
    #[serde(skip_serializing_if = "is_default")]
    pub examinations: u32,
    /// How often threads were stopped to be looked at.
    #[serde(skip_serializing_if = "is_default")]
    pub traces: u32,
    /// It was suspended for a while, during which its own timeouts kept running.
    #[serde(skip_serializing_if = "is_default")]
    pub disturbed: bool,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub finding: Option<Finding>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub notes: Vec<Note>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub tests: Vec<TestRun>,
    /// The tests that had been collected, and had not begun when the trial ended.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub unrun_tests: Vec<String>,
    /// On its way from the keeper only: the record keeps it as a file among the evidence.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub timeline: Option<crate::Timeline>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub chaos: Option<crate::chaos::ChaosRun>,
    /// The folder of its log and stacks, relative to the record.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub evidence: Option<String>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct TestRun {
    pub id: String,
    /// The id without a repeat counter, where it has one.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub repeat_of: Option<String>,
    pub pid: Pid,
    pub verdict: Verdict,
    pub seconds: f64,
    /// The process's anonymous memory, resident or swapped, when the test ended.
    pub memory_bytes: u64,
    pub growth_bytes: i64,
    /// For one that failed, its exception.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub message: Option<String>,
}

impl TestRun {
    /// What rates and patience are kept under.
    pub fn key(&self) -> &str {
        self.repeat_of.as_deref().unwrap_or(&self.id)
    }
}

/// Something worth knowing that changes no verdict.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct Note {
    pub kind: NoteKind,
    pub summary: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub test: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub cause: Option<SlowCause>,
}

impl Note {
    pub fn new(kind: NoteKind, summary: String) -> Note {
        Note { kind, summary, ..Note::default() }
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
pub enum NoteKind {
    Stall,
    MemoryGrowth,
    Leftovers,
    Suspended,
    Evidence,
    Chaos,
    Unseen,
    Interrupted,
    Watcher,
    /// Some of the files in a folder of dumps could not be read.
    Dumps,
    /// These three are told by `watch`.
    Recovered,
    Slowdown,
    Straggler,
    #[default]
    #[serde(other)]
    Other,
}
