//! One end's traffic. A group's rows are filled before it and checked after it, with the ends meeting in between,
//! so that neither end's own work gets into the times.

use super::outcome::EndTotals;
use super::schedule::{Group, Schedule};
use crate::arena::private_memory;
use crate::burst::Injection;
use crate::burst::check::Checker;
use crate::error::{Doing, Result};
use crate::payload::POISON;
use crate::pulse::{Operation, Phase, Pulse};
use crate::transport::{Flag, Transport};
use hangdog_model::Mismatch;
use std::sync::{Arc, Mutex, PoisonError};
use std::time::{Duration, Instant};

/// Each piece raises the flag, which shows progress where the kernel cannot.
const PIECE_BYTES: usize = 256 << 10;
/// How many bytes the peer has sent.
const SENT: Flag = Flag::Written;
/// How many barriers it has come to.
const BARRIERS: Flag = Flag::Consumed;
/// Rank 0 sets this to the phase that is the last.
const LAST_PHASE: Flag = Flag::Announced;

pub struct Exchanges {
    pub schedule: Schedule,
    pub checker: Checker,
    pub skew: Duration,
    pub soak: Duration,
    /// This end's own.
    pub injection: Option<Injection>,
    /// The exchanges that either end delays.
    pub delayed: [Option<u64>; 2],
    pub pulse: Arc<Pulse>,
    /// One for each of the schedule's cases.
    pub accounts: Arc<Mutex<Vec<EndTotals>>>,
}

struct Wire<'a, T> {
    transport: &'a mut T,
    peer: usize,
    pulse: &'a Pulse,
    sent: u64,
    barriers: u64,
}

impl<T: Transport> Wire<'_, T> {
    fn barrier(&mut self) -> Result<()> {
        self.barriers += 1;
        self.pulse.set_phase(Phase::Calling);
        self.transport.signal(self.peer, BARRIERS, self.barriers)?;
        self.transport.wait(|transport| transport.flag(self.peer, BARRIERS) >= self.barriers)?;
        self.pulse.set_phase(Phase::Working);
        Ok(())
    }

    /// How long the whole exchange took, and how long the peer's rows took to arrive.
    fn exchange(&mut self, offset: usize, rows: &[u8]) -> Result<(Duration, Duration)> {
        let (start, peer, goal, mut arrival) = (Instant::now(), self.peer, self.sent + rows.len() as u64, None);
        for (piece, at) in rows.chunks(PIECE_BYTES).zip((offset..).step_by(PIECE_BYTES)) {
            if at > offset && arrival.is_none() {
                self.transport.idle(Duration::ZERO)?;
                arrival = (self.transport.flag(peer, SENT) >= goal).then(|| start.elapsed());
            }
            self.sent += piece.len() as u64;
            self.transport.put(peer, at, piece, Some((SENT, self.sent)))?;
            self.pulse.tick();
        }
        while let Some(seen) = Some(self.transport.flag(peer, SENT)).filter(|&seen| seen < goal) {
            self.transport.wait(|transport| transport.flag(peer, SENT) != seen)?;
            self.pulse.tick();
        }
        let whole = start.elapsed();
        Ok((whole, arrival.unwrap_or(whole)))
    }
}

impl Exchanges {
    /// Ends at the first group with wrong data.
    pub fn run(&self, transport: &mut impl Transport) -> Result<Option<Mismatch>> {
        let rank = self.checker.rank;
        let mut source = private_memory(self.schedule.window_bytes()).doing("allocate the rows")?;
        // This also has every page in place before anything is timed.
        source.fill(POISON);
        transport.put(rank, 0, &source, None)?;
        transport.pin(&source)?;
        let mut wire = Wire { transport, peer: 1 - rank, pulse: &self.pulse, sent: 0, barriers: 0 };
        let (start, cases, mut epoch) = (Instant::now(), self.schedule.cases(), 1);
        for phase in 1.. {
            let mut late_rank = Some((phase as usize - 1) % 2).filter(|_| !self.skew.is_zero());
            for (group, count) in self.schedule.groups(phase) {
                let case = cases.partition_point(|&case| case < (group.kind, group.rows));
                for _ in 0..count {
                    let (account, mismatch) = self.run_group(&mut wire, &mut source, group, epoch, late_rank.take())?;
                    self.accounts.lock().unwrap_or_else(PoisonError::into_inner)[case].merge(&account);
                    if mismatch.is_some() {
                        return Ok(mismatch);
                    }
                    epoch += group.slots;
                }
            }
            if rank == 0 && phase >= self.schedule.phases() && start.elapsed() >= self.soak {
                (0..2).try_for_each(|rank| wire.transport.signal(rank, LAST_PHASE, phase))?;
            }
            wire.barrier()?;
            if wire.transport.flag(0, LAST_PHASE) == phase {
                break;
            }
        }
        Ok(None)
    }

    fn run_group(
        &self,
        wire: &mut Wire<impl Transport>,
        source: &mut [u8],
        group: Group,
        first_epoch: u64,
        late_rank: Option<usize>,
    ) -> Result<(EndTotals, Option<Mismatch>)> {
        let (start, checker, bytes) = (Instant::now(), self.checker, self.schedule.bytes(group.rows));
        let slots = (first_epoch..first_epoch + group.slots).zip((0..).step_by(bytes));
        self.pulse.enter(first_epoch, Operation::SendRecv, Phase::Working);
        for (epoch, at) in slots.clone() {
            checker.pattern.stream(epoch, checker.rank).fill(0, &mut source[at..at + bytes]);
        }
        // The end that comes to the first barrier early may fall asleep there.
        wire.barrier()?;
        wire.barrier()?;
        if late_rank == Some(checker.rank) {
            std::thread::sleep(self.skew);
        }
        let mut times = Vec::with_capacity(group.slots as usize);
        for (epoch, at) in slots.clone() {
            if let Some(injection) = self.injection.filter(|injection| injection.epoch == epoch) {
                self.pulse.enter(epoch, Operation::SendRecv, Phase::Working);
                injection.action.perform(|length| wire.transport.idle(length))?;
            }
            self.pulse.enter(epoch, Operation::SendRecv, Phase::Calling);
            let time = wire.exchange(at, &source[at..at + bytes])?;
            if !(late_rank.is_some() && epoch == first_epoch || self.delayed.contains(&Some(epoch))) {
                times.push(time);
            }
        }
        // Until the peer has every row, the transport may still be reading them.
        wire.barrier()?;

        let (mut account, mut mismatch) = (EndTotals::default(), None);
        times.into_iter().for_each(|(whole, arrival)| account.add_time(whole, arrival));
        for (epoch, at) in slots {
            wire.transport.read(at, bytes, |rows| match checker.check_received(epoch, rows) {
                None => account.verified += 1,
                Some(flaw) => {
                    account.wrong += 1;
                    mismatch.get_or_insert_with(|| Mismatch {
                        operation: group.kind.to_string(),
                        ..checker.explain(flaw, epoch, format!("{} of {bytes} bytes", group.kind))
                    });
                }
            });
        }
        account.spent = start.elapsed();
        Ok((account, mismatch))
    }
}
