//! Real MPI libraries, torch.distributed and Python adapters.

use super::launchers::under;
use super::{WORKLOADS, assert_mentions, blamed, report, stress_in, workloads_verified};
use crate::support::{Finished, HANGDOG, MPIRUN, Scratch};
use serde_json::Value;
use std::path::Path;

fn passes_every_workload(backend: &str, library: &str, skips: &str) {
    for ranks in [2, 3] {
        let report = report(
            &format!("{backend} --ranks {ranks} --sizes 8,70000 --dtypes f32,bf16,e4m3fn --rounds 6 --for 1ms"),
            0,
        );
        assert_eq!(workloads_verified(&report), WORKLOADS);
        assert_mentions(&report["library"], library);
        assert_mentions(&report["skipped"], skips);
    }
}

#[test]
#[ignore = "needs Open MPI"]
fn open_mpi_passes() {
    passes_every_workload("--backend mpi --mpi-lib libmpi.so.40", "Open MPI", "no portable sum of bf16");
    assert_eq!(
        workloads_verified(&report("--backend mpi --mpi-lib libmpi.so.40 --in-flight 3 --ranks 2 --for 1ms", 0)),
        WORKLOADS
    );
    let in_groups = report("--backend mpi --mpi-lib libmpi.so.40 --preset tiled-all-gather --rounds 2 --for 1ms", 0);
    assert_eq!(workloads_verified(&in_groups), 1);
}

#[test]
#[ignore = "needs MPICH"]
fn mpich_passes() {
    passes_every_workload("--backend mpi --mpi-lib libmpich.so.12", "MPICH", "no portable sum of bf16");
    let report =
        under(&Scratch::new(), "mpirun.mpich -n 2", "--backend mpi --in-flight 3 --for 1ms --json").exits(0).json();
    assert_eq!(workloads_verified(&report), WORKLOADS);
    assert_mentions(&report["library"], "MPICH");
}

#[test]
#[ignore = "needs MPICH 5, with MPI_ABI_LIBRARY set to its libmpi_abi.so.1"]
fn the_standard_abi_passes() {
    let backend = format!("--backend mpi --mpi-lib '{}'", std::env::var("MPI_ABI_LIBRARY").unwrap());
    passes_every_workload(&backend, "MPICH Version: 5", "no portable sum of bf16");
    // Its requests are wider than MPICH's own, and every type has a constant of its own.
    let arguments = "--in-flight 3 --ranks 2 --sizes 64 --dtypes f64,i64,i32,i8,u8 --rounds 6 --for 1ms";
    assert!(workloads_verified(&report(&format!("{backend} {arguments}"), 0)) >= WORKLOADS - 1);
}

#[test]
#[ignore = "needs Open MPI and MPICH"]
fn a_library_that_does_not_match_its_launcher_is_an_error() {
    under(&Scratch::new(), "mpirun.mpich -n 2", "--backend mpi --mpi-lib libmpi.so.40")
        .exits(2)
        .says("does not match its launcher");
}

/// A scratch folder with `wrapper.so`, which is Open MPI with `fault` planted.
fn wrapped(fault: &str) -> Scratch {
    let scratch = Scratch::new();
    scratch.prepare(&format!("mpicc.openmpi -g -shared -fPIC -D{fault} -o wrapper.so JOBS/faulty_mpi.c"));
    scratch
}

#[test]
#[ignore = "needs Open MPI"]
fn faults_in_a_wrapper_around_mpi_are_named() {
    for (fault, workload, kind) in [
        ("REUSED_SLOT", "all-gather", "early"),
        ("PREVIOUS_DATA", "all-gather", "stale"),
        ("SWAPPED_HALVES", "all-gather", "misplaced"),
        ("NO_COMMUNICATION", "all-reduce", "missing"),
    ] {
        let arguments =
            format!("{workload} --backend mpi --mpi-lib wrapper.so --ranks 2 --sizes 64K --for 100s --json");
        let report = stress_in(&wrapped(fault), &arguments, 1).json();
        assert_eq!(report["findings"][0]["mismatch"]["kind"], kind, "{fault}: {report:#}");
    }
}

#[test]
#[ignore = "needs Open MPI"]
fn an_mpi_that_sends_only_inside_its_calls_is_no_hang() {
    let scratch = wrapped("LAZY_BUT_CORRECT");
    for method in ["--rounds 3", "--synchronised"] {
        let backend = "--backend mpi --mpi-lib wrapper.so --ranks 2";
        stress_in(&scratch, &format!("broadcast {backend} --sizes 8 --for 1ms {method}"), 0);
    }
}

