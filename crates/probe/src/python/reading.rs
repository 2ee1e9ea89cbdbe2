//! Turns several samples of an interpreter into facts about each thread.

use super::effects;
use super::loops::{self, Circumstances, Loop};
use super::stacks::own_frames;
use super::{locks, timers};
use crate::memory::Memory;
use crate::ownership::is_standard_library;
use crate::proc;
use crate::sources::Sources;
use hangdog_model::{LoopShape, Pid, PythonFacts, SHORT_TIMEOUT_SECONDS};
use hangdog_runtimes::{Role, python_has};
use py_spy::stack_trace::LocalVariable;
use py_spy::{Frame, StackTrace};
use std::collections::HashMap;
use std::time::{Duration, SystemTime};

pub struct Reading {
    pub frames: Vec<Frame>,
    pub name: Option<String>,
    pub facts: PythonFacts,
    pub owns_gil: bool,
    /// The thread that it is joining.
    pub joins: Option<Pid>,
    /// A digest of everything outside its loop and of the numbers that it ends by. It stays the same while it waits.
    pub surroundings: Option<u64>,
}

#[derive(Default)]
pub struct Readings {
    pub threads: HashMap<Pid, Reading>,
    /// The index that `torch.multiprocessing.spawn` gave this process.
    pub spawn_index: Option<u32>,
}

fn variable<'a>(frame: &'a Frame, name: &str) -> Option<&'a LocalVariable> {
    frame.locals.iter().flatten().find(|variable| variable.name == name)
}

fn number(variable: &LocalVariable) -> Option<f64> {
    variable.repr.as_ref()?.parse().ok()
}

fn find_frame(frames: &[Frame], role: Role) -> Option<&Frame> {
    frames.iter().find(|frame| python_has(&frame.filename, &frame.name, role))
}

/// The last sample must hold the variables.
pub fn read_threads(samples: &[HashMap<Pid, StackTrace>], memory: &Memory, sources: &mut Sources) -> Readings {
    let Some(last) = samples.last() else { return Readings::default() };
    let thread_object = |frames, role| Some(variable(find_frame(frames, role)?, "self")?.addr);
    let by_object: HashMap<usize, Pid> = last
        .iter()
        .filter_map(|(&tid, trace)| Some((thread_object(&trace.frames, Role::BeginsThread)?, tid)))
        .collect();
    let age = proc::stat(memory.pid)
        .filter(|stat| stat.starttime > 0)
        .map_or(0.0, |stat| proc::uptime() - proc::start_of(&stat));
    let started = SystemTime::now() - Duration::from_secs_f64(age.max(0.0));
    let (mut readings, mut timers_only_tick) = (Readings::default(), None);
    for (&tid, trace) in last {
        let stacks: Vec<&[Frame]> =
            samples.iter().filter_map(|sample| Some(own_frames(&sample.get(&tid)?.frames))).collect();
        let (mut facts, surroundings) = read_loop(&stacks, memory, started, sources).unwrap_or_default();
        if is_pending_timer(&trace.frames)
            && *timers_only_tick.get_or_insert_with(|| has_only_ticking_timers(last, memory, sources))
        {
            facts.in_loop = Some(LoopShape::Endless);
        }
        facts.moves = stacks.iter().any(|stack| !places(stack).eq(places(own_frames(&trace.frames))));
        (facts.wants_lock, facts.holds_locks) = read_locks(own_frames(&trace.frames), memory, sources);
        let reading = Reading {
            frames: trace.frames.clone(),
            name: trace.thread_name.clone(),
            facts,
            owns_gil: samples.iter().all(|sample| sample.get(&tid).is_some_and(|trace| trace.owns_gil)),
            joins: thread_object(&trace.frames, Role::JoinsThread).and_then(|object| by_object.get(&object).copied()),
            surroundings,
        };
        readings.threads.insert(tid, reading);
        let spawned = find_frame(&trace.frames, Role::SpawnsRank);
        let index = spawned.and_then(|frame| variable(frame, "i")?.repr.as_ref()?.parse().ok());
        readings.spawn_index = readings.spawn_index.or(index);
    }
    readings
}

fn is_pending_timer(frames: &[Frame]) -> bool {
    let names = frames.iter().map(|frame| frame.name.rsplit('.').next().unwrap_or_default());
    frames.iter().all(|frame| frame.filename.ends_with("/threading.py"))
        && names.take(3).eq(["wait", "wait", "run"])
        && !frames[2].name.starts_with("Thread.")
}

/// Going by the user's innermost file on the main thread's stack.
fn has_only_ticking_timers(sample: &HashMap<Pid, StackTrace>, memory: &Memory, sources: &mut Sources) -> bool {
    let mut files = sample.get(&memory.pid).into_iter().flat_map(|main| &main.frames).map(|frame| &frame.filename);
    let Some(file) = files.find(|file| sources.is_users(memory, file)) else { return false };
    sources.get(memory, file).is_some_and(|source| timers::only_tick(source.outline(memory, file)))
}

fn places(frames: &[Frame]) -> impl Iterator<Item = (&str, i32)> {
    frames.iter().map(|frame| (frame.name.as_str(), frame.line))
}

