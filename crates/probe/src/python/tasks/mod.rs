//! The suspended tasks of an event loop, read from the interpreter's memory, and what each of them waits for.

mod dead;
mod objects;
mod timers;

pub use objects::{TaskLists, chain_of_awaits};
pub use timers::Ticking;

use super::memory::{Heap, LiveFrame, Object, Runtime};
use super::reading::Readings;
use crate::memory::Memory;
use crate::sources::Sources;
use hangdog_model::{Death, Frame, LoopShape, Tasks, Thread, Timers};
use hangdog_runtimes::{Clue, Role, Roled};
use std::collections::{BTreeSet, HashMap};

/// A loop with more kinds of task is shown in part.
const MOST_KINDS: usize = 256;
/// A semaphore may have any number of holders.
const MOST_HOLDERS: usize = 16;

struct Task {
    object: Object,
    /// Outermost first.
    frames: Vec<LiveFrame>,
    waiter: Object,
    /// The positions of the tasks that it awaits, or that hold the lock that it wants.
    waits_for: Vec<usize>,
}

/// An event loop that has nothing to run.
struct EventLoop<'a> {
    heap: &'a Heap<'a>,
    runtime: Runtime,
    object: Object,
    tasks: Vec<Task>,
    /// The position of each task, by its address.
    positions: HashMap<Object, usize>,
    ended: Vec<Object>,
    /// The positions of the tasks that the loop is run for.
    main: Vec<usize>,
}

impl<'a> EventLoop<'a> {
    /// The innermost loop that a thread runs.
    fn read(heap: &'a Heap<'a>, runtime: Runtime, thread_id: u64, lists: Option<TaskLists>) -> Option<EventLoop<'a>> {
        let frames = heap.frames(thread_id)?;
        let clue = |clue| frames.iter().rev().find_map(|frame| heap.clue(frame, clue));
        let object = clue(Clue::EventLoop)?;
        let (mut tasks, mut ended) = (Vec::new(), Vec::new());
        for task in objects::of_loop(heap, frames.last()?, object, lists)? {
            match objects::waiter(heap, task) {
                Some(waiter) => {
                    tasks.push(Task {
                        object: task,
                        frames: chain_of_awaits(heap, task),
                        waiter,
                        waits_for: Vec::new(),
                    });
                }
                None => ended.push(task),
            }
        }
        let positions = tasks.iter().enumerate().map(|(position, task)| (task.object, position)).collect();
        let mut found = EventLoop { heap, runtime, object, tasks, positions, ended, main: Vec::new() };
        found.main = clue(Clue::MainTask).map(|main| found.tasks_in(main, 0)).unwrap_or_default();
        found.link();
        Some(found)
    }

    /// The tasks that an object stands for: itself, or those that it gathers or holds.
    fn tasks_in(&self, object: Object, depth: u32) -> Vec<usize> {
        const DEEPEST: u32 = 4;
        if let Some(&position) = self.positions.get(&object) {
            return vec![position];
        }
        let children = self.heap.attribute(object, "_children").unwrap_or(object);
        let children = self.heap.contents(children).filter(|_| depth < DEEPEST).unwrap_or_default();
        children.into_iter().flat_map(|child| self.tasks_in(child, depth + 1)).collect()
    }

    /// Finds whom each task waits for.
    fn link(&mut self) {
        let heap = self.heap;
        let wanted = Vec::from_iter(self.tasks.iter().map(|task| heap.clue(task.frames.last()?, Clue::TaskLock)));
        let mut holders: HashMap<Object, Vec<usize>> = HashMap::new();
        for (position, task) in self.tasks.iter().enumerate() {
            let mut held = Vec::from_iter(task.frames.iter().flat_map(|frame| objects::entered(heap, frame)));
            // What a task is still entering is on its stack already, and a condition is let go while it is waited on.
            let entering = task.frames.iter().find(|frame| &*frame.code.name == "__aenter__");
            let waiting = task.frames.last().filter(|_| wanted[position].is_none());
            let not_held = entering.into_iter().chain(waiting).filter_map(|frame| heap.variable(frame, "self"));
            for object in not_held {
                if let Some(last) = held.iter().rposition(|&it| it == object) {
                    held.remove(last);
                }
            }
            for object in held {
                let holders = holders.entry(heap.attribute(object, "_lock").unwrap_or(object)).or_default();
                holders.extend((holders.len() < MOST_HOLDERS).then_some(position));
            }
        }
        for (position, lock) in wanted.into_iter().enumerate() {
            let task = &self.tasks[position];
            let awaited = task.frames.iter().rev().take(2).find_map(|frame| heap.clue(frame, Clue::Tasks));
            self.tasks[position].waits_for = match lock {
                Some(lock) => holders.get(&lock).cloned().unwrap_or_default(),
                None => self.tasks_in(awaited.unwrap_or(task.waiter), 0),
            };
        }
    }

    /// Frames as the scene keeps them, innermost first.
    fn stack(&self, frames: &[LiveFrame], sources: &mut Sources) -> Vec<Frame> {
        let lines = frames.iter().rev().map(|frame| (frame, self.heap.line_of_frame(frame)));
        described(self.heap.memory, lines, sources)
    }

    /// The tasks with those that are alike made one. `timed` are the positions of those that a timer will wake.
    fn folded(&self, timed: &BTreeSet<usize>, sources: &mut Sources) -> Vec<Tasks> {
        let (mut kinds, mut known, mut kind_of) = (Vec::<Tasks>::new(), HashMap::new(), Vec::new());
        // The main task comes first, so that it is never among those that are left out.
        let mut order = Vec::from_iter(0..self.tasks.len());
        let main = BTreeSet::from_iter(self.main.iter().copied());
        order.sort_by_key(|position| !main.contains(position));
        for position in order {
            let task = &self.tasks[position];
            let (is_main, has_timer) = (main.contains(&position), timed.contains(&position));
            let awaits_pool = objects::is_of_a_pool(self.heap, task.waiter);
            let key = (place(task), task.waits_for.is_empty(), is_main, has_timer, awaits_pool);
            if kinds.len() < MOST_KINDS && !known.contains_key(&key) {
                known.insert(key, kinds.len());
                let (name, stack) = (objects::name(self.heap, task.object), self.stack(&task.frames, sources));
                kinds.push(Tasks { name, stack, is_main, has_timer, awaits_pool, ..Tasks::default() });
            }
            kind_of.extend(known.get(&key).map(|&kind| (position, kind)));
        }
        let kind_of = HashMap::<usize, usize>::from_iter(kind_of);
        let mut edges = BTreeSet::new();
        for (&position, &kind) in &kind_of {
            kinds[kind].count += 1;
            edges.extend(self.tasks[position].waits_for.iter().filter_map(|other| Some((kind, *kind_of.get(other)?))));
        }
        edges.into_iter().for_each(|(from, to)| kinds[from].waits_for.push(to));
        kinds
    }
}

