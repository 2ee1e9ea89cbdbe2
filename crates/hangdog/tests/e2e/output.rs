//! A job's output is always drained, passed on whole, and kept within bounds.

use crate::support::{Finished, HANGDOG, Scratch, wait_until};
use std::io::Read;

#[test]
fn each_stream_is_passed_on_unchanged_and_stdout_is_the_jobs_alone() {
    let output = Scratch::new().hangdog(r#"run -- sh -c 'printf "a\377\033[1m"; echo oops >&2'"#).output().unwrap();
    assert_eq!(output.stdout, b"a\xff\x1b[1m");
    assert!(output.stderr.starts_with(b"oops\npass\n"));
}

#[test]
fn with_json_the_output_goes_to_the_record_as_head_and_tail() {
    let scratch = Scratch::new();
    scratch.run("run --json -- sh -c 'echo first; head -c 50000000 /dev/zero; echo last'").exits(0).json();
    let log = scratch.read(".hangdog/latest/trials/1/output.log");
    assert!(
        log.len() < 1 << 20
            && log.starts_with("first\n")
            && log.ends_with("last\n")
            && log.contains("left out 49475723 bytes")
    );
}

#[test]
fn a_reader_that_takes_nothing_neither_stalls_the_job_nor_loses_output() {
    let scratch = Scratch::new();
    let mut hangdog = scratch.hangdog("run -- seq 3000000").spawn().unwrap();
    wait_until("the trial to end", || scratch.trials().len() == 1);
    let mut text = String::new();
    hangdog.stdout.take().unwrap().read_to_string(&mut text).unwrap();
    assert!(text.lines().map(|line| line.parse::<u32>().unwrap()).eq(1..=3_000_000));
    Finished::of(hangdog).exits(0);
}

#[test]
fn a_closed_stdout_changes_nothing() {
    for line in ["run -- sh -c 'seq 100000; exit 1'", "run --json -- false"] {
        let scratch = Scratch::new();
        let mut hangdog = scratch.hangdog(line).spawn().unwrap();
        drop(hangdog.stdout.take());
        assert!(!Finished::of(hangdog).exits(1).stderr.contains("panicked"));
    }
}

#[test]
fn a_talkative_stranger_on_the_pipe_does_not_hold_up_the_end() {
    let scratch = Scratch::new();
    let hangdog =
        scratch.hangdog("run --json -- sh -c 'echo $$ > job; until [ -e held ]; do sleep 0.01; done'").spawn().unwrap();
    wait_until("the job", || scratch.read("job").ends_with('\n'));
    let mut stranger =
        scratch.command("sh").args(["-c", "exec > /proc/$(cat job)/fd/1; touch held; exec yes"]).spawn().unwrap();
    Finished::of(hangdog).exits(0);
    stranger.wait().unwrap();
}

#[test]
fn the_last_line_of_a_killed_python_is_kept() {
    let scratch = Scratch::new();
    scratch.write("job.py", "import os\nprint('last words')\nos.kill(os.getpid(), 9)\n");
    assert_eq!(
        scratch.run("run --json -- python3 job.py").exits(1).json()["findings"][0]["last_lines"][0],
        "last words"
    );
}

#[test]
fn the_progress_that_a_python_prints_is_seen_at_once() {
    let scratch = Scratch::new();
    scratch.write("job.py", "import os\nprint('step 7')\nos.kill(os.getpid(), 19)\n");
    let summary = scratch.run(r"run --json --patience 500ms --progress 'step (\d+)' -- python3 job.py").exits(3).json();
    assert_eq!(summary["findings"][0]["iteration"], 7);
}

#[test]
fn a_terminal_is_offered() {
    assert_eq!(Scratch::new().run("run --pty -- sh -c '[ -t 1 ] && echo yes'").exits(0).stdout, "yes\n");
}

#[test]
fn control_codes_are_stored_but_not_shown() {
    let scratch = Scratch::new();
    let finished =
        scratch.run(r#"run -n 2 -- sh -c 'printf "\033]0;title\007\033[31mred\n"; exit 1'"#).exits(1).says("red");
    assert!(!finished.stdout.contains(['\x1b', '\x07']));
    assert!(scratch.read(".hangdog/latest/trials/1/output.log").contains("\x1b[31m"));
}

#[test]
fn a_terminal_gets_a_live_status_line() {
    let scratch = Scratch::new();
    let inner = format!("{HANGDOG} run -n 2 -- sh -c 'until grep -q 0.of.2.trial[s] screen; do sleep 0.01; done'");
    let mut script = scratch.command("script");
    script.args(["-qefc", &inner, "screen"]).env_remove("CI").env("TERM", "xterm");
    Finished::of(script.spawn().unwrap()).exits(0);
    assert!(scratch.read("screen").contains("\r\x1b[2K"));
}
