//! What each process of a trial did over time, as far as counters show it.

use crate::{Pid, is_default};
use serde::{Deserialize, Serialize};

/// Times are seconds on the trial's clock. A long trial keeps less detail of its early part.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Timeline {
    pub lanes: Vec<Lane>,
}

/// One process or, with the pid 0, the beats that came from no known one.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Lane {
    /// Where the job spans several.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub host: Option<String>,
    pub pid: Pid,
    pub name: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub rank: Option<u32>,
    /// It is the rank itself, not one of the rank's children.
    #[serde(skip_serializing_if = "is_default")]
    pub leads_rank: bool,
    pub spans: Vec<Span>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub beats: Vec<Beat>,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Span {
    #[serde(rename = "from_seconds", alias = "from")]
    pub from: f64,
    #[serde(rename = "to_seconds", alias = "to")]
    pub to: f64,
    pub state: LaneState,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum LaneState {
    /// It used a core or moved data, which a spinning rank does too.
    Working,
    Stopped,
    Waiting,
    /// It was alive, and no reading says more.
    #[serde(other)]
    Unsampled,
}

impl LaneState {
    pub fn name(self) -> &'static str {
        match self {
            Self::Working => "working",
            Self::Stopped => "stopped",
            Self::Waiting => "waiting",
            Self::Unsampled => "unsampled",
        }
    }
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Beat {
    #[serde(rename = "at_seconds", alias = "at")]
    pub at: f64,
    /// The step or the test that began.
    #[serde(skip_serializing_if = "String::is_empty")]
    pub label: String,
}
