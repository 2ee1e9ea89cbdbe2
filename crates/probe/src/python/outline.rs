//! Python source as a list of statements with their nesting: enough to read loops and locks, in any Python version.

use std::collections::{HashMap, HashSet};
use std::ops::Range;

#[derive(Debug)]
pub struct Statement {
    pub line: u32,
    /// Without comments, and with nothing left of a string but the names that it interpolates.
    pub text: String,
    pub parent: Option<usize>,
    indent: usize,
}

impl Statement {
    pub fn keyword(&self) -> &str {
        let text = self.text.strip_prefix("async ").unwrap_or(&self.text);
        &text[..text.find(|c| !is_name_part(c)).unwrap_or(text.len())]
    }

    /// What follows the keyword.
    pub fn operand(&self) -> &str {
        self.text.split_once(self.keyword()).map_or("", |(_, rest)| rest.trim())
    }

    /// The two sides of an assignment, and whether it updates its target as `+=` does.
    pub fn assignment(&self) -> Option<(&str, &str, bool)> {
        if COMPOUND.contains(&self.keyword()) {
            let (before, value) = self.text.split_once(":=")?;
            return Some((names(before).last()?, value, false));
        }
        let bytes = self.text.as_bytes();
        let at = top_level(&self.text).find(|&at| {
            let after_comparison = at > 0
                && b"=!<>".contains(&bytes[at - 1])
                && !self.text[..at].ends_with(">>")
                && !self.text[..at].ends_with("<<");
            bytes[at] == b'=' && bytes.get(at + 1) != Some(&b'=') && !after_comparison
        })?;
        let target = self.text[..at].trim_end_matches(|c| "+-*/%&|^<>@".contains(c));
        Some((target.trim(), self.text[at + 1..].trim(), target.len() < at))
    }
}

const COMPOUND: [&str; 11] = ["if", "elif", "else", "while", "for", "with", "try", "except", "finally", "def", "class"];

fn is_name_part(character: char) -> bool {
    character.is_alphanumeric() || character == '_'
}

/// The identifiers in `text`, other than keywords and `self`.
pub fn names(text: &str) -> impl Iterator<Item = &str> {
    const NOT_NAMES: [&str; 19] = [
        "self", "not", "and", "or", "in", "is", "if", "else", "elif", "for", "while", "with", "as", "return", "await",
        "None", "True", "False", "lambda",
    ];
    let is_name = |word: &&str| word.starts_with(|c: char| !c.is_ascii_digit()) && !NOT_NAMES.contains(word);
    text.split(|c| !is_name_part(c)).filter(is_name)
}

/// The names of the functions and methods that `text` calls.
pub fn calls(text: &str) -> impl Iterator<Item = &str> {
    calls_in_place(text).map(|(_, name)| name)
}

/// The same, each after the text that comes before it.
pub fn calls_in_place(text: &str) -> impl Iterator<Item = (&str, &str)> {
    text.match_indices('(').filter_map(|(at, _)| {
        let before = text[..at].trim_end_matches(is_name_part);
        Some((before, names(&text[before.len()..at]).next()?))
    })
}

/// The first argument of the first call to `function`.
pub fn first_argument<'a>(text: &'a str, function: &str) -> Option<&'a str> {
    let (before, _) = calls_in_place(text).find(|&(_, name)| name == function)?;
    let rest = &text[before.len() + function.len() + 1..];
    let mut depth = 0;
    let end = rest.find(|character| {
        depth += nesting(character);
        depth < 0 || depth == 0 && character == ','
    });
    Some(&rest[..end.unwrap_or(rest.len())])
}

fn nesting(character: char) -> i32 {
    i32::from(matches!(character, '(' | '[' | '{')) - i32::from(matches!(character, ')' | ']' | '}'))
}

/// The byte offsets of the characters outside all brackets.
fn top_level(text: &str) -> impl Iterator<Item = usize> {
    let mut depth = 0;
    text.char_indices().filter_map(move |(at, character)| {
        depth += nesting(character);
        (depth == 0).then_some(at)
    })
}

#[derive(Debug, Default)]
pub struct Outline {
    pub statements: Vec<Statement>,
    mentions: HashMap<String, Vec<usize>>,
}

