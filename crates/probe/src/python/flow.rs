//! Where a Python expression's value comes from. One object goes by many names: as a parameter, an attribute, a local.

use super::effects::is_one_of;
use super::outline::{Outline, Statement, calls, names};
use std::collections::HashSet;

/// Special methods that a test does not call.
const NOT_ASKED: &str = "__init__ __new__ __post_init__ __del__ __enter__ __exit__ __repr__ __setitem__ __setattr__";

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
            let decides = |s: &&Statement| is_one_of("return if elif", s.keyword()) || s.text.contains("lambda");
            pending.extend(used.filter(decides).map(|statement| &*statement.text));
        }
        found
    }

    /// The statements that may run with no call in sight: those of the generators among the origins, of their classes'
    /// special methods, and of the properties that `getattr` may name. `own_class` is among those classes.
    pub fn hidden_calls(&self, outline: &'a Outline, own_class: Option<usize>) -> Vec<usize> {
        let statements = &outline.statements;
        let classes_named = |name: &'a str| {
            let found = outline.mentions(name).filter(move |(_, s)| s.keyword() == "class" && defined(s) == Some(name));
            found.map(|(index, _)| index)
        };
        let named = self.called.union(&self.variables).flat_map(|name| classes_named(name));
        let (mut pending, mut classes) = (Vec::from_iter(named.chain(own_class)), HashSet::new());
        while let Some(class) = pending.pop() {
            if classes.insert(class) {
                pending.extend(names(statements[class].operand()).flat_map(classes_named));
            }
        }
        let is_hidden = |name: &str| match name.starts_with("__") && name.ends_with("__") {
            true => !is_one_of(NOT_ASKED, name),
            false => self.called.contains("getattr") && outline.is_property(name),
        };
        let members = classes.into_iter().flat_map(|class| outline.body(class));
        let methods = members.filter(|&at| defined(&statements[at]).is_some_and(is_hidden));
        let functions = self.called.iter().flat_map(|name| outline.definitions(name));
        let generators = functions.filter(|body| body.clone().any(|at| statements[at].keyword() == "yield"));
        methods.map(|def| outline.body(def)).chain(generators).flatten().collect()
    }
}
