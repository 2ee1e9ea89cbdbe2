//! Everything that stops a thread: taking its registers, and following it to see whether it gets anywhere.

mod call;
pub mod code;
#[cfg(target_arch = "x86_64")]
mod laps;
mod looks;
mod python_laps;
#[cfg(target_arch = "x86_64")]
mod stepper;
mod ticks;
pub mod tracee;
#[cfg(target_arch = "x86_64")]
mod x86;

use crate::native::{Binaries, Snapshot, Space, Walk};
use crate::python::{Interpreter, Loop, Ticking};
use crate::sources::Sources;
use crate::waits::Syscall;
use call::CallWatch;
use hangdog_model::{Pid, Trace};
use python_laps::{Habits, LapWatch};
use std::collections::HashMap;
use std::rc::Rc;
use std::time::{Duration, Instant};
use tracee::{Stop, Tracee};

/// A starved thread must get a core before it can stop.
const STOP_DEADLINE: Duration = Duration::from_secs(2);

pub struct Target {
    pub pid: Pid,
    pub tid: Pid,
    pub walk: Walk,
    /// How long each of its sleeps lasts, if it sleeps.
    pub period_seconds: Option<f64>,
    pub uses_device: bool,
    /// The Python loop that it is in, if that can be watched.
    pub python_loop: Option<Rc<Loop>>,
    /// The tasks of the event loop that it is idle in, if their timers may only tick.
    pub ticking: Option<Rc<Ticking>>,
}

/// What the followers read the job through.
pub struct Readers<'a> {
    pub spaces: &'a mut HashMap<Pid, Space>,
    pub binaries: &'a Binaries,
    pub interpreters: &'a mut HashMap<Pid, Interpreter>,
    pub sources: &'a mut Sources,
}

#[derive(Clone, Copy)]
pub struct Effort {
    /// How long a wait inside a library call is watched.
    pub call_seconds: f64,
    /// Go on after one thread has been seen to advance.
    pub exhaustive: bool,
    /// A breakpoint would outlive us if we were killed, and end the job when it was hit.
    pub may_set_breakpoints: bool,
}

/// What a follower wants after looking at its thread.
enum Turn {
    /// It had something to do, so the next stop may be near.
    Acted,
    Waiting,
    Done(Trace),
}

struct Context<'a> {
    space: &'a mut Space,
    binaries: &'a Binaries,
    interpreter: Option<&'a mut Interpreter>,
    sources: &'a mut Sources,
}

impl Context<'_> {
    fn walk(&mut self, tracee: &Tracee) -> Option<Walk> {
        let snapshot = snapshot(self.space, tracee)?;
        Some(self.space.walk(self.binaries, &snapshot))
    }
}

trait Follower {
    /// `tracee` is empty while the thread runs free.
    fn turn(&mut self, tracee: &mut Option<Tracee>, context: &mut Context, tracer: &mut Tracer) -> Turn;
}

fn snapshot(space: &Space, tracee: &Tracee) -> Option<Snapshot> {
    let [pc, sp, frame_pointer, link] = Tracee::place(&tracee.registers()?);
    Some(Snapshot::take(&space.memory, pc, sp, Some((frame_pointer, link))))
}

/// Waits without a blocking call, briefly at first: a single step takes microseconds.
#[derive(Default)]
struct Backoff(u32);

impl Backoff {
    fn pause(&mut self, acted: bool) {
        self.0 = if acted { 0 } else { self.0 + 1 };
        if let Some(round) = self.0.checked_sub(40) {
            std::thread::sleep(Duration::from_micros(10 << (round / 2).min(9)));
        }
    }
}

/// Must stay on one thread, since only the thread that attached may use ptrace.
#[derive(Default)]
pub struct Tracer {
    /// Threads that have not yet stopped, and so could not be let go. They are when this thread ends, at the latest.
    leaving: Vec<Tracee>,
    /// The first burst of each thread's loop, which later ones are compared with.
    #[cfg(target_arch = "x86_64")]
    first_bursts: HashMap<Pid, laps::Burst>,
    /// What each thread's Python loop was seen to repeat.
    habits: HashMap<Pid, Habits>,
    /// The state in which each thread's event loop was first seen.
    tick_states: HashMap<Pid, u64>,
    /// The signal that each stopped process was found stopped by.
    pub stop_signals: HashMap<Pid, i32>,
    pub denied: bool,
    pub used: bool,
}

impl Tracer {
    pub fn forget(&mut self) {
        #[cfg(target_arch = "x86_64")]
        self.first_bursts.clear();
        self.habits.clear();
        self.tick_states.clear();
        self.stop_signals.clear();
    }

    /// Whether the native loop that a thread was stepped through prints.
    #[cfg(target_arch = "x86_64")]
    pub fn has_seen_printing(&self, tid: Pid) -> bool {
        self.first_bursts.get(&tid).is_some_and(|burst| burst.prints)
    }

    #[cfg(not(target_arch = "x86_64"))]
    pub fn has_seen_printing(&self, _: Pid) -> bool {
        false
    }

