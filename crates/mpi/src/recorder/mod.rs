//! What runs inside a rank.
//!
//! It must never break a job. So it exports none of MPI's names, calls nothing of libc's, allocates only by `mmap`,
//! and cannot panic: the library would fail to link if it could. What it cannot follow marks the ledger as incomplete.

mod abi;
mod books;
mod call;
mod communicators;
mod hooking;
mod loaded;
mod messages;
mod python_lines;
mod quick;
mod requests;
mod sites;
mod stubs;
mod system;
mod threads;

use crate::functions::Shape;
use crate::ledger::{Books, Caller, Header, Ledger, action, stage};
use call::Call;
use core::ptr::null_mut;
use core::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use core::sync::atomic::{AtomicBool, AtomicPtr};

#[unsafe(no_mangle)]
static HANGDOG_MPI_LEDGER: AtomicPtr<Ledger> = AtomicPtr::new(null_mut());
/// Several threads may be in MPI at once, so the books need their lock.
static HAS_THREADS: AtomicBool = AtomicBool::new(false);
static IS_LOCKED: AtomicBool = AtomicBool::new(false);

/// The ledger, once MPI has started.
#[derive(Clone, Copy)]
struct Open(*mut Ledger);

impl Open {
    fn get() -> Option<Open> {
        Some(Open(HANGDOG_MPI_LEDGER.load(Acquire))).filter(|open| !open.0.is_null())
    }

    fn header(self) -> *mut Header {
        // SAFETY: the ledger is never unmapped.
        unsafe { &raw mut (*self.0).header }
    }

    fn mark_incomplete(self) {
        // SAFETY: every writer stores the same word.
        unsafe { (&raw mut (*self.header()).is_incomplete).write_volatile(1) }
    }

    fn set_stage(self, stage: u64) {
        // SAFETY: only one thread finalises.
        unsafe { (*self.header()).stage = stage }
    }

    fn forces_sync(self) -> bool {
        // SAFETY: it never changes.
        unsafe { (*self.header()).forces_sync == 1 }
    }

    #[inline(always)]
    fn with_books<T>(self, act: impl FnOnce(&mut Books) -> T) -> T {
        let needs_lock = HAS_THREADS.load(Relaxed);
        while needs_lock && IS_LOCKED.swap(true, Acquire) {
            system::give_way();
        }
        // SAFETY: this thread has the lock, or MPI allows only one thread at a time.
        let result = act(unsafe { &mut (*self.0).books });
        IS_LOCKED.store(false, Release);
        result
    }
}

/// Opens the ledger, as soon as `MPI_Init` has returned.
#[cold]
fn begin() -> Option<()> {
    let ledger = Open(system::allocate(size_of::<Ledger>())?.cast());
    let forces_sync = loaded::has_variable(crate::SYNC_VARIABLE).into();
    // SAFETY: nothing else has the ledger yet.
    unsafe {
        *ledger.header() =
            Header { pid: system::process_id(), abi: abi::get().kind, stage: 0, is_incomplete: 0, forces_sync }
    };
    HAS_THREADS.store(abi::allows_threads(), Relaxed);
    python_lines::find_interpreter();
    communicators::add_predefined(ledger)?;
    HANGDOG_MPI_LEDGER.store(ledger.0, Release);
    Some(())
}

/// Every recorded function comes here from its stub, and is passed on to MPI.
#[inline(never)]
extern "C" fn dispatch(entry: usize, frame: &stubs::Frame) -> i32 {
    let mut call = Call::new(entry, frame);
    let Some(ledger) = Open::get() else {
        let code = call.forward();
        // One of the two ways to start may call the other.
        if code == 0 && matches!(call.shape(), Shape::Init) && Open::get().is_none() {
            begin();
        }
        return code;
    };
    let Some(caller) = threads::enter(ledger, &call) else { return call.forward() };
    // SAFETY: only this thread writes to its entry. No borrow of it lasts through the call, since the probe must see
    // what was written before.
    unsafe {
        before(ledger, &mut *caller, &mut call);
        let code = call.forward();
        after(ledger, &mut *caller, &call, code);
        threads::leave(caller);
        code
    }
}

#[inline(always)]
fn before(ledger: Open, caller: &mut Caller, call: &mut Call) {
    // The probe reads a thread that polls while it runs, so a call like the last one only writes over what is there.
    if caller.function != call.function() as u64 {
        (caller.function, caller.request_count, caller.tests_in_vain) = (call.function() as u64, 0, 0);
        (caller.operations[0].action, caller.operations[1].action) = (action::NONE, action::NONE);
    }
    match call.shape() {
        Shape::Send(mode, form) => messages::before_send(ledger, caller, call, mode, form),
        Shape::Receive(form) => messages::before_receive(ledger, caller, call, form),
        Shape::SendAndReceive(source) => messages::before_exchange(ledger, caller, call, source),
        Shape::Probe { only_tests, takes } => messages::before_probe(ledger, caller, call, only_tests, takes),
        Shape::Wait { among, only_tests } => requests::before_wait(ledger, caller, call, among, only_tests),
        Shape::Start(among) => requests::claim(ledger, caller, call, among),
        Shape::Cancel => requests::cancel(ledger, call),
        Shape::FreeRequest => requests::free(ledger, caller, call),
        Shape::Collective(collective) => communicators::before_collective(ledger, caller, call, collective),
        Shape::Unfollowed => {
            ledger.with_books(|books| books.operations_begun += 1);
            ledger.mark_incomplete();
        }
        // These two call the program back, and what it then does counts as its own calls.
        Shape::FreeCommunicator => {
            communicators::free(ledger, call);
            caller.frame = 0;
        }
        Shape::Finalize => {
            ledger.set_stage(stage::FINALIZING);
            caller.frame = 0;
        }
        Shape::Init | Shape::CreateGroup | Shape::NameCommunicator => {}
    }
}

#[inline(always)]
fn after(ledger: Open, caller: &mut Caller, call: &Call, code: i32) {
    match call.shape() {
        // Nobody can say how much of a failed call was done.
        _ if code != 0 => ledger.mark_incomplete(),
        Shape::Send(_, form) => requests::add(ledger, caller, call, form, 6),
        Shape::Receive(form) => messages::after_receive(ledger, caller, call, form),
        Shape::SendAndReceive(source) => messages::count_receipt(ledger, caller, call, source + 3),
        Shape::Probe { only_tests, takes } => messages::after_probe(ledger, caller, call, only_tests, takes),
        Shape::Wait { among, only_tests } => requests::after_wait(ledger, caller, call, among, only_tests),
        Shape::Start(among) => requests::after_start(ledger, caller, call, among),
        Shape::Collective(collective) => communicators::after_collective(ledger, caller, call, collective),
        Shape::CreateGroup => communicators::after_create_group(ledger, call),
        Shape::NameCommunicator => communicators::name(ledger, call),
        Shape::Finalize => ledger.set_stage(stage::FINALIZED),
        Shape::Init | Shape::Cancel | Shape::FreeRequest | Shape::FreeCommunicator | Shape::Unfollowed => {}
    }
}

#[cfg(recorder)]
#[panic_handler]
fn panic(_: &core::panic::PanicInfo) -> ! {
    unsafe extern "C" {
        /// Nothing defines it, so the link fails if any path can lead here.
        safe fn the_recorder_must_not_be_able_to_panic() -> !;
    }
    the_recorder_must_not_be_able_to_panic()
}
