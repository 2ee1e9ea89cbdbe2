//! The embedded back ends with nothing planted, and the command around them.

use super::{WORKLOADS, assert_mentions, blamed, report, stress_in, wait_for_rows, workloads_verified};
use crate::support::{Finished, Scratch, signal, wait_until};
use rustix::process::Signal;

#[test]
fn the_default_suite_passes_on_both_transports() {
    for arguments in ["--backend shm --ranks 3", "--backend tcp --ranks 2"] {
        let report = report(&format!("{arguments} --for 1s"), 0);
        assert_eq!(workloads_verified(&report), WORKLOADS);
        assert!(report["mixed"]["verified_ops"].as_u64() > Some(0));
    }
}

#[test]
fn any_number_of_ranks_works() {
    for arguments in ["--ranks 1", "--ranks 13 --backend tcp", "--ranks 64"] {
        let report = report(&format!("{arguments} --sizes 3000 --dtypes e5m2 --rounds 3 --for 1ms"), 0);
        assert_eq!(workloads_verified(&report), WORKLOADS, "{arguments}");
    }
}

#[test]
fn a_preset_runs_its_grid_and_counts_what_is_invalid() {
    let report = report("--preset tiled-all-gather --rounds 2 --for 1ms", 0);
    assert_eq!((report["ranks"].as_u64(), report["cases"].as_array().unwrap().len()), (Some(8), 12));
    assert_eq!(report["skipped"][0]["cases"].as_array().unwrap().len(), 4);
}

#[test]
fn a_plan_is_run_shown_and_recorded() {
    let scratch = Scratch::new();
    scratch.write("my plan.toml", "\u{feff}ranks = 2\r\nrounds = 5\r\n[[grid]]\r\nworkloads = ['broadcast']\r\nsizes = ['1K']\r\ndtypes = ['u8', 'bfp8']\r\n");
    let live = stress_in(&scratch, "--plan 'my plan.toml' --for 1us --seed 7", 0)
        .says("# shm, 2 ranks, seed 7")
        .says("# skipped 1 case: bfp8")
        .says("pass: 5 operations verified in 1 case; 1 skipped")
        .says("hangdog stress --plan 'my plan.toml' --for 1us --seed 7 --ranks 2");
    assert_eq!(
        scratch.run("report").exits(0).stdout.replace(&*scratch.path("").to_string_lossy(), ""),
        live.stdout.replace(&*scratch.path("").to_string_lossy(), "")
    );
}

#[test]
fn memory_shortens_a_burst_and_refuses_what_cannot_fit() {
    let scratch = Scratch::new();
    let run = |memory, code| {
        stress_in(&scratch, &format!("all-gather --ranks 2 --sizes 1M --for 1ms --rounds 58 --memory {memory}"), code)
    };
    run("4M", 2).says("all-gather of 1048576 bytes of f32 needs").says("--memory is 4096 KiB");
    assert!(!scratch.path(".hangdog").exists());
    run("32M", 0).says("5*").says("shortened in 1 row, to stay within --memory");
}

#[test]
fn a_stopped_rank_is_a_hang_with_its_operation_and_epoch() {
    let finding = &report("all-to-all --sizes 64 --inject stop:2@17 --patience 1s", 3)["findings"][0];
    assert_eq!(
        (&finding["certainty"], blamed(finding), &finding["iteration"]),
        (&"proven".into(), vec![2], &17.into())
    );
    assert_mentions(&finding["summary"], "rank 2 is stopped; ranks 0-1,3 are in all-to-all of epoch 17");
    assert_mentions(&finding["culprits"][0]["stack"], "drive");
}

#[test]
fn a_killed_rank_is_blamed_and_not_those_who_lose_it() {
    for backend in ["shm", "tcp"] {
        let finding = &report(&format!("--backend {backend} --inject kill:3 --for 1h"), 1)["findings"][0];
        assert_eq!((&finding["verdict"], blamed(finding)), (&"crash".into(), vec![3]), "{finding:#}");
    }
}

