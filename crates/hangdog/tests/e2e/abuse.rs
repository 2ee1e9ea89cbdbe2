//! Kills at random moments, and jobs and places that are hard on a supervisor.

use crate::support::{Finished, HANGDOG, Scratch, build_for, signal, wait_until};
use rustix::process::Signal;
use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::time::Duration;

/// Fails now and then, from the third commit on, and leaves a child in a session of its own.
const FLAKY: &str = r#"setsid sleep 1000 > /dev/null 2>&1 &
case "${A:-1} $*" in 1*b*) [ $(cat n) -lt 3 ] || [ $((HANGDOG_TRIAL % 3)) != 0 ]; esac"#;
const HISTORY: &str = "sh -ec 'git init -q; echo .hangdog > .gitignore; for n in 1 2 3 4; do echo $n > n; git add -A; \
    git -c user.name=t -c user.email=t@example.invalid -c commit.gpgsign=false commit -qm $n; done'";

/// Each with whether it resumes.
const COMMANDS: [(&str, bool); 10] = [
    ("run -n 100000 --jobs 2 -- sh job b", true),
    ("run -n 100000 --chaos --ranks 3 -- sh job b", true),
    ("run -n 100000 --patience 50ms --on-hang true --reset true -- sh -c 'kill -STOP $$'", true),
    ("bisect --good HEAD~3 --build true -- sh job b", true),
    ("isolate --factor A=1,2 --factor B=1,2,3 --chaos -- sh job b", true),
    ("shrink --items items -- sh job {items}", true),
    ("verify --before HEAD --after HEAD~3 -- sh job b", true),
    ("hunt --good HEAD~3 --build true --items items --factor A=1,2 -- sh job {items}", true),
    ("stress --ranks 3 --sizes 4K --for 1h", false),
    ("link --for 1h", false),
];

/// `HANGDOG_KILLS=200` is the full measure.
#[test]
fn after_a_kill_at_any_moment_nothing_is_left_and_the_record_opens_and_resumes() {
    let kills = std::env::var("HANGDOG_KILLS").map_or(COMMANDS.len(), |count| count.parse().unwrap());
    let mut rng = fastrand::Rng::with_seed(kills as u64);
    for (line, resumes) in COMMANDS.into_iter().cycle().take(kills) {
        let scratch = Scratch::new();
        scratch.write("job", FLAKY);
        scratch.write("items", "a\nb\nc\n");
        scratch.prepare(HISTORY);
        let hangdog = scratch.hangdog(line).spawn().unwrap();
        // Any moment will do, so this waits for nothing.
        let moment = Duration::from_secs_f64(0.002 * 400f64.powf(rng.f64()));
        std::thread::sleep(moment);
        signal(hangdog.id(), Signal::KILL);
        Finished::of(hangdog);
        wait_until(&format!("the end of all that `{line}` started, killed at {moment:?}"), || {
            scratch.processes().is_empty()
        });
        if !scratch.path(".hangdog/latest").exists() {
            continue;
        }
        let recorded = scratch.run("report --format json").exits(0).json();
        if resumes {
            let (verb, trials) = (recorded["command"].as_str().unwrap(), scratch.trials().len());
            let resumed = scratch.run(&format!("{verb} --resume --json -n {}", trials + 2));
            assert!(matches!(resumed.code, Some(0 | 1 | 3 | 4)), "`{line}` killed at {moment:?}: {resumed:?}");
            assert_eq!(
                resumed.json()["record"].as_str().unwrap().rsplit('/').next(),
                recorded["record"].as_str().unwrap().rsplit('/').next()
            );
        }
    }
}

#[test]
fn hangdogs_in_one_folder_keep_their_records_apart() {
    let scratch = Scratch::new();
    let started: Vec<_> =
        (1..=6).map(|count| scratch.hangdog(&format!("run -n {count} --json -- true")).spawn().unwrap()).collect();
    for (count, hangdog) in (1..).zip(started) {
        let record = Finished::of(hangdog).exits(0).json()["record"].take();
        let again = scratch.run(&format!("report --format json {}", record.as_str().unwrap())).json();
        assert_eq!(again["counts"]["pass"], count);
    }
}

/// `HANGDOG_CROWD=2000` is the full measure, for a release build.
#[test]
fn a_crowd_of_children_or_threads_is_judged_and_ended() {
    let scratch = Scratch::new();
    build_for(&scratch, "./crowd", "-g");
    for crowd in ["children", "threads"] {
        let summary = scratch.run(&format!("run --patience 500ms --json -- ./crowd {crowd}")).exits(3).json();
        assert!(summary["findings"][0]["culprits"].to_string().contains("wait_for_ever"), "{crowd}");
        assert_eq!(scratch.processes(), [0; 0]);
    }
}

#[test]
fn junk_an_endless_line_and_closed_output_change_no_verdict() {
    let scratch = Scratch::new();
    for noise in ["head -c 3000000 /dev/urandom", r#"head -c 30000000 /dev/zero | tr "\0" x"#, "exec >&- 2>&-"] {
        scratch.run(&format!("run --json --progress x.*y -- sh -c '{noise}; exit 7'")).exits(1).json();
        for format in ["text", "html", "markdown", "junit"] {
            let report = scratch.run(&format!("report --format {format}")).exits(0);
            assert!(report.stdout.len() < 1 << 20 && !report.stdout.contains(['\0', '\x1b']), "{format} of {noise}");
        }
    }
    scratch.run("run --patience 200ms -- sh -c 'exec >&- 2>&-; kill -STOP $$'").exits(3);
}

#[test]
fn a_folder_whose_name_is_not_text_serves_like_any_other() {
    let scratch = Scratch::new();
    let folder = scratch.path("").join(OsStr::from_bytes(b"caf\xe9 'au' lait"));
    std::fs::create_dir(&folder).unwrap();
    std::fs::write(folder.join("items"), "a\nb\n").unwrap();
    let run = |line: &str| {
        Finished::of(scratch.command(HANGDOG).current_dir(&folder).args(crate::support::words(line)).spawn().unwrap())
    };
    run("run --patience 200ms -- sh -c 'kill -STOP $$'").exits(3);
    run("run --resume -n 2").exits(3);
    let hunted = run(r#"hunt --items items --json -- sh -c '! grep -q b "$0"' {items_file}"#).exits(1).json();
    let script = scratch
        .command("sh")
        .current_dir(&folder)
        .args(["-c", hunted["answer"]["reproduce"].as_str().unwrap()])
        .spawn();
    Finished::of(script.unwrap()).exits(1);
    for line in ["report --format html", "list", "clean --older-than 1h"] {
        run(line).exits(0);
    }
}
