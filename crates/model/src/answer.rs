//! The `answer` that a search publishes.

use crate::Signature;
use crate::chaos::Race;
use crate::exit_code;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use std::collections::BTreeMap;

/// The hints that say how to go on, which hold whatever else an answer comes to.
pub const RESUME_HINT: &str = "--resume goes on from here, and takes a larger --for or --max-trials";
pub const HUNT_RESUME_HINT: &str =
    "`hangdog hunt --resume` goes on from here, and takes a larger --for or --max-trials";

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
pub enum AnswerOutcome {
    Found,
    Range,
    NoChange,
    NotReproduced,
    Fixed,
    Improved,
    NotFixed,
    #[default]
    #[serde(other)]
    Inconclusive,
}

impl AnswerOutcome {
    pub fn name(self) -> &'static str {
        match self {
            Self::Found => "found",
            Self::Range => "range",
            Self::NoChange => "no-change",
            Self::NotReproduced => "not-reproduced",
            Self::Fixed => "fixed",
            Self::Improved => "improved",
            Self::NotFixed => "not-fixed",
            Self::Inconclusive => "inconclusive",
        }
    }

    pub fn exit_code(self) -> u8 {
        match self {
            Self::Found | Self::Range | Self::Fixed => exit_code::OK,
            Self::Improved | Self::NotFixed => exit_code::FAILED,
            Self::NoChange | Self::NotReproduced | Self::Inconclusive => exit_code::UNDECIDED,
        }
    }
}

/// With the outcome `inconclusive`, `commits`, `factors` and `items` are only the best guess so far.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct Answer {
    pub outcome: AnswerOutcome,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub confidence: Option<f64>,
    pub summary: String,
    /// The signatures that counted as the failure.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub hunted: Vec<Signature>,
    /// A range is given oldest first.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub commits: Vec<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub direction: Option<Direction>,
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub factors: BTreeMap<String, String>,
    /// Further levels of `factors` that trigger it too.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub other_levels: BTreeMap<String, Vec<String>>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub irrelevant_factors: Vec<String>,
    /// Not needed as far as is known, but seen to fail at one level only.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub undetermined_factors: Vec<String>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub workarounds: Vec<Workaround>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub items: Vec<String>,
    /// The test that fails, which is the last of `items`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub victim: Option<String>,
    /// Of a hunt: the two places whose order decides.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub race: Option<Race>,
    /// Each commit of a range, or the likeliest causes of an unfinished search.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub suspects: Vec<Suspect>,
    /// What the failure rate was shown to be under, at 95%.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub rate_bound: Option<f64>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub evidence: Vec<Sample>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub warnings: Vec<String>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub hints: Vec<String>,
    /// A shell command.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub reproduce: Option<String>,
    /// Of a hunt: the file that `reproduce` runs.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub script: Option<String>,
    /// Of a hunt: the shell command that tells whether a fix works.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub verify: Option<String>,
    /// Of a hunt: what each step came to. The fields above hold only what was established.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub steps: Vec<HuntStep>,
}

crate::named_enum! {
    StepName as "step" {
        Reproduce = "reproduce",
        Diagnose = "diagnose",
        Shrink = "shrink",
        Isolate = "isolate",
        Check = "check",
        Order = "order",
        Bisect = "bisect",
        CheckCommit = "check-commit",
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct HuntStep {
    pub step: StepName,
    #[serde(flatten)]
    pub answer: Answer,
}

impl Answer {
    pub fn new(outcome: AnswerOutcome, summary: impl Into<String>) -> Self {
        Self { outcome, summary: summary.into(), ..Self::default() }
    }

    /// Takes back the claim that a factor is needed.
    pub fn withdraw(&mut self, factor: &String) {
        self.factors.remove(factor);
        self.other_levels.remove(factor);
        self.workarounds.retain(|way| way.changed != *factor);
        self.undetermined_factors.push(factor.clone());
    }
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct Suspect {
    /// A commit, a combination of levels, or an item.
    pub name: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub probability: Option<f64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub note: Option<String>,
}

/// The trials of one commit, configuration, list or side.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct Sample {
    pub of: String,
    pub failures: u64,
    /// Those that passed or showed the hunted failure.
    pub trials: u64,
    /// Those that failed in another way, were slow or were skipped.
    pub set_aside: u64,
}

/// The failing configuration with one factor changed.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct Workaround {
    pub changed: String,
    pub factors: BTreeMap<String, String>,
    pub failures: u64,
    pub trials: u64,
    /// How many times as long it takes, where that is markedly more. It may then only hide a race.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub slowdown: Option<f64>,
}

/// What a commit did to the failure.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
pub enum Direction {
    Broke,
    Fixed,
}
