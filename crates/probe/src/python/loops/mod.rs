//! Reads a Python loop to see whether it can end by itself.
//!
//! From outside, a loop that polls a flag and one that paces its work look the same. Their source does not.

mod exits;
mod others;
#[cfg(test)]
mod tests;

use super::effects::*;
use super::flow::Origins;
use super::outline::{Outline, Statement, calls, names};
use hangdog_model::LoopShape;
use std::collections::HashSet;
use std::ops::Range;

/// A longer loop does more than wait.
const MOST_STATEMENTS: usize = 200;

/// What the stack says of a loop.
pub struct Circumstances<'a> {
    /// The thread is waiting for something to arrive.
    pub is_receiving: bool,
    /// Whatever lies between the loop and that wait only looks.
    pub is_direct: bool,
    pub is_users: bool,
    /// So do the functions that the loop's function was called with.
    pub trusts_callbacks: bool,
    /// The numbers that it was called with.
    pub arguments: &'a dyn Fn(&str) -> Option<f64>,
}

fn is_open_ended(statement: &Statement) -> bool {
    statement.keyword() == "while" || statement.keyword() == "for" && calls_any(&statement.text, "count cycle")
}

/// The loop that governs a statement: the innermost `while` around it in its function, else the innermost `for`.
/// A `for` that sleeps and decides nothing is paced work wherever it stands.
pub fn around(outline: &Outline, index: usize) -> Option<usize> {
    let statements = &outline.statements;
    let decides = |at: usize| ["if", "try", "break", "return"].contains(&statements[at].keyword());
    let is_for = |at: usize| statements[at].keyword() == "for";
    let paces = |at: usize| is_for(at) && calls_any(&statements[index].text, "sleep") && !outline.body(at).any(decides);
    let mut enclosing = outline.within_function(index);
    let governing = enclosing.find(|&at| is_open_ended(&statements[at]) || paces(at));
    governing.or_else(|| outline.within_function(index).find(|&at| is_for(at)))
}

pub struct Loop<'a> {
    outline: &'a Outline,
    header: usize,
    body: Range<usize>,
    around: Circumstances<'a>,
    /// Nothing for a loop that is at work whatever they are.
    exits: Option<Vec<&'a str>>,
}

