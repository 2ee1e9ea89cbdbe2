//! The lines of a record's log.

use crate::{StressSummary, Trial, is_default};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use std::collections::BTreeMap;
use std::ffi::OsString;
use std::os::unix::ffi::OsStringExt;

/// The version of the record and of `--json`. Additions do not raise it.
pub const FORMAT: u32 = 1;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(tag = "event", rename_all = "kebab-case")]
pub enum Event {
    /// The first line, and one more for each `--resume`.
    Start(Box<Start>),
    Trial(Box<Trial>),
    /// The last look at a trial that a signal to hangdog cut short. It is in no count or rate.
    Interrupted(Box<Trial>),
    Lost(crate::LostTrial),
    /// What `watch` has told of its job between two hangs, such as a recovery or a slowdown.
    Note {
        at_seconds: f64,
        note: crate::Note,
    },
    /// What `--slot-env` gives one slot.
    Slot {
        slot: u32,
        environment: BTreeMap<String, String>,
    },
    Search(crate::search::SearchEvent),
    /// The time spent so far, resumed parts included, which `--for` is counted against.
    Clock {
        elapsed_seconds: f64,
    },
    /// The rows of `hangdog stress`, after its one trial.
    Stress(Box<StressSummary>),
    /// The rows of `hangdog link`, after its one trial.
    Link(Box<crate::LinkSummary>),
    End(End),
    /// Written by a later version.
    #[serde(other)]
    Unknown,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Start {
    pub format: u32,
    pub version: String,
    /// `run`, `inspect`, ...
    pub command: String,
    /// hangdog's own arguments, the job's command line among them.
    pub arguments: Vec<OsText>,
    /// The profile of `hangdog.toml` that some of the arguments came from.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub profile: Option<String>,
    pub folder: OsText,
    pub started: String,
    pub host: String,
    pub kernel: String,
    /// A decimal number, quoted because JSON readers round large ones.
    pub seed: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub commit: Option<String>,
    /// Tracked files differed from the commit.
    #[serde(skip_serializing_if = "is_default")]
    pub dirty: bool,
    /// Allow-listed variables, as the job gets them.
    pub environment: BTreeMap<String, String>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct End {
    #[serde(skip_serializing_if = "Option::is_none")]
    pub interrupted_by: Option<i32>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub error: Option<String>,
}

/// An argument or a path: a string where it is UTF-8, else its bytes.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(untagged)]
pub enum OsText {
    Text(String),
    Bytes(Vec<u8>),
}

impl Default for OsText {
    fn default() -> OsText {
        OsText::Text(String::new())
    }
}

impl OsText {
    pub fn new(text: impl Into<OsString>) -> OsText {
        text.into().into_string().map_or_else(|raw| OsText::Bytes(raw.into_vec()), OsText::Text)
    }

    pub fn to_os_string(&self) -> OsString {
        match self {
            OsText::Text(text) => text.into(),
            OsText::Bytes(bytes) => OsString::from_vec(bytes.clone()),
        }
    }
}
