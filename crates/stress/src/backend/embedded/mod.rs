//! The reference back end: every workload, written once above any transport.

mod collectives;
mod experts;
#[cfg(test)]
mod model_check;
mod plant;
mod rings;

pub use plant::Plant;

use super::ledger::Ledger;
use super::{Call, Calls, World, largest};
use crate::case::{Case, Moe, Op};
use crate::error::Result;
use crate::payload::Expert;
use crate::transport::Transport;
use hangdog_model::Workload;
use rings::{ALIGN, Rings, Window};
use std::time::Duration;

pub struct Embedded<T> {
    rings: Rings<T>,
    plant: Option<Plant>,
    calls: u64,
    /// A broadcast that the early-completion fault has yet to send.
    queued: Option<Call>,
    /// Counts dispatches.
    generation: u64,
    ledger: Ledger,
    /// How many rows each rank dispatched here.
    arrivals: Vec<usize>,
    /// Where in the window the shared-buffer fault has put combine's result.
    shared_result: Option<usize>,
    scratch: Vec<u8>,
}

fn result_bytes(cases: &[Case]) -> usize {
    largest(cases, |moe| moe.max_tokens * moe.combine_row_bytes())
}

fn window(ranks: usize, cases: &[Case]) -> Window {
    let ring_bytes = ((2 << 20) / ranks.next_power_of_two()).min(512 << 10);
    let inbox_bytes = largest(cases, |moe| moe.rows_per_pair() * moe.record_bytes());
    // Some faults stage messages in the inbox.
    Window { ranks, ring_bytes, inbox_bytes: inbox_bytes.next_multiple_of(ALIGN).max(ring_bytes) }
}

pub fn window_bytes(ranks: usize, cases: &[Case]) -> usize {
    window(ranks, cases).inbox(ranks) + result_bytes(cases)
}

/// The most memory that one rank's back end touches.
pub fn footprint(ranks: usize, cases: &[Case]) -> usize {
    let inboxes = ranks * largest(cases, |moe| moe.rows_per_pair() * moe.record_bytes());
    window(ranks, cases).ring(ranks) + inboxes + result_bytes(cases)
}

impl<T: Transport> Embedded<T> {
    pub fn connect(
        world: &mut World,
        plant: Option<Plant>,
        connect: impl FnOnce(&mut World, usize) -> Result<T>,
    ) -> Result<Self> {
        let window = window(world.ranks, world.cases);
        let transport = connect(world, window_bytes(world.ranks, world.cases))?;
        Ok(Self::new(Rings::new(transport, world.rank, window, world.pulse.clone()), plant))
    }

    fn new(rings: Rings<T>, plant: Option<Plant>) -> Self {
        let (ledger, arrivals, scratch) = Default::default();
        Self { rings, plant, calls: 0, queued: None, generation: 0, ledger, arrivals, shared_result: None, scratch }
    }

    pub fn hardware(&self) -> String {
        self.rings.transport.hardware()
    }

    /// The planted fault, if it lives in `workload`.
    fn plant_in(&self, workload: Workload) -> Option<Plant> {
        self.plant.filter(|plant| plant.workloads().contains(&workload))
    }
}

impl<T: Transport> Calls for Embedded<T> {
    fn call(&mut self, call: &Call, arena: &mut [u8]) -> Result<()> {
        self.finish(arena)?;
        self.calls += 1;
        if self.plant == Some(Plant::EarlyCompletion) && call.op == (Op::Broadcast { root: self.rings.rank }) {
            arena.copy_within(call.input.clone(), call.output.start);
            self.queued = Some(call.clone());
            return Ok(());
        }
        self.collective(call, arena)
    }

    fn dispatch(&mut self, moe: &Moe, call: &Call, arena: &mut [u8]) -> Result<()> {
        self.finish(arena)?;
        self.dispatch_rows(moe, &arena[call.input.clone()])
    }

    fn copy_dispatched(&mut self, moe: &Moe, mut target: &mut [u8]) -> usize {
        for (source, rows) in self.arrivals.iter().enumerate() {
            let part;
            (part, target) = target.split_at_mut((rows * moe.record_bytes()).min(target.len()));
            self.rings.transport.read(self.rings.window.inbox(source), part.len(), |rows| part.copy_from_slice(rows));
        }
        self.arrivals.iter().sum()
    }

    fn combine(&mut self, expert: Expert) -> Result<()> {
        self.combine_rows(expert)
    }

    fn copy_combined(&mut self, target: &mut [u8]) {
        match self.shared_result {
            Some(offset) => self.rings.transport.read(offset, target.len(), |result| target.copy_from_slice(result)),
            None => target.copy_from_slice(&self.ledger.result),
        }
    }

    fn idle(&mut self, length: Duration) -> Result<()> {
        self.rings.transport.idle(length)
    }

    fn finish(&mut self, arena: &mut [u8]) -> Result<()> {
        self.queued.take().map_or(Ok(()), |call| self.send_broadcast(&call, arena))
    }
}
