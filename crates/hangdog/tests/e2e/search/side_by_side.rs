//! Searches with `--jobs`.

use super::project::Project;
use serde_json::json;

/// No trial ends before both slots have begun one.
const MEET: &str =
    r#": > "$COUNTS/slot$HANGDOG_SLOT"; until [ -e "$COUNTS/slot0" -a -e "$COUNTS/slot1" ]; do sleep 0.01; done"#;

#[test]
fn a_bisect_never_rebuilds_the_tree_of_a_trial_in_flight() {
    let project = Project::with_commits(12, "");
    project.job(&format!("{MEET}\nread n < n; sleep 0.02; [ $(cat n) = $n ] || exit 9; [ $n -lt 7 ]"));
    let ran = project.hangdog("bisect --jobs 2 --keep-builds 2 --good c0 -- sh $JOB");
    assert_eq!(ran.answer("found", 0)["commits"], project.commits("c7"));
    assert_eq!(
        (ran.json()["findings"].as_array().unwrap().len(), ran.json()["slots"].as_array().unwrap().len()),
        (1, 2)
    );
}

#[test]
fn activation_waits_for_the_trials_in_flight_unless_each_slot_has_its_own() {
    let project = Project::new();
    for file in ["clock", "clock$HANGDOG_SLOT"] {
        project.job(&format!("sleep 0.01; [ $(cat {file}) = $speed ] || exit 9; [ $speed = slow ]"));
        let line =
            format!("isolate --jobs 3 --factor speed=slow,fast --factor x=1,2 --activate 'echo $speed > {file}'");
        let ran = project.hangdog(&format!("{line} -- sh $JOB"));
        assert_eq!(ran.answer("found", 0)["factors"], json!({"speed": "fast"}));
        assert_eq!(ran.json()["findings"].as_array().unwrap().len(), 1);
    }
}

#[test]
fn each_slot_reads_its_own_list_and_the_budget_is_kept() {
    let project = Project::new();
    project.write("items", "a\nb\nc\nd\ne\nf\n");
    project.job(&format!(
        "{MEET}\nsum=$(cksum < \"$1\"); sleep 0.01; [ \"$(cksum < \"$1\")\" = \"$sum\" ] || exit 9; ! grep -qx d \"$1\""
    ));
    let shrink =
        |flags: &str| project.hangdog(&format!("shrink --jobs 2 {flags} --items items -- sh $JOB {{items_file}}"));
    let ran = shrink("");
    assert_eq!(
        (&ran.answer("found", 0)["items"], ran.json()["findings"].as_array().unwrap().len()),
        (&json!(["d"]), 1)
    );
    let counts = shrink("-n 3").json()["counts"].clone();
    assert_eq!(counts["pass"].as_u64().unwrap() + counts["fail"].as_u64().unwrap(), 3);
    shrink("--reset true").assert_refused("other slots");
}
