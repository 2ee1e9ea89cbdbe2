//! The ways through a function: which tests and loops lead to which lines, and which statements set which names.

use super::{Syntax, dotted};
use hangdog_model::{Branch, BranchForm, Outline, Statement, words};
use ruff_python_ast::visitor::{Visitor, walk_expr};
use ruff_python_ast::{ExceptHandler, Expr, ExprContext, Stmt, StmtFunctionDef};
use ruff_text_size::{Ranged, TextRange, TextSize};
use std::ops::RangeInclusive;

const MOST_BRANCHES: usize = 128;
const MOST_STATEMENTS: usize = 256;
/// These only pass on what they are given, so a test that calls them depends on nothing more.
const PLAIN_CALLS: [&str; 14] =
    ["range", "enumerate", "len", "zip", "min", "max", "abs", "int", "float", "bool", "list", "sorted", "any", "all"];

type Lines = RangeInclusive<u32>;

/// The names that some code reads and sets, and the conditional expressions in it.
#[derive(Default)]
struct Names<'a> {
    uses: Vec<String>,
    sets: Vec<String>,
    conditions: Vec<&'a Expr>,
}

impl<'a> Visitor<'a> for Names<'a> {
    fn visit_expr(&mut self, expression: &'a Expr) {
        let Some(path) = dotted(expression).map(|parts| parts.join(".")) else {
            self.conditions.extend(expression.as_if_expr().map(|choice| &*choice.test));
            return walk_expr(self, expression);
        };
        let context = expression.as_name_expr().map(|it| it.ctx).or(expression.as_attribute_expr().map(|it| it.ctx));
        let names = if context == Some(ExprContext::Store) { &mut self.sets } else { &mut self.uses };
        if !names.contains(&path) && !PLAIN_CALLS.contains(&&*path) {
            names.push(path);
        }
    }
}

fn names(expression: &Expr) -> Names<'_> {
    let mut names = Names::default();
    names.visit_expr(expression);
    names
}

struct Builder<'a> {
    syntax: &'a Syntax,
    outline: Outline,
    /// The loops around the statement at hand, outermost first.
    loops: Vec<Lines>,
}

impl Builder<'_> {
    fn span(&self, body: &[Stmt]) -> Option<Lines> {
        Some(self.syntax.line_of(body.first()?.start())..=self.syntax.line_of(body.last()?.end()))
    }

    fn add(&mut self, at: TextRange, tests: Vec<String>, arms: Vec<Lines>, form: BranchForm) {
        let line = self.syntax.line_of(at.start());
        let text = self.syntax.text[self.syntax.line_starts[line as usize - 1].to_usize()..].lines().next();
        let source = words::clipped(text.unwrap_or_default().trim(), 120);
        self.outline.branches.push(Branch { line, source, tests, arms, form });
    }

    /// The lines that are passed over if this body is run to its end.
    fn skipped_by(&self, body: &[Stmt]) -> Option<Lines> {
        let last = body.last()?;
        let next = self.syntax.line_of(last.end()) + 1;
        let leaves = last.as_expr_stmt().is_some_and(|it| super::callee(&it.value).is_some_and(|name| name == "exit"));
        let to_the_end = self.loops.first().map_or(next, |outermost| *outermost.start())..=*self.outline.lines.end();
        match last {
            Stmt::Continue(_) => Some(next..=*self.loops.last()?.end()),
            Stmt::Break(_) => self.loops.last().cloned(),
            Stmt::Return(_) | Stmt::Raise(_) => Some(to_the_end),
            _ => leaves.then_some(to_the_end),
        }
    }

    /// The lines that a body may pass over, by an exit of its own or of a test inside it.
    fn may_skip(&self, body: &[Stmt]) -> Option<Lines> {
        let inner = || body.iter().filter_map(Stmt::as_if_stmt).find_map(|test| self.may_skip(&test.body));
        self.skipped_by(body).or_else(inner)
    }

    fn add_loop(&mut self, statement: &Stmt, test: &Expr, body: &[Stmt]) {
        let lines = self.syntax.lines(statement.range());
        self.add(statement.range(), names(test).uses, vec![lines.clone()], BranchForm::Loop);
        self.loops.push(lines);
        self.walk(body);
        self.loops.pop();
    }

    fn add_simple(&mut self, statement: &Stmt) {
        let mut found = Names::default();
        found.visit_stmt(statement);
        let lines = self.syntax.lines(statement.range());
        for test in found.conditions {
            self.add(test.range(), names(test).uses, vec![lines.clone()], BranchForm::Choice);
        }
        if statement.as_aug_assign_stmt().is_some_and(|it| it.value.is_number_literal_expr()) {
            self.outline.counters.extend(found.sets.clone());
        }
        if !found.uses.is_empty() || !found.sets.is_empty() {
            self.outline.statements.push(Statement { lines, sets: found.sets, uses: found.uses });
        }
    }

    fn walk(&mut self, body: &[Stmt]) {
        for statement in body {
            match statement {
                Stmt::FunctionDef(_) | Stmt::ClassDef(_) => {}
                Stmt::If(choice) => {
                    let others = choice.elif_else_clauses.iter().map(|it| (it.range(), it.test.as_ref(), &it.body[..]));
                    let clauses = Vec::from_iter(
                        [(choice.range(), Some(&*choice.test), &choice.body[..])].into_iter().chain(others),
                    );
                    for (index, &(at, test, body)) in clauses.iter().enumerate() {
                        if let Some(test) = test {
                            let rest =
                                clauses.get(index + 1).map(|next| self.syntax.lines(next.0.cover_offset(choice.end())));
                            let skipped = clauses[index..].iter().find_map(|clause| self.may_skip(clause.2));
                            let arms = [self.span(body), rest, skipped].into_iter().flatten().collect();
                            let form = match body.last() {
                                Some(Stmt::Continue(_)) => BranchForm::Skip,
                                _ if self.skipped_by(body).is_some() => BranchForm::Exit,
                                _ => BranchForm::Choice,
                            };
                            self.add(at, names(test).uses, arms, form);
                        }
                        self.walk(body);
                    }
                }
                Stmt::For(each) => {
                    self.outline.counters.extend(names(&each.target).sets);
                    self.add_loop(statement, &each.iter, &each.body);
                    self.walk(&each.orelse);
                }
                Stmt::While(each) => {
                    self.add_loop(statement, &each.test, &each.body);
                    self.walk(&each.orelse);
                }
                Stmt::Try(attempt) => {
                    self.walk(&attempt.body);
                    for ExceptHandler::ExceptHandler(handler) in &attempt.handlers {
                        let arms = [self.span(&handler.body), self.span(&attempt.body), self.skipped_by(&handler.body)];
                        self.add(handler.range(), Vec::new(), arms.into_iter().flatten().collect(), BranchForm::Skip);
                        self.walk(&handler.body);
                    }
                    self.walk(&attempt.orelse);
                    // An error on its way out may be what has brought a rank here.
                    if let Some(arms) = self.span(&attempt.finalbody).zip(self.span(&attempt.body)) {
                        let before = &self.syntax.text[..attempt.finalbody[0].start().to_usize()];
                        let keyword = TextSize::new(before.rfind("finally").unwrap_or(before.len()) as u32);
                        self.add(TextRange::empty(keyword), Vec::new(), vec![arms.0, arms.1], BranchForm::Skip);
                    }
                    self.walk(&attempt.finalbody);
                }
                Stmt::Match(choice) => {
                    let arms = choice.cases.iter().filter_map(|case| self.span(&case.body)).collect();
                    self.add(choice.range(), names(&choice.subject).uses, arms, BranchForm::Choice);
                    choice.cases.iter().for_each(|case| self.walk(&case.body));
                }
                Stmt::With(with) => {
                    for test in with.items.iter().flat_map(|item| names(&item.context_expr).conditions) {
                        self.add(
                            test.range(),
                            names(test).uses,
                            self.span(&with.body).into_iter().collect(),
                            BranchForm::Choice,
                        );
                    }
                    self.walk(&with.body);
                }
                _ => self.add_simple(statement),
            }
        }
    }
}

