//! `list`, `clean`, `doctor`, and what is generated from the command line.

use crate::support::{Finished, Scratch, signal, wait_until};
use rustix::process::Signal;
use serde_json::{Value, json};
use std::fs;
use std::path::PathBuf;
use std::process::Child;
use std::time::{Duration, SystemTime};

fn record(scratch: &Scratch, job: &str) -> PathBuf {
    scratch.run(&format!("run --json -- {job}")).json()["record"].as_str().unwrap().into()
}

fn running(scratch: &Scratch) -> (Child, PathBuf) {
    let hangdog = scratch.hangdog("run -- sh -c 'touch began; exec sleep 1000'").spawn().unwrap();
    wait_until("the job to begin", || scratch.path("began").exists());
    (hangdog, scratch.path(".hangdog/latest").canonicalize().unwrap())
}

fn age(record: &std::path::Path, days: u64) {
    let log = fs::File::options().append(true).open(record.join("events.jsonl")).unwrap();
    log.set_modified(SystemTime::now() - Duration::from_secs(days * 86400)).unwrap();
}

#[test]
fn list_tells_running_from_killed_and_passes_over_damage() {
    let scratch = Scratch::new();
    let listed = || {
        let records = scratch.run("list --json").exits(0).json()["records"].take();
        Value::from_iter(records.as_array().unwrap().iter().map(|it| json!([it["verdict"], it["unfinished"]])))
    };
    assert_eq!(listed(), json!([]));
    fs::write(record(&scratch, "true").join("events.jsonl"), "{\"event\":\"start\",\"format\":2,\"seed\":[]}\n")
        .unwrap();
    record(&scratch, "false");
    let (hangdog, _) = running(&scratch);
    assert_eq!(listed(), json!([["no-verdict", "running"], ["fail", null], ["unreadable", null]]));
    signal(hangdog.id(), Signal::KILL);
    Finished::of(hangdog);
    assert_eq!(listed()[0], json!(["no-verdict", "killed"]));
    scratch.run("list").exits(0).says("killed").says("1 fail").says("newer than this hangdog reads");
}

#[test]
fn clean_goes_by_age_and_size_oldest_first() {
    let scratch = Scratch::new();
    let records = [40, 20, 10, 0].map(|days| (record(&scratch, "head -c 200K /dev/zero"), days));
    records.iter().for_each(|(record, days)| age(record, *days));
    let left = |line: &str| {
        scratch.run(line).exits(0);
        records.each_ref().map(|(record, _)| record.exists())
    };
    scratch.run("clean").exits(2).says("--older-than");
    assert_eq!(left("clean --all --dry-run"), [true; 4]);
    assert_eq!(left("clean --older-than 30d"), [false, true, true, true]);
    assert_eq!(left("clean --max-size 500K"), [false, false, true, true]);
    age(&records[3].0, 50);
    assert_eq!(left("clean --keep 1"), [false, false, true, false]);
    assert_eq!(scratch.path(".hangdog/latest").canonicalize().unwrap(), records[2].0);
}

#[test]
fn clean_removes_the_whole_record_of_a_watch() {
    let scratch = Scratch::new();
    scratch.run("watch -- true").exits(0);
    let record = scratch.path(".hangdog/latest").canonicalize().unwrap();
    scratch.run("clean --all").exits(0);
    assert!(!record.exists());
}

