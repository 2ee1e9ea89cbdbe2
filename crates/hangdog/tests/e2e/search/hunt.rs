use super::project::{Project, assert_mentions, stuck_at_run};
use rustix::process::Signal;
use serde_json::{Value, json};

/// From commit 5 on, every second run with `b` and `d`, at MODE=fast, fails.
const NEEDS_ALL: &str = r#"read n < n
case "$MODE $*" in fast*b*d*) if [ $n -ge 5 ] && every 2 "$n"; then exit 1; fi; esac"#;
const HUNT: &str =
    r#"hunt --good c0 --items items --factor MODE=safe,fast --factor SIZE=1,2 --chaos=none -- sh "$JOB" {items}"#;

fn project() -> Project {
    Project::with_commits(8, r"printf 'a\nb\nc\nd\ne\n' > items; echo .hangdog > .gitignore")
}

fn outcomes(answer: &Value) -> String {
    let outcome = |step: &Value| format!("{} {}", step["step"], step["outcome"]).replace('"', "");
    answer["steps"]
        .as_array()
        .unwrap()
        .iter()
        .map(outcome)
        .filter(|step| !step.starts_with("diagnose"))
        .collect::<Vec<_>>()
        .join(", ")
}

#[track_caller]
fn assert_found_all(project: &Project, answer: &Value) {
    let found = (&answer["items"], &answer["factors"], &answer["commits"]);
    assert_eq!(found, (&json!(["b", "d"]), &json!({"MODE": "fast"}), &project.commits("c5")), "{answer:#}");
    assert_eq!(
        outcomes(answer),
        "reproduce found, shrink found, isolate found, check found, bisect found, check-commit found"
    );
}

#[test]
fn it_finds_items_settings_and_commit_and_its_script_and_verify_command_work() {
    let project = project();
    let before = project.checkout_state();
    let answer = project.job(NEEDS_ALL).hangdog(&HUNT.replace(" -- ", " --build true -- ")).answer("found", 1);
    assert_found_all(&project, &answer);
    assert_eq!(project.checkout_state(), before);
    project.try_sh("hangdog report").says("after a fix").says("the original command bears the answer out");
    project.try_sh(&format!("cd /; {} -n 4", answer["reproduce"].as_str().unwrap())).exits(1);

    project.sh("echo 0 > n; git commit -qam Fix");
    project.try_sh(answer["verify"].as_str().unwrap()).exits(0).says("FIXED");
}

#[test]
fn it_resumes_after_a_kill_in_any_step() {
    for run in [3, 45, 110] {
        let project = project();
        project.job(&format!("{}\n{NEEDS_ALL}", stuck_at_run(run))).signal_when_stuck(HUNT, Signal::KILL);
        assert_found_all(&project, &project.hangdog("hunt --resume").answer("found", 1));
    }
}

#[test]
fn a_budget_that_runs_out_names_nothing_and_a_larger_one_goes_on() {
    let project = project();
    let cut = project.job(NEEDS_ALL).hangdog(&HUNT.replace(" -- ", " -n 2 -- ")).json();
    assert!(cut["answer"]["commits"].is_null() && cut["counts"]["pass"] == 2, "{cut:#}");
    let answer = project.hangdog("hunt --resume -n 5000").answer("found", 1);
    assert_found_all(&project, &answer);
}

