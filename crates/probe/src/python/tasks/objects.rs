//! asyncio's tasks and futures in the interpreter's memory, whether they are the native ones or those written in Python.

use crate::python::memory::{Form, Heap, LiveFrame, Object};
use hangdog_runtimes::{Role, python_has};
use std::rc::Rc;

const MOST_TASKS: usize = 100_000;
const DEEPEST: usize = 256;
/// In a native future. These have never moved.
const LOOP: u64 = 16;
const FIRST_CALLBACK: u64 = 24;
const EXCEPTION: u64 = 48;

/// From 3.14, each thread keeps its tasks on a list, whose offsets Python publishes for readers such as this one.
#[derive(Clone, Copy)]
pub struct TaskLists {
    /// In a task, its links.
    node: u64,
    /// In a thread's state, the head of the list.
    head: u64,
}

impl TaskLists {
    pub const SECTION: &str = ".AsyncioDebug";

    pub fn parse(section: &[u8]) -> Option<TaskLists> {
        let word = |index: usize| section.as_chunks().0.get(index).copied().map(u64::from_ne_bytes);
        Some(TaskLists { node: word(6)?, head: word(12)? })
    }

    fn tasks(self, heap: &Heap) -> Vec<Object> {
        let of_thread = |head: u64| {
            let nodes = std::iter::successors(heap.pointer(head, 0), |&node| heap.pointer(node, 0));
            nodes.take_while(move |&node| node != head).filter_map(move |node| node.checked_sub(self.node))
        };
        heap.thread_states().flat_map(|state| of_thread(state + self.head)).take(MOST_TASKS).collect()
    }
}

/// The tasks of one event loop. Up to 3.13 they include those that have ended and are still referred to.
pub fn of_loop(heap: &Heap, frame: &LiveFrame, event_loop: Object, lists: Option<TaskLists>) -> Option<Vec<Object>> {
    let module = heap.module(frame, "asyncio.tasks")?;
    let registry = heap.attribute(module, "_scheduled_tasks").or_else(|| heap.attribute(module, "_all_tasks"))?;
    let references = heap.contents(heap.attribute(registry, "data")?)?;
    let mut tasks = Vec::from_iter(references.into_iter().filter_map(|reference| heap.pointer(reference, 16)));
    if heap.layout.minor >= 14 {
        tasks.extend(lists?.tasks(heap));
    }
    tasks.retain(|&task| is_task(heap, task) && field(heap, task, "_loop", Some(LOOP)) == Some(event_loop));
    Some(tasks)
}

fn is_native(heap: &Heap, future: Object) -> bool {
    heap.class_of(future).is_some_and(|class| class.native().name.starts_with("_asyncio."))
}

pub fn is_task(heap: &Heap, object: Object) -> bool {
    let names = ["_asyncio.Task", "asyncio.tasks.Task"];
    heap.class_of(object).is_some_and(|class| {
        names.contains(&&*class.name) || heap.ancestry(&class).iter().any(|class| names.contains(&&*class.name))
    })
}

fn field(heap: &Heap, future: Object, name: &str, offset: Option<u64>) -> Option<Object> {
    let value = if is_native(heap, future) { heap.pointer(future, offset?) } else { heap.attribute(future, name) };
    value.filter(|&value| !heap.is_none(value))
}

/// Where a native task keeps its coroutine. That has moved even within a version, but what it awaits is always just
/// before, and its name just after.
fn coroutine_offset(heap: &Heap, task: Object) -> Option<u64> {
    const RESULT_END: u64 = 72;
    let is_coroutine = |object| heap.class_of(object).is_some_and(|class| class.form == Form::Generator);
    let mut offsets = (RESULT_END..heap.class_of(task)?.native().size).step_by(8);
    offsets.find(|&offset| heap.pointer(task, offset).is_some_and(is_coroutine))
}

/// The future that a task is suspended on. One that has ended, or is ready to run, has none.
pub fn waiter(heap: &Heap, task: Object) -> Option<Object> {
    field(heap, task, "_fut_waiter", coroutine_offset(heap, task).map(|offset| offset - 8))
}

/// `task "Task-2"`
pub fn name(heap: &Heap, task: Object) -> String {
    let own = field(heap, task, "_name", coroutine_offset(heap, task).map(|offset| offset + 8));
    // From 3.12 a name that nobody has asked for is still only its number.
    let numbered = |own| heap.number(own).map(|number| Rc::from(format!("Task-{number}")));
    own.and_then(|own| heap.text(own).or_else(|| numbered(own)))
        .map_or("a task".to_owned(), |it| format!("task \"{it}\""))
}

/// The exception that has ended a task, with its traceback, if nobody has asked for it.
pub fn unread_exception(heap: &Heap, task: Object) -> Option<(Object, Option<Object>)> {
    let exception = field(heap, task, "_exception", Some(EXCEPTION))?;
    let is_unread = match is_native(heap, task) {
        true => heap.byte(task, coroutine_offset(heap, task)? - heap.layout.unread_flag)? & 1 == 1,
        false => heap.number(heap.attribute(task, "_Future__log_traceback")?)? != 0.0,
    };
    is_unread.then(|| (exception, heap.pointer(exception, if heap.layout.minor < 11 { 32 } else { 40 })))
}

/// Whether a future stands for work that was handed to a pool.
pub fn is_of_a_pool(heap: &Heap, future: Object) -> bool {
    let callback = field(heap, future, "_callback", Some(FIRST_CALLBACK));
    let function = callback.filter(|&it| heap.class_of(it).is_some_and(|class| class.form == Form::Function));
    let code = function.and_then(|function| heap.code(heap.pointer(function, heap.layout.function.code)?));
    code.is_some_and(|code| python_has(&code.file, &code.name, Role::AwaitsPool))
}

/// The frames of a suspended task, outermost first.
pub fn chain_of_awaits(heap: &Heap, task: Object) -> Vec<LiveFrame> {
    let frame_of = |awaited: Object| {
        let class = heap.class_of(awaited)?;
        let wraps = ["coroutine_wrapper", "async_generator_asend", "async_generator_athrow"];
        match class.form {
            Form::Generator => heap.frame_of_generator(awaited),
            _ if wraps.iter().any(|name| class.name.ends_with(name)) => {
                heap.frame_of_generator(heap.pointer(awaited, 16)?)
            }
            _ => None,
        }
    };
    let first = field(heap, task, "_coro", coroutine_offset(heap, task)).and_then(frame_of);
    std::iter::successors(first, |frame| frame_of(heap.stack_of_suspended(frame).pop()?)).take(DEEPEST).collect()
}

/// The objects whose `with` blocks a suspended frame is in, among a few others.
pub fn entered(heap: &Heap, frame: &LiveFrame) -> impl Iterator<Item = Object> {
    const OWNER_OF_METHOD: u64 = 24;
    // Up to 3.13 the stack holds the bound method that exits, and later the object itself.
    heap.stack_of_suspended(frame).into_iter().filter_map(|value| match &*heap.class_of(value)?.name {
        "builtins.method" => heap.pointer(value, OWNER_OF_METHOD),
        _ => Some(value),
    })
}
