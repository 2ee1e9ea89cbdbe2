//! What a failed job and its launcher have printed of the cause.

use hangdog_model::{Exception, Finding, Verdict, words};
use hangdog_runtimes::before_epilogue;
use regex::Regex;
use std::sync::LazyLock;

fn pattern(text: &str) -> Regex {
    Regex::new(text).expect("a valid pattern")
}

pub fn lacks_memory(text: &str) -> bool {
    static WORDS: LazyLock<Regex> =
        LazyLock::new(|| pattern(r"(?i)out of memory|OutOfMemory|can(no|')t allocate memory"));
    WORDS.is_match(text)
}

pub fn lost_a_peer(exception: &Exception) -> bool {
    static WORDS: LazyLock<Regex> = LazyLock::new(|| {
        pattern(concat!(
            r"(?i)(closed|reset) by (remote )?peer|peer (has )?closed|broken ?pipe|remote process exited|failed to recv",
            r"|^EOFError|^BrokenBarrier",
        ))
    });
    WORDS.is_match(&format!("{} {}", exception.kind, exception.message))
}

/// The last that is not mere fallout. The lines of several processes' tracebacks may be mixed.
pub fn exception_in(output: &str) -> Option<Exception> {
    static LAST_LINE: LazyLock<Regex> = LazyLock::new(|| pattern(r"^(?:\w+\.|<locals>\.)*(\w+)(?:: (.*))?$"));
    let (mut open, mut raised) = (0, Vec::new());
    for line in output.lines() {
        if line == "Traceback (most recent call last):" {
            open += 1;
        } else if let Some(found) = LAST_LINE.captures(line).filter(|_| open > 0) {
            open -= 1;
            let message = found.get(2).map_or("", |message| message.as_str()).to_owned();
            raised.push(Exception { kind: found[1].to_owned(), message, ..Exception::default() });
        }
    }
    raised.iter().rfind(|exception| !lost_a_peer(exception)).or(raised.last()).cloned()
}

/// Whether an exception or a last line says that something was waited for in vain.
pub fn speaks_of_giving_up(text: &str) -> bool {
    static WORDS: LazyLock<Regex> = LazyLock::new(|| {
        pattern(
            r"(?i)timed[ _-]?out|time-?out(error|expired|exception)|\btimeout\b *($|[^=: ]|: *[^\d ])|deadline[ _]?exceeded|g[ai]v(e|ing) up|^(Empty|Full)\b",
        )
    });
    WORDS.is_match(text)
}

/// Quotes what a failure's culprit printed first of its trouble, or else the last lines before the launcher's epilogue.
pub fn quote_output(finding: &mut Finding, output: &str) {
    const SHOWN_LINES: usize = 12;
    /// A complaint further up than this may be one that the job got over.
    const LINES_SEARCHED: usize = 400;
    static OF_A_CRASH: LazyLock<Regex> = LazyLock::new(|| {
        pattern(concat!(
            r"terminate called|Fatal Python error|Assertion .* failed|panicked at|ERROR: \w+Sanitizer|\*\*\* ",
            r"|double free|corrupted |free\(\): |Caught signal",
        ))
    });
    fn lines_of(text: &str) -> Vec<&str> {
        text.lines().filter(|line| !line.trim().is_empty()).collect()
    }
    let mut lines =
        Some(lines_of(before_epilogue(output))).filter(|it| !it.is_empty()).unwrap_or_else(|| lines_of(output));
    lines.drain(..lines.len().saturating_sub(LINES_SEARCHED));
    let (rank, has_crashed) = (finding.culprits.first().and_then(|it| it.rank), finding.verdict == Verdict::Crash);
    let tag = rank.map(|rank| format!("[rank{rank}]:")).filter(|tag| lines.iter().any(|line| line.starts_with(tag)));
    let complaint = lines.iter().position(|line| OF_A_CRASH.is_match(line)).filter(|_| has_crashed);
    match (complaint, tag) {
        (Some(start), _) => {
            // A tagged line is of a traceback, which is some other rank's answer to the crash.
            let own = lines[start..].iter().copied().take_while(|line| !line.starts_with("[rank"));
            lines = own.take(SHOWN_LINES).collect();
        }
        (None, Some(tag)) => lines.retain(|line| line.starts_with(&tag)),
        (None, None) => {}
    }
    let shown = &lines[lines.len().saturating_sub(SHOWN_LINES)..];
    finding.last_lines =
        shown.iter().map(|line| words::clipped(line.rsplit('\r').next().unwrap_or(line), 300)).collect();
    finding.quotes_complaint = complaint.is_some();
}

#[cfg(test)]
mod tests {
    use super::*;

    const HEADER: &str = "Traceback (most recent call last):\r\n";

    #[test]
    fn of_mixed_tracebacks_the_cause_is_taken() {
        let output =
            format!("{HEADER}{HEADER}  File a\n  File b\nlib.KeyError: 'x'\nConnectionError: peer closed\nDone\n");
        assert_eq!(
            exception_in(&output).map(|raised| (raised.kind, raised.message)),
            Some(("KeyError".into(), "'x'".into()))
        );
    }

    #[test]
    fn a_setting_is_no_word_of_giving_up() {
        for text in ["TimeoutError: ", "timeout: timed out", "recv timeout after 750 ms", "Empty: ", "rank 0 gave up"] {
            assert!(speaks_of_giving_up(text), "{text}");
        }
        for text in ["ValueError: bad timeout=3", "timeout: 300.0s", "KeyError: 'timeouts'", "AssertionError: Empty"] {
            assert!(!speaks_of_giving_up(text), "{text}");
        }
    }

    proptest::proptest! {
        #[test]
        fn any_output_can_be_read(
            noise in concat!(
                r"(Traceback \(most recent call last\):\n|srun: error: n: task |Root Cause|rank : |exitcode : -|BAD TERMINATION",
                r"|\(signal |: Exited with exit code |[0-9٣]{1,12}|[\n\r :.)é]|\PC){0,24}",
            ),
        ) {
            hangdog_runtimes::crash_in(&noise);
            hangdog_runtimes::unfinalized_rank_in(&noise);
            hangdog_runtimes::srun::first_failure(&noise);
            let raised = exception_in(&format!("{noise}\n{HEADER}  File a\nKeyError: 1"));
            proptest::prop_assert_eq!(raised.map(|raised| raised.kind), Some("KeyError".to_owned()));
        }
    }
}
