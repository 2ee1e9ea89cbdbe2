//! Reading `--factor`, `--factors` and `--failing`.

use super::lists::read_lines;
use hangdog_model::search::Factor;
use hangdog_runner::settings::comma_list;
use hangdog_search::isolate::{Config, MOST_FACTORS, MOST_LEVELS};
use hangdog_sys::error::{Error, Result};
use std::path::Path;

fn split_at_commas(text: &str) -> Vec<String> {
    comma_list(text).iter().map(|piece| piece.trim().to_owned()).collect()
}

fn parse_factor(text: &str) -> Result<Factor, String> {
    let (name, levels) = text.split_once('=').ok_or("it has no `=`")?;
    let (name, levels) = (name.trim(), split_at_commas(levels));
    let is_word = |c: char| c.is_ascii_alphanumeric() || "_-.".contains(c);
    if !name.starts_with(|c: char| c.is_ascii_alphabetic() || c == '_') || !name.chars().all(is_word) {
        return Err(format!("`{name}` cannot name a factor; use letters, digits and `_`"));
    } else if ["items", "items_file"].contains(&name) {
        return Err(format!("the name `{name}` is taken by shrink"));
    } else if levels.len() > MOST_LEVELS {
        return Err(format!("it has more than {MOST_LEVELS} levels"));
    }
    match levels.iter().enumerate().find(|&(at, level)| levels[..at].contains(level)) {
        Some((_, level)) => Err(format!("the level `{level}` is given twice")),
        None => Ok(Factor { name: name.to_owned(), levels }),
    }
}

pub fn read_factors(options: &[String], file: Option<&Path>) -> Result<Vec<Factor>> {
    let mut given = Vec::new();
    if let Some(file) = file {
        let lines = read_lines("--factors", file)?.into_iter().filter(|(_, line)| !line.starts_with('#'));
        for (number, line) in lines {
            let factor =
                parse_factor(&line).and_then(|factor| match factor.levels.last().is_some_and(String::is_empty) {
                    // More often a spreadsheet's padding than a level.
                    true => Err("it ends without a level; an empty level goes first, as in `NAME=,A`".to_owned()),
                    false => Ok(factor),
                });
            given.push((format!("{} line {number}", file.display()), factor));
        }
    }
    given.extend(options.iter().map(|option| (format!("--factor {option}"), parse_factor(option))));
    let mut factors: Vec<Factor> = Vec::new();
    for (origin, factor) in given {
        let factor = factor.map_err(|problem| {
            Error::usage(format!("{origin}: {problem}")).hint("write NAME=A,B,..., with \\, for a comma inside a level")
        })?;
        if factors.iter().any(|earlier| earlier.name == factor.name) {
            return Err(Error::usage(format!("{origin}: {} is already a factor", factor.name))
                .hint("give all its levels in one place"));
        } else if factors.len() == MOST_FACTORS {
            return Err(Error::usage(format!("there are more than {MOST_FACTORS} factors"))
                .hint("fix the least likely ones in the command"));
        }
        factors.push(factor);
    }
    if factors.iter().all(|factor| factor.levels.len() < 2) {
        return Err(
            Error::usage("no factor has two levels, so there is nothing to vary").hint("write --factor NAME=A,B")
        );
    }
    Ok(factors)
}

/// A factor that is not named is at its first level.
pub fn read_failing(text: &str, factors: &[Factor]) -> Result<Config> {
    let mut config = vec![None; factors.len()];
    for setting in split_at_commas(text) {
        let refuse = |problem: &str, hint: String| Error::usage(format!("--failing {setting}: {problem}")).hint(hint);
        let (name, level) =
            setting.split_once('=').ok_or_else(|| refuse("it has no `=`", "write NAME=A,NAME=B".into()))?;
        let names = || factors.iter().map(|factor| &*factor.name).collect::<Vec<_>>().join(", ");
        let at = factors.iter().position(|factor| factor.name == name.trim());
        let at = at.ok_or_else(|| refuse("there is no such factor", format!("the factors are {}", names())))?;
        let level = factors[at].levels.iter().position(|known| known == level.trim());
        let level = level.ok_or_else(|| {
            refuse("there is no such level", format!("its levels are {}", factors[at].levels.join(", ")))
        })?;
        if config[at].replace(level).is_some() {
            return Err(refuse("that factor is given twice", "give one level for each".into()));
        }
    }
    Ok(config.into_iter().map(Option::unwrap_or_default).collect())
}

#[cfg(test)]
mod tests {
    use super::*;

    fn factors(options: &[&str]) -> Result<Vec<Factor>> {
        read_factors(&options.iter().map(|&option| option.to_owned()).collect::<Vec<_>>(), None)
    }

    #[test]
    fn a_level_may_hold_commas_equals_signs_or_nothing() {
        let factors = factors(&[r"shape=1\,32, 2\,64", "flag=,--x=1", "fixed=7"]).unwrap();
        assert_eq!(
            (&factors[0].levels, &factors[1].levels),
            (&vec!["1,32".to_owned(), "2,64".to_owned()], &vec![String::new(), "--x=1".to_owned()])
        );
        assert_eq!(read_failing(r"flag=--x=1,shape=2\,64", &factors).unwrap(), [1, 1, 0]);
    }

    proptest::proptest! {
        #![proptest_config(crate::fuzz::cases(256))]

        #[test]
        fn any_factor_is_read_or_refused_and_its_levels_can_be_named(text in r"a ?=[ab=, é{]{0,12}|.{0,12}", failing in r"[ab=,\\ ]{0,8}") {
            if let Ok(factors) = factors(&[&text]) {
                let _ = read_failing(&failing, &factors);
                let Factor { name, levels } = &factors[0];
                for (at, level) in levels.iter().enumerate() {
                    let named = format!("{name}={}", level.replace(',', r"\,"));
                    assert_eq!(read_failing(&named, &factors).unwrap(), [at]);
                }
            }
        }
    }

    #[test]
    fn mistakes_are_named() {
        for (options, cause) in [
            (&["a"][..], "no `=`"),
            (&["a=1,1"], "twice"),
            (&["a=1,2", "a=3"], "already"),
            (&["a b=1,2"], "cannot name"),
            (&["a=1"], "two levels"),
        ] {
            assert!(factors(options).unwrap_err().to_string().contains(cause), "{cause}");
        }
        for (failing, cause) in [("b=1", "no such factor"), ("a=3", "no such level"), ("a=1,a=2", "twice")] {
            assert!(
                read_failing(failing, &factors(&["a=1,2"]).unwrap()).unwrap_err().to_string().contains(cause),
                "{cause}"
            );
        }
    }
}
