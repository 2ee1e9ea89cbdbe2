//! A real MPI library as the thing under test.

pub mod discover;
mod experts;
mod session;

use super::ledger::Ledger;
use super::{Backend, Call, Calls, Exchange, Nudge, World};
use crate::burst::Burst;
use crate::case::{Case, Moe, Op};
use crate::error::Result;
use crate::payload::Expert;
use crate::pulse::Pulse;
use session::{Pending, Session};
use std::collections::VecDeque;
use std::path::PathBuf;

/// Counts are C ints.
const MAX_COUNT: usize = i32::MAX as usize;

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct MpiOptions {
    pub library: Option<PathBuf>,
    /// How many nonblocking operations to keep going at once. Without it, the blocking ones are called.
    pub in_flight: Option<usize>,
}

struct Started {
    call: Call,
    pending: Pending,
    /// MPI gathers whole shards; along an inner dimension they come here first.
    shards: Vec<u8>,
}

pub struct Mpi {
    session: Session,
    in_flight: usize,
    started: VecDeque<Started>,
    ledger: Ledger,
    arrivals: Vec<usize>,
    outgoing: Vec<u8>,
    incoming: Vec<u8>,
}

/// The most memory that this back end's own buffers take.
pub fn footprint(options: &MpiOptions, ranks: usize, cases: &[Case]) -> usize {
    let of_experts = super::largest(cases, |moe| {
        let row_bytes = moe.record_bytes().max(moe.combine_row_bytes());
        2 * ranks * moe.rows_per_pair() * row_bytes + moe.max_tokens * moe.combine_row_bytes()
    });
    let shards = |case: &Case| if is_interleaved(case.op) { case.op.output_bytes(case.bytes, ranks) } else { 0 };
    of_experts + options.in_flight.unwrap_or(1) * cases.iter().map(shards).max().unwrap_or(0)
}

fn is_interleaved(op: Op) -> bool {
    matches!(op, Op::AllGather { runs: 2.., .. })
}

impl Mpi {
    pub fn connect(world: &World, options: &MpiOptions) -> Result<Self> {
        let session =
            Session::start(discover::library(options.library.as_deref())?, world, options.in_flight.is_some())?;
        let (started, ledger, arrivals, outgoing, incoming) = Default::default();
        Ok(Self { session, in_flight: options.in_flight.unwrap_or(0), started, ledger, arrivals, outgoing, incoming })
    }

    fn obstacle(&mut self, case: &Case) -> Option<String> {
        let largest_count = match case.op {
            Op::DispatchCombine(moe) => {
                moe.ranks * moe.rows_per_pair() * moe.record_bytes().max(moe.combine_row_bytes())
            }
            _ => case.bytes / session::element_type(case.dtype).1,
        };
        if case.op.is_reduction() && !session::can_sum(case.dtype) {
            Some(format!("MPI has no portable sum of {}", case.dtype))
        } else if largest_count > MAX_COUNT {
            Some("it needs a count that does not fit MPI's int".to_owned())
        } else {
            self.session.missing_function(case.op).map(|function| format!("the library has no {function}"))
        }
    }
}

impl Backend for Mpi {
    fn library(&self) -> String {
        self.session.version.clone()
    }

    fn lacks(&mut self, cases: &[Case]) -> Vec<Option<String>> {
        cases.iter().map(|case| self.obstacle(case)).collect()
    }

    fn nudge(&mut self) -> Option<Nudge> {
        Some(self.session.nudge())
    }

    fn needs_prefilled(&self) -> bool {
        self.in_flight > 0
    }

    fn run(&mut self, burst: &mut Burst) -> Result<()> {
        burst.drive(self)
    }

    fn close(&mut self, _pulse: &Pulse, _exchange: Exchange) -> Result<()> {
        self.session.finalize()
    }
}

impl Calls for Mpi {
    fn in_flight(&self) -> usize {
        self.in_flight
    }

    fn call(&mut self, call: &Call, arena: &mut [u8]) -> Result<()> {
        let mut shards = if is_interleaved(call.op) { arena[call.output.clone()].to_vec() } else { Vec::new() };
        let [input, output] =
            arena.get_disjoint_mut([call.input.clone(), call.output.clone()]).expect("buffers are apart");
        let output = if shards.is_empty() { output } else { &mut shards };
        let pending = self.session.start_collective(call.op, call.dtype, input, output)?;
        self.started.push_back(Started { call: call.clone(), pending, shards });
        if self.in_flight == 0 { self.complete_oldest(arena) } else { Ok(()) }
    }

    fn complete_oldest(&mut self, arena: &mut [u8]) -> Result<()> {
        let Some(Started { call, pending, shards }) = self.started.pop_front() else { return Ok(()) };
        self.session.wait(pending)?;
        if let Op::AllGather { runs: runs @ 2.., group } = call.op {
            let run = call.input.len() / runs;
            for (index, target) in arena[call.output].chunks_mut(run).enumerate() {
                target.copy_from_slice(&shards[(index % group * runs + index / group) * run..][..run]);
            }
        }
        Ok(())
    }

    fn dispatch(&mut self, moe: &Moe, call: &Call, arena: &mut [u8]) -> Result<()> {
        self.dispatch_rows(moe, &arena[call.input.clone()])
    }

    fn copy_dispatched(&mut self, _moe: &Moe, target: &mut [u8]) -> usize {
        let length = target.len().min(self.incoming.len());
        target[..length].copy_from_slice(&self.incoming[..length]);
        self.arrivals.iter().sum()
    }

    fn combine(&mut self, expert: Expert) -> Result<()> {
        self.combine_rows(expert)
    }

    fn copy_combined(&mut self, target: &mut [u8]) {
        target.copy_from_slice(&self.ledger.result);
    }
}
