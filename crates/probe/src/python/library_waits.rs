//! What the frames of a library say of a thread's wait: the loop that it polls in, its lock file, and its pool.

use super::memory::{Form, Heap, LiveFrame};
use super::reach::{Obstacle, Purpose, Reach};
use crate::memory::Memory;
use crate::sources::Sources;
use hangdog_model::{LoopShape, SHORT_TIMEOUT_SECONDS};
use hangdog_runtimes::{Clue, Role, python_has};
use py_spy::Frame;

/// A timeout this large is a time of day, whose distance from the start of the wait is not known.
const EARLIEST_DEADLINE: f64 = 1e9;

/// The library call that a thread is making.
pub struct LibraryCall<'a> {
    heap: Option<&'a Heap<'a>>,
    /// The frames below the user's innermost one, innermost first.
    named: &'a [Frame],
    /// The same frames with their variables, outermost first, where those could be read.
    live: &'a [LiveFrame],
}

impl<'a> LibraryCall<'a> {
    /// `live` are all of the thread's frames, outermost first.
    pub fn new(
        frames: &'a [Frame],
        live: &'a [LiveFrame],
        heap: Option<&'a Heap<'a>>,
        memory: &Memory,
        sources: &Sources,
    ) -> LibraryCall<'a> {
        let count = frames.iter().take_while(|frame| !sources.is_users(memory, &frame.filename)).count();
        LibraryCall { heap, named: &frames[..count], live: &live[live.len().saturating_sub(count)..] }
    }

    /// The outermost frame that has this clue speaks for the rest, which may wait in slices.
    fn clue(&self, clue: Clue) -> Option<(&Heap<'a>, u64)> {
        let heap = self.heap?;
        self.live.iter().find_map(|frame| Some((heap, heap.clue(frame, clue)?)))
    }

    /// Whether the call is known to wait for ever, or for so long that its timeout is only a way of giving up.
    fn is_open_ended(&self) -> bool {
        let Some((heap, timeout)) = self.clue(Clue::Timeout) else { return !self.live.is_empty() };
        let is_long = |seconds: f64| seconds < 0.0 || seconds > SHORT_TIMEOUT_SECONDS && seconds < EARLIEST_DEADLINE;
        heap.is_none(timeout) || heap.number(timeout).is_some_and(is_long)
    }

    /// The shape of its loop, if that is one that hangdog knows.
    pub fn shape(&self) -> Option<LoopShape> {
        let until_timeout = |shape| if self.is_open_ended() { shape } else { LoopShape::Advancing };
        self.named.iter().find_map(|frame| match |role| python_has(&frame.filename, &frame.name, role) {
            is if is(Role::RunsTimers) || is(Role::HandlesOne) => Some(LoopShape::Advancing),
            is if is(Role::Serves) => Some(LoopShape::Retry),
            is if is(Role::PollsUntil) => Some(until_timeout(LoopShape::Poll)),
            is if is(Role::RetriesUntil) => Some(until_timeout(LoopShape::Retry)),
            _ => None,
        })
    }

    /// For a thread that replaces a pool's workers, why one may start although those before it could not.
    pub fn what_workers_depend_on(&self, sources: &mut Sources) -> Option<Obstacle> {
        self.named.iter().find(|frame| python_has(&frame.filename, &frame.name, Role::ReplacesWorkers))?;
        // The thread is mostly running, so its variables often cannot be read. That shows nothing about its workers.
        let Some(((heap, initializer), (_, arguments))) =
            self.clue(Clue::Initializer).zip(self.clue(Clue::InitialArguments))
        else {
            return Some(Obstacle::Unreadable);
        };
        let mut reach = Reach::new(heap, sources, Purpose::Laps).of_task(true);
        reach.add(initializer);
        reach.add(arguments);
        // Within the job, only a thread that works could change a file, and that one acquits by itself.
        reach.finish().err().filter(|it| *it != Obstacle::Files)
    }

    /// The path of the file whose lock it polls for.
    pub fn lock_file(&self) -> Option<String> {
        let (heap, path) = self.clue(Clue::LockFile)?;
        match heap.class_of(path)?.form {
            Form::Bytes => Some(String::from_utf8_lossy(&heap.buffer(path, Form::Bytes)?).into_owned()),
            _ => heap.text(path).map(|path| path.to_string()),
        }
    }
}
