//! What runtimes and launchers print when a job ends badly.

use crate::known;
use crate::lookup::timeouts;
use crate::runtime::{Runtime, Timeout};
use regex::{Regex, bytes};
use std::sync::LazyLock;

fn compiled(reports: fn(&Runtime) -> &'static [&'static str]) -> Vec<Regex> {
    let patterns = known::ALL.iter().flat_map(|runtime| reports(runtime));
    patterns.map(|pattern| Regex::new(pattern).expect("a valid pattern")).collect()
}

/// The rank, where it is named, and the signal of a crash that a launcher has reported.
pub fn crash_in(output: &str) -> Option<(Option<u32>, i32)> {
    static REPORTS: LazyLock<Vec<Regex>> = LazyLock::new(|| compiled(|runtime| runtime.crash_reports));
    let found = REPORTS.iter().find_map(|report| report.captures(output))?;
    Some((found.name("rank").and_then(|rank| rank.as_str().parse().ok()), found["signal"].parse().ok()?))
}

/// A job's output up to the line at which its launcher begins to tell of the failure.
pub fn before_epilogue(output: &str) -> &str {
    static STARTS: LazyLock<Vec<Regex>> = LazyLock::new(|| compiled(|runtime| runtime.epilogues));
    let found = STARTS.iter().filter_map(|start| start.find(output)).map(|found| found.start()).min();
    found.map_or(output, |at| &output[..output[..at].rfind('\n').unwrap_or(0)])
}

pub fn unfinalized_rank_in(output: &str) -> Option<u32> {
    static REPORTS: LazyLock<Vec<Regex>> = LazyLock::new(|| compiled(|runtime| runtime.unfinalized_reports));
    REPORTS.iter().find_map(|report| report.captures(output))?["rank"].parse().ok()
}

/// The timeout that these words say has expired. All of a job's output passes through here.
pub fn timeout_in(text: &[u8]) -> Option<&'static Timeout> {
    static WORDS: LazyLock<bytes::RegexSet> =
        LazyLock::new(|| bytes::RegexSet::new(timeouts().map(|timeout| timeout.words)).expect("valid patterns"));
    // Every pattern holds one of these, and a search for them is many times as fast.
    static HINT: LazyLock<bytes::Regex> =
        LazyLock::new(|| bytes::Regex::new("imeout|imed out|TIME|got stuck|monitoredB").expect("a valid pattern"));
    if !HINT.is_match(text) {
        return None;
    }
    timeouts().nth(WORDS.matches(text).iter().next()?)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_timeout_is_known_by_its_words() {
        for (words, name) in [
            ("[Rank 0] Watchdog caught collective operation timeout: WorkNCCL(SeqNum=7", "torch's watchdog"),
            ("timeout - timeout watchdog detected operation timeout", "torch's watchdog"),
            ("ProcessGroupNCCL's watchdog got stuck for 480 seconds", "torch's watchdog"),
            ("Timed out waiting 5000ms for recv operation to complete", "torch's timeout"),
            ("[Rank 0]: Ranks 1 failed to pass monitoredBarrier in 2000 ms", "torch's timeout"),
            ("TIMEOUT: device timeout, potential hang detected", "tt-metal's operation timeout"),
            ("Device 0: Timeout (10000 ms) waiting for physical cores to finish", "tt-metal's operation timeout"),
            ("Failed: Timeout (>5.0s) from pytest-timeout.", "pytest-timeout"),
            ("+++++++++++ Timeout +++++++++++", "pytest-timeout"),
            ("*** STEP 7.0 ON n1 CANCELLED AT 2026-01-01T12:00:00 DUE TO TIME LIMIT ***", "Slurm's time limit"),
        ] {
            assert_eq!(timeout_in(words.as_bytes()).map(|timeout| timeout.name), Some(name), "{words}");
        }
        assert_eq!(timeout_in(b"timeout: 300.0s\ntimeout method: signal\nplugins: timeout-2.4.0"), None);
    }
}
