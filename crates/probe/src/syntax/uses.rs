//! The names that some code uses. All count, except the few forms of `idle.rs`, which only tell of the wait.

use super::give_up::GiveUps;
use super::idle::{self, Counters};
use super::{callee, catches, dotted, each_statement};
use ruff_python_ast::visitor::{Visitor, walk_expr, walk_stmt};
use ruff_python_ast::{Expr, ExprCall, Stmt};
use std::collections::{BTreeSet, HashSet};
use std::rc::Rc;

/// A variable, and the attributes that are taken from it in turn.
pub type Path = Vec<Rc<str>>;

#[derive(Default)]
pub struct Uses {
    pub paths: BTreeSet<Path>,
    /// The attributes that are taken from anything but a path, such as the result of a call.
    pub attributes: BTreeSet<Rc<str>>,
    /// The attributes, and the variables of other scopes, that are assigned.
    pub stored: BTreeSet<Rc<str>>,
    /// It imports, and so can use what no variable holds yet.
    pub imports: bool,
    /// The variables that change and decide nothing, such as a count of attempts that is only printed.
    pub idle_variables: BTreeSet<Rc<str>>,
    /// Calls that are named like clocks, and whose answers decide nothing.
    pub idle_clocks: BTreeSet<Path>,
    /// The calls that such variables and clocks are passed to. Each must prove to be one that only prints.
    pub printers: BTreeSet<Path>,
    /// It does nothing but print.
    pub only_prints: bool,
    pub give_ups: GiveUps,
}

pub(super) fn path(names: Vec<&str>) -> Path {
    names.into_iter().map(Rc::from).collect()
}

/// The attributes that a text would take if it were given to `str.format`, as `{job.phase}` does.
pub fn attributes_in_template(text: &str) -> impl Iterator<Item = Rc<str>> {
    let fields = text.split('{').skip(1).filter_map(|rest| rest.split(['}', ':', '!']).next());
    fields.flat_map(|field| field.split(['.', '[']).skip(1)).map(Rc::from)
}

impl Uses {
    /// `scope` is the body of the function or module that the code is in. `may_give_up` says that an error would end the job.
    pub(super) fn of(code: &[Stmt], scope: &[Stmt], may_give_up: bool) -> Uses {
        let mut counters = Counters::find(code, scope);
        loop {
            let mut reader = Reader::new(&counters, may_give_up);
            reader.visit_body(code);
            let Reader { mut uses, deciding, .. } = reader;
            if deciding.is_empty() {
                uses.idle_variables = counters.names().map(Rc::from).collect();
                uses.only_prints = code.iter().all(|statement| counters.only_prints(statement));
                uses.give_ups.define(&counters, code);
                each_statement(scope, |statement| {
                    let shared = statement.as_global_stmt().map(|it| &it.names);
                    let shared = shared.or(statement.as_nonlocal_stmt().map(|it| &it.names));
                    uses.stored.extend(shared.into_iter().flatten().map(|name| Rc::from(name.as_str())));
                });
                return uses;
            }
            counters.remove(&deciding);
        }
    }

    pub(super) fn of_expressions(expressions: &[&Expr]) -> Uses {
        let counters = Counters::default();
        let mut reader = Reader::new(&counters, false);
        for expression in expressions {
            reader.visit_expr(expression);
        }
        reader.uses
    }

    pub(super) fn of_header(statement: &Stmt) -> Uses {
        struct Header<'a>(Vec<&'a Expr>);
        impl<'a> Visitor<'a> for Header<'a> {
            fn visit_stmt(&mut self, _: &'a Stmt) {}

            fn visit_expr(&mut self, expression: &'a Expr) {
                self.0.push(expression);
            }
        }
        let mut header = Header(Vec::new());
        walk_stmt(&mut header, statement);
        Uses::of_expressions(&header.0)
    }

    /// For code with no source. Any of its names may be a variable or an attribute, and may be assigned.
    pub fn of_names(names: impl IntoIterator<Item = Rc<str>>) -> Uses {
        let names = BTreeSet::from_iter(names);
        let paths = names.iter().map(|name| vec![name.clone()]).collect();
        Uses { paths, stored: names.clone(), attributes: names, ..Uses::default() }
    }
}

struct Reader<'a, 'c> {
    counters: &'c Counters<'a>,
    may_give_up: bool,
    uses: Uses,
    /// The counters that have turned out to decide something.
    deciding: HashSet<&'a str>,
}

