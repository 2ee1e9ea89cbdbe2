//! Chooses a burst's rounds and lays out their buffers. Every rank comes to the same rounds without talking.

use super::jitter::Jitter;
use super::{Action, CACHE_BYTES, Returns, Round, Settings};
use crate::call::Call;
use crate::case::{Case, Op};
use crate::element::element_size;
use crate::payload::{GUARD_BYTES, Routing};
use crate::random::Random;
use std::ops::Range;
use std::time::Duration;

const LINE_BYTES: usize = 64;
/// Expert-parallel libraries load tokens as vectors, and may demand this.
const TOKEN_ALIGNMENT: usize = 16;
/// Room for rows that should not have arrived, so that they can be named.
const SPARE_ROWS: usize = 4;
/// How far a dispatch's tokens may be cut so that it fits.
const MOST_HALVINGS: u32 = 3;
/// From this size on, a pass over an input costs enough to be worth saving.
const REFILLED_FROM_BYTES: usize = 256 << 10;

/// What a buffer takes, with its guards and room to be misaligned.
fn slot(bytes: usize) -> usize {
    bytes.next_multiple_of(LINE_BYTES) + 2 * GUARD_BYTES + LINE_BYTES
}

/// The sizes of one round's buffers.
#[derive(Clone, Copy, Default)]
struct Sizes {
    input: usize,
    output: usize,
    combined: usize,
    weights: usize,
}

impl Sizes {
    fn of(case: &Case, ranks: usize, tokens: usize, rows: usize) -> Self {
        match case.op {
            Op::DispatchCombine(moe) => Self {
                input: tokens * moe.record_bytes(),
                output: (rows + SPARE_ROWS) * moe.record_bytes(),
                combined: tokens * moe.combine_row_bytes(),
                weights: tokens * moe.top_k * size_of::<f32>(),
            },
            op => Self { input: case.bytes, output: op.output_bytes(case.bytes, ranks), ..Self::default() },
        }
    }

    fn kept(self) -> usize {
        slot(self.output) + slot(self.combined) + slot(self.weights)
    }
}

/// The most that one round of `case` can take in one rank's arena.
pub fn round_bytes(case: &Case, ranks: usize) -> usize {
    let (tokens, rows) = match case.op {
        Op::DispatchCombine(moe) => (moe.max_tokens, ranks * moe.rows_per_pair()),
        _ => (0, 0),
    };
    let sizes = Sizes::of(case, ranks, tokens, rows);
    slot(sizes.input) + sizes.kept()
}

/// Which burst to lay out.
pub struct Request<'a> {
    /// Indices of the cases to draw from: one, or several for a mixed burst.
    pub cases: &'a [usize],
    /// How many bursts of these cases came before.
    pub number: u64,
    pub first_epoch: u64,
    pub rounds: usize,
    /// The back end cannot fill buffers between its calls.
    pub must_prefill: bool,
}

struct Draft {
    case: usize,
    op: Op,
    routing: Option<Routing>,
    own: Sizes,
    /// Over all ranks, since they must agree on how many rounds fit.
    largest: Sizes,
}

/// What the rounds so far take.
#[derive(Clone, Copy, Default)]
struct Usage {
    kept: usize,
    inputs: usize,
    working: Sizes,
}

impl Usage {
    fn with(mut self, Draft { largest, routing, .. }: &Draft) -> Self {
        self.kept += largest.kept();
        self.inputs += slot(largest.input);
        self.working.input = self.working.input.max(largest.input);
        self.working.output = self.working.output.max(if routing.is_some() { 0 } else { largest.output });
        self
    }

    fn prefilled(self) -> usize {
        self.kept + self.inputs
    }

    fn reusing(self) -> usize {
        self.kept + 2 * slot(self.working.input) + slot(self.working.output)
    }
}

pub struct Planner<'a> {
    pub settings: &'a Settings,
    pub cases: &'a [Case],
    pub rank: usize,
    pub arena_bytes: usize,
    /// How long a round of each case takes.
    pub paces: Vec<Duration>,
}

