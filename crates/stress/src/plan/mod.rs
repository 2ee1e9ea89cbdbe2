//! Plans: grids of workloads, types and shapes, and the cases they expand to.

mod experts;
mod options;
mod tensor;
#[cfg(test)]
mod tests;

use crate::case::{Case, Contract, Op};
use crate::element::element_size;
use crate::payload::MAX_BYTES;
use crate::size::parse_size;
use hangdog_model::{Dtype, Skipped, Workload, named_enum, words};
pub use options::OptionAxis;
use serde::Deserialize;
use std::collections::{BTreeMap, HashSet};
use std::num::NonZeroU32;
use tensor::{Layout, Tensor};

pub const MAX_PLAN_BYTES: usize = 1 << 20;
const MAX_CASES: usize = 10_000;
pub const MAX_ROUNDS: u32 = 10_000;
/// Tiny, not a multiple of any vector, one buffer's worth, and several buffers' worth.
const DEFAULT_SIZES: [u64; 4] = [8, 1004, 64 << 10, 1 << 20];

named_enum! {
    Preset as "preset" {
        ExpertParallel = "expert-parallel",
        TiledAllGather = "tiled-all-gather",
    }
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Plan {
    /// What `--ranks` defaults to.
    pub ranks: Option<NonZeroU32>,
    /// What `--rounds` defaults to.
    pub rounds: Option<NonZeroU32>,
    #[serde(default, rename = "grid")]
    grids: Vec<Grid>,
}

/// Every combination of its lists is a case. A list that is left out takes its default.
#[derive(Clone, Debug, Default, Deserialize)]
#[serde(deny_unknown_fields, default, rename_all = "kebab-case")]
struct Grid {
    workloads: Vec<Workload>,
    dtypes: Vec<Dtype>,
    sizes: Vec<Size>,
    tensors: Vec<Tensor>,
    layouts: Vec<Layout>,
    contracts: Vec<Contract>,
    tokens: Vec<NonZeroU32>,
    hidden: Vec<NonZeroU32>,
    experts_per_rank: Vec<NonZeroU32>,
    top_k: Vec<NonZeroU32>,
    scales: Vec<u32>,
    scale_sizes: Vec<NonZeroU32>,
    absent_ids: Vec<bool>,
    options: BTreeMap<String, Vec<serde_json::Value>>,
}

#[derive(Clone, Copy, Debug, Deserialize)]
#[serde(try_from = "toml::Value")]
struct Size(u64);

impl TryFrom<toml::Value> for Size {
    type Error = String;

    fn try_from(value: toml::Value) -> Result<Self, String> {
        match value {
            toml::Value::String(text) => parse_size(&text),
            toml::Value::Integer(number) => parse_size(&number.to_string()),
            other => Err(format!("a size is a whole number or a string like \"64K\", not a {}", other.type_str())),
        }
        .map(Self)
    }
}

/// A plan's cases at one number of ranks.
#[derive(Clone, Debug, Default)]
pub struct Cases {
    pub runnable: Vec<Case>,
    pub skipped: Vec<Skipped>,
}

/// One combination of a grid, or its name and the reason why it is no case.
type Combination = Result<Case, (String, &'static str)>;

pub(crate) fn note_skipped(skipped: &mut Vec<Skipped>, case: String, reason: &str) {
    match skipped.iter_mut().find(|group| group.reason == reason) {
        Some(group) => group.cases.push(case),
        None => skipped.push(Skipped { reason: reason.to_owned(), cases: vec![case] }),
    }
}

/// The message for a run in which every case is skipped.
pub fn nothing_to_run(skipped: &[Skipped]) -> String {
    let reasons = Vec::from_iter(skipped.iter().map(|group| group.reason.as_str())).join("; ");
    let reasons = if skipped.is_empty() { "the plan has no such workload or type" } else { &reasons };
    format!("nothing is left to run: {reasons}; choose other workloads, other --dtypes or another plan")
}

fn or_default<T: Clone>(given: &[T], default: &[T]) -> Vec<T> {
    if given.is_empty() { default } else { given }.to_vec()
}

fn explain(text: &str, error: &toml::de::Error) -> String {
    let Some(before) = error.span().and_then(|span| text.get(..span.start)) else { return error.message().to_owned() };
    let index = before.matches('\n').count();
    let code = text.split('\n').nth(index).and_then(|line| line.split('#').next()).unwrap_or_default();
    // Such as a no-break space or a curly quote, which come with pasted text and look right.
    let odd = code.trim_start_matches('\u{feff}').chars().find(|character| !character.is_ascii());
    let hint = odd.map(|odd| format!("; the line has U+{:04X}, which is not ASCII, so type it again", odd as u32));
    format!("line {}: {}{}", index + 1, error.message(), hint.unwrap_or_default())
}

impl Plan {
    pub fn parse(text: &str) -> Result<Self, String> {
        let plan: Self = toml::from_str(text).map_err(|error| explain(text, &error))?;
        if plan.grids.is_empty() {
            return Err("it has no [[grid]] table, so there is nothing to run".to_owned());
        }
        if plan.rounds.is_some_and(|rounds| rounds.get() > MAX_ROUNDS) {
            return Err(format!("`rounds` is at most {MAX_ROUNDS}"));
        }
        for (number, grid) in (1..).zip(&plan.grids) {
            grid.validate().map_err(|problem| format!("grid {number}: {problem}"))?;
        }
        Ok(plan)
    }

    pub fn preset(preset: Preset) -> Self {
        let text = match preset {
            Preset::ExpertParallel => include_str!("expert-parallel.toml"),
            Preset::TiledAllGather => include_str!("tiled-all-gather.toml"),
        };
        Self::parse(text).expect("presets are tested")
    }

    /// The plan that the command line describes: the default suite, unless sizes or types are given.
    pub fn from_lists(workloads: &[Workload], sizes: &[u64], dtypes: &[Dtype]) -> Self {
        if sizes.is_empty() && dtypes.is_empty() {
            return Self::parse(include_str!("default.toml")).expect("presets are tested").keeping(workloads, &[]);
        }
        let (workloads, sizes) = (or_default(workloads, Workload::ALL), sizes.iter().copied().map(Size).collect());
        Self { grids: vec![Grid { workloads, sizes, dtypes: dtypes.to_vec(), ..Grid::default() }], ..Self::default() }
    }

    /// Narrows the plan to these workloads and types. An empty list narrows nothing.
    pub fn keeping(mut self, workloads: &[Workload], dtypes: &[Dtype]) -> Self {
        let narrowed = |grid: &Grid, workload| {
            let mut kept = grid.dtypes_of(workload);
            kept.retain(|dtype| dtypes.is_empty() || dtypes.contains(dtype));
            let wanted = !kept.is_empty() && (workloads.is_empty() || workloads.contains(&workload));
            wanted.then(|| Grid { workloads: vec![workload], dtypes: kept, ..grid.clone() })
        };
        let each_workload = |grid: &Grid| Vec::from_iter(grid.workloads.iter().filter_map(|&w| narrowed(grid, w)));
        if self.combinations() <= MAX_CASES {
            self.grids = self.grids.iter().flat_map(each_workload).collect();
        }
        self
    }

    fn combinations(&self) -> usize {
        self.grids.iter().map(Grid::combinations).fold(0, usize::saturating_add)
    }

    pub fn cases(&self, ranks: usize) -> Result<Cases, String> {
        if self.combinations() > MAX_CASES {
            return Err(format!("the plan has more than {MAX_CASES} combinations; split it"));
        }
        let (mut cases, mut seen) = (Cases::default(), HashSet::new());
        for combination in self.grids.iter().flat_map(|grid| grid.with_options(grid.expand(ranks))) {
            match combination {
                Ok(case) if case.input_bytes() as u64 > MAX_BYTES => {
                    return Err(format!("{case} is over the limit of {} a rank", words::bytes(MAX_BYTES)));
                }
                Ok(case) if seen.insert(case.clone()) => cases.runnable.push(case),
                Ok(_) => {}
                Err((case, reason)) => note_skipped(&mut cases.skipped, case, reason),
            }
        }
        Ok(cases)
    }
}

impl Grid {
    fn expert_axes(&self) -> [usize; 8] {
        let Self { contracts, tokens, hidden, experts_per_rank: experts, top_k, scales, scale_sizes, .. } = self;
        [
            contracts.len(),
            tokens.len(),
            hidden.len(),
            experts.len(),
            top_k.len(),
            scales.len(),
            scale_sizes.len(),
            self.absent_ids.len(),
        ]
    }

    fn validate(&self) -> Result<(), String> {
        let lacks = |workload| !self.workloads.contains(&workload);
        let problem = if self.workloads.is_empty() {
            "`workloads` is missing or empty"
        } else if !self.tensors.is_empty() && self.workloads.iter().any(|&workload| workload != Workload::AllGather) {
            "`tensors` are for all-gather alone; give the other workloads a grid of their own"
        } else if !self.tensors.is_empty() && !self.sizes.is_empty() {
            "give `tensors` or `sizes`, not both"
        } else if self.tensors.is_empty() && !self.layouts.is_empty() {
            "`layouts` needs `tensors`"
        } else if self.expert_axes() != [0; 8] && lacks(Workload::DispatchCombine) {
            "it describes experts, but dispatch-combine is not among its `workloads`"
        } else if self.tokens.is_empty() != self.hidden.is_empty() {
            "`tokens` and `hidden` go together"
        } else if !self.tokens.is_empty() && !self.sizes.is_empty() && self.workloads == [Workload::DispatchCombine] {
            "give `tokens` or `sizes`, not both"
        } else {
            self.tensors.iter().try_for_each(Tensor::validate)?;
            return self.validate_experts().and_then(|()| self.validate_options());
        };
        Err(problem.to_owned())
    }

    /// How many it expands to, without expanding it.
    fn combinations(&self) -> usize {
        let product = |axes: &[usize]| axes.iter().fold(1usize, |product, &axis| product.saturating_mul(axis.max(1)));
        let sizes = if self.sizes.is_empty() { DEFAULT_SIZES.len() } else { self.sizes.len() };
        let contracts = if self.contracts.is_empty() { Contract::ALL.len() } else { 1 };
        let shapes = |workload: &Workload| match workload {
            Workload::DispatchCombine => {
                product(&[product(&self.expert_axes()), contracts, if self.tokens.is_empty() { sizes } else { 1 }])
            }
            _ if self.tensors.is_empty() => sizes,
            _ => product(&[self.tensors.len(), self.layouts.len()]),
        };
        let options = product(&Vec::from_iter(self.options.values().map(Vec::len)));
        product(&[self.workloads.iter().map(shapes).fold(0, usize::saturating_add), self.dtypes.len(), options])
    }

    fn dtypes_of(&self, workload: Workload) -> Vec<Dtype> {
        or_default(&self.dtypes, &[if workload == Workload::DispatchCombine { Dtype::Bf16 } else { Dtype::F32 }])
    }

    fn sizes(&self) -> Vec<usize> {
        // Whatever is past the limit is refused later; this only keeps the arithmetic in range.
        let in_range = |size: Size| size.0.min(MAX_BYTES << 10) as usize;
        or_default(&self.sizes, &DEFAULT_SIZES.map(Size)).into_iter().map(in_range).collect()
    }

    fn expand(&self, ranks: usize) -> Vec<Combination> {
        let mut combinations = Vec::new();
        for &workload in &self.workloads {
            for dtype in self.dtypes_of(workload) {
                let op = match workload {
                    Workload::DispatchCombine => {
                        combinations.extend(self.expert_cases(dtype, ranks));
                        continue;
                    }
                    Workload::AllGather if !self.tensors.is_empty() => {
                        for layout in or_default(&self.layouts, &[Layout::RowMajor]) {
                            combinations.extend(self.tensors.iter().map(|tensor| tensor.case(dtype, layout, ranks)));
                        }
                        continue;
                    }
                    Workload::AllGather => Op::AllGather { runs: 1, group: ranks },
                    Workload::AllReduce => Op::AllReduce,
                    Workload::ReduceScatter => Op::ReduceScatter,
                    Workload::AllToAll => Op::AllToAll,
                    Workload::Broadcast => Op::Broadcast { root: 0 },
                    Workload::SendRecv => Op::SendRecv { shift: 0 },
                };
                combinations.extend(self.sizes().into_iter().map(|size| flat_case(op, dtype, size, ranks)));
            }
        }
        combinations
    }
}

/// The size is rounded down to whole elements, and whole elements for each rank where it is split; never to nothing.
fn flat_case(op: Op, dtype: Dtype, size: usize, ranks: usize) -> Combination {
    let unit = element_size(dtype) * if matches!(op, Op::ReduceScatter | Op::AllToAll) { ranks } else { 1 };
    let case = Case::new(op, dtype, (size / unit).max(1) * unit, String::new());
    if dtype == Dtype::Bfp8 { Err((case.to_string(), tensor::BFP8_NEEDS_TILES)) } else { Ok(case) }
}
