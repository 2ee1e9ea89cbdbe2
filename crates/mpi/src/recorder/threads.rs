//! Gives each thread its entry in the ledger, and tells the program's calls from those that MPI makes of itself.

use super::call::Call;
use super::{Open, stubs, system};
use crate::functions::{FUNCTIONS, Shape};
use crate::ledger::{Caller, MOST_THREADS};
use core::sync::atomic::Ordering::{Relaxed, SeqCst};
use core::sync::atomic::{AtomicU64, compiler_fence};

/// Takes a vacant entry, or that of a thread which has ended.
#[cold]
fn take_entry(ledger: Open) -> Option<*mut Caller> {
    let own = system::thread_id();
    // SAFETY: the entries lie in the ledger, and their owners are only ever changed atomically.
    let entries = (0..MOST_THREADS).map(|place| unsafe { (&raw mut (*ledger.0).threads).cast::<Caller>().add(place) });
    let take = |&entry: &*mut Caller| {
        // SAFETY: as above.
        let owner = unsafe { AtomicU64::from_ptr(&raw mut (*entry).tid) };
        let seen = owner.load(Relaxed);
        (seen == 0 || seen == own || !system::is_alive(seen))
            && owner.compare_exchange(seen, own, SeqCst, SeqCst).is_ok()
    };
    entries.into_iter().find(take)
}

fn moves_messages(shape: Shape) -> bool {
    matches!(shape, Shape::Send(..) | Shape::Receive(_) | Shape::SendAndReceive(_))
}

/// Gives `None` for a call that is not to be recorded.
#[inline(always)]
pub fn enter(ledger: Open, call: &Call) -> Option<*mut Caller> {
    let local = stubs::local();
    // SAFETY: both belong to this thread.
    unsafe {
        if (*local).caller.is_null() {
            let Some(entry) = take_entry(ledger) else {
                ledger.mark_incomplete();
                return None;
            };
            ((*local).caller, (*entry).frame, (*entry).tests_in_vain) = (entry, 0, 0);
        }
        let caller = (*local).caller;
        if (*caller).frame != 0 && is_nested(ledger, &*caller, call) {
            return None;
        }
        (*caller).frame = call.frame;
        // A signal's handler that calls MPI must find this, or it would wait for our own lock.
        compiler_fence(SeqCst);
        Some(caller)
    }
}

/// For a call that is made while another seems to be under way.
#[cold]
fn is_nested(ledger: Open, outer: &Caller, call: &Call) -> bool {
    let is_deeper = call.frame < outer.frame;
    let is_part_of_it =
        FUNCTIONS.get(outer.function as usize).is_some_and(|it| matches!(it.shape, Shape::SendAndReceive(_)));
    // The outer call was left by an exception or a jump, or a callback has messages of its own.
    if !is_deeper || moves_messages(call.shape()) && !is_part_of_it {
        ledger.mark_incomplete();
    }
    is_deeper
}

/// The entry must be that of this thread.
#[inline(always)]
pub unsafe fn leave(caller: *mut Caller) {
    compiler_fence(SeqCst);
    // SAFETY: the caller vouches for it.
    unsafe { (*caller).frame = 0 }
}
