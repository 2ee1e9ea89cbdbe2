//! Failures that come of where or when a trial ran, and not of what a search varied.

use super::project::{Project, assert_mentions};
use crate::support::{Finished, signal, state, wait_for, wait_until};
use rustix::process::Signal;
use serde_json::json;

#[test]
fn a_bad_device_is_named_and_the_reproducer_runs_on_it() {
    let project = Project::new();
    // The slots take turns, so that each has its share of the trials however loaded the machine is.
    project.job(r#": > "$COUNTS/$GPU"; until rm "$COUNTS/$((1 - GPU))" 2> /dev/null || [ $((n += 1)) = 20 ]; do sleep 0.01; done; [ $GPU = 0 ]"#);
    let flags = "--jobs 2 --slot-env GPU=0,1 --factor A=0,1 -n 60";
    // The slots may deal the levels so that a search is misled, as often as its confidence allows.
    let search = |seed| project.hangdog(&format!("isolate --seed {seed} {flags} -- sh $JOB")).json();
    let answer = (1..=6).map(search).find(|ran| ran["answer"]["outcome"] != "found").unwrap()["answer"].take();
    assert_mentions(&answer, "the failure keeps to slot 1 (GPU=1)");
    project.try_sh(&answer["reproduce"].as_str().unwrap().replace(" -- ", " -n 1 -- ")).exits(1);
}

#[test]
fn a_device_that_stays_wedged_does_not_pass_for_a_failed_fix() {
    let project = Project::new();
    project.job("[ ! -e wedged ] && { [ $BUG = 0 ] || ! every 9 runs || { touch wedged; false; }; }");
    let verify = "verify --before-env BUG=1 --after-env BUG=0 --below 20% -- sh $JOB";
    let answer = project.hangdog(verify).answer("inconclusive", 4);
    assert_mentions(&answer["summary"], "every trial from trial 9 on failed");
    assert_mentions(&answer["hints"], "give a --reset");
    project.hangdog(&verify.replace(" -- ", " --setup 'rm wedged' --reset 'rm -f wedged' -- ")).answer("fixed", 0);
}

#[test]
fn a_reproducer_goes_on_past_the_failures_that_were_counted_apart() {
    let project = Project::new();
    project.job("if every 3 runs; then exit 7; fi; [ $A = 0 ]");
    let answer = project.hangdog("isolate --factor A=0,1 --match exit-1 -- sh $JOB").answer("found", 0);
    project.write("../counts/runs", "2\n");
    project.try_sh(answer["reproduce"].as_str().unwrap()).exits(1).says("2 trials");
}

#[test]
fn a_full_disk_is_not_held_against_a_commit() {
    let project = Project::with_commits(4, "");
    let bisect = "bisect --good c0 --build '[ -e $COUNTS/freed ] || cp n /dev/full' -- grep -q '[01]' n";
    project.hangdog(bisect).exits(70).says("the disk seems to be full");
    project.write("../counts/freed", "");
    assert_eq!(project.hangdog("bisect --resume").answer("found", 0)["commits"], project.commits("c2"));
}

#[test]
fn a_failure_after_a_suspension_is_not_the_one_hunted() {
    let project = Project::new();
    project.sh("mkfifo go");
    project.job("[ -e pid ] || { echo $$ > pid; read _ < go; exit 9; }; [ $A = 0 ]");
    let search = project.start("isolate --factor A=0,1 -- sh $JOB");
    let job = wait_for("the job", || std::fs::read_to_string(project.folder.join("pid")).ok()?.trim().parse().ok());
    signal(search.id(), Signal::TSTP);
    wait_until("both to stop", || [job, search.id() as i32].map(state) == [Some('T'); 2]);
    signal(search.id(), Signal::CONT);
    project.sh(": > go");
    assert_eq!(Finished::of(search).answer("found", 0)["hunted"], json!(["fail:exit-1"]));
}
