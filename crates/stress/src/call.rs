//! One operation of a burst, and the libraries that take them one at a time.

use crate::case::{Moe, Op};
use crate::error::Result;
use crate::payload::Expert;
use hangdog_model::Dtype;
use std::ops::Range;
use std::time::Duration;

/// One operation on ranges of the arena.
#[derive(Clone, Debug)]
pub(crate) struct Call {
    pub op: Op,
    pub dtype: Dtype,
    pub input: Range<usize>,
    pub output: Range<usize>,
}

/// A library that is called one operation at a time.
pub(crate) trait Calls {
    /// Any operation but dispatch-combine. On return the output is complete and the input is the caller's again.
    fn call(&mut self, call: &Call, arena: &mut [u8]) -> Result<()>;

    /// How many operations may be unfinished at once. If that is not 0, [`Self::call`] only starts its operation.
    fn in_flight(&self) -> usize {
        0
    }

    /// Waits for the earliest operation that is still in flight.
    fn complete_oldest(&mut self, _arena: &mut [u8]) -> Result<()> {
        Ok(())
    }

    /// Sends the records in the call's input. What arrives stays in the library's memory until the next call.
    fn dispatch(&mut self, moe: &Moe, call: &Call, arena: &mut [u8]) -> Result<()>;

    /// Copies as many of the records received as fit, and says how many there are.
    fn copy_dispatched(&mut self, moe: &Moe, target: &mut [u8]) -> usize;

    fn combine(&mut self, expert: Expert) -> Result<()>;

    fn copy_combined(&mut self, target: &mut [u8]);

    /// Lets `length` pass between two calls.
    fn idle(&mut self, length: Duration) -> Result<()> {
        crate::sys::stall::pause(length);
        Ok(())
    }

    /// Completes whatever is still queued, as synchronising a device would.
    fn finish(&mut self, _arena: &mut [u8]) -> Result<()> {
        Ok(())
    }
}
