//! Stopping a thread so that it cannot tell.
//!
//! SIGSTOP would show: to the parent, to a SIGCONT handler, and as EINTR. A ptrace stop shows to none of them, and the
//! kernel ends it when the tracing thread does, however that comes about.

use super::gate::Gate;
use hangdog_model::Pid;
use hangdog_probe::{Resume, Stop, StoppedCall, Syscall, Tracee};
use hangdog_sys::proc;
use std::time::{Duration, Instant};

/// A starved thread must get a core before it can stop.
const STOP_DEADLINE: Duration = Duration::from_secs(1);
const SHORTEST_POLL: Duration = Duration::from_micros(15);
const LONGEST_POLL: Duration = Duration::from_millis(2);

/// How long to sleep between looks at something that has been awaited `since` then.
pub fn backoff(since: Instant) -> Duration {
    (since.elapsed() / 8).clamp(SHORTEST_POLL, LONGEST_POLL)
}

pub struct TracedThread<'a> {
    pub tracee: Tracee,
    gate: &'a Gate,
    has_given_up: bool,
    /// It was asked to stop just as it entered a call, which the request may yet cut short.
    may_cut_call: bool,
    is_asked_to_stop: bool,
    /// While it makes the rest of a call that was cut short: that call, and the registers to return from it with.
    mending: Option<(StoppedCall, libc::user_regs_struct)>,
}

