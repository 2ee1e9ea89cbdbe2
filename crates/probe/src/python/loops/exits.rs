//! The ways out of a loop, and what they depend on.

use super::Loop;
use crate::python::effects::*;
use crate::python::outline::{Statement, calls, names};
use hangdog_model::SHORT_TIMEOUT_SECONDS;
use std::collections::HashSet;

/// A limit on attempts up to this may be reached soon. A higher one is a way of giving up.
const FEW_ATTEMPTS: f64 = 1000.0;

impl<'a> Loop<'a> {
    /// Every expression on which leaving the loop depends.
    pub(super) fn exit_conditions(&self) -> Vec<&'a str> {
        let header = &self.outline.statements[self.header];
        let mut conditions = Vec::new();
        if header.keyword() == "while" && !["True", "1"].contains(&header.operand()) {
            conditions.push(header.operand());
        }
        let (mut found, mut others): (Vec<_>, Vec<_>) = self.statements().partition(|&(index, _)| self.leaves(index));
        loop {
            for (index, statement) in found {
                conditions.extend(statement.assignment().map(|(_, value, _)| value));
                conditions.extend(self.guards(index));
                conditions.extend((statement.keyword() == "assert").then(|| statement.operand()));
                conditions.extend(self.calls_a_way_out(statement).then_some(&*statement.text));
            }
            let inputs: HashSet<&str> = conditions.iter().flat_map(|text| names(text)).collect();
            let sets_input = |&mut (index, statement): &mut (usize, &Statement)| match statement.assignment() {
                Some((target, ..)) => names(target).any(|name| inputs.contains(name)),
                None => self.changes(index, statement, &inputs),
            };
            found = others.extract_if(.., sets_input).collect();
            if found.is_empty() {
                return conditions;
            }
        }
    }

    fn leaves(&self, index: usize) -> bool {
        let statement = &self.outline.statements[index];
        let gives_up_soon = || {
            let mut tests = self.guards(index);
            tests.extend((statement.keyword() == "assert").then(|| statement.operand()));
            self.is_met_soon(&tests.join(" "))
        };
        match escape(statement) {
            Some(Escape::Planned) => self.around.is_users || statement.keyword() != "raise",
            Some(Escape::GivingUp) => gives_up_soon(),
            None => ["break", "return"].contains(&statement.keyword()) || self.calls_a_way_out(statement),
        }
    }

    fn calls_a_way_out(&self, statement: &Statement) -> bool {
        let escapes = |index: usize| escape(&self.outline.statements[index]).is_some();
        self.around.is_users && self.outline.reach(self.outline.used_by(&statement.text)).any(escapes)
    }

    fn reads_clock(&self, test: &str) -> bool {
        let mut assignments = self.statements().filter_map(|(_, statement)| statement.assignment());
        moves_by_itself(self.outline, test)
            || assignments.any(|(target, value, _)| calls_any(value, MOVING) && names(test).any(|name| name == target))
    }

    /// A limit that cannot be read is taken to be near in the user's code, and far in a library's.
    fn is_met_soon(&self, test: &str) -> bool {
        let (arguments, reads_clock) = (self.around.arguments, self.reads_clock(test));
        if !self.around.is_users {
            return reads_clock
                && arguments("timeout").is_some_and(|seconds| (0.0..=SHORT_TIMEOUT_SECONDS).contains(&seconds));
        }
        let limit = largest_constant(self.outline, self.outline.function_of(self.header), test, arguments);
        limit <= if reads_clock { SHORT_TIMEOUT_SECONDS } else { FEW_ATTEMPTS }
    }

    /// Whether it will soon do something that it does not do on each lap or at intervals, which others may wait for.
    pub(super) fn has_milestone(&self) -> bool {
        let statements = &self.outline.statements;
        let assignments = || self.statements().filter_map(|(_, statement)| statement.assignment());
        let is_milestone = |(index, statement): (usize, &Statement)| {
            let (test, body) = (statement.operand(), self.outline.body(index));
            let is_tested = |target: &str| names(target).any(|name| names(test).any(|tested| tested == name));
            let counts = assignments().any(|(target, _, updates)| updates && is_tested(target));
            let mut resets = statements[body.clone()].iter().filter_map(Statement::assignment);
            let recurs = test.contains('%') || resets.any(|(target, value, _)| value != "True" && is_tested(target));
            let acts = body.clone().any(|at| calls_any(&statements[at].text, "open close release"))
                || !only_look(self.outline, body, false);
            acts && !recurs && (counts || self.reads_clock(test)) && self.is_met_soon(test)
        };
        self.statements().filter(|(_, statement)| ["if", "elif"].contains(&statement.keyword())).any(is_milestone)
    }

    /// What decides whether a statement runs: the tests around it, and anything before it that can skip it.
    fn guards(&self, index: usize) -> Vec<&'a str> {
        let statements = &self.outline.statements;
        let skips = (self.body.start..index).filter(|&earlier| statements[earlier].keyword() == "continue");
        let mut guards = Vec::new();
        for guarded in skips.chain([index]) {
            for around in self.outline.within(guarded).skip(1).take_while(|&around| around > self.header) {
                match statements[around].keyword() {
                    "if" | "while" => guards.push(statements[around].operand()),
                    "try" => guards.extend(
                        self.outline.body(around).take_while(|&at| at < guarded).map(|at| &*statements[at].text),
                    ),
                    "elif" | "else" | "except" => {
                        let opens = |&at: &usize| {
                            statements[at].parent == statements[around].parent
                                && ["if", "try"].contains(&statements[at].keyword())
                        };
                        let first = (self.body.start..around).rev().find(opens).unwrap_or(around);
                        guards.extend(statements[first..=around].iter().map(|statement| &*statement.text));
                    }
                    _ => {}
                }
            }
        }
        guards
    }

    /// Whether a statement carries one of `inputs` forward from lap to lap.
    pub(super) fn changes(&self, index: usize, statement: &Statement, inputs: &HashSet<&str>) -> bool {
        let is_input = |text| names(text).any(|name| inputs.contains(name));
        let Some((target, value, updates)) = statement.assignment() else {
            let object = statement.text.split('(').next().unwrap_or_default();
            let mutates =
                calls(&statement.text).next().is_some_and(|call| is_one_of(MUTATES, call) && call != "release");
            return index > self.header && (mutates || statement.keyword() == "del") && is_input(object);
        };
        let later_targets = self.outline.statements[index..self.body.end].iter().filter_map(Statement::assignment);
        let carried: HashSet<&str> = later_targets.flat_map(|(target, ..)| names(target)).collect();
        let takes = calls_any(value, "pop popleft read readline") && !has_just_opened(self.outline, index);
        let follows_own_state = || {
            self.guards(index).iter().any(|guard| {
                !guard.contains('(')
                    && names(guard).any(|name| carried.contains(name))
                    && names(guard).any(|name| names(target).any(|own| own == name))
            })
        };
        let fills = target.split_once('[').is_some_and(|(_, key)| self.varies(key));
        is_input(target)
            && (updates || takes || fills || follows_own_state() || names(value).any(|name| carried.contains(name)))
    }
}
