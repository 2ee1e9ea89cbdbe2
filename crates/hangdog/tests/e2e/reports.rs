//! What reports say. `tests/reports` has each format read by a program that really reads it.

use crate::support::{FORMATS, Finished, HANGDOG, Scratch, signal, wait_until};
use rustix::process::Signal;
use serde_json::{Value, json};

#[test]
#[ignore = "needs Chromium, pytest, cmarkgfm, jsonschema and junitparser"]
fn every_kind_of_record_is_read_by_the_consumers_of_every_format() {
    let scratch = Scratch::new();
    let mut pytest = scratch.command("python3");
    pytest.args(["-m", "pytest", "-q", "-p", "no:cacheprovider", "--basetemp", "work"]);
    pytest.arg(concat!(env!("CARGO_MANIFEST_DIR"), "/tests/reports")).env("HANGDOG", HANGDOG);
    // It has deadlines of its own, and on a loaded machine takes longer than `Finished` waits.
    let output = pytest.output().unwrap();
    assert!(
        output.status.success(),
        "{}{}",
        String::from_utf8_lossy(&output.stdout),
        String::from_utf8_lossy(&output.stderr)
    );
}

#[test]
fn the_page_that_a_run_leaves_is_the_one_that_report_prints() {
    let scratch = Scratch::new();
    let said =
        scratch.run("run --json -n 3 -- sh -c 'echo its last words; exit $((HANGDOG_TRIAL % 2))'").exits(1).json();
    let page = std::fs::read_to_string(said["report"].as_str().unwrap()).unwrap();
    assert!(page.contains("its last words") && page.contains("2 of 3 trials"));
    assert_eq!(scratch.run("report --format html").exits(0).stdout, page);
}

#[test]
fn a_loop_that_is_killed_has_left_a_page() {
    let scratch = Scratch::new();
    let hangdog = scratch.hangdog("run --for 1h -- sleep 0.1").spawn().unwrap();
    wait_until("a page", || scratch.read(".hangdog/latest/report.html").contains("still running"));
    signal(hangdog.id(), Signal::KILL);
    Finished::of(hangdog);
    scratch.run("report --format html").exits(0).says("It was killed");
}

#[test]
fn a_timeline_shows_who_worked_who_waited_and_who_was_stopped() {
    let scratch = Scratch::new();
    scratch.write(
        "job.sh",
        "case $RANK in 0) kill -STOP $$;; 1) mkfifo fifo; read line < fifo;; *) while :; do :; done;; esac",
    );
    scratch.run("run --ranks 3 --patience 200ms --timeout 2s -- sh job.sh");
    let timeline: Value = serde_json::from_str(&scratch.read(".hangdog/latest/trials/1/timeline.json")).unwrap();
    let states = |rank: u32| {
        let lane = timeline["lanes"]
            .as_array()
            .unwrap()
            .iter()
            .find(|lane| lane["rank"] == rank && lane["leads_rank"] == true);
        Vec::from_iter(lane.unwrap()["spans"].as_array().unwrap().iter().map(|span| span["state"].as_str().unwrap()))
    };
    for (rank, state) in (0..).zip(["stopped", "waiting", "working"]) {
        assert!(states(rank).contains(&state), "{timeline}");
    }
    assert!(scratch.trials()[0]["timeline"].is_null());
}

#[test]
fn a_torn_line_new_fields_and_lost_evidence_are_tolerated_and_a_newer_format_is_named() {
    let scratch = Scratch::new();
    scratch.run("run --patience 100ms -- sh -c 'kill -STOP $$'").exits(3);
    let (name, whole) = (".hangdog/latest/events.jsonl", scratch.read(".hangdog/latest/events.jsonl"));
    scratch.write(".hangdog/latest/trials/1/scene.json", "{\"proc");
    scratch.write(name, whole.replace("{\"", "{\"new\":\"x\",\"") + "{\"event\":\"new\"}\n{\"event\":\"trial\",\"nu");
    for format in FORMATS {
        scratch.run(&format!("report --format {format}")).exits(0).says("is stopped");
    }
    scratch.write(name, whole.replace("\"format\":1", "\"format\":2"));
    for format in FORMATS {
        assert_eq!(scratch.run(&format!("report --format {format}")).exits(2).says("upgrade hangdog").stdout, "");
    }
}

#[test]
fn a_report_that_cannot_be_written_out_is_an_error() {
    let scratch = Scratch::new();
    scratch.run("run -- true").exits(0);
    let full = std::fs::File::create("/dev/full").unwrap();
    Finished::of(scratch.hangdog("report --format junit").stdout(full).spawn().unwrap()).exits(70).says("No space");
}

