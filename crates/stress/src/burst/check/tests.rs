//! Right outputs are built from the ranks' real inputs by a naive library, and then spoilt in one way each.

use super::*;
use crate::backend::ledger::Ledger;
use crate::burst::{Burst, Planner, Request, Settings};
use crate::case::{Contract, Moe, Op};
use crate::element::add_weighted;
use crate::payload::{Expert, POISON, SPENT};
use crate::plan::Plan;
use crate::pulse::Pulse;
use crate::sys::stall::StallTimer;
use MismatchKind::*;
use hangdog_model::{Dtype, Workload};
use proptest::prelude::*;
use std::time::Duration;

const RANKS: usize = 3;
/// The rank whose output is checked, and the index of the round, which is epoch 2.
const ME: usize = 1;
const NOW: usize = 1;

struct Scene {
    seed: u64,
    /// For each rank, three prepared rounds and their arena.
    ranks: Vec<(Vec<Round>, Vec<u8>)>,
}

impl Scene {
    fn new(seed: u64, workload: Workload, bytes: u64, dtype: Dtype, nth_case: usize) -> Self {
        let cases = Plan::from_lists(&[workload], &[bytes], &[dtype]).cases(RANKS).unwrap().runnable;
        let settings = Settings { seed, ranks: RANKS, jitter: false, synchronised: false, injection: None };
        let prepared = |rank| {
            let planner = Planner {
                settings: &settings,
                cases: &cases,
                rank,
                arena_bytes: 1 << 20,
                paces: vec![Duration::ZERO; 2],
            };
            let (mut rounds, _) =
                planner.plan(&Request { cases: &[nth_case], number: 0, first_epoch: 1, rounds: 3, must_prefill: true });
            let (mut arena, pulse, timer) = (vec![0; 1 << 20], &Pulse::default(), &StallTimer::new().unwrap());
            let (exchange, paused) = (&|_| Ok(Vec::new()), Duration::ZERO);
            let mut burst = Burst {
                rounds: &mut rounds,
                arena: &mut arena,
                prefilled: true,
                settings: &settings,
                rank,
                pulse,
                timer,
                exchange,
                paused,
            };
            (0..3).for_each(|index| burst.prepare(index));
            (rounds, arena)
        };
        Self { seed, ranks: (0..RANKS).map(prepared).collect() }
    }

    fn input(&self, rank: usize, round: usize) -> &[u8] {
        let (rounds, arena) = &self.ranks[rank];
        &arena[rounds[round].call.input.clone()]
    }

    /// Of pairs of rank and round.
    fn sum(&self, terms: &[(usize, usize)]) -> Vec<u8> {
        let mut sum = vec![0; self.input(0, 0).len()];
        terms
            .iter()
            .for_each(|&(rank, round)| add_weighted(self.round().call.dtype, &mut sum, self.input(rank, round), 1.0));
        sum
    }

    fn round(&self) -> &Round {
        &self.ranks[ME].0[NOW]
    }

    fn judge(&self, round: usize, output: &[u8], rows: usize, combined: &[u8]) -> Option<Mismatch> {
        let (round, mut arena) = (Round { rows, ..self.ranks[ME].0[round].clone() }, self.ranks[ME].1.clone());
        arena[round.kept.start..][..output.len()].copy_from_slice(output);
        arena[round.combined.start..][..combined.len()].copy_from_slice(combined);
        let checker = Checker { pattern: Pattern::new(self.seed), rank: ME, ranks: RANKS };
        checker.check(&round, &arena).map(|flaw| checker.explain(flaw, round.epoch, String::new()))
    }

    /// The kind, source rank and source epoch.
    fn verdict(&self, output: &[u8]) -> Option<(MismatchKind, Option<u32>, Option<u64>)> {
        self.judge(NOW, output, 0, &[]).map(|mismatch| (mismatch.kind, mismatch.source_rank, mismatch.source_epoch))
    }
}

