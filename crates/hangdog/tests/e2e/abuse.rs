//! Jobs and places that are hard on a supervisor.

use crate::support::{Finished, HANGDOG, Scratch, build_for, words};
use serde_json::{Value, json};
use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;

/// Makes four commits of a job that fails from the third on, given `b` and `A=2`. It runs `$NOISE` first.
pub const PROJECT: &str = r#"sh -ec 'git init -q; printf "a\nb\nc\n" > items; for n in 1 2 3 4; do
    echo "eval \"\$NOISE\"; case \"\${A:-2} \$*\" in 2*b*) [ $n -lt 3 ]; esac" > job; echo $n > n; git add -A
    git -c user.name=t -c user.email=t@example.invalid -c commit.gpgsign=false commit -qm $n; done'"#;

/// Each verb that starts something, with its exit code and a part of its answer.
fn commands() -> [(&'static str, i32, &'static str, Value); 8] {
    [
        ("run -n 200 -- sh job b", 1, "/counts/fail", json!(200)),
        ("bisect --good HEAD~3 --build true -- sh job b", 0, "/answer/suspects/0/note", json!("3")),
        ("isolate --factor A=1,2 --factor B=1,2 -- sh job b", 0, "/answer/factors", json!({"A": "2"})),
        ("shrink --items items -- sh job {items}", 0, "/answer/items", json!(["b"])),
        ("verify --before-env A=2 --after-env A=1 --below 30% -- sh job b", 0, "/answer/outcome", json!("fixed")),
        ("hunt --items items --chaos=none -- sh job {items}", 1, "/answer/items", json!(["b"])),
        ("stress broadcast --ranks 2 --sizes 8 --dtypes f32 --for 100ms", 0, "/counts/pass", json!(1)),
        ("link --hidden 16 --layers 2", 0, "/counts/pass", json!(1)),
    ]
}

#[test]
fn all_verbs_at_once_in_a_folder_with_an_odd_name_amid_junk_and_with_nobody_listening() {
    let scratch = Scratch::new();
    let folder = scratch.path("").join(OsStr::from_bytes(b"caf\xe9 'au' [lait]"));
    std::fs::create_dir(&folder).unwrap();
    let start = |program: &str, words: &[String]| {
        let noise = r#"case $HANGDOG_TRIAL in 1|2) head -c 99999 /dev/urandom;; 3) head -c 3000000 /dev/zero;; esac
            exec >&- 2>&-"#;
        scratch.command(program).args(words).current_dir(&folder).env("NOISE", noise).spawn().unwrap()
    };
    Finished::of(start("sh", &words(PROJECT)[1..])).exits(0);
    let unheard = |line: &str| {
        let mut hangdog = start(HANGDOG, &words(line));
        drop((hangdog.stdout.take(), hangdog.stderr.take()));
        hangdog
    };
    let codes = commands().map(|(line, ..)| unheard(&line.replace("-n 200", "-n 4"))).map(|it| Finished::of(it).code);
    let records = Finished::of(start(HANGDOG, &words("list --json"))).exits(0).json()["records"].take();
    assert_eq!(codes, commands().map(|(_, code, ..)| Some(code)), "{records:#}");
    for (line, _, field, expected) in &commands()[1..] {
        let record = records.as_array().unwrap().iter().find(|it| line.starts_with(it["command"].as_str().unwrap()));
        let name = record.unwrap()["record"].as_str().unwrap().rsplit('/').next().unwrap();
        let summary = Finished::of(start(HANGDOG, &words(&format!("report --json {name}")))).exits(0).json();
        assert_eq!(summary.pointer(field), Some(expected), "{summary:#}");
    }
    for line in ["report --format html", "list", "doctor", "man", "completions bash", "--help", "clean --all"] {
        assert_eq!(Finished::of(unheard(line)).code, Some(0), "{line}");
    }
    let left = Vec::from_iter(folder.join(".hangdog").read_dir().unwrap().map(|entry| entry.unwrap().file_name()));
    assert_eq!((left, scratch.processes()), (vec![".gitignore".into()], vec![]));
}

#[test]
#[ignore = "needs root"]
fn a_full_disk_is_named_by_every_verb_and_changes_no_answer() {
    // There is room for one page of the log, and for nothing else.
    let script = r#"mount -t tmpfs -o size=$(getconf PAGESIZE) none .hangdog; "$0" "$@" > said 2>&1; echo $? > code
        mount -o remount,size=9m .hangdog; "$0" report > /dev/null || exit
        case $1 in stress|link) ;; *) "$0" $1 --resume; esac > /dev/null; exec "$0" report --json"#;
    for (line, code, field, expected) in commands() {
        let scratch = Scratch::new();
        scratch.prepare(PROJECT);
        std::fs::create_dir(scratch.path(".hangdog")).unwrap();
        let mut command = scratch.command("unshare");
        command.args(["--mount", "sh", "-c", script, HANGDOG]).args(words(line));
        let summary = Finished::of(command.spawn().unwrap()).exits(0).json();
        let (said, first_code) = (scratch.read("said"), scratch.read("code").trim().parse().unwrap());
        assert!(
            said.contains("No space left on device") && [70, code].contains(&first_code),
            "{line}: {first_code} {said}"
        );
        assert_eq!((summary.pointer(field), scratch.processes()), (Some(&expected), vec![]), "{said}{summary:#}");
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
    for crowd in ["children", "threads", "mutex"] {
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
    let run =
        |line: &str| Finished::of(scratch.command(HANGDOG).current_dir(&folder).args(words(line)).spawn().unwrap());
    run("run --patience 200ms -- sh -c 'kill -STOP $$'").exits(3);
    run("run --resume -n 2").exits(3);
    let hunted = run(r#"hunt --items items --json -- sh -c '! grep -q b "$0"' {items_file}"#).exits(1).json();
    let script = scratch
        .command("sh")
        .current_dir(&folder)
        .args(["-c", hunted["answer"]["reproduce"].as_str().unwrap()])
        .spawn();
    Finished::of(script.unwrap()).exits(1);
    Finished::of(scratch.command("sh").current_dir(&folder).args(&words(PROJECT)[1..]).spawn().unwrap()).exits(0);
    run("verify --before HEAD --after HEAD~3 --below 50% --collect ite* -- sh job b").exits(0);
    let mut trials = folder.join(".hangdog/latest/trials").read_dir().unwrap();
    assert!(trials.any(|trial| trial.unwrap().path().join("collected/items").exists()));
}