#[test]
#[ignore = "needs Open MPI and MPICH"]
fn a_crash_inside_mpi_is_reported_before_the_users_launcher_kills_the_job() {
    // MPICH's launcher sends SIGKILL at once.
    for (mpi, launcher, victim) in [("openmpi", MPIRUN, 0), ("mpich", "mpirun.mpich", 0), ("mpich", "mpirun.mpich", 1)]
    {
        let (scratch, launcher) = (Scratch::new(), format!("env VICTIM={victim} {launcher} -n 2"));
        scratch.prepare(&format!("mpicc.{mpi} -shared -fPIC -DCRASH -o wrapper.so JOBS/faulty_mpi.c"));
        let arguments = "all-reduce --backend mpi --mpi-lib wrapper.so --sizes 8 --for 1h --json";
        let printed = under(&scratch, &launcher, arguments).stdout;
        // The launcher may add words of its own.
        let report: Value = serde_json::Deserializer::from_str(&printed).into_iter().next().unwrap().unwrap();
        let finding = &report["findings"][0];
        assert_eq!((&finding["verdict"], blamed(finding)), (&"crash".into(), vec![victim]), "{finding:#}");
    }
}

#[track_caller]
fn assert_stuck(report: &Value, place: &str, function: &str) {
    let finding = &report["findings"][0];
    assert_eq!((&finding["verdict"], blamed(finding)), (&"hang".into(), vec![1]), "{finding:#}");
    assert_mentions(&finding["summary"], place);
    assert_mentions(&finding["culprits"][0]["stack"], function);
}

#[test]
#[ignore = "needs Open MPI"]
fn a_hang_inside_mpi_gets_stacks_and_blame_whoever_started_the_ranks() {
    let (scratch, arguments) =
        (wrapped("LOST_WAKE_UP"), "all-reduce --backend mpi --mpi-lib wrapper.so --sizes 8 --patience 1s --json");
    let own = stress_in(&scratch, &format!("{arguments} --ranks 3"), 3);
    for finished in [own, under(&scratch, &format!("{MPIRUN} -n 3"), arguments).exits(3)] {
        assert_stuck(&finished.json(), "all-reduce of epoch 20", "await_credit");
    }
}

#[test]
#[ignore = "needs torch"]
fn gloo_passes() {
    passes_every_workload("--backend torch:gloo", "torch", "gloo has no all-reduce of e4m3fn");
}

#[test]
#[ignore = "needs torch"]
fn buffers_on_a_device_are_uploaded_and_brought_back() {
    let (scratch, every) = (Scratch::new(), serde_json::json!(hangdog_model::Workload::ALL));
    let inner = "workloads = ['all-gather']\ndtypes = ['i32', 'bf16']\ntensors = [{ shape = [3, 8], dim = 1 }]";
    scratch.write("plan.toml", format!("[[grid]]\nworkloads = {every}\nsizes = [3000]\n[[grid]]\n{inner}"));
    // To torch this is the processor; to hangdog, memory that it does not share.
    let arguments = "--backend torch:gloo --device cpu:0 --ranks 2 --plan plan.toml --rounds 9 --for 1ms --json";
    assert_eq!(workloads_verified(&stress_in(&scratch, arguments, 0).json()), WORKLOADS);
}

fn adapter(class: &str, arguments: &str, code: i32) -> Finished {
    let arguments = format!("--backend python:JOBS/adapters.py:{class} --ranks 3 --sizes 96 --json {arguments}");
    stress_in(&Scratch::new(), &arguments, code)
}

#[test]
#[ignore = "needs numpy"]
fn what_an_adapter_lacks_is_skipped_and_not_passed() {
    let report = adapter("Gathers", "--dtypes i32,f64 --for 1ms", 0).json();
    assert_eq!((workloads_verified(&report), report["cases"].as_array().unwrap().len()), (1, 1));
    assert_mentions(&report["skipped"], "Gathers has no all_reduce, all_to_all, broadcast");
    assert_mentions(&report["skipped"], "f64 is not among Gathers.dtypes");
    adapter("Gathers", "broadcast", 2).says("nothing is left to run");
    adapter("Absent", "", 2).says("has no class Absent");
    stress_in(&Scratch::new(), "--backend python:no_such_module:A", 2).says("cannot import no_such_module");
}

