//! What a loop does that other threads may be waiting for.

use super::Loop;
use crate::python::effects::*;
use crate::python::flow::Origins;
use crate::python::outline::{Statement, first_argument, names};
use std::collections::HashSet;
use std::ops::Range;

fn is_test(statement: &Statement) -> bool {
    ["while", "if", "elif"].contains(&statement.keyword()) || statement.text.contains("wait")
}

impl Loop<'_> {
    /// Whether it hands anything to another thread, or changes something that a test elsewhere reads.
    pub(super) fn feeds_others(&self) -> bool {
        let feeds =
            |index| self.signals(index) || self.changes_what_is_tested(index) || self.fills_what_is_watched(index);
        let own = self.header..self.body.end;
        if self.around.is_users {
            return self.outline.reach(own.clone()).any(feeds) || self.changes_an_origin_of_a_test(own);
        }
        // Going by names alone, the calls of a library's housekeeping would soon reach all of it.
        own.clone().chain(own.flat_map(|index| self.outline.used_by(&self.outline.statements[index].text))).any(feeds)
    }

    fn signals(&self, index: usize) -> bool {
        let statement = &self.outline.statements[index];
        let text = &statement.text;
        let acquires = || self.statements().any(|(_, statement)| calls_any(&statement.text, "acquire"));
        text.contains(".release(") && !acquires()
            || [".set()", "os.write(", ".stdin.write(", ".stdin.close(", ".stdin)", ".stdin,"]
                .iter()
                .any(|part| text.contains(part))
            || statement.keyword() == "yield"
            || calls_any(text, HANDS_OVER)
    }

    /// What the loop's own statements do to its own tests is a matter of its exits.
    fn is_tested(&self, name: &str, by_own_tests_too: bool) -> bool {
        self.outline.mentions(name).any(|(at, statement)| is_test(statement) && (by_own_tests_too || !self.holds(at)))
    }

    fn changes_what_is_tested(&self, index: usize) -> bool {
        names(self.changed_by(index)).any(|name| self.is_tested(name, self.around.is_users && !self.holds(index)))
    }

    /// The same, where the two sides know the thing by different names.
    fn changes_an_origin_of_a_test(&self, own: Range<usize>) -> bool {
        let (outline, own) = (self.outline, HashSet::<usize>::from_iter(self.outline.reach(own)));
        let changed =
            Vec::from_iter(own.iter().map(|&index| (index, self.changed_by(index))).filter(|it| !it.1.is_empty()));
        if changed.is_empty() {
            return false;
        }
        // Giving a name a new value leaves its old one alone, but changes the object that the name is in.
        let objects = changed.iter().map(|&(index, text)| match outline.statements[index].assignment() {
            Some(_) => text.rfind(['.', '[']).map_or("", |end| &text[..end]),
            None => text.split('[').next().unwrap_or_default(),
        });
        let mut affected = Origins::of(outline, objects).variables;
        affected.extend(changed.iter().flat_map(|(_, text)| names(text)));
        let tests = outline.statements.iter().enumerate().filter(|(at, s)| is_test(s) && !own.contains(at));
        !Origins::of(outline, tests.map(|(_, test)| &*test.text)).variables.is_disjoint(&affected)
    }

    /// What a statement changes that may outlive it, or nothing.
    fn changed_by(&self, index: usize) -> &str {
        let statement = &self.outline.statements[index];
        let is_declared =
            |name| self.outline.mentions(name).any(|(_, s)| ["global", "nonlocal"].contains(&s.keyword()));
        match statement.assignment() {
            Some((target, ..)) if target.contains(['.', '[']) || names(target).any(is_declared) => target,
            _ if statement.keyword() == "del" => statement.operand(),
            _ if calls_any(&statement.text, MUTATES) => {
                let call = statement.text.split('(').next().unwrap_or_default();
                call.rsplit_once('.').map_or("", |(object, _)| object)
            }
            _ => "",
        }
    }

    /// A file that is written again and again shows only that the job is alive. Ever new ones may be its work.
    fn fills_what_is_watched(&self, index: usize) -> bool {
        let statement = &self.outline.statements[index];
        let is_watched = |calls: &str| calls.split(' ').any(|call| self.is_tested(call, false));
        let before_method =
            [".write_text(", ".write_bytes(", ".touch("].iter().find_map(|call| statement.text.split_once(call));
        let path = before_method.map(|(path, _)| path).or_else(|| first_argument(&statement.text, "open"));
        let is_new = |path| self.varies(path) && (is_watched(MEASURES_FILES) || is_watched("exists isfile is_file"));
        self.around.is_users && writes_a_file(statement) && (path.is_some_and(is_new) || is_watched("getsize st_size"))
    }
}
