//! Every planted fault is caught and named. The checker is never told of it.

use super::{assert_mentions, blamed, report, workloads_verified};
use hangdog_stress::Plant;

const EXPERTS: &str = "dispatch-combine --sizes 16K";

/// Where to look for it, and the kind of mismatch that it must give.
fn expectation(plant: Plant) -> (&'static str, &'static [&'static str]) {
    // Memory that the sender has never yet reached is not stale but zero.
    const UNSENT: &[&str] = &["stale", "zeroed"];
    match plant {
        Plant::SharedBuffer | Plant::SharedStaging => (EXPERTS, &["early"]),
        Plant::SlotReuse => ("all-gather --sizes 4K", &["early"]),
        Plant::RingOverrun => ("broadcast --sizes 64K", &["early"]),
        Plant::SizeChange => ("all-gather --sizes 1K,4K", &["early"]),
        Plant::FlagBeforeData => ("all-gather --sizes 64K", UNSENT),
        Plant::StaleGeneration | Plant::GenerationWrap => (EXPERTS, UNSENT),
        Plant::EarlyCompletion => ("broadcast --sizes 4K", &["late-read"]),
        Plant::EmptyRank => (EXPERTS, &[]),
        Plant::SwappedHalves => ("send-recv --sizes 4K", &["misplaced"]),
        Plant::WrongPeer => ("all-to-all --sizes 4K", &["misrouted"]),
        Plant::ShortTail => ("all-gather --sizes 1004", &["unwritten"]),
        Plant::LongTail => ("broadcast --sizes 1004", &["overrun"]),
        Plant::BitFlip => ("all-reduce --sizes 4K", &["flipped"]),
        Plant::SkippedRank => ("reduce-scatter --sizes 4K", &["missing"]),
        Plant::DroppedRow => (EXPERTS, &["missing"]),
        Plant::DuplicateRow => (EXPERTS, &["duplicate"]),
        Plant::ForeignRow => (EXPERTS, &["foreign"]),
    }
}

fn catches_all_on(backend: &str) {
    for &plant in Plant::ALL.iter().filter(|&&plant| plant != Plant::EmptyRank) {
        let (cases, kinds) = expectation(plant);
        let finding = &report(&format!("{cases} --backend {backend} --plant {plant} --for 100s"), 1)["findings"][0];
        let kind = finding["mismatch"]["kind"].as_str().unwrap_or_default();
        assert!(finding["verdict"] == "wrong" && kinds.contains(&kind), "{plant}: {finding:#}");
    }
}

#[test]
fn each_is_named_over_shared_memory() {
    catches_all_on("shm");
}

#[test]
fn each_is_named_over_tcp() {
    catches_all_on("tcp");
}

#[test]
fn they_are_named_too_in_results_that_are_kept_only_if_wrong() {
    for (plant, cases) in [
        (Plant::SlotReuse, "all-gather --sizes 64K"),
        (Plant::EarlyCompletion, "broadcast --sizes 200K"),
        (Plant::SwappedHalves, "send-recv --sizes 200K"),
        (Plant::ShortTail, "all-gather --sizes 200004"),
        (Plant::LongTail, "broadcast --sizes 200004"),
    ] {
        let finding = &report(&format!("{cases} --plant {plant} --for 100s"), 1)["findings"][0];
        assert_eq!(finding["mismatch"]["kind"], expectation(plant).1[0], "{plant}: {finding:#}");
    }
}

#[test]
fn a_shared_buffer_says_whose_round_overwrote_whose() {
    let report = report(&format!("{EXPERTS} --plant shared-buffer --for 100s --seed 5"), 1);
    let mismatch = &report["findings"][0]["mismatch"];
    let number = |name: &str| mismatch[name].as_u64().unwrap();
    assert_eq!(mismatch["operation"], "combine");
    assert_eq!((number("source_epoch"), number("source_rank")), (number("epoch") + 1, (number("rank") + 1) % 4));
    assert_eq!(
        report["rerun"],
        format!("hangdog stress {EXPERTS} --plant shared-buffer --for 100s --seed 5 --ranks 4")
    );
}

#[test]
fn an_empty_rank_that_tells_nobody_is_blamed_for_the_hang() {
    let finding = &report(&format!("{EXPERTS} --plant empty-rank --for 100s --patience 1s --seed 1"), 3)["findings"][0];
    assert_eq!(finding["certainty"], "proven");
    assert!((1..4).contains(&blamed(finding).len()), "{finding:#}");
    assert_mentions(&finding["summary"], &format!("in dispatch of epoch {}", finding["iteration"]));
}

/// The table in docs/stress.md.
#[test]
fn one_synchronised_round_at_a_time_misses_the_races() {
    use Plant::*;
    for plant in [
        SharedBuffer,
        SharedStaging,
        SlotReuse,
        RingOverrun,
        SizeChange,
        StaleGeneration,
        GenerationWrap,
        EarlyCompletion,
    ] {
        let report = report(&format!("{} --plant {plant} --synchronised --for 300ms", expectation(plant).0), 0);
        assert_eq!(workloads_verified(&report), 1, "{plant}");
        assert_mentions(&report["notes"], "was not caught");
    }
    for plant in
        [SwappedHalves, WrongPeer, ShortTail, LongTail, BitFlip, SkippedRank, DroppedRow, DuplicateRow, ForeignRow]
    {
        report(&format!("{} --plant {plant} --synchronised --for 100s", expectation(plant).0), 1);
    }
}
