//! Notices that a job is giving up, in time for the watcher to see what is left of it.

use crate::board::{Board, Urgent};
use hangdog_judge::hindsight::Alarm;
use hangdog_judge::speaks_of_giving_up;
use hangdog_model::{Ending, Exception, Pid, Position};
use hangdog_probe::proc;
use hangdog_runtimes::timeout_in;

/// A process that fails sooner than this has not been waiting for anyone, so a loop of short trials stays cheap.
const SHORTEST_WAIT_SECONDS: f64 = 0.3;

fn raise(board: &mut Board, alarm: Alarm, look: Option<Urgent>) {
    let has_others = board.pids.len() > 1;
    if board.raise(alarm)
        && let Some(look) = look.filter(|_| has_others)
    {
        board.ask_for(look);
    }
}

/// For all of the job's output.
pub fn on_output(board: &mut Board, bytes: &[u8]) {
    if let Some(timeout) = timeout_in(bytes) {
        let alarm = Alarm { at: board.clock.now(), timeout: Some(timeout), ..Alarm::default() };
        raise(board, alarm, Some(Urgent::AfterTimeout));
    }
}

fn of_exception(pid: Pid, exception: &Exception) -> Alarm {
    let words = format!("{}: {}", exception.kind, exception.message);
    let timeout = timeout_in(words.as_bytes());
    let speaks_of_giving_up = timeout.is_some() || speaks_of_giving_up(&words);
    Alarm { at: exception.at_seconds, timeout, speaks_of_giving_up, pid, ..Alarm::default() }
}

/// For an exception that is about to end its process.
pub fn on_exception(board: &mut Board, pid: Pid, exception: &Exception) {
    let alarm = of_exception(pid, exception);
    if alarm.speaks_of_giving_up {
        raise(board, alarm, Some(Urgent::AfterTimeout));
    }
}

/// `test` is the one that has failed, and when it began.
pub fn on_failed_test(board: &mut Board, pid: Pid, test: (Position, f64), exception: &Exception) {
    let alarm = Alarm { test: Some(test), ..of_exception(pid, exception) };
    let look = alarm.speaks_of_giving_up.then_some(Urgent::AfterTimeout);
    // Any other failure matters only if it is the first.
    if look.is_some() || !board.alarms.iter().any(|known| known.test.is_some()) {
        raise(board, alarm, look);
    }
}

/// For a rank, or a process that the keeper started, that has ended badly.
pub fn on_failure(board: &mut Board, ending: &Ending) {
    let is_fault = ending.signal().is_some_and(|signal| signal != libc::SIGABRT && signal != libc::SIGALRM);
    let is_stopped = |&pid: &Pid| proc::stat(pid).is_some_and(|stat| stat.state == 'T');
    let may_have_waited = ending.ended_seconds >= SHORTEST_WAIT_SECONDS || board.pids.iter().any(is_stopped);
    let look = (!is_fault && may_have_waited).then_some(Urgent::AfterFailure);
    raise(board, Alarm { at: ending.ended_seconds, pid: ending.pid, ..Alarm::default() }, look);
}
