//! What a failed job and its launcher have printed of the cause.

use hangdog_model::Exception;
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

/// The rank and the signal of a crash, as torchrun, Open MPI and MPICH tell of it.
pub fn crash_in(output: &str) -> Option<(Option<u32>, i32)> {
    static REPORTS: LazyLock<[Regex; 3]> = LazyLock::new(|| {
        [
            r"(?s)Root Cause.*?rank\s*: (?<rank>\d+).*?exitcode\s*: -(?<signal>\d+)",
            r"process rank (?<rank>\d+) with PID \d+ on node \S+ exited on\s+signal (?<signal>\d+)",
            r"(?s)BAD TERMINATION.*?\(signal (?<signal>\d+)\)",
        ]
        .map(pattern)
    });
    let found = REPORTS.iter().find_map(|report| report.captures(output))?;
    Some((found.name("rank").and_then(|rank| rank.as_str().parse().ok()), found["signal"].parse().ok()?))
}

/// As Open MPI tells of it.
pub fn unfinalized_rank_in(output: &str) -> Option<u32> {
    static REPORT: LazyLock<Regex> =
        LazyLock::new(|| pattern(r"process rank (\d+) with PID \d+ on\s+node \S+ exiting improperly"));
    REPORT.captures(output)?[1].parse().ok()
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

    proptest::proptest! {
        #[test]
        fn any_output_can_be_read(
            noise in concat!(
                r"(Traceback \(most recent call last\):\n|srun: error: n: task |Root Cause|rank : |exitcode : -|BAD TERMINATION",
                r"|\(signal |: Exited with exit code |[0-9٣]{1,12}|[\n\r :.)é]|\PC){0,24}",
            ),
        ) {
            crash_in(&noise);
            unfinalized_rank_in(&noise);
            crate::srun::first_failure(&noise);
            let raised = exception_in(&format!("{noise}\n{HEADER}  File a\nKeyError: 1"));
            proptest::prop_assert_eq!(raised.map(|raised| raised.kind), Some("KeyError".to_owned()));
        }
    }
}
