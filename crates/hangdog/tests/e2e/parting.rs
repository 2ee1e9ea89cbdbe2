//! Where and why ranks part, for hangs, failures and crashes.

use crate::support::{MPIRUN, Scratch};
use serde_json::{Value, json};

struct Told {
    scratch: Scratch,
    finding: Value,
    text: String,
}

impl Told {
    #[track_caller]
    fn of(scratch: Scratch, flags_and_job: &str, statuses: &[i32]) -> Told {
        let finished = scratch.run(&format!("run --json --patience 500ms --timeout 120s {flags_and_job}"));
        let status = statuses.iter().copied().find(|&status| Some(status) == finished.code).unwrap_or(statuses[0]);
        let finding = finished.exits(status).json()["findings"][0].take();
        let text = scratch.run("report").stdout;
        Told { scratch, finding, text }
    }

    #[track_caller]
    fn blames(self, rank: u64) -> Told {
        let ranks = Vec::from_iter(self.finding["culprits"].as_array().unwrap().iter().map(|it| &it["rank"]));
        assert_eq!(ranks, [rank], "{}", self.text);
        self
    }

    #[track_caller]
    fn says(self, words: &str) -> Told {
        assert!(self.text.contains(words), "{words:?} is not in:\n{}", self.text);
        self
    }
}

fn job(ranks: u32, scenario: &str) -> String {
    format!("--ranks {ranks} -- python3 JOBS/parting.py {scenario}")
}

#[track_caller]
fn hangs(ranks: u32, scenario: &str) -> Told {
    let told = Told::of(Scratch::new(), &job(ranks, scenario), &[3]);
    told.scratch.save_scene();
    told
}

#[test]
#[ignore = "needs torch"]
fn of_two_ranks_the_one_that_breaks_the_habit_is_blamed_with_its_branch_and_value() {
    let told = hangs(2, "stops_early").blames(1).says("at  if loss < 0.25:");
    let told = told.says("loss is 0.188 on rank 1, and 0.312 on rank 0");
    assert_eq!(told.finding["parting"]["values"][0]["sides"][0], json!({"who": "rank 1", "value": "0.188"}));
    for format in ["markdown", "html"] {
        let page = told.scratch.run(&format!("report --format {format}")).stdout;
        assert!(
            ["Values that differ", "all_reduce #3", "0.188 on rank 1"].iter().all(|it| page.contains(it)),
            "{page}"
        );
    }
    for file in ["events.jsonl", "trials/1/scene.json", "report.html"] {
        let kept = told.scratch.read(&format!(".hangdog/latest/{file}"));
        assert!(!kept.is_empty() && !kept.contains("secret-of-"), "{file} holds the text of a variable");
    }
}

#[test]
#[ignore = "needs torch"]
fn a_collective_for_the_main_process_alone_is_the_culprit_and_values_can_be_turned_off() {
    let told = Told::of(Scratch::new(), &format!("--no-values {}", job(2, "saves_on_one_rank")), &[3]);
    let told = told.blames(0).says("at  if is_main_process:");
    assert!(told.finding["parting"]["values"].is_null());
    let scene: Value = serde_json::from_str(&told.scratch.read(".hangdog/latest/trials/1/scene.json")).unwrap();
    assert_eq!(scene["processes"][0]["trail"]["scopes"][0]["values"], json!([]));
}

#[test]
#[ignore = "needs torch"]
fn a_skipped_call_is_found_long_before_the_place_where_all_wait() {
    let told = hangs(3, "skips_one_call_early").blames(2).says("the ways parted after all_reduce #3 in step");
    told.says("ranks 0-1 went to all_reduce #4 in log_loss").says("if is_logged:");
}

#[test]
#[ignore = "needs torch"]
fn a_call_in_the_wrong_group_is_blamed_on_one_rank_and_the_groups_are_named() {
    hangs(4, "takes_the_wrong_group").blames(3).says("of group rows (ranks 2-3)").says("of group columns");
}

#[test]
#[ignore = "needs torch"]
fn making_a_group_is_a_collective_too() {
    hangs(3, "skips_a_group").blames(1).says("new_group #1 for ranks 0,2").says("at  if RANK != 1");
}