impl Outline {
    pub fn parse(source: &str) -> Outline {
        let mut outline = Outline::default();
        for (line, text) in logical_lines(source) {
            let indent = 2 * (text.len() - text.trim_start().len());
            let whole = Statement { line, text: text.trim().to_owned(), parent: None, indent };
            let is_colon = |&at: &usize| whole.text[at..].starts_with(':') && !whole.text[at..].starts_with(":=");
            let colon = top_level(&whole.text).find(is_colon).filter(|_| COMPOUND.contains(&whole.keyword()));
            if let Some(colon) = colon {
                outline.push(line, indent, &whole.text[..colon]);
            }
            for simple in whole.text[colon.map_or(0, |colon| colon + 1)..].split(';') {
                outline.push(line, indent + usize::from(colon.is_some()), simple.trim());
            }
        }
        outline
    }

    fn push(&mut self, line: u32, indent: usize, text: &str) {
        if text.is_empty() {
            return;
        }
        let last = self.statements.len().checked_sub(1);
        let parent = last.and_then(|last| self.within(last).find(|&index| self.statements[index].indent < indent));
        for name in names(text).collect::<HashSet<_>>() {
            self.mentions.entry(name.to_owned()).or_default().push(self.statements.len());
        }
        self.statements.push(Statement { line, text: text.to_owned(), parent, indent });
    }

    /// The last statement that starts on or before `line`.
    pub fn at(&self, line: u32) -> Option<usize> {
        self.statements.partition_point(|statement| statement.line <= line).checked_sub(1)
    }

    /// A statement, and then each that encloses it.
    pub fn within(&self, index: usize) -> impl Iterator<Item = usize> {
        std::iter::successors(Some(index), |&index| self.statements[index].parent)
    }

    /// The same, short of the function's `def`.
    pub fn within_function(&self, index: usize) -> impl Iterator<Item = usize> {
        self.within(index).take_while(|&index| self.statements[index].keyword() != "def")
    }

    pub fn function_of(&self, index: usize) -> Option<usize> {
        self.within(index).find(|&index| self.statements[index].keyword() == "def")
    }

    pub fn body(&self, header: usize) -> Range<usize> {
        let later = self.statements[header + 1..].iter();
        header + 1..header + 1 + later.take_while(|inner| inner.indent > self.statements[header].indent).count()
    }

    /// The statements in which `name` occurs.
    pub fn mentions(&self, name: &str) -> impl Iterator<Item = (usize, &Statement)> + use<'_> {
        self.mentions.get(name).into_iter().flatten().map(|&index| (index, &self.statements[index]))
    }

    /// The bodies of the functions called `name`, and the statements that give that name to a lambda.
    pub fn definitions<'a>(&'a self, name: &'a str) -> impl Iterator<Item = Range<usize>> {
        self.mentions(name).filter_map(move |(index, statement)| match statement.keyword() {
            "def" => (calls(&statement.text).next() == Some(name)).then(|| self.body(index)),
            _ if !statement.text.contains("lambda") => None,
            _ => {
                let (target, value, _) = statement.assignment()?;
                (target == name && value.starts_with("lambda")).then_some(index..index + 1)
            }
        })
    }

    pub fn is_property(&self, name: &str) -> bool {
        let is_decorated = |body: Range<usize>| {
            let above = body.start.checked_sub(2).map_or("", |index| &self.statements[index].text);
            above.starts_with('@') && above.contains("property")
        };
        self.definitions(name).any(is_decorated)
    }

    /// The statements of the functions and properties that `text` uses, going by their names alone.
    pub fn used_by<'a>(&'a self, text: &'a str) -> impl Iterator<Item = usize> {
        let properties = names(text).filter(|name| self.is_property(name));
        let used: HashSet<&str> = calls(text).chain(properties).collect();
        used.into_iter().flat_map(|name| self.definitions(name).flatten())
    }

    /// These statements and all that they use in turn, each once.
    pub fn reach(&self, statements: impl IntoIterator<Item = usize>) -> impl Iterator<Item = usize> {
        let mut seen: HashSet<usize> = statements.into_iter().collect();
        let mut pending: Vec<usize> = seen.iter().copied().collect();
        std::iter::from_fn(move || {
            let index = pending.pop()?;
            pending.extend(self.used_by(&self.statements[index].text).filter(|&used| seen.insert(used)));
            Some(index)
        })
    }
}

