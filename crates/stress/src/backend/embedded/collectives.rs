//! The plain collectives, each as one or two exchanges between all pairs of ranks.

use super::rings::Traffic;
use super::{Embedded, Plant};
use crate::call::Call;
use crate::case::Op;
use crate::element::{add_weighted, element_size};
use crate::error::Result;
use crate::transport::Transport;
use hangdog_model::Dtype;
use std::ops::Range;

/// Up to this many bytes received, an all-reduce is one exchange of whole inputs.
const ONE_SHOT_BYTES: usize = 64 << 10;
const VECTOR_BYTES: usize = 16;

/// What becomes of the bytes that arrive.
#[derive(Clone, Copy)]
enum Landing {
    Copy,
    /// In runs of this length, this far apart.
    Interleave {
        run: usize,
        stride: usize,
    },
    Add(Dtype),
}

/// An exchange between ranges of the arena. An empty range is no message.
struct Moves<'a, From, To> {
    arena: &'a mut [u8],
    from: From,
    to: To,
    landing: Landing,
    plant: Option<Plant>,
    last_rank: usize,
}

impl Landing {
    fn land(self, arena: &mut [u8], start: usize, mut at: usize, mut bytes: &[u8]) {
        match self {
            Self::Copy => arena[start + at..][..bytes.len()].copy_from_slice(bytes),
            Self::Add(dtype) => add_weighted(dtype, &mut arena[start + at..][..bytes.len()], bytes, 1.0),
            Self::Interleave { run, stride } => {
                while !bytes.is_empty() {
                    let part;
                    (part, bytes) = bytes.split_at(bytes.len().min(run - at % run));
                    arena[start + at / run * stride + at % run..][..part.len()].copy_from_slice(part);
                    at += part.len();
                }
            }
        }
    }
}

impl<From: Fn(usize) -> Range<usize>, To: Fn(usize) -> Range<usize>> Traffic for Moves<'_, From, To> {
    fn outgoing_bytes(&self, peer: usize) -> usize {
        (self.from)(peer).len()
    }

    fn incoming_bytes(&self, peer: usize) -> usize {
        (self.to)(peer).len()
    }

    fn outgoing(&mut self, peer: usize, part: Range<usize>) -> &[u8] {
        &self.arena[(self.from)(peer)][part]
    }

    fn incoming(&mut self, peer: usize, at: usize, bytes: &[u8]) {
        let (to, landing) = ((self.to)(peer), self.landing);
        let mut land = |at, bytes: &[u8]| landing.land(self.arena, to.start, at, bytes);
        match self.plant {
            Some(Plant::SkippedRank) if peer == self.last_rank => {}
            Some(Plant::ShortTail) => land(at, &bytes[..bytes.len() - bytes.len() % VECTOR_BYTES]),
            Some(Plant::SwappedHalves) => {
                let at = (at + to.len() / 2) % to.len();
                let (first, wrapped) = bytes.split_at(bytes.len().min(to.len() - at));
                land(at, first);
                land(0, wrapped);
            }
            _ => land(at, bytes),
        }
    }
}

/// The `index`th of `count` nearly equal parts, in whole `unit`s.
fn part(whole: &Range<usize>, index: usize, count: usize, unit: usize) -> Range<usize> {
    let edge = |index| whole.start + whole.len() / unit * index / count * unit;
    edge(index)..edge(index + 1)
}

fn only_if(condition: bool, range: Range<usize>) -> Range<usize> {
    if condition { range } else { 0..0 }
}

impl<T: Transport> Embedded<T> {
    fn exchange(
        &mut self,
        (call, arena): (&Call, &mut [u8]),
        from: impl Fn(usize) -> Range<usize>,
        to: impl Fn(usize) -> Range<usize>,
        landing: Landing,
    ) -> Result<()> {
        let plant = self.plant_in(call.op.workload());
        let in_landing = plant.filter(|&plant| plant != Plant::SkippedRank || matches!(landing, Landing::Add(_)));
        let last_rank = self.rings.window.ranks - 1;
        self.rings.exchange(&mut Moves { arena, from, to, landing, plant: in_landing, last_rank }, plant)
    }

    pub(super) fn collective(&mut self, call: &Call, arena: &mut [u8]) -> Result<()> {
        let (rank, ranks) = (self.rings.rank, self.rings.window.ranks);
        let (input, output, add) = (&call.input, &call.output, Landing::Add(call.dtype));
        let block = |whole, index| part(whole, index, ranks, element_size(call.dtype));
        let plant = self.plant_in(call.op.workload());
        match call.op {
            Op::AllGather { runs, group } => {
                let (run, member) = (input.len() / runs, |peer: usize| peer / group == rank / group);
                let first_run = |peer: usize| output.start + peer % group * run;
                for index in 0..runs {
                    arena.copy_within(part(input, index, runs, run), first_run(rank) + index * run * group);
                }
                let to = |peer| only_if(member(peer), first_run(peer)..first_run(peer) + input.len());
                let landing = Landing::Interleave { run, stride: run * group };
                self.exchange((call, arena), |peer| only_if(member(peer), input.clone()), to, landing)?;
            }
            Op::AllReduce if input.len() * ranks <= ONE_SHOT_BYTES => {
                arena.copy_within(input.clone(), output.start);
                self.exchange((call, arena), |_| input.clone(), |_| output.clone(), add)?;
            }
            Op::AllReduce => {
                let own = block(output, rank);
                arena.copy_within(block(input, rank), own.start);
                self.exchange((call, arena), |peer| block(input, peer), |_| own.clone(), add)?;
                self.exchange((call, arena), |_| own.clone(), |peer| block(output, peer), Landing::Copy)?;
            }
            Op::ReduceScatter => {
                arena.copy_within(block(input, rank), output.start);
                self.exchange((call, arena), |peer| block(input, peer), |_| output.clone(), add)?;
            }
            Op::AllToAll => {
                let from = |peer| block(input, (peer + usize::from(plant == Some(Plant::WrongPeer))) % ranks);
                arena.copy_within(from(rank), block(output, rank).start);
                self.exchange((call, arena), from, |peer| block(output, peer), Landing::Copy)?;
            }
            Op::Broadcast { root } if root == rank => {
                arena.copy_within(input.clone(), output.start);
                self.send_broadcast(call, arena)?;
            }
            Op::Broadcast { root } => {
                self.exchange((call, arena), |_| 0..0, |peer| only_if(peer == root, output.clone()), Landing::Copy)?;
            }
            Op::SendRecv { shift: 0 } => arena.copy_within(input.clone(), output.start),
            Op::SendRecv { shift } => {
                let from = |peer| only_if(peer == (rank + shift) % ranks, input.clone());
                let to = |peer| only_if((peer + shift) % ranks == rank, output.clone());
                self.exchange((call, arena), from, to, Landing::Copy)?;
            }
            Op::DispatchCombine(_) => unreachable!("dispatch and combine are calls of their own"),
        }
        match plant {
            Some(Plant::LongTail) => {
                arena[output.end..output.start + output.len().next_multiple_of(VECTOR_BYTES)].fill(0)
            }
            Some(Plant::BitFlip) if self.calls.is_multiple_of(50) && rank == ranks - 1 => {
                arena[output.start + self.calls as usize * 7919 % output.len()] ^= 0x10;
            }
            _ => {}
        }
        Ok(())
    }

    pub(super) fn send_broadcast(&mut self, call: &Call, arena: &mut [u8]) -> Result<()> {
        self.exchange((call, arena), |_| call.input.clone(), |_| 0..0, Landing::Copy)
    }
}
