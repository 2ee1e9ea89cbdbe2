//! Stalls a thread at an arbitrary instruction inside someone else's code, as a preemption would.

use hangdog_sys::timer::ThreadTimer;
use std::io;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::thread;
use std::time::{Duration, Instant};

/// The kernel cannot sleep for much less than this.
const SHORTEST_SLEEP: Duration = Duration::from_micros(50);

thread_local! {
    static PENDING_NANOS: AtomicU64 = const { AtomicU64::new(0) };
}

/// Lets `length` pass. Safe to call from a signal handler.
pub fn pause(length: Duration) {
    if length >= SHORTEST_SLEEP {
        return thread::sleep(length);
    }
    let start = Instant::now();
    while start.elapsed() < length {
        std::hint::spin_loop();
    }
}

/// Stops the process. Sent to the process, the signal might find another thread while this one runs on.
pub fn stop_here() {
    // SAFETY: it has no handler and touches no memory.
    unsafe { libc::raise(libc::SIGSTOP) };
}

extern "C" fn on_timer(_signal: libc::c_int) {
    // SAFETY: the pointer is to this thread's errno, which the interrupted code may be about to read.
    let errno = unsafe { *libc::__errno_location() };
    pause(Duration::from_nanos(PENDING_NANOS.with(|nanos| nanos.swap(0, Relaxed))));
    // SAFETY: as above.
    unsafe { *libc::__errno_location() = errno };
}

/// Stalls the thread that made it.
pub struct StallTimer(ThreadTimer);

impl StallTimer {
    pub fn new() -> io::Result<Self> {
        // Libraries that use real-time signals count from either end of the range.
        let signal = libc::SIGRTMIN() + 11;
        // SAFETY: the handler only reads the clock and sleeps.
        unsafe { ThreadTimer::new(signal, on_timer, libc::SA_RESTART) }.map(Self)
    }

    /// Runs `work`, and stalls it for `length` if it is still running after `after`.
    pub fn during<R>(&self, after: Duration, length: Duration, work: impl FnOnce() -> R) -> R {
        PENDING_NANOS.with(|nanos| nanos.store(length.as_nanos() as u64, Relaxed));
        self.0.during(after, Duration::ZERO, work)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn stalls_code_that_never_yields() {
        let length = Duration::from_millis(20);
        let start = Instant::now();
        StallTimer::new().unwrap().during(Duration::from_micros(10), length, || {
            while PENDING_NANOS.with(|nanos| nanos.load(Relaxed)) != 0 {}
        });
        assert!(start.elapsed() >= length);
    }
}
