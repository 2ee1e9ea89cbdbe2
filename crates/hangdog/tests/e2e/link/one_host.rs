//! Both ends on this host.

use super::{LENIENT, SMALL, assert_names, verified};
use crate::stress::assert_mentions;
use crate::support::{Finished, HANGDOG, Scratch, signal, wait_until};
use rustix::process::Signal;
use serde_json::json;

#[track_caller]
fn link(arguments: &str) -> Finished {
    let scratch = Scratch::new();
    let finished = scratch.run(&format!("link {arguments}"));
    assert_eq!(scratch.processes(), [0; 0], "{arguments}");
    finished
}

#[test]
fn by_default_every_phase_and_size_is_verified() {
    let scratch = Scratch::new();
    let report = scratch.run(&format!("link --json {LENIENT}")).exits(0).json();
    let cases = report["cases"].as_array().unwrap();
    let rows = Vec::from_iter(cases.iter().map(|case| json!([case["workload"], case["bytes"], case["verified_ops"]])));
    let batches = [1, 3, 5, 7].map(|rows| json!(["batch", rows * 20480, 40]));
    let bulks = [7, 512, 2049, 8192].map(|rows| json!(["bulk", rows * 20480, 8]));
    assert_eq!(rows, [&[json!(["decode", 20480, 640])][..], &batches, &bulks].concat());
    for case in cases {
        let [p50, p99, max] = ["p50_us", "p99_us", "max_us"].map(|name| case["timing"][name].as_f64().unwrap());
        assert!(0.0 < p50 && p50 <= p99 && p99 <= max, "{case}");
        assert!(["gib_per_s_0_to_1", "gib_per_s_1_to_0"].iter().all(|name| case[name].as_f64() > Some(0.0)), "{case}");
    }
    assert!(report["ends"][1]["counters"]["retransmits"].is_u64());
    scratch.run("report").exits(0).says("pass: 832 exchanges verified over tcp").says("167772160");
}

#[test]
fn delays_of_our_own_are_neither_timed_nor_held_against_the_deadline() {
    // Its only two exchanges of one row are delayed, and so cannot be timed.
    let report = link(&format!("{SMALL} --layers 1 --gates 1 --skew 400ms --inject delay:1:600ms --deadline 300ms"));
    let report = report.exits(0).json();
    assert_eq!(verified(&report), 16);
    assert!(report["cases"][0]["timing"].is_null() && report["cases"][1]["timing"].is_object(), "{report:#}");
}

#[test]
fn an_end_that_stops_or_dies_is_named_with_its_exchange() {
    let stopped = assert_names(link(&format!("{SMALL} --inject")), "hang:stopped", 1);
    assert_mentions(&stopped["findings"][0]["summary"], "is stopped, in phase 1, decode layer 0 gate 1, sequence 2");
    assert_eq!(stopped["findings"][0]["certainty"], "proven");
    let in_bulk = assert_names(link(&format!("{SMALL} --inject stop:0@16 --deadline 200ms")), "hang:stopped", 0);
    assert_eq!(in_bulk["failed_at"], json!({"phase": 2, "workload": "bulk", "rows": 30, "layer": 1, "sequence": 16}));
    assert_names(link(&format!("{SMALL} --inject kill:0@5 {LENIENT}")), "crash:vanished", 0);
}

#[test]
fn a_soak_goes_on_until_its_time_a_timeout_or_an_interrupt() {
    let soaked = link(&format!("{SMALL} {LENIENT} --for 300ms")).exits(0).json();
    assert!(verified(&soaked) >= 32 && verified(&soaked).is_multiple_of(8));
    assert_eq!(link(&format!("{SMALL} {LENIENT} --for 1h --timeout 300ms")).exits(4).json()["counts"]["slow"], 1);

    let scratch = Scratch::new();
    let running = scratch.hangdog(&format!("link {SMALL} {LENIENT} --for 1h")).spawn().unwrap();
    wait_until("both ends", || scratch.processes().len() >= 3 && !scratch.events().is_empty());
    signal(running.id(), Signal::INT);
    assert_eq!(Finished::of(running).exits(130).json()["counts"]["pass"], 0);
    assert_eq!(scratch.processes(), [0; 0]);
}

#[test]
fn under_a_launcher_rank_0_prints_unless_it_is_the_one_that_died() {
    for (more, speaker, code) in [("", 0, 0), ("--inject kill:0", 1, 1)] {
        let scratch = Scratch::new();
        let ends = [0, 1].map(|rank| {
            let mut end = scratch.hangdog(&format!("link {SMALL} {LENIENT} {more}"));
            end.env("RANK", rank.to_string())
                .env("WORLD_SIZE", "2")
                .env("MASTER_PORT", format!("l{}", std::process::id()));
            end.spawn().unwrap()
        });
        let mut ends = Vec::from(ends.map(Finished::of));
        assert_eq!(ends.remove(speaker).exits(code).json()["command"], "link");
        assert_eq!(ends[0].stdout, "");
    }
}

#[test]
fn what_cannot_work_is_refused_with_its_cause() {
    for (arguments, cause) in [
        ("--rank 1", "--coordinator"),
        ("--coordinator 127.0.0.1:1", "needs --rank"),
        ("--rank 0 --coordinator nonsense", "no HOST:PORT"),
        ("--gid 1", "--transport rdma"),
        ("--bulk-rows 0", "--bulk-rows"),
        ("--bulk-rows 1000000000", "over 4096 MiB"),
        ("--layers 1025", "1..=1024"),
        (&format!("--batch-rows 1{}", ",1".repeat(32)), "at most 32 numbers"),
        ("--inject stop:2", "ranks are 0 and 1"),
        ("--transport rdma --device absent", "RDMA"),
    ] {
        link(arguments).exits(2).says(cause);
    }
}

#[test]
fn the_program_links_neither_libibverbs_nor_mpi() {
    let listing = Finished::of(Scratch::new().command("ldd").arg(HANGDOG).spawn().unwrap()).exits(0).says("libc.so");
    assert!(!["verbs", "rdma", "libmpi"].iter().any(|name| listing.stdout.contains(name)), "{}", listing.stdout);
}
