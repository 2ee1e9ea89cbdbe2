//! A job that is still working when its time is up is slow, for a reason.

use crate::support::{Cgroup, Scratch};
use serde_json::{Value, json};

fn slow(scratch: &Scratch, job: &str) -> Value {
    scratch.run(&format!("run --json --patience 500ms --timeout 4s {job}")).exits(4).json()["findings"][0].take()
}

#[test]
fn the_straggler_is_named() {
    let scratch = Scratch::new();
    scratch.prepare("mkfifo never");
    let finding = slow(&scratch, "--ranks 3 -- sh -c '[ $RANK = 1 ] && exec sleep 1000; exec cat never'");
    assert_eq!(
        json!([finding["cause"], finding["culprits"][0]["rank"], finding["culprits"][1]]),
        json!(["sleeping", 1, null])
    );
}

#[test]
fn paced_writing_is_io() {
    let job = "import os, time\nfile = open('out', 'wb', 0)\nfor _ in range(9999):\n file.write(bytes(1 << 16))\n time.sleep(0.1)\n";
    let scratch = Scratch::new();
    scratch.write("job.py", job);
    // On a loaded machine the interpreter's start can fill most of a short trial.
    let summary = scratch.run("run --json --timeout 10s -- python3 job.py").exits(4).json();
    assert_eq!(summary["findings"][0]["cause"], "io");
}

#[test]
fn a_wait_that_the_timeout_cut_short_is_not_called_a_hang() {
    let scratch = Scratch::new();
    scratch.prepare("mkfifo never");
    scratch.run("run --timeout 1s -- cat never").exits(4).says("SLOW (unknown)").says("not yet for long enough");
}

#[test]
fn a_client_of_unseen_ranks_is_never_called_hung() {
    let scratch = Scratch::new();
    scratch.prepare("sh -c 'mkfifo never && ln -s $(command -v perl) srun'");
    let finding = slow(&scratch, "-- ./srun never");
    assert!(finding["summary"].as_str().unwrap().contains("cannot be seen"), "{finding}");
}

#[test]
#[ignore = "needs root and cgroup v1"]
fn a_quota_in_a_cgroup_is_told_from_other_slowness() {
    let scratch = Scratch::new();
    let cpu = Cgroup::new("cpu", &scratch);
    cpu.set("cpu.cfs_quota_us", "3000");
    assert_eq!(slow(&scratch, &format!("-- {}", cpu.around("sha256sum /dev/zero")))["cause"], "throttled");
}

#[test]
#[ignore = "needs root, cgroup v1 and pytest"]
fn a_suite_that_leaks_in_a_cgroup_until_it_pages_is_slow_and_the_leak_is_named() {
    let scratch = Scratch::new();
    let memory = Cgroup::new("memory", &scratch);
    memory.set("memory.limit_in_bytes", "200M");
    let job = memory.around("python3 -m pytest -p no:cacheprovider --rootdir JOBS JOBS/test_leaky.py");
    let summary = scratch.run(&format!("run --json --patience 1s --timeout 30s -- {job}")).exits(4).json();
    let finding = &summary["findings"][0];
    assert_eq!(
        json!([finding["cause"], finding["test"]]),
        json!(["paging", "test_leaky.py::test_read_back"]),
        "{}",
        finding["summary"]
    );
    let leak = summary["notes"].as_array().unwrap().iter().find(|note| note["kind"] == "memory-growth").unwrap();
    assert_eq!(leak["test"], "test_leaky.py::test_gather");
}
