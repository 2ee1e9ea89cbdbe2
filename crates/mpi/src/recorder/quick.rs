//! `MPI_Send` and `MPI_Recv`, with their bookkeeping moved to where the rank would only be waiting.
//!
//! What a rank does between a message's arrival and its answer adds to the latency. So a send is entered after it has
//! gone, and a receive is counted before it has come. `Ledger::settle` puts that right for a call that is still blocked.

use super::call::Call;
use super::messages::{count_receive, is_open_receive};
use super::stubs::{self, Frame};
use super::{Open, after, before, dispatch, threads};
use crate::functions::{RECEIVE, SEND};
use crate::ledger::{Caller, owed};
use core::sync::atomic::Ordering::SeqCst;
use core::sync::atomic::compiler_fence;

/// This thread's entry, if it has made a call before and is in none now.
#[inline(always)]
fn idle_caller() -> Option<(Open, *mut Caller)> {
    // SAFETY: both belong to this thread.
    unsafe {
        let caller = (*stubs::local()).caller;
        Some((Open::get()?, caller)).filter(|_| !caller.is_null() && (*caller).frame == 0)
    }
}

#[inline(always)]
fn frame_of(in_registers: [usize; 6], seventh: usize) -> Frame {
    // SAFETY: it belongs to this thread.
    let returns_to = unsafe { (*stubs::local()).returns_to };
    Frame { in_registers, padding: 0, returns_to, on_stack: [seventh, 0, 0, 0, 0, 0] }
}

type Send = unsafe extern "C" fn(usize, usize, usize, usize, usize, usize) -> i32;

pub extern "C" fn send(data: usize, count: usize, datatype: usize, to: usize, tag: usize, communicator: usize) -> i32 {
    let frame = || frame_of([data, count, datatype, to, tag, communicator], 0);
    let Some((ledger, caller)) = idle_caller().filter(|(ledger, _)| !ledger.forces_sync()) else {
        return dispatch(2 * SEND, &frame());
    };
    // SAFETY: only this thread writes to its entry, and the target is MPI's own function.
    unsafe {
        (*caller).unentered_send = [to as u64, tag as u64, communicator as u64];
        ((*caller).owed, (*caller).frame) = (owed::SEND_IS_UNENTERED, stubs::stack_pointer());
        let code =
            core::mem::transmute::<usize, Send>(stubs::target(2 * SEND))(data, count, datatype, to, tag, communicator);
        let mut call = Call::new(2 * SEND, &frame());
        before(ledger, &mut *caller, &mut call);
        (*caller).owed = owed::NOTHING;
        after(ledger, &mut *caller, &call, code);
        threads::leave(caller);
        code
    }
}

pub extern "C" fn receive(a: usize, b: usize, c: usize, d: usize, e: usize, f: usize, status: usize) -> i32 {
    let frame = frame_of([a, b, c, d, e, f], status);
    let Some((ledger, caller)) = idle_caller() else { return dispatch(2 * RECEIVE, &frame) };
    let mut call = Call::new(2 * RECEIVE, &frame);
    // SAFETY: only this thread writes to its entry.
    unsafe {
        (*caller).frame = call.frame;
        compiler_fence(SeqCst);
        before(ledger, &mut *caller, &mut call);
        let is_counted = !is_open_receive(&(*caller).operations[0]);
        if is_counted {
            ledger.with_books(|books| count_receive(books, &(*caller).operations[0], 0));
            (*caller).owed = owed::RECEIVE_IS_COUNTED;
        }
        let code = call.forward();
        if !is_counted || code != 0 {
            after(ledger, &mut *caller, &call, code);
        }
        (*caller).owed = owed::NOTHING;
        threads::leave(caller);
        code
    }
}
