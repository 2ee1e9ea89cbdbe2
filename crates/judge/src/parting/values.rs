//! Compares the values that two sets of ranks hold.

use super::code::{Code, are_related};
use super::witness::Witness;
use crate::phrases::{grouped, listed_with};
use hangdog_model::Scope;
use hangdog_model::{Difference, Frame, SideValue, Value, words};
use hangdog_runtimes::names_the_rank;
use hangdog_runtimes::python_objects::SIZE_ATTRIBUTES;
use std::collections::HashMap;

/// Of each side, the values of so many ranks are compared.
const MOST_RANKS: usize = 64;
/// The last parts of names whose values differ between ranks in any job.
const OWN_TO_EACH_RANK: [&str; 5] = ["pid", "seed", "port", "index", "device"];

/// One name in one function, with its value on each rank that has it.
pub struct Variable<'a> {
    frame: &'a Frame,
    path: &'a str,
    sides: [Vec<(u32, &'a Value)>; 2],
}

/// The variables that both sides have, innermost first.
pub fn compare<'a>(sides: [&[&'a Witness<'a>]; 2]) -> Vec<Variable<'a>> {
    let (mut variables, mut places) = (Vec::new(), HashMap::new());
    for (side, witnesses) in sides.into_iter().enumerate() {
        for witness in witnesses.iter().take(MOST_RANKS) {
            for Scope { frame, values } in &witness.trail.scopes {
                for (path, value) in values {
                    let place = *places.entry((frame.file_name(), frame.bare_name(), path)).or_insert_with(|| {
                        variables.push(Variable { frame, path, sides: Default::default() });
                        variables.len() - 1
                    });
                    variables[place].sides[side].push((witness.rank, value));
                }
            }
        }
    }
    // An object says something only beside a `None`.
    let is_comparable =
        |it: &Variable| it.values().any(|it| *it == Value::None) || it.values().all(|it| *it != Value::Other);
    variables.retain(|variable| variable.sides.iter().all(|side| !side.is_empty()) && is_comparable(variable));
    variables
}

impl<'a> Variable<'a> {
    fn values(&self) -> impl Iterator<Item = &'a Value> {
        self.sides.iter().flatten().map(|&(_, value)| value)
    }

    pub fn is_users(&self) -> bool {
        self.frame.user
    }

    pub fn is_in(&self, function: &Frame) -> bool {
        (self.frame.file_name(), self.frame.bare_name()) == (function.file_name(), function.bare_name())
    }

    /// Whether code that uses these names depends on it. Of what lies inside an object, only its sizes are taken to.
    pub fn is_read_by(&self, names: &[&str]) -> bool {
        let is_a_size = self.is_size() || SIZE_ATTRIBUTES.iter().any(|name| self.path.ends_with(name));
        names.iter().any(|name| are_related(name, self.path) && (is_a_size || self.path.len() <= name.len()))
    }

    /// Whether no rank of one side has a value that a rank of the other has.
    pub fn differs(&self) -> bool {
        !self.sides[0].iter().any(|(_, own)| self.sides[1].iter().any(|(_, theirs)| own == theirs))
    }

    /// Floats differ between ranks as a matter of course.
    pub fn is_discrete(&self) -> bool {
        self.values().any(|value| !matches!(value, Value::Float(bits) if f64::from_bits(*bits).is_finite()))
    }

    pub fn is_a_switch(&self) -> bool {
        self.values().all(|value| matches!(value, Value::None | Value::Other | Value::Flag(_)))
    }

    pub fn is_size(&self) -> bool {
        self.values().all(|value| matches!(value, Value::Length(_) | Value::Shape(_)))
    }

    pub fn is_the_rank(&self) -> bool {
        names_the_rank(self.path)
            || self.sides.iter().flatten().all(|&(rank, value)| *value == Value::Integer(rank.into()))
    }

    /// Whether it would differ in a healthy job too, or only because one side has gone further.
    pub fn differs_by_nature(&self, code: &Code) -> bool {
        let counts =
            self.values().all(|value| matches!(value, Value::Integer(_))) && code.is_counter(self.frame, self.path);
        counts
            || self.is_the_rank()
            || OWN_TO_EACH_RANK.iter().any(|name| self.path.rsplit(['.', '_']).next() == Some(name))
    }

    /// Whether the ranks of each side have one value.
    pub fn is_alike_within_sides(&self) -> bool {
        self.sides.iter().all(|side| side.iter().all(|(_, value)| *value == side[0].1))
    }

    pub fn depth(&self) -> usize {
        self.path.matches(['.', '[']).count()
    }

    pub fn in_words(&self) -> Difference {
        let name = match self.values().next() {
            Some(Value::Length(_)) if self.is_size() => format!("len({})", self.path),
            Some(Value::Shape(_)) if self.is_size() => format!("{}.shape", self.path),
            _ => self.path.to_owned(),
        };
        let show = |digits| self.sides.each_ref().map(|side| range_in_words(side, digits, self.is_size()));
        let shown = [3, 6].into_iter().map(show).find(|[a, b]| a != b).unwrap_or_else(|| show(17));
        let side = |(ranks, value): (&Vec<(u32, &Value)>, String)| SideValue {
            who: words::ranks(ranks.iter().map(|it| it.0)),
            value,
        };
        Difference {
            name,
            function: self.frame.function.clone(),
            sides: self.sides.iter().zip(shown).map(side).collect(),
        }
    }
}

fn number(value: &Value) -> Option<f64> {
    match *value {
        Value::Integer(number) => Some(number as f64),
        Value::Length(length) => Some(length as f64),
        Value::Float(bits) => Some(f64::from_bits(bits)).filter(|number| number.is_finite()),
        _ => None,
    }
}

/// A value as Python would print it, with a float rounded to so many digits.
fn value_in_words(value: &Value, digits: usize, is_named_as_size: bool) -> String {
    match value {
        Value::None => "None".to_owned(),
        Value::Other => "an object".to_owned(),
        Value::Flag(flag) => if *flag { "True" } else { "False" }.to_owned(),
        Value::Integer(number) => number.to_string(),
        Value::Float(bits) => {
            let rounded = format!("{:.*e}", digits - 1, f64::from_bits(*bits)).parse().unwrap_or(f64::NAN);
            format!("{rounded:?}").to_lowercase()
        }
        Value::Length(length) if is_named_as_size => length.to_string(),
        Value::Length(length) => format!("of length {length}"),
        Value::Shape(sides) if is_named_as_size => format!("{sides:?}"),
        Value::Shape(sides) => format!("of shape {sides:?}"),
    }
}

fn range_in_words(side: &[(u32, &Value)], digits: usize, is_size: bool) -> String {
    let mut values = Vec::from_iter(side.iter().map(|&(_, value)| value));
    values.sort_by(|a, b| number(a).unwrap_or(f64::NAN).total_cmp(&number(b).unwrap_or(f64::NAN)));
    let distinct = grouped(values.iter().map(|value| value_in_words(value, digits, is_size)), String::clone);
    let distinct = Vec::from_iter(distinct.into_iter().map(|(text, _)| text));
    match &distinct[..] {
        [_, _] if values.iter().all(|value| !matches!(value, Value::Float(_))) => listed_with(&distinct, "or"),
        [least, .., most] if values.iter().all(|value| number(value).is_some()) => format!("{least} to {most}"),
        _ => listed_with(&distinct, "or"),
    }
}
