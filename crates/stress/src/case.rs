//! One point of a plan's grid: an operation, a type and a size.

use crate::element::element_size;
use hangdog_model::{Dtype, Workload, named_enum};
use serde::{Deserialize, Serialize};
use std::collections::BTreeMap;
use std::fmt;
use std::ops::Range;

#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Case {
    pub op: Op,
    pub dtype: Dtype,
    /// What one rank contributes. For dispatch-combine, the token bytes of a full round.
    pub bytes: usize,
    /// What sets it apart from other cases of the same workload, type and size.
    pub detail: String,
    /// The library's own settings, which only its adapter understands.
    pub options: BTreeMap<String, serde_json::Value>,
    /// What a gather's runs of bytes stand for, if the plan gave a tensor.
    pub shard: Option<Shard>,
}

/// One rank's part of a gathered tensor.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Shard {
    pub shape: Vec<usize>,
    pub dim: usize,
    pub is_tiled: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum Op {
    /// Each `group` of consecutive ranks gathers by itself. A shard is `runs` equal runs of bytes, and the
    /// output holds every rank's first run, then every rank's second: one run is a gather on the outer dimension.
    AllGather {
        runs: usize,
        group: usize,
    },
    AllReduce,
    ReduceScatter,
    AllToAll,
    Broadcast {
        root: usize,
    },
    /// Each rank sends to the one `shift` above it, around the ring.
    SendRecv {
        shift: usize,
    },
    DispatchCombine(Moe),
}

impl Op {
    pub fn workload(self) -> Workload {
        match self {
            Self::AllGather { .. } => Workload::AllGather,
            Self::AllReduce => Workload::AllReduce,
            Self::ReduceScatter => Workload::ReduceScatter,
            Self::AllToAll => Workload::AllToAll,
            Self::Broadcast { .. } => Workload::Broadcast,
            Self::SendRecv { .. } => Workload::SendRecv,
            Self::DispatchCombine(_) => Workload::DispatchCombine,
        }
    }

    pub fn is_reduction(self) -> bool {
        matches!(self, Self::AllReduce | Self::ReduceScatter)
    }

    /// The size of one rank's output, given what it contributes. Dispatch-combine's depends on the routing.
    pub fn output_bytes(self, bytes: usize, ranks: usize) -> usize {
        match self {
            Self::AllGather { group, .. } => bytes * group,
            Self::ReduceScatter => bytes / ranks,
            _ => bytes,
        }
    }
}

impl Case {
    pub fn new(op: Op, dtype: Dtype, bytes: usize, detail: String) -> Self {
        Self { op, dtype, bytes, detail, options: BTreeMap::new(), shard: None }
    }

    /// The most that one rank passes in.
    pub fn input_bytes(&self) -> usize {
        match self.op {
            Op::DispatchCombine(moe) => moe.max_tokens * moe.record_bytes(),
            _ => self.bytes,
        }
    }

    /// The size that nccl-tests divides by time, and its factor from that bandwidth to the bus's.
    pub fn bandwidth_terms(&self, ranks: usize) -> (f64, f64) {
        let (bytes, remote_share) = (self.bytes as f64, |ranks: usize| (ranks - 1) as f64 / ranks as f64);
        match self.op {
            Op::AllGather { group, .. } => (bytes * group as f64, remote_share(group)),
            Op::AllReduce => (bytes, 2.0 * remote_share(ranks)),
            Op::ReduceScatter | Op::AllToAll | Op::DispatchCombine(_) => (bytes, remote_share(ranks)),
            Op::Broadcast { .. } | Op::SendRecv { .. } => (bytes, 1.0),
        }
    }
}

impl fmt::Display for Case {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "{} of {} bytes of {}", self.op.workload(), self.bytes, self.dtype)?;
        if self.detail.is_empty() { Ok(()) } else { write!(f, " ({})", self.detail) }
    }
}

named_enum! {
    /// What an expert-parallel library promises.
    Contract as "contract" {
        /// One copy for each rank that owns a chosen expert, with all ids and weights. Combine is a plain sum.
        PerRank = "per-rank",
        /// One copy for each chosen expert, whose id stands first. Combine applies the weights.
        PerExpert = "per-expert",
    }
}

/// The shape of a dispatch and its combine.
///
/// A token travels as a record: its elements, its scales, padding to 8 bytes, `top_k` expert ids (i32, -1 for
/// none) and `top_k` weights (f32).
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Moe {
    pub contract: Contract,
    pub dtype: Dtype,
    pub ranks: usize,
    pub max_tokens: usize,
    pub hidden: usize,
    pub experts_per_rank: usize,
    pub top_k: usize,
    pub scales: usize,
    pub scale_size: usize,
    /// Some choices are -1, and now and then all of a token's.
    pub absent_ids: bool,
}

impl Moe {
    pub fn token_bytes(&self) -> usize {
        self.hidden * element_size(self.dtype)
    }

    /// The token and its scales: what is copied without being looked at.
    pub fn opaque_bytes(&self) -> usize {
        self.token_bytes() + self.scales * self.scale_size
    }

    pub fn ids(&self) -> Range<usize> {
        let start = self.opaque_bytes().next_multiple_of(8);
        start..start + 4 * self.top_k
    }

    pub fn record_bytes(&self) -> usize {
        self.ids().end + 4 * self.top_k
    }

    /// The expert ids and weights in a record.
    pub fn choices<'a>(&self, record: &'a [u8]) -> impl Iterator<Item = (i32, f32)> + use<'a> {
        let (ids, weights) = record[self.ids().start..self.record_bytes()].split_at(4 * self.top_k);
        let pairs = ids.as_chunks().0.iter().zip(weights.as_chunks().0);
        pairs.map(|(id, weight)| (i32::from_le_bytes(*id), f32::from_le_bytes(*weight)))
    }

    pub fn owner(&self, expert: i32) -> Option<usize> {
        usize::try_from(expert).ok().map(|expert| expert / self.experts_per_rank)
    }

    /// The type of the experts' outputs and of the combined result.
    pub fn combine_dtype(&self) -> Dtype {
        if self.dtype == Dtype::F32 { Dtype::F32 } else { Dtype::Bf16 }
    }

    pub fn combine_row_bytes(&self) -> usize {
        self.hidden * element_size(self.combine_dtype())
    }

    /// Under the per-expert contract, how many second and later choices one rank may send to another.
    /// Like a real router, ours drops what is over twice a fair share.
    pub fn later_choices_capacity(&self) -> usize {
        (2 * self.max_tokens * self.top_k).div_ceil(self.ranks)
    }

    /// The most rows that one rank sends to another.
    pub fn rows_per_pair(&self) -> usize {
        match self.contract {
            Contract::PerRank => self.max_tokens,
            Contract::PerExpert => (self.max_tokens * self.top_k.min(self.experts_per_rank))
                .min(self.max_tokens + self.later_choices_capacity()),
        }
    }
}
