//! Finds the side threads that could never free another, however long they went on: heartbeats, monitors and the like.
//!
//! Such a thread does the same on every round until it is told to stop. It can get at nothing that another thread of its
//! process waits on, and cannot act on other processes except through files and its output.

use super::memory::{Heap, LiveFrame};
use super::reach::{Footprint, Place, Purpose, Reach};
use super::reading::{Reading, Readings};
use crate::memory::Memory;
use crate::ownership::is_standard_library;
use crate::sources::Sources;
use hangdog_model::{LoopShape, Process, Thread, WaitKind};
use hangdog_runtimes::{Role, any_has};

/// A process with more such threads is doing its work in them.
const MOST_CHORES: usize = 32;

/// All that a thread can get at, from now until it ends. Nothing if some of that is hidden.
pub(super) fn effects(heap: &Heap, frames: &[LiveFrame], is_task: bool, sources: &mut Sources) -> Option<Footprint> {
    let mut reach = Reach::new(heap, sources, Purpose::Effects).of_task(is_task);
    for frame in frames {
        reach.add_frame(frame);
    }
    reach.finish().ok().map(|_| reach.footprint)
}

/// Whether a thread is a `threading.Timer` whose function sets the next such timer.
fn is_repeating_timer(heap: &Heap, frames: &[LiveFrame], sources: &mut Sources) -> Option<bool> {
    let timer = heap.variable(frames.iter().find(|frame| &*frame.code.name == "run")?, "self")?;
    let mut function = heap.attributes(timer)?.iter().find(|(name, _)| &**name == "function")?.1;
    if heap.class_of(function)?.name == "builtins.method" {
        function = heap.pointer(function, 16)?;
    }
    let code = heap.code(heap.pointer(function, heap.layout.function.code)?)?;
    Some(sources.syntax(heap.memory, &code.file)?.repeats_itself(code.first_line, &code.name))
}

/// All that a thread can get at, if it does the same on every round.
fn effects_of_routine(heap: &Heap, reading: &Reading, sources: &mut Sources) -> Option<Footprint> {
    let frames = heap.frames(reading.thread_id)?;
    match &reading.in_loop {
        Some(found) => {
            found.source.routine.as_ref()?;
            effects(heap, &frames, false, sources).filter(|effects| found.is_routine(heap, effects))
        }
        None => is_repeating_timer(heap, &frames, sources)?.then(|| effects(heap, &frames, false, sources))?,
    }
}

/// What a thread waits on: all that its loop reads if it may be polling, and else the objects of its wait.
pub(super) fn awaited(heap: &Heap, reading: &Reading, sources: &mut Sources) -> Option<Footprint> {
    let frames = heap.frames(reading.thread_id)?;
    let of_loop = reading.in_loop.as_ref().and_then(|found| found.footprint(heap, sources).ok());
    let library = Vec::from_iter(frames.iter().rev().take_while(|frame| is_standard_library(&frame.code.file)));
    let statement = match library[..] {
        [] => Some(
            sources.syntax(heap.memory, &frames.last()?.code.file)?.statement(reading.frames.first()?.line as u32)?,
        ),
        _ => None,
    };
    let mut reach = Reach::new(heap, sources, Purpose::Glimpse);
    for frame in library {
        reach.add_variables(frame);
    }
    if let Some(uses) = statement {
        reach.add_uses(&uses, &Place::of_frame(heap, frames.last()?), |_| false);
    }
    reach.finish().ok()?;
    reach.footprint.add(of_loop.unwrap_or_default());
    Some(reach.footprint)
}

/// Marks them in the facts of the process's threads.
pub fn find_chores(process: &mut Process, readings: &Readings, memory: &Memory, sources: &mut Sources) {
    let pid = process.pid;
    let is_candidate = |thread: &Thread| {
        let pauses =
            thread.wait.as_ref().is_some_and(|wait| wait.timeout_seconds.is_some() || wait.on == WaitKind::Gil);
        thread.tid != pid
            && thread.python.is_some()
            && (pauses || thread.wait.is_none())
            && !any_has(&thread.stack, Role::Helper)
    };
    let count = process.threads.iter().filter(|thread| is_candidate(thread)).count();
    // An interpreter that is exiting waits for its threads to end.
    let is_exiting = process.threads.iter().any(|thread| any_has(&thread.stack, Role::ShutsDown));
    let Some(runtime) =
        readings.runtime.filter(|_| (1..=MOST_CHORES).contains(&count) && !is_exiting && readings.hook.is_none())
    else {
        return;
    };
    let heap = &Heap::new(memory, runtime);

    let (mut chores, mut waiters) = (Vec::new(), Vec::new());
    for (index, thread) in process.threads.iter().enumerate() {
        let Some(reading) = readings.threads.get(&thread.tid) else { continue };
        match is_candidate(thread).then(|| effects_of_routine(heap, reading, sources)).flatten() {
            Some(effects) => chores.push((index, reading, effects)),
            None if any_has(&thread.stack, Role::Helper) => {}
            None => waiters.push(reading),
        }
    }
    // A thread that could free a waiter is no chore, and whatever it waits on itself then matters too.
    while !chores.is_empty()
        && let Some(waiter) = waiters.pop()
    {
        let Some(awaited) = awaited(heap, waiter, sources) else { return };
        waiters.extend(chores.extract_if(.., |(_, _, effects)| effects.may_change(&awaited)).map(|chore| chore.1));
    }
    for (index, _, effects) in chores {
        if let Some(facts) = &mut process.threads[index].python {
            (facts.in_loop, facts.uses_files, facts.prints) =
                (Some(LoopShape::Chore), effects.has_files, effects.prints);
        }
    }
}
