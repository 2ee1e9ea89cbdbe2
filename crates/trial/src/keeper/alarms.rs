//! Notices that a job is giving up, in time for the watcher to see what is left of it.

use crate::job_state::{JobState, Urgent};
use hangdog_judge::hindsight::Alarm;
use hangdog_judge::speaks_of_giving_up;
use hangdog_model::{Ending, Exception, Pid, Position};
use hangdog_runtimes::timeout_in;
use hangdog_sys::proc;

/// A process that fails sooner than this has not been waiting for anyone, so a loop of short trials stays cheap.
const SHORTEST_WAIT_SECONDS: f64 = 0.3;

fn raise(state: &mut JobState, alarm: Alarm, look: Option<Urgent>) {
    let has_others = state.processes.pids.len() > 1;
    if state.raise(alarm)
        && let Some(look) = look.filter(|_| has_others)
    {
        state.ask_for(look);
    }
}

/// For all of the job's output.
pub fn on_output(state: &mut JobState, bytes: &[u8]) {
    if let Some(timeout) = timeout_in(bytes) {
        let alarm = Alarm { at: state.clock.now(), timeout: Some(timeout), ..Alarm::default() };
        raise(state, alarm, Some(Urgent::AfterTimeout));
    }
}

fn of_exception(pid: Pid, exception: &Exception) -> Alarm {
    let words = format!("{}: {}", exception.kind, exception.message);
    let timeout = timeout_in(words.as_bytes());
    let speaks_of_giving_up = timeout.is_some() || speaks_of_giving_up(&words);
    Alarm { at: exception.at_seconds, timeout, speaks_of_giving_up, pid, ..Alarm::default() }
}

/// For an exception that is about to end its process.
pub fn on_exception(state: &mut JobState, pid: Pid, exception: &Exception) {
    let alarm = of_exception(pid, exception);
    if alarm.speaks_of_giving_up {
        raise(state, alarm, Some(Urgent::AfterTimeout));
    }
}

/// `test` is the one that has failed, and when it began.
pub fn on_failed_test(state: &mut JobState, pid: Pid, test: (Position, f64), exception: &Exception) {
    let alarm = Alarm { test: Some(test), ..of_exception(pid, exception) };
    let look = alarm.speaks_of_giving_up.then_some(Urgent::AfterTimeout);
    // Any other failure matters only if it is the first.
    if look.is_some() || !state.alarms.iter().any(|known| known.test.is_some()) {
        raise(state, alarm, look);
    }
}

/// For a rank, or a process that the keeper started, that has ended badly.
pub fn on_failure(state: &mut JobState, ending: &Ending) {
    let is_fault = ending.signal().is_some_and(|signal| signal != libc::SIGABRT && signal != libc::SIGALRM);
    let may_have_waited =
        ending.ended_seconds >= SHORTEST_WAIT_SECONDS || state.processes.pids.iter().any(|&pid| proc::is_stopped(pid));
    let look = (!is_fault && may_have_waited).then_some(Urgent::AfterFailure);
    raise(state, Alarm { at: ending.ended_seconds, pid: ending.pid, ..Alarm::default() }, look);
}
