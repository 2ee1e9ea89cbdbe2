use super::*;
use crate::case::Moe;
use crate::plan::Plan;
use hangdog_model::{MismatchKind, Workload};

/// A gather among one rank, which `spoil` may damage, given the call's number.
struct Gathers {
    calls: usize,
    last_input: Option<(Range<usize>, Vec<u8>)>,
    spoil: fn(usize, &mut [u8]),
}

impl Calls for Gathers {
    fn call(&mut self, call: &Call, arena: &mut [u8]) -> Result<()> {
        if let Some((place, was)) = self.last_input.replace((call.input.clone(), arena[call.input.clone()].to_vec())) {
            assert!(arena[place].chunks(8).zip(was.chunks(8)).all(|(now, then)| now != then), "a late read would pass");
        }
        arena.copy_within(call.input.clone(), call.output.start);
        (self.spoil)(self.calls, &mut arena[call.output.clone()]);
        self.calls += 1;
        Ok(())
    }

    fn dispatch(&mut self, _: &Moe, _: &Call, _: &mut [u8]) -> Result<()> {
        unreachable!()
    }

    fn copy_dispatched(&mut self, _: &Moe, _: &mut [u8]) -> usize {
        unreachable!()
    }

    fn combine(&mut self, _: Expert) -> Result<()> {
        unreachable!()
    }

    fn copy_combined(&mut self, _: &mut [u8]) {
        unreachable!()
    }
}

/// The wrong results of a burst of epochs 1 to 4 whose inputs are refilled in place.
fn findings(spoil: fn(usize, &mut [u8])) -> Vec<hangdog_model::Mismatch> {
    let cases = Plan::from_lists(&[Workload::AllGather], &[300_000], &[]).cases(1).unwrap().runnable;
    let settings = &Settings { seed: 1, ranks: 1, jitter: false, synchronised: false, injection: None };
    let arena = &mut vec![0; 4 << 20];
    let planner = Planner { settings, cases: &cases, rank: 0, arena_bytes: arena.len(), paces: vec![Duration::ZERO] };
    let (mut rounds, prefilled) =
        planner.plan(&Request { cases: &[0], number: 2, first_epoch: 1, rounds: 4, must_prefill: false });
    assert!(rounds[0].refills);
    let (pulse, timer, exchange) = (&Pulse::default(), &StallTimer::new().unwrap(), &|_| Ok(Vec::new()));
    let paused = Duration::ZERO;
    let mut burst = Burst { rounds: &mut rounds, arena, prefilled, settings, rank: 0, pulse, timer, exchange, paused };
    burst.drive(&mut Gathers { calls: 0, last_input: None, spoil }).unwrap();
    let checker = burst.checker();
    let explain = |round: &Round| Some(checker.explain(checker.check(round, arena)?, round.epoch, String::new()));
    rounds.iter().filter_map(explain).collect()
}

#[test]
fn refilling_overwrites_every_word_and_hides_no_fault() {
    assert_eq!(findings(|_, _| {}), []);
    let flipped = findings(|call, output| output[299_999] ^= u8::from(call == 1));
    assert_eq!(Vec::from_iter(flipped.iter().map(|wrong| (wrong.epoch, wrong.kind))), [(2, MismatchKind::Flipped)]);
    let late = findings(|call, output| Pattern::new(1).stream(call as u64 + 2, 0).fill(0, &mut output[..64]));
    assert_eq!((late.len(), late[0].kind), (4, MismatchKind::Early));
    assert!(late[0].explanation.contains("read after its call had returned"), "{}", late[0].explanation);
}
