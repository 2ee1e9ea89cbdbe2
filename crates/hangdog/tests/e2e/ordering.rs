//! `order` and `hold` decide who goes first, and the two sides of a race are named.

use crate::chaos::line_with;
use crate::support::{Scratch, build_for, wait_for};
use serde_json::Value;

fn with_orders() -> Scratch {
    let scratch = Scratch::new();
    build_for(&scratch, "./orders", "-g -O0");
    scratch
}

fn place(text: &str) -> String {
    format!("orders.c:{}", line_with(text, "orders.c"))
}

#[test]
fn a_random_order_fires_races_that_are_over_at_once_and_leaves_their_twins_correct() {
    let scratch = with_orders();
    for (race, twin) in [("crowd", "locked_crowd"), ("counter", "atomic_counter")] {
        scratch.run(&format!("run --chaos=order:threads,for=30ms --until-fail -- ./orders {race}")).exits(1);
        scratch.run(&format!("run --chaos=order:threads,for=30ms -n 10 -- ./orders {twin}")).exits(0);
        assert!(scratch.trials().iter().any(|trial| trial["chaos"]["stall_count"].as_u64() > Some(2)), "{twin}");
    }
}

#[test]
fn a_hold_forces_either_order_of_two_lines_in_two_processes() {
    let scratch = with_orders();
    let (store, load) = (place("*count = seen + 1"), place("int seen = *count"));
    for (turn, code, failures) in [("after", 1, 8), ("before", 0, 0)] {
        let line = format!("run --chaos=hold:threads,at={store},{turn}={load},for=10s -n 8 --json -- ./orders counter");
        assert_eq!(scratch.run(&line).exits(code).json()["counts"]["fail"], failures, "{turn}");
    }
}

#[test]
fn both_sides_are_named_with_their_stacks_and_the_rate_of_each_order() {
    let scratch = with_orders();
    let mut trials = 30;
    scratch.run(&format!("run --chaos -n {trials} -- ./orders crowd"));
    let race = wait_for("the two sides", || {
        trials += 30;
        let mut summary = scratch.run(&format!("run --chaos --resume -n {trials} --json -- ./orders crowd")).json();
        Some(summary["chaos"]["race"].take()).filter(Value::is_object)
    });
    let side = |name: &str| (race[name]["stack"][0]["function"].as_str(), race[name]["stack"][0]["line"].as_u64());
    let line = |text| Some(line_with(text, "orders.c") as u64);
    assert_eq!(side("window"), (Some("open_table"), line("table = &is_open")), "{race:#}");
    assert_eq!(side("intruder"), (Some("use_table"), line("if (!table)")), "{race:#}");
    assert!(race["failing"]["failures"].as_u64() >= Some(3) && race["other"]["trials"].as_u64() >= Some(3), "{race:#}");
    let sentence = format!("fails if use_table ({}) runs just before open_table", place("if (!table)"));
    scratch.run("report").says(&sentence).says("in the other order");
}

#[test]
fn a_window_inside_a_library_is_reached_by_lot_or_by_its_line() {
    let scratch = Scratch::new();
    std::fs::create_dir(scratch.path("site-packages")).unwrap();
    let library = "import os\ndef ensure(path):\n    if not os.path.exists(path):\n        os.mkdir(path)\n";
    scratch.write("site-packages/folders.py", library);
    for chaos in ["deep:each,for=300ms,every=1ms", "hold:each,at=folders.py:4,for=10s"] {
        scratch.run(&format!("run --chaos={chaos} --until-fail -- python3 JOBS/library_window.py")).exits(1);
        assert!(scratch.trials().last().unwrap()["chaos"]["stall_count"].as_u64() > Some(0), "{chaos}");
    }
}

#[test]
fn a_job_that_traces_itself_is_let_go() {
    let scratch = Scratch::new();
    build_for(&scratch, "./orders", "-g -fsanitize=leak");
    scratch.run("run --chaos=order:threads,for=30ms -n 3 -- ./orders locked_crowd").exits(0);
}

#[test]
fn trials_that_only_chaos_makes_slow_are_shown() {
    let scratch = Scratch::new();
    let job = "sh -c 'until [ $(nice) = 19 ]; do :; done; while :; do date; done'";
    let ran = scratch.run(&format!("run --chaos=nice:each --timeout 1s -- {job}"));
    ran.says("1 trial under chaos ran into --timeout").says("--chaos=nice:each");
}