impl Planner<'_> {
    /// The rounds, and whether they are prefilled.
    ///
    /// Most bursts reuse their buffers and copy each result out, as a model does; that shows a call that returns
    /// early. Every eighth or sixteenth has its own buffers for each round, filled beforehand, and so no gap between calls.
    pub fn plan(&self, request: &Request) -> (Vec<Round>, bool) {
        let label = if let [only] = request.cases { *only as u64 } else { u64::MAX };
        let random = Random::new(self.settings.seed).fork(label).fork(request.number);
        let (mut drafts, mut usage) = (Vec::new(), Usage::default());
        // For each style, how many rounds fit; and the reused buffers that those need.
        let (mut prefilled_fit, mut reusing_fit, mut reused) = (0, 0, usage.working);
        while drafts.len() < request.rounds {
            // A lighter round still races the one before it, which no round at all would not.
            let mut lighter = (0..=MOST_HALVINGS).map(|halvings| self.draft(request, random, drafts.len(), halvings));
            let fits = |usage: Usage| usage.prefilled().min(usage.reusing()) <= self.arena_bytes;
            let Some(draft) = lighter.find(|draft| fits(usage.with(draft))) else { break };
            usage = usage.with(&draft);
            drafts.push(draft);
            if usage.prefilled() <= self.arena_bytes {
                prefilled_fit = drafts.len();
            }
            if usage.reusing() <= self.arena_bytes {
                (reusing_fit, reused) = (drafts.len(), usage.working);
            }
        }
        // One that outgrows the cache takes twice as long as the others, so it comes half as often.
        let period = if usage.prefilled() > CACHE_BYTES { 16 } else { 8 };
        let prefilled = request.must_prefill
            || self.settings.synchronised
            || prefilled_fit > reusing_fit
            || (prefilled_fit == reusing_fit && request.number % period == 1);
        drafts.truncate(if prefilled { prefilled_fit } else { reusing_fit });
        (self.place(request, random, drafts, (!prefilled).then_some(reused)), prefilled)
    }

    fn draft(&self, request: &Request, burst: Random, index: usize, halvings: u32) -> Draft {
        let ranks = self.settings.ranks;
        let mut random = burst.fork(0).fork(index as u64);
        let case_index = request.cases[random.below(request.cases.len())];
        let case = &self.cases[case_index];
        // One root for a whole burst lets it run ahead; a changing one turns the traffic around.
        let turn = request.number as usize / 2 + if request.number.is_multiple_of(2) { 0 } else { random.below(ranks) };
        let op = match case.op {
            Op::Broadcast { .. } => Op::Broadcast { root: turn % ranks },
            Op::SendRecv { .. } if ranks > 1 => Op::SendRecv { shift: 1 + turn % (ranks - 1) },
            op => op,
        };
        let Op::DispatchCombine(moe) = op else {
            let sizes = Sizes::of(case, ranks, 0, 0);
            return Draft { case: case_index, op, routing: None, own: sizes, largest: sizes };
        };
        let mut routing = Routing::new(moe, random, index == 0 && request.number.is_multiple_of(4));
        routing.halvings = halvings;
        let arrivals = routing.arrivals();
        let most_tokens = (0..ranks).map(|rank| routing.tokens(rank)).max().unwrap_or(0);
        let own = Sizes::of(case, ranks, routing.tokens(self.rank), arrivals[self.rank]);
        let largest = Sizes::of(case, ranks, most_tokens, arrivals.into_iter().max().unwrap_or(0));
        Draft { case: case_index, op, routing: Some(routing), own, largest }
    }

    /// Whether one pass is both to overwrite each input and to fill the next. An input that is read late then looks
    /// like one that came early, so every eighth burst, the first among them, keeps the two passes that tell which.
    fn refills(&self, request: &Request) -> bool {
        let &[only] = request.cases else { return false };
        let Case { op, bytes, .. } = self.cases[only];
        let is_plain_pattern = matches!(op, Op::AllGather { .. } | Op::AllToAll | Op::SendRecv { .. });
        is_plain_pattern && bytes >= REFILLED_FROM_BYTES && !request.number.is_multiple_of(8)
    }

    fn place(&self, request: &Request, burst: Random, drafts: Vec<Draft>, reused: Option<Sizes>) -> Vec<Round> {
        let Settings { ranks, jitter, injection, .. } = *self.settings;
        let mut jitter = Jitter::new(burst.fork(1), ranks, request.number, drafts.len(), jitter);
        let misalignment =
            if request.number % 3 == 2 { burst.fork(2).fork(self.rank as u64).below(LINE_BYTES) } else { 0 };
        let mut end = 0;
        let mut take = |bytes| {
            end += slot(bytes);
            end - slot(bytes)
        };
        // Two inputs in turn, so that a spent one stays recognisable through the next round.
        let reused = reused.map(|sizes| ([take(sizes.input), take(sizes.input)], take(sizes.output)));
        let (refills, count) = (reused.is_some() && self.refills(request), drafts.len());
        // The first round waits for ranks that are still checking the burst before.
        let mut follows_delay = drafts.len() > 1;
        let mut rounds = Vec::with_capacity(drafts.len());
        for (epoch, Draft { case, op, routing, own, .. }) in (request.first_epoch..).zip(drafts) {
            let dtype = self.cases[case].dtype;
            let buffer = |slot: usize, bytes: usize| -> Range<usize> {
                let unit = if routing.is_some() { TOKEN_ALIGNMENT } else { element_size(dtype) };
                let start = slot + GUARD_BYTES + misalignment / unit * unit;
                start..start + bytes
            };
            let (kept, combined) = (buffer(take(own.output), own.output), buffer(take(own.combined), own.combined));
            let summed_weights = buffer(take(own.weights), own.weights);
            let turn = if refills { 0 } else { epoch as usize % 2 };
            let input = buffer(reused.map_or_else(|| take(own.input), |(inputs, _)| inputs[turn]), own.input);
            let output = match reused {
                Some((_, output)) if routing.is_none() => buffer(output, own.output),
                _ => kept.clone(),
            };
            let delay = jitter.next(self.paces[case]);
            let injection = injection.filter(|injection| injection.epoch == epoch);
            let delayed =
                delay.is_some() || injection.is_some_and(|injection| matches!(injection.action, Action::Delay(_)));
            rounds.push(Round {
                epoch,
                case,
                call: Call { op, dtype, input, output },
                kept,
                combined,
                summed_weights,
                routing,
                returns: Returns::default(),
                refills: refills && rounds.len() + 1 < count,
                delay: delay.filter(|delay| delay.rank == self.rank),
                action: injection.filter(|injection| injection.rank == self.rank).map(|injection| injection.action),
                undisturbed: !delayed && !follows_delay,
                elapsed: Duration::ZERO,
                rows: 0,
                was_right: false,
            });
            follows_delay = delayed;
        }
        rounds
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::plan::Plan;
    use proptest::prelude::*;

    #[test]
    fn large_inputs_are_refilled_in_place_but_not_in_every_burst() {
        let cases =
            Plan::from_lists(&[hangdog_model::Workload::AllGather], &[8, 1 << 20], &[]).cases(2).unwrap().runnable;
        let settings = Settings { seed: 1, ranks: 2, jitter: false, synchronised: false, injection: None };
        let paces = vec![Duration::ZERO; 2];
        let planner = Planner { settings: &settings, cases: &cases, rank: 0, arena_bytes: 1 << 30, paces };
        let refills = |cases: &[usize], number| {
            let (rounds, _) = planner.plan(&Request { cases, number, first_epoch: 1, rounds: 3, must_prefill: false });
            assert!(rounds.windows(2).all(|pair| pair[0].refills == (pair[0].call.input == pair[1].call.input)));
            rounds.iter().filter(|round| round.refills).count()
        };
        assert_eq!([0, 1, 2, 3, 8, 10].map(|number| refills(&[1], number)), [0, 0, 2, 2, 0, 2]);
        assert_eq!((refills(&[0], 2), refills(&[0, 1], 2)), (0, 0));
    }

    proptest! {
        #![proptest_config(crate::fuzz::seeded(64))]

        #[test]
        fn all_ranks_plan_the_same_rounds_within_the_arena(
            seed: u64, ranks in 1..6usize, number in 0..24u64, spare in 0..200_000usize, must_prefill: bool,
        ) {
            let cases = Plan::from_lists(&[], &[8, 5000], &[]).cases(ranks).unwrap().runnable;
            let arena_bytes = cases.iter().map(|case| round_bytes(case, ranks)).max().unwrap() + spare;
            let settings = Settings { seed, ranks, jitter: true, synchronised: false, injection: None };
            let request = Request { cases: &Vec::from_iter(0..cases.len()), number, first_epoch: 1, rounds: 20, must_prefill };
            let plans = Vec::from_iter((0..ranks).map(|rank| {
                let paces = vec![Duration::ZERO; cases.len()];
                Planner { settings: &settings, cases: &cases, rank, arena_bytes, paces }.plan(&request).0
            }));
            let ops = |rounds: &[Round]| Vec::from_iter(rounds.iter().map(|round| (round.case, round.call.op)));
            for rounds in &plans {
                prop_assert!(!rounds.is_empty());
                prop_assert_eq!(ops(rounds), ops(&plans[0]));
                let mut kept = Vec::from_iter(rounds.iter().flat_map(|round| [&round.kept, &round.combined, &round.summed_weights]));
                kept.sort_by_key(|range| range.start);
                prop_assert!(kept.windows(2).all(|pair| pair[0].end + 2 * GUARD_BYTES <= pair[1].start));
                let ends = rounds.iter().flat_map(|round| [round.summed_weights.end, round.call.input.end, round.call.output.end]);
                prop_assert!(ends.max().unwrap() + GUARD_BYTES <= arena_bytes);
            }
        }
    }
}
