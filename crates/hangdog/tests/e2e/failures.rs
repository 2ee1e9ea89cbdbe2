//! The first process to go is the culprit, whatever its launcher says.

use crate::support::{Cgroup, Finished, MPIRUN, Scratch, TORCHRUN, build_for};
use serde_json::{Value, json};

/// The signature and the rank blamed, and the finding.
fn failure(scratch: &Scratch, job: &str, old_kernel: bool) -> (Value, Value) {
    build_for(scratch, job, "-g");
    let mut command = scratch.hangdog(&format!("run --json {job}"));
    command.envs(old_kernel.then_some(("HANGDOG_OLD_KERNEL", "1")));
    let finding = Finished::of(command.spawn().unwrap()).exits(1).json()["findings"][0].take();
    assert_eq!(scratch.processes(), [0; 0]);
    (json!([finding["signature"], finding["culprits"][0]["rank"]]), finding)
}

fn blame(job: &str) -> Value {
    failure(&Scratch::new(), job, false).0
}

#[test]
fn the_first_rank_to_fail_ends_the_job_and_is_quoted() {
    let job = "--ranks 3 -- sh -c 'echo rank $RANK of $WORLD_SIZE; [ $RANK = 1 ] && exit 7; exec sleep 1000'";
    let (blamed, finding) = failure(&Scratch::new(), job, false);
    assert_eq!((blamed, &finding["last_lines"]), (json!(["fail:exit-7", 1]), &json!(["rank 1 of 3"])));
}

#[test]
fn a_rank_that_a_gentle_signal_ends_is_blamed_however_its_peer_takes_the_dismissal() {
    for trap in ["\"\"", "\"exit 1\""] {
        let second = format!("trap {trap} TERM; touch ready; sleep 1000 & wait");
        let first = "until [ -e ready ]; do sleep 0.05; done; kill -TERM $$";
        let job = format!("--ranks 2 -- sh -c 'if [ $RANK = 1 ]; then {second}; else {first}; fi'");
        assert_eq!(blame(&job), json!(["crash:SIGTERM", 0]));
    }
}

#[test]
fn an_exception_is_given_with_its_line() {
    let (blamed, finding) = failure(&Scratch::new(), "-- python3 JOBS/launcher.py raises", false);
    assert_eq!(blamed, json!(["fail:KeyError", 1]));
    assert_eq!(finding["culprits"][0]["stack"][0]["function"], "raises");
}

#[test]
fn a_crash_shows_through_a_launcher_that_exits_1() {
    assert_eq!(blame("-- python3 JOBS/launcher.py crashes"), json!(["crash:SIGSEGV", 1]));
    assert_eq!(blame("-- sh -c 'python3 JOBS/launcher.py is_killed || exit 1'"), json!(["crash:SIGKILL", 1]));
}

#[test]
fn ranks_that_a_failing_launcher_kills_are_not_blamed() {
    assert_eq!(blame("-- python3 JOBS/launcher.py gives_up"), json!(["fail:TimeoutError", null]));
}

#[test]
fn a_crash_that_the_job_got_over_is_not_the_cause() {
    let crash = "sh -c \"kill -SEGV \\$\\$\"";
    assert_eq!(blame(&format!("-- sh -c '{crash}; /bin/true; exit 3'")), json!(["fail:exit-3", null]));
    Scratch::new().run(&format!("run -- sh -c '{crash}; exit 0'")).exits(0);
}

#[test]
fn a_lack_of_memory_is_told_by_the_last_lines() {
    let job = "-- sh -c 'echo CUDA error: out of memory; seq $0; exit 1'";
    assert_eq!(blame(&format!("{job} 1")), json!(["fail:out-of-memory", null]));
    assert_eq!(blame(&format!("{job} 9")), json!(["fail:exit-1", null]));
}

#[test]
fn a_shell_passes_on_a_crash_on_old_kernels_too() {
    for old_kernel in [false, true] {
        let job = "-- sh -c 'sh -c \"kill -ABRT \\$\\$\"; exit $?'";
        assert_eq!(failure(&Scratch::new(), job, old_kernel).0, json!(["crash:SIGABRT", null]));
    }
}

#[test]
fn two_bugs_get_two_rates_and_a_wandering_one_gets_one() {
    let scratch = Scratch::new();
    scratch.write("job.py", "import os\nn = int(os.environ['HANGDOG_TRIAL'])\nassert n != 1\nassert n != 2, 'elsewhere'\n{}[n] if n == 3 else 0\n");
    let summary = scratch.run("run --json -n 4 -- python3 job.py").exits(1).json();
    let groups = summary["findings"].as_array().unwrap().iter();
    let seen: Vec<Value> = groups
        .map(|group| json!([group["signature"], group["count"], group["sites"].as_array().unwrap().len()]))
        .collect();
    assert_eq!(seen, [json!(["fail:AssertionError", 2, 2]), json!(["fail:KeyError", 1, 1])]);
}

#[test]
#[ignore = "needs root and cgroup v1"]
fn a_kill_for_memory_in_a_cgroup_is_recognised() {
    let scratch = Scratch::new();
    let memory = Cgroup::new("memory", &scratch);
    memory.set("memory.limit_in_bytes", "64M");
    memory.set("memory.swappiness", "0");
    let job = format!("-- {}", memory.around("python3 JOBS/launcher.py eats_memory"));
    assert_eq!(failure(&scratch, &job, false).0, json!(["crash:out-of-memory", 1]));
}

#[test]
#[ignore = "needs Open MPI"]
fn a_crash_under_mpirun_on_old_kernels_too() {
    for old_kernel in [false, true] {
        let job = format!("-- {MPIRUN} -n 3 ./collectives one_crashes");
        assert_eq!(failure(&Scratch::new(), &job, old_kernel).0, json!(["crash:SIGSEGV", 1]));
    }
}

#[test]
#[ignore = "needs torch"]
fn torchruns_victims_are_not_blamed() {
    let job = |scenario| format!("-- {TORCHRUN} --nproc-per-node 2 JOBS/distributed.py {scenario}");
    assert_eq!(blame(&job("one_raises")), json!(["fail:ValueError", 1]));
    assert_eq!(blame(&job("one_crashes")), json!(["crash:SIGSEGV", 1]));
}

#[test]
#[ignore = "needs torch"]
fn torch_spawns_victims_are_not_blamed() {
    assert_eq!(blame("-- python3 JOBS/distributed.py one_raises"), json!(["fail:ValueError", 1]));
}
