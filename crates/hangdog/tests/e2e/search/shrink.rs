//! `shrink`

use super::project::{Project, assert_mentions};
use serde_json::json;

#[test]
fn an_item_stays_one_argument_and_the_order_is_kept() {
    let project = Project::new();
    project.write("ops", "\u{feff}z $(touch x); *  \r\n\r\nfill\r\n{items}\r\nfill\r\n-a 'b'\t\r\nfill");
    project.job(
        r#"seen=; for item; do [ "$item" = fill ] || seen="$seen|$item"; done
        case $seen in "|z \$(touch x); *"*"|-a 'b'") every 2 "$(printf %s "$*" | cksum)" && exit 1;; esac; true"#,
    );
    let answer = project.hangdog("shrink --items ops -- sh $JOB {items}").answer("found", 0);
    assert_eq!(answer["items"], json!(["z $(touch x); *", "-a 'b'"]));
    assert_eq!(project.try_sh(answer["reproduce"].as_str().unwrap()).code, Some(1));
    assert!(!project.folder.join("x").exists());
}

#[test]
fn ten_thousand_items_go_through_a_file_and_a_search_that_ran_out_goes_on() {
    let project = Project::new();
    project.sh("seq -f 'op%g' 10000 > ops");
    project.job(r#"[ $(grep -cxE 'op(1|4321|4322|10000)' "$1") != 4 ]"#);
    let answer =
        project.hangdog("shrink --items ops --max-trials 30 -- sh $JOB {items_file}").answer("inconclusive", 4);
    let so_far = answer["items"].as_array().unwrap();
    assert!(so_far.len() < 10_000 && so_far.contains(&json!("op10000")));
    project.sh("rm ops");
    let answer = project.hangdog("shrink --resume --max-trials 1000").answer("found", 0);
    assert_eq!(answer["items"], json!(["op1", "op4321", "op4322", "op10000"]));
}

#[test]
fn bad_input_is_refused_before_a_record_is_made() {
    let project = Project::new();
    project.sh("seq 3 > few; seq 10001 > many; seq -f '%0200g' 9000 > long");
    for (line, cause) in [
        ("few -- true", "neither {items} nor {items_file}"),
        ("few -- sh -c 'echo {items}'", "an argument of its own"),
        ("many -- true {items}", "more than 10000"),
        ("long -- true {items}", "{items_file}"),
        ("/dev/zero -- true {items}", "larger than"),
        ("missing -- true {items}", "--items missing"),
        ("few -- no-such-program {items}", "no-such-program"),
    ] {
        project.hangdog(&format!("shrink --items {line}")).assert_refused(cause);
    }
    project.sh("test ! -e .hangdog");
    project.hangdog("shrink --pytest -- true").assert_refused("did not run pytest");
}

#[test]
#[ignore = "needs pytest"]
fn a_victim_can_be_named_from_a_subfolder_past_a_test_that_always_fails() {
    let project = Project::new();
    project.write("pytest.ini", "");
    let tests =
        "held = []\ndef test_broken(): assert 0\ndef test_leak(): held.append(1)\ndef test_victim(): assert not held\n";
    project.write("tests/test_a.py", tests);
    let pytest = "env PYTEST_DISABLE_PLUGIN_AUTOLOAD=1 python3 -m pytest";
    let ran = project.try_sh(&format!(
        "cd tests; hangdog shrink --json --seed 1 --pytest --victim test_a.py::test_victim -- {pytest}"
    ));
    assert_eq!(ran.answer("found", 0)["items"], json!(["tests/test_a.py::test_leak", "tests/test_a.py::test_victim"]));
}

#[test]
#[ignore = "needs pytest"]
fn it_finds_the_tests_that_must_run_before_the_victim() {
    let project = Project::new();
    project.write(
        "tests/test_gather.py",
        r#"
import pytest

held = set()

@pytest.mark.parametrize("shape", [f"{n} x 32" for n in range(8)])
def test_gather(shape):
    held.add(shape)

def test_read_back():
    assert not {"2 x 32", "5 x 32"} <= held

def test_later():
    pass
"#,
    );
    let answer = project
        .hangdog("shrink --pytest -- env PYTEST_DISABLE_PLUGIN_AUTOLOAD=1 python3 -m pytest -q tests")
        .answer("found", 0);
    let tests = ["test_gather[2 x 32]", "test_gather[5 x 32]", "test_read_back"]
        .map(|test| format!("tests/test_gather.py::{test}"));
    assert_eq!((&answer["items"], &answer["victim"]), (&json!(tests), &json!(tests[2])));
    assert_mentions(
        &json!(project.try_sh(&answer["reproduce"].as_str().unwrap().replace("--until-fail", "")).stdout),
        "1 failed, 2 passed",
    );
}
