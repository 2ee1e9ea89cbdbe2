//! Does a call that waits for a peer ever return? A busy-polling MPI rank looks the same either way, so a hardware
//! breakpoint is set where the call returns to.

use super::tracee::{Resume, Stop, Tracee};
use super::{Context, Follower, STOP_DEADLINE, Target, Tracer, Turn, is_foreign};
use crate::native::Walk;
use hangdog_model::{Pid, Trace, blocking_call, library_call};
use std::time::{Duration, Instant};

const GLANCES: u32 = 8;

pub struct CallWatch {
    pid: Pid,
    tid: Pid,
    returns_to: (u64, u64),
    /// Without a breakpoint, only the traffic of a healthy job shows, and a device's traffic does not.
    needs_breakpoint: bool,
    started: Instant,
    duration: Duration,
    glances: u32,
    glances_at_data: u32,
}

/// Where the outermost blocking call returns to, and the stack pointer there.
fn return_place(walk: &Walk) -> Option<(u64, u64)> {
    let library = library_call(&walk.frames);
    let index = blocking_call(&walk.frames)?;
    // A library's own worker thread lives inside such functions for good.
    let was_called = library.len() < walk.frames.len()
        || walk.frames[index..]
            .iter()
            .any(|frame| frame.function.starts_with("_PyEval") || frame.function.starts_with("__libc_start"));
    walk.places.get(index + 1).copied().filter(|_| was_called)
}

impl CallWatch {
    pub fn new(target: &Target, seconds: f64) -> Option<CallWatch> {
        Some(CallWatch {
            pid: target.pid,
            tid: target.tid,
            returns_to: return_place(&target.walk)?,
            needs_breakpoint: target.uses_device,
            started: Instant::now(),
            duration: Duration::from_secs_f64(seconds),
            glances: 0,
            glances_at_data: 0,
        })
    }

    fn glance(&mut self, tracee: &mut Tracee, context: &mut Context) -> Turn {
        let Some(walk) = context.walk(tracee) else { return Turn::Done(Trace::Unreadable) };
        if !walk.is_cut && !walk.places.contains(&self.returns_to) {
            return Turn::Done(Trace::Advances);
        }
        let is_armed = self.glances > 0 || tracee.set_breakpoints(&[self.returns_to.0]);
        if !is_armed && self.needs_breakpoint {
            return Turn::Done(Trace::Unreadable);
        }
        #[cfg(target_arch = "x86_64")]
        {
            self.glances_at_data += u32::from(super::x86::moves_data(tracee, &context.space.memory));
        }
        self.glances += 1;
        if self.glances > GLANCES {
            return Turn::Done(if 2 * self.glances_at_data > GLANCES { Trace::Advances } else { Trace::StaysInCall });
        }
        tracee.resume(Resume::Run);
        Turn::Acted
    }
}

impl Follower for CallWatch {
    fn turn(&mut self, tracee: &mut Option<Tracee>, context: &mut Context, tracer: &mut Tracer) -> Turn {
        if tracee.is_none() {
            *tracee = tracer.seize(self.pid, self.tid);
        }
        let Some(tracee) = tracee else { return Turn::Done(Trace::Unreadable) };
        let due = self.duration * self.glances / GLANCES;
        match tracee.poll() {
            Some(Stop::Trap) => Turn::Done(Trace::Advances),
            Some(stop) if is_foreign(stop) => Turn::Done(Trace::Unreadable),
            Some(Stop::Interrupted) => self.glance(tracee, context),
            Some(_) => {
                tracee.resume(Resume::Run);
                Turn::Acted
            }
            None if self.started.elapsed() > self.duration + 2 * STOP_DEADLINE => Turn::Done(Trace::Unreadable),
            None => {
                if self.started.elapsed() >= due {
                    tracee.interrupt();
                }
                Turn::Waiting
            }
        }
    }
}
