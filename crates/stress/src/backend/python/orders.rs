//! Cases and bursts as the Python worker is told of them.

use crate::burst::{Action, Burst, Point, Round};
use crate::case::{Case, Moe, Op};
use crate::payload::{GUARD, GUARD_BYTES, POISON, SPENT};
use hangdog_model::Dtype;
use serde_json::{Value, json};
use std::ops::Range;

/// The adapter's method for an operation, its type and, for dispatch-combine, its shape.
fn describe(op: Op, dtype: Dtype, ranks: usize) -> Value {
    let method = match op {
        Op::AllGather { runs, group } if runs > 1 || group < ranks => "all_gather_tensor".to_owned(),
        Op::DispatchCombine(moe) => {
            let Moe { contract, max_tokens, hidden, experts_per_rank, top_k, scales, scale_size, .. } = moe;
            let experts = json!({
                "contract": contract, "dtype": dtype, "max_tokens": max_tokens, "hidden": hidden, "top_k": top_k,
                "experts_per_rank": experts_per_rank, "scales": scales, "scale_size": scale_size,
                "rows_per_pair": moe.rows_per_pair(), "combine_dtype": moe.combine_dtype(),
                "absent_ids": moe.absent_ids,
            });
            return json!({"method": "dispatch", "dtype": dtype, "experts": experts});
        }
        _ => op.workload().name().replace('-', "_"),
    };
    json!({"method": method, "dtype": dtype})
}

pub fn cases(cases: &[Case], ranks: usize) -> Value {
    let with_details = |case: &Case| {
        let mut described = describe(case.op, case.dtype, ranks);
        described["size"] = json!(case.bytes);
        described["group"] = json!(if let Op::AllGather { group, .. } = case.op { group } else { ranks });
        described["options"] = json!(case.options);
        described["shard"] = json!(case.shard);
        described
    };
    cases.iter().map(with_details).collect()
}

/// The order that has a Python worker run a burst. With `reuses_output`, every call writes to one buffer, from which
/// its result is copied.
pub fn burst(burst: &Burst, reuses_output: bool) -> Value {
    let ends = burst.rounds.iter().flat_map(|round| [round.call.input.end, round.summed_weights.end]);
    let outputs = burst.rounds.iter().filter(|round| reuses_output && round.routing.is_none());
    json!({
        "rounds": Vec::from_iter(burst.rounds.iter().map(|each| round(each, burst.rank, burst.settings.ranks))),
        "arena_bytes": ends.max().unwrap_or(0) + GUARD_BYTES,
        "scratch_bytes": outputs.map(|round| round.kept.len() + 2 * GUARD_BYTES).max().unwrap_or(0),
        "synchronised": burst.settings.synchronised, "guard_bytes": GUARD_BYTES, "spent": SPENT,
        "guard": GUARD, "poison": POISON,
    })
}

fn round(round: &Round, rank: usize, ranks: usize) -> Value {
    let Round { call, kept, combined, .. } = round;
    let mut plan = describe(call.op, call.dtype, ranks);
    plan["case"] = json!(round.case);
    plan["input"] = json!(call.input);
    plan["output"] = json!(kept);
    plan["arguments"] = match call.op {
        Op::AllGather { runs, group } if plan["method"] != "all_gather" => {
            plan["runs"] = json!(runs);
            json!([group])
        }
        Op::Broadcast { root } => json!([root]),
        Op::SendRecv { shift } => json!([(rank + shift) % ranks, (rank + ranks - shift) % ranks]),
        _ => json!([]),
    };
    if let Op::DispatchCombine(moe) = &call.op {
        plan["tokens"] = json!(call.input.len() / moe.record_bytes());
        plan["capacity"] = json!(kept.len() / moe.record_bytes());
        plan["input_planes"] = json!(planes(moe, &call.input).map(|(plane, _)| plane));
        plan["output_planes"] = json!(planes(moe, kept).map(|(plane, _)| plane));
        plan["combined"] = json!(combined);
        plan["summed_weights"] = json!(round.summed_weights);
    }
    plan["delays"] = json!([null, null]);
    if let Some(delay) = round.delay {
        let (point, after) = match delay.point {
            Point::BeforeCall => ("before", 0.0),
            Point::Inside(after) => ("inside", after.as_secs_f64()),
            Point::BeforeCopy => ("after", 0.0),
        };
        let step = usize::from(delay.at_combine && round.routing.is_some());
        plan["delays"][step] = json!({"point": point, "after": after, "seconds": delay.length.as_secs_f64()});
    }
    plan["action"] = json!(round.action.map(|action| match action {
        Action::Stop => json!({"signal": libc::SIGSTOP}),
        Action::Kill => json!({"signal": libc::SIGKILL}),
        Action::Delay(length) => json!({"seconds": length.as_secs_f64()}),
    }));
    plan
}

/// Adapters take tokens, ids, weights and scales as four arrays. For each: where it lies when a buffer of
/// records is laid out that way, and which part of a record it holds.
fn planes(moe: &Moe, buffer: &Range<usize>) -> [(Range<usize>, Range<usize>); 4] {
    let (rows, mut end) = (buffer.len() / moe.record_bytes(), buffer.start);
    let fields =
        [0..moe.token_bytes(), moe.ids(), moe.ids().end..moe.record_bytes(), moe.token_bytes()..moe.opaque_bytes()];
    fields.map(|field| {
        end += rows * field.len();
        (end - rows * field.len()..end, field)
    })
}

#[derive(Clone, Copy)]
pub enum Direction {
    ToPlanes,
    ToRecords,
}

pub fn rearrange(moe: &Moe, buffer: &mut [u8], direction: Direction) {
    let before = buffer.to_vec();
    for (plane, field) in planes(moe, &(0..buffer.len())) {
        for row in 0..buffer.len() / moe.record_bytes() {
            let (in_plane, in_record) = (plane.start + row * field.len(), row * moe.record_bytes() + field.start);
            let (from, to) = match direction {
                Direction::ToPlanes => (in_record, in_plane),
                Direction::ToRecords => (in_plane, in_record),
            };
            buffer[to..to + field.len()].copy_from_slice(&before[from..from + field.len()]);
        }
    }
}
