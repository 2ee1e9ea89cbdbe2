//! The tasks that an exception has ended, and whose result nobody has asked for.

use super::{EventLoop, described, objects};
use crate::python::memory::{Form, Heap, Object};
use crate::sources::Sources;
use hangdog_model::{Death, Exception, words};
use std::collections::{HashSet, VecDeque};

const MOST_DEATHS: usize = 8;
const MOST_OBJECTS: usize = 20_000;
/// How many containers and attributes may lie between a variable and a task.
const FARTHEST: u32 = 3;
const DEEPEST_TRACEBACK: usize = 64;

pub(super) fn find(event_loop: &EventLoop, sources: &mut Sources) -> Vec<Death> {
    let heap = event_loop.heap;
    // From 3.14 a task leaves Python's list as it ends.
    let kept = if heap.layout.minor >= 14 { kept_by_the_living(event_loop, sources) } else { event_loop.ended.clone() };
    let death = |task: Object| {
        let (exception, traceback) = objects::unread_exception(heap, task)?;
        let exception = describe(heap, exception, traceback, sources)?;
        Some(Death { who: objects::name(heap, task), exception, is_unread: true })
    };
    kept.into_iter().filter_map(death).take(MOST_DEATHS).collect()
}

/// The tasks that are near the variables of the user's suspended frames.
fn kept_by_the_living(event_loop: &EventLoop, sources: &Sources) -> Vec<Object> {
    let heap = event_loop.heap;
    let frames = event_loop.tasks.iter().flat_map(|task| &task.frames);
    let mut pending = VecDeque::new();
    for frame in frames.filter(|frame| sources.is_users(heap.memory, &frame.code.file)).take(MOST_OBJECTS) {
        let variables = frame.code.variables.iter().filter_map(|name| heap.variable(frame, name));
        let globals = frame.namespaces.iter().rev().nth(1).copied();
        pending.extend(variables.chain(globals).map(|object| (object, 0)));
    }
    let (mut seen, mut tasks) = (HashSet::new(), Vec::new());
    while let Some((object, distance)) = pending.pop_front().filter(|_| seen.len() < MOST_OBJECTS) {
        if !seen.insert(object) {
            continue;
        } else if objects::is_task(heap, object) {
            tasks.push(object);
        } else if distance < FARTHEST {
            let is_instance = heap.class_of(object).is_some_and(|class| class.is_python && class.form == Form::Fields);
            let attributes = is_instance.then(|| heap.attributes(object)).flatten().unwrap_or_default();
            let inner = attributes.iter().map(|it| it.1).chain(heap.contents(object).unwrap_or_default());
            pending.extend(inner.take(MOST_OBJECTS).map(|inner| (inner, distance + 1)));
        }
    }
    tasks
}

fn describe(heap: &Heap, exception: Object, traceback: Option<Object>, sources: &mut Sources) -> Option<Exception> {
    const ARGUMENTS: u64 = 24;
    let [next, frame, instruction] = [16, 24, 32];
    let entries = std::iter::successors(traceback, |&entry| heap.pointer(entry, next)).take(DEEPEST_TRACEBACK);
    let read = |entry| Some((heap.frame_of_object(heap.pointer(entry, frame)?)?, heap.int(entry, instruction)?));
    let frames = Vec::from_iter(entries.filter_map(read));
    let lines = frames.iter().rev().map(|(frame, offset)| (frame, heap.line_at(&frame.code, *offset)));
    let arguments = heap.pointer(exception, ARGUMENTS).and_then(|tuple| heap.tuple(tuple)).unwrap_or_default();
    let message = arguments.into_iter().find_map(|argument| heap.text(argument)).unwrap_or_default();
    Some(Exception {
        kind: heap.class_of(exception)?.name.rsplit('.').next()?.to_owned(),
        message: words::clipped(&message, 400),
        stack: described(heap.memory, lines, sources),
        at_seconds: 0.0,
    })
}
