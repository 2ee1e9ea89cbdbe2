//! What made two ways part: the branch, as far as the evidence shows one, and the values that differ.

use super::code::{Candidate, Code};
use super::values::{self, Variable};
use super::witness::Witness;
use hangdog_model::{BranchForm, Difference, Frame};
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

    /// The variables of a branch's own function that these names lead to.
    fn inputs<'b>(&'b self, candidate: &'b Candidate, names: &'b [&str]) -> impl Iterator<Item = &'b Variable<'b>> {
        self.variables.iter().filter(move |variable| variable.is_in(&candidate.frame) && variable.is_read_by(names))
    }

    fn tests_the_rank(&self, candidate: &Candidate) -> bool {
        // A switch that is set from the rank, such as a logger that only one has, stands for it.
        let is_from_the_rank = candidate.inputs.iter().any(|name| hangdog_runtimes::names_the_rank(name));
        let holds_it =
            |it: &Variable| it.depth() == 0 && it.is_the_rank() || is_from_the_rank && it.is_a_switch() && it.differs();
        !self.is_of_one_rank && (candidate.tests_the_rank() || self.inputs(candidate, &candidate.tests()).any(holds_it))
    }

    fn evidence(&self, candidate: &Candidate) -> Evidence {
        let tests = candidate.tests();
        let differing = |names| self.inputs(candidate, names).filter(|variable| self.is_telling(variable));
        if self.tests_the_rank(candidate) || differing(&tests).any(Variable::is_discrete) {
            Evidence::Strong
        } else if candidate.branch.form == BranchForm::Skip {
            Evidence::Unknown
        } else if differing(&tests).next().is_some() || differing(&candidate.inputs).any(Variable::is_discrete) {
            Evidence::Weak
        } else if tests.is_empty() || tests.iter().any(|&name| self.inputs(candidate, &[name]).next().is_none()) {
            Evidence::Unknown
        } else if candidate.branch.is_loop() && !self.inputs(candidate, &tests).any(Variable::differs) {
            Evidence::RuledOut
        } else {
            Evidence::Against
        }
    }

    /// What the branches test comes first, then what the calls are given, and then whatever else stands out.
    fn values(&self, shown: &[&Candidate], arguments: &[&str], is_at_branch: bool) -> Vec<Difference> {
        let tests = Vec::from_iter(shown.iter().flat_map(|it| &it.branch.tests).map(String::as_str));
        let may_be_stale = shown.iter().any(|it| it.branch.form == BranchForm::Skip);
        let inputs = Vec::from_iter(shown.iter().flat_map(|it| it.inputs.iter().copied()));
        let tier = |variable: &Variable| {
            let is_tested_rank = variable.is_the_rank() && variable.differs() && !self.is_of_one_rank;
            match self.is_telling(variable) {
                true if may_be_stale && !variable.is_discrete() => None,
                is_telling if variable.is_read_by(&tests) && (is_telling || is_tested_rank) => Some(0),
                false => None,
                true if !variable.is_discrete() => None,
                true if variable.is_read_by(&inputs) => Some(1),
                true if is_at_branch => None,
                true if variable.is_read_by(arguments) => Some(2),
                true => (variable.is_size() || variable.depth() == 0 && variable.is_alike_within_sides()).then_some(3),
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
///
/// The framework's own code is looked into only where the user's is at the same lines, as under a trainer's one call.
pub fn find<'a>(
    code: &'a Code<'a>,
    stacks: [&[Frame]; 2],
    sides: [&[&'a Witness<'a>]; 2],
    is_of_one_rank: bool,
) -> Cause {
    let own = stacks.map(|stack| &stack[stack.iter().position(|frame| frame.user).unwrap_or(stack.len())..]);
    let look = |stacks, is_own: bool| {
        let variables = values::compare(sides).into_iter().filter(|variable| variable.is_users() || !is_own).collect();
        weigh(&Comparison { code, variables, is_of_one_rank }, stacks)
    };
    let cause = look(own, true);
    let places = |stack: &[Frame]| Vec::from_iter(stack.iter().map(Frame::place));
    if cause.branches.is_empty() && places(own[0]) == places(own[1]) && places(stacks[0]) != places(stacks[1]) {
        // A framework tests the rank at every turn, and rightly.
        return Cause { for_some_ranks: None, ..look(stacks, false) };
    }
    cause
}

fn weigh(comparison: &Comparison, stacks: [&[Frame]; 2]) -> Cause {
    let Comparison { code, is_of_one_rank, .. } = *comparison;
    let candidates = code.candidates(stacks);
    let may_differ = |it: &&Candidate| !is_of_one_rank || it.branch.is_loop() || !it.tests_the_rank();
    let mut weighed = Vec::from_iter(candidates.iter().filter(may_differ).map(|it| (comparison.evidence(it), it)));
    weighed.retain(|&(evidence, _)| evidence != Evidence::RuledOut);
    // A framework has too many branches for a guess among them to help.
    weighed.retain(|&(evidence, it)| it.frame.user || evidence == Evidence::Strong && !comparison.tests_the_rank(it));
    weighed.sort_by_key(|&(evidence, candidate)| (evidence, candidate.branch.form));
    let mut places = HashSet::new();
    weighed.retain(|(_, it)| places.insert((it.frame.file_name(), it.branch.line)));
    let best = weighed.first().map(|&(evidence, _)| evidence);
    if best == Some(Evidence::Strong) {
        weighed.retain(|&(evidence, _)| evidence == Evidence::Strong);
    }
    let shown = Vec::from_iter(weighed.iter().map(|&(_, candidate)| candidate).take(MOST_BRANCHES));
    let is_at_branch = shown.len() == 1 && best <= Some(Evidence::Weak);
    let mut guarded =
        candidates.iter().filter(|it| !it.branch.is_loop() && comparison.tests_the_rank(it)).map(|it| it.holds);
    let first = guarded.next().flatten();
    Cause {
        branches: shown.iter().map(|candidate| candidate.as_frame()).collect(),
        is_at_branch,
        values: comparison.values(&shown, &code.arguments(stacks), is_at_branch),
        for_some_ranks: first.filter(|_| guarded.all(|holds| holds == first)),
    }
}
