//! The job cannot tell: its input, terminal, signals and exit status pass through, whatever becomes of hangdog.

use super::Watched;
use crate::support::{Finished, HANGDOG, Scratch, signal, state, wait_for, wait_until};
use rustix::process::{Pid, Signal, kill_process_group};
use std::os::unix::process::ExitStatusExt;

#[test]
fn input_output_and_the_exit_status_are_the_jobs() {
    let scratch = Scratch::new();
    let line = r#"sh -c 'printf in | HANGDOG watch -- sh -c "cat; cat <&7; printf err >&2; exit 75" 7<seven'"#;
    scratch.write("seven", "side");
    let finished = Finished::of(scratch.start(line)).exits(75);
    assert_eq!((&*finished.stdout, &*finished.stderr), ("inside", "err"));
    assert_eq!(scratch.run("status --json").exits(0).json()["exit"]["code"], 75);

    let status = scratch.hangdog("watch -- sh -c 'kill -USR2 $$'").status().unwrap();
    assert_eq!(status.signal(), Some(Signal::USR2.as_raw()));
    scratch.run("watch -- ./absent").exits(2).says("absent");
}

#[test]
fn no_process_of_hangdog_outlasts_it() {
    let hung = "--then end --patience 500ms --on-hang true -- python3 JOBS/watched.py hangs_and_checkpoints";
    for (arguments, code) in [("-- true", 0), ("-- false", 1), (hung, 3)] {
        let scratch = Scratch::new();
        let line = format!("python3 JOBS/counts_orphans.py HANGDOG watch --grace 100ms {arguments}");
        Finished::of(scratch.start(&line)).exits(code).says("orphans: 0");
    }
}

#[test]
fn a_job_has_its_time_to_checkpoint() {
    let jobs = [(Signal::TERM, "SIGTERM"), (Signal::USR1, "SIGUSR1")].map(|(sent, name)| {
        let watched = Watched::scenario("--then end --patience 1s", "checkpoints");
        watched.number("ready");
        signal(watched.hangdog.id(), sent);
        (watched, name)
    });
    for (watched, name) in jobs {
        let (scratch, finished) = watched.finish();
        finished.exits(75);
        assert_eq!(scratch.read("checkpoint"), name);
    }
}

#[test]
fn each_signal_arrives_once_whether_it_was_for_hangdog_or_for_its_group() {
    let watched = Watched::scenario("", "tells_its_signals");
    watched.number("ready");
    let (hangdog, mut expected) = (Pid::from_child(&watched.hangdog), String::new());
    let signals = [(Signal::INT, "INT"), (Signal::TERM, "TERM"), (Signal::HUP, "HUP"), (Signal::USR1, "USR1")];
    for (sent, name) in signals {
        // Signals are passed on in order, so a second copy would be ahead of the SIGWINCH.
        for (sent, name, is_for_all) in [(sent, name, false), (sent, name, true), (Signal::WINCH, "WINCH", false)] {
            if is_for_all {
                kill_process_group(hangdog, sent).unwrap()
            } else {
                signal(watched.hangdog.id(), sent)
            }
            expected += &format!("SIG{name}\n");
            wait_until(name, || watched.scratch.read("signals").len() >= expected.len());
        }
    }
    watched.scratch.prepare(&format!("bash -c 'kill -s RTMAX {}'", watched.hangdog.id()));
    let (scratch, finished) = watched.finish();
    finished.exits(0);
    assert_eq!(scratch.read("signals"), expected);
}

#[test]
fn keys_resizing_suspending_and_a_debugger_work_in_a_terminal() {
    let screen = Finished::of(Scratch::new().start("python3 JOBS/terminal.py HANGDOG")).exits(0).stdout;
    let counts = ["interrupted", "columns=", "hangdog:"].map(|text| screen.matches(text).count());
    assert_eq!(counts, [1, 1, 0], "{screen}");
}

#[test]
fn a_job_outlives_every_process_of_hangdog() {
    let watched = Watched::scenario("", "works_until_told");
    let job = watched.number("ready");
    watched.status(|it| it["pid"] == job);
    let own = Vec::from_iter(watched.scratch.processes().into_iter().filter(|&pid| pid != job));
    own.iter().for_each(|&pid| signal(pid, Signal::KILL));
    wait_until("their end", || !own.iter().any(|&pid| hangdog_sys::proc::is_alive(pid)));
    watched.scratch.run("status").exits(70).says("unwatched");
    watched.scratch.write("go", "");
    assert_eq!(watched.finish().1.stdout, "still here\n");
}

#[test]
fn signals_and_the_exit_status_pass_without_the_keeper() {
    let watched = Watched::scenario("", "checkpoints");
    let job = watched.number("ready");
    watched.status(|it| it["pid"] == job);
    signal(hangdog_sys::proc::stat(job).unwrap().ppid, Signal::KILL);
    watched.status(|it| it["state"] == "unwatched");
    signal(watched.hangdog.id(), Signal::TERM);
    watched.finish().1.exits(75).says("runs on unwatched");
}

#[test]
#[ignore = "needs root"]
fn a_disk_that_is_full_from_the_start_or_fills_up_does_not_hinder_the_job() {
    let (scratch, fill) = (Scratch::new(), "cat /dev/zero >disk/rest 2>/dev/null");
    std::fs::create_dir(scratch.path("disk")).unwrap();
    for (before, during) in [(fill, "true"), ("true", fill)] {
        let watch = format!("TMPDIR=$PWD/disk HANGDOG watch --dir disk -- sh -c \"{during}; echo on; exit 75\"");
        let line = format!("unshare --mount sh -c 'mount -t tmpfs -o size=4m none disk; {before}; {watch}'");
        let finished = Finished::of(scratch.start(&line)).exits(75).says("No space left");
        assert_eq!(finished.stdout, "on\n");
    }
}

#[test]
#[ignore = "needs root"]
fn as_the_first_process_of_a_container_it_reaps_tells_and_passes_signals_on() {
    let scratch = Scratch::new();
    scratch.write("job.sh", "(sleep 0.1 &)\nexec python3 \"$@\"");
    let container = "unshare -pf --mount-proc setpriv --inh-caps=-all --bounding-set=-all --no-new-privs";
    let job = "sh job.sh JOBS/watched.py stalls_twice";
    let outside = scratch.start(&format!("{container} {HANGDOG} watch --patience 500ms -- {job}"));
    wait_until("a hang", || scratch.run("status").code == Some(3));
    let children = |pid| hangdog_sys::proc::descendants(pid).into_iter();
    let first = wait_for("hangdog", || children(outside.id() as i32).find(|it| it.1 == outside.id() as i32)).0;
    assert!(children(first).all(|it| state(it.0) != Some('Z')));
    signal(first, Signal::TERM);
    Finished::of(outside).exits(143).says("watched.py:");
}
