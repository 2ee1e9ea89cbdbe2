//! How a shell script means to wait: in polls, whose endless `sleep` children are no progress, or under `timeout`.

use crate::memory::Memory;
use crate::sources::Sources;
use hangdog_model::Pid;
use hangdog_runtimes::{Program, program_is};
use hangdog_sys::proc;
use regex::Regex;
use std::sync::LazyLock;

pub fn only_polls(memory: &Memory, sources: &mut Sources) -> bool {
    let program = memory.mappings.first().map_or("", |mapping| mapping.file_name());
    if !program_is(program, Program::Shell) {
        return false;
    }
    let arguments = proc::arguments(memory.pid);
    let is_inline = arguments.iter().any(|word| word.starts_with('-') && !word.starts_with("--") && word.contains('c'));
    let Some(operand) = arguments.iter().skip(1).find(|word| !word.starts_with('-')) else { return false };
    let script =
        if is_inline { Some(operand.clone()) } else { sources.get(memory, operand).map(|file| file.text.to_string()) };
    script.is_some_and(|script| sleeps_only_in_polls(&script)) && is_pausing(memory.pid)
}

pub fn time_limit(memory: &Memory) -> Option<f64> {
    let is_timeout = program_is(memory.mappings.first()?.file_name(), Program::TimeLimit);
    is_timeout.then(|| limit_among(&proc::arguments(memory.pid)))?
}

fn limit_among(arguments: &[String]) -> Option<f64> {
    let takes_value = |flag: &String| ["-k", "-s", "--kill-after", "--signal"].contains(&flag.as_str());
    let limit = &arguments.windows(2).find(|pair| !takes_value(&pair[0]) && !pair[1].starts_with('-'))?[1];
    let mut units = [("s", 1.0), ("m", 60.0), ("h", 3600.0), ("d", 86400.0), ("", 1.0)].into_iter();
    let (number, unit) = units.find_map(|(suffix, unit)| Some((limit.strip_suffix(suffix)?, unit)))?;
    Some(number.parse::<f64>().ok()? * unit).filter(|seconds| seconds.is_normal())
}

/// Whether the shell is running `sleep` and nothing else. It is given a moment, should it be between two.
fn is_pausing(pid: Pid) -> bool {
    let sleeps = |&(child, _): &(Pid, Pid)| proc::stat(child).is_some_and(|stat| stat.comm == "sleep");
    (0..5).any(|attempt| {
        std::thread::sleep(std::time::Duration::from_millis(attempt));
        let children = proc::descendants(pid);
        !children.is_empty() && children.iter().all(sleeps)
    })
}

fn sleeps_only_in_polls(script: &str) -> bool {
    static COMMENT: LazyLock<Regex> = LazyLock::new(|| Regex::new(r"(?m)^\s*#.*$").expect("a valid pattern"));
    static POLL: LazyLock<Regex> = LazyLock::new(|| {
        let condition = r"(?:true|false|:|(?:! +)?(?:\[\[?|test) +(?:! +)?-[efdsSp] +[^\s;&|(`]+(?: +\]\]?)?|(?:! +)?grep +-q[^;\n&|(`]*)";
        let statement =
            r"(?:sleep|echo|printf|date|free|uptime|ps|nvidia-smi)\b[^;\n&|>]*(?:>&2|>> *[^\s;]*log\b[^\s;]*)?[;\s]+";
        Regex::new(&format!(r"\b(?:while|until) +{condition}[;\s]+do\s+(?:{statement})+done\b"))
            .expect("a valid pattern")
    });
    static OTHER_PACE: LazyLock<Regex> =
        LazyLock::new(|| Regex::new(r"\b(sleep|for|while|until|source)\b|(?m:^\s*\. )").expect("a valid pattern"));
    let script = COMMENT.replace_all(script, "");
    POLL.is_match(&script) && !OTHER_PACE.is_match(&POLL.replace_all(&script, ""))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_time_limit_is_found_behind_its_flags() {
        let limit = |line: &str| limit_among(&Vec::from_iter(line.split(' ').map(str::to_owned)));
        assert_eq!(limit("timeout -s 9 -k 5 --foreground 1.5m sleep 7"), Some(90.0));
        assert_eq!([limit("timeout 7 cat"), limit("timeout 0 cat"), limit("timeout")], [Some(7.0), None, None]);
    }

    #[test]
    fn polls_are_told_from_paced_work() {
        assert!(sleeps_only_in_polls("while [ ! -f \"$1/ready\" ]; do echo waiting for it; sleep 0.5; done; run"));
        assert!(sleeps_only_in_polls("# sleep\nwhile true\ndo\n  sleep 1\ndone\n"));
        assert!(!sleeps_only_in_polls("i=0; while [ $i -lt 9 ]; do sleep 1; i=$((i+1)); done"));
        assert!(!sleeps_only_in_polls("while true; do sleep 1; step || break; done"));
        assert!(!sleeps_only_in_polls("(sleep 9; touch x) & until test -e x; do sleep 1; done"));
        assert!(sleeps_only_in_polls("(while true; do date >> monitor.log; sleep 1; done) & job"));
        assert!(!sleeps_only_in_polls("sleep 5"));
    }
}