impl<'a> TracedThread<'a> {
    pub fn of(tracee: Tracee, gate: &'a Gate) -> TracedThread<'a> {
        TracedThread { tracee, gate, has_given_up: false, may_cut_call: false, is_asked_to_stop: false, mending: None }
    }

    /// Asks a thread to stop, unless it is in a call that would notice.
    pub fn take(pid: Pid, tid: Pid, gate: &'a Gate) -> Option<TracedThread<'a>> {
        TracedThread::take_by(Tracee::seize, pid, tid, gate)
    }

    pub fn take_by(
        seize: fn(Pid, Pid) -> std::io::Result<Tracee>,
        pid: Pid,
        tid: Pid,
        gate: &'a Gate,
    ) -> Option<TracedThread<'a>> {
        let is_free = || {
            let status = proc::read_text(format!("/proc/{pid}/task/{tid}/status")).unwrap_or_default();
            proc::number(&status, "TracerPid") == Some(0) && matches!(proc::field(&status, "State"), Some("R" | "S"))
        };
        if !is_free() || Syscall::read(pid, tid).is_some_and(|call| !call.can_be_stalled()) {
            return None;
        }
        let seized = seize(pid, tid);
        // The error is the same for a thread that has just ended, or that another move has just taken.
        match &seized {
            Ok(_) => gate.state().was_let_in = true,
            Err(error) if error.raw_os_error() == Some(libc::EPERM) && is_free() => gate.state().was_denied = true,
            Err(_) => {}
        }
        Some(TracedThread::of(seized.ok()?, gate))
    }

    /// Waits for the thread's next stop, for as long as chaos may go on and `deadline` allows.
    pub fn stop_by(&mut self, deadline: Option<Instant>) -> Option<Stop> {
        let since = Instant::now();
        loop {
            match self.tracee.poll() {
                Some(stop) => return Some(stop),
                None if deadline.is_some_and(|deadline| Instant::now() > deadline) => return None,
                None if !self.gate.rest(backoff(since)) => return None,
                None => {}
            }
        }
    }

    /// Stops a thread that was running its own code, unless it has come to a stop by itself.
    pub fn preempt(&mut self) -> Option<Stop> {
        if self.tracee.poll().is_none() {
            self.tracee.interrupt();
            self.may_cut_call = self.stop_by(None)? == Stop::Syscall;
        }
        self.tracee.poll()
    }

    pub fn is_waiting(&self) -> bool {
        self.tracee.call().is_some_and(|call| call.will_restart())
    }

    /// The call that our stop has made return with only a part of its bytes, or none.
    pub fn cut_call(&mut self) -> Option<StoppedCall> {
        let was_ours = match self.tracee.poll()? {
            // Untraced, it would not have been woken for one that it ignores.
            Stop::Signal(signal) => !self.tracee.catches(signal),
            stop => stop == Stop::Interrupted,
        };
        self.tracee.call().filter(|call| was_ours && call.was_cut_short(self.tracee.pid))
    }

    /// Has the thread make the rest of such a call, and see the sum as its result.
    fn mend(&mut self) {
        self.cut_call().into_iter().for_each(|call| self.make_the_rest(call));
        self.finish_mending();
    }

    fn make_the_rest(&mut self, call: StoppedCall) {
        match call.arguments_for_the_rest().and_then(|rest| self.tracee.repeat_call(rest)) {
            Some(registers) => {
                self.mending = Some((call, registers));
                self.tracee.resume(Resume::ToSyscall);
            }
            None => self.gate.state().run.calls_cut_short += 1,
        }
    }

    fn finish_mending(&mut self) {
        while self.mending.is_some() {
            let stop = self.stop_by(None).or_else(|| {
                self.has_given_up = true;
                self.tracee.interrupt();
                self.await_stop()
            });
            self.go_on_mending(stop);
        }
    }

    /// Leaves the thread stopped if the mending is over.
    fn go_on_mending(&mut self, stop: Option<Stop>) {
        let Some((mut call, registers)) = self.mending else { return };
        let is_on_its_way = match stop {
            Some(Stop::Syscall) => self.tracee.is_in_call,
            Some(Stop::Interrupted) => !self.has_given_up,
            Some(Stop::Signal(signal)) => !self.has_given_up && !self.tracee.catches(signal),
            _ => false,
        };
        if is_on_its_way {
            return self.tracee.resume(Resume::ToSyscall);
        }
        let rest = self.tracee.call().filter(|_| stop == Some(Stop::Syscall));
        call.result += rest.map_or(0, |rest| rest.result.max(0));
        self.tracee.return_from_call(registers, call.result);
        self.mending = None;
        // The rest may have been cut short in its turn. An error, or a signal that it catches, is the job's own.
        let is_cut = |rest: StoppedCall| rest.result > 0 || rest.will_restart() || rest.has_failed_for_the_stop();
        if self.has_given_up {
            self.gate.state().run.calls_cut_short += 1;
        } else if rest.is_some_and(is_cut) && call.was_cut_short(self.tracee.pid) {
            self.make_the_rest(call);
        }
    }

    /// As `preempt`, for a tracer of many threads, which cannot wait for one. `poll` gives the stop.
    pub fn ask_to_stop(&mut self) {
        if self.mending.is_none() && self.tracee.poll().is_none() {
            self.tracee.interrupt();
            self.is_asked_to_stop = true;
        }
    }

    /// For a tracer of many threads: the thread's stop, unless that is only a step in the mending of a call.
    pub fn poll(&mut self) -> Option<Stop> {
        let stop = self.tracee.poll()?;
        self.may_cut_call |= std::mem::take(&mut self.is_asked_to_stop) && stop == Stop::Syscall;
        self.go_on_mending(Some(stop));
        self.mending.is_none().then_some(stop)
    }

    /// For a tracer of many threads: runs it to its next call, and leaves any mending to `poll`.
    pub fn run_on(&mut self) {
        self.cut_call().into_iter().for_each(|call| self.make_the_rest(call));
        if self.mending.is_none() && !self.ends_what_an_interruption_began() {
            self.tracee.resume(Resume::ToSyscall);
        }
    }

    pub fn is_mending(&self) -> bool {
        self.mending.is_some()
    }

    /// What an interruption has done to a call is mended at an interruption, so this runs the thread to one.
    fn ends_what_an_interruption_began(&mut self) -> bool {
        let is_leaving_call = self.tracee.poll() == Some(Stop::Syscall) && !self.tracee.is_in_call;
        let is_needed = is_leaving_call && std::mem::take(&mut self.may_cut_call);
        if is_needed {
            self.tracee.run_to_interruption();
        }
        is_needed
    }

    /// For a thread that is sure to stop, whether or not chaos may go on.
    fn await_stop(&mut self) -> Option<Stop> {
        let since = Instant::now();
        while self.tracee.poll().is_none() && since.elapsed() < STOP_DEADLINE {
            std::thread::sleep(backoff(since));
        }
        self.tracee.poll()
    }

    /// For a thread that must not be left as it is.
    fn await_stop_for_ever(&mut self) -> Stop {
        loop {
            if let Some(stop) = self.await_stop() {
                return stop;
            }
            // The end of a main thread is told only after those of its siblings, which are ours to collect later.
            if proc::thread_stat(self.tracee.pid, self.tracee.tid).is_none_or(|stat| stat.state == 'Z') {
                return Stop::Gone;
            }
        }
    }

    /// Letting go wakes a thread as a signal would, which would cut short the call that it is about to make.
    fn back_out_of_call(&mut self) {
        let Some(registers) = self.tracee.skip_call() else { return };
        self.tracee.resume(Resume::ToSyscall);
        if self.await_stop_for_ever() == Stop::Syscall {
            self.tracee.back_out_of_call(registers);
        }
    }

    pub fn resume(&mut self, how: Resume) {
        if how == Resume::ToSyscall && self.ends_what_an_interruption_began() {
            return;
        }
        self.mend();
        self.tracee.resume(how);
    }
}

impl Drop for TracedThread<'_> {
    /// Lets go of a thread that stops. One that runs is not interrupted for that, but is freed as this thread ends.
    fn drop(&mut self) {
        self.finish_mending();
        if self.tracee.has_breakpoints() {
            self.tracee.interrupt();
            self.await_stop_for_ever();
        }
        if self.tracee.poll() == Some(Stop::Syscall) && self.tracee.is_in_call {
            self.back_out_of_call();
        }
        while self.tracee.is_stopping()
            && let Some(stop) = self.await_stop()
        {
            let would_notice =
                || self.tracee.call().is_some_and(|call| call.can_be_mended()) || self.tracee.has_signal_pending();
            if stop == Stop::Syscall && (would_notice() || self.may_cut_call) {
                // A signal that the job ignores reaches it while it is traced, and can be hidden only at its delivery.
                self.tracee.run_to_interruption();
                continue;
            }
            self.mend();
            if self.tracee.try_release() {
                return;
            }
        }
    }
}

