//! Python loops are called polls only once they have been seen to repeat themselves.

use crate::support::{Cgroup, Finished, Scratch, signal, wait_until};
use rustix::process::Signal;

const KINDS: [&str; 6] = ["instance", "slots", "containers", "text", "generator", "iterator"];

/// Runs jobs that mostly sleep side by side. Each must pass, and must have been examined.
fn all_pass(jobs: impl Iterator<Item = String>) {
    let start = |job: String| {
        let scratch = Scratch::new();
        (scratch.hangdog(&format!("run --patience 500ms -- {job}")).spawn().unwrap(), scratch)
    };
    for (hangdog, scratch) in Vec::from_iter(jobs.map(start)) {
        Finished::of(hangdog).exits(0);
        scratch.assert_examined();
    }
}

fn tells_work_from_waiting(python: &str) {
    all_pass(KINDS.iter().map(|kind| format!("{python} JOBS/loops.py ends {kind}")));
    let job = format!("run --json --patience 500ms --timeout 120s -- {python} JOBS/loops.py stuck");
    let scratch = Scratch::new();
    scratch.run(&job).exits(3);
    let stacks = scratch.read(".hangdog/latest/trials/1/stacks.txt");
    assert_eq!(stacks.matches("[python-poll]").count(), KINDS.len(), "{python}: {stacks}");
}

#[test]
fn a_change_is_seen_wherever_the_interpreter_keeps_it() {
    tells_work_from_waiting("python3");
}

/// Objects and frames are laid out anew in nearly every version.
#[test]
#[ignore = "needs the interpreters that OTHER_PYTHONS lists"]
fn the_same_holds_in_other_versions() {
    let pythons = std::env::var("OTHER_PYTHONS").expect("OTHER_PYTHONS must list interpreters, with spaces between");
    pythons.split(' ').for_each(tells_work_from_waiting);
}

#[test]
fn a_spin_is_seen_to_go_round_though_it_is_nearly_always_in_one_call() {
    for (name, told) in [("on_a_closed_socket", "a socket that its peer has closed"), ("on_a_file", "in on_a_file")] {
        let job = format!("run --patience 500ms --timeout 120s -- python3 JOBS/spins.py {name}");
        Scratch::new().run(&job).exits(3).says(told);
    }
    let twins = ["gives_up_on_a_closed_socket", "looks_within_one_long_call"];
    all_pass(twins.into_iter().map(|name| format!("python3 JOBS/spins.py {name}")));
}

#[test]
fn work_that_reads_like_a_poll() {
    let names = "leaves_by_match leaves_by_an_error calls_a_namesake changes_an_alias is_freed_by_a_callback \
        reads_a_clock_elsewhere counts_in_a_file moves_through_a_file prints_until_a_buffer_is_full \
        logs_until_a_filter_objects reads_a_block_of_chatter is_freed_by_a_thread_that_only_logs \
        waits_out_a_sockets_own_timeout formats_a_property is_raised_out_of_a_lock_by_an_alarm \
        is_freed_from_a_cycle_by_a_timer";
    all_pass(names.split(' ').map(|name| format!("python3 JOBS/disguised.py {name}")));
}

#[test]
fn a_job_that_stays_at_one_place_is_shown_and_runs_on() {
    let scratch = Scratch::new();
    scratch.write(
        "job.py",
        "import time\ndef hold_on():\n    while time.time() > 0:\n        time.sleep(0.1)\nhold_on()\n",
    );
    let mut command = scratch.hangdog("run --patience 1s -- python3 job.py");
    let hangdog = command.stderr(std::fs::File::create(scratch.path("said")).unwrap()).spawn().unwrap();
    wait_until("the notice", || scratch.read("said").contains("it uses time.time"));
    let said = scratch.read("said");
    assert!(
        said.contains("AT ONE PLACE") && said.contains("hold_on") && said.contains("[no-sign-of-waiting"),
        "{said}"
    );
    signal(hangdog.id(), Signal::INT);
    Finished::of(hangdog).exits(130);
}

#[test]
#[ignore = "needs root and cgroup v1"]
fn a_loop_that_pages_in_a_cgroup_is_at_work_though_nothing_in_it_changes() {
    let scratch = Scratch::new();
    let memory = Cgroup::new("memory", &scratch);
    memory.set("memory.limit_in_bytes", "60M");
    let job = memory.around("python3 JOBS/disguised.py pages");
    let summary = scratch.run(&format!("run --json --patience 1s --timeout 15s -- {job}")).exits(4).json();
    assert_eq!(summary["findings"][0]["cause"], "paging", "{summary}");
}