#[test]
fn the_time_that_is_given_ends_a_trial_or_a_build_that_would_go_on_for_ever() {
    let project = project();
    project.hangdog("hunt --for 1s -- sleep 1000").answer("inconclusive", 4);
    project.hangdog("shrink --items items --for 1s -- sh -c 'sleep 1000' {items}").answer("inconclusive", 4);
    let line = r#"bisect --good c0 --for 1s --build '[ -e "$COUNTS/go" ] || sleep 1000' -- sh -c '[ $(cat n) -lt 5 ]'"#;
    assert_mentions(&project.hangdog(line).answer("inconclusive", 4)["summary"], "--for ran out");
    project.sh(r#": > "$COUNTS/go""#);
    assert_eq!(project.hangdog("bisect --resume --for 1h").answer("found", 0)["commits"], project.commits("c5"));
}

#[test]
fn an_item_that_looks_like_a_factor_reaches_the_job_as_it_is() {
    let project = Project::new();
    project.write("items", "a\nx{A}\n");
    project.job(r#"echo "$*" >> "$COUNTS/seen"; case "$*" in 1*'x{A}') exit 1; esac"#);
    let answer = project.hangdog(r#"hunt --items items --factor A=1,2 -- sh "$JOB" {A} {items}"#).answer("found", 1);
    assert_eq!((&answer["items"], &answer["factors"]), (&json!(["x{A}"]), &json!({"A": "1"})));
    assert_eq!(project.sh(r#"grep -c 'x[12]' "$COUNTS/seen" || true"#), "0");
}

#[test]
fn a_step_that_cannot_conclude_says_why_and_the_others_go_on() {
    let project = project();
    let line = HUNT.replace(" -- ", " --failing MODE=fast --build 'test $(cat n) != 0' -- ");
    let answer = project.job(NEEDS_ALL).hangdog(&line).answer("found", 1);
    assert_eq!(outcomes(&answer), "reproduce found, shrink found, isolate found, check found, bisect inconclusive");
    assert_mentions(&answer["steps"], "cannot be tested");
    assert!(answer["commits"].is_null() && answer["items"] == json!(["b", "d"]), "{answer:#}");
}

#[test]
fn a_setting_that_only_the_small_reproducer_needs_is_not_accused() {
    let project = project();
    let job = r#"case "$MODE $SIZE $# $*" in "fast 1 "*b*|"fast 2 5"*) if every 2 "$SIZE$*"; then exit 1; fi; esac"#;
    let answer = project.job(job).hangdog(&HUNT.replace("--good c0", "--failing MODE=fast")).answer("found", 1);
    assert_eq!((&answer["factors"], &answer["undetermined_factors"]), (&json!({"MODE": "fast"}), &json!(["SIZE"])));
}

#[test]
fn a_failure_in_uncommitted_changes_is_laid_at_no_commit() {
    let project = Project::with_commits(1, "echo .hangdog > .gitignore");
    project.write("n", "broken");
    let answer = project.hangdog("hunt --chaos=none --jobs 2 -- grep -qx 0 n").answer("found", 1);
    assert_mentions(&answer["verify"], "--before-env FIXED=0");
    assert!(!project.sh(&format!("cat {}", answer["script"])).contains("at commit"));
}

#[test]
fn a_healthy_job_is_not_reproduced_and_bad_input_is_refused() {
    let project = Project::new();
    project.hangdog("hunt -n 20 -- true").answer("not-reproduced", 0);
    project.hangdog("hunt -n 3 -- sh -c 'exit 125'").answer("inconclusive", 1);
    project.hangdog("hunt --for 1us -- true").answer("inconclusive", 4);
    project.hangdog("hunt -- echo {items}").assert_refused("there are none");
    project.hangdog("hunt --failing A=1 -- true").assert_refused("no factors");
    project.hangdog("hunt --copy x -- true").assert_refused("for a bisect");
}

#[test]
#[ignore = "needs pytest"]
fn a_test_suite_is_shrunk_without_being_asked() {
    let project = Project::new();
    project.write(
        "test_a.py",
        "held = []\ndef test_a(): pass\ndef test_leak(): held.append(1)\ndef test_victim(): assert not held\n",
    );
    let answer =
        project.hangdog("hunt -- env PYTEST_DISABLE_PLUGIN_AUTOLOAD=1 python3 -m pytest -q").answer("found", 1);
    assert_eq!(answer["items"], json!(["test_a.py::test_leak", "test_a.py::test_victim"]));
    assert_eq!(outcomes(&answer), "reproduce found, shrink found, check found");
    project.try_sh(&format!("{} -n 1", answer["reproduce"].as_str().unwrap())).exits(1).says("1 failed, 1 passed");
}

/// The race is real, so each search may be wrong as often as its confidence allows. The recipe is given, since on a
/// loaded machine the one that is learned may be so weak that the hunt takes a quarter of an hour.
#[test]
#[ignore = "needs a minute or more"]
fn the_examples_race_is_cornered() {
    let is_cornered = |attempt: u32| {
        let project = Project::new();
        let demo = concat!(env!("CARGO_MANIFEST_DIR"), "/../../examples/hunt/demo");
        let flags = "--json --patience 200ms --failing LAYOUT=tile --chaos=call:rank2,for=30ms,every=100us";
        let line = format!("TMPDIR=$PWD COMMITS=6 OPS=4 {demo} {flags} --seed {attempt}");
        let ran = project.try_sh_for_long(&line);
        let answer = ran.json()["answer"].take();
        let has_commit =
            answer["commits"][0].as_str().is_some_and(|commit| ran.stderr.lines().next().unwrap().ends_with(commit));
        has_commit
            && answer["items"] == json!(["tilize", "all_gather"])
            && answer["factors"] == json!({"LAYOUT": "tile", "DOORBELL": "lazy"})
            && answer["summary"].as_str().unwrap().contains("on rank 2 in await_upload")
    };
    assert!((1..=3).any(is_cornered));
}
