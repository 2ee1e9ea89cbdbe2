//! What `hangdog stress` stores and publishes.

use crate::named_enum;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

named_enum! {
    Workload as "workload" {
        AllGather = "all-gather",
        AllReduce = "all-reduce",
        ReduceScatter = "reduce-scatter",
        AllToAll = "all-to-all",
        Broadcast = "broadcast",
        SendRecv = "send-recv",
        DispatchCombine = "dispatch-combine",
    }
}

named_enum! {
    Dtype as "type" {
        F64 = "f64",
        F32 = "f32",
        F16 = "f16",
        Bf16 = "bf16",
        E4m3fn = "e4m3fn",
        E4m3fnuz = "e4m3fnuz",
        E5m2 = "e5m2",
        I64 = "i64",
        I32 = "i32",
        I8 = "i8",
        U8 = "u8",
        /// Block float: opaque tiles of 1024 values and 64 shared exponents.
        Bfp8 = "bfp8",
    }
}

named_enum! {
    #[derive(Default)]
    MismatchKind as "kind of mismatch" {
        /// Data of an earlier epoch.
        Stale = "stale",
        /// Data of a later epoch, or of a later phase of this one.
        Early = "early",
        /// This epoch's data, from another rank or meant for another.
        Misrouted = "misrouted",
        /// The right rank's data, at another offset.
        Misplaced = "misplaced",
        /// The output's poison is still there.
        Unwritten = "unwritten",
        /// A guard beside the output was written to.
        Overrun = "overrun",
        /// The right data but for a few bits.
        Flipped = "flipped",
        /// An input was read after the call that was given it had returned.
        LateRead = "late-read",
        /// Zeros, as in memory that nothing has written yet.
        Zeroed = "zeroed",
        /// A row did not arrive, or a sum lacks a contribution.
        Missing = "missing",
        /// A row arrived twice, or a sum counts a contribution twice.
        Duplicate = "duplicate",
        /// A row arrived that was not routed here.
        Foreign = "foreign",
        /// Wrong in a way that fits none of the above.
        #[default]
        Corrupt = "corrupt",
    }
}

/// The wrong result that best shows a run's fault: the earliest of the commonest kind.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Mismatch {
    pub kind: MismatchKind,
    /// The round whose result is wrong. Epochs number all the rounds of a run, from 1.
    pub epoch: u64,
    /// The rank that holds the wrong result.
    pub rank: u32,
    /// Whose bytes were found, or whose are absent.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub source_rank: Option<u32>,
    /// In bytes from the start of the output; negative in the guard before it.
    pub offset: i64,
    /// The round that the bytes found belong to.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub source_epoch: Option<u64>,
    /// A workload's name, or `dispatch` or `combine`.
    pub operation: String,
    pub case: String,
    pub explanation: String,
    /// The first wrong bytes, in hexadecimal.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub found: String,
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub expected: String,
}

/// How much of one case, or of the mixed bursts, was run.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct CaseTally {
    /// Collectives that were right on every rank.
    pub verified_ops: u64,
    /// Results that were wrong, counted once on each rank that held one.
    pub wrong: u64,
    /// Wall time, with filling and checking.
    pub seconds: f64,
    /// The length of the shortest burst.
    pub rounds: u32,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub shortened_by: Option<BurstLimit>,
}

named_enum! {
    /// What made a burst shorter than `--rounds`.
    BurstLimit as "limit" {
        Memory = "memory",
        Time = "time",
    }
}

/// Time inside the call, over all ranks and the rounds that no delay of ours touched.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Timing {
    pub mean_us: f64,
    pub p50_us: f64,
    pub p99_us: f64,
    pub max_us: f64,
    pub algbw_gb_per_s: f64,
    pub busbw_gb_per_s: f64,
    /// The rank that kept the others waiting longest.
    pub slowest_rank: u32,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct CaseResult {
    pub workload: Workload,
    /// What one rank contributes.
    pub bytes: u64,
    pub dtype: Dtype,
    /// The tensor's shape or the expert layout, in words.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub detail: String,
    #[serde(flatten)]
    pub tally: CaseTally,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub timing: Option<Timing>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct WrongResults {
    pub rank: u32,
    pub epochs: Vec<u64>,
}

/// The cases that were left out for one reason.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Skipped {
    pub reason: String,
    pub cases: Vec<String>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct StressSummary {
    pub backend: String,
    /// What the back end says it is, such as an MPI library's version.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub library: String,
    pub ranks: u32,
    pub cases: Vec<CaseResult>,
    /// Bursts in which different cases ran back to back.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub mixed: Option<CaseTally>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub skipped: Vec<Skipped>,
    /// For each rank that held a wrong result, the first epochs in which it did.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub wrong_results: Vec<WrongResults>,
    /// The command that runs the same plan with the same seed.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub rerun: String,
}

impl StressSummary {
    /// Of every case, and of the mixed bursts.
    pub fn tallies(&self) -> impl Iterator<Item = &CaseTally> {
        self.cases.iter().map(|case| &case.tally).chain(&self.mixed)
    }

    pub fn verified_ops(&self) -> u64 {
        self.tallies().map(|tally| tally.verified_ops).fold(0, u64::saturating_add)
    }
}
