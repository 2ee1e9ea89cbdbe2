//! Timers that signal one thread, and with them a time limit for system calls that have none.
#![allow(unsafe_code)]

use std::time::Duration;
use std::{io, mem, ptr};

/// A timer whose signal goes to the thread that made it.
pub struct ThreadTimer(libc::timer_t);

impl ThreadTimer {
    /// Sets the action of `signal` for the whole process, with the `flags` of `sigaction`.
    ///
    /// # Safety
    /// `handler` must be safe to run at any moment.
    pub unsafe fn new(signal: i32, handler: extern "C" fn(libc::c_int), flags: i32) -> io::Result<ThreadTimer> {
        let mut timer = ptr::null_mut();
        // SAFETY: all zeroes is valid for both structs, and the pointers outlive the calls.
        let failed = unsafe {
            let mut action: libc::sigaction = mem::zeroed();
            action.sa_sigaction = handler as usize;
            action.sa_flags = flags;
            let mut event: libc::sigevent = mem::zeroed();
            event.sigev_notify = libc::SIGEV_THREAD_ID;
            event.sigev_signo = signal;
            event.sigev_notify_thread_id = rustix::thread::gettid().as_raw_nonzero().get();
            libc::sigaction(signal, &action, ptr::null_mut()) != 0
                || libc::timer_create(libc::CLOCK_MONOTONIC, &mut event, &mut timer) != 0
        };
        if failed { Err(io::Error::last_os_error()) } else { Ok(ThreadTimer(timer)) }
    }

    /// Runs `work` with the timer set to fire after `first`, and then every `period` unless that is zero.
    pub fn during<R>(&self, first: Duration, period: Duration, work: impl FnOnce() -> R) -> R {
        self.set(first.max(Duration::from_nanos(1)), period);
        let result = work();
        self.set(Duration::ZERO, Duration::ZERO);
        result
    }

    fn set(&self, first: Duration, period: Duration) {
        // SAFETY: all zeroes is a valid `itimerspec`, and the timer lives as long as `self`.
        unsafe {
            let mut setting: libc::itimerspec = mem::zeroed();
            for (time, length) in [(&mut setting.it_value, first), (&mut setting.it_interval, period)] {
                (time.tv_sec, time.tv_nsec) = (length.as_secs() as _, length.subsec_nanos() as _);
            }
            libc::timer_settime(self.0, 0, &setting, ptr::null_mut());
        }
    }
}

impl Drop for ThreadTimer {
    fn drop(&mut self) {
        // SAFETY: the timer is live and is not used again.
        unsafe { libc::timer_delete(self.0) };
    }
}

/// Its signal is one that does nothing by default, so catching it changes nothing for whoever else sends it.
fn interrupter() -> Option<ThreadTimer> {
    extern "C" fn do_nothing(_signal: libc::c_int) {}
    // SAFETY: the handler does nothing, and the set is initialised before it is used.
    unsafe {
        let timer = ThreadTimer::new(libc::SIGURG, do_nothing, 0).ok()?;
        let mut only: libc::sigset_t = mem::zeroed();
        libc::sigemptyset(&mut only);
        libc::sigaddset(&mut only, libc::SIGURG);
        (libc::pthread_sigmask(libc::SIG_UNBLOCK, &only, ptr::null_mut()) == 0).then_some(timer)
    }
}

/// Makes a blocking system call, which fails with `EINTR` after `limit`. It is not made if there is no timer to be had.
pub fn within<R>(limit: Duration, call: impl FnOnce() -> R) -> Option<R> {
    thread_local!(static TIMER: Option<ThreadTimer> = interrupter());
    // It goes on firing, since the first signal may come before the call has begun.
    TIMER.with(|timer| Some(timer.as_ref()?.during(limit, limit, call)))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_call_that_would_never_return_is_cut_short_though_it_begins_late_and_the_signal_was_blocked() {
        crate::heritage::block_only([libc::SIGURG]);
        let (reader, _writer) = rustix::pipe::pipe().unwrap();
        let limit = Duration::from_millis(1);
        let read_late = || {
            std::thread::sleep(3 * limit);
            rustix::io::read(&reader, &mut [0])
        };
        assert_eq!(within(limit, read_late), Some(Err(rustix::io::Errno::INTR)));
    }
}
