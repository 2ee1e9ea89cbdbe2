//! The MPI calls themselves, between `MPI_Init` and `MPI_Finalize`.
#![allow(unsafe_code)]

use crate::backend::Nudge;
use crate::case::Op;
use crate::element::element_size;
use crate::error::{Error, Result};
use crate::payload::POISON;
use crate::sys::mpi::{self, Constant, MpiLibrary};
use crate::world::World;
use hangdog_model::Dtype;
use std::collections::BTreeMap;
use std::ffi::c_int;

const TAG: usize = 0;
const UNUSED_TAG: usize = 1;

/// MPI's type and its size. What MPI has no type for moves as bytes.
pub fn element_type(dtype: Dtype) -> (Constant, usize) {
    let constant = match dtype {
        Dtype::F64 => mpi::DOUBLE,
        Dtype::F32 => mpi::FLOAT,
        Dtype::I64 => mpi::INT64,
        Dtype::I32 => mpi::INT32,
        Dtype::I8 => mpi::INT8,
        Dtype::U8 => mpi::UINT8,
        _ => return (mpi::BYTE, 1),
    };
    (constant, element_size(dtype))
}

pub fn can_sum(dtype: Dtype) -> bool {
    element_type(dtype).0 != mpi::BYTE
}

/// The blocking function and the nonblocking one.
fn functions(op: Op) -> [&'static str; 2] {
    match op {
        Op::AllGather { .. } => ["MPI_Allgather", "MPI_Iallgather"],
        Op::AllReduce => ["MPI_Allreduce", "MPI_Iallreduce"],
        Op::ReduceScatter => ["MPI_Reduce_scatter_block", "MPI_Ireduce_scatter_block"],
        Op::AllToAll => ["MPI_Alltoall", "MPI_Ialltoall"],
        Op::Broadcast { .. } => ["MPI_Bcast", "MPI_Ibcast"],
        Op::SendRecv { .. } => ["MPI_Sendrecv", "MPI_Isend"],
        Op::DispatchCombine(_) => ALL_TO_ALL_V,
    }
}

const ALL_TO_ALL_V: [&str; 2] = ["MPI_Alltoallv", "MPI_Ialltoallv"];

/// An operation's requests. Its buffers must be left alone until it has been given to [`Session::wait`].
#[must_use]
#[derive(Default)]
pub struct Pending([Option<usize>; 2]);

pub struct Session {
    mpi: MpiLibrary,
    pub version: String,
    rank: usize,
    ranks: usize,
    nonblocking: bool,
    /// By the number of ranks in each.
    communicators: BTreeMap<usize, usize>,
}

impl Session {
    pub fn start(mut mpi: MpiLibrary, world: &World, nonblocking: bool) -> Result<Self> {
        let (version, all, errors_return) =
            (mpi.version(), mpi.handle(mpi::COMM_WORLD), mpi.handle(mpi::ERRORS_RETURN));
        let (mut rank, mut ranks): (c_int, c_int) = (-1, -1);
        // SAFETY: each call has the standard's arguments, and only this thread ever calls MPI.
        unsafe {
            mpi.call("MPI_Init", &[0, 0])
                .and_then(|()| mpi.call("MPI_Comm_set_errhandler", &[all, errors_return]))
                .and_then(|()| mpi.call("MPI_Comm_rank", &[all, &raw mut rank as usize]))
                .and_then(|()| mpi.call("MPI_Comm_size", &[all, &raw mut ranks as usize]))
                .map_err(Error::Failed)?;
        }
        if (rank as usize, ranks as usize) != (world.rank, world.ranks) {
            return Err(Error::Usage(format!(
                "{version} does not match its launcher, which started {} ranks: it takes rank {} for rank {rank} of \
                 {ranks}; use that library's own mpirun, or give the launcher's library with --mpi-lib",
                world.ranks, world.rank
            )));
        }
        let mut communicators = BTreeMap::from([(world.ranks, all)]);
        for case in world.cases {
            if let Op::AllGather { group, .. } = case.op
                && !communicators.contains_key(&group)
            {
                let split = communicators.entry(group).or_default();
                // SAFETY: the standard's arguments; a handle is at most a word, and this one starts as zero.
                unsafe { mpi.call("MPI_Comm_split", &[all, world.rank / group, world.rank, &raw mut *split as usize]) }
                    .map_err(Error::Failed)?;
            }
        }
        Ok(Self { mpi, version, rank: world.rank, ranks: world.ranks, nonblocking, communicators })
    }