/// Tells whether a thread has done anything since it was let go, beyond going back to sleep.
///
/// Stalling one that has not would put off its timeouts for ever, and would hide that a job is hung.
#[derive(Clone, Copy)]
pub struct Rest {
    sleeps: u64,
}

impl Rest {
    fn read(pid: Pid, tid: Pid) -> Option<(u64, bool)> {
        let status = proc::read_text(format!("/proc/{pid}/task/{tid}/status"))?;
        Some((proc::number(&status, "voluntary_ctxt_switches")?, proc::field(&status, "State") == Some("R")))
    }

    /// To be taken while the thread is stopped.
    pub fn note(traced: &TracedThread) -> Rest {
        let sleeps = Rest::read(traced.tracee.pid, traced.tracee.tid).map_or(0, |(sleeps, _)| sleeps);
        Rest { sleeps: sleeps + u64::from(traced.is_waiting()) }
    }

    /// On the way into a call. At the stop on the way out, `is_over` then says whether the call had to wait.
    pub fn at_entry(traced: &TracedThread) -> Rest {
        Rest { sleeps: Rest::read(traced.tracee.pid, traced.tracee.tid).map_or(0, |(sleeps, _)| sleeps) + 1 }
    }

    pub fn is_over(self, pid: Pid, tid: Pid) -> bool {
        Rest::read(pid, tid).is_some_and(|(sleeps, is_running)| is_running || sleeps > self.sleeps)
    }
}
