//! Hangs of the kinds that people report. The finding must say why nobody will come, and each kind has a healthy twin.

use crate::support::{Finished, Scratch};
use serde_json::Value;

const FLAGS: &str = "--patience 500ms --timeout 120s";

/// `function` is in a culprit's stack, and each of `patterns` matches the first screen.
#[track_caller]
fn explains_in(scratch: &Scratch, job: &str, function: &str, patterns: &[&str]) -> Value {
    let finding = scratch.run(&format!("run --json {FLAGS} {job}")).exits(3).json()["findings"][0].take();
    let screen = scratch.run("report").stdout;
    for pattern in patterns {
        assert!(regex::Regex::new(pattern).unwrap().is_match(&screen), "no /{pattern}/ in\n{screen}");
    }
    let mut frames = finding["culprits"].as_array().unwrap().iter().flat_map(|it| it["stack"].as_array().unwrap());
    assert!(function.is_empty() || frames.any(|it| it["function"].as_str().unwrap().ends_with(function)), "{screen}");
    scratch.save_scene();
    finding
}

#[track_caller]
fn explains(job: &str, function: &str, patterns: &[&str]) -> Value {
    explains_in(&Scratch::new(), job, function, patterns)
}

macro_rules! explained {
    ($module:ident, $job:literal: $($(#[$mark:meta])* $name:ident in $function:literal => $patterns:expr,)*) => {
        mod $module {
            $(#[test]
            $(#[$mark])*
            fn $name() {
                super::explains(concat!("-- ", $job, " ", stringify!($name)), $function, &$patterns);
            })*
        }
    };
}

explained!(python, "python3 JOBS/reported.py":
    forks_while_a_lock_is_held in "read_cache" =>
        ["was forked in forks_while_a_lock_is_held", "\"refresher\" held cache_lock in refresh_cache", "spawn"],
    forks_with_a_pool_of_threads in "forks_with_a_pool_of_threads" => ["was forked in", "ThreadPoolExecutor"],
    its_producer_thread_dies in "its_producer_thread_dies" => ["ago, thread \"producer\" .* LookupError in produce"],
    its_producer_task_dies in "its_producer_task_dies" => ["a pool's task .* raised LookupError in produce"],
    its_workers_cannot_start in "produce" => ["keeps replacing workers that die: .* raised LookupError"],
    its_results_cannot_be_read in "cannot_be_read" => ["_handle_results.* raised TypeError"],
    its_worker_leaves_without_answering in "without_answering" => ["exited, and no worker is left"],
    the_holder_of_its_lock_has_ended in "has_ended" => [r"waiting for lock \(its holder has ended\)"],
    an_orphan_holds_its_pipe in "" => [r"an empty pipe; its other end is held by sleep \(pid \d+\), an orphan"],
    nobody_accepts_its_connection in "its_connection" => ["which has not been accepted"],
    its_peer_refuses in "its_peer_refuses" => [r"being refused a connection to 127.0.0.1:\d+"],
    #[ignore = "needs filelock"]
    polls_for_its_own_file_lock in "take_again" => ["proven", "index.lock itself"],
    its_pool_is_starved in "split" => ["is starved: all its 2 workers wait"],
    a_cycle_through_logging in "__str__" => ["proven", "a lock of logging's in Account.deposit", "self.lock in Account.__str__"],
    a_cycle_through_the_importer in "load_plugin" => ["proven", "another thread's import", "plugin.py:2"],
    launches_its_own_ranks in "fall_behind" => ["rank 2 is waiting on a condition in fall_behind", "ranks 0-1 are waiting for a barrier"],
    reads_the_terminal_from_the_background in "" => ["stopped by SIGTTIN", "background process group"],
    #[ignore = "needs Dask"]
    dask_tasks_cross_their_locks in "move_shard" => ["a lock of Dask's in move_shard"],
);

explained!(tasks, "python3 JOBS/tasks.py":
    cross_their_locks in "transfer" => ["proven", "wait for each other: 2 tasks are waiting for a lock"],
    loses_an_answer in "request" => ["task \"answerer\" .* raised KeyError in answer .*nobody has read", "log_backlog"],
    loses_a_task in "loses_a_task" => ["a task .* raised KeyError in answer"],
    polls_a_flag in "polls_a_flag" => ["waiting for a timer in polls_a_flag"],
    awaits_a_stuck_thread in "guilty" => ["work that it has handed to a pool"],
    has_many_alike in "take" => ["1000 tasks are waiting for an item of an empty queue in take"],
);

#[test]
#[ignore = "needs other versions of Python"]
fn tasks_are_read_in_the_oldest_and_the_newest_layout_without_the_shim() {
    for python in std::env::var("OTHER_PYTHONS").unwrap().split(' ') {
        let job = |name| format!("--no-shim -- {python} JOBS/tasks.py {name}");
        explains(&job("cross_their_locks"), "transfer", &["proven", "async with target:"]);
        explains(&job("loses_an_answer"), "request", &["raised KeyError in answer", r#"await backlog\["first"\]"#]);
    }
}

#[test]
fn a_hang_of_a_forked_child_that_the_fork_has_no_part_in_is_not_put_down_to_it() {
    let finding = explains("-- python3 JOBS/hung.py pool_worker_is_stuck", "guilty", &[]);
    assert_eq!(finding["reasons"], Value::Null);
}

#[test]
#[ignore = "needs pytest and xdist"]
fn pytest_names_the_test_to_blame() {
    let pytest = "-- python3 -m pytest -q -p no:cacheprovider JOBS/test_leftover.py";
    explains(&format!("{pytest} -k 'not child'"), "serve", &["test_leaves_a_thread started thread"]);
    explains(&format!("{pytest} -n 2 -k 'not thread'"), "test_waits_for_a_child", &["no worker is left"]);
}

/// These mostly sleep, so they run side by side.
fn all_pass(jobs: impl IntoIterator<Item = String>) {
    let start = |job: String| {
        let scratch = Scratch::new();
        (scratch.hangdog(&format!("run --patience 1s -- {job}")).spawn().unwrap(), scratch)
    };
    for (hangdog, scratch) in Vec::from_iter(jobs.into_iter().map(start)) {
        Finished::of(hangdog).exits(0);
        scratch.assert_examined();
    }
}

fn twins(file: &str, names: &str) -> Vec<String> {
    names.split_whitespace().map(|name| format!("python3 JOBS/{file} {name}")).collect()
}

/// A job that waits for a distant timer is examined, and let run until its time is up.
#[track_caller]
fn is_let_run(scratch: &Scratch, job: &str, seconds: u32) {
    scratch.run(&format!("run --patience 500ms --timeout {seconds}s -- {job}")).exits(4);
    scratch.assert_examined();
}

#[test]
fn healthy_pools_and_peers() {
    let names = "a_pool_that_retires_its_workers one_worker_works_while_the_other_cannot_start \
        a_pool_whose_worker_waits_for_another its_peer_refuses_for_a_while outlives_a_thread_that_died \
        its_workers_can_start_later its_tasks_end_their_workers gives_up_on_unreadable_results";
    all_pass(twins("reported_twins.py", names));
}

#[test]
fn healthy_tasks() {
    let names = "paces_itself takes_ticks_until_a_time polls_a_growing_list polls_a_flag_that_the_time_sets \
        waits_for_a_callback backs_out_of_a_cycle";
    all_pass(twins("tasks.py", names));
    is_let_run(&Scratch::new(), "python3 JOBS/tasks.py sleeps_for_minutes", 4);
}

#[test]
#[ignore = "needs filelock and Dask"]
fn healthy_libraries() {
    let names = "waits_for_a_file_lock_whose_holder_works sits_out_a_file_locks_timeout a_long_dask_computation";
    all_pass(twins("reported_twins.py", names));
}

#[test]
#[ignore = "needs Go"]
fn go_is_hung_without_a_timer_and_not_with_one() {
    let scratch = Scratch::new();
    scratch.prepare("go build -o waits JOBS/waits.go");
    explains_in(&scratch, "-- ./waits never", "main.report", &["3 goroutines are waiting for a receiver on a channel"]);
    is_let_run(&scratch, "./waits 100s", 4);
}

#[test]
#[ignore = "needs Java"]
fn java_is_hung_without_a_timer_and_not_with_one() {
    let scratch = Scratch::new();
    scratch.prepare("javac -d . JOBS/Waits.java");
    explains_in(&scratch, "-- java Waits crosses", "", &["\"sender\".*: waiting for a monitor", "jcmd"]);
    is_let_run(&scratch, "java Waits sleeps 100", 7);
}

#[test]
#[ignore = "needs Node"]
fn node_is_hung_without_a_timer_and_not_with_one() {
    let scratch = Scratch::new();
    scratch.write("job.js", "require('child_process').exec('sleep infinity &', () => {})");
    explains_in(&scratch, "-- node job.js", "", &["held by sleep .*, an orphan"]);
    is_let_run(&scratch, "node -e 'setTimeout(() => {}, 100000)'", 4);
}