#[test]
fn several_records_of_one_job_give_rates_by_commit_and_host() {
    let scratch = Scratch::new();
    let commit = "git -c user.name=a -c user.email=a@example.com commit -q --allow-empty -m";
    let job = "-- sh -c '[ ! -e broken ] || [ $HANGDOG_TRIAL != 1 ]'";
    scratch.prepare(&format!("sh -c 'git init -q && {commit} a'"));
    let other = scratch.run("run --json -- true").json()["record"].take();
    scratch.run(&format!("run -n 3 {job}")).exits(0);
    scratch.prepare(&format!("sh -c 'touch broken && {commit} b'"));
    scratch.run(&format!("run -n 2 {job}")).exits(1);
    scratch.run(&format!("run -n 4 {job}")).exits(1);

    let comparison = scratch.run("report --all --json").exits(0).json()["comparison"].take();
    let counts = |by: &str| {
        Value::from_iter(
            comparison[by].as_array().unwrap().iter().map(|it| json!([it["counts"]["pass"], it["counts"]["fail"]])),
        )
    };
    assert_eq!(counts("commits"), json!([[3, 0], [4, 2]]));
    assert_eq!(counts("hosts"), json!([[7, 2]]));
    assert_eq!(counts("records"), json!([[3, 0], [1, 1], [3, 1]]));
    assert_eq!(scratch.run("report latest .hangdog/latest --json").exits(0).json()["counts"]["pass"], 3);
    scratch.run(&format!("report latest {}", other.as_str().unwrap())).exits(2).says("different commands");
}

#[test]
fn all_records_of_a_stress_run_are_those_with_its_flags() {
    let scratch = Scratch::new();
    for more in ["broadcast --seed 1", "all-gather", "broadcast --json"] {
        scratch.run(&format!("stress --ranks 1 --sizes 8 --for 1ms {more}")).exits(0);
    }
    assert_eq!(scratch.run("report --all --json").exits(0).json()["counts"]["pass"], 2);
}

#[test]
fn a_record_that_ended_in_an_error_says_so() {
    let scratch = Scratch::new();
    scratch.run("run -n 2 --reset false -- true").exits(70);
    scratch.run("report").exits(0).says("could not go on: ").says("--reset");
}

#[test]
fn under_github_actions_a_finding_is_annotated_at_its_line_and_the_job_commands_nothing() {
    let scratch = Scratch::new();
    std::fs::create_dir(scratch.path("a,b")).unwrap();
    scratch.write("a,b/job.py", "import hangdog\nhangdog.beat('x')\nraise ValueError('50%\\n::error::x ##[error]y')\n");
    scratch.write("summary.md", "earlier\n");
    let under_actions = |line: &str| {
        let mut hangdog = scratch.hangdog(line);
        hangdog.env("GITHUB_ACTIONS", "true").env("GITHUB_WORKSPACE", scratch.path(""));
        Finished::of(hangdog.env("GITHUB_STEP_SUMMARY", scratch.path("summary.md")).spawn().unwrap()).exits(1)
    };
    let is_command = |line: &&str| line.trim_start().starts_with("::") || line.contains("##[");
    for line in ["run -n 2 -- python3 a,b/job.py", "run --json -n 2 -- python3 a,b/job.py"] {
        let said = under_actions(line);
        let [annotation] = said.stderr.lines().chain(said.stdout.lines()).filter(is_command).collect::<Vec<_>>()[..]
        else {
            panic!("{said:?}")
        };
        let (properties, message) = annotation[2..].split_once("::").unwrap();
        assert_eq!(properties, "error file=a%2Cb/job.py,line=3,title=hangdog%3A fail%3AValueError in 2 of 2 trials");
        assert!(message.contains("50%25"), "{message}");
    }
    let summary = scratch.read("summary.md");
    assert!(summary.starts_with("earlier\n") && summary.matches("## hangdog run: fail").count() == 2, "{summary}");
}

#[test]
fn a_lock_cycle_is_drawn_as_two_processes_that_wait_for_each_other() {
    let scratch = Scratch::new();
    let said = scratch.run("run --json --patience 300ms -- python3 JOBS/hung.py process_lock_cycle").exits(3).json();
    let groups = &said["findings"][0]["groups"];
    assert_eq!(json!([groups[0]["waits_for"], groups[1]["waits_for"]]), json!([[1], [0]]), "{groups:#}");
    assert_eq!(scratch.read(".hangdog/latest/report.html").matches(") waits for python").count(), 2);
}