/// A digest of where all of a task's frames are.
fn place(task: &Task) -> u64 {
    crate::digest(Vec::from_iter(task.frames.iter().map(|frame| (frame.code.address, frame.instruction))))
}

fn described<'a>(
    memory: &Memory,
    frames: impl Iterator<Item = (&'a LiveFrame, Option<u32>)>,
    sources: &mut Sources,
) -> Vec<Frame> {
    let describe = |(frame, line): (&LiveFrame, Option<u32>)| Frame {
        function: frame.code.name.to_string(),
        file: Some(frame.code.file.to_string()),
        line,
        python: true,
        user: sources.is_users(memory, &frame.code.file),
        ..Frame::default()
    };
    let mut stack = Vec::from_iter(frames.map(describe));
    sources.quote_lines(memory, &mut stack);
    stack
}

/// What an event loop has besides its suspended tasks.
pub struct Besides {
    pub deaths: Vec<Death>,
    /// What must be watched, where its timers may only tick.
    pub ticking: Option<Ticking>,
}

/// Whether a thread is in an event loop, and runs none of its tasks just now.
pub fn is_in_event_loop(thread: &Thread) -> bool {
    let inner = thread.stack.iter().position(|frame| frame.has(Role::EventLoop));
    inner.is_some_and(|depth| !thread.stack[..depth].iter().any(|frame| frame.user))
}

/// Gives such a thread its tasks, and says what its timers will do. Nothing if the tasks cannot be read.
pub fn add_tasks(
    thread: &mut Thread,
    readings: &Readings,
    lists: Option<TaskLists>,
    memory: &Memory,
    sources: &mut Sources,
) -> Option<Besides> {
    let (runtime, thread_id) = (readings.runtime?, readings.threads.get(&thread.tid)?.thread_id);
    let heap = &Heap::new(memory, runtime);
    let event_loop = EventLoop::read(heap, runtime, thread_id, lists)?;
    let timers = timers::read(&event_loop, hangdog_runtimes::ticks(thread), sources);
    let timed = timers.iter().flatten().filter_map(|timer| timer.task).collect();
    thread.tasks = event_loop.folded(&timed, sources);

    let facts = thread.python.as_mut()?;
    let is_asleep = thread.wait.as_ref().is_some_and(|wait| wait.on == hangdog_model::WaitKind::Select);
    let mut ticking = None;
    match timers.map(|timers| timers::weigh(&event_loop, &timers, readings, (thread_id, lists), sources)) {
        Some(Ok(Some(ticks))) if is_asleep => {
            (facts.in_loop, facts.timers) = (Some(LoopShape::Open), Some(Timers::Tick(ticks.lap_seconds)));
            (facts.prints, facts.uses_files) = (ticks.prints, ticks.uses_files);
            ticking = Some(ticks);
        }
        Some(Err(because)) => (facts.timers, facts.unwatched_because) = (Some(Timers::Lead), because),
        _ => {}
    }
    Some(Besides { deaths: dead::find(&event_loop, sources), ticking })
}
