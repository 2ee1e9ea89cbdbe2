//! Checks what a burst kept, and explains what is wrong. It knows the plan and the bytes, and nothing of the back end.

mod copies;
mod evidence;
mod experts;
mod sums;
#[cfg(test)]
mod tests;

pub use copies::Copies;

use crate::burst::Round;
use crate::case::Op;
use crate::payload::{GUARD, GUARD_BYTES, Pattern};
use crate::pulse::Operation;
use evidence::{Diagnosis, Expectation, explain};
use hangdog_model::{Mismatch, MismatchKind};
use std::ops::Range;

#[derive(Clone, Copy)]
pub struct Checker {
    pub pattern: Pattern,
    pub rank: usize,
    pub ranks: usize,
}

/// Something wrong that has been seen. Explaining it can take seconds, so that waits until it is asked for.
pub struct Flaw<'a> {
    pub operation: Operation,
    diagnose: Box<dyn FnOnce() -> Diagnosis + 'a>,
}

impl<'a> Flaw<'a> {
    fn new(operation: Operation, diagnose: impl FnOnce() -> Diagnosis + 'a) -> Self {
        Self { operation, diagnose: Box::new(diagnose) }
    }

    /// Where the next round's input has replaced this one's, its bytes can have come in a second way.
    fn of_refilled_input(self, epoch: u64) -> Self {
        Self::new(self.operation, move || {
            let mut diagnosis = (self.diagnose)();
            if diagnosis.source_epoch == Some(epoch + 1) {
                diagnosis.text += " (they came early, or their input was read after its call had returned)";
            }
            diagnosis
        })
    }
}

impl Checker {
    pub fn check<'a>(self, round: &Round, arena: &'a [u8]) -> Option<Flaw<'a>> {
        if round.was_right {
            return None;
        }
        let (operation, output) = (Operation::first_of(round.call.op), &arena[round.kept.clone()]);
        let contents = || match round.routing {
            Some(routing) => {
                let (oracle, combined) =
                    (experts::Oracle { checker: self, routing, epoch: round.epoch }, &round.combined);
                oracle
                    .check_dispatch(output, round.rows, round.returns.masks_ids)
                    .or_else(|| check_guards(Operation::Combine, arena, combined))
                    .or_else(|| {
                        self.compare(Operation::Combine, round.epoch, oracle.combined(), &arena[combined.clone()])
                    })
                    .or_else(|| {
                        let sums = &arena[round.summed_weights.clone()];
                        round.returns.sums_weights.then(|| oracle.check_summed_weights(sums))?
                    })
            }
            None if round.call.op.is_reduction() => {
                self.compare(operation, round.epoch, sums::Total::of(self, round), output)
            }
            None => self.compare(
                operation,
                round.epoch,
                Copies::of(self, round.epoch, round.call.op, round.call.input.len()),
                output,
            ),
        };
        let flaw = check_guards(operation, arena, &round.kept).or_else(contents)?;
        Some(if round.refills { flaw.of_refilled_input(round.epoch) } else { flaw })
    }

    /// What the rank before this one has sent, in a place that has no guards.
    pub fn check_received(self, epoch: u64, output: &[u8]) -> Option<Flaw<'_>> {
        self.compare(
            Operation::SendRecv,
            epoch,
            Copies::of(self, epoch, Op::SendRecv { shift: 1 }, output.len()),
            output,
        )
    }

    fn compare<'a>(
        self,
        operation: Operation,
        epoch: u64,
        expectation: impl Expectation + 'a,
        output: &'a [u8],
    ) -> Option<Flaw<'a>> {
        let at = expectation.first_wrong(output, 0)?;
        Some(Flaw::new(operation, move || explain(self, epoch, &expectation, output, at)))
    }

    pub fn explain(self, flaw: Flaw, epoch: u64, case: String) -> Mismatch {
        let diagnosis = (flaw.diagnose)();
        let hex = |bytes: &[u8]| bytes.iter().take(16).map(|byte| format!("{byte:02x}")).collect();
        Mismatch {
            kind: diagnosis.kind,
            epoch,
            rank: self.rank as u32,
            source_rank: diagnosis.source_rank.map(|rank| rank as u32),
            offset: diagnosis.offset,
            source_epoch: diagnosis.source_epoch,
            operation: flaw.operation.to_string(),
            case,
            explanation: diagnosis.text,
            found: hex(&diagnosis.found),
            expected: hex(&diagnosis.expected),
        }
    }
}

fn check_guards<'a>(operation: Operation, arena: &[u8], output: &Range<usize>) -> Option<Flaw<'a>> {
    [(output.end, "after its end"), (output.start - GUARD_BYTES, "before its start")].into_iter().find_map(
        |(start, side)| {
            let guard = &arena[start..start + GUARD_BYTES];
            if guard == [GUARD; GUARD_BYTES] {
                return None;
            }
            let (first, last) =
                (guard.iter().position(|&byte| byte != GUARD)?, guard.iter().rposition(|&byte| byte != GUARD)?);
            let at_least = if last - first + 1 == GUARD_BYTES { "at least " } else { "" };
            let diagnosis = Diagnosis {
                offset: (start + first) as i64 - output.start as i64,
                found: guard[first..=last].to_vec(),
                ..Diagnosis::new(
                    MismatchKind::Overrun,
                    format!("had {at_least}{} bytes written {side}", last - first + 1),
                )
            };
            Some(Flaw::new(operation, || diagnosis))
        },
    )
}
