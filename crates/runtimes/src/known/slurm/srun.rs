//! What `srun` prints of tasks and nodes that it has lost. A task can end before any keeper has seen it.

use hangdog_model::Exit;
use regex::Regex;
use std::sync::LazyLock;

/// The signals that `srun` reports, as the C library describes them.
const SIGNALS: [(&str, i32); 7] = [
    ("Segmentation fault", libc::SIGSEGV),
    ("Aborted", libc::SIGABRT),
    ("Bus error", libc::SIGBUS),
    ("Floating point exception", libc::SIGFPE),
    ("Illegal instruction", libc::SIGILL),
    ("Killed", libc::SIGKILL),
    ("Out Of Memory", libc::SIGKILL),
];

#[derive(Debug, PartialEq)]
pub struct FailedTask<'a> {
    pub host: &'a str,
    pub number: u32,
    pub exit: Exit,
    pub out_of_memory: bool,
}

/// Tasks that Slurm ends together, as when their job is cancelled, are not to blame.
pub fn first_failure(output: &str) -> Option<FailedTask<'_>> {
    static LINE: LazyLock<Regex> = LazyLock::new(|| {
        Regex::new(r"(?m)srun: error: ([^\s:]+): tasks? (\d+)[\d,-]*: (.*)$").expect("a valid pattern")
    });
    let failure = LINE.captures_iter(output).find_map(|found| {
        let (_, [host, number, fate]) = found.extract();
        let signal = SIGNALS.iter().find(|(words, _)| fate.starts_with(words)).map(|&(_, signal)| Exit::Signal(signal));
        let code = || fate.strip_prefix("Exited with exit code ")?.trim().parse().ok().map(Exit::Code);
        let out_of_memory = fate.starts_with("Out Of Memory");
        Some(FailedTask { host, number: number.parse().ok()?, exit: signal.or_else(code)?, out_of_memory })
    });
    failure
        .filter(|task| task.exit != Exit::Signal(libc::SIGKILL) || task.out_of_memory || !output.contains("CANCELLED"))
}

pub fn reports_failure_of(host: &str, output: &str) -> bool {
    output.lines().any(|line| line.trim_end().ends_with(&format!("Node failure on {host}")))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_first_task_that_failed_by_itself_is_named() {
        let output = "srun: error: n1: tasks 0-2: Terminated\n\
                      srun: error: n2: task 3: Segmentation fault (core dumped)\n\
                      srun: error: n2: task 4: Exited with exit code 1\n";
        let expected = FailedTask { host: "n2", number: 3, exit: Exit::Signal(libc::SIGSEGV), out_of_memory: false };
        assert_eq!(first_failure(output), Some(expected));
        assert_eq!(first_failure("*** STEP 1.0 ON n1 CANCELLED AT 12:00 ***\nsrun: error: n1: task 0: Killed"), None);
    }
}
