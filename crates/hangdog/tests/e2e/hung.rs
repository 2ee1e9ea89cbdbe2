//! Hangs whose kind and culprits are known. Nobody else may be blamed.

use crate::support::{Finished, HANGDOG, MPIRUN, Scratch, TORCHRUN, build_for};
use serde_json::Value;
use std::collections::BTreeSet;

struct Expected {
    kind: &'static str,
    ranks: &'static [u64],
    /// How many threads are blamed.
    threads: usize,
    /// In a culprit's stack.
    function: &'static str,
}

const fn blames(kind: &'static str, ranks: &'static [u64], threads: usize, function: &'static str) -> Expected {
    Expected { kind, ranks, threads, function }
}

#[track_caller]
fn hangs_built(flags: &str, job: &str, expected: Expected) -> Value {
    let scratch = Scratch::new();
    build_for(&scratch, job, flags);
    let job = if job.contains(" -- ") { job.to_owned() } else { format!("-- {job}") };
    let finding =
        scratch.run(&format!("run --json --patience 500ms --timeout 90s {job}")).exits(3).json()["findings"][0].take();
    let context = format!("{}\n{}", finding["summary"], scratch.read(".hangdog/latest/trials/1/stacks.txt"));
    let culprits = finding["culprits"].as_array().unwrap();
    let ranks: BTreeSet<u64> = culprits.iter().filter_map(|culprit| culprit["rank"].as_u64()).collect();
    let mut frames = culprits.iter().flat_map(|culprit| culprit["stack"].as_array().unwrap());
    assert_eq!(finding["signature"], format!("hang:{}", expected.kind), "{context}");
    assert_eq!(finding["certainty"], if expected.kind == "stall" { "suspected" } else { "proven" }, "{context}");
    assert_eq!((Vec::from_iter(ranks), culprits.len()), (expected.ranks.to_vec(), expected.threads), "{context}");
    assert!(
        expected.function.is_empty()
            || frames.any(|frame| frame["function"].as_str().unwrap().ends_with(expected.function)),
        "{context}"
    );
    assert_eq!(scratch.processes(), [0; 0]);
    scratch.save_scene();
    finding
}

#[track_caller]
fn hangs(job: &str, expected: Expected) -> Value {
    hangs_built("-g -O1", job, expected)
}

macro_rules! hung {
    ($module:ident, $job:literal: $($name:ident => $expected:expr,)*) => {
        mod $module {
            use super::*;
            $(#[test]
            fn $name() {
                hangs(concat!($job, " ", stringify!($name)), $expected);
            })*
        }
    };
}

hung!(c, "./hung":
    lock_cycle => blames("lock-cycle", &[], 3, "take_two"),
    rwlock_cycle => blames("lock-cycle", &[], 2, "write_then_lock"),
    holder_is_stuck => blames("stall", &[], 1, "guilty"),
    file_lock_cycle => blames("lock-cycle", &[0, 1], 2, "file_lock_cycle"),
    forgets_to_close => blames("wait-cycle", &[], 1, "forgets_to_close"),
    both_send_first => blames("wait-cycle", &[0, 1], 2, "both_send_first"),
    spins_with_backoff => blames("stall", &[], 1, "spins_with_backoff"),
    spins_in_long_laps => blames("stall", &[], 1, "spins_in_long_laps"),
    counts_its_spins => blames("stall", &[], 1, "counts_its_spins"),
    polls_and_chatters => blames("stall", &[], 1, "polls_and_chatters"),
    polls_slowly => blames("stall", &[], 1, "polls_slowly"),
    two_miss_the_barrier => blames("stall", &[0, 2], 2, "guilty"),
    one_misses_the_spin => blames("stall", &[1], 1, "guilty"),
    hub_waits_for_a_spoke => blames("stall", &[3], 1, "guilty"),
    ranks_child_is_stuck => blames("stall", &[2], 1, "guilty"),
    one_leaves_early => blames("dead-peer", &[1], 1, ""),
    one_is_stopped => blames("stopped", &[0], 1, "one_is_stopped"),
    thread_misses_the_barrier => blames("stall", &[], 1, "guilty"),
    main_thread_leaves => blames("stall", &[], 1, "guilty"),
);

hung!(python, "python3 JOBS/hung.py":
    among_housekeeping => blames("stall", &[], 1, "guilty"),
    lock_cycle => blames("lock-cycle", &[], 2, "transfer"),
    holder_is_stuck => blames("stall", &[], 1, "guilty"),
    spins => blames("stall", &[], 1, "spins"),
    retries => blames("stall", &[], 1, "retries"),
    polls_with_a_deadline => blames("stall", &[], 1, "polls_with_a_deadline"),
    keeps_the_gil => blames("stall", &[], 1, "keeps_the_gil"),
    awaits_for_ever => blames("stall", &[], 1, "awaits_for_ever"),
    pool_worker_is_stuck => blames("stall", &[], 1, "guilty"),
    pool_is_starved => blames("stall", &[], 1, "guilty"),
    pool_thread_is_stuck => blames("stall", &[], 1, "guilty"),
    exits_with_a_thread_stuck => blames("stall", &[], 1, "guilty"),
    process_lock_cycle => blames("lock-cycle", &[], 2, "transfer"),
    pool_worker_dies => blames("dead-peer", &[], 1, ""),
    worker_raises => blames("dead-peer", &[], 1, "give_up"),
    worker_leaves_early => blames("stall", &[], 1, ""),
    polls_a_predicate => blames("stall", &[], 1, "wait_until"),
    joins_before_draining => blames("wait-cycle", &[], 2, "joins_before_draining"),
    child_is_stuck => blames("stall", &[], 1, "guilty"),
);

