//! `isolate`

use super::project::{Project, assert_mentions};
use serde_json::json;

#[test]
fn levels_reach_the_job_and_its_hook_as_they_were_written() {
    let project = Project::new();
    project.job(
        r#"[ "$1" = "$shape" ] && [ "$2" = '${shape} {other}' ] && [ "$(cat active)" = "$1" ] || exit 9
        [ "$shape" != '2,$(touch x)' ]"#,
    );
    let factors = r"--factor 'shape=1\,32,2\,$(touch x)' --factor size=1,2";
    let ran = project.hangdog(&format!(
        "isolate {factors} --activate 'echo {{shape}} > active' -- sh $JOB {{shape}} '${{shape}} {{other}}'"
    ));
    let answer = ran.answer("found", 0);
    assert_eq!(
        (&answer["factors"], ran.json()["findings"].as_array().unwrap().len()),
        (&json!({"shape": "2,$(touch x)"}), 1)
    );
    let ran = project.try_sh(&format!("rm active; {}", answer["reproduce"].as_str().unwrap()));
    assert!(
        ran.code == Some(1) && ran.stdout.contains("status 1") && !project.folder.join("x").exists(),
        "{}",
        ran.stdout
    );
}

#[test]
fn levels_are_not_given_up_because_the_trial_before_wedged_the_device() {
    let project = Project::new();
    let hooks = "--reset 'rm -f wedged' --activate 'test ! -e wedged'";
    let ran = project
        .job("touch wedged; [ $a != 1 ]")
        .hangdog(&format!("isolate --factor a=0,1 --factor b=0,1 {hooks} -- sh $JOB"));
    assert_eq!(ran.answer("found", 0)["factors"], json!({"a": "1"}));
}

#[test]
fn a_factor_file_as_people_save_it_reads_as_a_clean_one() {
    let project = Project::new();
    project.write("factors", "\u{feff}a=0,1 \r\n\r\n# The rest\r\nb = x, y\t\r\nc=0,1");
    let ran = project.job("[ $a$b != 1y ]").hangdog("isolate --factors factors --failing a=1,b=y -- sh $JOB");
    assert_eq!(ran.answer("found", 0)["factors"], json!({"a": "1", "b": "y"}));
}

#[test]
fn a_level_that_only_breaks_the_job_is_neither_the_cause_nor_a_way_out() {
    let project = Project::new();
    project.job("[ $b = 2 ] && exit 7; [ $a$b = 11 ] && every 2 $a$b$c && exit 1; true");
    let ran = project.hangdog("isolate --factor a=0,1 --factor b=0,1,2 --factor c=0,1 --match 'exit-1$' -- sh $JOB");
    let answer = ran.answer("found", 0);
    assert_eq!(answer["factors"], json!({"a": "1", "b": "1"}));
    assert!(answer["workarounds"].as_array().unwrap().iter().all(|way| way["factors"]["b"] != "2"), "{answer:#}");
}

#[test]
fn it_says_when_no_factor_matters_or_it_ran_out() {
    let project = Project::new();
    assert!(project.hangdog("isolate --factor a=0,1 -- false").answer("no-change", 4)["factors"].is_null());
    let answer = project
        .hangdog("isolate --factor a=0,1 --failing a=1 --max-trials 4 -- test {a} = 0")
        .answer("inconclusive", 4);
    assert_mentions(&answer["suspects"][0], "a=1");
    project.hangdog("isolate --factor a=0,1 --failing a=2 -- true").assert_refused("no such level");
}
