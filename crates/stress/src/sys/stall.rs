//! Stalls a thread at an arbitrary instruction inside someone else's code, as a preemption would.

use std::io;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::{Duration, Instant};
use std::{mem, ptr, thread};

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

/// A timer whose signal goes to the thread that made it.
pub struct StallTimer(libc::timer_t);

impl StallTimer {
    pub fn new() -> io::Result<Self> {
        // Libraries that use real-time signals count from either end of the range.
        let signal = libc::SIGRTMIN() + 11;
        let mut timer = ptr::null_mut();
        // SAFETY: all-zero is valid for both structs, the pointers outlive the calls,
        // and the handler only reads the clock and sleeps.
        let failed = unsafe {
            let mut action: libc::sigaction = mem::zeroed();
            action.sa_sigaction = on_timer as extern "C" fn(libc::c_int) as usize;
            action.sa_flags = libc::SA_RESTART;
            let mut event: libc::sigevent = mem::zeroed();
            event.sigev_notify = libc::SIGEV_THREAD_ID;
            event.sigev_signo = signal;
            event.sigev_notify_thread_id = rustix::thread::gettid().as_raw_nonzero().get();
            libc::sigaction(signal, &action, ptr::null_mut()) != 0
                || libc::timer_create(libc::CLOCK_MONOTONIC, &mut event, &mut timer) != 0
        };
        if failed { Err(io::Error::last_os_error()) } else { Ok(Self(timer)) }
    }

    /// Runs `work`, and stalls it for `length` if it is still running after `after`.
    pub fn during<R>(&self, after: Duration, length: Duration, work: impl FnOnce() -> R) -> R {
        PENDING_NANOS.with(|nanos| nanos.store(length.as_nanos() as u64, Relaxed));
        self.fire_in(after.max(Duration::from_nanos(1)));
        let result = work();
        self.fire_in(Duration::ZERO);
        result
    }

    /// Zero disarms.
    fn fire_in(&self, delay: Duration) {
        // SAFETY: all-zero is a valid itimerspec, and the timer lives as long as `self`.
        unsafe {
            let mut setting: libc::itimerspec = mem::zeroed();
            setting.it_value.tv_sec = delay.as_secs() as _;
            setting.it_value.tv_nsec = delay.subsec_nanos() as _;
            libc::timer_settime(self.0, 0, &setting, ptr::null_mut());
        }
    }
}

impl Drop for StallTimer {
    fn drop(&mut self) {
        // SAFETY: the timer is live and is not used again.
        unsafe { libc::timer_delete(self.0) };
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
