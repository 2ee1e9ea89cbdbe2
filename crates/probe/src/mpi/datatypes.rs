//! The size of a datatype, from its handle. Asking MPI could end the job, since the handle may be a bad one.

use crate::memory::Memory;
use hangdog_mpi::ledger::abi;

/// It is `None` for a derived type, except in Open MPI.
pub fn bytes(kind: u64, handle: u64, memory: &Memory) -> Option<u64> {
    /// Of `size` in `opal_datatype_t`.
    const OFFSET_OF_SIZE: u64 = 24;
    const BUILT_INTO_MPICH: u64 = 0x4c;
    match (kind, handle) {
        (abi::OPEN_MPI, _) => memory.read_u64(handle.checked_add(OFFSET_OF_SIZE)?),
        (abi::MPICH, _) if handle >> 24 == BUILT_INTO_MPICH => Some(handle >> 8 & 0xff),
        // Those of a fixed size carry its logarithm.
        (abi::STANDARD, 0x240..0x280 | 0x2c0..0x300) => Some(1 << (handle >> 3 & 7)),
        // short; int and float; long, long long and double; each with its unsigned form.
        (abi::STANDARD, 0x208 | 0x20c) => Some(2),
        (abi::STANDARD, 0x209 | 0x20d | 0x210) => Some(4),
        (abi::STANDARD, 0x20a | 0x20b | 0x20e | 0x20f | 0x214) => Some(8),
        _ => None,
    }
}
