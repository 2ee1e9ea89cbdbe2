//! What an idle event loop's timers will do.
//!
//! A timer may lead somewhere, unless it wakes a task whose loop can wake no other task and can act on no other process.
//! Such a loop only ticks if, lap after lap, nothing changes that it can read, and no other task moves.

use super::{EventLoop, Task, TaskLists, place};
use crate::memory::Memory;
use crate::python::chores;
use crate::python::loops::{Loop, Runner};
use crate::python::memory::{Form, Heap, Object, Runtime};
use crate::python::reach::Footprint;
use crate::python::reading::Readings;
use crate::sources::Sources;
use hangdog_model::SHORT_TIMEOUT_SECONDS;
use hangdog_runtimes::{Role, python_has};
use std::collections::{HashMap, HashSet};

/// A loop with more tasks on timers is doing its work in them.
const MOST_TICKING: usize = 64;
/// A sleep this long that the main task does not wait for is a watchdog's, or keeps a helper alive.
const DORMANT_SECONDS: f64 = 300.0;
const FOR_EVER_SECONDS: f64 = 365.0 * 86400.0;

pub(super) struct Timer {
    /// The position of the task that it wakes. Nothing for a plain callback.
    pub task: Option<usize>,
    /// Its whole length, where that is known, and else what is left of it.
    seconds: f64,
    is_sleep: bool,
}

/// The timers that have not been cancelled. Nothing for a loop that keeps them natively, as uvloop does.
/// In a loop that `is_runtimes` own, only the timers of the user's tasks count.
pub(super) fn read(event_loop: &EventLoop, is_runtimes: bool, sources: &Sources) -> Option<Vec<Timer>> {
    let heap = event_loop.heap;
    let now = rustix::time::clock_gettime(rustix::time::ClockId::Monotonic);
    let by_waiter = HashMap::<Object, usize>::from_iter(event_loop.tasks.iter().map(|task| task.waiter).zip(0..));
    let timer = |handle: Object| {
        (heap.number(heap.attribute(handle, "_cancelled")?)? == 0.0).then_some(())?;
        let left = heap.number(heap.attribute(handle, "_when")?)? - (now.tv_sec as f64 + now.tv_nsec as f64 / 1e9);
        // A sleep or a wait is ended through its future, and a timeout through a method of an object that has the task.
        let arguments = heap.contents(heap.attribute(handle, "_args")?).unwrap_or_default();
        let of_method = || {
            let method = heap.attribute(handle, "_callback")?;
            heap.class_of(method).filter(|class| class.name == "builtins.method")?;
            event_loop.positions.get(&heap.attribute(heap.pointer(method, 24)?, "_task")?).copied()
        };
        let of_future = arguments.first().and_then(|future| by_waiter.get(future)).copied();
        let innermost = of_future.and_then(|position| event_loop.tasks[position].frames.last());
        let sleep = innermost.filter(|frame| python_has(&frame.code.file, &frame.code.name, Role::TaskSleeps));
        let delay = sleep.and_then(|frame| heap.number(heap.variable(frame, "delay")?));
        Some(Timer { task: of_future.or_else(of_method), seconds: delay.unwrap_or(left), is_sleep: sleep.is_some() })
    };
    let counts = |timer: &Timer| {
        let frames = timer.task.map_or(&[][..], |position| &event_loop.tasks[position].frames);
        let is_users = frames.iter().any(|frame| sources.is_users(heap.memory, &frame.code.file));
        timer.seconds < FOR_EVER_SECONDS && (is_users || !is_runtimes)
    };
    let handles = heap.contents(heap.attribute(event_loop.object, "_scheduled")?)?;
    Some(handles.into_iter().filter_map(timer).filter(counts).collect())
}

/// The tasks of one event loop that may only tick, and how to tell.
pub struct Ticking {
    runtime: Runtime,
    thread_id: u64,
    lists: Option<TaskLists>,
    /// Each task that a timer wakes, with its loop if that must come back to the same state.
    tasks: HashMap<Object, Option<Loop>>,
    /// How long the slowest of them that matters takes to go round.
    pub lap_seconds: f64,
    pub prints: bool,
    pub uses_files: bool,
}

/// A task that a timer wakes, with all that it can get at.
struct Ticker<'a> {
    task: &'a Task,
    found: Loop,
    /// Set while it may be a chore: a side task that does the same on every lap, whatever it changes.
    effects: Option<Footprint>,
}

/// The positions of the main tasks, and of all that they wait for.
fn main_path(event_loop: &EventLoop) -> HashSet<usize> {
    let (mut pending, mut path) = (event_loop.main.clone(), HashSet::new());
    while let Some(position) = pending.pop() {
        if path.insert(position) {
            pending.extend(&event_loop.tasks[position].waits_for);
        }
    }
    path
}

fn loop_of(event_loop: &EventLoop, task: &Task, sources: &mut Sources) -> Option<Loop> {
    let frame = |frame: &crate::python::LiveFrame| py_spy::Frame {
        name: frame.code.name.to_string(),
        filename: frame.code.file.to_string(),
        line: event_loop.heap.line_of_frame(frame).unwrap_or(0) as i32,
        module: None,
        short_filename: None,
        locals: None,
        is_entry: false,
        is_shim_entry: false,
    };
    let frames = Vec::from_iter(task.frames.iter().rev().map(frame));
    Loop::find(&frames, Runner::Task(task.object), event_loop.runtime, event_loop.heap.memory, sources)
}

