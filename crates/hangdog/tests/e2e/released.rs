//! The records and files of each released version, which every later one must read whole. `tests/records/make` adds them.

use crate::support::{FORMATS, Finished, Scratch};
use hangdog_model::{Event, Scene, Status, Timeline};
use serde::Serialize;
use serde::de::DeserializeOwned;
use serde_json::{Value, json};
use std::fs;
use std::path::{Path, PathBuf};

fn found(pattern: &str) -> Vec<PathBuf> {
    let folder = glob::Pattern::escape(env!("CARGO_MANIFEST_DIR"));
    let paths = Vec::from_iter(glob::glob(&format!("{folder}/tests/records/*/{pattern}")).unwrap().flatten());
    assert!(!paths.is_empty(), "{pattern}");
    paths
}

/// The records of that name, which may be `*`, in every version.
pub fn records(name: &str) -> Vec<PathBuf> {
    found(&format!("{name}/events.jsonl")).iter().map(|log| log.parent().unwrap().to_owned()).collect()
}

pub fn lines_of(file: &Path) -> Vec<Value> {
    serde_json::Deserializer::from_slice(&fs::read(file).unwrap()).into_iter().map(Result::unwrap).collect()
}

/// A scratch folder in which `record` is a copy of it.
pub fn copy_of(record: &Path) -> Scratch {
    let scratch = Scratch::new();
    assert!(scratch.command("cp").arg("-r").arg(record).arg("record").status().unwrap().success());
    scratch
}

/// Continues the copy of `record`. Its folder is gone, so the job is given again.
pub fn resume(scratch: &Scratch, record: &Path, more: &[&str]) -> Finished {
    let start = lines_of(&record.join("events.jsonl")).remove(0);
    let mut words = Vec::from_iter(start["arguments"].as_array().unwrap().iter().map(|word| word.as_str().unwrap()));
    let job = words.split_off(words.iter().position(|word| *word == "--").unwrap());
    Finished::of(scratch.hangdog("").args(words).arg("--resume=record").args(more).args(job).spawn().unwrap())
}

/// The places at which `now` lacks, or differs from, what `then` held.
fn losses(then: &Value, now: &Value, place: &str) -> Vec<String> {
    match (then, now) {
        (Value::Object(fields), Value::Object(_)) => {
            fields.iter().flat_map(|(name, then)| losses(then, &now[name], &format!("{place}.{name}"))).collect()
        }
        (Value::Array(then), Value::Array(now)) if then.len() == now.len() => {
            then.iter().zip(now).flat_map(|(then, now)| losses(then, now, &format!("{place}[]"))).collect()
        }
        // The last digits of an interval depend on the C library.
        _ if then == now || then.as_f64().zip(now.as_f64()).is_some_and(|(a, b)| (a - b).abs() < 1e-9) => Vec::new(),
        _ => vec![format!("{place} was {then}, and is {now}")],
    }
}

#[test]
fn no_stored_field_is_dropped_on_reading() {
    fn check<T: Serialize + DeserializeOwned>(pattern: &str) {
        for file in found(pattern) {
            for stored in lines_of(&file) {
                let read: T = serde_json::from_value(stored.clone()).unwrap();
                assert_eq!(losses(&stored, &json!(read), ""), [""; 0], "{file:?}");
            }
        }
    }
    check::<Event>("*/events.jsonl");
    check::<Scene>("*/trials/*/scene.json");
    check::<Status>("*/status.json");
    check::<Timeline>("*/trials/*/timeline.json");
}

#[test]
fn each_record_gives_its_answer_in_every_format() {
    // What its reports and its trace say.
    let answers = [
        ("hang", "rank 1 is stopped", "hang:stopped"),
        ("watch", "exchange", "hang:stall"),
        ("chaos", "late:rank1,for=100ms", "fail:exit-1"),
        ("stress", "dispatch-combine", "dispatch-combine"),
        ("wrong", "all-gather output of epoch", "wrong:"),
        ("link", "decode", "decode"),
        ("bisect", "Set n to 3", "fail:exit-1"),
        ("isolate", "A=b triggers", "fail:exit-1"),
        ("shrink", "1 item, of 4", "fail:exit-1"),
        ("verify", "the rate fell to under 20%", "fail:exit-1"),
        ("hunt", "A=b triggers", "fail:exit-1"),
    ];
    let scratch = Scratch::new();
    for record in records("*") {
        let (_, reported, traced) = answers.iter().find(|(name, ..)| record.ends_with(name)).unwrap();
        let mut printed = lines_of(&record.join("printed.json")).remove(0);
        printed.as_object_mut().unwrap().retain(|name, _| name != "record" && name != "report");
        // Its wording is not stored, and may change.
        printed.get_mut("chaos").and_then(|chaos| chaos.as_object_mut()?.remove("description"));
        for format in FORMATS {
            let mut report = scratch.hangdog(&format!("report --format {format}"));
            let report = Finished::of(report.arg(&record).spawn().unwrap()).exits(0);
            match format {
                "json" => assert_eq!(losses(&printed, &report.json(), ""), [""; 0], "{record:?}"),
                _ => drop(report.says(if format == "trace" { traced } else { reported })),
            }
        }
    }
}

#[test]
fn a_loop_and_half_of_a_search_are_resumed() {
    for record in records("hang") {
        let resumed = resume(&copy_of(&record), &record, &["-n5"]).exits(3).json();
        assert_eq!(json!([resumed["counts"]["pass"], resumed["findings"][0]["first_trial"]]), json!([4, 2]));
    }
    for record in records("isolate") {
        let scratch = copy_of(&record);
        let whole = scratch.read("record/events.jsonl");
        scratch.write("record/events.jsonl", &whole[..whole.len() / 2]);
        assert_eq!(resume(&scratch, &record, &[]).exits(0).json()["answer"]["factors"], json!({"A": "b"}));
    }
}

#[test]
fn a_profile_and_a_plan_mean_what_they_did() {
    let scratch = Scratch::new();
    for file in found("hangdog.toml") {
        fs::copy(file, scratch.path("hangdog.toml")).unwrap();
        let words = shell_words::split(&scratch.run("hunt --profile nightly --print-command").exits(0).stdout).unwrap();
        let expected = "hangdog hunt --good=v1.4 '--build=make -j' --min-rate=0.5% --for=8h --max-trials=1000 --jobs=1 \
            --slot-env=DEVICE=0,1 '--on-hang=echo $HANGDOG_PIDS' '--factor=FIDELITY=lofi,a\\,b' \
            --factor=ACCUMULATE=16,32 --patience=20m '--reset=echo reset' --collect=generated/*.log \
            -- pytest tests/ccl -k 'all gather'";
        assert_eq!(words, crate::support::words(expected));
        scratch.run("run --profile nightly --print-command").exits(0).says("--until-fail");
        scratch.run("stress --profile nightly --print-command").exits(0).says("--jitter=off");
    }
    let cases = |summary: &Value| {
        let cases = summary["cases"].as_array().unwrap().iter();
        let mut cases = Vec::from_iter(cases.map(|it| format!("{} {} {}", it["workload"], it["bytes"], it["dtype"])));
        cases.sort();
        cases
    };
    for file in found("plan.toml") {
        let now = Finished::of(scratch.hangdog("stress --json --for 100ms --plan").arg(&file).spawn().unwrap());
        assert_eq!(cases(&now.exits(0).json()), cases(&lines_of(&file.with_file_name("stress/printed.json"))[0]));
    }
}
