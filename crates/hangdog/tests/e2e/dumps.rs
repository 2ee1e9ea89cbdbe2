//! `inspect --dumps`, on what a job has left behind.

use crate::support::{Scratch, build_for};
use serde_json::{Value, json};
use std::fs;

/// A dump in JSON, of these calls of NCCL's. The last has not finished.
fn dump(ops: &[&str]) -> String {
    let entry = |(index, op)| {
        json!({"record_id": index, "process_group": ["0", "default_pg"], "collective_seq_id": index + 1,
            "profiling_name": format!("nccl:{op}"), "retired": index + 1 < ops.len(), "state": "scheduled"})
    };
    let entries = Vec::from_iter(ops.iter().enumerate().map(entry));
    json!({"pg_config": {"0": {"ranks": "[0, 1, 2, 3]"}}, "entries": entries}).to_string()
}

fn blamed(summary: &Value) -> Vec<u64> {
    summary["findings"][0]["culprits"].as_array().unwrap().iter().map(|it| it["rank"].as_u64().unwrap()).collect()
}

fn with_dumps(ranks: &[u32], odd: u32) -> Scratch {
    let scratch = Scratch::new();
    fs::create_dir(scratch.path("dumps")).unwrap();
    for &rank in ranks {
        let last = if rank == odd { "broadcast" } else { "all_reduce" };
        scratch.write(&format!("dumps/trace_{rank}.json"), dump(&["all_reduce", last]));
    }
    scratch
}

#[test]
fn a_rank_without_a_dump_is_blamed_only_if_the_rest_agree() {
    let run = |scratch: Scratch| scratch.run("inspect --json --dumps dumps").exits(3).json();
    assert_eq!(blamed(&run(with_dumps(&[0, 1, 2], 9))), [3]);
    let summary = run(with_dumps(&[0, 1, 2], 1));
    assert_eq!(blamed(&summary), [1]);
    assert!(summary["findings"][0]["blind_spots"][0].as_str().unwrap().contains("no dump of rank 3"), "{summary}");
}

#[test]
fn a_bad_file_is_told_of_and_the_rest_still_count() {
    let runs_code = b"\x80\x02cos\nsystem\nX\x09\0\0\0touch ran\x85R.";
    let cases: [(&[u8], &str); 5] = [
        (runs_code, "it names code to be run"),
        (b"\x80\x02}(X\x07\0\0\0entr", "it is cut off"),
        (b"", "it is empty or damaged"),
        (b"{\"entries\": [{}]}", "one of its calls has no name or no number"),
        (b"{\"a\": 1}", "it is not the dump of a flight recorder"),
    ];
    let scratch = with_dumps(&[0, 1, 2], 1);
    scratch.write("dumps/notes.txt", "no dump");
    let says = |why: &str| {
        let summary = scratch.run("inspect --json --dumps dumps").exits(3).json();
        assert_eq!(blamed(&summary), [1]);
        let note = summary["notes"][0]["summary"].as_str().unwrap();
        assert!(note.starts_with(&format!("trace_3.json cannot be read, since {why}")), "{note}");
    };
    for (bytes, why) in cases {
        scratch.write("dumps/trace_3.json", bytes);
        says(why);
    }
    fs::File::options().write(true).open(scratch.path("dumps/trace_3.json")).unwrap().set_len(1 << 32).unwrap();
    says("it is larger than 64 MiB");
    assert!(!scratch.path("ran").exists());
}

#[test]
fn a_call_that_gloo_has_marked_on_one_rank_only_has_finished() {
    let scratch = with_dumps(&[], 0);
    for rank in 0..4 {
        let text = dump(&["all_reduce", "barrier"]).replace("nccl:", "gloo:");
        let text = if rank == 2 { text.replace("false", "true") } else { text };
        scratch.write(&format!("dumps/trace_{rank}.json"), text);
    }
    scratch.run("inspect --dumps dumps").exits(0);
    fs::remove_file(scratch.path("dumps/trace_1.json")).unwrap();
    scratch.run("inspect --dumps dumps").exits(4).says("rank 1, of which there is no dump");
}

#[test]
fn a_folder_without_dumps_is_refused() {
    let scratch = with_dumps(&[], 0);
    scratch.run("inspect --dumps dumps").exits(2).says("holds no dump or core file");
    scratch.run("inspect --dumps gone").exits(2).says("cannot read gone");
}

/// Runs a job that writes gloo's dumps when a call has waited for so many seconds.
fn dumped(scenario: &str, seconds: u32) -> Scratch {
    let scratch = Scratch::new();
    let job = format!("env TIMEOUT={seconds} python3 JOBS/parting.py dumps_at_its_timeout {scenario}");
    scratch.run(&format!("run --patience 120s --ranks 3 -- {job}"));
    scratch
}

#[test]
#[ignore = "needs torch"]
fn gloos_own_dumps_give_the_diagnosis_of_the_live_job() {
    let scratch = dumped("skips_one_call_early", 3);
    let summary = scratch.run("inspect --json --dumps .").exits(3).json();
    assert_eq!(blamed(&summary), [2]);
    assert_eq!(summary["findings"][0]["parting"]["branches"][0]["source"], "if is_logged:");
}

#[test]
#[ignore = "needs torch"]
fn the_dumps_of_a_healthy_job_accuse_nobody() {
    let scratch = dumped("stops_early healthy", 600);
    scratch.run("inspect --dumps .").exits(0);
    fs::remove_file(scratch.path("trace_1")).unwrap();
    scratch.run("inspect --dumps .").exits(4).says("rank 1, of which there is no dump");
}

/// Has gdb make a core file of each process of a job that hangs.
fn cores_of(scratch: &Scratch, job: &str) {
    let hook = "for pid in $HANGDOG_PIDS; do gcore $pid; done";
    scratch.run(&format!("run --patience 500ms --on-hang '{hook}' {job}")).exits(3);
}

#[test]
#[ignore = "needs gdb"]
fn a_cycle_of_locks_is_read_from_a_core_file() {
    let scratch = Scratch::new();
    build_for(&scratch, "./hung", "-g -O1");
    cores_of(&scratch, "-- ./hung lock_cycle");
    scratch.run("inspect --dumps .").exits(3).says("each holds what another needs").says("take_two");
}

#[test]
#[ignore = "needs gdb and other versions of Python"]
fn the_lines_of_python_are_read_from_a_core_file() {
    let others = std::env::var("OTHER_PYTHONS").expect("OTHER_PYTHONS lists other interpreters");
    for python in others.split(' ').chain(["python3"]) {
        let scratch = Scratch::new();
        let job =
            "import threading\n\ndef load():\n    done = threading.Event()\n\n    done.wait()\n    print()\nload()\n";
        scratch.write("job.py", job);
        cores_of(&scratch, &format!("-- {python} job.py"));
        scratch.run("inspect --dumps .").exits(3).says("in load (job.py:6)").says("job.py:8");
    }
}
