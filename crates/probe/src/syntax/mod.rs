//! A Python file's syntax tree, and what it says of the code around a line.
//!
//! Source never shows that a loop waits. It only says which loop to watch, and which names to watch in it.

mod give_up;
mod idle;
mod locks;
mod outline;
mod routine;
mod uses;

pub use give_up::{Scope, Value};
pub use routine::Routine;
pub use uses::{Path, Uses, attributes_in_template};

use hangdog_runtimes::python_objects::HOOKS;
use ruff_python_ast::helpers::any_over_body;
use ruff_python_ast::visitor::{Visitor, walk_expr, walk_stmt};
use ruff_python_ast::{ExceptHandler, Expr, Stmt, StmtFunctionDef, Suite};
use ruff_text_size::{Ranged, TextRange, TextSize};
use std::cell::RefCell;
use std::collections::HashMap;
use std::ops::RangeInclusive;
use std::rc::Rc;

/// To catch one of these says nothing of how a loop is meant to end.
const ERRORS_OF_ANY_JOB: [&str; 3] = ["KeyboardInterrupt", "Exception", "BaseException"];

/// The line on which a function begins, and its name.
type FunctionKey = (u32, Rc<str>);

pub struct Syntax {
    text: Rc<str>,
    body: Suite,
    line_starts: Vec<TextSize>,
    functions: RefCell<HashMap<FunctionKey, Option<Rc<Uses>>>>,
}

/// A loop that nothing in its header brings to an end.
pub struct OpenLoop {
    pub lines: RangeInclusive<u32>,
    pub uses: Uses,
    /// It has no test, `break`, `return` or `raise` to leave by.
    pub is_endless: bool,
    pub routine: Option<Routine>,
}

/// The names of `a.b.c`. Nothing for any other expression.
fn dotted(expression: &Expr) -> Option<Vec<&str>> {
    match expression {
        Expr::Name(name) => Some(vec![name.id.as_str()]),
        Expr::Attribute(attribute) => Some([dotted(&attribute.value)?, vec![attribute.attr.as_str()]].concat()),
        _ => None,
    }
}

/// The last name of what a call calls.
fn callee(expression: &Expr) -> Option<&str> {
    match &*expression.as_call_expr()?.func {
        Expr::Name(name) => Some(name.id.as_str()),
        Expr::Attribute(attribute) => Some(attribute.attr.as_str()),
        _ => None,
    }
}

/// Calls `visit` for each statement of a body, however deeply nested, outer ones first.
fn each_statement<'a>(body: &'a [Stmt], visit: impl FnMut(&'a Stmt)) {
    struct Each<F>(F);
    impl<'a, F: FnMut(&'a Stmt)> Visitor<'a> for Each<F> {
        fn visit_stmt(&mut self, statement: &'a Stmt) {
            self.0(statement);
            walk_stmt(self, statement);
        }

        fn visit_expr(&mut self, _: &'a Expr) {}
    }
    Each(visit).visit_body(body);
}

/// Calls `visit` for each expression of a body, outer ones first.
fn each_expression<'a>(body: &'a [Stmt], visit: impl FnMut(&'a Expr)) {
    struct Each<F>(F);
    impl<'a, F: FnMut(&'a Expr)> Visitor<'a> for Each<F> {
        fn visit_expr(&mut self, expression: &'a Expr) {
            self.0(expression);
            walk_expr(self, expression);
        }
    }
    Each(visit).visit_body(body);
}

/// Whether a loop goes on until its body or a test says otherwise. One that yields hands control to its caller's loop,
/// and one that awaits holds only its task, and no thread.
fn is_open(statement: &Stmt, is_task: bool) -> bool {
    let is_unbounded = match statement {
        Stmt::While(_) => true,
        Stmt::For(each) => callee(&each.iter).is_some_and(|name| ["count", "cycle", "iter"].contains(&name)),
        _ => false,
    };
    let yields = |it: &Expr| matches!(it, Expr::Yield(_) | Expr::YieldFrom(_)) || it.is_await_expr() && !is_task;
    is_unbounded && !any_over_body(std::slice::from_ref(statement), yields)
}

fn is_endless(statement: &Stmt) -> bool {
    let mut has_way_out = statement.as_while_stmt().is_none_or(|it| !it.test.is_literal_expr());
    each_statement(std::slice::from_ref(statement), |inner| {
        has_way_out |= matches!(inner, Stmt::Break(_) | Stmt::Return(_) | Stmt::Raise(_));
    });
    !has_way_out
}

/// Whether a statement may swallow an error that is raised inside it.
fn catches(statement: &Stmt) -> bool {
    match statement {
        Stmt::Try(attempt) => !attempt.handlers.is_empty(),
        Stmt::With(with) => with.items.iter().any(|item| {
            callee(&item.context_expr).is_some_and(|name| name == "suppress" || name.to_lowercase().contains("raises"))
        }),
        _ => false,
    }
}

/// Whether a statement names a particular error that it swallows, and so expects its body to end by that.
fn expects_an_error(statement: &Stmt) -> bool {
    let Stmt::Try(attempt) = statement else { return catches(statement) };
    let mut errors = attempt.handlers.iter().filter_map(|ExceptHandler::ExceptHandler(it)| it.type_.as_deref());
    errors.any(|error| dotted(error).is_none_or(|names| !ERRORS_OF_ANY_JOB.contains(&names[0])))
}

