//! The loop that a Python thread or task is in, and its state at one moment.
//!
//! A loop whose whole state comes back, lap after lap, will go on until something else acts.

use super::memory::{Heap, LiveFrame, Object, Runtime};
use super::reach::{Footprint, Obstacle, Place, Purpose, Reach};
use super::stacks::own_frames;
use crate::memory::Memory;
use crate::ownership::is_standard_library;
use crate::sources::Sources;
use crate::syntax::{OpenLoop, Uses};
use hangdog_model::SHORT_TIMEOUT_SECONDS;
use hangdog_runtimes::{Role, python_has};
use py_spy::{Frame, StackTrace};

/// What is assumed of a loop that does not sleep.
const SHORTEST_LAP_SECONDS: f64 = 1e-8;

/// Whose frames a loop is among.
#[derive(Clone, Copy)]
pub enum Runner {
    /// With its `pthread_t`.
    Thread(u64),
    Task(Object),
}

impl Runner {
    fn is_task(self) -> bool {
        matches!(self, Runner::Task(_))
    }
}

pub struct Loop {
    runtime: Runtime,
    runner: Runner,
    /// How many frames there are outside its own.
    depth: usize,
    /// The function of its own frame.
    function: String,
    pub source: OpenLoop,
    /// What the loops around it use, in each frame of the user's by its depth. They show whether it was left and entered again.
    around: Vec<(usize, Uses)>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub struct LoopState {
    /// Where the loop's own frame is.
    pub instruction: i32,
    /// A digest of where all the thread's frames are.
    pub place: u64,
    /// A digest of that, and of all that the loop can read.
    pub whole: u64,
}

/// The innermost frame that is in an open loop, by its place in the stack.
fn frame_with_loop(frames: &[Frame], runner: Runner, memory: &Memory, sources: &mut Sources) -> Option<usize> {
    frames.iter().position(|frame| {
        let mut syntax = || sources.syntax(memory, &frame.filename);
        !is_standard_library(&frame.filename)
            && syntax().is_some_and(|it| it.is_in_open_loop(frame.line as u32, runner.is_task()))
    })
}

impl Loop {
    /// `all` are the runner's frames, innermost first.
    pub fn find(
        all: &[Frame],
        runner: Runner,
        runtime: Runtime,
        memory: &Memory,
        sources: &mut Sources,
    ) -> Option<Loop> {
        let frames = own_frames(all);
        let index = frame_with_loop(frames, runner, memory, sources)?;
        let depth_of = |index: usize| all.len() - 1 - index;
        let (mut around, mut is_caught) = (Vec::new(), false);
        for (outer, frame) in frames.iter().enumerate().skip(index) {
            if !sources.is_users(memory, &frame.filename) {
                continue;
            }
            let syntax = sources.syntax(memory, &frame.filename);
            is_caught |= outer > index && syntax.as_ref().is_none_or(|it| it.is_caught(frame.line as u32));
            around.extend(syntax.and_then(|it| it.outermost_loop(frame.line as u32)).map(|it| (depth_of(outer), it)));
        }
        let frame = &frames[index];
        let source =
            sources.syntax(memory, &frame.filename)?.open_loop(frame.line as u32, is_caught, runner.is_task())?;
        let function = frame.name.clone();
        Some(Loop { runtime, runner, depth: depth_of(index), function, source, around })
    }

    /// Tells it from the thread's other loops.
    pub fn identity(&self) -> u64 {
        crate::digest((self.depth, &self.function, &self.source.lines))
    }

    /// Whether a sample of the thread is inside it. An instruction that only jumps may have no line.
    pub fn holds(&self, trace: &StackTrace) -> bool {
        let is_inside = |frame: &Frame| frame.line == 0 || self.source.lines.contains(&(frame.line as u32));
        trace.frames.iter().rev().nth(self.depth).is_some_and(|frame| frame.name == self.function && is_inside(frame))
    }

    fn all_frames(&self, heap: &Heap) -> Option<Vec<LiveFrame>> {
        match self.runner {
            Runner::Thread(id) => heap.frames(id),
            Runner::Task(task) => Some(super::tasks::chain_of_awaits(heap, task)),
        }
    }

