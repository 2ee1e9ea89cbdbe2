//! What `hangdog link` stores and publishes.

use crate::{Pid, named_enum};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use std::collections::BTreeMap;
use std::fmt;

named_enum! {
    #[derive(Default)]
    LinkTransport as "transport" {
        #[default]
        Tcp = "tcp",
        Rdma = "rdma",
    }
}

named_enum! {
    /// In the order in which they follow each other within a phase.
    ExchangeKind as "kind of exchange" {
        /// One row at every gate of every layer.
        Decode = "decode",
        /// A few rows at every layer.
        Batch = "batch",
        /// Many rows, as in a prefill.
        Bulk = "bulk",
    }
}

/// The model whose traffic is imitated. A row is `hidden` 32-bit floats.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct LinkShape {
    pub hidden: u32,
    pub layers: u32,
    pub gates: u32,
    /// Decoded in each phase.
    pub tokens: u32,
    /// Phases take these in turn.
    pub batch_rows: Vec<u32>,
    pub bulk_rows: Vec<u32>,
    /// Bulk exchanges in each phase.
    pub bulk_rounds: u32,
}

/// From sending one's own rows to having the peer's, over both ends. Skew, filling and checking are left out.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Latency {
    pub mean_us: f64,
    pub p50_us: f64,
    pub p99_us: f64,
    pub max_us: f64,
}

/// The exchanges of one kind and size.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct LinkCase {
    pub workload: ExchangeKind,
    pub rows: u32,
    /// What each end sends in one exchange.
    pub bytes: u64,
    /// Exchanges that were right at every end that was heard from.
    pub verified_ops: u64,
    pub wrong: u64,
    /// Wall time, with skew, filling and checking.
    pub seconds: f64,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub timing: Option<Latency>,
    /// As its receiver saw it, while the other direction was busy too.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub gib_per_s_0_to_1: Option<f64>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub gib_per_s_1_to_0: Option<f64>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct LinkEnd {
    pub rank: u32,
    pub host: String,
    pub pid: Pid,
    /// Its address, or its RDMA device, port and GID, in words.
    pub endpoint: String,
    /// How far TCP's retransmits, or those of the RDMA port's error counters that moved, rose during the run.
    /// Absent if this end was not heard from at the finish.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub counters: Option<BTreeMap<String, u64>>,
}

/// One exchange of a run.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct LinkPlace {
    /// From 1, and on through a soak.
    pub phase: u64,
    pub workload: ExchangeKind,
    pub rows: u32,
    /// From 0.
    pub layer: u32,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub gate: Option<u32>,
    /// Numbers all the exchanges of a run, from 1. It is the epoch of the payload.
    pub sequence: u64,
}

impl fmt::Display for LinkPlace {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let gate = self.gate.map(|gate| format!(" gate {gate}")).unwrap_or_default();
        write!(f, "phase {}, {} layer {}{gate}, sequence {}", self.phase, self.workload, self.layer, self.sequence)
    }
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct LinkSummary {
    pub transport: LinkTransport,
    pub shape: LinkShape,
    /// By rank.
    pub ends: Vec<LinkEnd>,
    /// The rows of `hangdog stress`, or those of `hangdog link` by kind and then by size.
    #[schemars(schema_with = "cases_of_either_verb")]
    pub cases: Vec<LinkCase>,
    /// Where the finding struck.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub failed_at: Option<LinkPlace>,
    /// The command that runs the same test with the same seed.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub rerun: String,
}

/// Both verbs' summaries are flattened into one document, in whose schema the later field replaces the earlier.
fn cases_of_either_verb(generator: &mut schemars::SchemaGenerator) -> schemars::Schema {
    let either = [generator.subschema_for::<crate::CaseResult>(), generator.subschema_for::<LinkCase>()];
    schemars::json_schema!({ "type": "array", "items": { "anyOf": either } })
}

impl LinkSummary {
    pub fn verified_ops(&self) -> u64 {
        self.cases.iter().map(|case| case.verified_ops).fold(0, u64::saturating_add)
    }
}
