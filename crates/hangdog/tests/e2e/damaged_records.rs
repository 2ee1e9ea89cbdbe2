//! Whatever has become of a record, it is rendered or resumed, or is refused with the reason.

use crate::fuzz;
use crate::released::{copy_of, lines_of, records, resume};
use crate::support::{FORMATS, Scratch};
use proptest::prelude::*;
use proptest::sample::{Index, select};
use serde_json::{Value, json};
use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

/// These choose the type of what they are in, which could then not be read at all.
const TAGS: [&str; 4] = ["event", "kind", "format", "state"];

/// Gives the fields of one name a value that is odd for their type. `every` is 1 for them all, 2 for every other.
#[derive(Clone, Debug)]
struct Change {
    name: Index,
    value: Index,
    every: usize,
}

fn changes() -> impl Strategy<Value = Vec<Change>> {
    let change = (any::<Index>(), any::<Index>(), 1..3usize);
    prop::collection::vec(change.prop_map(|(name, value, every)| Change { name, value, every }), 1..5)
}

fn odd(value: &Value, choice: Index) -> Value {
    let choices = match value {
        Value::Number(number) if number.is_f64() => json!([0.0, -1.0, 1e-308, 1e308, -1e308]),
        Value::Number(_) => json!([0, 1, 7, -1, i32::MAX, i32::MIN, u32::MAX, u64::MAX]),
        Value::String(_) => json!(["", "é", "\u{1b}]0;\0\n`", "é`<".repeat(23_000), "hang", "pass"]),
        Value::Array(items) => {
            let odd_items = Value::from_iter(items.iter().map(|item| odd(item, choice)));
            json!([[], odd_items, Value::from_iter(items.iter().cycle().take(40).cloned())])
        }
        Value::Bool(is_on) => json!([!is_on]),
        _ => json!([{}]),
    };
    choice.get(choices.as_array().unwrap()).clone()
}

fn visit(value: &mut Value, on_field: &mut dyn FnMut(&str, &mut Value)) {
    match value {
        Value::Array(items) => items.iter_mut().for_each(|item| visit(item, on_field)),
        Value::Object(fields) => fields.iter_mut().for_each(|(name, inner)| {
            visit(inner, on_field);
            on_field(name, inner);
        }),
        _ => {}
    }
}

fn changed_copy(record: &Path, changes: &[Change]) -> Scratch {
    let scratch = copy_of(record);
    let evidence = glob::glob(scratch.path("record/trials/*/*.json").to_str().unwrap()).unwrap().flatten();
    let files = Vec::from_iter(evidence.chain([scratch.path("record/events.jsonl")]));
    let mut all = Value::from_iter(files.iter().map(|file| lines_of(file)));
    let mut names = BTreeSet::new();
    visit(&mut all, &mut |name, _| names.extend((!TAGS.contains(&name)).then(|| name.to_owned())));
    let names = Vec::from_iter(names);
    for change in changes {
        let mut turns = (0..change.every).cycle().take(12);
        visit(&mut all, &mut |name, value| {
            if name == change.name.get(&names) && turns.next() == Some(0) {
                *value = odd(value, change.value);
            }
        });
    }
    for (file, lines) in files.iter().zip(all.as_array().unwrap()) {
        let text = String::from_iter(lines.as_array().unwrap().iter().map(|line| format!("{line}\n")));
        std::fs::write(file, text).unwrap();
    }
    scratch
}

fn check_every_format(scratch: &Scratch) {
    for format in FORMATS {
        let report = scratch.run(&format!("report record --format {format}"));
        if report.code == Some(2) {
            return drop(report.says("events.jsonl").says("hint: "));
        }
        let report = report.exits(0);
        assert!(!report.stdout.contains(['\0', '\x1b']), "{format}");
        match format {
            "json" | "trace" => drop(report.json()),
            "markdown" => assert!(report.stdout.chars().count() < 65_536),
            _ => {}
        }
    }
}

fn with_damaged_log(record: PathBuf) -> impl Strategy<Value = Vec<u8>> {
    fuzz::damaged(&std::fs::read(record.join("events.jsonl")).unwrap())
}

proptest! {
    #![proptest_config(ProptestConfig { max_shrink_iters: 30, ..fuzz::cases(16) })]

    #[test]
    fn odd_values_are_rendered_in_every_format(record in select(records("*")), changes in changes()) {
        check_every_format(&changed_copy(&record, &changes));
    }

    #[test]
    fn odd_values_are_resumed(record in select(["hang", "isolate", "shrink"].map(records).concat()), changes in changes()) {
        let resumed = resume(&changed_copy(&record, &changes), &record, &["-n12", "--patience=100ms"]);
        prop_assert!(matches!(resumed.code, Some(0..=4)), "{}", resumed.stderr);
    }

    #[test]
    fn odd_bytes_are_rendered_or_refused(
        log in prop_oneof![1 => any::<Vec<u8>>(), 8 => select(records("*")).prop_flat_map(with_damaged_log)],
    ) {
        let scratch = Scratch::new();
        std::fs::create_dir(scratch.path("record")).unwrap();
        scratch.write("record/events.jsonl", log);
        check_every_format(&scratch);
    }
}