impl Syntax {
    /// Parses a file's text, or gives `None` if it is not Python.
    pub fn parse(text: Rc<str>) -> Option<Syntax> {
        let body = ruff_python_parser::parse_module(&text).ok()?.into_suite();
        let after_breaks = text.match_indices('\n').map(|(at, _)| TextSize::new(at as u32 + 1));
        let line_starts = std::iter::once(TextSize::new(0)).chain(after_breaks).collect();
        Some(Syntax { text, body, line_starts, functions: RefCell::default() })
    }

    fn line_of(&self, offset: TextSize) -> u32 {
        self.line_starts.partition_point(|&start| start <= offset) as u32
    }

    fn lines(&self, range: TextRange) -> RangeInclusive<u32> {
        self.line_of(range.start())..=self.line_of(range.end())
    }

    /// The body of the function or module that a line is in, and the statements of it around that line, outermost first.
    fn around(&self, line: u32) -> (&[Stmt], Vec<&Stmt>) {
        let (mut scope, mut around) = (&self.body[..], Vec::new());
        let holds_line = |statement: &&Stmt| self.lines(statement.range()).contains(&line);
        for top in self.body.iter().filter(holds_line) {
            each_statement(std::slice::from_ref(top), |statement| match statement {
                _ if !holds_line(&statement) => {}
                Stmt::FunctionDef(function) => (scope, around) = (&function.body[..], Vec::new()),
                _ => around.push(statement),
            });
        }
        (scope, around)
    }

    /// The innermost open loop around a line, unless it is meant to end by an error.
    /// `is_caught` says that a caller may swallow the loop's errors.
    pub fn open_loop(&self, line: u32, is_caught: bool, is_task: bool) -> Option<OpenLoop> {
        let (scope, around) = self.around(line);
        let depth = around.iter().rposition(|statement| is_open(statement, is_task))?;
        if around[..depth].last().copied().is_some_and(expects_an_error) {
            return None;
        }
        let may_give_up = !is_caught && !around[..depth].iter().copied().any(catches);
        let uses = Uses::of(std::slice::from_ref(around[depth]), scope, may_give_up);
        let routine = Routine::of(std::slice::from_ref(around[depth]), scope);
        let routine = routine.filter(|_| may_give_up && around[depth].is_while_stmt());
        Some(OpenLoop {
            lines: self.lines(around[depth].range()),
            uses,
            is_endless: is_endless(around[depth]),
            routine,
        })
    }

    pub fn is_in_open_loop(&self, line: u32, is_task: bool) -> bool {
        self.around(line).1.into_iter().any(|statement| is_open(statement, is_task))
    }

    /// Whether an error that is raised on a line may be swallowed in the same function.
    pub fn is_caught(&self, line: u32) -> bool {
        self.around(line).1.into_iter().any(catches)
    }

    /// What the outermost loop of any kind around a line uses.
    pub fn outermost_loop(&self, line: u32) -> Option<Uses> {
        let (scope, around) = self.around(line);
        let found = around.into_iter().find(|statement| matches!(statement, Stmt::While(_) | Stmt::For(_)))?;
        Some(Uses::of(std::slice::from_ref(found), scope, false))
    }

    /// What the innermost statement on a line uses, without any statements that it holds.
    pub fn statement(&self, line: u32) -> Option<Uses> {
        self.around(line).1.last().map(|statement| Uses::of_header(statement))
    }

    /// What the function of this name, or the lambdas, that begin on a line use.
    pub fn function(&self, first_line: u32, name: &Rc<str>) -> Option<Rc<Uses>> {
        let find = || match &**name {
            "<lambda>" => self.lambdas(first_line),
            _ => self.definition(first_line, name).map(|function| Uses::of(&function.body, &function.body, false)),
        };
        self.functions.borrow_mut().entry((first_line, name.clone())).or_insert_with(|| find().map(Rc::new)).clone()
    }

    /// Whether a function does the same on each call, and names itself, as one that sets its own next timer does.
    pub fn repeats_itself(&self, first_line: u32, name: &Rc<str>) -> bool {
        let names_itself = |uses: Rc<Uses>| uses.paths.iter().any(|path| path.last() == Some(name));
        self.function(first_line, name).is_some_and(names_itself)
            && self.definition(first_line, name).is_some_and(|it| Routine::of(&it.body, &it.body).is_some())
    }

    /// A way of having the interpreter or a library call the file's code unasked, if the file mentions one.
    pub fn hook(&self) -> Option<&'static str> {
        HOOKS.into_iter().find(|hook| self.text.contains(hook))
    }

    fn definition(&self, first_line: u32, name: &str) -> Option<&StmtFunctionDef> {
        let is_it = |function: &&StmtFunctionDef| {
            let start = function.decorator_list.first().map_or(function.start(), Ranged::start);
            function.name.as_str() == name && self.line_of(start) == first_line
        };
        let mut found = None;
        each_statement(&self.body, |statement| found = found.or(statement.as_function_def_stmt().filter(is_it)));
        found
    }

    fn lambdas(&self, line: u32) -> Option<Uses> {
        let mut bodies = Vec::new();
        each_expression(&self.body, |expression| {
            bodies
                .extend(expression.as_lambda_expr().filter(|it| self.line_of(it.start()) == line).map(|it| &*it.body));
        });
        (!bodies.is_empty()).then(|| Uses::of_expressions(&bodies))
    }
}

#[cfg(test)]
mod tests;
