//! Jobs that are ended by something else than hangdog's verdict: a timeout of their own, or a signal to hangdog.

use crate::support::{Finished, Scratch, build_for, signal, wait_until};
use rustix::process::Signal;
use serde_json::{Value, json};
use std::process::Child;

const PYTEST: &str = "python3 -m pytest -p no:cacheprovider --rootdir JOBS JOBS/test_suite.py";

#[track_caller]
fn finding_of(line: &str, code: i32) -> Value {
    Scratch::new().run(&format!("run --json {line}")).exits(code).json()["findings"][0].take()
}

fn with_rank_1(that: &str) -> String {
    format!("--ranks 2 -- python3 JOBS/impatient.py {that}")
}

/// The rank of the first culprit, and the innermost of the user's functions in its stack.
fn culprit(finding: &Value) -> Value {
    let culprit = &finding["culprits"][0];
    let frame = culprit["stack"].as_array().unwrap().iter().find(|frame| frame["user"] == true);
    json!([culprit["rank"], frame.map(|frame| &frame["function"])])
}

#[test]
fn a_socket_timeout_on_a_stuck_peer_is_that_peers_hang() {
    let finding = finding_of(&with_rank_1("is_stuck 12"), 3);
    assert_eq!(culprit(&finding), json!([1, "is_stuck"]), "{finding}");
    assert_eq!(finding["ended_by"], "the job's own timeout");
}

#[test]
fn a_socket_timeout_on_a_working_peer_was_too_short() {
    let finding = finding_of(&with_rank_1("computes 12"), 1);
    assert_eq!(culprit(&finding), json!([1, "computes"]), "{finding}");
    assert!(finding["summary"].as_str().unwrap().contains("too short"), "{finding}");
}

#[test]
fn a_peer_that_answers_in_time_passes() {
    let scratch = Scratch::new();
    scratch.run(&format!("run --patience 500ms {}", with_rank_1("answers 200"))).exits(0);
    scratch.assert_examined();
}

#[test]
fn a_rank_that_raises_is_blamed_though_its_peer_waited() {
    let finding = finding_of(&with_rank_1("raises 200"), 1);
    assert_eq!(culprit(&finding), json!([1, "raises"]), "{finding}");
    assert_eq!(finding["ended_by"], Value::Null);
}

#[test]
fn a_stopped_peer_is_blamed_however_soon_or_late_the_other_gives_up() {
    for line in [with_rank_1("is_stopped 0.75"), format!("--patience 1s {}", with_rank_1("is_stopped 60"))] {
        let finding = finding_of(&line, 3);
        assert_eq!(finding["signature"], "hang:stopped", "{finding}");
        assert_eq!(culprit(&finding), json!([1, "is_stopped"]), "{finding}");
    }
}

#[test]
#[ignore = "needs pytest-timeout"]
fn a_stuck_test_that_pytest_timeout_ends_is_a_hang() {
    for method in ["signal", "thread"] {
        let finding = finding_of(&format!("-- {PYTEST} -k one_size_hangs --timeout 12 --timeout-method {method}"), 3);
        assert!(finding["test"].as_str().unwrap().ends_with("test_one_size_hangs[2]"), "{finding}");
        assert_eq!(culprit(&finding), json!([null, "test_one_size_hangs"]), "{finding}");
        assert!(finding["ended_by"].as_str().unwrap().contains("pytest-timeout"), "{finding}");
    }
}

#[test]
#[ignore = "needs pytest-timeout"]
fn a_working_test_that_pytest_timeout_ends_had_too_little_time() {
    let finding = finding_of(&format!("-- {PYTEST} -k computes_for_hours --timeout 12"), 1);
    assert!(finding["summary"].as_str().unwrap().contains("too short"), "{finding}");
}

#[test]
fn the_timeout_command_ends_a_hang_but_makes_none() {
    let finding = finding_of("-- timeout 15 python3 JOBS/hung.py lock_cycle", 3);
    assert_eq!(finding["signature"], "hang:lock-cycle", "{finding}");
    assert_eq!(finding["ended_by"], "the job's own `timeout` command");
    assert!(finding_of("-- timeout 5 sha256sum /dev/zero", 1)["summary"].as_str().unwrap().contains("too short"));
}

/// Starts hangdog, and waits until its log holds `text`.
fn start_until_logged(scratch: &Scratch, line: &str, text: &str) -> Child {
    build_for(scratch, line, "-g -O1");
    let hangdog = scratch.hangdog(line).spawn().unwrap();
    wait_until(&format!("{text:?} in the log"), || scratch.read("log").contains(text));
    hangdog
}

#[test]
fn a_signal_takes_a_last_look_at_a_stall_that_has_been_shown() {
    let scratch = Scratch::new();
    build_for(&scratch, "./hung", "-g -O1");
    let mut command = scratch.hangdog("run --json -- ./hung two_miss_the_barrier");
    let hangdog = command.stderr(std::fs::File::create(scratch.path("stderr")).unwrap()).spawn().unwrap();
    let is_shown = || scratch.read("stderr").split_once("STALLED").is_some_and(|(_, rest)| rest.contains("guilty"));
    wait_until("the stall to be shown with its stack", is_shown);
    signal(hangdog.id(), Signal::TERM);

    let summary = Finished::of(hangdog).exits(143).json();
    assert_eq!(json!([summary["findings"][0]["signature"], summary["counts"]["hang"]]), json!(["hang:stall", 0]));
    assert_eq!(culprit(&summary["findings"][0]), json!([0, "wait_for_nothing"]));
    scratch.run("report").says("guilty");
}

#[test]
fn a_signal_finds_a_working_job_at_work() {
    let scratch = Scratch::new();
    let hangdog = start_until_logged(&scratch, "run --json --log log --patience 2s -- sha256sum /dev/zero", "at work");
    signal(hangdog.id(), Signal::INT);
    let summary = Finished::of(hangdog).exits(130).json();
    assert!(!summary["findings"].to_string().contains("hang:"), "{summary}");
    assert!(summary["notes"][0]["summary"].as_str().unwrap().contains("was interrupted, sha256sum"), "{summary}");
}

#[test]
fn hunt_tells_of_the_trial_that_it_left_hanging() {
    let scratch = Scratch::new();
    let hangdog = start_until_logged(&scratch, "hunt --log log -- ./hung two_miss_the_barrier", "stalled for");
    signal(hangdog.id(), Signal::TERM);
    let finished = Finished::of(hangdog).says("guilty");
    assert!(!format!("{finished:?}").to_lowercase().contains("not reproduced"), "{finished:?}");
}
