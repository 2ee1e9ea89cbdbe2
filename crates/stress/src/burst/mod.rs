//! A burst: operations back to back, with no barrier and no checking between them, and every result kept.

pub mod check;
mod jitter;
mod keep;
mod layout;
#[cfg(test)]
mod tests;

pub use jitter::{Action, Injection, Point};
pub use layout::{Planner, Request, round_bytes};

use crate::burst::check::{Checker, Copies};
use crate::call::Call;
use crate::call::Calls;
use crate::case::Op;
use crate::error::Result;
use crate::payload::{Expert, GUARD, GUARD_BYTES, POISON, Pattern, Routing, SPENT, Sums, Term, write_records};
use crate::pulse::{Operation, Phase, Pulse};
use crate::sys::stall::StallTimer;
use crate::sys::uncached::{WORTHWHILE_BYTES, fill_uncached, generate_uncached};
use crate::world::Exchange;
use jitter::Delay;
use serde::{Deserialize, Serialize};
use std::collections::VecDeque;
use std::ops::Range;
use std::time::{Duration, Instant};

/// More than most processors have for one core.
const CACHE_BYTES: usize = 32 << 20;
const OVERWRITTEN_AT_ONCE_BYTES: usize = 16 << 10;

/// What holds for every burst of a run.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Settings {
    pub seed: u64,
    pub ranks: usize,
    pub jitter: bool,
    /// The usual method, for comparison: a barrier, one call, a barrier, and then the check.
    pub synchronised: bool,
    pub injection: Option<Injection>,
}

#[derive(Clone, Debug)]
pub struct Round {
    pub epoch: u64,
    /// Its index in the plan.
    pub case: usize,
    pub call: Call,
    /// Where the output is to be found after the burst. It may be the call's output itself.
    pub kept: Range<usize>,
    /// Where the result of the combine is, if there is one.
    pub combined: Range<usize>,
    /// Where the combine's sums of weights are, if the library makes any.
    pub summed_weights: Range<usize>,
    pub routing: Option<Routing>,
    /// Set by the back end.
    pub returns: Returns,
    /// On its call's return, its input is overwritten with the next round's, which lies in the same place.
    pub refills: bool,
    /// This rank's own.
    pub delay: Option<Delay>,
    pub action: Option<Action>,
    /// No rank's delay touches its time.
    pub undisturbed: bool,
    /// Set by the back end: the time inside its calls.
    pub elapsed: Duration,
    /// Set by the back end: how many rows its dispatch returned.
    pub rows: usize,
    /// Its output was read as the very bytes that it should be, so `kept` was not written.
    pub was_right: bool,
}

/// How a library's dispatch and combine differ from the plainest form of their contract.
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub struct Returns {
    /// Other ranks' experts arrive as id -1 with weight 0.
    pub masks_ids: bool,
    /// Combine also sums the weights that each rank has applied.
    pub sums_weights: bool,
}

fn with_guards(buffer: &Range<usize>) -> Range<usize> {
    buffer.start - GUARD_BYTES..buffer.end + GUARD_BYTES
}

/// `is_far_off` if so much is to be written before its call that it will have left the cache by then.
fn poison(arena: &mut [u8], output: &Range<usize>, is_far_off: bool) {
    arena[output.start - GUARD_BYTES..output.start].fill(GUARD);
    if is_far_off && output.len() >= WORTHWHILE_BYTES {
        fill_uncached(&mut arena[output.clone()], POISON)
    } else {
        arena[output.clone()].fill(POISON)
    }
    arena[output.end..output.end + GUARD_BYTES].fill(GUARD);
}

/// From the end, to meet a reader that is still on its way there. `write` is given each part and its offset.
fn overwrite(input: &mut [u8], write: impl Fn(usize, &mut [u8])) {
    for (index, part) in input.chunks_mut(OVERWRITTEN_AT_ONCE_BYTES).enumerate().rev() {
        write(index * OVERWRITTEN_AT_ONCE_BYTES, part);
    }
}

/// A large input has just been read by other cores. Unless they share this one's cache, writing past it is far
/// quicker than taking the lines back from them.
fn spend(input: &mut [u8]) {
    let is_large = input.len() >= WORTHWHILE_BYTES;
    overwrite(input, |_, part| if is_large { fill_uncached(part, SPENT) } else { part.fill(SPENT) });
}

pub struct Burst<'a> {
    pub rounds: &'a mut [Round],
    pub arena: &'a mut [u8],
    /// Each round has buffers of its own, to be filled before the first call.
    pub prefilled: bool,
    pub settings: &'a Settings,
    pub rank: usize,
    pub pulse: &'a Pulse,
    pub timer: &'a StallTimer,
    pub exchange: Exchange<'a>,
    /// Time that jitter took outside the calls.
    pub paused: Duration,
}

