//! What made two ways part: the branch, as far as the evidence shows one, and the values that differ.

use super::code::{Candidate, Code};
use super::values::{self, Variable};
use super::witness::Witness;
use hangdog_model::{Difference, Frame};
use std::collections::HashSet;

const MOST_BRANCHES: usize = 3;
const MOST_VALUES: usize = 4;

pub struct Cause {
    pub branches: Vec<Frame>,
    pub is_at_branch: bool,
    pub values: Vec<Difference>,
    /// The way whose call only some ranks can reach, since it lies under a test of the rank.
    pub for_some_ranks: Option<usize>,
}

/// How much speaks for a branch, the most first.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Evidence {
    /// It tests the rank, or a count, a size or a flag that differs.
    Strong,
    /// It tests a float that differs, as most do.
    Weak,
    Unknown,
    /// What it tests is the same now. That of a test may have differed before.
    Against,
    /// It is a loop whose bounds are the same.
    RuledOut,
}

struct Comparison<'a> {
    code: &'a Code<'a>,
    variables: Vec<Variable<'a>>,
    /// The two ways are one rank's, at two times, so the rank cannot be what parts them.
    is_of_one_rank: bool,
}

impl Comparison<'_> {
    fn is_telling(&self, variable: &Variable) -> bool {
        variable.differs() && !variable.differs_by_nature(self.code)
    }

    fn tests_the_rank(&self, candidate: &Candidate) -> bool {
        let tests = Vec::from_iter(candidate.branch.tests.iter().map(String::as_str));
        let holds_it =
            |variable: &Variable| variable.is_among(&tests) && variable.depth() == 0 && variable.is_the_rank();
        !self.is_of_one_rank && (candidate.tests_the_rank() || self.variables.iter().any(holds_it))
    }

    fn evidence(&self, candidate: &Candidate) -> Evidence {
        let inputs = || self.variables.iter().filter(|variable| variable.is_among(&candidate.inputs));
        let tests = Vec::from_iter(candidate.branch.tests.iter().map(String::as_str));
        let is_known = |name: &&str| {
            inputs().any(|it| it.is_among(&[name]) && (it.is_size() || it.depth() == name.matches('.').count()))
        };
        let is_direct = |variable: &Variable| variable.is_among(&tests) && self.is_telling(variable);
        if self.tests_the_rank(candidate) || inputs().any(|it| is_direct(it) && it.is_discrete()) {
            Evidence::Strong
        } else if inputs().any(|it| is_direct(it) || self.is_telling(it) && it.is_discrete()) {
            Evidence::Weak
        } else if tests.is_empty() || !tests.iter().all(is_known) {
            Evidence::Unknown
        } else if candidate.branch.is_loop {
            Evidence::RuledOut
        } else {
            Evidence::Against
        }
    }

    /// What the branches test comes first, then what the calls are given, and then whatever else stands out.
    fn values(&self, shown: &[&Candidate], arguments: &[&str], is_at_branch: bool) -> Vec<Difference> {
        let tests = Vec::from_iter(shown.iter().flat_map(|it| &it.branch.tests).map(String::as_str));
        let inputs = Vec::from_iter(shown.iter().flat_map(|it| it.inputs.iter().copied()));
        let tier = |variable: &Variable| {
            let is_tested_rank = variable.is_the_rank() && variable.differs() && !self.is_of_one_rank;
            match self.is_telling(variable) {
                is_telling if variable.is_among(&tests) && (is_telling || is_tested_rank) => Some(0),
                false => None,
                true if !variable.is_discrete() => None,
                true if variable.is_among(&inputs) => Some(1),
                true if is_at_branch => None,
                true if variable.is_among(arguments) => Some(2),
                true => (variable.is_size() || variable.is_alike_within_sides()).then_some(3),
            }
        };
        let mut found = Vec::from_iter(self.variables.iter().filter_map(|variable| Some((tier(variable)?, variable))));
        found.sort_by_key(|&(tier, variable)| (tier, variable.depth()));
        let mut values: Vec<Difference> = Vec::new();
        for (_, variable) in found {
            // One size is often seen through several names.
            let difference = variable.in_words();
            let is_repeat = |known: &Difference| {
                known.sides == difference.sides && (known.name == difference.name || variable.depth() > 0)
            };
            if values.len() < MOST_VALUES && !values.iter().any(is_repeat) {
                values.push(difference);
            }
        }
        values
    }
}

/// `stacks` are those of the two calls, and `sides` the ranks whose values are compared.
pub fn find<'a>(
    code: &'a Code<'a>,
    stacks: [&[Frame]; 2],
    sides: [&[&'a Witness<'a>]; 2],
    is_of_one_rank: bool,
) -> Cause {
    let comparison = Comparison { code, variables: values::compare(sides), is_of_one_rank };
    let candidates = code.candidates(stacks);
    let may_differ = |it: &&Candidate| !is_of_one_rank || it.branch.is_loop || !it.tests_the_rank();
    let mut weighed = Vec::from_iter(candidates.iter().filter(may_differ).map(|it| (comparison.evidence(it), it)));
    weighed.retain(|&(evidence, _)| evidence != Evidence::RuledOut);
    weighed.sort_by_key(|&(evidence, _)| evidence);
    let mut places = HashSet::new();
    weighed.retain(|(_, it)| places.insert((it.frame.file_name(), it.branch.line)));
    let best = weighed.first().map(|&(evidence, _)| evidence);
    if best == Some(Evidence::Strong) {
        weighed.retain(|&(evidence, _)| evidence == Evidence::Strong);
    }
    let shown = Vec::from_iter(weighed.iter().map(|&(_, candidate)| candidate).take(MOST_BRANCHES));
    let is_at_branch = shown.len() == 1 && best <= Some(Evidence::Weak);
    let mut guarded =
        candidates.iter().filter(|it| !it.branch.is_loop && comparison.tests_the_rank(it)).map(|it| it.holds);
    let first = guarded.next().flatten();
    Cause {
        branches: shown.iter().map(|candidate| candidate.as_frame()).collect(),
        is_at_branch,
        values: comparison.values(&shown, &code.arguments(stacks), is_at_branch),
        for_some_ranks: first.filter(|_| guarded.all(|holds| holds == first)),
    }
}
