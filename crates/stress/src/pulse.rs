//! Where a rank is. Its worker writes this at every step, and its reporter sends it on.

use crate::case::Op;
use hangdog_model::named_enum;
use serde::{Deserialize, Serialize};
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

named_enum! {
    /// In the order in which they can follow each other within an epoch.
    Operation as "operation" {
        SetUp = "set-up",
        AllGather = "all-gather",
        AllReduce = "all-reduce",
        ReduceScatter = "reduce-scatter",
        AllToAll = "all-to-all",
        Broadcast = "broadcast",
        SendRecv = "send-recv",
        Dispatch = "dispatch",
        Combine = "combine",
        ShutDown = "shut-down",
    }
}

impl Operation {
    pub fn is_outside_bursts(self) -> bool {
        matches!(self, Self::SetUp | Self::ShutDown)
    }

    pub fn first_of(op: Op) -> Self {
        match op {
            Op::AllGather { .. } => Self::AllGather,
            Op::AllReduce => Self::AllReduce,
            Op::ReduceScatter => Self::ReduceScatter,
            Op::AllToAll => Self::AllToAll,
            Op::Broadcast { .. } => Self::Broadcast,
            Op::SendRecv { .. } => Self::SendRecv,
            Op::DispatchCombine(_) => Self::Dispatch,
        }
    }
}

named_enum! {
    Phase as "phase" {
        /// In the back end's code.
        Calling = "calling",
        /// In our own: filling, copying, checking, or a delay that we chose.
        Working = "working",
        /// Waiting for the coordinator.
        Idle = "idle",
        /// The child that runs the library has been stopped.
        Stopped = "stopped",
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Position {
    pub epoch: u64,
    pub operation: Operation,
    pub phase: Phase,
    /// A bit for each rank that it waits for. Only the embedded back end can tell.
    pub awaited: u64,
    /// Grows as data moves inside one call.
    pub ticks: u64,
}

impl Position {
    /// For a peer or for the coordinator, in code of our own that sleeps meanwhile.
    pub fn is_waiting(&self) -> bool {
        self.awaited != 0 || self.phase == Phase::Idle
    }
}

/// Has one writer.
#[derive(Debug, Default)]
pub struct Pulse {
    /// Epoch, operation and phase in one word, so that they are read together.
    place: AtomicU64,
    awaited: AtomicU64,
    ticks: AtomicU64,
}

impl Pulse {
    pub fn enter(&self, epoch: u64, operation: Operation, phase: Phase) {
        self.place.store(epoch << 16 | (operation as u64) << 8 | phase as u64, Relaxed);
    }

    pub fn set_phase(&self, phase: Phase) {
        self.place.store(self.place.load(Relaxed) & !0xff | phase as u64, Relaxed);
    }

    pub fn tick(&self) {
        self.ticks.store(self.ticks.load(Relaxed) + 1, Relaxed);
    }

    pub fn awaiting<R>(&self, ranks: impl IntoIterator<Item = usize>, wait: impl FnOnce() -> R) -> R {
        self.awaited.store(ranks.into_iter().fold(0, |bits, rank| bits | 1 << rank), Relaxed);
        let result = wait();
        self.awaited.store(0, Relaxed);
        result
    }

    pub fn position(&self) -> Position {
        let place = self.place.load(Relaxed);
        Position {
            epoch: place >> 16,
            operation: Operation::ALL[(place >> 8) as u8 as usize],
            phase: Phase::ALL[place as u8 as usize],
            awaited: self.awaited.load(Relaxed),
            ticks: self.ticks.load(Relaxed),
        }
    }
}