#[test]
#[ignore = "needs torch"]
fn a_stage_that_leaves_its_own_order_is_blamed_for_the_cycle() {
    hangs(3, "runs_a_microbatch_fewer").blames(1).says("(proven)").says("microbatches is 3 on rank 1, and 4 on");
}

#[test]
#[ignore = "needs torch"]
fn no_reason_is_given_where_the_ranks_never_parted() {
    let told = hangs(2, "takes_turns_as_root_and_then_sticks").blames(1);
    assert!(told.finding["parting"].is_null(), "{}", told.text);
}

#[test]
#[ignore = "needs torch"]
fn the_same_ranks_pass_without_their_faults() {
    let scratch = Scratch::new();
    scratch.run(&format!("run --patience 500ms {}", job(4, "does_all_of_it healthy"))).exits(0);
    scratch.assert_examined();
}

#[test]
#[ignore = "needs torch"]
fn a_rank_that_runs_out_of_batches_is_blamed_and_not_the_one_that_misses_it() {
    let told = Told::of(Scratch::new(), &job(2, "has_a_batch_fewer"), &[1, 3]);
    told.blames(1).says("for batch in batches:");
}

#[test]
#[ignore = "needs torch"]
fn a_mismatch_of_sizes_is_told_whichever_rank_dies_of_it() {
    let told = Told::of(Scratch::new(), &job(3, "gives_another_size"), &[1, 3]);
    told.blames(1).says("on 6 Float").says("tokens.shape is").says("[6] on rank 1");
}

#[test]
#[ignore = "needs torch"]
fn a_rank_that_segfaults_leaves_both_its_stacks_and_everyones_last_call() {
    let told = Told::of(Scratch::new(), &job(2, "reads_null"), &[1]).blames(1);
    assert_eq!(told.finding["signature"], "crash:SIGSEGV");
    told.says("ctypes.CDLL(None).strlen(None)").says("ffi_call").says("rank 1: all_reduce #1 in step");
}

#[test]
#[ignore = "needs torch"]
fn a_rank_that_has_raised_and_waits_at_exit_has_its_exception_quoted() {
    hangs(2, "raises_beside_a_thread").blames(1).says("raised ValueError in raises_beside_a_thread");
}

#[test]
fn a_python_rank_that_is_held_for_a_look_still_dies_of_its_own_signal() {
    let scratch = Scratch::new();
    let job = "import ctypes, os, signal, time\nsignal.signal(signal.SIGPIPE, signal.SIG_DFL)\n\
               def read_null():\n    ctypes.string_at(0)\n\
               read_null() if os.environ['RANK'] == '1' else time.sleep(600)\n";
    scratch.write("job.py", job);
    let told = Told::of(scratch, "--ranks 2 -- python3 job.py", &[1]).blames(1).says("ctypes.string_at(0)");
    assert_eq!(told.finding["signature"], "crash:SIGSEGV");
}

#[test]
#[ignore = "needs root"]
fn a_native_crash_has_its_stack_and_its_own_complaint() {
    let scratch = Scratch::new();
    let source = "#include <assert.h>\n#include <stdio.h>\n#include <unistd.h>\n\
                  __attribute__((noipa)) void check(int left) { assert(left > 0); }\n\
                  int main(void) { puts(\"starting\"); for (int left = 9;; left--) { usleep(100000); check(left); } }\n";
    scratch.write("job.c", source);
    scratch.prepare("cc -g -O1 -o job job.c");
    let told = Told::of(scratch, "--patience 30s -- ./job", &[1]).says("job.c:4").says("Assertion `left > 0' failed");
    assert!(told.finding["culprits"][0]["stack"].as_array().unwrap().iter().any(|it| it["function"] == "main"));
}

#[test]
#[ignore = "needs MPI"]
fn a_launchers_epilogue_is_not_quoted() {
    let scratch = Scratch::new();
    scratch.write("job", "[ $OMPI_COMM_WORLD_RANK = 1 ] || exec sleep 600\necho no such shard >&2; exit 3\n");
    let told = Told::of(scratch, &format!("--patience 60s -- {MPIRUN} -n 2 sh job"), &[1]);
    assert_eq!(told.finding["last_lines"], json!(["no such shard"]));
}
