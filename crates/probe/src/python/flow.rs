//! Where a Python expression's value comes from. One object goes by many names: as a parameter, an attribute, a local.

use super::outline::{Outline, Statement, calls, names};
use std::collections::HashSet;

/// Special methods that a test does not call.
const NOT_ASKED: [&str; 9] = [
    "__init__",
    "__new__",
    "__post_init__",
    "__del__",
    "__enter__",
    "__exit__",
    "__repr__",
    "__setitem__",
    "__setattr__",
];

/// The name that a `def` or a `class` gives.
fn defined(statement: &Statement) -> Option<&str> {
    names(statement.operand()).next().filter(|_| ["def", "class"].contains(&statement.keyword()))
}

/// What may be passed to the function of the `def` at `index`, be that in a call or as a thread's `args`.
fn arguments_to(outline: &Outline, index: usize) -> impl Iterator<Item = &str> {
    let def = &outline.statements[index];
    let called = match defined(def) {
        Some("__init__") => def.parent.and_then(|class| defined(&outline.statements[class])),
        name => name,
    };
    let uses = called.into_iter().flat_map(|name| outline.mentions(name)).filter(|(_, s)| defined(s).is_none());
    uses.filter_map(|(_, statement)| Some(statement.text.split_once('(')?.1))
}

/// The expressions that `name` may be given.
fn values_of<'a>(outline: &'a Outline, name: &str) -> Vec<&'a str> {
    let is_in = |text| names(text).any(|own| own == name);
    let mut values = Vec::new();
    for (index, statement) in outline.mentions(name) {
        let bound = match statement.keyword() {
            "for" => statement.operand().split_once(" in "),
            "with" => statement.operand().rsplit_once(" as ").map(|(value, target)| (target, value)),
            "def" if defined(statement) != Some(name) => {
                values.extend(arguments_to(outline, index));
                None
            }
            _ => statement.assignment().filter(|(target, ..)| !target.contains('[')).map(|(to, value, _)| (to, value)),
        };
        values.extend(bound.filter(|(target, _)| is_in(target)).map(|(_, value)| value));
    }
    values
}

/// As opposed to a module, or the keyword of an argument.
fn is_variable(outline: &Outline, text: &str, name: &str) -> bool {
    let is_module = outline.mentions(name).next().is_some_and(|(_, first)| first.keyword() == "import");
    let mut rests = text.match_indices(name).map(|(at, _)| &text[at + name.len()..]);
    !is_module && rests.any(|rest| !rest.starts_with('=') || rest.starts_with("=="))
}

#[derive(Default)]
pub struct Origins<'a> {
    pub variables: HashSet<&'a str>,
    called: HashSet<&'a str>,
}

impl<'a> Origins<'a> {
    /// Follows `texts` back through assignments, parameters and what functions return, going by names alone.
    pub fn of(outline: &'a Outline, texts: impl IntoIterator<Item = &'a str>) -> Origins<'a> {
        let (mut pending, mut found, mut returns) = (Vec::from_iter(texts), Origins::default(), HashSet::new());
        while let Some(text) = pending.pop() {
            let called: HashSet<&str> = calls(text).collect();
            let variables = names(text).filter(|name| !called.contains(name) && is_variable(outline, text, name));
            for name in variables.filter(|name| found.variables.insert(name)) {
                pending.extend(values_of(outline, name));
            }
            found.called.extend(called);
            let used = outline.used_by(text).filter(|&at| returns.insert(at)).map(|at| &outline.statements[at]);
            pending.extend(used.filter(|s| s.keyword() == "return" || s.text.contains("lambda")).map(|s| &*s.text));
        }
        found
    }

    /// The statements that may run with no call in sight: those of the special methods of the classes among the
    /// origins, and of the properties that `getattr` may name.
    pub fn hidden_calls(&self, outline: &'a Outline) -> Vec<usize> {
        let classes = self.called.iter().flat_map(|&name| {
            outline.mentions(name).filter(move |(_, s)| s.keyword() == "class" && defined(s) == Some(name))
        });
        let is_hidden = |name: &str| match name.starts_with("__") && name.ends_with("__") {
            true => !NOT_ASKED.contains(&name),
            false => self.called.contains("getattr") && outline.is_property(name),
        };
        let members = classes.flat_map(|(class, _)| outline.body(class));
        let methods = members.filter(|&at| defined(&outline.statements[at]).is_some_and(is_hidden));
        methods.flat_map(|def| outline.body(def)).collect()
    }
}
