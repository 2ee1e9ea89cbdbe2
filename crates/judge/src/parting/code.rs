//! Which tests and loops in the user's code lead to one of two calls and not to the other.

use hangdog_model::{Branch, BranchForm, Frame, Outline};
use hangdog_runtimes::names_the_rank;

/// How many assignments back the names in a test are followed.
const DEEPEST: usize = 3;

/// The outlines that all the ranks' trails hold between them.
pub struct Code<'a>(pub Vec<&'a Outline>);

/// A branch that may have parted two ways.
pub struct Candidate<'a> {
    pub branch: &'a Branch,
    /// A frame of the function that it is in.
    pub frame: Frame,
    /// The way whose call lies under it, if only one does.
    pub holds: Option<usize>,
    /// The names that it tests, with those that they were worked out from.
    pub inputs: Vec<&'a str>,
}

impl Candidate<'_> {
    pub fn tests(&self) -> Vec<&str> {
        self.branch.tests.iter().map(String::as_str).collect()
    }

    pub fn tests_the_rank(&self) -> bool {
        self.branch.tests.iter().any(|name| names_the_rank(name))
    }

    pub fn as_frame(&self) -> Frame {
        Frame { line: Some(self.branch.line), source: Some(self.branch.source.clone()), ..self.frame.clone() }
    }
}

