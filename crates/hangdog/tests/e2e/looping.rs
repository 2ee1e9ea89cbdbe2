//! Loops, slots, hooks, and the patience that a loop learns.

use crate::support::{Finished, Scratch, build_for, signal, wait_until};
use serde_json::json;
use std::io::{BufRead, BufReader};

#[test]
fn clean_trials_give_a_bound_and_no_promise() {
    let finished =
        Scratch::new().run("run -n 299 -- true").exits(0).says("0 of 299 failed; rate under 1% at 95% confidence");
    assert!(!finished.stdout.contains("fixed"));
}

#[test]
fn until_fail_stops_at_the_first_failure_with_its_interval() {
    let scratch = Scratch::new();
    scratch
        .run("run --until-fail -- sh -c '[ $HANGDOG_TRIAL != 42 ]'")
        .exits(1)
        .says("in trial 42")
        .says("2.4% (95%: 0.1% to 12.6%)");
    assert_eq!(scratch.trials().len(), 42);
}

#[test]
fn a_time_budget_ends_the_loop() {
    assert!(Scratch::new().run("run --json --for 300ms -- true").exits(0).json()["counts"]["pass"].as_u64() >= Some(1));
}

#[test]
fn a_hang_outranks_a_failure_which_outranks_a_slow_trial() {
    let job = "sh -c 'case $HANGDOG_TRIAL in 1) sleep 1000;; 2) exit 1;; 3) kill -STOP $$;; esac'";
    let summary =
        Scratch::new().run(&format!("run --json -n 3 --patience 200ms --timeout 5s -- {job}")).exits(3).json();
    let verdicts: Vec<_> =
        summary["findings"].as_array().unwrap().iter().map(|finding| finding["verdict"].clone()).collect();
    assert_eq!(verdicts, ["hang", "fail", "slow"]);
    assert_eq!(summary["failure_rate"]["estimate"], 1.0);
}

#[test]
fn slots_run_side_by_side_each_with_its_device_and_rate() {
    let job = "sh -c 'touch $DEVICE; until [ -e a ] && [ -e b,c ]; do sleep 0.01; done; [ $DEVICE$HANGDOG_SLOT = a0 ]'";
    let summary =
        Scratch::new().run(&format!(r"run --json -n 2 --jobs 2 --slot-env DEVICE=a,b\,c -- {job}")).exits(1).json();
    let rates = [0, 1].map(|slot| summary["slots"][slot]["failure_rate"]["estimate"].clone());
    assert_eq!(rates, [0.0, 1.0]);
    assert_eq!(summary["slots"][1]["environment"], json!({"DEVICE": "b,c"}));
}

#[test]
fn hooks_run_in_order_and_their_evidence_is_kept() {
    let scratch = Scratch::new();
    let hooks = "--setup 'echo setup >> order' --reset 'echo reset >> order' --collect 'device/*.log' \
        --on-hang 'echo on-hang >> order; until grep stopped /proc/$HANGDOG_CULPRIT_PIDS/status; do :; done; exit 9'";
    let job = "sh -c 'echo trial >> order; mkdir -p device; echo dump > device/a.log; [ $HANGDOG_TRIAL = 1 ] || kill -STOP $$'";
    scratch
        .run(&format!("run -n 2 --patience 200ms {hooks} -- {job}"))
        .exits(3)
        .says("--on-hang exited with status 9")
        .says("trials/2 (collected, on-hang.log, ");
    assert_eq!(scratch.read("order"), "setup\ntrial\nreset\ntrial\non-hang\n");
    assert!(scratch.read(".hangdog/latest/trials/2/on-hang.log").contains("stopped"));
    scratch.run("report --format markdown").says("| State: T (stopped)");
    assert_eq!(scratch.read(".hangdog/latest/trials/2/collected/device/a.log"), "dump\n");
}