impl<'a> Loop<'a> {
    pub fn new(outline: &'a Outline, header: usize, around: Circumstances<'a>) -> Loop<'a> {
        let found = Loop { outline, header, body: outline.body(header), around, exits: None };
        let may_wait = is_open_ended(&outline.statements[header]) && found.body.len() <= MOST_STATEMENTS;
        Loop { exits: may_wait.then(|| found.exit_conditions()), ..found }
    }

    fn statements(&self) -> impl Iterator<Item = (usize, &'a Statement)> + use<'a> {
        let outline = self.outline;
        (self.header..self.body.end).map(move |index| (index, &outline.statements[index]))
    }

    fn holds(&self, index: usize) -> bool {
        (self.header..self.body.end).contains(&index)
    }

    pub fn holds_line(&self, line: u32) -> bool {
        self.outline.at(line).is_some_and(|index| self.holds(index))
    }

    pub fn assigns(&self, name: &str) -> bool {
        let mut own = self.outline.mentions(name).filter(|&(index, _)| self.holds(index));
        own.any(|(_, statement)| match statement.assignment() {
            Some((target, ..)) => names(target).any(|assigned| assigned == name),
            None => ["for", "with", "except"].contains(&statement.keyword()),
        })
    }

    pub fn ends_by(&self, name: &str) -> bool {
        self.exits.iter().flatten().any(|text| names(text).any(|input| input == name))
    }

    /// Whether an expression may be another on each lap.
    fn varies(&self, text: &str) -> bool {
        let is_set = |name| {
            let targets = self.statements().filter_map(|(_, statement)| statement.assignment());
            targets
                .filter_map(|(target, ..)| target.split('[').next())
                .any(|target| names(target).any(|own| own == name))
        };
        moves_by_itself(self.outline, text) || names(text).any(is_set)
    }

    pub fn shape(&self) -> LoopShape {
        let Some(exits) = &self.exits else { return LoopShape::Advancing };
        let (outline, around, header) = (self.outline, &self.around, &self.outline.statements[self.header]);
        let is_librarys_retry = around.is_receiving && !around.is_users && self.retries_unconditionally();
        if is_librarys_retry && !moves_by_itself(outline, header.operand()) {
            return LoopShape::Retry;
        }
        let inputs: HashSet<&str> = exits.iter().flat_map(|text| names(text)).collect();
        let changed: Vec<usize> =
            self.statements().filter(|&(at, s)| self.changes(at, s, &inputs)).map(|(at, _)| at).collect();
        let idle_lap = self.idle_lap();
        let is_counted =
            header.keyword() == "for" && names(&header.text).next().is_some_and(|name| inputs.contains(name));
        let grows_what_it_measures = self.statements().any(|(_, statement)| writes_a_file(statement))
            && exits.iter().any(|text| calls_any(text, MEASURES_FILES) || calls_any(text, "read read_text read_bytes"));
        if is_counted
            || grows_what_it_measures
            || exits.iter().any(|text| moves_by_itself(outline, text))
            || around.is_users && self.asks_a_changing_object(exits)
            || changed.iter().any(|index| idle_lap.contains(index))
        {
            return LoopShape::Advancing;
        }
        let does_nothing =
            |&index: &usize| receives(&outline.statements[index]) || only_look(outline, index..index + 1, false);
        if around.is_receiving {
            let retries = !idle_lap.iter().any(|&index| self.ends_on_timeout(index))
                && (!around.is_users || idle_lap.iter().all(does_nothing));
            return if retries { LoopShape::Retry } else { LoopShape::Advancing };
        } else if !around.is_direct || self.feeds_others() || around.is_users && self.has_milestone() {
            return LoopShape::Advancing;
        } else if self.statements().any(|(_, statement)| names(&statement.text).any(|name| is_one_of(SUPERVISES, name)))
            && idle_lap.iter().all(does_nothing)
            && !self.statements().any(|(_, statement)| calls_any(&statement.text, "Popen Process start run"))
        {
            return LoopShape::Poll;
        } else if !changed.is_empty() || self.statements().any(|(_, statement)| takes_item(statement)) {
            return LoopShape::Advancing;
        }
        let has_stop_flag = exits.iter().all(|text| STOP_WORDS.iter().any(|word| text.to_lowercase().contains(word)));
        let lap = self.header + usize::from(header.keyword() == "for")..self.body.end;
        match only_look(outline, lap.clone(), around.trusts_callbacks) {
            true if exits.is_empty() => LoopShape::Endless,
            true if has_stop_flag => LoopShape::Idle,
            true => LoopShape::Poll,
            false if around.is_users && outline.reach(lap).any(|index| calls_back(outline, index)) => {
                LoopShape::Advancing
            }
            false if has_stop_flag || exits.iter().all(|text| self.is_others_event(text)) => LoopShape::Chore,
            false => LoopShape::Advancing,
        }
    }

    /// As `while cooling:` does, if that object's `__bool__` reads the clock or counts.
    fn asks_a_changing_object(&self, exits: &[&'a str]) -> bool {
        let asks_itself = exits.iter().any(|text| text.matches("self").count() > text.matches("self.").count());
        let is_class = |&at: &usize| self.outline.statements[at].keyword() == "class";
        let own_class = self.outline.within(self.header).find(is_class).filter(|_| asks_itself);
        let hidden = Origins::of(self.outline, exits.iter().copied()).hidden_calls(self.outline, own_class);
        self.outline.reach(hidden).any(|index| {
            let statement = &self.outline.statements[index];
            calls_any(&statement.text, MOVING)
                || calls_any(&statement.text, MUTATES)
                || statement.keyword() == "yield"
                || statement.assignment().is_some_and(|(target, ..)| target.contains(['.', '[']))
        })
    }

    /// Whether the loop begins with a `try` whose only answer to an error is to go round again.
    fn retries_unconditionally(&self) -> bool {
        let keywords = self.idle_lap().into_iter().map(|index| self.outline.statements[index].keyword());
        keywords.eq(["try", "except", "while"])
            && self.statements().any(|(_, statement)| statement.keyword() == "continue")
    }

    /// Whether a statement of the idle lap leaves the loop, or lets the error of a timeout do so.
    fn ends_on_timeout(&self, index: usize) -> bool {
        let statements = &self.outline.statements;
        let is_suppressed = self.outline.within(index).any(|around| calls_any(&statements[around].text, "suppress"));
        let leaves = ["break", "return", "raise"].contains(&statements[index].keyword());
        !is_suppressed
            && (leaves || calls_any(&statements[index].text, "result accept") || takes_item(&statements[index]))
    }

    /// An event that the loop only ever looks at can be set by nobody but another thread.
    fn is_others_event(&self, text: &str) -> bool {
        let only_asks = calls(text).next().is_some() && calls(text).all(|call| ["wait", "is_set"].contains(&call));
        let mentions = self.statements().filter(|(_, s)| names(&s.text).any(|name| names(text).next() == Some(name)));
        only_asks && mentions.count() == 1
    }

    /// The statements of a lap on which nothing has arrived: not those after a `continue`, nor those that a `try`
    /// guards, or any test other than one for an empty result.
    fn idle_lap(&self) -> Vec<usize> {
        let statements = &self.outline.statements;
        let received = self.statements().filter(|(_, s)| receives(s)).filter_map(|(_, s)| s.assignment());
        let results: HashSet<&str> = received.flat_map(|(target, ..)| names(target)).collect();
        let is_skipped = |around: usize| {
            let test = statements[around].operand();
            let is_about_result = receives(&statements[around]) || names(test).any(|name| results.contains(name));
            let says_none = [" is None", " is False", "== None", "== False", "== 0", "== []", "< 1"];
            let is_negative =
                is_about_result && (test.starts_with("not ") || says_none.iter().any(|end| test.ends_with(end)));
            statements[around].keyword() == "try"
                || ["if", "elif"].contains(&statements[around].keyword()) && !is_negative
        };
        let runs = |&index: &usize| {
            !self.outline.within(index).skip(1).take_while(|&around| around > self.header).any(is_skipped)
        };
        let lap = self.body.clone().filter(runs).take_while(|&index| statements[index].keyword() != "continue");
        lap.chain([self.header].into_iter().filter(|_| statements[self.header].keyword() == "while")).collect()
    }
}
