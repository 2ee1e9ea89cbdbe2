//! The documents that `list --json` and `doctor --json` print.

use crate::{Counts, Unfinished};
use schemars::JsonSchema;
use serde::Serialize;

/// What `hangdog list --json` prints.
#[derive(Clone, Debug, Serialize, JsonSchema)]
pub struct Listing {
    pub format: u32,
    /// Newest first.
    pub records: Vec<Listed>,
}

#[derive(Clone, Debug, Default, Serialize, JsonSchema)]
pub struct Listed {
    pub record: String,
    pub command: String,
    pub started: String,
    /// The worst verdict, the outcome of a search, `no-verdict`, `no-answer` or `unreadable`.
    pub verdict: String,
    /// One sentence, whose wording may change.
    pub summary: String,
    pub counts: Counts,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub unfinished: Option<Unfinished>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub interrupted_by: Option<i32>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub error: Option<String>,
    /// The job's command line or, where there is none, hangdog's own arguments.
    pub job: Vec<String>,
}

/// What `hangdog doctor --json` prints.
#[derive(Clone, Debug, Serialize, JsonSchema)]
pub struct Checkup {
    pub format: u32,
    pub checks: Vec<Check>,
}

#[derive(Clone, Debug, Serialize, JsonSchema)]
pub struct Check {
    pub name: &'static str,
    pub health: Health,
    pub found: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub remedy: Option<String>,
}

crate::named_enum! {
    Health as "health" {
        Ok = "ok",
        /// It works, with less than it could.
        Limited = "limited",
        /// Something optional is not installed.
        Absent = "absent",
        /// Something that every use needs does not work.
        Broken = "broken",
    }
}