#[test]
fn a_delay_longer_than_the_patience_is_no_hang_and_shows_as_the_slowest_rank() {
    let report = report("all-reduce --sizes 8 --for 1ms --rounds 20 --inject delay:1:2s --patience 500ms", 0);
    assert_eq!(report["cases"][0]["timing"]["slowest_rank"], 1);
}

#[test]
fn a_run_that_outlasts_its_timeout_is_slow() {
    assert_eq!(report("broadcast --sizes 8 --ranks 2 --inject delay:1:1h --timeout 500ms", 4)["counts"]["slow"], 1);
}

#[test]
fn an_interrupted_run_has_no_verdict_and_leaves_nothing() {
    let scratch = Scratch::new();
    let child = scratch.hangdog("stress --ranks 2 --for 1h").spawn().unwrap();
    wait_until("the keeper and the ranks", || scratch.processes().len() >= 4);
    signal(child.id(), Signal::INT);
    Finished::of(child).exits(130).says("no verdict");
    assert_eq!(scratch.processes(), [0; 0]);
}

#[test]
fn a_soak_that_is_killed_keeps_its_rows() {
    let soaks = [("stress", "broadcast --sizes 8 --ranks 2"), ("link", "--layers 2 --bulk-rows 1 --deadline 60s")];
    let soaks = soaks.map(|(verb, more)| {
        let scratch = Scratch::new();
        (scratch.hangdog(&format!("{verb} --for 1h {more}")).spawn().unwrap(), scratch, verb)
    });
    for (mut soak, scratch, verb) in soaks {
        wait_for_rows(&scratch, verb);
        soak.kill().and_then(|()| soak.wait()).unwrap();
        let report = scratch.run("report --format json").exits(0).json();
        assert!(report["cases"][0]["verified_ops"].as_u64() > Some(0), "{report:#}");
    }
}

#[test]
fn mistakes_name_their_cause() {
    let scratch = Scratch::new();
    scratch.write("typo.toml", "[[grid]]\nworkloads = ['broadcast']\nsize = [8]\n");
    for (arguments, cause) in [
        ("gather", "invalid value 'gather'"),
        ("--sizes 1X", "not a size"),
        ("--ranks 65", "at most 64 ranks"),
        ("--sizes 5G", "over the limit of 4096 MiB"),
        ("--rounds 10001", "1..=10000"),
        ("--backend mpi --in-flight 1025", "1..=1024"),
        ("--backend udp", "no back end `udp`"),
        ("--mpi-lib libmpi.so", "--mpi-lib means nothing to the shm back end"),
        ("--inject stop:4", "the ranks are 0 to 3"),
        ("--inject freeze:1", "stop:1"),
        ("broadcast --plant shared-buffer", "would never reach"),
        ("all-reduce --dtypes bfp8", "nothing is left to run"),
        ("--plan typo.toml", "typo.toml: line 3: unknown field `size`"),
        ("--plan /dev/zero", "over the limit"),
        ("--coordinator 127.0.0.1:1", "for ranks that a launcher has started"),
        ("--backend mpi --mpi-lib ./none.so", "cannot load --mpi-lib"),
        ("--backend torch:gloo --python ./none", "name your interpreter with --python"),
    ] {
        stress_in(&scratch, arguments, 2).says(cause);
    }
}

#[test]
fn trials_have_new_ranks_and_a_reset_between_them_and_their_rows_add_up() {
    let (scratch, run) =
        (Scratch::new(), "all-gather --sizes 8 --dtypes u8 --ranks 2 --rounds 5 --for 1us -n 3 --json");
    let passed = stress_in(&scratch, &format!("{run} --reset 'echo reset >> resets'"), 0).json();
    assert_eq!((&passed["counts"]["pass"], &passed["cases"][0]["verified_ops"]), (&3.into(), &15.into()));
    assert_eq!(scratch.read("resets"), "reset\nreset\n");
    assert_eq!(stress_in(&scratch, &format!("{run} --reset false"), 70).json()["counts"]["pass"], 1);
    assert_eq!(report(&format!("{run} --inject kill:1@2"), 1)["counts"]["crash"], 1);
    // Epochs start again in each trial.
    assert_eq!(report(&format!("{run} --inject kill:1@7"), 0)["notes"][0]["count"], 3);
}
