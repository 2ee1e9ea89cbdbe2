//! The forms in which an adapter may give its results, each right and wrong.

use super::{assert_mentions, blamed, report, stress_in, workloads_verified};
use crate::support::Scratch;
use serde_json::Value;

const ABSENT: &str = "[[grid]]\nworkloads = ['dispatch-combine']\ndtypes = ['f32']\ntokens = [16]\nhidden = [32]\n\
                      top-k = [2]\nabsent-ids = [true]";

#[track_caller]
fn with_absent_ids(backend: &str, code: i32) -> Value {
    let scratch = Scratch::new();
    scratch.write("plan.toml", ABSENT);
    stress_in(&scratch, &format!("--plan plan.toml --rounds 30 --for 1ms --json {backend}"), code).json()
}

#[track_caller]
fn of_class(class: &str, code: i32) -> Value {
    with_absent_ids(&format!("--ranks 1 --backend python:JOBS/forms.py:{class}"), code)
}

#[test]
fn the_reference_back_end_takes_absent_ids_under_both_contracts() {
    let report = with_absent_ids("--ranks 3", 0);
    assert_eq!((workloads_verified(&report), report["cases"].as_array().unwrap().len()), (1, 2));
}

#[test]
#[ignore = "needs numpy"]
fn summed_weights_masked_ids_and_padded_rows_are_checked() {
    for class in ["SumsWeights", "Pads"] {
        assert_eq!(workloads_verified(&of_class(class, 0)), 1);
    }
    for (class, words) in
        [("DoublesWeights", "has a summed weight of"), ("DoesNotMask", "(-1, 0.0)"), ("Undercounts", "lacks rank 0's")]
    {
        assert_mentions(&of_class(class, 1)["findings"][0]["mismatch"]["explanation"], words);
    }
}

#[test]
#[ignore = "needs numpy"]
fn a_process_that_drives_all_ranks_and_is_stuck_is_blamed_as_rank_0() {
    let report = report("all-gather --backend python:JOBS/forms.py:Stalls --ranks 3 --sizes 8 --patience 1s", 3);
    assert_eq!(blamed(&report["findings"][0]), [0], "{report:#}");
    assert_mentions(&report["findings"][0]["culprits"][0]["stack"], "forms.py");
}

#[test]
#[ignore = "needs the Tenstorrent lab, whose Python has numpy 1.26"]
fn the_example_runs_on_an_old_numpy() {
    let (scratch, lab) = (Scratch::new(), "ROOT/lab/tenstorrent/ttnn-lab");
    scratch.write("version.py", "import numpy\nassert numpy.__version__.startswith('1.26')\nfrom adapter import *");
    let wrapper = format!("env PYTHONPATH=ROOT/examples/expert_parallel {lab}");
    let arguments = "--backend python:version.py:Repaired --ranks 2 --rounds 6 --for 1ms";
    assert_eq!(workloads_verified(&super::report_under(&scratch, &wrapper, arguments, 0)), 1);
}