    pub fn missing_function(&mut self, op: Op) -> Option<&'static str> {
        Some(functions(op)[usize::from(self.nonblocking)]).filter(|function| !self.mpi.has(function))
    }

    /// Calls the blocking function, or the nonblocking one with a request added.
    ///
    /// # Safety
    /// As for [`MpiLibrary::call`], until the request has been waited for.
    unsafe fn begin(
        &mut self,
        [blocking, nonblocking]: [&'static str; 2],
        arguments: &[usize],
    ) -> Result<Option<usize>> {
        let mut request = 0usize;
        // SAFETY: passed on from the caller. A request is at most a word.
        let outcome = unsafe {
            match self.nonblocking {
                true => self.mpi.call(nonblocking, &[arguments, &[&raw mut request as usize]].concat()),
                false => self.mpi.call(blocking, arguments),
            }
        };
        outcome.map(|()| self.nonblocking.then_some(request)).map_err(Error::Failed)
    }

    pub fn start_collective(&mut self, op: Op, dtype: Dtype, input: &[u8], output: &mut [u8]) -> Result<Pending> {
        assert_eq!(output.len(), op.output_bytes(input.len(), self.ranks));
        if op == (Op::Broadcast { root: self.rank }) {
            output.copy_from_slice(input);
        }
        let (constant, size) = element_type(dtype);
        let (kind, sum, count) = (self.mpi.handle(constant), self.mpi.handle(mpi::SUM), input.len() / size);
        let (from, to, all, each) = (
            input.as_ptr() as usize,
            output.as_mut_ptr() as usize,
            self.communicators[&self.ranks],
            count / self.ranks,
        );
        let mut pending = Pending::default();
        // SAFETY: the standard's arguments, with counts that the assertion above holds within both buffers.
        // Callers keep the buffers until they have waited: the arena outlives every burst, which ends with no request open.
        pending.0[0] = unsafe {
            match op {
                Op::AllGather { group, .. } => {
                    self.begin(functions(op), &[from, count, kind, to, count, kind, self.communicators[&group]])
                }
                Op::AllReduce => self.begin(functions(op), &[from, to, count, kind, sum, all]),
                Op::ReduceScatter => self.begin(functions(op), &[from, to, each, kind, sum, all]),
                Op::AllToAll => self.begin(functions(op), &[from, each, kind, to, each, kind, all]),
                Op::Broadcast { root } => self.begin(functions(op), &[to, count, kind, root, all]),
                Op::SendRecv { shift } => {
                    let send = [from, count, kind, (self.rank + shift) % self.ranks, TAG];
                    let receive = [to, count, kind, (self.rank + self.ranks - shift) % self.ranks, TAG, all];
                    if self.nonblocking {
                        pending.0[1] = self.begin(["MPI_Recv", "MPI_Irecv"], &receive)?;
                        self.begin(functions(op), &[&send[..], &[all]].concat())
                    } else {
                        self.begin(functions(op), &[&send[..], &receive, &[self.mpi.status_ignore()]].concat())
                    }
                }
                Op::DispatchCombine(_) => unreachable!("dispatch and combine are calls of their own"),
            }
        }?;
        Ok(pending)
    }

    pub fn wait(&mut self, pending: Pending) -> Result<()> {
        for mut request in pending.0.into_iter().flatten() {
            // SAFETY: the request is open, since `pending` is given up here.
            unsafe { self.mpi.call("MPI_Wait", &[&raw mut request as usize, self.mpi.status_ignore()]) }
                .map_err(Error::Failed)?;
        }
        Ok(())
    }

    /// An all-to-all of so many rows to and from each rank. `incoming` is sized and poisoned here.
    pub fn exchange_rows(
        &mut self,
        row_bytes: usize,
        (outgoing, sent): (&[u8], &[usize]),
        (incoming, received): (&mut Vec<u8>, &[usize]),
    ) -> Result<()> {
        let counts_and_starts = |rows: &[usize]| {
            let counts = Vec::from_iter(rows.iter().map(|rows| (rows * row_bytes) as c_int));
            let starts = Vec::from_iter(counts.iter().scan(0, |end, count| Some(std::mem::replace(end, *end + count))));
            [counts, starts]
        };
        incoming.clear();
        incoming.resize(received.iter().sum::<usize>() * row_bytes, POISON);
        assert!(
            outgoing.len() == sent.iter().sum::<usize>() * row_bytes && [sent.len(), received.len()] == [self.ranks; 2]
        );
        // Empty vectors all have address 1, which Open MPI reads as MPI_IN_PLACE.
        incoming.reserve(1);
        let from = if outgoing.is_empty() { sent.as_ptr().cast() } else { outgoing.as_ptr() } as usize;
        let ([sends, send_starts], [receives, receive_starts]) = (counts_and_starts(sent), counts_and_starts(received));
        let (byte, at) = (self.mpi.handle(mpi::BYTE), |numbers: &[c_int]| numbers.as_ptr() as usize);
        let (to, all) = (incoming.as_mut_ptr() as usize, self.communicators[&self.ranks]);
        let arguments = [from, at(&sends), at(&send_starts), byte, to, at(&receives), at(&receive_starts), byte, all];
        // SAFETY: the standard's arguments, within both buffers as asserted; all outlive the wait below.
        let request = unsafe { self.begin(ALL_TO_ALL_V, &arguments) }?;
        self.wait(Pending([request, None]))
    }

    /// MPI may return from a send that it has only buffered, and need a later call of any kind to send it on.
    pub fn nudge(&self) -> Nudge {
        let (mut mpi, rank, all) = (self.mpi.clone(), self.rank, self.communicators[&self.ranks]);
        Box::new(move || {
            let mut found: c_int = 0;
            // SAFETY: the standard's arguments, on the thread that makes all other calls, and between them.
            let _ = unsafe {
                mpi.call("MPI_Iprobe", &[rank, UNUSED_TAG, all, &raw mut found as usize, mpi.status_ignore()])
            };
        })
    }

    pub fn finalize(&mut self) -> Result<()> {
        // SAFETY: it takes no arguments, and MPI reports any later call as an error.
        unsafe { self.mpi.call("MPI_Finalize", &[]) }.map_err(Error::Failed)
    }
}
