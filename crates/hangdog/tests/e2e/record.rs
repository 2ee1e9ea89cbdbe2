//! What the record holds, and that it outlasts kills and a full disk.

use crate::support::{Finished, HANGDOG, Scratch, signal, wait_until};
use rustix::process::Signal;
use serde_json::json;
use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;

#[test]
fn it_holds_the_commit_the_seed_and_no_secret() {
    let scratch = Scratch::new();
    scratch.prepare("sh -c 'git init -q && git -c user.name=a -c user.email=a@example.com commit -qm a --allow-empty && git rev-parse HEAD > head'");
    let secrets =
        [("NCCL_API_TOKEN", "hunter2"), ("TORCH_URL", "https://a:hunter2@example.com"), ("DATABASE", "hunter2")];
    let hangdog = scratch.hangdog("run --seed 7 -- true").envs(secrets).env("NCCL_DEBUG", "INFO").spawn().unwrap();
    Finished::of(hangdog).exits(0);
    let start = &scratch.events()[0];
    assert_eq!(
        json!([start["commit"], start["seed"], start["environment"]["NCCL_DEBUG"]]),
        json!([scratch.read("head").trim(), "7", "INFO"])
    );
    assert_eq!(start["host"], hangdog_sys::proc::hostname());
    assert!(!scratch.read(".hangdog/latest/events.jsonl").contains("hunter2"));
    scratch.prepare("git check-ignore -q .hangdog/latest");
}

#[test]
fn a_killed_loop_resumes_where_it_was() {
    let scratch = Scratch::new();
    let job = "sh -c '[ $HANGDOG_TRIAL = 2 ] && exit 1; [ $HANGDOG_TRIAL -lt 4 ] || [ -e go ] || { touch stuck; sleep 1000; }'";
    let hangdog = scratch.hangdog(&format!("run -n 6 --seed 5 -- {job}")).spawn().unwrap();
    wait_until("the fourth trial", || scratch.path("stuck").exists());
    scratch.run("run --resume").exits(2).says("still writing");
    signal(hangdog.id(), Signal::KILL);
    Finished::of(hangdog);
    assert_eq!(scratch.run("report --json").exits(0).json()["counts"]["pass"], 2);

    scratch.write("go", "");
    let resumed = scratch.run("run --resume --json").exits(1).json();
    assert_eq!(json!([resumed["counts"]["pass"], resumed["counts"]["fail"], resumed["seed"]]), json!([5, 1, "5"]));
    assert_eq!(scratch.run(&format!("run --json --resume -n 8 -- {job}")).exits(1).json()["counts"]["pass"], 7);
    assert!(scratch.trials().iter().map(|trial| trial["number"].as_u64().unwrap()).eq(1..=8));
    scratch.run("run --resume -- true").exits(2).says("no record of this job");
}

#[test]
fn a_damaged_record_of_another_command_does_not_stop_a_resume() {
    let scratch = Scratch::new();
    scratch.run("run -- true").exits(0);
    scratch.run("isolate --factor A=1,2 -n 1 -- true").exits(4);
    scratch.write(".hangdog/latest/events.jsonl", scratch.read(".hangdog/latest/events.jsonl") + "junk\n");
    scratch.run("isolate --resume").exits(2).says("is damaged");
    scratch.run("run --resume -n 2").exits(0).says("2 trials");
}

#[test]
fn arguments_that_are_not_text_reach_the_job_after_a_resume_too() {
    let scratch = Scratch::new();
    let name = OsStr::from_bytes(b"a \xff $b");
    Finished::of(scratch.hangdog("run -- touch").arg(name).spawn().unwrap()).exits(0);
    std::fs::remove_file(scratch.path("").join(name)).unwrap();
    scratch.run("run --resume -n 2").exits(0);
    assert!(scratch.path("").join(name).exists());
}

#[test]
fn report_repeats_what_run_said() {
    let scratch = Scratch::new();
    let said = scratch.run("run --json -n 3 -- sh -c 'echo no; exit 1'").exits(1).json();
    assert_eq!(scratch.run("report --format json").exits(0).json(), said);
}

#[test]
fn evidence_is_kept_for_the_first_of_each_kind_only() {
    let scratch = Scratch::new();
    scratch.run("run -n 60 -- sh -c 'echo said; exit $((HANGDOG_TRIAL % 2))'").exits(1);
    assert_eq!(std::fs::read_dir(scratch.path(".hangdog/latest/trials")).unwrap().count(), 20 + 3);
}

#[test]
fn collecting_is_bounded_and_leaves_records_alone() {
    let scratch = Scratch::new();
    let job = "sh -c 'mkdir many; cd many; touch $(seq 201); truncate -s 1G ../large.log; false'";
    let said = scratch.run(&format!("run --collect many/* --collect **/*.log --setup 'echo a log' -- {job}")).exits(1);
    said.says("took only 200 files");
    let collected = scratch.path(".hangdog/latest/trials/1/collected");
    assert_eq!([collected.join("many"), collected.clone()].map(|it| it.read_dir().unwrap().count()), [200, 2]);
    assert_eq!(collected.join("large.log").metadata().unwrap().len() >> 20, 16);
}

#[test]
fn evidence_that_cannot_be_written_changes_no_verdict() {
    let job = "sh -c 'touch .hangdog/latest/trials; echo said'";
    Scratch::new().run(&format!("run -- {job}")).exits(0).says("output is missing from the record");
}

#[test]
fn a_record_that_can_grow_no_more_still_opens() {
    let scratch = Scratch::new();
    let hangdog =
        scratch.command("sh").args(["-c", "ulimit -f 32; exec \"$0\" run -n 100000 -- true", HANGDOG]).spawn().unwrap();
    Finished::of(hangdog).exits(70).says("raise `ulimit -f`");
    assert_eq!(scratch.run("report --json").exits(0).json()["counts"]["pass"], scratch.trials().len());
}