#[test]
fn any_build_gives_the_same_blame() {
    hangs_built("-g -O0", "./hung one_misses_the_spin", blames("stall", &[1], 1, "guilty"));
    hangs_built("-O3", "./hung lock_cycle", blames("lock-cycle", &[], 3, "take_two"));
    hangs_built("-O2 -s", "./hung two_miss_the_barrier", blames("stall", &[0, 2], 2, ""));
}

#[test]
fn the_users_line_is_named_and_quoted() {
    let finding = hangs("./hung guilty", blames("stall", &[], 1, "guilty"));
    let frames = finding["culprits"][0]["stack"].as_array().unwrap();
    let frame = frames.iter().find(|frame| frame["function"] == "guilty").unwrap();
    let source = std::fs::read_to_string(frame["file"].as_str().unwrap()).unwrap();
    assert_eq!(source.lines().nth(frame["line"].as_u64().unwrap() as usize - 1).unwrap().trim(), frame["source"]);
    assert_eq!(frame["source"], "if (!flag) wait_for_nothing();");
}

#[test]
fn a_tcp_peer_that_never_reads() {
    let finding = hangs("--ranks 2 -- python3 JOBS/hung.py peer_never_reads", blames("stall", &[0], 1, "guilty"));
    assert!(finding["summary"].as_str().unwrap().contains("unread"), "{}", finding["summary"]);
}

#[test]
fn a_shell_that_polls_through_a_filter() {
    hangs("sh -c 'until [ -e ready ]; do echo waiting; sleep 0.3; done'", blames("stall", &[], 1, ""));
    hangs("sh -c 'python3 JOBS/hung.py retries | tee log'", blames("stall", &[], 1, "retries"));
}

#[test]
fn ignored_work_does_not_acquit() {
    hangs(
        "--ignore ^sleep$ -- sh -c 'sleep 200 & exec python3 JOBS/hung.py guilty'",
        blames("stall", &[], 1, "guilty"),
    );
}

#[test]
#[ignore = "needs Open MPI"]
fn open_mpi() {
    let job = |ranks, scenario| format!("{MPIRUN} -n {ranks} ./collectives {scenario}");
    hangs(&job(5, "two_are_in_another"), blames("collective-mismatch", &[1, 3], 2, "guilty"));
    hangs(&job(2, "one_finalizes_early"), blames("collective-mismatch", &[1], 1, "main"));
    hangs(&job(4, "worker_never_answers"), blames("stall", &[2], 1, "await_file"));
    hangs(&job(2, "tests_for_ever"), blames("stall", &[0, 1], 2, "tests_for_ever"));
}

#[test]
#[ignore = "needs MPICH"]
fn mpich() {
    hangs("mpirun.mpich -n 3 ./collectives worker_never_answers", blames("stall", &[2], 1, "await_file"));
    hangs("mpirun.mpich -n 2 ./collectives one_finalizes_early", blames("collective-mismatch", &[1], 1, "main"));
}

fn torchrun(ranks: u32, scenario: &str) -> String {
    format!("{TORCHRUN} --nproc-per-node {ranks} JOBS/distributed.py {scenario}")
}

#[test]
#[ignore = "needs torch"]
fn torch_mismatch_is_read_from_the_flight_recorder() {
    let finding = hangs(&torchrun(3, "one_is_in_another"), blames("collective-mismatch", &[2], 1, "guilty"));
    assert_eq!(
        finding["summary"],
        "rank 2 left the others: rank 2 is in barrier #2 and ranks 0-1 are in all_reduce #2"
    );
}

#[test]
#[ignore = "needs torch"]
fn torch_spawn_is_understood_without_the_shim() {
    hangs(
        "--no-shim -- python3 JOBS/distributed.py one_is_in_another",
        blames("collective-mismatch", &[2], 1, "guilty"),
    );
}

#[test]
#[ignore = "needs torch"]
fn torch_blames_only_members_of_the_group() {
    hangs(
        "--ranks 3 -- python3 JOBS/distributed.py one_misses_its_subgroup",
        blames("stall", &[1], 1, "one_misses_its_subgroup"),
    );
}

#[test]
#[ignore = "needs torch"]
fn torch_data_loader_belongs_to_its_rank() {
    hangs(&torchrun(2, "loader_is_stuck"), blames("stall", &[1], 2, "__getitem__"));
}

#[test]
fn the_readmes_example() {
    let scratch = Scratch::new();
    scratch.prepare("rustc --edition 2024 -g -o ring JOBS/../../../../examples/ring.rs");
    scratch
        .run("run --patience 1s --ranks 4 -- ./ring")
        .exits(3)
        .says("rank 2 is waiting on a condition in ring::next_batch (ring.rs:");
}

#[test]
fn more_processes_than_descriptors() {
    let scratch = Scratch::new();
    build_for(&scratch, "./hung", "-g");
    scratch.write("job", "for rank in $(seq 0 99); do RANK=$rank ./hung guilty & done; wait");
    let script = "ulimit -n 60; exec \"$0\" run --json --patience 500ms -- sh job";
    let hangdog = scratch.command("sh").args(["-c", script, HANGDOG]).spawn().unwrap();
    let finding = Finished::of(hangdog).exits(3).json()["findings"][0].take();
    assert!(
        finding["summary"].as_str().unwrap().starts_with("ranks 0-99 are waiting on a condition in wait_for_nothing"),
        "{finding}"
    );
}