#[test]
fn a_wrong_block_of_a_gather_is_traced_to_its_source() {
    for (seed, bytes) in (0..20).zip([4, 8, 12, 1004].into_iter().cycle()) {
        let scene = Scene::new(seed, Workload::AllGather, bytes, Dtype::F32, 0);
        let with_last = |block: &[u8]| scene.verdict(&[scene.input(0, NOW), scene.input(1, NOW), block].concat());
        let (right, filled) = (scene.input(2, NOW), |byte| vec![byte; bytes as usize]);
        assert_eq!(with_last(right), None);
        assert_eq!(with_last(scene.input(2, NOW - 1)), Some((Stale, Some(2), Some(1))));
        assert_eq!(with_last(scene.input(2, NOW + 1)), Some((Early, Some(2), Some(3))));
        assert_eq!(with_last(scene.input(0, NOW)), Some((Misrouted, Some(0), Some(2))));
        assert_eq!(with_last(&filled(POISON)), Some((Unwritten, Some(2), None)));
        assert_eq!(with_last(&filled(SPENT)), Some((LateRead, Some(2), None)));
        assert_eq!(with_last(&filled(0)), Some((Zeroed, Some(2), None)));
        assert_eq!(with_last(&[right, &[0]].concat()), Some((Overrun, None, None)));
        assert_eq!(with_last(&[&[right[0] ^ 4], &right[1..]].concat()), Some((Flipped, Some(2), None)));
        assert_eq!(with_last(&Vec::from_iter(right.iter().map(|byte| !byte))), Some((Corrupt, None, None)));
        if bytes > 4 {
            assert_eq!(with_last(&[&right[3..], &right[..3]].concat()), Some((Misplaced, Some(2), Some(2))));
        }
    }
}

#[test]
fn a_block_meant_for_another_rank_is_misrouted() {
    let scene = Scene::new(1, Workload::AllToAll, 300, Dtype::F32, 0);
    let blocks_for =
        |rank: usize| Vec::from_iter((0..RANKS).flat_map(|from| scene.input(from, NOW)[rank * 100..][..100].to_vec()));
    assert_eq!(scene.verdict(&blocks_for(ME)), None);
    assert_eq!(scene.verdict(&blocks_for(2)), Some((Misrouted, Some(0), Some(2))));
}

#[test]
fn a_wrong_sum_is_traced_to_its_terms_in_every_type() {
    for (seed, &dtype) in (0..).zip(Dtype::ALL).filter(|&(_, &dtype)| dtype != Dtype::Bfp8) {
        let scene = Scene::new(seed, Workload::AllReduce, 1024, dtype, 0);
        for (terms, expected) in [
            (&[(2, NOW), (0, NOW), (1, NOW)][..], None),
            (&[(0, 0), (1, 0), (2, 0)], Some((Stale, None, Some(1)))),
            (&[(0, NOW), (1, NOW), (2, 0)], Some((Stale, Some(2), Some(1)))),
            (&[(0, 2), (1, NOW), (2, NOW)], Some((Early, Some(0), Some(3)))),
            (&[(0, NOW), (1, NOW)], Some((Missing, Some(2), None))),
            (&[(ME, NOW); RANKS], Some((Missing, None, None))),
            (&[(0, NOW), (0, NOW), (1, NOW), (2, NOW)], Some((Duplicate, Some(0), Some(2)))),
            (&[(0, NOW), (0, NOW), (1, NOW)], Some((Misrouted, Some(0), Some(2)))),
        ] {
            assert_eq!(scene.verdict(&scene.sum(terms)), expected, "{dtype} {terms:?}");
        }
        let mut swapped = scene.sum(&[(0, NOW), (1, NOW), (2, NOW)]);
        swapped.rotate_left(512);
        assert_eq!(scene.verdict(&swapped), Some((Misplaced, None, None)), "{dtype}");
    }
}

#[test]
fn another_ranks_part_of_a_sum_is_misrouted() {
    let scene = Scene::new(1, Workload::ReduceScatter, 300, Dtype::F32, 0);
    let sum = scene.sum(&[(0, NOW), (1, NOW), (2, NOW)]);
    assert_eq!(scene.verdict(&sum[100..200]), None);
    assert_eq!(scene.verdict(&sum[200..]), Some((Misrouted, None, None)));
}

/// What `source` dispatches to `target` in the first round, in which every rank has all its tokens.
fn dispatched(scene: &Scene, moe: &Moe, source: usize, target: usize) -> (Ledger, Vec<u8>) {
    let (mut ledger, mut rows) = (Ledger::default(), Vec::new());
    ledger.route(moe, scene.input(source, 0), |expert| moe.owner(expert), moe.contract == Contract::PerRank);
    Ledger::pack(moe, scene.input(source, 0), &ledger.sent[target], &mut rows);
    (ledger, rows)
}

fn combined(scene: &Scene, moe: &Moe, from: &[usize]) -> Vec<u8> {
    let (mut ledger, mut row) = (dispatched(scene, moe, ME, 0).0, vec![0; moe.combine_row_bytes()]);
    for &rank in from {
        let records = &dispatched(scene, moe, ME, rank).1;
        for index in 0..ledger.sent[rank].len() {
            Expert { moe, rank, records }.output(index, &mut row);
            ledger.add_returned(moe, rank, index * row.len(), &row);
        }
    }
    ledger.result
}

