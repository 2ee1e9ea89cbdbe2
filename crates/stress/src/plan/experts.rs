//! The dispatch-combine cases of a grid.

use super::{Combination, Grid, or_default};
use crate::case::{Case, Contract, Moe, Op};
use crate::element::{Encoding, element_size, encoding};
use hangdog_model::Dtype;
use std::num::NonZeroU32;

/// More choices than this would not sum exactly in bf16.
const MAX_TOP_K: u32 = 32;
const MAX_EXTENT: u32 = 1 << 18;
/// A row needs two words of pattern to name its source beyond doubt.
const HIDDEN_UNIT: usize = 16;

fn numbers(list: &[NonZeroU32], default: usize) -> Vec<usize> {
    or_default(&Vec::from_iter(list.iter().map(|number| number.get() as usize)), &[default])
}

/// Each of `shapes` once for each of `values`.
fn cross<T: Copy>(shapes: Vec<Moe>, values: &[T], set: impl Fn(Moe, T) -> Moe) -> Vec<Moe> {
    shapes.into_iter().flat_map(|moe| values.iter().map(move |&value| (moe, value))).map(|(m, v)| set(m, v)).collect()
}

impl Grid {
    pub(super) fn validate_experts(&self) -> Result<(), String> {
        let largest = |list: &[NonZeroU32]| list.iter().max().map_or(0, |number| number.get());
        for (key, largest, limit) in [
            ("tokens", largest(&self.tokens), MAX_EXTENT),
            ("hidden", largest(&self.hidden), MAX_EXTENT),
            ("experts-per-rank", largest(&self.experts_per_rank), MAX_EXTENT),
            ("top-k", largest(&self.top_k), MAX_TOP_K),
            ("scales", self.scales.iter().copied().max().unwrap_or(0), MAX_EXTENT),
            ("scale-sizes", largest(&self.scale_sizes), 8),
        ] {
            if largest > limit {
                return Err(format!("`{key}` has {largest}; the limit is {limit}"));
            }
        }
        Ok(())
    }

    pub(super) fn expert_cases(&self, dtype: Dtype, ranks: usize) -> impl Iterator<Item = Combination> {
        let contract = Contract::PerRank;
        let base = Moe {
            contract,
            dtype,
            ranks,
            max_tokens: 1,
            hidden: 1,
            experts_per_rank: 1,
            top_k: 1,
            scales: 0,
            scale_size: 4,
            absent_ids: false,
        };
        let mut shapes =
            cross(vec![base], &or_default(&self.contracts, Contract::ALL), |moe, contract| Moe { contract, ..moe });
        if self.tokens.is_empty() {
            shapes = cross(shapes, &self.sizes(), |moe, size| {
                let elements = size / element_size(dtype);
                let hidden =
                    (4 * elements.isqrt()).next_power_of_two().min(4096).min(1 << elements.max(32).ilog2()).max(32);
                Moe { hidden, max_tokens: (elements / hidden).max(1), ..moe }
            });
        } else {
            shapes = cross(shapes, &numbers(&self.hidden, 0), |moe, hidden| Moe { hidden, ..moe });
            shapes = cross(shapes, &numbers(&self.tokens, 0), |moe, max_tokens| Moe { max_tokens, ..moe });
        }
        shapes =
            cross(shapes, &numbers(&self.experts_per_rank, 4), |moe, experts_per_rank| Moe { experts_per_rank, ..moe });
        shapes = cross(shapes, &numbers(&self.top_k, 4), |moe, top_k| Moe { top_k, ..moe });
        shapes = cross(
            shapes,
            &or_default(&Vec::from_iter(self.scales.iter().copied().map(Some)), &[None]),
            |moe, scales| {
                let usual = if is_fp8(dtype) { moe.hidden.div_ceil(128) } else { 0 };
                Moe { scales: scales.map_or(usual, |scales| scales as usize), ..moe }
            },
        );
        shapes = cross(shapes, &numbers(&self.scale_sizes, 4), |moe, scale_size| {
            // Without scales, all their sizes are one case.
            if moe.scales > 0 { Moe { scale_size, ..moe } } else { moe }
        });
        shapes = cross(shapes, &or_default(&self.absent_ids, &[false]), |moe, absent_ids| Moe { absent_ids, ..moe });
        shapes.into_iter().map(expert_case)
    }
}

fn is_fp8(dtype: Dtype) -> bool {
    matches!(encoding(dtype), Encoding::Float(format) if format.bits == 8)
}

fn expert_case(moe: Moe) -> Combination {
    let Moe { contract, dtype, max_tokens, hidden, top_k, scales, scale_size, .. } = moe;
    let experts = moe.ranks * moe.experts_per_rank;
    let scaling = if scales > 0 { format!(", {scales} scales of {scale_size} B") } else { String::new() };
    let absent = if moe.absent_ids { ", absent ids" } else { "" };
    let detail = format!("{contract}, {max_tokens}x{hidden}, top {top_k} of {experts}{scaling}{absent}");
    let case = Case::new(Op::DispatchCombine(moe), dtype, max_tokens * moe.token_bytes(), detail);
    let reason = if !matches!(encoding(dtype), Encoding::Float(_)) {
        "tokens are f32, f16, bf16 or fp8"
    } else if is_fp8(dtype) != (scales > 0) {
        "fp8 tokens have scales, and wider ones have none"
    } else if !hidden.is_multiple_of(HIDDEN_UNIT) {
        "the hidden size is not a multiple of 16"
    } else if top_k > experts {
        "top-k is more than there are experts"
    } else {
        return Ok(case);
    };
    Err((case.to_string(), reason))
}