#[test]
fn a_failing_or_stuck_reset_stops_the_loop() {
    for (reset, said) in [
        ("--reset 'echo no board; exit 3'", "status 3: no board"),
        ("--reset 'sleep 1000' --hook-timeout 300ms", "still running"),
    ] {
        let scratch = Scratch::new();
        scratch.run(&format!("run -n 5 {reset} -- true")).exits(70).says(said).says("1 trial: 1 pass");
        assert_eq!((scratch.trials().len(), scratch.processes()), (1, vec![]));
    }
}

#[test]
fn a_server_that_setup_starts_lasts_as_long_as_the_loop() {
    let scratch = Scratch::new();
    scratch.run("run -n 3 --setup 'sleep 1000 & echo $! > server' -- sh -c 'kill -0 $(cat server)'").exits(0);
    assert_eq!(scratch.processes(), [0; 0]);
}

#[test]
fn a_hook_that_runs_out_of_time_does_not_take_the_server_with_it() {
    let scratch = Scratch::new();
    // A slot's own --setup shares a keeper with its --on-hang.
    let hooks = "--setup 'sleep 1000 & echo $! > server$HANGDOG_SLOT' --on-hang 'sleep 1000' --hook-timeout 300ms";
    let job = "sh -c '[ $HANGDOG_TRIAL = 2 ] || kill -STOP $$; kill -0 $(cat server0)'";
    scratch.run(&format!("run -n 2 --patience 200ms {hooks} -- {job}")).exits(3).says("ran out of time");
    assert_eq!((&scratch.trials()[1]["verdict"], scratch.processes()), (&json!("pass"), vec![]));
}

#[test]
fn passing_trials_teach_a_short_patience() {
    let scratch = Scratch::new();
    build_for(&scratch, "./hung", "-g");
    let summary =
        scratch.run("run --json -n 4 -- sh -c '[ $HANGDOG_TRIAL != 4 ] || ./hung rwlock_cycle'").exits(3).json();
    assert!(summary["findings"][0]["stalled_seconds"].as_f64() < Some(30.0), "{summary}");
}

#[test]
fn a_suspected_hang_gets_longer_and_the_wait_is_explained() {
    let scratch = Scratch::new();
    build_for(&scratch, "./hung", "-g");
    let mut hangdog = scratch.hangdog("run -n 2 -- sh -c '[ $HANGDOG_TRIAL = 1 ] || ./hung guilty'").spawn().unwrap();
    let mut lines = BufReader::new(hangdog.stderr.take().unwrap()).lines().map_while(Result::ok);
    let status = std::thread::spawn(move || lines.find(|line| line.contains("no progress")));
    wait_until("a status line", || status.is_finished());
    signal(hangdog.id(), rustix::process::Signal::TERM);
    Finished::of(hangdog).exits(143);
    let status = status.join().unwrap().unwrap();
    assert!(
        status.contains("1 pass") && status.contains("suspected hang at 5 min") && status.contains("wait_for_nothing"),
        "{status}"
    );
}

#[test]
fn progress_lines_give_the_iteration_and_repeats_do_not_count() {
    let job = "sh -c 'echo step 6; while true; do echo step 7; sleep 0.1; done'";
    let summary =
        Scratch::new().run(&format!(r"run --json --patience 500ms --progress 'step (\d+)' -- {job}")).exits(3).json();
    assert_eq!(summary["findings"][0]["iteration"], 7);
}

#[test]
fn a_shell_can_beat_and_a_loop_shows_where_hangs_strike() {
    let job = "sh -c 'for i in $(seq $HANGDOG_TRIAL); do echo matmul >> $HANGDOG_BEAT; done; kill -STOP $$'";
    let summary = Scratch::new().run(&format!("run --json -n 3 --patience 200ms -- {job}")).exits(3).json();
    assert_eq!(summary["findings"][0]["step"], "matmul");
    assert_eq!(summary["findings"][0]["iterations"], json!({"min": 1, "median": 2, "max": 3}));
}