#[test]
fn rows_may_come_in_any_order_but_each_exactly_once() {
    for (contract, dtype) in [(0, Dtype::Bf16), (1, Dtype::Bf16), (0, Dtype::E4m3fnuz), (1, Dtype::F32)] {
        let scene = Scene::new(5, Workload::DispatchCombine, 16 << 10, dtype, contract);
        let Op::DispatchCombine(moe) = &scene.round().call.op else { panic!("not dispatch-combine") };
        let (size, result) = (moe.record_bytes(), combined(&scene, moe, &[0, 1, 2]));
        let right = [2, 0, 1].map(|source| dispatched(&scene, moe, source, ME).1).concat();
        let verdict = |rows: &[u8], result: &[u8]| {
            scene.judge(0, rows, rows.len() / size, result).map(|mismatch| (mismatch.operation, mismatch.kind))
        };
        let in_dispatch = |rows: &[&[u8]], kind| {
            assert_eq!(verdict(&rows.concat(), &result), Some(("dispatch".to_owned(), kind)), "{moe:?}")
        };
        let in_combine =
            |result: &[u8], kind| assert_eq!(verdict(&right, result), Some(("combine".to_owned(), kind)), "{moe:?}");
        assert_eq!(verdict(&right, &result), None);

        in_dispatch(&[&right[size..]], Missing);
        in_dispatch(&[&right, &right[..size]], Duplicate);
        let elsewhere = [0, 2].map(|source| dispatched(&scene, moe, source, 0).1).concat();
        in_dispatch(
            &[&right, elsewhere.chunks(size).find(|row| !right.chunks(size).any(|own| own == *row)).unwrap()],
            Foreign,
        );
        let later = (0..RANKS).map(|rank| scene.input(rank, 1)).find(|records| !records.is_empty()).unwrap();
        in_dispatch(&[&later[..size], &right[size..]], Early);
        let last = moe.opaque_bytes() - 1;
        in_dispatch(&[&right[..last], &[right[last] ^ 1], &right[last + 1..]], Flipped);
        if moe.contract == Contract::PerRank {
            in_dispatch(&[&right[..size - 4], &1f32.to_le_bytes(), &right[size..]], Corrupt);
        }

        let row = moe.combine_row_bytes();
        in_combine(&combined(&scene, moe, &[0, 1]), Missing);
        in_combine(&combined(&scene, moe, &[0, 1, 2, 2]), Duplicate);
        in_combine(&[&result[row..], &result[..row]].concat(), Misplaced);
        in_combine(&[&later[..64], &result[64..]].concat(), Early);
    }
}

proptest! {
    #![proptest_config(crate::fuzz::seeded(128))]

    #[test]
    fn whatever_a_library_returns_is_explained(
        seed: u64,
        workload in prop::sample::select(Workload::ALL),
        dtype in prop::sample::select(&[Dtype::F32, Dtype::Bf16, Dtype::E5m2][..]),
        bytes in 1..1500u64,
        rows in crate::fuzz::awkward_number(),
        scraps in prop::collection::vec(any::<(prop::sample::Index, u8)>(), 1..8),
    ) {
        let scene = Scene::new(seed, workload, bytes, dtype, 0);
        // Scraps of every rank's buffers, which are what a faulty library has at hand.
        let used = Vec::from_iter(scene.ranks.iter().flat_map(|(rounds, arena)| &arena[..rounds[2].call.input.end]).copied());
        let scraps = scraps.iter().flat_map(|(start, length)| used[start.index(used.len())..].iter().take(1 + usize::from(*length)));
        let filled = |length| Vec::from_iter(scraps.clone().copied().cycle().take(length));
        let first = &scene.ranks[ME].0[0];
        let mut verdicts = vec![scene.judge(0, &filled(first.kept.len()), rows as usize, &[])];
        if let Op::DispatchCombine(moe) = &first.call.op {
            let right = [0, 1, 2].map(|source| dispatched(&scene, moe, source, ME).1).concat();
            verdicts = vec![scene.judge(0, &right, right.len() / moe.record_bytes(), &filled(first.combined.len()))];
            verdicts.push(scene.judge(0, &filled(first.kept.len()), (rows as usize).max(first.kept.len()), &[]));
        }
        // A few bytes can be right by chance, and a scrap of input can be the very output.
        prop_assert!(first.kept.len() <= 256 || verdicts.iter().all(Option::is_some));
    }
}
