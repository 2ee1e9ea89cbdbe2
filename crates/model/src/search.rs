//! What a search keeps in the record.

use crate::Signature;
pub use crate::answer::Direction;
use crate::answer::{Answer, HuntStep};
use serde::{Deserialize, Serialize};

/// What a trial says about the failure that a search hunts.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Outcome {
    Hit,
    /// The trial passed.
    Miss,
    /// Another failure cut the trial short.
    Other,
    Slow,
    /// The build failed, or the job exited 125.
    Skip,
}

impl Outcome {
    /// `None` if the trial shows neither the failure nor its absence.
    pub fn as_hit(self) -> Option<bool> {
        matches!(self, Self::Hit | Self::Miss).then_some(self == Self::Hit)
    }
}

/// A trial's place in a confirmation: one toss of the coin, and the trials that it buys.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Block {
    pub gate: u32,
    pub first_trial: u64,
    /// 0 is the subject, and the rest are its controls.
    pub arm: usize,
    /// The last control that the coin could have chosen.
    pub last_arm: usize,
    /// How much likelier each control was than the subject.
    pub control_odds: f64,
    /// The block ends at its first hit or after this many misses.
    pub length: u32,
    pub left: u32,
}

/// The first `prefix` items of a list, and then those at the `extra` positions, counted from 0.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Sublist {
    pub prefix: usize,
    /// Ascending, and past the prefix.
    pub extra: Vec<usize>,
}

impl Sublist {
    pub fn new(prefix: usize, extra: impl IntoIterator<Item = usize>) -> Self {
        let mut extra: Vec<usize> = extra.into_iter().filter(|&item| item >= prefix).collect();
        extra.sort_unstable();
        let adjoining = extra.iter().zip(prefix..).take_while(|&(&item, next)| item == next).count();
        Self { prefix: prefix + adjoining, extra: extra.split_off(adjoining) }
    }

    pub fn contains(&self, item: usize) -> bool {
        item < self.prefix || self.extra.binary_search(&item).is_ok()
    }

    pub fn len(&self) -> usize {
        self.prefix.saturating_add(self.extra.len())
    }

    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    pub fn positions(&self) -> impl Iterator<Item = usize> {
        (0..self.prefix).chain(self.extra.iter().copied())
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Side {
    Before,
    After,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Factor {
    pub name: String,
    pub levels: Vec<String>,
}

/// A search's lines in the record. One record may hold several searches, told apart by `search`.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(tag = "kind", rename_all = "kebab-case")]
pub enum SearchEvent {
    Plan(Plan),
    /// The first failure seen, where none was asked for.
    Hunting {
        signature: Signature,
    },
    /// What a bare `--chaos` has settled on, for all later trials.
    Chaos {
        recipe: String,
    },
    Build(Build),
    Step(Step),
    SetAside(SetAside),
    Outlook(Outlook),
    Warning {
        text: String,
    },
    /// A step of a hunt is over, for good.
    Concluded(Box<HuntStep>),
    Answer(Box<Answer>),
    /// Written by a later version.
    #[serde(other)]
    Unknown,
}

/// What the arguments meant when a search began. Branches move and files change before it is resumed.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Plan {
    pub search: String,
    /// Good and bad, or before and after.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub commits: Vec<String>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub factors: Vec<Factor>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub items: Vec<String>,
    /// The test that follows the items.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub victim: Option<String>,
    /// Present when the items are pytest's test ids.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub suite: Option<Suite>,
}

/// How to run some of a suite's tests without hangdog's help.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Suite {
    pub command: Vec<String>,
    /// What goes before a test's id, when pytest is started away from its root folder.
    pub root: String,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Build {
    pub commit: String,
    pub seconds: f64,
    /// For each `--patch`, whether it changed this commit.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub patched: Vec<bool>,
    /// Why the commit cannot be tested.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub failure: Option<String>,
}

/// What a bisect believes of its range, written now and then and when it ends.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Outlook {
    /// Oldest first.
    pub stretches: Vec<Stretch>,
}

/// One commit or, in a long range, several in a row.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Stretch {
    /// Its likeliest commit, abbreviated.
    pub commit: String,
    pub commits: u64,
    /// That the change is in it.
    pub probability: f64,
    pub failures: u64,
    pub trials: u64,
    /// Only for a likely one.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub subject: Option<String>,
}

/// One thing that a search asked for, and what it was told.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Step {
    pub search: String,
    /// Counted from 1.
    pub number: u64,
    /// The number of the trial, unless it could not start.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub trial: Option<u64>,
    /// With `--on slurm`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub host: Option<String>,
    pub probe: Probe,
    pub outcome: Outcome,
    pub seconds: f64,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub block: Option<Block>,
}

/// A host that fails far more often than the others. Its steps no longer count, and it gets no more.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct SetAside {
    pub search: String,
    pub host: String,
    /// Only it had shown the hunted failure, so no earlier step counts, and the next failure seen is hunted.
    pub restarts: bool,
}

impl SetAside {
    /// Whether an earlier step of this search, on this host, no longer counts.
    pub fn voids(&self, search: &str, host: Option<&str>) -> bool {
        search == self.search && (self.restarts || host == Some(&self.host))
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Probe {
    Commit(String),
    /// The position of each factor's level in the plan.
    Levels(Vec<usize>),
    Items(Sublist),
    Side(Side),
    /// In a hunt's check: 0 is the job as it fails, and the rest are what it is compared with.
    Arm(usize),
}

/// Enough of a commit's name to give to git.
pub fn short(commit: &str) -> &str {
    commit.get(..10).unwrap_or(commit)
}