/// Gives nothing if no timer matters. An error says that one may lead somewhere, and perhaps why.
pub(super) fn weigh(
    event_loop: &EventLoop,
    timers: &[Timer],
    readings: &Readings,
    (thread_id, lists): (u64, Option<TaskLists>),
    sources: &mut Sources,
) -> Result<Option<Ticking>, Option<String>> {
    let (heap, path) = (event_loop.heap, main_path(event_loop));
    let is_main = |position: usize| path.is_empty() || path.contains(&position);
    let matters = |timer: &&Timer| match timer.task {
        Some(position) if timer.is_sleep => timer.seconds < DORMANT_SECONDS || is_main(position),
        _ => timer.seconds <= SHORT_TIMEOUT_SECONDS,
    };
    let timers = Vec::from_iter(timers.iter().filter(matters));
    if timers.is_empty() {
        return Ok(None);
    } else if timers.len() > MOST_TICKING || readings.hook.is_some() {
        return Err(None);
    }
    let (runtime, tasks) = (event_loop.runtime, HashMap::new());
    let mut ticking = Ticking { runtime, thread_id, lists, tasks, lap_seconds: 0.0, prints: false, uses_files: false };
    let awaited = HashSet::<usize>::from_iter(event_loop.tasks.iter().flat_map(|task| task.waits_for.clone()));
    let mut tickers = Vec::new();
    for timer in timers {
        let position = timer.task.ok_or(None)?;
        let task = &event_loop.tasks[position];
        if task.frames.iter().any(|frame| python_has(&frame.code.file, &frame.code.name, Role::Ticks)) {
            ticking.tasks.insert(task.object, None);
            continue;
        }
        let found = loop_of(event_loop, task, sources).ok_or(None)?;
        if found.may_give_up_soon(heap.memory, timer.seconds) {
            return Err(None);
        } else if !found.source.is_endless || timer.seconds <= SHORT_TIMEOUT_SECONDS {
            ticking.lap_seconds = ticking.lap_seconds.max(timer.seconds);
        }
        let may_be_chore = found.source.routine.is_some() && !is_main(position) && !awaited.contains(&position);
        let effects = may_be_chore.then(|| chores::effects(heap, &task.frames, true, sources)).flatten();
        tickers.push(Ticker { task, effects: effects.filter(|effects| found.is_routine(heap, effects)), found });
    }
    demote_chores_that_free_others(&mut tickers, heap, readings, thread_id, sources)?;
    for Ticker { task, found, effects } in tickers {
        let is_chore = effects.is_some();
        let footprint =
            effects.map_or_else(|| found.footprint(heap, sources), Ok).map_err(|it| Some(it.to_string()))?;
        ticking.prints |= footprint.prints;
        ticking.uses_files |= footprint.has_files;
        ticking.tasks.insert(task.object, (!is_chore).then_some(found));
    }
    Ok(Some(ticking))
}

/// A task that can change what a thread waits on, or what another task polls, is no chore.
fn demote_chores_that_free_others(
    tickers: &mut [Ticker],
    heap: &Heap,
    readings: &Readings,
    own_thread: u64,
    sources: &mut Sources,
) -> Result<(), Option<String>> {
    if tickers.iter().all(|ticker| ticker.effects.is_none()) {
        return Ok(());
    }
    let threads = readings.threads.values().filter(|reading| reading.thread_id != own_thread);
    let of_threads: Option<Vec<Footprint>> = threads.map(|reading| chores::awaited(heap, reading, sources)).collect();
    let mut awaited = of_threads.ok_or(None)?;
    let mut polls = Vec::from_iter((0..tickers.len()).filter(|&index| tickers[index].effects.is_none()));
    loop {
        for index in polls.drain(..) {
            awaited.push(tickers[index].found.footprint(heap, sources).map_err(|it| Some(it.to_string()))?);
        }
        for (index, ticker) in tickers.iter_mut().enumerate() {
            let frees = |effects: &mut Footprint| awaited.iter().any(|other| effects.may_change(other));
            polls.extend(ticker.effects.take_if(frees).map(|_| index));
        }
        if polls.is_empty() {
            return Ok(());
        }
    }
}

/// What a variable holds, as far as one glance shows: a number, a length, or only its class.
fn glance(heap: &Heap, object: Object) -> Option<u64> {
    let class = heap.class_of(object)?;
    match class.form {
        Form::Integer | Form::Float => heap.number(object).map(f64::to_bits),
        Form::Text | Form::Bytes | Form::ByteArray | Form::List | Form::Dictionary | Form::Deque => {
            heap.word(object, 16)
        }
        Form::Set => heap.word(object, 24),
        _ => Some(class.address),
    }
}

impl Ticking {
    /// A digest of all that the ticking tasks can read, and of where the others are. Nothing while one of them runs.
    pub fn state(&self, memory: &Memory, sources: &mut Sources) -> Option<u64> {
        let heap = &Heap::new(memory, self.runtime);
        let event_loop = EventLoop::read(heap, self.runtime, self.thread_id, self.lists)?;
        self.tasks.keys().all(|task| event_loop.positions.contains_key(task)).then_some(())?;
        // A sum, since the order of the tasks changes with their addresses.
        let mut sum = 0u64;
        for task in &event_loop.tasks {
            let own = match self.tasks.get(&task.object) {
                Some(Some(found)) => found.state(memory, sources).ok()?.whole,
                Some(None) => 0,
                None => {
                    let frames = task.frames.iter().filter(|frame| sources.is_users(memory, &frame.code.file));
                    let values =
                        frames.flat_map(|frame| frame.code.variables.iter().map(|it| heap.variable(frame, it)));
                    crate::digest((place(task), Vec::from_iter(values.map(|value| glance(heap, value?)))))
                }
            };
            sum = sum.wrapping_add(own);
        }
        Some(sum)
    }
}
