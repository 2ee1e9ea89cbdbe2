//! Which of Python's locks a thread wants and holds.
//!
//! A plain lock records no owner, so holders are read from the source around each frame, and each name is then looked
//! up among the live objects. A re-entrant lock and the importer's do record theirs.

use super::memory::{Heap, LiveFrame, Object};
use crate::memory::Memory;
use crate::ownership::is_standard_library;
use crate::sources::Sources;
use hangdog_runtimes::Clue;
use py_spy::Frame;

const OWNER_OF_RLOCK: u64 = 24;

/// The lock that a thread is taking, and those that it holds, as the user's source calls them.
pub fn by_name(frames: &[Frame], memory: &Memory, sources: &mut Sources) -> (Option<String>, Vec<String>) {
    // Entering a condition takes its lock one frame further in.
    let frames = &frames[usize::from(frames.len() > 1 && frames[0].name.ends_with("__enter__"))..];
    let (mut wanted, mut held) = (None, Vec::new());
    for (depth, frame) in frames.iter().enumerate().filter(|(_, frame)| !is_standard_library(&frame.filename)) {
        if depth > 0 && !sources.is_users(memory, &frame.filename) {
            continue;
        }
        let Some(syntax) = sources.syntax(memory, &frame.filename) else { continue };
        let mut here = syntax.locks_held(frame.line as u32);
        if depth == 0 {
            wanted = syntax.lock_wanted(frame.line as u32);
            if let Some(position) = here.iter().rposition(|lock| Some(lock) == wanted.as_ref()) {
                here.remove(position);
            }
        }
        held.extend(here);
    }
    (wanted, held)
}

/// A lock that a thread is taking.
pub struct Wanted {
    pub address: Option<Object>,
    /// The `pthread_t` of its holder, if it records one.
    pub owner: Option<u64>,
}

/// The native lock that an expression stands for. A condition stands for its lock.
fn lock_at(heap: &Heap, frame: &LiveFrame, expression: &str) -> Option<Object> {
    let object = heap.at_path(frame, expression)?;
    let lock = heap.attribute(object, "_lock").unwrap_or(object);
    ["_thread.lock", "_thread.RLock"].contains(&&*heap.class_of(lock)?.native().name).then_some(lock)
}

/// For a thread that is blocked. `frames` are innermost first, and `live` outermost first.
pub fn wanted(heap: &Heap, frames: &[Frame], live: &[LiveFrame], sources: &mut Sources) -> Option<Wanted> {
    let (frame, innermost) = (frames.first()?, live.last()?);
    if let Some(owner) = heap.clue(innermost, Clue::Owner) {
        return Some(Wanted { address: None, owner: Some(heap.number(owner)? as u64) });
    }
    let expression = sources.syntax(heap.memory, &frame.filename)?.lock_wanted(frame.line as u32)?;
    // A condition, a thread and the like wait on a lock of their own making, which nobody holds.
    if is_standard_library(&frame.filename)
        && !expression.contains('.')
        && heap.variable(innermost, &expression).is_some()
    {
        return None;
    }
    let lock = lock_at(heap, innermost, &expression)?;
    let is_reentrant = heap.class_of(lock)?.native().name == "_thread.RLock";
    Some(Wanted { address: Some(lock), owner: heap.pointer(lock, OWNER_OF_RLOCK).filter(|_| is_reentrant) })
}

/// The locks that a thread holds, in a library's frames as in the user's. `wanted` is the one that it is taking.
pub fn held(
    heap: &Heap,
    frames: &[Frame],
    live: &[LiveFrame],
    wanted: Option<Object>,
    sources: &mut Sources,
) -> Vec<Object> {
    let (mut all, mut wanted) = (Vec::new(), wanted);
    for (depth, (frame, live)) in frames.iter().zip(live.iter().rev()).enumerate() {
        let Some(syntax) = sources.syntax(heap.memory, &frame.filename) else { continue };
        let line = frame.line as u32;
        let mut here = Vec::from_iter(syntax.locks_held(line).iter().filter_map(|name| lock_at(heap, live, name)));
        // The source counts a lock as held from the line that takes it. A condition's is taken one frame further in.
        if let Some(last) = here.iter().rposition(|&lock| Some(lock) == wanted && depth < 2) {
            here.remove(last);
            wanted = None;
        }
        all.extend(here);
    }
    // A thread gives a condition's lock back while it waits on it.
    let waiting = live.last().filter(|frame| &*frame.code.name == "wait");
    let given_back = waiting.and_then(|frame| lock_at(heap, frame, "self"));
    all.retain(|&lock| Some(lock) != given_back);
    all
}
