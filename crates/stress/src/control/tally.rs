//! Adds up what ranks report into a case's row.

use super::message::{Done, Order};
use crate::case::Case;
use hangdog_model::{BurstLimit, CaseResult, CaseTally, Latency, StressSummary, Timing, WrongResults};
use serde::{Deserialize, Serialize};
use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

/// Durations keep this many leading bits, so a percentile is within 1%.
const PRECISION_BITS: u32 = 7;
const WRONG_EPOCHS_PER_RANK: usize = 256;

pub fn note_wrong(summary: &mut StressSummary, rank: u32, epochs: &[u64]) {
    if epochs.is_empty() {
        return;
    }
    let results = &mut summary.wrong_results;
    let at = results.binary_search_by_key(&rank, |known| known.rank).unwrap_or_else(|at| {
        results.insert(at, WrongResults { rank, epochs: Vec::new() });
        at
    });
    let all: BTreeSet<u64> = results[at].epochs.iter().chain(epochs).copied().collect();
    results[at].epochs = all.into_iter().take(WRONG_EPOCHS_PER_RANK).collect();
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Histogram {
    /// Counts by nanoseconds, rounded down.
    counts: BTreeMap<u64, u64>,
    total: Duration,
    max: Duration,
}

impl Histogram {
    pub fn add(&mut self, time: Duration) {
        let nanos = time.as_nanos() as u64;
        let dropped = (u64::BITS - nanos.leading_zeros()).saturating_sub(PRECISION_BITS + 1);
        *self.counts.entry(nanos >> dropped << dropped).or_default() += 1;
        self.total += time;
        self.max = self.max.max(time);
    }

    /// `other` may have come over the network, so no sum may overflow.
    pub fn merge(&mut self, other: &Self) {
        for (&nanos, &more) in &other.counts {
            self.counts.entry(nanos).and_modify(|count| *count = count.saturating_add(more)).or_insert(more);
        }
        self.total = self.total.saturating_add(other.total);
        self.max = self.max.max(other.max);
    }

    pub fn count(&self) -> u64 {
        self.counts.values().copied().fold(0, u64::saturating_add)
    }

    pub fn latency(&self) -> Option<Latency> {
        (self.count() > 0).then(|| Latency {
            mean_us: (self.total.as_secs_f64() * 1e6 / self.count() as f64).max(1e-3),
            p50_us: self.percentile_us(50),
            p99_us: self.percentile_us(99),
            max_us: self.max.as_secs_f64() * 1e6,
        })
    }

    fn percentile_us(&self, percent: u64) -> f64 {
        let (wanted, mut seen) = (self.count().saturating_mul(percent).div_ceil(100), 0);
        let reached = self.counts.iter().find(|(_, count)| {
            seen = count.saturating_add(seen);
            seen >= wanted
        });
        reached.map_or(0.0, |(&nanos, _)| nanos as f64 / 1e3)
    }
}

#[derive(Clone, Debug, Default)]
pub struct Totals {
    pub tally: CaseTally,
    undisturbed: Histogram,
    disturbed: Histogram,
    /// By rank.
    own_times: Vec<Duration>,
}

impl Totals {
    /// Takes in one order that every rank has finished. `full` is the length of a burst that is not shortened.
    pub fn add(&mut self, reports: &[Done], elapsed: Duration, order: &Order, full: u32) {
        let &Order { rounds: ordered, bursts, .. } = order;
        let (tally, Done { rounds, shortest_burst, .. }) = (&mut self.tally, &reports[0]);
        let wrong = reports.iter().flat_map(|done| &done.wrong_epochs);
        let most_rounds = u64::from(ordered).saturating_mul(bursts);
        tally.verified_ops += most_rounds.min(*rounds).saturating_sub(BTreeSet::from_iter(wrong.clone()).len() as u64);
        tally.wrong += wrong.count() as u64;
        tally.seconds += elapsed.as_secs_f64();
        if tally.rounds == 0 || *shortest_burst < tally.rounds {
            tally.rounds = *shortest_burst;
            tally.shortened_by = (tally.rounds < full).then_some(if tally.rounds < ordered {
                BurstLimit::Memory
            } else {
                BurstLimit::Time
            });
        }
        self.own_times.resize(reports.len(), Duration::ZERO);
        for (done, own_time) in reports.iter().zip(&mut self.own_times) {
            self.undisturbed.merge(&done.undisturbed);
            self.disturbed.merge(&done.disturbed);
            *own_time = own_time.saturating_add(done.own_time);
        }
    }

    pub fn result(&self, case: &Case, ranks: usize) -> CaseResult {
        let latency = self.undisturbed.latency().or_else(|| self.disturbed.latency());
        let timing = latency.map(|Latency { mean_us, p50_us, p99_us, max_us }| {
            let (bytes, bus_factor) = case.bandwidth_terms(ranks);
            Timing {
                mean_us,
                p50_us,
                p99_us,
                max_us,
                algbw_gb_per_s: bytes / mean_us / 1e3,
                busbw_gb_per_s: bytes / mean_us / 1e3 * bus_factor,
                slowest_rank: (0..ranks).max_by_key(|&rank| self.own_times[rank]).unwrap_or(0) as u32,
            }
        });
        let (workload, detail) = (case.op.workload(), case.detail.clone());
        CaseResult { workload, bytes: case.bytes as u64, dtype: case.dtype, detail, tally: self.tally, timing }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::case::Op;
    use hangdog_model::Dtype;

    #[test]
    fn a_row_follows_the_formulas_of_nccl_tests() {
        let report = |rank: u64| {
            let mut done =
                Done { rounds: 100, shortest_burst: 20, own_time: Duration::from_secs(rank % 3), ..Done::default() };
            (1..=100).for_each(|micros| done.undisturbed.add(Duration::from_micros(micros)));
            done.disturbed.add(Duration::from_secs(1));
            Done { wrong_epochs: if rank < 2 { vec![7] } else { vec![] }, ..done }
        };
        let mut account = Totals::default();
        let order = Order { cases: vec![0], first_burst: 0, bursts: 5, rounds: 58 };
        account.add(&Vec::from_iter((0..4).map(report)), Duration::from_secs(2), &order, 58);
        let row = |op| account.result(&Case::new(op, Dtype::F32, 50_500, String::new()), 4);

        let expected =
            CaseTally { verified_ops: 99, wrong: 2, seconds: 2.0, rounds: 20, shortened_by: Some(BurstLimit::Memory) };
        assert_eq!(row(Op::AllReduce).tally, expected);
        for (op, algbw, busbw) in [
            (Op::AllGather { runs: 1, group: 4 }, 4.0, 3.0),
            (Op::AllReduce, 1.0, 1.5),
            (Op::ReduceScatter, 1.0, 0.75),
            (Op::Broadcast { root: 0 }, 1.0, 1.0),
        ] {
            let Timing { mean_us, p50_us, p99_us, max_us, algbw_gb_per_s, busbw_gb_per_s, slowest_rank } =
                row(op).timing.unwrap();
            let found = [mean_us, p50_us, p99_us, max_us, algbw_gb_per_s, busbw_gb_per_s];
            let close =
                found.iter().zip([50.5, 50.0, 99.0, 100.0, algbw, busbw]).all(|(a, b)| (a / b - 1.0).abs() < 0.01);
            assert!(close && slowest_rank == 2, "{op:?}: {found:?}");
        }
    }
}
