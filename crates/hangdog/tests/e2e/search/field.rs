//! Two hunts from the field, with ranks that really hang.

use super::project::{Project, assert_mentions};
use crate::support::jobs;
use serde_json::json;

/// `device.c` is two ranks that run the ops in their arguments.
fn with_device(project: Project) -> Project {
    let source = jobs().join("device.c");
    project.sh(&format!(r#"cc -o "$COUNTS/device" '{}'"#, source.display()));
    project
}

const HANGS: &str = "--patience 100ms --match hang";

#[test]
fn a_hang_that_moves_between_ops_needs_two_settings_together() {
    let project = with_device(Project::new());
    project.job(
        r#"[ $fidelity = lofi ] && export OP_MILLISECONDS=70
        [ $fidelity$accumulate = hifi32 ] && ! every 4 $clock$host && export HANG_AT_OP=$(every 2 ops && echo 0 || echo 2)
        exec "$COUNTS/device" matmul all-gather softmax"#,
    );
    let factors = "--factor fidelity=lofi,hifi --factor accumulate=16,32 --factor clock=full,half --factor host=a,b";
    let ran = project.hangdog(&format!("isolate {factors} {HANGS} --progress 'op (\\d+)' -- sh $JOB"));
    let answer = ran.answer("found", 0);
    assert_eq!(answer["factors"], json!({"fidelity": "hifi", "accumulate": "32"}));
    assert_eq!(answer["irrelevant_factors"], json!(["clock", "host"]));
    let [quick, slow] = &answer["workarounds"].as_array().unwrap()[..] else { panic!("{answer:#}") };
    assert_eq!((&quick["factors"]["accumulate"], &slow["factors"]["fidelity"]), (&json!("16"), &json!("lofi")));
    assert!(slow["slowdown"].as_f64().unwrap() > quick["slowdown"].as_f64().unwrap_or(1.0), "{answer:#}");
    let findings = ran.json()["findings"].take();
    assert_eq!((findings.as_array().unwrap().len(), &findings[0]["verdict"]), (1, &json!("hang")));
    assert_ne!(findings[0]["iterations"]["min"], findings[0]["iterations"]["max"]);
}

#[test]
fn a_model_is_narrowed_to_the_ops_that_hang() {
    let project = with_device(Project::new());
    project.write("ops", "embed\nconv\nnorm\nmatmul\nsoftmax\nreshard\ngelu\nall-gather\nadd\n");
    project.job(
        r#"case "$*" in *matmul*reshard*) every 4 "$*" || export HANG_AT_OP=1;; esac; exec "$COUNTS/device" "$@""#,
    );
    let answer = project.hangdog(&format!("shrink --items ops {HANGS} -- sh $JOB {{items}}")).answer("found", 0);
    assert_eq!(answer["items"], json!(["matmul", "reshard"]));
}

/// The hang was always there, rarely. Commit 9 made it common, commits before 12 need a fix to run, and all crash now and then.
fn history_of_a_hang() -> Project {
    let project = with_device(Project::with_commits(16, "[ $n -lt 12 ] && echo old > firmware || echo new > firmware"));
    project.job(r#"read n < n; read firmware < firmware; [ $firmware = new ] || exit 2
        every 11 crashes && kill -SEGV $$
        if [ $n -ge 9 ] && [ -z "$SLOW_MATMUL" ]; then every 4 $n || export HANG_AT_OP=0; else every 40 $n && export HANG_AT_OP=0; fi
        exec "$COUNTS/device" matmul"#);
    project
}

#[test]
fn a_hang_is_bisected_over_a_background_rate_past_crashes_and_broken_commits() {
    let project = history_of_a_hang();
    project.sh("git diff c11 c12 -- firmware > firmware.patch");
    let ran = project.hangdog(&format!("bisect --good c0 {HANGS} --patch firmware.patch -- sh $JOB"));
    let answer = ran.answer("found", 0);
    assert_eq!(answer["commits"], project.commits("c9"));
    assert!(answer["confidence"].as_f64().unwrap() >= 0.95 && ran.json()["counts"]["crash"] != 0);
    assert_mentions(&answer["reproduce"], "git apply");
}

#[test]
fn a_timeout_shorter_than_a_healthy_run_is_not_taken_for_the_hang() {
    let project = history_of_a_hang();
    project.job(r#"OP_MILLISECONDS=600000 exec "$COUNTS/device" matmul"#);
    let ran = project.hangdog("bisect --good c12 --timeout 200ms -- sh $JOB");
    assert_mentions(&ran.answer("inconclusive", 4)["summary"], "--timeout is shorter than a healthy run");
    assert_eq!((&ran.json()["counts"]["hang"], &ran.json()["counts"]["slow"]), (&json!(0), &json!(5)));
}

#[test]
fn a_workaround_is_still_needed_and_nothing_is_fixed_that_did_not_fail() {
    let project = history_of_a_hang();
    project.hangdog(&format!("verify --after-env SLOW_MATMUL=1 --below 20% {HANGS} -- sh $JOB")).answer("fixed", 0);
    project.sh(r#"echo 0 > "$COUNTS/15""#);
    let line =
        format!("verify --before-env SLOW_MATMUL=1 --after-env SLOW_MATMUL=2 --max-trials 16 {HANGS} -- sh $JOB");
    let answer = project.hangdog(&line).answer("not-reproduced", 4);
    assert!(answer["rate_bound"].as_f64().unwrap() > 0.17);
}
