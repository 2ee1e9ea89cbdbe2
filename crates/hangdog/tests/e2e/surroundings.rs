//! Ordinary things that happen around a job, none of which may change its verdict.

use crate::abuse::PROJECT;
use crate::support::{
    Cgroup, FORMATS, Finished, HANGDOG, Scratch, build_for, signal, state, wait_for, wait_until, words,
};
use rustix::process::{Pid, Signal, kill_process_group};
use serde_json::{Value, json};
use std::os::unix::process::CommandExt;

#[track_caller]
fn hang_of(scratch: &Scratch, job: &str) -> Value {
    scratch.run(&format!("run --json --patience 500ms --timeout 90s -- {job}")).exits(3).json()["findings"][0].take()
}

/// The innermost of the user's functions in each culprit's stack.
fn blamed(finding: &Value) -> Vec<&str> {
    let stacks = finding["culprits"].as_array().unwrap().iter().map(|culprit| culprit["stack"].as_array().unwrap());
    stacks.filter_map(|stack| stack.iter().find(|frame| frame["user"] == true)?["function"].as_str()).collect()
}

#[test]
#[ignore = "needs root"]
fn a_reset_may_empty_shared_memory() {
    let scratch = Scratch::new();
    scratch.write("job.py", "import hangdog\nhangdog.beat()\n");
    for reset in ["rm -rf /dev/shm/*", "find /dev/shm -mindepth 1 -delete"] {
        let script = format!("mount -t tmpfs none /dev/shm && HANGDOG run -n 4 --reset \"{reset}\" -- python3 job.py");
        Finished::of(scratch.start(&format!("unshare --mount sh -c '{script}'"))).exits(0).says("4 pass");
    }
}

#[test]
fn the_record_is_whole_though_a_reset_or_the_job_removes_it() {
    let fails = "echo words of $HANGDOG_TRIAL; exit 1";
    for line in
        [format!("--reset 'git clean -xfdq' -- sh -c '{fails}'"), format!("-- sh -c 'git clean -xfdq; {fails}'")]
    {
        let scratch = Scratch::new();
        scratch.prepare("git init -q");
        scratch.run(&format!("run -n 3 {line}")).exits(1);
        assert_eq!(scratch.run("report --json").exits(0).json()["counts"]["fail"], 3, "{line}");
        for trial in 1..=3 {
            assert_eq!(
                scratch.read(&format!(".hangdog/latest/trials/{trial}/output.log")),
                format!("words of {trial}\n")
            );
        }
        assert!(scratch.path(".hangdog/latest/report.html").exists() && scratch.path(".hangdog/.gitignore").exists());
    }
}

#[test]
#[ignore = "needs root"]
fn a_job_in_a_pid_namespace_gets_the_same_answer_as_outside() {
    let scratch = Scratch::new();
    build_for(&scratch, "./hung", "-g -O1");
    for job in ["./hung lock_cycle", "python3 JOBS/hung.py lock_cycle", "python3 JOBS/hung.py among_housekeeping"] {
        let outside = hang_of(&scratch, job);
        let inside = hang_of(&scratch, &format!("unshare -pf --mount-proc {job}"));
        assert_eq!((&inside["signature"], blamed(&inside)), (&outside["signature"], blamed(&outside)), "{inside}");
    }
    scratch.write("job.py", "import hangdog, threading\nhangdog.beat('load')\nthreading.Event().wait()\n");
    assert_eq!(hang_of(&scratch, "unshare -pf --mount-proc python3 job.py")["step"], "load");
}

#[test]
#[ignore = "needs root"]
fn the_proc_of_another_namespace_is_refused() {
    let scratch = Scratch::new();
    Finished::of(scratch.start("unshare -pf HANGDOG run --timeout 2s -- sleep 100")).exits(70).says("--mount-proc");
}

