//! What a thread's wait, loop and trace say about it, apart from any other thread.

use hangdog_model::{LoopShape, Process, Thread, Timers, Trace, WaitKind};
use hangdog_runtimes::blocking_call;

/// How far from the moment at which a job gave up a wait may expire, and still be the one that made it.
const EXPIRY_SLACK_SECONDS: f64 = 2.0;

pub fn is_in_blocking_call(thread: &Thread) -> bool {
    blocking_call(&thread.stack).is_some()
}

/// Whether a thread was followed, and found all the while in one call that waits for a peer or a device.
pub fn stays_in_call(thread: &Thread) -> bool {
    matches!(thread.trace, Some(Trace::StaysInCall | Trace::SeenInCall))
}

pub fn loop_shape(thread: &Thread) -> Option<LoopShape> {
    thread.python.as_ref().filter(|python| !python.advanced)?.in_loop
}

/// Whether a Python thread has been watched going round a loop that changes nothing.
pub fn was_seen_to_poll(thread: &Thread) -> bool {
    matches!(loop_shape(thread), Some(LoopShape::Open | LoopShape::Endless)) && thread.trace == Some(Trace::Repeats)
}

/// Whether a Python thread repeats a timed wait for something, as opposed to looking and sleeping.
pub fn retries(thread: &Thread) -> bool {
    let awaits_something = wait_kind(thread).is_some_and(|kind| ![WaitKind::Sleep, WaitKind::Gil].contains(&kind));
    loop_shape(thread) == Some(LoopShape::Retry)
        || was_seen_to_poll(thread) && awaits_something && lap_of_tasks(thread).is_none()
}

/// Whether a Python thread looks again and again, and at most sleeps between.
pub fn polls(thread: &Thread) -> bool {
    loop_shape(thread) == Some(LoopShape::Poll) || was_seen_to_poll(thread) && !retries(thread)
}

/// For an event loop whose timers may only tick: how long its slowest task takes to go round.
pub fn lap_of_tasks(thread: &Thread) -> Option<f64> {
    let Timers::Tick(seconds) = thread.python.as_ref()?.timers? else { return None };
    Some(seconds)
}

/// Whether a process has a connection that leads out of the job.
pub fn talks_outside(process: &Process) -> bool {
    let mut waits = process.threads.iter().flat_map(|thread| &thread.wait);
    !process.connections.is_empty() || waits.any(|wait| !wait.connections.is_empty())
}

pub fn timeout(thread: &Thread) -> Option<f64> {
    thread.wait.as_ref()?.timeout_seconds
}

pub fn wait_kind(thread: &Thread) -> Option<WaitKind> {
    thread.wait.as_ref().map(|wait| wait.on)
}

/// Under pytest such a timer is the test's timeout, and shells catch the signal as a matter of course.
pub fn may_get_alarm(process: &Process, thread: &Thread) -> bool {
    process.has_timer
        && process.position.test.is_none()
        && !process.shell_polls
        && wait_kind(thread) != Some(WaitKind::Child)
}

/// Whether a thread waits as the C library does for a timer that is to start a thread.
pub fn awaits_timer(process: &Process, thread: &Thread) -> bool {
    process.has_timer && wait_kind(thread) == Some(WaitKind::Signal)
}

/// When a thread's timed wait runs out, on the trial's clock. A sleep is no such wait: running out is all that it can do.
pub fn expiry(thread: &Thread, seen_at: f64) -> Option<f64> {
    let wait = thread.wait.as_ref().filter(|wait| wait.on != WaitKind::Sleep && thread.sleeps == 0)?;
    Some(seen_at - thread.idle_seconds + wait.timeout_seconds?)
}

/// Whether a thread's timed wait ran out at about this moment.
pub fn expires_at(thread: &Thread, seen_at: f64, moment: f64) -> bool {
    expiry(thread, seen_at).is_some_and(|expiry| (expiry - moment).abs() <= EXPIRY_SLACK_SECONDS)
}
