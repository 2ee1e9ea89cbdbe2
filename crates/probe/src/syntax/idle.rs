//! The only forms in which a loop may count or read the clock, and still be found to wait.
//!
//! They print how long the wait has lasted, or give up with an error. Any other use of a count or a clock is work.

use super::{callee, dotted, each_expression, each_statement};
use ruff_python_ast::helpers::any_over_expr;
use ruff_python_ast::{Expr, ExprCall, Operator, Stmt, StmtIf};
use ruff_text_size::Ranged;
use std::collections::{BTreeMap, HashSet};

/// These names only pick out candidates. What each really is, is then looked up in the interpreter.
const CLOCKS: [&str; 14] = [
    "time",
    "time_ns",
    "monotonic",
    "monotonic_ns",
    "perf_counter",
    "perf_counter_ns",
    "strftime",
    "asctime",
    "ctime",
    "localtime",
    "gmtime",
    "now",
    "utcnow",
    "today",
];
const PRINTERS: [&str; 10] =
    ["print", "debug", "info", "warning", "warn", "error", "critical", "log", "write", "flush"];
const CONVERSIONS: [&str; 7] = ["int", "float", "round", "str", "abs", "min", "max"];
const FORMATTING_METHODS: [&str; 4] = ["format", "isoformat", "strftime", "total_seconds"];

pub fn is_clock(expression: &Expr) -> bool {
    let names = expression.as_call_expr().and_then(|call| dotted(&call.func));
    names.is_some_and(|names| names.last().is_some_and(|name| CLOCKS.contains(name)))
}

pub fn arguments(call: &ExprCall) -> impl Iterator<Item = &Expr> {
    call.arguments.args.iter().chain(call.arguments.keywords.iter().map(|keyword| &keyword.value))
}

pub fn tests(choice: &StmtIf) -> impl Iterator<Item = &Expr> {
    std::iter::once(&*choice.test).chain(choice.elif_else_clauses.iter().flat_map(|clause| &clause.test))
}

/// The operands of arithmetic, comparing or formatting that no value of a counter can make fail.
pub fn parts(expression: &Expr) -> Option<Vec<&Expr>> {
    match expression {
        _ if expression.is_literal_expr() || dotted(expression).is_some() => Some(Vec::new()),
        Expr::FString(text) => {
            let fields = Vec::from_iter(text.value.elements().filter_map(|element| element.as_interpolation()));
            let specifications = fields.iter().flat_map(|field| &field.format_spec);
            let nested = specifications.flat_map(|specification| specification.elements.interpolations());
            Some(fields.iter().copied().chain(nested).map(|field| &*field.expression).collect())
        }
        Expr::BinOp(it) => {
            let is_safe = match it.op {
                Operator::Add | Operator::Sub | Operator::Mult => true,
                Operator::Div | Operator::FloorDiv | Operator::Mod => {
                    it.right.is_number_literal_expr() || it.left.is_string_literal_expr() || is_constant(&it.right)
                }
                _ => false,
            };
            is_safe.then(|| vec![&*it.left, &*it.right])
        }
        Expr::Compare(it) => Some(std::iter::once(&*it.left).chain(&it.comparators).collect()),
        Expr::BoolOp(it) => Some(it.values.iter().collect()),
        Expr::UnaryOp(it) => Some(vec![&it.operand]),
        Expr::Tuple(it) => Some(it.elts.iter().collect()),
        Expr::Call(call) => {
            let receiver = match &*call.func {
                _ if is_clock(expression) => None,
                Expr::Name(name) if CONVERSIONS.contains(&name.id.as_str()) => None,
                Expr::Attribute(method) if FORMATTING_METHODS.contains(&method.attr.as_str()) => Some(&*method.value),
                _ => return None,
            };
            Some(receiver.into_iter().chain(arguments(call)).collect())
        }
        _ => None,
    }
}

/// A name in capitals, which is never taken for a counter.
fn is_constant(expression: &Expr) -> bool {
    expression.as_name_expr().is_some_and(|name| !name.id.contains(char::is_lowercase))
}

/// Whether an expression is made of such operations, names and literals alone.
pub fn is_plain(expression: &Expr) -> bool {
    parts(expression).is_some_and(|parts| parts.into_iter().all(is_plain))
}

/// The call of a statement that seems to print to the standard streams, or to log.
pub fn printing(statement: &Stmt) -> Option<&ExprCall> {
    let call = statement.as_expr_stmt()?.value.as_call_expr()?;
    let is_standard = |names: &[&str]| matches!(names, ["sys", "stdout" | "stderr", ..]);
    let names = dotted(&call.func)?;
    let is_printer = match *names.last()? {
        "write" | "flush" => is_standard(&names),
        name => PRINTERS.contains(&name),
    };
    let file = call.arguments.find_keyword("file").map(|keyword| dotted(&keyword.value).unwrap_or_default());
    (is_printer && file.is_none_or(|names| is_standard(&names))).then_some(call)
}