    fn frames(&self, heap: &Heap) -> Result<Vec<LiveFrame>, Obstacle> {
        let is_own = |frame: &LiveFrame| self.function.rsplit('.').next() == Some(&frame.code.name);
        self.all_frames(heap).filter(|frames| frames.get(self.depth).is_some_and(is_own)).ok_or(Obstacle::Unreadable)
    }

    fn add_own_uses(&self, reach: &mut Reach, heap: &Heap, frames: &[LiveFrame]) {
        reach.add_uses(&self.source.uses, &Place::of_frame(heap, &frames[self.depth]), |_| false);
    }

    /// All that the loop can read, or why watching it would be of no use. The thread may be running.
    pub fn footprint(&self, heap: &Heap, sources: &mut Sources) -> Result<Footprint, Obstacle> {
        let mut reach = Reach::new(heap, sources, Purpose::Laps).of_task(self.runner.is_task());
        self.add_own_uses(&mut reach, heap, &self.frames(heap)?);
        reach.finish().map(|_| reach.footprint)
    }

    /// Whether the thread is in the loop's own frame, which does the same on every lap until another thread stops it.
    /// `effects` is all that the thread can change.
    pub fn is_routine(&self, heap: &Heap, effects: &Footprint) -> bool {
        let (Some(routine), Ok(frames)) = (&self.source.routine, self.frames(heap)) else { return false };
        let place = Place::of_frame(heap, &frames[self.depth]);
        frames[self.depth + 1..].iter().all(|inner| is_standard_library(&inner.code.file))
            && routine.flags.iter().all(|flag| place.is_boolean(flag) && !effects.assigns(flag))
    }

    /// Whether the thread is inside `logging`, whose writes are no work.
    pub fn is_logging(&self, memory: &Memory) -> bool {
        let frames = self.all_frames(&Heap::new(memory, self.runtime)).unwrap_or_default();
        frames.last().is_some_and(|frame| python_has(&frame.code.file, &frame.code.name, Role::Prints))
    }

    /// Whether it will give up with an error so soon that it is only pausing. Each lap lasts at least `lap_seconds`.
    pub fn may_give_up_soon(&self, memory: &Memory, lap_seconds: f64) -> bool {
        let (heap, laps) =
            (Heap::new(memory, self.runtime), SHORT_TIMEOUT_SECONDS / lap_seconds.max(SHORTEST_LAP_SECONDS));
        let Ok(frames) = self.frames(&heap) else { return true };
        !self.source.uses.give_ups.are_beyond(&Place::of_frame(&heap, &frames[self.depth]), SHORT_TIMEOUT_SECONDS, laps)
    }

    /// Where the loop's own frame is. The thread may be running.
    pub fn instruction(&self, memory: &Memory) -> Option<i32> {
        Some(self.frames(&Heap::new(memory, self.runtime)).ok()?[self.depth].instruction)
    }

    /// For a thread that is stopped, or asleep.
    pub fn state(&self, memory: &Memory, sources: &mut Sources) -> Result<LoopState, Obstacle> {
        let heap = &Heap::new(memory, self.runtime);
        let frames = self.frames(heap)?;
        let place = crate::digest(Vec::from_iter(frames.iter().map(|frame| (frame.code.address, frame.instruction))));
        let mut reach = Reach::new(heap, sources, Purpose::Laps).of_task(self.runner.is_task());
        reach.note(place);
        reach.add_progress(&frames[self.depth]);
        self.add_own_uses(&mut reach, heap, &frames);
        // The waits of Python's own library hold their deadlines, which are new on each lap.
        for inner in frames[self.depth + 1..].iter().filter(|frame| !Reach::is_listed(heap, frame)) {
            reach.add_frame(inner);
        }
        reach.finish()?;

        reach.widen();
        for outer in &frames[..self.depth] {
            reach.add_progress(outer);
        }
        for (depth, uses) in &self.around {
            let is_idle = |name: &_| *depth == self.depth && self.source.uses.idle_variables.contains(name);
            reach.add_uses(uses, &Place::of_frame(heap, &frames[*depth]), is_idle);
        }
        Ok(LoopState { instruction: frames[self.depth].instruction, place, whole: reach.finish()? })
    }
}
