//! `watch --then fail-test`, and the JUnit of a suite under `run`.

use crate::support::{Finished, HANGDOG, Scratch, wait_until};
use std::path::Path;

const SUITE: &str = "-p no:cacheprovider --junitxml junit.xml JOBS/test_hanging.py";
const WATCH: &str = "watch --then fail-test --patience 1s --reset 'echo reset >>resets' -- python3 -m pytest";

/// The element of one test.
#[track_caller]
fn case<'a>(junit: &'a str, test: &str) -> &'a str {
    junit.split("<testcase ").find(|it| it.contains(&format!("name=\"{test}\""))).unwrap_or_else(|| panic!("{junit}"))
}

#[track_caller]
fn has_failed_only_the_hung_tests(scratch: &Scratch, finished: Finished) {
    finished.exits(1).says("3 failed, 2 passed");
    let junit = scratch.read("junit.xml");
    let failures = [
        ("test_waits_for_its_child", "test_hanging.py:17"),
        ("test_fails", "its own message"),
        ("test_is_stuck_in_native_code", "test_hanging.py:27"),
    ];
    for (test, words) in failures {
        assert!(case(&junit, test).contains("<failure") && case(&junit, test).contains(words), "{test}\n{junit}");
    }
    assert_eq!((junit.matches("<testcase ").count(), &*scratch.read("runs")), (5, "first\n"));
    // `watch` does not wait for what the job leaves behind, such as a worker of xdist that is on its way out.
    wait_until("the end of all that the tests started", || scratch.processes().is_empty());
}

#[test]
#[ignore = "needs pytest"]
fn only_the_hung_tests_fail_and_one_report_holds_them_all() {
    for workers in ["", "-n 1"] {
        let scratch = Scratch::new();
        has_failed_only_the_hung_tests(&scratch, scratch.run(&format!("{WATCH} {workers} {SUITE}")));
        assert_eq!(scratch.read("resets"), "reset\nreset\n");
    }
}

#[test]
#[ignore = "needs pytest"]
fn pytest_does_the_same_with_a_flag_of_its_own() {
    let scratch = Scratch::new();
    let path = format!("{}:{}", Path::new(HANGDOG).parent().unwrap().display(), std::env::var("PATH").unwrap());
    // As pip leaves it.
    std::fs::create_dir(scratch.path("hangdog-0.dist-info")).unwrap();
    scratch.write("hangdog-0.dist-info/METADATA", "Name: hangdog\nVersion: 0\n");
    scratch.write("hangdog-0.dist-info/entry_points.txt", "[pytest11]\nhangdog = hangdog.pytest_plugin\n");
    let pytest = "python3 -m pytest --hangdog --hangdog-patience 1s";
    let started = scratch.start(&format!("env PATH={path} PYTHONPATH=JOBS/../../../../python {pytest} {SUITE}"));
    has_failed_only_the_hung_tests(&scratch, Finished::of(started));
}

#[test]
#[ignore = "needs pytest"]
fn a_test_at_a_debuggers_prompt_is_left_alone() {
    let scratch = Scratch::new();
    scratch.write("test_debugged.py", "def test_it():\n    breakpoint()\n");
    // The prompt is answered once hangdog has seen that the job waits for its input.
    let user = "until HANGDOG status 2>&1 | grep -q ^idle; do sleep 0.1; done; echo continue";
    let line = format!("sh -c '({user}) | HANGDOG watch --then fail-test --patience 300ms -- python3 -m pytest'");
    Finished::of(scratch.start(&line)).exits(0).says("(Pdb)").says("1 passed");
}

#[test]
#[ignore = "needs pytest"]
fn under_run_each_failed_test_has_its_message_and_those_that_never_ran_are_listed() {
    let scratch = Scratch::new();
    let tests = ["fails", "is_stuck_in_native_code", "first"].map(|it| format!("JOBS/test_hanging.py::test_{it}"));
    scratch.run(&format!("run --patience 500ms -- python3 -m pytest -p no:cacheprovider {}", tests.join(" "))).exits(3);
    let junit = scratch.run("report --format junit").stdout;
    assert!(case(&junit, "test_fails").contains("its own message"), "{junit}");
    assert!(case(&junit, "test_is_stuck_in_native_code").contains("test_hanging.py:27"), "{junit}");
    assert!(case(&junit, "test_first").contains("never ran"), "{junit}");
}
