use super::*;
use crate::fuzz::{damaged, seeded};
use crate::{BackendChoice, Budget, MpiOptions};
use proptest::prelude::*;

fn counts(plan: &Plan, ranks: usize) -> (usize, usize) {
    let cases = plan.cases(ranks).unwrap();
    (cases.runnable.len(), cases.skipped.iter().map(|group| group.cases.len()).sum())
}

fn gather(tensor: &str, dtype: &str, layout: &str) -> Cases {
    let text =
        format!("[[grid]]\nworkloads=['all-gather']\ndtypes=['{dtype}']\nlayouts=['{layout}']\ntensors=[{tensor}]");
    Plan::parse(&text).unwrap().cases(4).unwrap()
}

#[test]
fn presets_run_their_valid_combinations_and_count_the_rest() {
    assert_eq!(counts(&Plan::preset(Preset::ExpertParallel), 8), (18, 0));
    assert_eq!(counts(&Plan::preset(Preset::TiledAllGather), 8), (12, 4));
    assert_eq!(counts(&Plan::preset(Preset::ExpertParallel).keeping(&[], &[Dtype::Bf16]), 8), (6, 0));
}

#[test]
fn the_default_suite_has_every_workload_at_any_number_of_ranks() {
    for ranks in [1, 3, 13, 64] {
        let cases = Plan::from_lists(&[], &[], &[]).cases(ranks).unwrap().runnable;
        assert!(Workload::ALL.iter().all(|&workload| cases.iter().any(|case| case.op.workload() == workload)));
    }
}

#[test]
fn tensors_become_runs_of_bytes() {
    for (tensor, dtype, layout, runs, bytes) in [
        ("{shape=[8,3,5], dim=0}", "f32", "row-major", 1, 2 * 3 * 5 * 4),
        ("{shape=[2,3,20], dim=2}", "f32", "row-major", 6, 2 * 3 * 5 * 4),
        ("{shape=[3,64,256], dim=2}", "bf16", "tile", 3 * 2, 3 * 2 * 2 * 2048),
        ("{shape=[3,128,64], dim=1}", "bfp8", "tile", 3, 3 * 2 * 1088),
    ] {
        let case = &gather(tensor, dtype, layout).runnable[0];
        assert_eq!((case.op, case.bytes), (Op::AllGather { runs, group: 4 }, bytes), "{tensor}");
    }
    assert!(gather("{shape=[32,64], dim=1}", "bf16", "tile").skipped[0].reason.contains("whole 32x32 tiles"));
    assert!(gather("{shape=[6], dim=0}", "bf16", "row-major").skipped[0].reason.contains("does not divide"));
}

#[test]
fn sizes_are_rounded_to_whole_elements_for_each_rank() {
    let plan = Plan::from_lists(&[Workload::AllToAll, Workload::AllReduce], &[1, 2, 101], &[]);
    assert_eq!(Vec::from_iter(plan.cases(3).unwrap().runnable.iter().map(|case| case.bytes)), [12, 96, 4, 100]);
}

#[test]
fn a_file_saved_on_windows_reads_the_same() {
    let clean = include_str!("tiled-all-gather.toml");
    let saved = format!("\u{feff}{}", clean.replace('\n', "\r\n"));
    let cases = |text| Plan::parse(text).unwrap().cases(8).unwrap().runnable;
    assert_eq!(cases(&saved), cases(clean));
}

#[test]
fn bad_plans_name_their_cause() {
    let many = format!("{:?}", Vec::from_iter(1..=200));
    for (text, cause) in [
        ("# é\nranks =\u{a0}2", "the line has U+00A0"),
        ("ranks = 2", "no [[grid]]"),
        ("[[grid]]\nsizes = [8]", "`workloads` is missing"),
        ("[[grid]]\nworkloads = ['gather']", "unknown variant `gather`"),
        ("[[grid]]\nworkloads = ['broadcast']\nsize = [8]", "unknown field `size`"),
        ("[[grid]]\nworkloads = ['broadcast']\nsizes = ['1X']", "\"1X\" is not a size"),
        ("[[grid]]\nworkloads = ['broadcast']\nsizes = ['5G']", "over the limit of 4096 MiB"),
        ("[[grid]]\nworkloads = ['broadcast']\ntop-k = [2]", "dispatch-combine is not among"),
        ("[[grid]]\nworkloads = ['all-gather']\ntensors = [{shape=[4], dim=1}]", "has no dim 1"),
        ("[[grid]]\nworkloads = ['dispatch-combine']\ntop-k = [33]", "the limit is 32"),
        ("[[grid]]\nworkloads = ['dispatch-combine']\ntokens = [3]", "go together"),
        ("[[grid]]\nworkloads = ['dispatch-combine']\ntokens = [3]\nhidden = [16]\nsizes = [8]", "not both"),
        ("[[grid]]\nworkloads = ['dispatch-combine']\ntokens = [300000]\nhidden = [16]", "the limit is 262144"),
        (
            "[[grid]]\nworkloads = ['all-gather']\ntensors = [{shape=[1,1,1,1,1,1,1,1,2], dim=1}]",
            "at most 8 dimensions",
        ),
        ("rounds = 10001\n[[grid]]\nworkloads = ['broadcast']", "at most 10000"),
        (&format!("ranks = {}", "[".repeat(100_000)), "line 1"),
        (&format!("[[grid]]\nworkloads = ['dispatch-combine']\ntokens = {many}\nhidden = {many}"), "more than 10000"),
    ] {
        let problem = Plan::parse(text).and_then(|plan| plan.cases(2)).unwrap_err();
        assert!(problem.contains(cause), "{text}: {problem}");
    }
}

proptest! {
    #![proptest_config(seeded(512))]

    #[test]
    fn a_damaged_plan_is_refused_or_gives_cases_that_can_be_budgeted(
        text in prop_oneof![
            damaged(include_bytes!("default.toml").to_vec()),
            damaged(include_bytes!("expert-parallel.toml").to_vec()),
            damaged(include_bytes!("tiled-all-gather.toml").to_vec()),
        ],
        ranks in prop_oneof![1..10usize, Just(crate::payload::MAX_RANKS)],
    ) {
        let Ok(plan) = Plan::parse(&String::from_utf8_lossy(&text)) else { return Ok(()) };
        let Ok(Cases { runnable, .. }) = plan.cases(ranks) else { return Ok(()) };
        prop_assert_eq!(plan.grids.iter().flat_map(|grid| grid.expand(ranks)).count(), plan.combinations());
        prop_assert!(runnable.iter().all(|case| (1..=MAX_BYTES).contains(&(case.input_bytes() as u64))));
        for backend in [BackendChoice::Shm(None), BackendChoice::Mpi(MpiOptions { library: None, in_flight: Some(1024) })] {
            let budget = Budget { limit: None, free: 1 << 40, local_ranks: 1 };
            prop_assert!(budget.arena_bytes(&backend, &runnable, ranks, MAX_ROUNDS).unwrap_or(0) <= 1 << 38);
        }
    }
}