    pub fn habits(&self, tid: Pid) -> Option<&Habits> {
        self.habits.get(&tid)
    }

    fn seize(&mut self, pid: Pid, tid: Pid) -> Option<Tracee> {
        // A stop would end a socket's lingering for good, and the call would not say so.
        if Syscall::read(pid, tid).is_some_and(|call| call.number == libc::SYS_close) {
            return None;
        }
        let tracee = Tracee::seize(pid, tid);
        // The kernel also refuses a thread that is exiting, whose memory is gone before it is a zombie.
        let is_alive = || hangdog_sys::proc::thread_stat(pid, tid).is_some_and(|stat| stat.vsize > 0);
        self.denied |= tracee.as_ref().is_err_and(|error| error.raw_os_error() != Some(libc::ESRCH) && is_alive());
        self.used |= tracee.is_ok();
        tracee.ok()
    }

    /// Says whether all have been let go.
    pub fn release_stragglers(&mut self) -> bool {
        let released = Vec::from_iter(self.leaving.extract_if(.., Tracee::try_release));
        self.leaving.extend(released.iter().filter_map(Tracee::after_exec));
        self.leaving.is_empty()
    }

    fn release_all(&mut self) {
        let (deadline, mut backoff) = (Instant::now() + STOP_DEADLINE, Backoff::default());
        while !self.release_stragglers() && Instant::now() < deadline {
            backoff.pause(false);
        }
    }

    /// Stops each thread just long enough to copy its registers and stack.
    pub fn snapshots(&mut self, threads: &[(Pid, Pid)], spaces: &HashMap<Pid, Space>) -> HashMap<Pid, Snapshot> {
        let mut waiting: Vec<Tracee> = threads.iter().filter_map(|&(pid, tid)| self.seize(pid, tid)).collect();
        let (deadline, mut backoff) = (Instant::now() + STOP_DEADLINE, Backoff::default());
        let mut taken = HashMap::new();
        while !waiting.is_empty() && Instant::now() < deadline {
            let stopped: Vec<Tracee> = waiting.extract_if(.., |tracee| tracee.poll().is_some()).collect();
            backoff.pause(!stopped.is_empty());
            for mut tracee in stopped {
                if let Some(Stop::Group(signal)) = tracee.poll() {
                    self.stop_signals.insert(tracee.pid, signal);
                }
                taken.extend(spaces.get(&tracee.pid).and_then(|space| Some((tracee.tid, snapshot(space, &tracee)?))));
                self.leaving.push(tracee);
                self.release_stragglers();
            }
        }
        self.leaving.append(&mut waiting);
        self.release_stragglers();
        taken
    }

    /// Follows all the threads at once, until one advances or each has shown that it does not.
    pub fn follow(
        &mut self,
        targets: &[Target],
        Readers { spaces, binaries, interpreters, sources }: Readers,
        effort: Effort,
        keep_going: &mut dyn FnMut() -> bool,
    ) -> HashMap<Pid, Trace> {
        let mut active: Vec<_> = targets.iter().map(|target| (target, follower(target, effort), None)).collect();
        let (mut traces, mut backoff) = (HashMap::new(), Backoff::default());
        let mut advanced = false;
        while !active.is_empty() && !advanced && keep_going() {
            let mut acted = false;
            active.retain_mut(|(target, follower, tracee)| {
                let turn = match (follower, spaces.get_mut(&target.pid)) {
                    (Some(follower), Some(space)) => {
                        let interpreter = interpreters.get_mut(&target.pid);
                        follower.turn(tracee, &mut Context { space, binaries, interpreter, sources }, self)
                    }
                    _ => Turn::Done(Trace::Unreadable),
                };
                acted |= matches!(turn, Turn::Acted);
                let Turn::Done(trace) = turn else { return true };
                advanced |= trace == Trace::Advances && !effort.exhaustive;
                traces.insert(target.tid, trace);
                self.leaving.extend(tracee.take());
                false
            });
            self.release_stragglers();
            backoff.pause(acted);
        }
        self.leaving.extend(active.into_iter().filter_map(|(_, _, tracee)| tracee));
        self.release_all();
        traces
    }
}

fn follower(target: &Target, effort: Effort) -> Option<Box<dyn Follower>> {
    if let Some(watch) = CallWatch::new(target, effort) {
        return Some(Box::new(watch));
    }
    if let Some(watch) = ticks::TickWatch::new(target) {
        return Some(Box::new(watch));
    }
    if let Some(watch) = LapWatch::new(target) {
        return Some(Box::new(watch));
    }
    #[cfg(target_arch = "x86_64")]
    return Some(Box::new(stepper::Stepper::new(target)));
    #[cfg(not(target_arch = "x86_64"))]
    None
}

/// Whether a stop ends the following, because the job's own business has come in between.
fn is_foreign(stop: Stop) -> bool {
    matches!(stop, Stop::Group(_) | Stop::Gone)
}
