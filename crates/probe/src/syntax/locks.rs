//! Python's locks record no owner, so who holds which is read from the `with` blocks around each frame.

use super::{Syntax, dotted, each_expression};
use ruff_python_ast::{Expr, Stmt};
use ruff_text_size::Ranged;

impl Syntax {
    /// The objects that a `with` enters, other than fresh ones such as `open(...)`.
    fn entered(&self, statement: &Stmt) -> Vec<String> {
        let objects = statement.as_with_stmt().into_iter().flat_map(|with| &with.items).map(|item| &item.context_expr);
        let is_lock = |object: &&Expr| !object.is_call_expr() || self.text[object.range()].contains("lock");
        objects.filter(is_lock).map(|object| self.text[object.range()].to_owned()).collect()
    }

    /// The object of which a statement calls this method on its own first line.
    fn receiver(&self, statement: &Stmt, method: &str) -> Option<String> {
        let mut found = None;
        each_expression(std::slice::from_ref(statement), |expression| {
            let called = expression.as_call_expr().and_then(|call| call.func.as_attribute_expr());
            let is_own = self.line_of(expression.start()) == self.line_of(statement.start());
            if let Some(called) = called.filter(|called| is_own && called.attr.as_str() == method) {
                let is_named = dotted(&called.value).is_some() || called.value.is_subscript_expr();
                found = found.take().or_else(|| is_named.then(|| self.text[called.value.range()].to_owned()));
            }
        });
        found
    }

    /// The lock being taken by a thread whose innermost frame is on `line`.
    pub fn lock_wanted(&self, line: u32) -> Option<String> {
        let around = self.around(line).1;
        let mut on_line = around.iter().rev().take_while(|statement| self.line_of(statement.start()) == line);
        let called = |statement| self.receiver(statement, "acquire").or_else(|| self.receiver(statement, "__enter__"));
        on_line.find_map(|statement| self.entered(statement).pop().or_else(|| called(statement)))
    }

    /// The locks that a frame on `line` has taken and not given back, the one that it wants possibly among them.
    pub fn locks_held(&self, line: u32) -> Vec<String> {
        let (scope, around) = self.around(line);
        let mut held = Vec::from_iter(around.iter().flat_map(|statement| self.entered(statement)));
        let bodies = around.iter().flat_map(|statement| match statement {
            Stmt::With(it) => &it.body[..],
            Stmt::While(it) => &it.body[..],
            Stmt::For(it) => &it.body[..],
            Stmt::Try(it) => &it.body[..],
            Stmt::If(it) if self.line_of(it.body.last().map_or(it.end(), Ranged::end)) >= line => &it.body[..],
            _ => &[],
        });
        for earlier in scope.iter().chain(bodies).filter(|statement| self.line_of(statement.start()) <= line) {
            let released = self.receiver(earlier, "release");
            held.retain(|lock| Some(lock) != released.as_ref());
            held.extend(self.receiver(earlier, "acquire"));
        }
        held
    }
}