/// The test of a statement that ends the job with an error, and the answer on which the loop goes on.
pub fn giving_up(statement: &Stmt) -> Option<(&Expr, bool)> {
    let fails = |last: &Stmt| match last {
        Stmt::Raise(raise) => {
            let error = raise.exc.as_deref().and_then(|it| callee(it).or_else(|| dotted(it)?.pop()));
            error.is_some_and(|name| name.ends_with("Error") || name.ends_with("Exception") || name.contains("Timeout"))
        }
        Stmt::Expr(it) if callee(&it.value) == Some("exit") => {
            let status = it.value.as_call_expr().and_then(|call| call.arguments.args.first());
            let is_text = |status: &Expr| status.is_string_literal_expr() || status.is_f_string_expr();
            status.is_some_and(|status| is_text(status) || super::give_up::literal(status).is_some_and(|it| it != 0.0))
        }
        _ => false,
    };
    let found = match statement {
        Stmt::Assert(assertion) => (&*assertion.test, true),
        Stmt::If(choice) if choice.elif_else_clauses.is_empty() => {
            let (last, before) = choice.body.split_last()?;
            (fails(last) && before.iter().all(|it| it.is_expr_stmt() || it.is_assign_stmt()))
                .then_some((&*choice.test, false))?
        }
        _ => return None,
    };
    is_plain(found.0).then_some(found)
}

/// How a statement changes a variable.
#[derive(Clone, Copy)]
pub enum Change<'a> {
    Set(&'a Expr),
    Add(&'a Expr),
}

fn change(statement: &Stmt) -> Option<(&str, Change<'_>)> {
    let (target, change) = match statement {
        Stmt::Assign(it) if it.targets.len() == 1 => (&it.targets[0], Change::Set(&it.value)),
        Stmt::AugAssign(it) if it.op == Operator::Add => (&*it.target, Change::Add(&it.value)),
        _ => return None,
    };
    Some((target.as_name_expr().filter(|_| !is_constant(target))?.id.as_str(), change))
}

/// The private variables that some code counts up or sets from the clock, each with its changes.
#[derive(Default)]
pub struct Counters<'a>(pub BTreeMap<&'a str, Vec<Change<'a>>>);

impl<'a> Counters<'a> {
    pub fn find(code: &'a [Stmt], scope: &'a [Stmt]) -> Counters<'a> {
        let mut changes = Vec::new();
        each_statement(code, |statement| changes.extend(change(statement)));
        let shared = if changes.is_empty() { HashSet::new() } else { shared_names(scope) };
        changes.retain(|(name, _)| !shared.contains(name));
        let mut counters = Counters::default();
        // One may be worked out from another that an earlier line has set.
        for &(name, change) in &changes {
            if matches!(change, Change::Add(_)) || counters.varies(change.value()) {
                counters.0.insert(name, changes.iter().filter(|it| it.0 == name).map(|it| it.1).collect());
            }
        }
        counters.0.retain(|_, changes| changes.iter().all(|change| is_plain(change.value())));
        counters
    }

    pub fn names(&self) -> impl Iterator<Item = &'a str> {
        self.0.keys().copied()
    }

    pub fn remove(&mut self, names: &HashSet<&str>) {
        self.0.retain(|name, _| !names.contains(name));
    }

    pub fn is_one(&self, expression: &Expr) -> bool {
        expression.as_name_expr().is_some_and(|name| self.0.contains_key(name.id.as_str()))
    }

    /// Whether an expression has a counter or a clock in it.
    pub fn varies(&self, expression: &Expr) -> bool {
        any_over_expr(expression, |part| is_clock(part) || self.is_one(part))
    }

    /// The value in a statement that changes a counter.
    pub fn value_in<'s>(&self, statement: &'s Stmt) -> Option<&'s Expr> {
        change(statement).filter(|(name, _)| self.0.contains_key(name)).map(|(_, change)| change.value())
    }

    pub fn only_prints(&self, statement: &Stmt) -> bool {
        match statement {
            Stmt::Pass(_) => true,
            Stmt::Expr(it) if it.value.is_literal_expr() => true,
            Stmt::If(choice) => {
                let mut inner = choice.body.iter().chain(choice.elif_else_clauses.iter().flat_map(|it| &it.body));
                tests(choice).all(is_plain) && inner.all(|statement| self.only_prints(statement))
            }
            _ => {
                self.value_in(statement).is_some()
                    || printing(statement).is_some_and(|call| arguments(call).all(is_plain))
            }
        }
    }
}

impl<'a> Change<'a> {
    fn value(self) -> &'a Expr {
        let (Change::Set(value) | Change::Add(value)) = self;
        value
    }
}

/// The names of a scope that other code may read: those that it declares so, and those that its closures mention.
fn shared_names(scope: &[Stmt]) -> HashSet<&str> {
    let (mut names, mut closures) = (HashSet::new(), Vec::new());
    each_statement(scope, |statement| match statement {
        Stmt::Global(it) => names.extend(it.names.iter().map(|name| name.as_str())),
        Stmt::Nonlocal(it) => names.extend(it.names.iter().map(|name| name.as_str())),
        Stmt::FunctionDef(_) | Stmt::ClassDef(_) => closures.push(statement.range()),
        _ => {}
    });
    each_expression(scope, |expression| match expression {
        Expr::Lambda(_) | Expr::Generator(_) => closures.push(expression.range()),
        Expr::Name(name) if closures.iter().any(|closure| closure.contains_range(name.range())) => {
            names.insert(name.id.as_str());
        }
        _ => {}
    });
    names
}