impl<'a, 'c> Reader<'a, 'c> {
    fn new(counters: &'c Counters<'a>, may_give_up: bool) -> Reader<'a, 'c> {
        Reader { counters, may_give_up, uses: Uses::default(), deciding: HashSet::new() }
    }

    /// Reads an expression whose value decides nothing.
    fn visit_idle(&mut self, expression: &'a Expr) {
        let parts = idle::parts(expression).filter(|_| idle::is_plain(expression) || expression.is_f_string_expr());
        match parts {
            _ if self.counters.is_one(expression) => {}
            Some(parts) if dotted(expression).is_none() => {
                if let Some(call) = expression.as_call_expr() {
                    match dotted(&call.func) {
                        Some(names) if idle::is_clock(expression) => drop(self.uses.idle_clocks.insert(path(names))),
                        Some(_) => self.visit_expr(&call.func),
                        None => self.uses.attributes.extend(callee(expression).map(Rc::from)),
                    }
                }
                for part in parts {
                    self.visit_idle(part);
                }
            }
            _ => self.visit_expr(expression),
        }
    }

    fn visit_printing(&mut self, call: &'a ExprCall, is_conditional: bool) {
        self.visit_expr(&call.func);
        let arguments = Vec::from_iter(idle::arguments(call));
        if is_conditional || arguments.iter().any(|argument| self.counters.varies(argument)) {
            self.uses.printers.extend(dotted(&call.func).map(path));
        }
        for argument in arguments {
            self.visit_idle(argument);
        }
    }

    /// For an `if` that only prints, such as one that logs every tenth attempt.
    fn visit_idle_choice(&mut self, statement: &'a Stmt) {
        each_statement(std::slice::from_ref(statement), |inner| match (inner, idle::printing(inner)) {
            (_, Some(call)) => self.visit_printing(call, true),
            (Stmt::If(choice), _) => idle::tests(choice).for_each(|test| self.visit_idle(test)),
            _ => self.counters.value_in(inner).into_iter().for_each(|value| self.visit_idle(value)),
        });
    }
}

impl<'a> Visitor<'a> for Reader<'a, '_> {
    fn visit_stmt(&mut self, statement: &'a Stmt) {
        let give_up = idle::giving_up(statement).filter(|(test, _)| self.may_give_up && self.counters.varies(test));
        if let Some(call) = idle::printing(statement) {
            return self.visit_printing(call, false);
        } else if let Some(value) = self.counters.value_in(statement) {
            return self.visit_idle(value);
        } else if let Some((test, goes_on_if)) = give_up {
            self.uses.give_ups.add(test, goes_on_if);
            return self.visit_idle(test);
        }
        match statement {
            Stmt::If(choice)
                if self.counters.only_prints(statement) && idle::tests(choice).any(|it| self.counters.varies(it)) =>
            {
                self.visit_idle_choice(statement);
            }
            Stmt::Import(_) | Stmt::ImportFrom(_) => self.uses.imports = true,
            _ => {
                // A pattern takes attributes by names that are no expressions.
                self.uses.attributes.extend(statement.is_match_stmt().then(|| "__dict__".into()));
                let may_give_up = self.may_give_up;
                self.may_give_up &= !catches(statement) && !statement.is_function_def_stmt();
                walk_stmt(self, statement);
                self.may_give_up = may_give_up;
            }
        }
    }

    fn visit_annotation(&mut self, _: &'a Expr) {}

    fn visit_expr(&mut self, expression: &'a Expr) {
        if let Some(attribute) = expression.as_attribute_expr().filter(|attribute| !attribute.ctx.is_load()) {
            self.uses.stored.insert(attribute.attr.as_str().into());
        }
        match (dotted(expression), expression) {
            (Some(names), _) => {
                self.deciding.extend(self.counters.names().find(|name| *name == names[0]));
                self.uses.paths.insert(path(names));
            }
            (None, Expr::Attribute(attribute)) => {
                self.uses.attributes.insert(attribute.attr.as_str().into());
                self.visit_expr(&attribute.value);
            }
            (None, Expr::StringLiteral(text)) => {
                self.uses.attributes.extend(attributes_in_template(text.value.to_str()))
            }
            (None, _) => walk_expr(self, expression),
        }
    }
}