#[test]
#[ignore = "needs numpy"]
fn an_adapters_mistakes_are_told_with_their_rank_and_method() {
    let raised = &adapter("Raises", "--for 1h", 1).json()["findings"][0];
    assert_eq!((&raised["verdict"], blamed(raised)), (&"fail".into(), vec![1]));
    assert_mentions(&raised["summary"], "rank 1 failed in all-gather of epoch 5: ValueError: out of credits");
    assert_eq!(raised["culprits"][0]["stack"][0]["function"], "go_wrong");
    adapter("Truncates", "", 1)
        .says("Truncates.all_gather returned float32 [71] for its result, not a numpy array of float32 [72]");
    let crashed = &adapter("Gathers", "--inject kill:2", 1).json()["findings"][0];
    assert_eq!((&crashed["verdict"], blamed(crashed)), (&"crash".into(), vec![2]));
}

#[test]
#[ignore = "needs numpy"]
fn a_correct_adapter_may_print_return_views_keep_its_routing_and_close_with_a_barrier() {
    let run = "--json --sizes 2K --dtypes f32 --rounds 9 --for 200ms --backend python:JOBS/adapters.py";
    for (launcher, class) in [("env RANK=0 WORLD_SIZE=1", "Parts"), ("env", "KeepsItsRouting --ranks 1")] {
        assert_eq!(workloads_verified(&under(&Scratch::new(), launcher, &format!("{run}:{class}")).exits(0).json()), 1);
    }
    adapter("SharesTooMuch", "--for 1h", 2).says("it takes 64 MiB from all ranks together");
}

#[test]
#[ignore = "needs numpy"]
fn no_trial_repeats_the_payloads_of_another() {
    let (scratch, backend) = (Scratch::new(), "--backend python:JOBS/adapters.py:KeepsItsInputs --ranks 1");
    stress_in(&scratch, &format!("all-gather {backend} --sizes 96 --dtypes i32 --rounds 2 --for 1us -n 3"), 0);
    assert_eq!(std::collections::HashSet::<&str>::from_iter(scratch.read("inputs").lines()).len(), 6);
}

#[test]
#[ignore = "needs numpy"]
fn outputs_must_last_as_long_as_the_adapter_says() {
    adapter("ReusesItsOutput", "--for 100ms", 0);
    assert_eq!(adapter("Overpromises", "--for 100s", 1).json()["findings"][0]["mismatch"]["kind"], "early");
}

#[test]
#[ignore = "needs numpy"]
fn an_adapter_that_is_stuck_is_blamed_and_one_that_is_slow_is_not() {
    assert_stuck(&adapter("Deadlocks", "--patience 1s", 3).json(), "all-gather of epoch 5", "go_wrong");
    adapter("Dawdles", "--patience 1s --rounds 6 --for 1ms", 0);
}

#[test]
#[ignore = "needs numpy"]
fn where_every_rank_is_stuck_the_suspects_are_in_the_adapter_and_not_in_hangdog() {
    let scratch = Scratch::new();
    let methods = " def __init__(self, *_): pass\n def all_gather(self, *_): threading.Event().wait()\n";
    scratch.write("stuck.py", format!("import threading\nclass Stuck:\n{methods}"));
    let arguments = "all-gather --backend python:stuck.py:Stuck --ranks 2 --sizes 8 --patience 1s --json";
    let finding = &stress_in(&scratch, arguments, 3).json()["findings"][0];
    assert_eq!(blamed(finding), [0, 1], "{finding:#}");
    assert_mentions(&finding["culprits"][0]["stack"], "stuck.py");
}

#[test]
#[ignore = "needs numpy and pytest"]
fn the_example_passes_a_synchronised_test_and_is_caught_by_a_burst() {
    let (scratch, root) = (Scratch::new(), Path::new(env!("CARGO_MANIFEST_DIR")).join("../.."));
    let inherited = std::env::var_os("PATH").unwrap_or_default();
    let path = Path::new(HANGDOG).parent().map(Path::to_owned).into_iter().chain(std::env::split_paths(&inherited));
    let mut pytest = scratch.command("python3");
    pytest.args(["-m", "pytest", "-p", "no:cacheprovider"]).arg(root.join("examples/expert_parallel"));
    pytest.env("PYTHONPATH", root.join("python")).env("PATH", std::env::join_paths(path).unwrap());
    Finished::of(pytest.spawn().unwrap()).exits(0).says("3 passed");
}
