//! Beats, the pytest plugin, and the shim that loads it into a Python in which hangdog is not installed.

use crate::support::{Finished, Scratch};
use serde_json::{Value, json};

const PYTEST: &str = "python3 -m pytest -p no:cacheprovider -W error --rootdir JOBS JOBS/test_suite.py";

fn first_finding(line: &str, code: i32) -> Value {
    Scratch::new().run(line).exits(code).json()["findings"][0].take()
}

#[test]
fn beats_name_the_iteration_and_the_step() {
    let scratch = Scratch::new();
    let job = "import hangdog, threading\nfor i in range(1, 2000):\n hangdog.beat('load')\n with hangdog.step('matmul-2'):\n  if i == 1512: threading.Event().wait()\n";
    scratch.write("job.py", job);
    scratch.run("run --patience 500ms -- python3 job.py").exits(3).says("iteration 1512, in matmul-2");
}

#[test]
fn beats_are_progress_where_nothing_else_shows_any() {
    let scratch = Scratch::new();
    scratch.write("job.py", "import hangdog, time\nwhile True:\n hangdog.beat()\n time.sleep(0.05)\n");
    scratch.run("run --patience 3s --timeout 6s -- python3 job.py").exits(4);
}

#[test]
fn beats_do_nothing_when_unwatched() {
    let scratch = Scratch::new();
    let job = "import hangdog\nhangdog.beat('a')\nwith hangdog.step('b'): print('ran')";
    let mut python = scratch.command("python3");
    python.args(["-c", job]).env("PYTHONPATH", concat!(env!("CARGO_MANIFEST_DIR"), "/../../python"));
    assert_eq!(Finished::of(python.env_remove("HANGDOG_CHANNEL").spawn().unwrap()).exits(0).stdout, "ran\n");
    // As on another host of the job, where the folder does not exist.
    assert_eq!(
        Finished::of(python.env("HANGDOG_CHANNEL", "/no/such/folder").spawn().unwrap()).exits(0).stdout,
        "ran\n"
    );
}

#[test]
fn the_shim_hands_over_to_the_users_sitecustomize_and_can_be_turned_off() {
    let scratch = Scratch::new();
    scratch.write("sitecustomize.py", "MINE = 'mine'");
    let job =
        "python3 -c 'import sitecustomize, sys; print(sitecustomize.MINE, \"AfterImport\" in str(sys.meta_path))'";
    for (flag, expected) in [("", "mine True\n"), ("--no-shim", "mine False\n")] {
        let hangdog =
            scratch.hangdog(&format!("run {flag} -- {job}")).env("PYTHONPATH", scratch.path("")).spawn().unwrap();
        assert_eq!(Finished::of(hangdog).exits(0).stdout, expected);
    }
}

#[test]
fn the_shim_survives_libraries_that_are_not_as_it_expects() {
    let scratch = Scratch::new();
    scratch.prepare("sh -c 'mkdir -p _pytest torch/distributed; touch _pytest/__init__.py _pytest/config.py torch/__init__.py torch/distributed/distributed_c10d.py'");
    let finished =
        scratch.run("run -- python3 -c 'import _pytest.config, torch.distributed.distributed_c10d'").exits(0);
    assert!(finished.stderr.starts_with("pass\n"), "{}", finished.stderr);
}

#[test]
#[ignore = "needs pytest"]
fn a_hang_names_its_test_and_phase_with_or_without_the_shim() {
    for flag in ["", "--no-shim"] {
        let finding = first_finding(&format!("run --json {flag} --patience 500ms -- {PYTEST} -k teardown_hangs"), 3);
        assert_eq!(
            json!([finding["test"], finding["phase"]]),
            json!(["test_suite.py::test_teardown_hangs", "teardown"])
        );
    }
}

#[test]
#[ignore = "needs pytest-xdist"]
fn under_xdist_only_the_stuck_worker_is_blamed() {
    let finding = first_finding(&format!("run --json --patience 500ms -- {PYTEST} -n 2 -k one_size_hangs"), 3);
    assert_eq!(finding["test"], "test_suite.py::test_one_size_hangs[2]");
    assert_eq!(finding["culprits"].as_array().unwrap().len(), 1, "{}", finding["summary"]);
    assert!(finding["summary"].as_str().unwrap().contains("test_one_size_hangs"), "{}", finding["summary"]);
}

#[test]
#[ignore = "needs pytest-repeat"]
fn rates_are_per_test_and_repeats_count_as_one() {
    let summary =
        Scratch::new().run(&format!("run --json -n 2 -- {PYTEST} --count 3 -k 'flaky or steady'")).exits(1).json();
    let rates = [0, 1].map(|at| {
        json!([
            summary["tests"][at]["test"],
            summary["tests"][at]["counts"]["pass"],
            summary["tests"][at]["counts"]["fail"]
        ])
    });
    assert_eq!(rates, [json!(["test_suite.py::test_flaky", 3, 3]), json!(["test_suite.py::test_steady", 6, 0])]);
    let finding = &summary["findings"][0];
    assert_eq!(
        json!([finding["signature"], finding["test"]]),
        json!(["fail:AssertionError", "test_suite.py::test_flaky[1-3]"])
    );
}

#[test]
#[ignore = "needs pytest-xdist"]
fn a_crash_names_its_test() {
    for workers in [0, 1] {
        let finding = first_finding(&format!("run --json -- {PYTEST} -n {workers} -k 'steady or crashes'"), 1);
        assert_eq!(
            json!([finding["signature"], finding["test"]]),
            json!(["crash:SIGSEGV", "test_suite.py::test_crashes"])
        );
    }
}

#[test]
#[ignore = "needs pytest"]
fn patience_is_learned_for_each_test() {
    let finding = first_finding(&format!("run --json -n 2 -- {PYTEST} -k quick"), 3);
    assert!(finding["stalled_seconds"].as_f64() < Some(30.0), "{finding}");
}

#[test]
#[ignore = "needs pytest"]
fn a_passing_run_still_reports_an_outlier() {
    let summary = Scratch::new().run(&format!("run --json -- {PYTEST} -k pauses_once")).exits(0).json();
    let note = &summary["notes"][0];
    assert_eq!(
        json!([note["kind"], note["test"], note["cause"]]),
        json!(["stall", "test_suite.py::test_pauses_once[5]", "sleeping"])
    );
}