/// Two stacks from where they part: the frames of one function at two lines, and the frames inside those.
struct Paths<'a> {
    fork: Option<[&'a Frame; 2]>,
    inner: [Vec<&'a Frame>; 2],
}

fn line(frame: &Frame) -> u32 {
    frame.line.unwrap_or(0)
}

impl<'a> Paths<'a> {
    fn of(stacks: [&'a [Frame]; 2]) -> Paths<'a> {
        let mut inner = stacks.map(Vec::from_iter);
        while let [Some(&a), Some(&b)] = [inner[0].last(), inner[1].last()]
            && (a.file_name(), a.bare_name()) == (b.file_name(), b.bare_name())
        {
            inner.iter_mut().for_each(|frames| frames.truncate(frames.len() - 1));
            if a.line != b.line {
                return Paths { fork: Some([a, b]), inner };
            }
        }
        Paths { fork: None, inner }
    }
}

impl<'a> Code<'a> {
    /// That of the innermost function that holds the frame's line.
    fn outline(&self, frame: &Frame) -> Option<&'a Outline> {
        let holds = |it: &&&Outline| it.file == frame.file_name() && it.lines.contains(&line(frame));
        let is_module = |it: &&&Outline| *it.lines.start() == 0;
        let found = self.0.iter().filter(holds).filter(|it| is_module(it) == (frame.function == "<module>"));
        found.max_by_key(|it| it.lines.start()).copied()
    }

    pub fn is_counter(&self, frame: &Frame, name: &str) -> bool {
        self.outline(frame).is_some_and(|outline| outline.counters.iter().any(|counter| counter == name))
    }

    /// Whether two calls stand in different arms of one test, with neither passed over by an exit.
    pub fn are_alternatives(&self, a: &[Frame], b: &[Frame]) -> bool {
        let Some([a, b]) = Paths::of([a, b]).fork.filter(|[frame, _]| frame.user) else { return false };
        let parts_them = |branch: &Branch| {
            let arms = [a, b].map(|frame| branch.arm_of(line(frame)));
            branch.form == BranchForm::Choice && (arms == [Some(0), Some(1)] || arms == [Some(1), Some(0)])
        };
        self.outline(a).is_some_and(|it| it.branches.iter().any(parts_them))
    }

    /// These names, and those that the function has worked them out from.
    fn sources(outline: &'a Outline, names: &'a [String], depth: usize) -> Vec<&'a str> {
        let mut all = Vec::from_iter(names.iter().map(String::as_str));
        for _ in 0..depth {
            let sets_one = |sets: &[String]| sets.iter().any(|set| all.iter().any(|name| are_related(set, name)));
            let found = outline.statements.iter().filter(|it| sets_one(&it.sets)).flat_map(|it| &it.uses);
            let new = Vec::from_iter(found.map(String::as_str).filter(|name| !all.contains(name)));
            all.extend(new);
        }
        all
    }

    fn candidate(outline: &'a Outline, branch: &'a Branch, frame: &Frame, holds: Option<usize>) -> Candidate<'a> {
        Candidate { branch, frame: frame.clone(), holds, inputs: Code::sources(outline, &branch.tests, 1) }
    }

    /// The names that the statements of two stacks use, from where those part or else in their innermost frames.
    pub fn arguments(&self, stacks: [&[Frame]; 2]) -> Vec<&'a str> {
        let Paths { fork, inner } = Paths::of(stacks);
        let innermost = stacks.into_iter().filter_map(<[Frame]>::first);
        let frames = fork.into_iter().flatten().chain(inner.concat()).chain(innermost);
        frames.flat_map(|frame| self.arguments_at(frame)).collect()
    }

    fn arguments_at(&self, frame: &Frame) -> Vec<&'a str> {
        let Some(outline) = self.outline(frame) else { return Vec::new() };
        let statements = outline.statements.iter().filter(|it| it.lines.contains(&line(frame)));
        statements.flat_map(|statement| Code::sources(outline, &statement.uses, DEEPEST)).collect()
    }

    /// The branches that decide what one statement is given, for two calls that are made by the same.
    fn behind_arguments(&self, frame: &Frame) -> Vec<Candidate<'a>> {
        let (Some(outline), arguments) = (self.outline(frame), self.arguments_at(frame)) else { return Vec::new() };
        let setters = outline.statements.iter().filter(|it| it.sets.iter().any(|name| arguments.contains(&&**name)));
        let lines = Vec::from_iter(setters.map(|setter| *setter.lines.start()));
        let decides = |branch: &&Branch| {
            let own = branch.arm_of(line(frame));
            let is_in_statement = branch.arms.first().is_some_and(|arm| arm.contains(&branch.line)) && own == Some(0);
            !branch.is_loop()
                && (is_in_statement || lines.iter().any(|&line| branch.arm_of(line) == Some(0) && own != Some(0)))
        };
        outline.branches.iter().filter(decides).map(|branch| Code::candidate(outline, branch, frame, None)).collect()
    }

    /// The branches that lead to one of two stacks and not to the other, from where those part inwards.
    pub fn candidates(&self, stacks: [&[Frame]; 2]) -> Vec<Candidate<'a>> {
        let (Paths { fork, inner }, mut found) = (Paths::of(stacks), Vec::new());
        if let Some(([a, b], outline)) = fork.and_then(|frames| Some((frames, self.outline(frames[0])?))) {
            for branch in &outline.branches {
                let holds = match [a, b].map(|frame| branch.arm_of(line(frame))) {
                    [first, second] if first == second => continue,
                    [Some(0), Some(1)] | [Some(1), Some(0)] => None,
                    [first, second] => Some(usize::from(first.is_none() || second.is_some() && second < first)),
                };
                found.push(Code::candidate(outline, branch, a, holds));
            }
        }
        for (side, frames) in inner.iter().enumerate() {
            for (frame, outline) in frames.iter().rev().filter_map(|&frame| Some((frame, self.outline(frame)?))) {
                let guards = outline.branches.iter().filter(|branch| branch.arm_of(line(frame)).is_some());
                found.extend(guards.map(|branch| Code::candidate(outline, branch, frame, Some(side))));
            }
        }
        if fork.is_none() && inner.iter().all(Vec::is_empty) {
            found.extend(stacks[0].iter().take(2).flat_map(|frame| self.behind_arguments(frame)));
        }
        // These go the same way on every rank.
        let is_fixed = |branch: &Branch| branch.tests == ["__name__"] || branch.is_loop() && branch.tests.is_empty();
        found.retain(|candidate| !is_fixed(candidate.branch));
        found
    }
}

/// Whether one path is the other, or leads through it, as `self.loader.dataset` does through `self.loader`.
pub fn are_related(a: &str, b: &str) -> bool {
    let leads_through = |long: &str, short: &str| {
        long.strip_prefix(short).is_some_and(|rest| rest.is_empty() || short != "self" && rest.starts_with(['.', '[']))
    };
    leads_through(a, b) || leads_through(b, a)
}
