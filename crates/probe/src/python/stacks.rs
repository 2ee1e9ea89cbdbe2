//! Samples an interpreter's threads with py-spy, and sets their frames among the native ones.

use super::memory::{Layout, Runtime};
use crate::memory::Memory;
use hangdog_model::{Frame, Pid};
use hangdog_runtimes::{Role, Roled, python_has};
use py_spy::config::{Config, LockingStrategy};
use py_spy::{PythonSpy, StackTrace};
use std::collections::HashMap;
use std::panic::{AssertUnwindSafe, catch_unwind};

/// Where glibc's `struct pthread` keeps the thread id. Before 3.11, Python knows only that structure's address.
pub const PTHREAD_TID_OFFSET: u64 = if cfg!(target_arch = "x86_64") { 0x2d0 } else { 0xd0 };

pub struct Interpreter(PythonSpy);

impl Interpreter {
    pub fn attach(memory: &Memory) -> Option<Interpreter> {
        let config = Config { blocking: LockingStrategy::NonBlocking, ..Config::default() };
        catch_unwind(AssertUnwindSafe(|| PythonSpy::new(memory.pid, &config))).ok()?.ok().map(Interpreter)
    }

    /// Where the interpreter keeps its objects, or `None` for a version whose layout is not known.
    pub fn runtime(&self) -> Option<Runtime> {
        let layout = Layout::of(self.0.version.major, self.0.version.minor)?;
        Some(Runtime { layout, address: self.0.addresses.interpreter_address as u64 })
    }

    /// By thread id. A running interpreter can change under the reader, which then tries again.
    pub fn sample(&mut self, memory: &Memory, with_variables: bool) -> Option<HashMap<Pid, StackTrace>> {
        let traces = [with_variables, with_variables, false].into_iter().find_map(|variables| {
            self.0.config.dump_locals = variables.into();
            catch_unwind(AssertUnwindSafe(|| self.0.get_stack_traces().ok())).ok()?
        })?;
        let tid = |trace: &StackTrace| {
            let own = trace.os_thread_id.map(|tid| tid as Pid);
            memory.outer_id(own.or_else(|| memory.read_i32(trace.thread_id + PTHREAD_TID_OFFSET))?)
        };
        let mut by_tid: HashMap<Pid, StackTrace> = HashMap::new();
        let is_live = |tid: &Pid| std::fs::exists(format!("/proc/{}/task/{tid}", memory.pid)).unwrap_or(false);
        let (known, unknown): (Vec<_>, Vec<_>) = traces
            .into_iter()
            .filter(|trace| !trace.frames.is_empty())
            .map(|trace| (tid(&trace).filter(is_live), trace))
            .partition(|(tid, _)| tid.is_some());
        // After a fork, the surviving thread may still carry its id from the parent. Any other such thread has ended.
        for (tid, trace) in known.into_iter().chain(unknown) {
            by_tid.entry(tid.unwrap_or(memory.pid)).or_insert(trace);
        }
        Some(by_tid)
    }
}

/// A stack without the frames below where a helper process began: the parent's from the fork, or start-up code.
pub fn own_frames(frames: &[py_spy::Frame]) -> &[py_spy::Frame] {
    let begins = |frame: &py_spy::Frame| python_has(&frame.filename, &frame.name, Role::BeginsProcess);
    &frames[..frames.iter().position(begins).unwrap_or(frames.len())]
}

/// One stack from both, with each run of Python frames in the place of the native call that evaluates it.
pub fn interleave(native: &[Frame], python: &[py_spy::Frame], is_users: impl Fn(&str) -> bool) -> Vec<Frame> {
    let mut stack = with_the_shim(native, python, is_users);
    stack.retain(|frame| !frame.has(Role::Shim));
    stack
}

fn with_the_shim(native: &[Frame], python: &[py_spy::Frame], is_users: impl Fn(&str) -> bool) -> Vec<Frame> {
    let own = own_frames(python).as_ptr_range();
    let convert = |frame: &py_spy::Frame| Frame {
        function: frame.name.clone(),
        file: Some(frame.filename.clone()),
        line: u32::try_from(frame.line).ok().filter(|&line| line > 0),
        python: true,
        user: own.contains(&std::ptr::from_ref(frame)) && is_users(&frame.filename),
        ..Frame::default()
    };
    let evaluates = |frame: &Frame| frame.has(Role::Evaluates);
    // An interpreter may have been copied under any name.
    let program = native.iter().find(|frame| evaluates(frame)).and_then(|frame| frame.module.as_ref());
    let is_in_program = |frame: &Frame| program.is_some() && frame.module.as_ref() == program;
    let own_native = |frame: &Frame| Frame { user: frame.user && !is_in_program(frame), ..frame.clone() };
    let is_plumbing = |frame: &Frame| {
        let is_telling = frame.function.contains("gil") || frame.function.contains("_lock");
        (frame.has(Role::Interpreter) || is_in_program(frame) && frame.line.is_none()) && !is_telling
    };
    let mut runs: Vec<&[py_spy::Frame]> =
        python.split_inclusive(|frame| frame.is_entry || frame.is_shim_entry).collect();
    let evaluations = native.iter().filter(|frame| evaluates(frame)).count();
    if evaluations == python.len() {
        runs = python.chunks(1).collect();
    }
    if runs.len() != evaluations {
        // They cannot be aligned, so keep only the native frames that are surely the innermost.
        let inner = native.iter().take_while(|frame| !evaluates(frame)).filter(|frame| !is_plumbing(frame));
        let inner = inner.take_while(|frame| !frame.has(Role::StartsProgram));
        return inner.map(own_native).chain(python.iter().map(convert)).collect();
    }
    let mut stack = Vec::new();
    let mut runs = runs.into_iter();
    for frame in native {
        if evaluates(frame) {
            stack.extend(runs.next().unwrap_or_default().iter().map(convert));
        } else if !is_plumbing(frame) {
            stack.push(own_native(frame));
        }
    }
    stack
}
