//! No descendant survives, however the job or hangdog ends.

use crate::support::{Cgroup, Finished, Scratch, signal, state, wait_for, wait_until};
use hangdog_sys::proc;
use rustix::process::Signal;
use std::os::unix::process::CommandExt;
use std::process::{Child, Command};

const ESCAPES: &str = "run -- sh JOBS/escapes.sh sleep 1000";

/// Gives hangdog and the job's pid.
fn start(scratch: &Scratch, command: &mut Command) -> (Child, i32) {
    let hangdog = command.spawn().unwrap();
    (hangdog, wait_for("the job", || scratch.read("ready").trim().parse().ok()))
}

#[test]
fn what_a_passing_job_leaves_is_ended_on_old_kernels_too() {
    for variable in ["UNUSED", "HANGDOG_OLD_KERNEL"] {
        let scratch = Scratch::new();
        let hangdog = scratch.hangdog("run -- sh JOBS/escapes.sh true").env(variable, "1").spawn().unwrap();
        Finished::of(hangdog).exits(0).says("outlived the job");
        assert_eq!(scratch.processes(), [0; 0]);
    }
}

#[test]
fn an_interrupted_trial_is_ended_and_not_counted() {
    for interrupt in [Signal::INT, Signal::TERM, Signal::QUIT] {
        let scratch = Scratch::new();
        let (hangdog, _) = start(&scratch, &mut scratch.hangdog(ESCAPES));
        signal(hangdog.id(), interrupt);
        Finished::of(hangdog).exits(128 + interrupt.as_raw()).says("no trial finished");
        assert_eq!((scratch.processes(), scratch.trials()), (vec![], vec![]));
    }
}

#[test]
fn a_hang_up_ends_the_job_except_under_nohup() {
    let scratch = Scratch::new();
    let job = ["run", "--", "sh", "-c", "echo $$ > ready; until [ -e go ]; do sleep 0.01; done"];
    for (how, code) in [("--default-signal=HUP", 129), ("--ignore-signal=HUP", 0)] {
        scratch.write("ready", "");
        let (hangdog, _) = start(&scratch, scratch.command("env").args([how, crate::support::HANGDOG]).args(job));
        signal(hangdog.id(), Signal::HUP);
        if code == 0 {
            scratch.write("go", "");
        }
        Finished::of(hangdog).exits(code);
    }
}

#[test]
fn a_second_interrupt_gives_no_grace() {
    let scratch = Scratch::new();
    let job = "run -- sh -c 'trap \"touch told; sleep 1.9; touch finished\" TERM; echo $$ > ready; sleep 1000 & wait'";
    let (hangdog, job) = start(&scratch, &mut scratch.hangdog(job));
    // With the keeper held back, both requests reach it together however loaded the machine is.
    let keeper = proc::stat(job).unwrap().ppid;
    signal(keeper, Signal::STOP);
    signal(hangdog.id(), Signal::INT);
    signal(hangdog.id(), Signal::TERM);
    signal(keeper, Signal::CONT);
    assert!(matches!(Finished::of(hangdog).code, Some(130 | 143)));
    assert!(!scratch.path("finished").exists());
    assert_eq!(scratch.processes(), [0; 0]);
}

#[test]
fn the_keeper_cleans_up_when_hangdogs_whole_group_is_killed() {
    let scratch = Scratch::new();
    let (hangdog, _) = start(&scratch, scratch.hangdog(ESCAPES).process_group(0));
    rustix::process::kill_process_group(rustix::process::Pid::from_child(&hangdog), Signal::KILL).unwrap();
    assert_eq!(Finished::of(hangdog).code, None);
    wait_until("the job to be gone", || scratch.processes().is_empty());
}

#[test]
fn hangdog_cleans_up_and_claims_no_pass_when_its_keeper_is_killed() {
    for ending in [Signal::KILL, Signal::TERM] {
        let scratch = Scratch::new();
        let (hangdog, job) = start(&scratch, &mut scratch.hangdog(ESCAPES));
        signal(proc::stat(job).unwrap().ppid, ending);
        Finished::of(hangdog).exits(70).says("keeper");
        assert_eq!(scratch.processes(), [0; 0]);
    }
}