impl Burst<'_> {
    /// Fills a round's input and poisons its outputs.
    pub fn prepare(&mut self, index: usize) {
        self.fill_input(index);
        self.poison_output(index);
    }

    fn poison_output(&mut self, index: usize) {
        let output = &self.rounds[index].call.output;
        poison(self.arena, output, self.prefilled && output.len() * self.rounds.len() > CACHE_BYTES);
    }

    pub fn fill_input(&mut self, index: usize) {
        let Round { epoch, call, routing, combined, .. } = &self.rounds[index];
        let (pattern, input) = (Pattern::new(self.settings.seed), &mut self.arena[call.input.clone()]);
        match (call.op, routing) {
            (_, Some(routing)) => {
                write_records(&routing.moe, pattern.stream(*epoch, self.rank), &routing.routes(self.rank), input);
                poison(self.arena, combined, false);
            }
            (op, _) if op.is_reduction() => {
                let own = std::iter::once(Term { epoch: *epoch, rank: self.rank });
                Sums::new(pattern, call.dtype, self.settings.ranks).fill(own, 0, input);
            }
            (Op::Broadcast { root }, _) if root != self.rank => {}
            _ => pattern.stream(*epoch, self.rank).fill(0, input),
        }
        self.pulse.tick();
    }

    /// Runs every round on `library`.
    pub(crate) fn drive(&mut self, library: &mut impl Calls) -> Result<()> {
        if self.prefilled {
            (0..self.rounds.len()).for_each(|index| self.prepare(index));
        }
        let (mut in_flight, mut poisoned) = (VecDeque::new(), None);
        for index in 0..self.rounds.len() {
            if !self.prefilled && (index == 0 || !self.rounds[index - 1].refills) {
                self.fill_input(index);
            }
            if !self.prefilled && poisoned.take().as_ref() != Some(&self.rounds[index].call.output) {
                self.poison_output(index);
            }
            let Round { epoch, call, kept, combined, routing, .. } = self.rounds[index].clone();
            let Some(Routing { moe, .. }) = &routing else {
                self.step(index, Operation::first_of(call.op), library, |library, arena| library.call(&call, arena))?;
                if kept != call.output && (call.op.is_reduction() || kept.len() < keep::SIFTED_FROM_BYTES) {
                    keep::copy(self.arena, &call.output, &kept);
                } else if kept != call.output {
                    let expected = Copies::of(self.checker(), epoch, call.op, call.input.len());
                    self.rounds[index].was_right = keep::sift(self.arena, &call.output, &kept, &expected);
                    poisoned = self.rounds[index].was_right.then_some(call.output);
                }
                if self.overlaps(library) {
                    in_flight.push_back(index);
                    self.complete(&mut in_flight, library.in_flight() - 1, library)?;
                }
                continue;
            };
            self.step(index, Operation::Dispatch, library, |library, arena| library.dispatch(moe, &call, arena))?;
            self.rounds[index].rows = library.copy_dispatched(moe, &mut self.arena[kept.clone()]);
            let rank = self.rank;
            self.step(index, Operation::Combine, library, |library, arena| {
                library.combine(Expert { moe, rank, records: &arena[kept] })
            })?;
            library.copy_combined(&mut self.arena[combined]);
        }
        self.complete(&mut in_flight, 0, library)?;
        self.pulse.set_phase(Phase::Calling);
        library.finish(self.arena)
    }

    pub fn checker(&self) -> Checker {
        Checker { pattern: Pattern::new(self.settings.seed), rank: self.rank, ranks: self.settings.ranks }
    }

    fn overlaps(&self, library: &impl Calls) -> bool {
        library.in_flight() > 0 && !self.settings.synchronised
    }

    /// Waits for the oldest of the rounds `in_flight` until only `left` of them are.
    fn complete(&mut self, in_flight: &mut VecDeque<usize>, left: usize, library: &mut impl Calls) -> Result<()> {
        for index in in_flight.drain(..in_flight.len().saturating_sub(left)) {
            let round = &mut self.rounds[index];
            self.pulse.enter(round.epoch, Operation::first_of(round.call.op), Phase::Calling);
            round.elapsed += timed(|| library.complete_oldest(self.arena))?;
            self.pulse.set_phase(Phase::Working);
            spend(&mut self.arena[round.call.input.clone()]);
        }
        Ok(())
    }

    /// One call, with all that comes before it and between its return and the copy of its result.
    fn step<L: Calls>(
        &mut self,
        index: usize,
        operation: Operation,
        library: &mut L,
        call: impl FnOnce(&mut L, &mut [u8]) -> Result<()>,
    ) -> Result<()> {
        let (overlaps, round) = (self.overlaps(library), &mut self.rounds[index]);
        let is_combine = operation == Operation::Combine;
        let delay = round.delay.filter(|delay| round.routing.is_none() || delay.at_combine == is_combine);
        let barrier = || (self.exchange)(String::new()).map(drop);
        self.pulse.enter(round.epoch, operation, Phase::Working);
        round.action.take().map_or(Ok(()), |action| action.perform(|length| library.idle(length)))?;
        if self.settings.synchronised {
            self.paused += timed(barrier)?;
        }
        self.paused += pause(delay, Point::BeforeCall, library)?;

        self.pulse.set_phase(Phase::Calling);
        round.elapsed += match delay {
            Some(Delay { point: Point::Inside(after), length, .. }) => {
                self.timer.during(after, length, || timed(|| call(library, self.arena)))
            }
            _ => timed(|| call(library, self.arena)),
        }?;
        if self.settings.synchronised {
            library.complete_oldest(self.arena)?;
            library.finish(self.arena)?;
            self.paused += timed(barrier)?;
        }
        self.pulse.set_phase(Phase::Working);

        let input = &mut self.arena[round.call.input.clone()];
        if round.refills {
            let next = Pattern::new(self.settings.seed).stream(round.epoch + 1, self.rank);
            overwrite(input, |offset, part| generate_uncached(part, |at, bytes| next.fill(offset + at, bytes)));
        } else if operation == Operation::Dispatch || !(is_combine || overlaps) {
            spend(input);
        }
        self.paused += pause(delay, Point::BeforeCopy, library)?;
        Ok(())
    }
}

fn timed(work: impl FnOnce() -> Result<()>) -> Result<Duration> {
    let start = Instant::now();
    work().map(|()| start.elapsed())
}

fn pause(delay: Option<Delay>, point: Point, library: &mut impl Calls) -> Result<Duration> {
    delay.filter(|delay| delay.point == point).map_or(Ok(Duration::ZERO), |delay| timed(|| library.idle(delay.length)))
}