/// Each with the number of its first line.
fn logical_lines(source: &str) -> Vec<(u32, String)> {
    let mut lines = vec![(1, String::new())];
    let (mut rest, mut line, mut depth) = (source, 1, 0);
    while let Some(character) = rest.chars().next() {
        let length = match character {
            '#' => rest.find('\n').unwrap_or(rest.len()),
            '\\' => rest.find('\n').map_or(rest.len(), |end| end + 1),
            '"' | '\'' => string_length(rest),
            _ => character.len_utf8(),
        };
        let token;
        (token, rest) = rest.split_at(length);
        line += token.matches('\n').count() as u32;
        depth = (depth + nesting(character)).max(0);
        let last = lines.len() - 1;
        match character {
            '\n' if depth == 0 => lines.push((line, String::new())),
            '#' | '\r' => {}
            '\n' | '\\' => lines[last].1.push(' '),
            '"' | '\'' => empty_string(token, &mut lines[last].1),
            _ => lines[last].1.push(character),
        }
    }
    lines
}

/// Adds `""` to a line, and for `f"part-{n}"` also `[n]`.
fn empty_string(literal: &str, line: &mut String) {
    let prefix = line.split_off(line.trim_end_matches(is_name_part).len());
    let is_formatted = ["f", "rf", "fr"].iter().any(|known| prefix.eq_ignore_ascii_case(known));
    line.extend([if is_formatted { "" } else { &prefix }, "\"\""]);
    for field in literal.split('{').skip(1).filter(|_| is_formatted) {
        let expression = field.split(['}', ':', '!']).next().unwrap_or_default();
        line.extend(names(expression).flat_map(|name| ["[", name, "]"]));
    }
}

fn string_length(text: &str) -> usize {
    let quote = if text.starts_with("\"\"\"") || text.starts_with("'''") { &text[..3] } else { &text[..1] };
    let mut characters = text.char_indices().skip(quote.len());
    while let Some((at, character)) = characters.next() {
        if character == '\\' {
            characters.next();
        } else if text[at..].starts_with(quote) {
            return at + quote.len();
        }
    }
    text.len()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn statements_survive_strings_brackets_and_one_liners() {
        let source =
            "def f(a,\r\n      b):  # (\r\n    '''while x:\r\n'''\r\n\r\n    while a[1:]: g(')'); b += 1\r\nh()";
        let outline = Outline::parse(source);
        let found: Vec<_> = outline.statements.iter().map(|s| (s.line, s.keyword(), s.parent)).collect();
        let expected = [
            (1, "def", None),
            (3, "", Some(0)),
            (6, "while", Some(0)),
            (6, "g", Some(2)),
            (6, "b", Some(2)),
            (7, "h", None),
        ];
        assert_eq!(found, expected);
        assert_eq!(outline.statements[4].assignment(), Some(("b", "1", true)));
        assert_eq!(outline.body(2), 3..5);
    }

    #[test]
    fn a_formatted_string_keeps_its_names() {
        let outline = Outline::parse("if'{a}': open(f'{b.c}-{d[\"e\"]:>{g}}', 'w')");
        assert_eq!(
            Vec::from_iter(outline.statements.iter().flat_map(|s| names(&s.text))),
            ["open", "b", "c", "d", "e", "g"]
        );
        assert_eq!(first_argument(&outline.statements[1].text, "open"), Some("\"\"[b][c][d][e][g]"));
    }

    proptest::proptest! {
        #[test]
        fn any_text_can_be_outlined(source in "[ \n\t\\\\#'\"():;=+<a-cé]{0,40}(while |def |if )?[ \n():=a-cé]{0,20}") {
            let outline = Outline::parse(&source);
            for (index, statement) in outline.statements.iter().enumerate() {
                statement.assignment();
                proptest::prop_assert!(statement.parent.is_none_or(|parent| outline.body(parent).contains(&index)));
            }
        }
    }
}
