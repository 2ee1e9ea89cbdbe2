//! The words, figures and tables that every format shares.

use anstyle::Style;
use hangdog_model::{Certainty, Counts, Culprit, Finding, RateEstimate, Summary, Unfinished, Verdict, signal_name};

/// A longer cell pushes only the rest of its own row along.
const WIDEST_COLUMN: usize = 160;

pub const BOLD: Style = Style::new().bold();

/// A job's text with nothing left in it that a terminal or a CI log would act on.
pub fn plain(text: &str) -> String {
    let mut characters = text.chars().peekable();
    let mut kept = String::new();
    while let Some(character) = characters.next() {
        match character {
            '\x1b' if characters.next_if_eq(&'[').is_some() => drop(characters.find(|last| ('@'..='~').contains(last))),
            '\t' | '\n' => kept.push(' '),
            '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}' | '\u{fffe}' | '\u{ffff}' => {}
            _ if character.is_control() => {}
            _ => kept.push(character),
        }
    }
    kept
}

/// Makes each line plain, and keeps the line breaks.
pub(crate) fn plain_lines(text: &str) -> String {
    text.split('\n').map(plain).collect::<Vec<_>>().join("\n")
}

/// A share as a percentage, with as many decimals as it takes not to read as nothing, or as everything.
pub fn percent(share: f64) -> String {
    let margin = share.min(1.0 - share) * 100.0;
    let decimals = if margin <= 0.0 { 0 } else { (-(2.0 * margin).log10()).ceil().clamp(1.0, 6.0) as usize };
    format!("{:.decimals$}%", share * 100.0)
}

/// Rounded up to two figures, so that the claim stays true.
pub fn bound(share: f64) -> String {
    let decimals = (1.0 - (share * 100.0).log10().floor()).clamp(0.0, 9.0) as i32;
    format!("{}%", (share * 100.0 * 10f64.powi(decimals)).ceil() / 10f64.powi(decimals))
}

/// Rounded down, so that the claim stays true.
pub(crate) fn confidence(share: f64) -> String {
    format!("{:.0}%", (share * 100.0).floor())
}

pub fn rate(rate: &RateEstimate) -> String {
    match rate.estimate {
        0.0 => format!("under {} at 95% confidence", bound(rate.high)),
        estimate => format!("{} (95%: {} to {})", percent(estimate), percent(rate.low), percent(rate.high)),
    }
}

/// `41 pass, 1 hang`
pub fn counts(counts: Counts) -> String {
    let seen = Verdict::MOST_SEVERE_FIRST.into_iter().rev().filter(|&verdict| counts.of(verdict) > 0);
    seen.map(|verdict| format!("{} {verdict}", counts.of(verdict))).collect::<Vec<_>>().join(", ")
}

/// Rows of cells, in columns.
pub fn table(indent: &str, rows: &[Vec<String>]) -> String {
    let width = |column: usize| {
        let padded = rows.iter().filter(|row| row.len() > column + 1);
        padded.map(|row| row[column].chars().count()).max().unwrap_or(0).min(WIDEST_COLUMN)
    };
    let widths: Vec<usize> = (0..rows.iter().map(Vec::len).max().unwrap_or(0)).map(width).collect();
    let line = |row: &Vec<String>| {
        let cells: String = row.iter().zip(&widths).map(|(cell, &width)| format!("{cell:width$}   ")).collect();
        format!("{indent}{}\n", cells.trim_end())
    };
    rows.iter().map(line).collect()
}

pub(crate) fn rate_row(name: String, seen: Counts, estimate: Option<RateEstimate>) -> Vec<String> {
    vec![name, counts(seen), estimate.as_ref().map(rate).unwrap_or_default()]
}

pub fn who(culprit: &Culprit) -> String {
    culprit.rank.map_or_else(|| format!("pid {}", culprit.pid), |rank| format!("rank {rank}"))
}

/// What to call those that a finding names.
pub fn role(finding: &Finding) -> &'static str {
    match (finding.verdict, finding.certainty) {
        (Verdict::Slow, _) => "At work",
        (_, Some(Certainty::Suspected)) => "Suspect",
        _ => "Culprit",
    }
}

/// `100,000`
pub fn thousands(number: u64) -> String {
    let digits = number.to_string();
    let groups = digits.as_bytes().rchunks(3).rev().map(String::from_utf8_lossy);
    groups.collect::<Vec<_>>().join(",")
}

/// Why a record may not hold all that was planned.
pub fn cautions(summary: &Summary) -> Vec<String> {
    let unfinished = summary.unfinished.map(|unfinished| match unfinished {
        Unfinished::Running => "It was still running when this report was made.".to_owned(),
        Unfinished::Killed => "It was killed, or its machine went down, before it finished.".to_owned(),
        Unfinished::Unknown => "It has not finished, and may still be running on another host.".to_owned(),
    });
    let interrupted =
        summary.end.interrupted_by.map(|signal| format!("It was stopped early by {}.", signal_name(signal)));
    let error = summary.end.error.as_ref().map(|error| format!("hangdog could not go on: {error}"));
    [unfinished, interrupted, error].into_iter().flatten().collect()
}

/// Whether a command runs its trials at commits, settings or lists of its own choosing.
pub fn is_search(command: &str) -> bool {
    ["bisect", "isolate", "shrink", "verify", "hunt"].contains(&command)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_jobs_text_cannot_steer_the_terminal() {
        assert_eq!(plain("a\x1b[31mb\x1b]0;c\x07\r\n::error::d\u{202e}\u{9b}"), "ab]0;c ::error::d");
    }

    #[test]
    fn rates_never_round_to_a_stronger_claim() {
        assert_eq!([0.0238, 0.000_12, 0.9999, 1.0].map(percent), ["2.4%", "0.01%", "99.99%", "100%"]);
        assert_eq!([0.009_97, 0.0101, 0.259, 0.000_029_9].map(bound), ["1%", "1.1%", "26%", "0.003%"]);
    }
}
