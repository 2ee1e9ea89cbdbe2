//! Adds to a process what its interpreter's memory shows: loops, locks and tasks.

use super::SceneReader;
use crate::python::{self, TaskLists};
use crate::waits::Descriptors;
use hangdog_model::{Pid, Process, SHORT_TIMEOUT_SECONDS, Scene, Thread, Wait, WaitKind};
use hangdog_runtimes::{Role, symbol_has};
use std::rc::Rc;

impl SceneReader {
    pub(super) fn add_python_facts(&mut self, pid: Pid, thread: &mut Thread, descriptors: &Descriptors) {
        const GIL_RETRY_SECONDS: f64 = 0.01;
        let Some(readings) = self.python.get(&pid) else { return };
        let Some(reading) = readings.threads.get(&thread.tid) else { return };
        let mut facts = reading.facts.clone();
        if let Some(wait) = thread.wait.as_mut().filter(|wait| matches!(wait.on, WaitKind::Condition | WaitKind::Lock))
        {
            let gil_holder = readings.threads.iter().find(|(tid, other)| other.owns_gil && **tid != thread.tid);
            let retries = wait.timeout_seconds.is_some_and(|seconds| seconds < GIL_RETRY_SECONDS);
            if let Some((&holder, _)) = gil_holder.filter(|_| retries) {
                *wait = Wait { on: WaitKind::Gil, peers: vec![holder], ..Wait::default() };
            } else if let Some(joined) = reading.joins {
                (wait.on, wait.peers) = (WaitKind::Join, vec![joined]);
            } else if facts.wants_lock.is_some() && wait.peers.is_empty() {
                wait.on = WaitKind::Lock;
            }
        }
        if let Some(path) = &reading.lock_file {
            let timeout_seconds = thread.wait.as_ref().and_then(|wait| wait.timeout_seconds).or(Some(0.0));
            thread.wait = Some(Wait { timeout_seconds, ..descriptors.polled_lock(pid, path) });
            facts.uses_files = true;
        }
        // One that waits with no timeout, or a long one, needs no watching.
        let is_short = |wait: &Wait| wait.timeout_seconds.is_some_and(|seconds| seconds <= SHORT_TIMEOUT_SECONDS);
        if thread.wait.as_ref().is_none_or(|wait| is_short(wait) || wait.on == WaitKind::Gil || thread.sleeps > 0) {
            readings.weigh_loop(thread.tid, &mut facts, &self.spaces[&pid].memory, &mut self.sources);
        }
        thread.name = reading.name.clone().unwrap_or(std::mem::take(&mut thread.name));
        thread.python = Some(facts);
    }

    /// Adds what takes all of a process's threads to tell. Gives a blind spot if it has tasks that cannot be read.
    pub(super) fn relate_python_threads(&mut self, process: &mut Process) -> Option<String> {
        let pid = process.pid;
        let (readings, memory) = (self.python.get(&pid)?, &self.spaces[&pid].memory);
        readings.find_lock_holders(process, memory, &mut self.sources);
        python::find_chores(process, readings, memory, &mut self.sources);
        let mut blind_spot = None;
        for thread in process.threads.iter_mut().filter(|thread| python::is_in_event_loop(thread)) {
            let lists = self.task_lists(pid);
            match python::add_tasks(thread, readings, lists, memory, &mut self.sources) {
                Some(besides) => {
                    process.past.deaths.extend(besides.deaths);
                    self.ticking.extend(besides.ticking.map(|ticking| (thread.tid, Rc::new(ticking))));
                }
                None if thread.wait.is_none() => {}
                None => blind_spot = Some(format!("the asyncio tasks of pid {pid} were not seen")),
            }
        }
        blind_spot
    }

    /// From the module `_asyncio`, which may be built into the interpreter.
    fn task_lists(&self, pid: Pid) -> Option<TaskLists> {
        let memory = &self.spaces[&pid].memory;
        let code = memory.mappings.iter().filter(|mapping| mapping.executable).enumerate();
        let mut candidates = code.filter(|(index, it)| {
            *index == 0 || it.file_name().starts_with("_asyncio.") || symbol_has(&it.path, "", Role::Interpreter)
        });
        candidates.find_map(|(_, it)| TaskLists::parse(&self.binaries.at(memory, it)?.0.section(TaskLists::SECTION)?.1))
    }

    /// Reads from the source which locks the parent's threads held at each fork that the job has told of.
    pub fn explain_forks(&mut self, scene: &mut Scene) {
        for process in &mut scene.processes {
            let Some((fork, space)) = process.past.fork.as_mut().zip(self.spaces.get(&process.pid)) else { continue };
            for thread in &mut fork.threads {
                let held = thread.stack.iter().filter(|frame| frame.user).filter_map(|frame| {
                    Some(self.sources.syntax(&space.memory, frame.file.as_ref()?)?.locks_held(frame.line?))
                });
                thread.holds_locks = held.flatten().collect();
            }
        }
    }
}