#[test]
fn a_job_that_keeps_forking_is_ended() {
    let scratch = Scratch::new();
    scratch.write("again", "trap '' TERM; touch begun; sleep 0.01; sh again &");
    scratch.run("run -- sh -c 'sh again & until [ -e begun ]; do :; done'").exits(0);
    assert_eq!(scratch.processes(), [0; 0]);
}

#[test]
fn the_job_starts_clean_in_a_group_of_its_own() {
    let scratch = Scratch::new();
    // `ls` lists its own descriptors: the shell's come and go while it starts a child.
    let job =
        "run -- sh -c 'cat; ls -m /proc/self/fd; grep -E ^Sig[BI] /proc/self/status; cut -d\" \" -f1,5 /proc/$$/stat'";
    let hangdog = scratch.hangdog(job).stdin(std::process::Stdio::piped()).spawn().unwrap();
    let output = Finished::of(hangdog).exits(0).stdout;
    let lines: Vec<&str> = output.lines().collect();
    let [descriptors, blocked, ignored, ids] = lines[..] else { panic!("{output}") };
    let unwatched = scratch.command("sh").args(["-c", "ls -m /proc/self/fd"]).output().unwrap().stdout;
    assert_eq!(descriptors.as_bytes(), unwatched.trim_ascii());
    assert_eq!(blocked, "SigBlk:\t0000000000000000");
    // Rust ignores SIGPIPE, and a job must not inherit that.
    assert_eq!(u64::from_str_radix(&ignored[8..], 16).unwrap() >> (libc::SIGPIPE - 1) & 1, 0);
    assert!(ids.split_once(' ').is_some_and(|(pid, group)| pid == group), "{ids}");
}

#[test]
fn suspending_stops_the_job_and_its_clock() {
    let scratch = Scratch::new();
    scratch.write("job", "echo $$ > ready; while read -r _ < go; do :; done");
    scratch.prepare("mkfifo go");
    let (hangdog, job) = start(&scratch, &mut scratch.hangdog("run --json --patience 30s -- setsid -w sh job"));
    signal(hangdog.id(), Signal::TSTP);
    wait_until("both to stop", || [job, hangdog.id() as i32].map(state) == [Some('T'); 2]);
    signal(hangdog.id(), Signal::CONT);
    wait_until("the job to go on", || state(job) != Some('T'));
    scratch.write("go", "");
    assert_eq!(Finished::of(hangdog).exits(0).json()["notes"][0]["kind"], "suspended");
    assert_eq!(scratch.trials()[0]["disturbed"], true);
}

#[test]
fn hold_leaves_a_hung_job_until_its_keeper_is_signalled() {
    let scratch = Scratch::new();
    let held =
        scratch.run("run -n 3 --hold --patience 500ms -- python3 JOBS/hung.py lock_cycle").exits(3).says("gdb -p");
    assert_eq!(scratch.trials().len(), 1);
    let culprit = scratch.trials()[0]["finding"]["culprits"][0]["pid"].as_i64().unwrap() as i32;
    assert_eq!(state(culprit), Some('S'));
    signal(
        held.stderr
            .lines()
            .chain(held.stdout.lines())
            .find_map(|line| line.split_once(" kill ")?.1.parse::<i32>().ok())
            .unwrap(),
        Signal::TERM,
    );
    wait_until("the job to be gone", || scratch.processes().is_empty());
}

#[test]
#[ignore = "needs root and cgroup v1"]
fn a_process_frozen_in_a_cgroup_cannot_be_killed_and_stops_the_loop() {
    let scratch = Scratch::new();
    let freezer = Cgroup::new("freezer", &scratch);
    freezer.set("freezer.state", "FROZEN");
    let freeze = format!(
        "sleep 1000 & echo $! > {0}/cgroup.procs; until grep -q FROZEN {0}/freezer.state; do :; done",
        freezer.0.display()
    );
    scratch.run(&format!("run -n 3 -- sh -c '{freeze}'")).exits(70).says("could not be killed");
    assert_eq!(scratch.trials().len(), 1);
}
