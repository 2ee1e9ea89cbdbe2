//! How a rank came to where it is: the calls that it has made, the values that it holds, and the code around them.

use crate::{Exchange, Frame, is_default};
use serde::{Deserialize, Serialize};
use std::ops::RangeInclusive;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Trail {
    /// It is `None` where the rank has no flight recorder, or that did not answer.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub history: Option<History>,
    /// The framework's telling frames and then the user's Python frames that the rank is in, innermost first.
    pub scopes: Vec<Scope>,
    /// The functions that those frames and the history's calls are in. In a scene, only one trail holds each.
    pub outlines: Vec<Outline>,
    /// When it took its leave of its peers with no error, on the trial's clock.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub left_at_seconds: Option<f64>,
}

/// A rank's last collectives, sends and receives. A job repeats itself, so each call only points to its kind.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct History {
    pub groups: Vec<Group>,
    pub sites: Vec<CallSite>,
    pub kinds: Vec<CallKind>,
    /// In the order in which they were made.
    pub calls: Vec<PastCall>,
    /// The recorder has dropped none of the earliest calls.
    pub is_whole: bool,
}

/// A process group.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Group {
    /// The name that its library has given it.
    pub name: String,
    /// What the job calls it, if anything.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub label: Option<String>,
    /// Its members, as runs of global ranks, each with its first and its last.
    pub members: Vec<(u32, u32)>,
    /// The `id` of the site at which it was made, or 0. The groups of one dimension of a mesh share it.
    pub made_at: u64,
}

impl Group {
    /// The name of the group of all ranks.
    pub const DEFAULT: &str = "0";
    /// The name under which the making of groups is numbered. Every rank must take part in that.
    pub const OF_MAKING_GROUPS: &str = "";

    /// Ranks as runs, in the form of `members`.
    pub fn runs(ranks: impl IntoIterator<Item = u32>) -> Vec<(u32, u32)> {
        let mut ranks = Vec::from_iter(ranks);
        ranks.sort_unstable();
        ranks.chunk_by(|a, b| b - a <= 1).map(|run| (run[0], run[run.len() - 1])).collect()
    }

    pub fn ranks(&self) -> impl Iterator<Item = u32> {
        self.members.iter().flat_map(|&(first, last)| first..=last)
    }

    pub fn has(&self, rank: u32) -> bool {
        self.members.iter().any(|&(first, last)| (first..=last).contains(&rank))
    }
}

/// A place from which calls are made.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct CallSite {
    /// A digest of the whole Python stack, which is the same on every rank that comes the same way.
    pub id: u64,
    /// The framework's telling frames, and then the user's frames, innermost first.
    pub frames: Vec<Frame>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct CallKind {
    /// Its place among the history's `groups`.
    pub group: usize,
    /// Its place among the history's `sites`.
    pub site: usize,
    pub op: String,
    /// What all members must give alike: the type and number of its elements, or the ranks of a new group.
    #[serde(skip_serializing_if = "String::is_empty")]
    pub size: String,
    /// For a collective of MPI, its root, and the bytes that each member gives where those are known.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub root: Option<u32>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub bytes: Option<u64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub exchange: Option<Exchange>,
    #[serde(skip_serializing_if = "is_default")]
    pub is_on_device: bool,
}

/// One call. It is stored as a bare row, since there are thousands.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(from = "(u32, u64, bool)", into = "(u32, u64, bool)")]
pub struct PastCall {
    /// Its place among the history's `kinds`.
    pub kind: u32,
    /// Its number among the collectives of its group.
    pub number: u64,
    pub finished: bool,
}

impl From<(u32, u64, bool)> for PastCall {
    fn from((kind, number, finished): (u32, u64, bool)) -> PastCall {
        PastCall { kind, number, finished }
    }
}

impl From<PastCall> for (u32, u64, bool) {
    fn from(call: PastCall) -> (u32, u64, bool) {
        (call.kind, call.number, call.finished)
    }
}

impl History {
    pub fn kind(&self, call: &PastCall) -> &CallKind {
        &self.kinds[call.kind as usize]
    }
}

/// A Python frame, with the values that its code can see.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Scope {
    pub frame: Frame,
    /// Each under a path such as `self.loader.dataset`.
    pub values: Vec<(String, Value)>,
}

/// All that is ever kept of a variable. Text is not, since it may be a secret.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Value {
    None,
    /// A variable holds something of which no more is kept than that it is not `None`.
    Other,
    Flag(bool),
    Integer(i64),
    /// The bits of an `f64`, since JSON has no NaN.
    Float(u64),
    Length(u64),
    Shape(Vec<u64>),
}

/// What a function's source says of the ways through it.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Outline {
    /// The last part of the file's path.
    pub file: String,
    pub lines: RangeInclusive<u32>,
    /// Outer ones come before those inside them.
    pub branches: Vec<Branch>,
    pub statements: Vec<Statement>,
    /// The variables that count the rounds of its loops.
    pub counters: Vec<String>,
}

/// A test, a loop or a handler, which decides whether some lines are run.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Branch {
    pub line: u32,
    pub source: String,
    /// The names that it depends on, such as `self.best` or `dist.get_rank`.
    pub tests: Vec<String>,
    /// The lines that are run on each way out of it. Where two ranges hold a line, the first counts.
    pub arms: Vec<RangeInclusive<u32>>,
    pub form: BranchForm,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum BranchForm {
    /// It passes over the rest of one round, as `continue` and a handler do. What it tested may be long gone.
    Skip,
    /// It leaves a loop or a function.
    Exit,
    Loop,
    Choice,
}

impl Branch {
    pub fn is_loop(&self) -> bool {
        self.form == BranchForm::Loop
    }

    pub fn arm_of(&self, line: u32) -> Option<usize> {
        self.arms.iter().position(|arm| arm.contains(&line))
    }
}

/// A statement that holds no others.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Statement {
    pub lines: RangeInclusive<u32>,
    pub sets: Vec<String>,
    pub uses: Vec<String>,
}
