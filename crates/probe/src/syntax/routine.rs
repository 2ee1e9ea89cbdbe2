//! The only forms in which a side thread is taken to do the same thing for ever, until another thread stops it.

use super::idle::{self, Counters};
use super::uses::{Path, path};
use super::{callee, dotted, each_statement};
use ruff_python_ast::{ExceptHandler, Expr, Stmt, UnaryOp};

/// Code whose every branch either tests a flag or only prints.
#[derive(Default)]
pub struct Routine {
    /// The variables that it tests. Each must prove to be a boolean that it leaves alone.
    pub flags: Vec<Path>,
}

impl Routine {
    /// Reads code as a routine, unless it has a branch of another form. `scope` is the body of the function that it is
    /// in.
    pub(super) fn of(code: &[Stmt], scope: &[Stmt]) -> Option<Routine> {
        let (counters, mut routine) = (Counters::find(code, scope), Routine::default());
        let (mut is_listed, mut assigned) = (true, Vec::new());
        each_statement(code, |statement| match statement {
            Stmt::While(it) => is_listed &= routine.takes(&it.test),
            Stmt::If(it) if !counters.only_prints(statement) => {
                is_listed &= idle::tests(it).all(|test| routine.takes(test));
            }
            Stmt::Match(_) | Stmt::Assert(_) => is_listed = false,
            Stmt::Assign(it) => assigned.extend(it.targets.iter().filter_map(dotted).map(path)),
            Stmt::AugAssign(it) => assigned.extend(dotted(&it.target).map(path)),
            Stmt::Try(it) => {
                let mut handling = it.handlers.iter().flat_map(|ExceptHandler::ExceptHandler(handler)| &handler.body);
                is_listed &= handling.all(|it| it.is_continue_stmt() || counters.only_prints(it));
            }
            _ => {}
        });
        (is_listed && !routine.flags.iter().any(|flag| assigned.contains(flag))).then_some(routine)
    }

    /// Whether a test is a constant, a flag, or a question to an event.
    fn takes(&mut self, test: &Expr) -> bool {
        match (test, dotted(test)) {
            (Expr::UnaryOp(it), _) if it.op == UnaryOp::Not => self.takes(&it.operand),
            (_, Some(names)) => {
                self.flags.push(path(names));
                true
            }
            _ => test.is_literal_expr() || matches!(callee(test), Some("is_set" | "wait")),
        }
    }
}