/// A bisect's start is little else than starting git, so the signals fall on every moment of that.
#[test]
fn the_terminals_signals_stop_and_end_it_while_it_starts_other_programs() {
    let scratch = Scratch::new();
    scratch.prepare(PROJECT);
    for stops in 1..=12 {
        let mut command = scratch.command("env");
        command.args(["--default-signal=INT", HANGDOG]).args(words("bisect --good HEAD~3 --build true -- sleep 1000"));
        let hangdog = command.process_group(0).spawn().unwrap();
        let (group, pid) = (Pid::from_child(&hangdog), hangdog.id() as i32);
        wait_until("its first child", || scratch.processes().len() > 1);
        for _ in 0..stops {
            kill_process_group(group, Signal::TSTP).unwrap();
            wait_until("it to stop", || state(pid) == Some('T'));
            kill_process_group(group, Signal::CONT).unwrap();
            wait_until("it to go on", || state(pid) != Some('T'));
        }
        kill_process_group(group, Signal::INT).unwrap();
        // Before it has anything to tidy up it dies of the signal, which a shell also shows as 130.
        let finished = Finished::of(hangdog);
        assert!(matches!(finished.code, Some(130) | None) && !finished.stderr.contains("error"), "{finished:?}");
    }
}

#[test]
fn a_program_may_be_overwritten_after_it_was_examined() {
    let scratch = Scratch::new();
    build_for(&scratch, "./healthy ./hung", "-g -O1");
    scratch.prepare("sh -c 'head -c 8000000 /dev/zero > filler && objcopy --add-section .debug_filler=filler healthy'");
    let job = "sh -c 'cp healthy prog; ./prog hashes_in_registers; cp hung prog; ./prog guilty'";
    assert_eq!(blamed(&hang_of(&scratch, job)), ["wait_for_nothing"]);
}

#[test]
fn a_python_that_replaces_itself_after_an_examination_is_read_again() {
    let scratch = Scratch::new();
    let job = "import os, sys, time\n\
        while 'at work' not in open('log').read():\n    time.sleep(time.time() % 0.1)\n\
        os.execv(sys.executable, [sys.executable, *sys.argv[1:]])\n";
    scratch.write("job.py", job);
    scratch.write("log", "");
    let line = "run --json --log log --patience 500ms --timeout 90s -- python3 job.py JOBS/hung.py polls_a_predicate";
    assert!(scratch.run(line).exits(3).json()["findings"][0]["culprits"].to_string().contains("wait_until"));
}

#[test]
fn a_python_under_another_name_is_read() {
    let scratch = Scratch::new();
    let copy = "import shutil, sys; shutil.copy(sys.executable, \"trainer\"); print(sys.base_prefix, end=\"\")";
    let home = Finished::of(scratch.start(&format!("python3 -c '{copy}'"))).exits(0).stdout;
    let job = format!("env PYTHONHOME={home} LD_LIBRARY_PATH={home}/lib ./trainer JOBS/hung.py lock_cycle");
    assert_eq!(blamed(&hang_of(&scratch, &job)), ["transfer", "transfer"]);
}

#[test]
#[ignore = "needs the interpreter that FREE_THREADED_PYTHON names"]
fn a_free_threaded_python_is_a_blind_spot_in_plain_words() {
    let python = std::env::var("FREE_THREADED_PYTHON").expect("FREE_THREADED_PYTHON must name an interpreter");
    let finding = hang_of(&Scratch::new(), &format!("{python} JOBS/hung.py guilty"));
    assert!(finding["blind_spots"].to_string().contains("is a free-threaded Python"), "{finding}");
}

#[test]
#[ignore = "needs musl-gcc"]
fn musl_is_a_blind_spot_in_plain_words() {
    let scratch = Scratch::new();
    scratch.prepare("musl-gcc -g -O1 -pthread -o hung JOBS/hung.c");
    assert!(hang_of(&scratch, "./hung guilty")["blind_spots"].to_string().contains("uses musl"));
}

#[test]
fn a_child_that_is_stuck_after_vfork_is_a_hang() {
    let scratch = Scratch::new();
    build_for(&scratch, "./hung", "-g -O1");
    let finding = hang_of(&scratch, "./hung vforks");
    assert_eq!(blamed(&finding), ["wait_for_nothing"]);
    assert!(finding["groups"].to_string().contains("vfork"), "{finding}");
}

