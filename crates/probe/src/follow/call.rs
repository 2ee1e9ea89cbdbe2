//! Does a call that waits for a peer ever return? A busy-polling MPI rank looks the same either way, so a hardware
//! breakpoint is set where the call returns to.

use super::tracee::{Resume, Stop, Tracee};
use super::{Context, Effort, Follower, STOP_DEADLINE, Target, Tracer, Turn, is_foreign};
use hangdog_model::{Pid, Trace};
use hangdog_runtimes::{Role, any_has, device_wait, returning_call};
use hangdog_sys::proc;
use std::time::{Duration, Instant};

const GLANCES: u32 = 8;
/// A call that touches new memory this fast is filling or pinning it. One that only waits touches none.
const WORKING_FAULTS_PER_SECOND: f64 = 200.0;

pub struct CallWatch {
    pid: Pid,
    tid: Pid,
    returns_to: (u64, u64),
    /// Without a breakpoint, only the traffic of a healthy job shows, and a device's traffic does not.
    needs_breakpoint: bool,
    is_device_wait: bool,
    may_set_breakpoint: bool,
    has_breakpoint: bool,
    faults_before: u64,
    started: Instant,
    duration: Duration,
    glances: u32,
    glances_at_data: u32,
}

fn page_faults(pid: Pid, tid: Pid) -> u64 {
    proc::thread_stat(pid, tid).map_or(0, |stat| stat.minflt + stat.majflt)
}

impl CallWatch {
    pub fn new(target: &Target, effort: Effort) -> Option<CallWatch> {
        Some(CallWatch {
            pid: target.pid,
            tid: target.tid,
            returns_to: *target.walk.places.get(returning_call(&target.walk.frames)? + 1)?,
            needs_breakpoint: target.uses_device,
            is_device_wait: device_wait(&target.walk.frames).is_some(),
            may_set_breakpoint: effort.may_set_breakpoints,
            has_breakpoint: false,
            faults_before: page_faults(target.pid, target.tid),
            started: Instant::now(),
            duration: Duration::from_secs_f64(effort.call_seconds),
            glances: 0,
            glances_at_data: 0,
        })
    }

    fn glance(&mut self, tracee: &mut Tracee, context: &mut Context) -> Turn {
        let Some(walk) = context.walk(tracee) else { return Turn::Done(Trace::Unreadable) };
        if !walk.is_cut && !walk.places.contains(&self.returns_to) || any_has(&walk.frames, Role::Compiles) {
            return Turn::Done(Trace::Advances);
        }
        if self.glances == 0 {
            self.has_breakpoint =
                self.may_set_breakpoint && !tracee.would_lose_trap_action() && tracee.stop_at_return(self.returns_to.0);
        }
        if !self.has_breakpoint && self.needs_breakpoint && !self.is_device_wait {
            return Turn::Done(Trace::Unreadable);
        }
        #[cfg(target_arch = "x86_64")]
        {
            self.glances_at_data += u32::from(super::x86::moves_data(tracee, &context.space.memory));
        }
        self.glances += 1;
        if self.glances > GLANCES {
            return Turn::Done(self.conclusion());
        }
        tracee.resume(Resume::Run);
        Turn::Acted
    }

    /// For a call that was not seen to return.
    fn conclusion(&self) -> Trace {
        let faults = page_faults(self.pid, self.tid).saturating_sub(self.faults_before) as f64;
        let fills_memory = faults > WORKING_FAULTS_PER_SECOND * self.started.elapsed().as_secs_f64().max(1.0);
        if fills_memory || 2 * self.glances_at_data > GLANCES {
            Trace::Advances
        } else if self.is_device_wait && !self.has_breakpoint {
            Trace::SeenInCall
        } else {
            Trace::StaysInCall
        }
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