impl Syntax {
    /// The outline of the function that a line is in, or else of the module. `file` is the last part of its path.
    pub fn outline(&self, file: &str, line: u32) -> Outline {
        let mut function: Option<&StmtFunctionDef> = None;
        super::each_statement(&self.body, |statement| {
            let holds_line =
                |it: &&StmtFunctionDef| (self.line_of(it.name.start())..=self.line_of(it.end())).contains(&line);
            function = statement.as_function_def_stmt().filter(holds_line).or(function);
        });
        let lines = function.map_or(0..=u32::MAX, |it| self.lines(it.range()));
        let (branches, statements, counters) = Default::default();
        let outline = Outline { file: file.to_owned(), lines: lines.clone(), branches, statements, counters };
        let mut builder = Builder { syntax: self, outline, loops: Vec::new() };
        // A decorator such as `rank_zero_only` is a test around the whole function.
        for decorator in function.iter().flat_map(|it| &it.decorator_list) {
            let tests = names(&decorator.expression).uses;
            if tests.iter().any(|name| hangdog_runtimes::names_the_rank(name)) {
                builder.add(decorator.range(), tests, vec![lines.clone()], BranchForm::Choice);
            }
        }
        builder.walk(function.map_or(&self.body[..], |it| &it.body));
        builder.outline.branches.truncate(MOST_BRANCHES);
        builder.outline.statements.truncate(MOST_STATEMENTS);
        builder.outline
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_test_that_leaves_decides_the_lines_that_it_passes_over() {
        let text = "def fit(self):\n for batch in self.loader:\n  if len(batch) < 4:\n   continue\n  step(batch)\n  \
                    if loss < best:\n   break\n barrier()\n";
        let outline = Syntax::parse(text.into()).unwrap().outline("a.py", 5);
        let rows = Vec::from_iter(outline.branches.iter().map(|it| (it.line, it.tests.join(" "), it.arms.clone())));
        let expected =
            [(2, "self.loader", vec![2..=7]), (3, "batch", vec![4..=4, 5..=7]), (6, "loss best", vec![7..=7, 2..=7])];
        assert_eq!(rows, expected.map(|(line, tests, arms)| (line, tests.to_owned(), arms)));
        assert_eq!((outline.lines, outline.counters), (1..=8, vec!["batch".to_owned()]));
    }
}