#[test]
#[ignore = "needs root and cgroup v1"]
fn a_job_that_is_frozen_in_a_cgroup_is_a_hang() {
    let scratch = Scratch::new();
    let freezer = Cgroup::new("freezer", &scratch);
    let (job, thaw) =
        (freezer.around("sha256sum /dev/zero"), format!("echo THAWED > {}/freezer.state", freezer.0.display()));
    let hangdog = scratch.hangdog(&format!("run --patience 500ms --on-hang '{thaw}' -- {job}")).spawn().unwrap();
    wait_until("the job", || !std::fs::read(freezer.0.join("cgroup.procs")).unwrap().is_empty());
    freezer.set("freezer.state", "FROZEN");
    Finished::of(hangdog).exits(3).says("frozen with its control group");
}

#[test]
fn a_secret_on_the_command_line_is_in_no_report() {
    let scratch = Scratch::new();
    let flags = "--slot-env WANDB_API_KEY=sesame1 --on-hang 'HF_TOKEN=sesame2 env'";
    let said = scratch.run(&format!("run --patience 200ms {flags} -- env DB_PASSWORD=sesame3 sh -c 'kill -STOP $$'"));
    let mut reports =
        vec![said.exits(3).stderr, scratch.read(".hangdog/latest/report.html"), scratch.run("list").stdout];
    reports.extend(FORMATS.map(|format| scratch.run(&format!("report --format {format}")).exits(0).stdout));
    for report in &reports {
        assert!(!report.contains("sesame"), "{report}");
    }
    assert!(reports[1].contains("WANDB_API_KEY=***"));
}

#[test]
fn a_low_limit_on_file_size_or_a_full_stdout_is_a_clear_error() {
    let scratch = Scratch::new();
    for (script, cause) in [
        ("ulimit -f 1; exec HANGDOG run -n 100 -- true", "File too large"),
        ("exec HANGDOG run -- echo words > /dev/full", "cannot write to standard output: No space"),
        ("exec HANGDOG run --json -- true > /dev/full", "cannot write to standard output: No space"),
    ] {
        Finished::of(scratch.start(&format!("sh -c '{script}'"))).exits(70).says(cause);
    }
}

#[test]
#[ignore = "needs root"]
fn having_no_temporary_folder_is_a_clear_error() {
    let script = "mount -t tmpfs -o ro none /dev/shm && TMPDIR=/gone HANGDOG run -- true";
    let scratch = Scratch::new();
    Finished::of(scratch.start(&format!("unshare --mount sh -c '{script}'"))).exits(70).says("TMPDIR");
}

#[test]
#[ignore = "needs root and cgroup v1"]
fn a_low_limit_on_processes_in_a_cgroup_is_a_clear_error() {
    let scratch = Scratch::new();
    let pids = Cgroup::new("pids", &scratch);
    for most in 1..20 {
        pids.set("pids.max", &most.to_string());
        let finished = Finished::of(scratch.start(&pids.around("HANGDOG run -- sleep 1")));
        if finished.code == Some(0) {
            return assert!(most > 2);
        }
        assert!(!finished.exits(70).says("ulimit").stderr.contains("panicked"));
        wait_until("its processes to be gone", || std::fs::read(pids.0.join("pids.current")).unwrap() == b"0\n");
    }
    panic!("no limit was high enough");
}

#[test]
fn a_watcher_that_fails_is_started_again_and_noted() {
    let scratch = Scratch::new();
    let mut command = scratch.hangdog("run --json --patience 200ms -- sh -c 'kill -STOP $$'");
    let summary = Finished::of(command.env("HANGDOG_BREAK_WATCHER", "1").spawn().unwrap()).exits(3).json();
    assert_eq!(
        json!([summary["findings"][0]["signature"], summary["notes"][0]["kind"]]),
        json!(["hang:stopped", "watcher"])
    );
}

#[test]
fn the_signal_that_ends_a_keeper_is_named() {
    let scratch = Scratch::new();
    let hangdog = scratch.hangdog("run -- sh -c 'echo $PPID > keeper; exec sleep 1000'").spawn().unwrap();
    signal(wait_for("the job", || scratch.read("keeper").trim().parse::<i32>().ok()), Signal::KILL);
    Finished::of(hangdog).exits(70).says("by SIGKILL");
}
