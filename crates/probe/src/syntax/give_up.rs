//! Works out whether a loop that gives up at a deadline, or after so many attempts, will still be waiting in a while.

use super::idle::{Change, Counters};
use super::{dotted, each_statement};
use ruff_python_ast::{BoolOp, CmpOp, Expr, Number, Operator, Stmt, UnaryOp};
use ruff_text_size::Ranged;
use std::collections::HashMap;

/// A counter may be worked out from another, or from itself.
const DEEPEST: u32 = 32;

#[derive(Clone, Copy, PartialEq)]
pub enum Value {
    Number(f64),
    None,
}

/// A loop's variables and clocks, as they are now.
pub trait Scope {
    fn value(&self, path: &[&str]) -> Option<Value>;
    /// What the clock at this path would answer in so many seconds.
    fn time(&self, path: &[&str], seconds: f64) -> Option<f64>;
}

enum Definition {
    Set(Expr),
    /// It rises by this much on each lap.
    Counts(f64),
    Irregular,
}

#[derive(Default)]
pub struct GiveUps {
    /// Each test, and the answer on which the loop goes on.
    tests: Vec<(Expr, bool)>,
    definitions: HashMap<String, Definition>,
}

pub fn literal(expression: &Expr) -> Option<f64> {
    match &expression.as_number_literal_expr()?.value {
        Number::Int(number) => Some(number.as_u64()? as f64),
        Number::Float(number) => Some(*number),
        Number::Complex { .. } => None,
    }
}

impl GiveUps {
    pub(super) fn add(&mut self, test: &Expr, goes_on_if: bool) {
        self.tests.push((test.clone(), goes_on_if));
    }

    /// `code` is the loop. What an inner loop counts rises by an unknown amount on each lap.
    pub(super) fn define(&mut self, counters: &Counters, code: &[Stmt]) {
        let mut inner_loops = Vec::new();
        each_statement(code, |it| inner_loops.extend((it.is_for_stmt() || it.is_while_stmt()).then(|| it.range())));
        let is_inner = |step: &Expr| inner_loops.iter().skip(1).any(|it| it.contains_range(step.range()));
        for (name, changes) in &counters.0 {
            let definition = match changes[..] {
                [Change::Set(value)] => Definition::Set(value.clone()),
                [Change::Add(step)] if !is_inner(step) => {
                    literal(step).map_or(Definition::Irregular, Definition::Counts)
                }
                _ => Definition::Irregular,
            };
            self.definitions.insert((*name).to_owned(), definition);
        }
    }

    /// Whether the loop is known not to give up now, nor after so many seconds and laps.
    pub fn are_beyond(&self, scope: &dyn Scope, seconds: f64, laps: f64) -> bool {
        [(0.0, 0.0), (seconds, laps)].into_iter().all(|(seconds, laps)| {
            let moment = Moment { definitions: &self.definitions, scope, seconds, laps };
            self.tests.iter().all(|(test, goes_on_if)| moment.truth(test, 0) == Some(*goes_on_if))
        })
    }
}

struct Moment<'a> {
    definitions: &'a HashMap<String, Definition>,
    scope: &'a dyn Scope,
    seconds: f64,
    laps: f64,
}

impl Moment<'_> {
    /// Whether a test holds now. Only comparisons of order count, since an equality may hold between now and then.
    fn truth(&self, test: &Expr, depth: u32) -> Option<bool> {
        match test {
            Expr::UnaryOp(it) if it.op == UnaryOp::Not => Some(!self.truth(&it.operand, depth)?),
            Expr::BoolOp(it) => {
                let decisive = it.op == BoolOp::Or;
                let answer = it.values.iter().map(|part| self.truth(part, depth)).find(|it| *it != Some(!decisive));
                answer.unwrap_or(Some(!decisive))
            }
            Expr::Compare(it) => {
                let ([operator], [right]) = (&it.ops[..], &it.comparators[..]) else { return None };
                match (self.value(&it.left, depth)?, operator, self.value(right, depth)?) {
                    (left, CmpOp::Is, Value::None) => Some(left == Value::None),
                    (left, CmpOp::IsNot, Value::None) => Some(left != Value::None),
                    (Value::Number(left), CmpOp::Lt | CmpOp::LtE, Value::Number(right)) => Some(left < right),
                    (Value::Number(left), CmpOp::Gt | CmpOp::GtE, Value::Number(right)) => Some(left > right),
                    _ => None,
                }
            }
            _ => {
                let is_fixed = dotted(test).is_some_and(|path| !self.definitions.contains_key(path[0]));
                Some(![Value::None, Value::Number(0.0)].contains(&self.value(test, depth).filter(|_| is_fixed)?))
            }
        }
    }

    fn number(&self, expression: &Expr, depth: u32) -> Option<f64> {
        let Value::Number(number) = self.value(expression, depth + 1)? else { return None };
        Some(number)
    }

    fn value(&self, expression: &Expr, depth: u32) -> Option<Value> {
        let number = match (expression, dotted(expression)) {
            _ if depth > DEEPEST => return None,
            (Expr::NoneLiteral(_), _) => return Some(Value::None),
            (_, Some(path)) => match (self.definitions.get(path[0]), self.scope.value(&path)) {
                (None, value) => return value,
                (Some(Definition::Set(value)), _) => self.number(value, depth)?,
                (Some(Definition::Counts(step)), Some(Value::Number(count))) => count + step * self.laps,
                _ => return None,
            },
            (Expr::Call(call), _) if call.arguments.is_empty() => {
                self.scope.time(&dotted(&call.func)?, self.seconds)?
            }
            (Expr::BinOp(it), _) => {
                let (left, right) = (self.number(&it.left, depth)?, self.number(&it.right, depth)?);
                match it.op {
                    Operator::Add => left + right,
                    Operator::Sub => left - right,
                    Operator::Mult => left * right,
                    Operator::Div => left / right,
                    _ => return None,
                }
            }
            _ => literal(expression)?,
        };
        Some(Value::Number(number))
    }
}