fn read_locks(frames: &[Frame], memory: &Memory, sources: &mut Sources) -> (Option<String>, Vec<String>) {
    // Entering a condition takes its lock one frame further in.
    let frames = &frames[usize::from(frames.len() > 1 && frames[0].name.ends_with("__enter__"))..];
    let (mut wanted, mut held) = (None, Vec::new());
    for (depth, frame) in frames.iter().enumerate().filter(|(_, frame)| !is_standard_library(&frame.filename)) {
        let Some(source) = sources.get(memory, &frame.filename) else { continue };
        let mut here = locks::held(source.outline(memory, &frame.filename), frame.line as u32);
        if depth == 0 {
            wanted = locks::wanted(source.outline(memory, &frame.filename), frame.line as u32);
            if let Some(position) = here.iter().rposition(|lock| Some(lock) == wanted.as_ref()) {
                here.remove(position);
            }
        }
        if depth == 0 || sources.is_users(memory, &frame.filename) {
            held.extend(here);
        }
    }
    (wanted, held)
}

/// The shape of the standard library's loops that matter. Its others end when the call that made them does.
fn standard_loop(frame: &Frame) -> Option<LoopShape> {
    let is = |role| python_has(&frame.filename, &frame.name, role);
    let timeout = || number(variable(frame, "timeout")?);
    if is(Role::RunsTimers) {
        Some(LoopShape::Advancing)
    } else if is(Role::Serves) {
        Some(LoopShape::Retry)
    } else {
        (is(Role::PollsChild) && timeout()? > SHORT_TIMEOUT_SECONDS).then_some(LoopShape::Poll)
    }
}

fn passes_only_looks(caller: &Frame, memory: &Memory, sources: &mut Sources) -> bool {
    let Some(source) =
        sources.is_users(memory, &caller.filename).then(|| sources.get(memory, &caller.filename)).flatten()
    else {
        return false;
    };
    let outline = source.outline(memory, &caller.filename);
    outline.at(caller.line as u32).is_some_and(|index| effects::passes_only_looks(outline, &outline.statements[index]))
}

fn read_loop(
    stacks: &[&[Frame]],
    memory: &Memory,
    started: SystemTime,
    sources: &mut Sources,
) -> Option<(PythonFacts, Option<u64>)> {
    let frames = *stacks.last()?;
    let facts = |shape, advanced| PythonFacts { in_loop: Some(shape), advanced, ..PythonFacts::default() };
    let (mut is_receiving, mut is_direct) = (None, true);
    for (depth, frame) in frames.iter().enumerate() {
        if is_standard_library(&frame.filename) {
            match standard_loop(frame) {
                Some(shape) => return Some((facts(shape, false), None)),
                None => continue,
            }
        }
        let source = sources.get(memory, &frame.filename).filter(|source| !source.has_changed_since(started))?;
        let outline = source.outline(memory, &frame.filename);
        let index = outline.at(frame.line as u32)?;
        let is_receiving = *is_receiving.get_or_insert(effects::receives(&outline.statements[index]));
        let Some(header) = loops::around(outline, index) else {
            is_direct &=
                outline.function_of(index).is_some_and(|def| effects::functions_only_look(outline, outline.body(def)));
            continue;
        };
        let outer = &frames[depth + 1..];
        let trusts_callbacks = outer.first().is_some_and(|caller| passes_only_looks(caller, memory, sources));
        let arguments = |name: &str| number(variable(frame, name).filter(|variable| variable.arg)?);
        let is_users = sources.is_users(memory, &frame.filename);
        let circumstances =
            Circumstances { is_receiving, is_direct, is_users, trusts_callbacks, arguments: &arguments };
        let found = Loop::new(outline, header, circumstances);
        let stays = |stack: &&[Frame]| {
            let own = stack.len().checked_sub(outer.len() + 1).map(|at| (&stack[at], &stack[at + 1..]));
            own.is_some_and(|(own, above)| {
                own.name == frame.name
                    && (own.line == 0 || found.holds_line(own.line as u32))
                    && places(above).eq(places(outer))
            })
        };
        let kept = frame.locals.iter().flatten().filter(|variable| !found.assigns(&variable.name));
        let callers = outer.iter().filter(|frame| sources.is_users(memory, &frame.filename));
        let variables = kept.chain(callers.flat_map(|frame| frame.locals.iter().flatten()));
        // What a container holds is left out: other threads may change it while this one waits.
        let is_scalar = |repr: &&String| !repr.starts_with(['[', '{', '(']);
        let values: Vec<_> =
            variables.map(|variable| (variable.addr, variable.repr.as_ref().filter(is_scalar))).collect();
        let inputs = frame.locals.iter().flatten().filter(|variable| found.ends_by(&variable.name));
        let counts: Vec<u64> = inputs.filter_map(number).map(f64::to_bits).collect();
        let surroundings = crate::digest((header, values, counts, places(outer).collect::<Vec<_>>()));
        let facts = facts(found.shape(), !stacks.iter().all(stays));
        return Some((facts, frame.locals.is_some().then_some(surroundings)));
    }
    None
}
