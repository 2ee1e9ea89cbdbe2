//! What a loop does that other threads may be waiting for.

use super::{Loop, is_open_ended};
use crate::python::effects::*;
use crate::python::flow::Origins;
use crate::python::outline::{Statement, first_argument, names};
use std::collections::HashSet;
use std::ops::Range;

/// All that an outline keeps of one.
const STRING: &str = "\"\"";

fn is_test(statement: &Statement) -> bool {
    ["while", "if", "elif"].contains(&statement.keyword()) || statement.text.contains("wait")
}

fn written_path(statement: &Statement) -> Option<&str> {
    let text = &statement.text;
    let before_method = [".write_text(", ".write_bytes(", ".touch("].iter().find_map(|call| text.split_once(call));
    before_method.map(|(path, _)| path).or_else(|| first_argument(text, "open")).filter(|_| writes_a_file(statement))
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

    /// The same, where the two sides know the thing by different names, or it is changed by a call that is not known.
    fn changes_an_origin_of_a_test(&self, own: Range<usize>) -> bool {
        let (outline, own) = (self.outline, HashSet::<usize>::from_iter(self.outline.reach(own)));
        let (mut objects, mut affected) = (Vec::new(), HashSet::new());
        for &index in &own {
            let (statement, changed) = (&outline.statements[index], self.changed_by(index));
            affected.extend(names(changed));
            // Giving a name a new value leaves its old one alone, but changes the object that the name is in.
            objects.push(match statement.assignment() {
                Some(_) => changed.rfind(['.', '[']).map_or("", |end| &changed[..end]),
                None => changed.split('[').next().unwrap_or_default(),
            });
            objects.extend(may_change(outline, statement));
            affected.extend(written_path(statement));
        }
        affected.extend(Origins::of(outline, objects).variables);
        let is_repeated = |at: usize| outline.within_function(at).any(|it| is_open_ended(&outline.statements[it]));
        let awaits = |&(at, s): &(usize, &Statement)| is_test(s) && (is_repeated(at) || s.text.contains("wait"));
        let tests = outline.statements.iter().enumerate().filter(|(at, _)| !own.contains(at)).filter(awaits);
        let tests = Vec::from_iter(tests.map(|(_, test)| &*test.text));
        // One string cannot be told from another.
        let reads_some_file = tests.iter().any(|test| first_argument(test, "open") == Some(STRING));
        affected.contains(STRING) && reads_some_file
            || !affected.is_empty() && !Origins::of(outline, tests).variables.is_disjoint(&affected)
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
        let path = written_path(statement);
        let is_new = |path| self.varies(path) && (is_watched(MEASURES_FILES) || is_watched("exists isfile is_file"));
        self.around.is_users && writes_a_file(statement) && (path.is_some_and(is_new) || is_watched("getsize st_size"))
    }
}