#[test]
fn clean_touches_no_running_record_and_no_foreign_file() {
    let scratch = Scratch::new();
    let [noted, renamed, elsewhere, linked] = [(); 4].map(|()| record(&scratch, "echo said"));
    fs::rename(renamed, scratch.path(".hangdog/the-bad-night")).unwrap();
    let start = "{\"event\":\"start\",\"format\":1,\"command\":\"run\",\"host\":\"another\"}\n";
    fs::write(elsewhere.join("events.jsonl"), start).unwrap();
    fs::rename(linked.join("trials"), scratch.path("outside")).unwrap();
    std::os::unix::fs::symlink(scratch.path("outside"), linked.join("trials")).unwrap();
    fs::create_dir(scratch.path(".hangdog/20200101-000000-run")).unwrap();
    let foreign = [
        noted.join("notes.txt"),
        noted.join("trials/1/notes.txt"),
        scratch.path(".hangdog/notes.txt"),
        scratch.path(".hangdog/20200101-000000-run/events.jsonl"),
    ];
    foreign.iter().for_each(|file| fs::write(file, "{}\n").unwrap());
    let (hangdog, live) = running(&scratch);

    scratch.run("clean --all").exits(0).says("it is running").says("another host").says("did not write");
    let logs = [live, elsewhere, scratch.path(".hangdog/the-bad-night")].map(|record| record.join("events.jsonl"));
    for file in foreign.iter().chain(&logs).chain([&scratch.path("outside/1/output.log")]) {
        assert!(file.exists(), "{file:?}");
    }
    assert!(["events.jsonl", "report.html", "trials/1/output.log"].iter().all(|own| !noted.join(own).exists()));
    signal(hangdog.id(), Signal::TERM);
    Finished::of(hangdog);
}

#[test]
fn clean_tells_what_a_hook_left_from_an_older_file_that_was_moved_in() {
    let scratch = Scratch::new();
    scratch.write("notes.txt", "mine");
    let hook = "--on-hang 'for trial in .hangdog/latest/trials/*; do touch $trial/dump; done'";
    scratch.run(&format!("run --patience 100ms {hook} -- sh -c 'kill -STOP $$'")).exits(3);
    let record = scratch.path(".hangdog/latest").canonicalize().unwrap();
    let [dump, notes] = ["dump", "notes.txt"].map(|name| record.join("trials/1").join(name));
    let written = |file: PathBuf| file.metadata().unwrap().modified().unwrap();
    wait_until("the file system's clock to tick", || {
        scratch.write("now", "now");
        written(scratch.path("now")) > written(record.join("events.jsonl"))
    });
    fs::rename(scratch.path("notes.txt"), &notes).unwrap();
    assert!(dump.exists());
    scratch.run("clean --all").exits(0);
    assert_eq!((dump.exists(), notes.exists()), (false, true));
}

#[test]
fn doctor_reads_real_stacks_and_says_how_to_fix_what_is_missing() {
    let scratch = Scratch::new();
    let check = |said: &Value, name: &str| {
        said["checks"].as_array().unwrap().iter().find(|it| it["name"] == name).unwrap().clone()
    };
    let here = scratch.run("doctor --json").exits(0).json();
    for name in ["records", "ptrace", "python", "git"] {
        assert_eq!(check(&here, name)["health"], "ok", "{here:#}");
    }
    scratch.write("file", "");
    let bare = Finished::of(scratch.hangdog("doctor --json --dir file/x").env("PATH", "/none").spawn().unwrap());
    let bare = bare.exits(1).json();
    for (name, health) in [("records", "broken"), ("python", "absent"), ("git", "absent"), ("slurm", "absent")] {
        assert!(check(&bare, name)["health"] == health && check(&bare, name)["remedy"].is_string(), "{bare:#}");
    }
    assert_eq!((scratch.processes(), scratch.path(".hangdog").exists()), (vec![], false));
}

#[test]
fn bash_completes_a_flag_and_every_verb_has_a_manual_page() {
    let scratch = Scratch::new();
    scratch.write("completions", scratch.run("completions bash").exits(0).stdout);
    let script =
        ". ./completions; COMP_WORDS=(hangdog run --pati) COMP_CWORD=2; _hangdog hangdog --pati run; echo $COMPREPLY";
    assert_eq!(Finished::of(scratch.command("bash").args(["-c", script]).spawn().unwrap()).stdout, "--patience\n");
    scratch.run("man --install pages").exits(0);
    assert!(scratch.read("pages/hangdog.1").contains(r"hangdog\-bisect(1)"));
    assert!(scratch.read("pages/hangdog-run.1").contains(r"\-\-until\-fail"));
    assert_eq!(scratch.run("man run").exits(0).stdout, scratch.read("pages/hangdog-run.1"));
}
