//! Turns several samples of an interpreter into facts about each thread.

use super::loops::Loop;
use super::memory::{Heap, Runtime};
use super::reach::Obstacle;
use super::stacks::own_frames;
use crate::memory::Memory;
use crate::ownership::is_standard_library;
use crate::sources::Sources;
use hangdog_model::{LoopShape, Pid, PythonFacts, SHORT_TIMEOUT_SECONDS};
use hangdog_runtimes::{Role, python_has};
use py_spy::stack_trace::LocalVariable;
use py_spy::{Frame, StackTrace};
use std::collections::HashMap;
use std::rc::Rc;

pub struct Reading {
    /// Its `pthread_t`, by which the interpreter knows it.
    pub thread_id: u64,
    pub frames: Vec<Frame>,
    pub name: Option<String>,
    pub facts: PythonFacts,
    pub owns_gil: bool,
    /// The thread that it is joining.
    pub joins: Option<Pid>,
    /// The loop that it was in at every sample.
    pub in_loop: Option<Rc<Loop>>,
}

#[derive(Default)]
pub struct Readings {
    /// Nothing for an interpreter whose objects cannot be read.
    pub runtime: Option<Runtime>,
    pub threads: HashMap<Pid, Reading>,
    /// The index that `torch.multiprocessing.spawn` gave this process.
    pub spawn_index: Option<u32>,
    /// A hook that the user's running code mentions. Through it, any loop may do more than is seen.
    pub hook: Option<&'static str>,
}

fn variable<'a>(frame: &'a Frame, name: &str) -> Option<&'a LocalVariable> {
    frame.locals.iter().flatten().find(|variable| variable.name == name)
}

fn find_frame(frames: &[Frame], role: Role) -> Option<&Frame> {
    frames.iter().find(|frame| python_has(&frame.filename, &frame.name, role))
}

/// The last sample must hold the variables.
pub fn read_threads(
    samples: &[HashMap<Pid, StackTrace>],
    runtime: Option<Runtime>,
    memory: &Memory,
    sources: &mut Sources,
) -> Readings {
    let Some(last) = samples.last() else { return Readings::default() };
    let thread_object = |frames, role| Some(variable(find_frame(frames, role)?, "self")?.addr);
    let by_object: HashMap<usize, Pid> = last
        .iter()
        .filter_map(|(&tid, trace)| Some((thread_object(&trace.frames, Role::BeginsThread)?, tid)))
        .collect();
    let mut files = last.values().flat_map(|trace| &trace.frames).map(|frame| &frame.filename);
    let hook = files.find_map(|file| sources.is_users(memory, file).then(|| sources.syntax(memory, file)?.hook())?);
    let mut readings = Readings { runtime, hook, ..Readings::default() };
    for (&tid, trace) in last {
        let (frames, traces) =
            (own_frames(&trace.frames), Vec::from_iter(samples.iter().filter_map(|it| it.get(&tid))));
        let in_loop =
            library_loop(frames, memory, sources).map(|it| if hook.is_some() { LoopShape::Advancing } else { it });
        let mut facts = PythonFacts { in_loop, ..PythonFacts::default() };
        facts.moves = traces.iter().any(|other| !places(own_frames(&other.frames)).eq(places(frames)));
        (facts.wants_lock, facts.holds_locks) = read_locks(frames, memory, sources);
        let found = runtime.filter(|_| facts.in_loop.is_none()).and_then(|it| Loop::find(trace, it, memory, sources));
        facts.advanced = found.as_ref().is_some_and(|found| !traces.iter().all(|trace| found.holds(trace)));
        let reading = Reading {
            thread_id: trace.thread_id,
            frames: trace.frames.clone(),
            name: trace.thread_name.clone(),
            owns_gil: samples.iter().all(|sample| sample.get(&tid).is_some_and(|trace| trace.owns_gil)),
            joins: thread_object(&trace.frames, Role::JoinsThread).and_then(|object| by_object.get(&object).copied()),
            in_loop: found.filter(|_| !facts.advanced).map(Rc::new),
            facts,
        };
        readings.threads.insert(tid, reading);
        let spawned = find_frame(&trace.frames, Role::SpawnsRank);
        let index = spawned.and_then(|frame| variable(frame, "i")?.repr.as_ref()?.parse().ok());
        readings.spawn_index = readings.spawn_index.or(index);
    }
    readings
}

impl Readings {
    /// Says in a thread's facts whether its loop can be watched, or else why not.
    pub fn weigh_loop(&self, tid: Pid, facts: &mut PythonFacts, memory: &Memory, sources: &mut Sources) {
        let found = self.threads.get(&tid).and_then(|reading| reading.in_loop.as_ref());
        let Some((found, runtime)) = found.zip(self.runtime) else { return };
        let footprint = match self.hook {
            Some(hook) => Err(Obstacle::Opaque(hook.to_owned())),
            None => found.footprint(&Heap::new(memory, runtime), sources),
        };
        match footprint {
            // A running thread is stopped for the watch, and can be read then.
            Ok(_) | Err(Obstacle::Unreadable) => {
                facts.in_loop = Some(if found.source.is_endless { LoopShape::Endless } else { LoopShape::Open });
                facts.prints = footprint.map_or(true, |it| it.prints);
            }
            Err(obstacle) => facts.unwatched_because = Some(obstacle.to_string()),
        }
    }
}

fn places(frames: &[Frame]) -> impl Iterator<Item = (&str, i32)> {
    frames.iter().map(|frame| (frame.name.as_str(), frame.line))
}

fn read_locks(frames: &[Frame], memory: &Memory, sources: &mut Sources) -> (Option<String>, Vec<String>) {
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

/// The shape of a library's loop that hangdog knows, if the thread is in one and in none of the user's code within it.
fn library_loop(frames: &[Frame], memory: &Memory, sources: &Sources) -> Option<LoopShape> {
    frames.iter().take_while(|frame| !sources.is_users(memory, &frame.filename)).find_map(|frame| {
        let is = |role| python_has(&frame.filename, &frame.name, role);
        let timeout = || variable(frame, "timeout")?.repr.as_ref()?.parse::<f64>().ok();
        if is(Role::RunsTimers) {
            Some(LoopShape::Advancing)
        } else if is(Role::Serves) {
            Some(LoopShape::Retry)
        } else if is(Role::PollsChild) {
            Some(if timeout() > Some(SHORT_TIMEOUT_SECONDS) { LoopShape::Poll } else { LoopShape::Advancing })
        } else {
            None
        }
    })
}
