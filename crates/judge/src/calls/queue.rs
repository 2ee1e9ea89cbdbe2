//! One rank's recorded calls: which it has queued, and which it is waiting for.

use crate::classified::ClassifiedScene;
use hangdog_model::{Collective, Exchange, Process, Thread, library_call};
use hangdog_runtimes::{Role, Roled, blocking_call};

/// The calls of one group that share a series of numbers.
pub type Series<'a> = (&'a str, bool);

pub fn series(call: &Collective) -> Series<'_> {
    (&call.group, call.is_on_device)
}

/// A recorder that answers lists at least the default group.
pub fn has_answered(process: &Process) -> bool {
    !process.collectives.is_empty()
}

pub struct Awaited {
    /// Among its process's collectives.
    pub index: usize,
    /// The thread is inside that very call. Otherwise the call is only the oldest that it may be waiting for.
    pub is_certain: bool,
}

/// The recorded call that a waiting thread is held up by.
pub fn awaited_call(case: &ClassifiedScene, process: &Process, thread: &Thread) -> Option<Awaited> {
    let unfinished = || process.collectives.iter().enumerate().filter(|(_, call)| !call.finished);
    unfinished().next()?;
    let oldest = |is_on_device: bool| {
        // A send that nobody has waited for may be over, and still count as unfinished.
        let calls = unfinished().filter(|(_, call)| call.is_on_device == is_on_device);
        let (index, _) = calls.min_by_key(|(_, call)| call.turn > 0)?;
        Some(Awaited { index, is_certain: false })
    };
    if process.is_stand_in() {
        return oldest(true).or_else(|| oldest(false));
    }
    // On a device the call has returned long since, and the thread waits wherever it next needs a result.
    if case.awaited_runtime(thread.tid).is_some() {
        return oldest(true);
    }
    let entered = Vec::from_iter(library_call(&thread.stack).iter().filter(|frame| frame.has(Role::RecordedCall)));
    let Some(innermost) = entered.first() else {
        // It waits for a call that was begun earlier.
        return blocking_call(&thread.stack).and_then(|_| oldest(false).or_else(|| oldest(true)));
    };
    let is_entered = |call: &Collective| entered.iter().any(|frame| frame.bare_name() == call.op);
    match unfinished().rfind(|(_, call)| !call.is_on_device && is_entered(call)) {
        Some((index, _)) => Some(Awaited { index, is_certain: true }),
        // Not every recorder has sends and receives.
        None if innermost.has(Role::PointToPoint) => oldest(true),
        None => oldest(false).or_else(|| oldest(true)),
    }
}

/// The call at `index`, with those that were queued in one batch with it.
pub fn batch(process: &Process, index: usize) -> &[Collective] {
    let calls = &process.collectives[index..];
    &calls[..1 + calls[1..].iter().take_while(|call| call.joins_previous).count()]
}

/// Whether `theirs`, a call of rank `peer`, is the one that completes `own`, a call of `rank`.
pub fn is_counterpart((rank, own): (u32, &Collective), (peer, theirs): (u32, &Collective)) -> bool {
    series(own) == series(theirs)
        && match (own.exchange, theirs.exchange) {
            (None, None) => own.sequence == theirs.sequence,
            (Some(Exchange::SendTo(to)), Some(Exchange::ReceiveFrom(from))) => (to, from) == (peer, rank),
            (Some(Exchange::ReceiveFrom(from)), Some(Exchange::SendTo(to))) => (to, from) == (rank, peer),
            _ => false,
        }
}

/// How far a member is with a call that another waits for.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Standing {
    /// It has done its part, or has the call at the front of its queue.
    Present,
    /// It has queued the call, but behind another that has not finished.
    Behind,
    Absent,
    Unknown,
}

/// `own` is the waiter's call, and `front` is where the peer's own wait is.
pub fn standing(own: (u32, &Collective), (peer, process): (u32, &Process), front: Option<usize>) -> Standing {
    let call = own.1;
    let completes = |theirs: &Collective| !theirs.finished && is_counterpart(own, (peer, theirs));
    let numbered = || process.collectives.iter().filter(|it| series(it) == series(call) && it.exchange.is_none());
    let is_past = |theirs: &Collective| call.exchange.is_none() && theirs.sequence >= call.sequence;
    let is_queued = process.collectives.iter().any(completes) || numbered().any(is_past);
    let is_held_up = |front: usize| {
        let is_done = numbered().any(|theirs| theirs.finished && is_past(theirs));
        process.collectives[front].is_on_device && !batch(process, front).iter().any(completes) && !is_done
    };
    // The journal counts each side's calls, and so shows a match even where one side is long past it.
    let has_had_turn = |theirs: &Collective| {
        let takes_any =
            theirs.exchange == Some(Exchange::ReceiveFromAny) && matches!(call.exchange, Some(Exchange::SendTo(_)));
        takes_any || theirs.turn >= call.turn && is_counterpart(own, (peer, theirs))
    };
    if !has_answered(process) {
        Standing::Unknown
    } else if call.turn > 0 {
        if process.collectives.iter().any(has_had_turn) { Standing::Present } else { Standing::Absent }
    } else if !is_queued {
        Standing::Absent
    } else if call.is_on_device && front.is_some_and(is_held_up) {
        Standing::Behind
    } else {
        Standing::Present
    }
}
