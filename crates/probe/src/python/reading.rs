//! Turns several samples of an interpreter into facts about each thread.

use super::library_waits::LibraryCall;
use super::locks;
use super::loops::{Loop, Runner};
use super::memory::{Heap, Runtime};
use super::reach::Obstacle;
use super::stacks::own_frames;
use crate::memory::Memory;
use crate::sources::Sources;
use hangdog_model::{LoopShape, Pid, Process, PythonFacts, WaitKind};
use hangdog_runtimes::{Clue, Role, python_has};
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
    /// The file whose lock a library polls for on its behalf.
    pub lock_file: Option<String>,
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
    let heap = runtime.map(|runtime| Heap::new(memory, runtime));
    for (&tid, trace) in last {
        let (frames, traces) =
            (own_frames(&trace.frames), Vec::from_iter(samples.iter().filter_map(|it| it.get(&tid))));
        let live = heap.as_ref().and_then(|heap| heap.frames(trace.thread_id));
        let live = live.filter(|live| live.len() == trace.frames.len()).unwrap_or_default();
        let call = LibraryCall::new(frames, &live, heap.as_ref(), memory, sources);
        let in_loop = call.shape().map(|it| if hook.is_some() { LoopShape::Advancing } else { it });
        let pool = heap.as_ref().and_then(|heap| live.iter().find_map(|frame| heap.clue(frame, Clue::Pool)));
        let mut facts = PythonFacts { in_loop, pool, ..PythonFacts::default() };
        facts.unwatched_because = call.what_workers_depend_on(sources).map(|obstacle| obstacle.to_string());
        facts.moves = traces.iter().any(|other| !places(own_frames(&other.frames)).eq(places(frames)));
        (facts.wants_lock, facts.holds_locks) = locks::by_name(frames, memory, sources);
        let found = runtime
            .filter(|_| facts.in_loop.is_none())
            .and_then(|it| Loop::find(&trace.frames, Runner::Thread(trace.thread_id), it, memory, sources));
        facts.advanced = found.as_ref().is_some_and(|found| !traces.iter().all(|trace| found.holds(trace)));
        let reading = Reading {
            thread_id: trace.thread_id,
            frames: trace.frames.clone(),
            name: trace.thread_name.clone(),
            owns_gil: samples.iter().all(|sample| sample.get(&tid).is_some_and(|trace| trace.owns_gil)),
            joins: thread_object(&trace.frames, Role::JoinsThread).and_then(|object| by_object.get(&object).copied()),
            lock_file: call.lock_file().filter(|_| in_loop == Some(LoopShape::Poll)),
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
    /// Finds the locks that a process's blocked threads want, and who holds them.
    pub fn find_lock_holders(&self, process: &mut Process, memory: &Memory, sources: &mut Sources) {
        let Some(heap) = &self.runtime.map(|runtime| Heap::new(memory, runtime)) else { return };
        let frames_of = |tid: Pid| {
            let reading = self.threads.get(&tid)?;
            Some((&reading.frames, heap.frames(reading.thread_id).filter(|live| live.len() == reading.frames.len())?))
        };
        let mut is_any_plain = false;
        for thread in &mut process.threads {
            let (Some(wait), Some(facts)) = (&mut thread.wait, &mut thread.python) else { continue };
            let is_blocked = matches!(wait.on, WaitKind::Condition | WaitKind::Lock) && wait.peers.is_empty();
            let frames = is_blocked.then(|| frames_of(thread.tid)).flatten();
            let Some(wanted) = frames.and_then(|it| locks::wanted(heap, it.0, &it.1, sources)) else { continue };
            wait.on = WaitKind::Lock;
            match wanted.owner.map(|owner| self.threads.iter().find(|(_, other)| other.thread_id == owner)) {
                Some(Some((&holder, _))) if holder != thread.tid => wait.peers = vec![holder],
                Some(None) if process.past.fork.is_some() => {
                    wait.detail = Some("its holder is not in this process".into())
                }
                Some(None) => wait.detail = Some("its holder has ended".into()),
                Some(Some(_)) => {}
                None => (facts.wants_lock_at, is_any_plain) = (wanted.address, true),
            }
        }
        for thread in process.threads.iter_mut().filter(|_| is_any_plain) {
            if let Some((facts, (frames, live))) = thread.python.as_mut().zip(frames_of(thread.tid)) {
                facts.holds_locks_at = locks::held(heap, frames, &live, facts.wants_lock_at, sources);
            }
        }
    }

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
