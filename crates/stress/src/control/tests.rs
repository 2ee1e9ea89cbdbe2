//! Nothing that a rank can say makes the coordinator panic.

use super::message::{Done, Order, Report};
use super::stall::{Sign, diagnose};
use super::tally::{Totals, note_wrong};
use crate::case::{Case, Op};
use crate::fuzz::{damaged_json, seeded};
use crate::pulse::{Position, Pulse};
use hangdog_model::{Dtype, StressSummary};
use proptest::prelude::*;
use std::time::Duration;

fn done() -> Report {
    let mut done = Done { rounds: 58, shortest_burst: 58, wrong_epochs: vec![3, 9], ..Done::default() };
    (1..4).for_each(|micros| done.undisturbed.add(Duration::from_micros(micros)));
    Report::Done(done)
}

fn heartbeat() -> Report {
    Report::Heartbeat(Position { epoch: 7, awaited: 2, ..Pulse::default().position() })
}

proptest! {
    #![proptest_config(seeded(256))]

    #[test]
    fn any_reports_add_up_to_no_more_than_was_ordered(messages in prop::collection::vec(damaged_json(done()), 1..6)) {
        let as_done = |message: &Vec<u8>| match serde_json::from_slice(message) {
            Ok(Report::Done(done)) => done,
            _ => Done::default(),
        };
        let (reports, mut account) = (Vec::from_iter(messages.iter().map(as_done)), Totals::default());
        for _ in 0..2 {
            account.add(&reports, Duration::ZERO, &Order { cases: vec![0], first_burst: 0, bursts: 1, rounds: 58 }, 58);
        }
        note_wrong(&mut StressSummary::default(), 0, &reports[0].wrong_epochs);
        let case = Case::new(Op::AllReduce, Dtype::F32, 8, String::new());
        let row = account.result(&case, reports.len());
        prop_assert!(row.tally.verified_ops <= 2 * 58 && row.timing.is_none_or(|timing| timing.algbw_gb_per_s.is_finite()));
    }

    #[test]
    fn any_positions_blame_only_ranks_that_exist(
        messages in prop::collection::vec(damaged_json(heartbeat()), 1..4), ranks in prop_oneof![1..5usize, 64..70usize],
    ) {
        let as_sign = |message: &Vec<u8>| match serde_json::from_slice(message) {
            Ok(Report::Heartbeat(position)) => Sign::Answers(position),
            _ => Sign::Unreachable,
        };
        let stall = diagnose(&Vec::from_iter(messages.iter().map(as_sign).cycle().take(ranks)), Duration::ZERO);
        prop_assert!(stall.iter().flat_map(|stall| &stall.blamed).all(|&rank| rank < ranks));
    }
}
