//! A library's own options, as further axes of a grid.

use super::{Combination, Grid, Plan};
use crate::case::Case;
use serde_json::Value;
use std::str::FromStr;

/// `NAME=VALUE,...` from the command line.
#[derive(Clone, Debug)]
pub struct OptionAxis {
    name: String,
    values: Vec<Value>,
}

impl FromStr for OptionAxis {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let is_whole = |&(name, values): &(&str, &str)| !name.is_empty() && !values.split(',').any(str::is_empty);
        let (name, values) =
            text.split_once('=').filter(is_whole).ok_or("write it like kernel=IntraNode,AsyncLL or blocks=64")?;
        let value = |word: &str| serde_json::from_str(word).ok().filter(is_plain).unwrap_or_else(|| word.into());
        Ok(Self { name: name.to_owned(), values: values.split(',').map(value).collect() })
    }
}

fn is_plain(value: &Value) -> bool {
    value.is_string() || value.is_number() || value.is_boolean()
}

impl Plan {
    /// Gives every grid these axes, in place of its own of the same names.
    pub fn with_options(mut self, axes: &[OptionAxis]) -> Self {
        for grid in &mut self.grids {
            grid.options.extend(axes.iter().map(|axis| (axis.name.clone(), axis.values.clone())));
        }
        self
    }
}

impl Grid {
    pub(super) fn validate_options(&self) -> Result<(), String> {
        match self.options.iter().find(|(_, values)| values.is_empty() || !values.iter().all(is_plain)) {
            Some((name, _)) => Err(format!("`options.{name}` needs a list of strings, numbers or booleans")),
            None => Ok(()),
        }
    }

    /// Each case once for every combination of the options.
    pub(super) fn with_options(&self, mut combinations: Vec<Combination>) -> Vec<Combination> {
        for (name, values) in &self.options {
            let vary = |combination| match combination {
                Ok(case) => Vec::from_iter(values.iter().map(|value| Ok(with_option(&case, name, value)))),
                skipped => vec![skipped],
            };
            combinations = combinations.into_iter().flat_map(vary).collect();
        }
        combinations
    }
}

fn with_option(case: &Case, name: &str, value: &Value) -> Case {
    let (mut case, shown) = (case.clone(), value.as_str().map_or_else(|| value.to_string(), str::to_owned));
    case.detail += &format!("{}{name}={shown}", if case.detail.is_empty() { "" } else { ", " });
    case.options.insert(name.to_owned(), value.clone());
    case
}

#[cfg(test)]
mod tests {
    use super::*;

    const GRID: &str = "[[grid]]\nworkloads=['all-gather']\nsizes=[8]\n";

    #[test]
    fn options_multiply_the_cases_and_the_command_line_replaces_the_plans() {
        let plan = Plan::parse(&format!("{GRID}options={{blocks=[1], kernel=['a', 'b']}}")).unwrap();
        let cases = plan.with_options(&["blocks=8,true".parse().unwrap()]).cases(2).unwrap().runnable;
        let details = Vec::from_iter(cases.iter().map(|case| case.detail.as_str()));
        assert_eq!(
            details,
            ["blocks=8, kernel=a", "blocks=8, kernel=b", "blocks=true, kernel=a", "blocks=true, kernel=b"]
        );
        assert_eq!((&cases[0].options["blocks"], &cases[2].options["blocks"]), (&8.into(), &true.into()));
    }

    #[test]
    fn an_option_without_plain_values_is_refused() {
        for values in ["[]", "[[1]]"] {
            assert!(Plan::parse(&format!("{GRID}options.a={values}")).unwrap_err().contains("`options.a` needs"));
        }
        assert!(["a", "=1", "a=", "a=1,,2"].iter().all(|text| text.parse::<OptionAxis>().is_err()));
    }
}
