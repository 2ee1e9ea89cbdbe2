//! Watches an event loop whose timers may only tick. It reads memory alone, and stops nothing.
//!
//! The loop ticks if its state is the same at every reading for as long as the suspicion lasts, and no data reaches it.

use super::tracee::Tracee;
use super::{Context, Follower, Target, Tracer, Turn};
use crate::python::Ticking;
use hangdog_model::{Pid, Trace};
use hangdog_sys::proc;
use std::rc::Rc;
use std::time::{Duration, Instant};

/// A slower lap is not sat out here. A later examination sees it, since the stall is given that long.
const WATCHED_SECONDS: std::ops::RangeInclusive<f64> = 1.05..=5.0;
/// A reading can catch a task halfway through its lap, so one that differs is taken again, this often.
const MOST_TRIES: u32 = 4;
const BETWEEN_TRIES: Duration = Duration::from_millis(13);

pub struct TickWatch {
    pid: Pid,
    tid: Pid,
    ticking: Rc<Ticking>,
    due: Instant,
    tries: u32,
    has_begun: bool,
}

impl TickWatch {
    pub fn new(target: &Target) -> Option<TickWatch> {
        let ticking = target.ticking.clone()?;
        Some(TickWatch { pid: target.pid, tid: target.tid, ticking, due: Instant::now(), tries: 0, has_begun: false })
    }

    fn state(&self, context: &mut Context) -> Option<u64> {
        let read_bytes = proc::task_text(self.pid, self.tid, "io").and_then(|io| proc::number(&io, "rchar"));
        Some(crate::digest((self.ticking.state(&context.space.memory, context.sources)?, read_bytes)))
    }
}

impl Follower for TickWatch {
    fn turn(&mut self, _: &mut Option<Tracee>, context: &mut Context, tracer: &mut Tracer) -> Turn {
        if Instant::now() < self.due {
            return Turn::Waiting;
        }
        let state = self.state(context);
        if state.is_none_or(|state| state != *tracer.tick_states.entry(self.tid).or_insert(state)) {
            (self.tries, self.due) = (self.tries + 1, Instant::now() + BETWEEN_TRIES);
            return if self.tries < MOST_TRIES { Turn::Waiting } else { Turn::Done(Trace::Advances) };
        } else if self.has_begun {
            return Turn::Done(Trace::Repeats);
        }
        let seconds = (1.1 * self.ticking.lap_seconds).clamp(*WATCHED_SECONDS.start(), *WATCHED_SECONDS.end());
        (self.has_begun, self.tries, self.due) = (true, 0, Instant::now() + Duration::from_secs_f64(seconds));
        Turn::Waiting
    }
}
