//! What hangdog leaves to explain its rulings, and whose code it takes a frame for.

use crate::support::{Scratch, build_for};
use serde_json::Value;

#[test]
fn every_thread_is_given_with_its_rule() {
    let scratch = Scratch::new();
    build_for(&scratch, "./hung", "-g -O1");
    scratch.run("run --patience 500ms -- ./hung lock_cycle").exits(3);
    let stacks = scratch.read(".hangdog/latest/trials/1/stacks.txt");
    assert_eq!(stacks.matches("judged: ").count(), 6, "{stacks}");
    assert!(stacks.contains("[open-ended-wait]") && stacks.contains("[cannot-end-proven-hang]"), "{stacks}");
    assert!(!scratch.path("log").exists());
}

#[test]
fn the_log_and_the_last_acquittal_say_why_a_job_was_let_run() {
    let scratch = Scratch::new();
    build_for(&scratch, "./healthy", "-g -O1");
    scratch.run("run --log log --patience 500ms -- ./healthy hashes_in_registers").exits(0);
    for file in ["log", ".hangdog/latest/trials/1/acquittal.txt"] {
        let text = scratch.read(file);
        assert!(text.contains("hashes_in_registers") && text.contains("[advances]"), "{file}: {text}");
    }
}

/// Builds `./program`, with its library at `library`.
fn with_library(library: &str) -> Scratch {
    let scratch = Scratch::new();
    std::fs::create_dir_all(scratch.path(library).parent().unwrap()).unwrap();
    scratch.prepare(&format!("cc -g -O1 -pthread -shared -fPIC -DLIBRARY -o {library} JOBS/library.c"));
    scratch.prepare(&format!("cc -g -O1 -o program JOBS/library.c {}", scratch.path(library).display()));
    scratch
}

/// The innermost of the user's functions in the first culprit's stack.
fn blamed_function(summary: &Value) -> &str {
    let stack = summary["findings"][0]["culprits"][0]["stack"].as_array().unwrap();
    stack.iter().find(|frame| frame["user"] == true).unwrap()["function"].as_str().unwrap()
}

#[test]
fn a_known_library_is_no_user_code_wherever_it_was_built() {
    let scratch = with_library("src/build/libtt_metal.so");
    assert_eq!(blamed_function(&scratch.run("run --json --patience 500ms -- ./program").exits(3).json()), "main");
}

#[test]
fn a_library_of_the_users_own_acquits_until_it_is_called_a_library() {
    let scratch = with_library("build/libmine.so");
    scratch.run("run --patience 500ms --timeout 4s -- ./program").exits(4);
    let summary = scratch.run("run --json --patience 500ms --library-code */libmine.so -- ./program").exits(3).json();
    assert_eq!(blamed_function(&summary), "main");
}

#[test]
fn an_installed_library_can_be_called_user_code() {
    let scratch = with_library("site-packages/libmine.so");
    scratch.run("run --patience 500ms -- ./program").exits(3);
    scratch.run("run --patience 500ms --timeout 4s --user-code */libmine.so -- ./program").exits(4);
}
