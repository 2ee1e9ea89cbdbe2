//! Values on the command line.

use hangdog_runner::settings::{SlotVariable, comma_list};
use hangdog_sys::error::{Error, Result};
use regex::Regex;
use std::path::Component;
use std::sync::LazyLock;

const LONGEST_SECONDS: f64 = 365.0 * 86400.0;

/// In seconds. Units longer than days are refused, since `5M` would be five months.
pub fn duration(text: &str) -> Result<f64> {
    static FORM: LazyLock<Regex> = LazyLock::new(|| {
        Regex::new(r"^(\s*\d+(\.\d+)?\s*(us|ms|s|secs?|seconds?|m|mins?|minutes?|h|hrs?|hours?|d|days?))+\s*$")
            .expect("a valid pattern")
    });
    let seconds =
        FORM.is_match(text).then(|| humantime::parse_duration(text).ok()).flatten().map(|parsed| parsed.as_secs_f64());
    match seconds {
        None if text.parse::<f64>().is_ok_and(|number| number > 0.0 && number <= LONGEST_SECONDS) => {
            Err(Error::usage(format!("`{text}` has no unit"))
                .hint(format!("write {text}s for seconds, or use ms, m or h")))
        }
        None => Err(Error::usage(format!("`{text}` is not a duration")).hint("write it like 750ms, 3s, 10m or 8h")),
        Some(seconds) if seconds <= 0.0 || seconds > LONGEST_SECONDS => {
            Err(Error::usage(format!("`{text}` is out of range")).hint("give more than zero and at most 365d"))
        }
        Some(seconds) => Ok(seconds),
    }
}

/// In bytes, and perhaps none.
pub fn size(text: &str) -> Result<u64> {
    if text == "0" { Ok(0) } else { hangdog_stress::parse_size(text).map_err(Error::usage) }
}

pub fn pattern(text: &str) -> Result<Regex> {
    Regex::new(text).map_err(|error| {
        let explained = error.to_string();
        let reason = explained.lines().last().unwrap_or_default().trim_start_matches("error: ");
        Error::usage(format!("`{text}` is not a regular expression: {reason}"))
            .hint("put a backslash before ( [ . + * or ? to match it literally")
    })
}

pub fn file_pattern(text: &str) -> Result<glob::Pattern> {
    glob::Pattern::new(text).map_err(|error| {
        Error::usage(format!("`{text}` is not a glob: {}", error.msg)).hint("write it like 'logs/**/*.log'")
    })
}

/// A glob for the paths in stacks. Those are absolute, so a glob that starts with `.` or `..` is made so too.
pub fn code_pattern(text: &str) -> Result<String> {
    file_pattern(text)?;
    let mut parts = std::path::Path::new(text).components().peekable();
    let Some(first) = parts.peek() else { return Err(Error::usage("the glob is empty")) };
    if !matches!(first, Component::CurDir | Component::ParentDir) {
        return Ok(text.to_owned());
    }
    let mut folder = std::env::current_dir()?;
    while let Some(part) = parts.next_if(|part| matches!(part, Component::CurDir | Component::ParentDir)) {
        if part == Component::ParentDir {
            folder.pop();
        }
    }
    let folder = std::path::PathBuf::from(glob::Pattern::escape(&folder.to_string_lossy()));
    Ok(folder.join(std::path::PathBuf::from_iter(parts)).to_string_lossy().into_owned())
}

/// Reads `NAME=A,B,...`.
pub fn slot_variable(text: &str) -> Result<SlotVariable> {
    let is_name = |name: &str| {
        name.starts_with(|c: char| !c.is_ascii_digit()) && name.chars().all(|c| c.is_ascii_alphanumeric() || c == '_')
    };
    let Some((name, list)) = text.split_once('=').filter(|(name, _)| is_name(name)) else {
        return Err(Error::usage(format!("`{text}` is not NAME=A,B,..."))
            .hint("a name has letters, digits and underscores; \\, is a comma inside a value"));
    };
    Ok(SlotVariable { name: name.to_owned(), values: comma_list(list) })
}

/// A share of trials: `5%`, or `0.05`.
pub fn rate(text: &str) -> Result<f64> {
    let (number, whole) = text.strip_suffix('%').map_or((text, 1.0), |number| (number, 100.0));
    let share =
        number.trim().parse::<f64>().ok().map(|number| number / whole).filter(|share| (1e-9..1.0).contains(share));
    share.ok_or_else(|| {
        Error::usage(format!("`{text}` is not a rate between 0% and 100%")).hint("write it like 5% or 0.1%")
    })
}

#[cfg(test)]
mod tests {
    use super::*;
    use proptest::prelude::*;

    const DURATION: &str = "( ?(0|[0-9]{1,21}|18446744073709551615)([.,][0-9]{0,25})? ?(ns|us|ms|s|m|h|d|y|S|)){1,3}";

    proptest! {
        #![proptest_config(crate::fuzz::cases(256))]

        #[test]
        fn any_text_is_read_within_range_or_refused(text in prop_oneof![".{0,12}", DURATION, "[-+0-9.e%KMGTiB ]{0,24}"]) {
            prop_assert!(duration(&text).ok().is_none_or(|seconds| seconds > 0.0 && seconds <= LONGEST_SECONDS));
            prop_assert!(rate(&text).ok().is_none_or(|share| share > 0.0 && share < 1.0));
            prop_assert!(size(&text).ok().is_none_or(|bytes| bytes > 0 || text == "0"));
        }

        #[test]
        fn durations_and_sizes_mean_what_they_say(whole in 1..300u64, tenths in 0..10u64, unit in 0..5usize) {
            let (name, seconds) = [("ms", 1e-3), ("s", 1.0), ("m", 60.0), ("h", 3600.0), ("d", 86400.0)][unit];
            let read = duration(&format!("{whole}.{tenths}{name}")).unwrap();
            prop_assert!((read / seconds - (10 * whole + tenths) as f64 / 10.0).abs() < 1e-9);
            prop_assert_eq!(size(&format!("{whole}{}", ["", "K", "M", "G", "T"][unit])).unwrap(), whole << (10 * unit));
        }
    }

    #[test]
    fn durations_need_a_sensible_unit() {
        assert_eq!(["750ms", "1.5s", "1h30m", "2 min"].map(|text| duration(text).unwrap()), [0.75, 1.5, 5400.0, 120.0]);
        for refused in ["5", "5M", "0s", "-1s", "", "1y", "400d", "99999999999999999999s"] {
            assert!(duration(refused).is_err(), "{refused}");
        }
    }

    #[test]
    fn a_comma_can_be_kept_in_a_level() {
        assert_eq!(slot_variable(r"GPUS=0\,1,2\,3").unwrap().values, ["0,1", "2,3"]);
    }
}
