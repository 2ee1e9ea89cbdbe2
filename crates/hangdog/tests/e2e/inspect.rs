//! `inspect`, what looking does to a job, and what is left when looking is denied.

use crate::support::{Finished, HANGDOG, Scratch, build_for, state, wait_for, wait_until, words};
use hangdog_sys::proc;
use serde_json::{Value, json};

fn start(scratch: &Scratch, job: &str) -> i32 {
    build_for(scratch, job, "-g -O1");
    scratch.prepare(&format!("sh -c '{job} > /dev/null 2>&1 & echo $! > pid'"));
    scratch.read("pid").trim().parse().unwrap()
}

fn inspect_hung(scratch: &Scratch, pid: i32) -> Value {
    // It may not have come to its hang yet, in which case it is rightly said to be working.
    wait_for("a hang", || {
        let finished = scratch.run(&format!("inspect --json --patience 500ms {pid}"));
        (finished.code != Some(4)).then(|| finished.exits(3).json()["findings"][0].take())
    })
}

#[test]
fn a_stuck_job_is_diagnosed_and_left_as_it_was() {
    let scratch = Scratch::new();
    let finding = inspect_hung(&scratch, start(&scratch, "./hung one_is_stopped"));
    assert_eq!(json!([finding["signature"], finding["culprits"][0]["rank"]]), json!(["hang:stopped", 0]));
    // A stopped process that is let go needs a core before it is stopped again.
    wait_until("each to be as it was", || {
        let mut states: Vec<char> = scratch.processes().into_iter().filter_map(state).collect();
        states.sort_unstable();
        states == ['R', 'S', 'T']
    });
    let is_traced =
        |pid| proc::number(&proc::read_text(format!("/proc/{pid}/status")).unwrap(), "TracerPid") != Some(0);
    assert!(!scratch.processes().into_iter().any(is_traced));
}

#[test]
fn python_stacks_need_no_shim() {
    let scratch = Scratch::new();
    assert_eq!(
        inspect_hung(&scratch, start(&scratch, "python3 JOBS/hung.py lock_cycle"))["signature"],
        "hang:lock-cycle"
    );
}

#[test]
fn a_python_poll_is_watched_without_the_shim() {
    let scratch = Scratch::new();
    let finding = inspect_hung(&scratch, start(&scratch, "python3 JOBS/hung.py polls_a_predicate"));
    assert!(finding["culprits"].to_string().contains("wait_until"), "{finding}");
}

#[test]
fn a_working_job_is_said_to_be_so() {
    let scratch = Scratch::new();
    let pid = start(&scratch, "sha256sum /dev/zero");
    assert_eq!(scratch.run(&format!("inspect --json --patience 100ms {pid}")).exits(4).json()["counts"]["slow"], 1);
    assert!(scratch.processes().contains(&pid));
}

#[test]
fn a_job_within_its_patience_is_never_stopped_and_each_stop_is_logged() {
    let scratch = Scratch::new();
    build_for(&scratch, "./healthy", "-g -O1");
    scratch.run("run -- ./healthy paces_itself").exits(0);
    assert_eq!(scratch.trials()[0]["traces"], Value::Null);
    scratch.run("run --patience 200ms -- ./healthy paces_itself").exits(0);
    scratch.assert_examined();
    assert!(scratch.trials()[0]["traces"].as_u64() > Some(0));
}

#[test]
fn hangs_are_found_on_old_kernels_too() {
    for (scenario, rank) in [("hub_waits_for_a_spoke", 3), ("one_misses_the_spin", 1)] {
        let scratch = Scratch::new();
        build_for(&scratch, "./hung", "-g -O1");
        let mut hangdog = scratch.hangdog(&format!("run --json --patience 500ms -- ./hung {scenario}"));
        let summary = Finished::of(hangdog.env("HANGDOG_OLD_KERNEL", "1").spawn().unwrap()).exits(3).json();
        assert_eq!(summary["findings"][0]["culprits"][0]["rank"], rank);
    }
}

#[test]
fn where_reading_is_denied_the_remedy_is_given() {
    let scratch = Scratch::new();
    build_for(&scratch, "./hung", "-g -O1");
    // Root may read anything until it gives up that right.
    let prefix = if rustix::process::geteuid().is_root() { "setpriv --bounding-set -sys_ptrace" } else { "env" };
    let line = words(&format!("{prefix} {HANGDOG} run --patience 500ms -- ./hung cannot_be_read"));
    let hangdog = scratch.command(&line[0]).args(&line[1..]).spawn().unwrap();
    Finished::of(hangdog).exits(3).says("HANG (suspected)").says("only what /proc shows");
}
