//! The parts that processes and threads play in a job: ranks, launchers, helpers and listeners.

use crate::respawns::{self, Respawning};
use crate::threads;
use hangdog_model::{Frame, LoopShape, Pid, Process, Scene, Thread, Trace, Wait, WaitKind, user_frame};
use hangdog_runtimes::{Program, Role, Roled, any_has, program_is};
use regex::Regex;
use std::collections::{HashMap, HashSet};
use std::sync::LazyLock;

/// A native side thread that says by its name that it only shows the job to be alive. A Python one can be seen into.
pub fn is_heartbeat(process: &Process, thread: &Thread) -> bool {
    static WORDS: LazyLock<Regex> =
        LazyLock::new(|| Regex::new("(?i)heart[_-]*beat|keep[_-]*alive").expect("a valid pattern"));
    let says_so = |name: &String| WORDS.is_match(name);
    thread.tid != process.pid
        && thread.python.is_none()
        && (says_so(&thread.name) || thread.stack.iter().any(|frame| says_so(&frame.function)))
}

/// Whether a frame is in the program itself, or all of it but a stub, as `libruby.so` is of `ruby`. Python's threads are
/// told by their own frames.
fn is_the_program(process: &Process, frame: &Frame) -> bool {
    fn name(path: &str) -> &str {
        let file = path.rsplit('/').next().unwrap_or(path);
        file.split(|part: char| !part.is_alphabetic()).next().unwrap_or(file)
    }
    let Some(module) = frame.module.as_deref() else { return true };
    let is_stub = || process.threads.first().is_some_and(|main| user_frame(&main.stack).is_none());
    let is_its_runtime = name(module).strip_prefix("lib") == Some(name(&process.program)) && is_stub();
    !frame.has(Role::Interpreter) && (module == process.program || is_its_runtime)
}

/// A thread that is known only to serve others, unless it is running the user's code for them.
pub fn is_known_helper(thread: &Thread) -> bool {
    any_has(&thread.stack, Role::Helper) && user_frame(&thread.stack).is_none()
}

/// Whether a thread's stack does not yet show whose thread it is.
pub fn is_unplaced(thread: &Thread) -> bool {
    thread.stack.is_empty() || thread.stack_is_cut && thread.stack.iter().all(|frame| frame.has(Role::System))
}

/// Whether a runtime runs the program on threads of its own choosing, so that the job may end with any of them.
pub fn hides_its_main_path(process: &Process) -> bool {
    let is_its_own = |frame: &Frame| frame.has(Role::Parked) || frame.has(Role::KeepsTimers);
    process.threads.iter().any(|thread| thread.python.is_none() && thread.stack.iter().any(is_its_own))
}

fn may_await_file(process: &Process, thread: &Thread) -> bool {
    let polls_files = thread.python.as_ref().map_or(thread.wait.is_some(), |python| python.uses_files);
    let is_on_file = |wait: &Wait| match wait.on {
        WaitKind::FileLock | WaitKind::Other => true,
        // As on a named pipe, or for `inotify`.
        WaitKind::Read | WaitKind::Select => wait.outside && user_frame(&thread.stack).is_some(),
        _ => false,
    };
    process.shell_polls
        || thread.trace == Some(Trace::Repeats) && polls_files && threads::lap_of_tasks(thread).is_none()
        || thread.wait.as_ref().is_some_and(is_on_file)
}

/// The parts that processes and threads play in the job.
pub struct Cast<'a> {
    pub scene: &'a Scene,
    ignore: &'a [Regex],
    pub by_pid: HashMap<Pid, &'a Process>,
    /// Processes that are no rank and have ranks below them.
    launchers: HashSet<Pid>,
    /// Threads being joined and processes being waited for.
    awaited: HashSet<Pid>,
    /// Whatever is awaited, and whatever is at the other end of any wait.
    pub peers: HashSet<Pid>,
    /// Processes whose accelerators were all seen to do no work.
    pub with_still_devices: HashSet<Pid>,
    /// Some thread may be waiting for a file to appear or to change.
    pub waits_on_files: bool,
    /// The pools whose workers die as fast as they are started.
    pub respawns: Vec<Respawning<'a>>,
    /// Processes with a thread that polls, and those with a heartbeat. What they print shows nothing.
    with_polls: HashSet<Pid>,
    with_heartbeats: HashSet<Pid>,
}

impl<'a> Cast<'a> {
    pub fn new(scene: &'a Scene, ignore: &'a [Regex]) -> Cast<'a> {
        let by_pid = scene.processes.iter().map(|process| (process.pid, process)).collect();
        let waits = scene.threads().filter_map(|(_, thread)| thread.wait.as_ref());
        let peers =
            scene.threads().flat_map(|(_, thread)| &thread.wait).flat_map(|wait| &wait.peers).copied().collect();
        let awaited = waits.filter(|wait| matches!(wait.on, WaitKind::Join | WaitKind::Child | WaitKind::Lock));
        let awaited = awaited.flat_map(|wait| wait.peers.iter().copied()).collect();
        let with_still_devices = crate::devices::still_users(scene);
        let (launchers, waits_on_files) =
            (HashSet::new(), scene.threads().any(|(it, thread)| may_await_file(it, thread)));
        let having = |is_such: fn(&Process, &Thread) -> bool| {
            scene
                .threads()
                .filter(|(process, thread)| is_such(process, thread))
                .map(|(process, _)| process.pid)
                .collect()
        };
        let with_polls = having(|_, thread| threads::polls(thread));
        let with_heartbeats = having(|process, thread| {
            is_heartbeat(process, thread) || threads::loop_shape(thread) == Some(LoopShape::Chore)
        });
        let mut cast = Cast {
            respawns: respawns::find(scene),
            with_polls,
            with_heartbeats,
            scene,
            ignore,
            by_pid,
            launchers,
            awaited,
            peers,
            with_still_devices,
            waits_on_files,
        };
        for rank in scene.processes.iter().filter(|process| process.rank.is_some()) {
            let above: Vec<Pid> =
                cast.ancestry(rank).filter(|above| above.rank.is_none()).map(|above| above.pid).collect();
            cast.launchers.extend(above);
        }
        cast
    }

    /// A process, and then each above it.
    pub fn ancestry(&self, process: &'a Process) -> impl Iterator<Item = &'a Process> {
        std::iter::successors(Some(process), |below| self.by_pid.get(&below.parent).copied()).take(self.by_pid.len())
    }

    /// Whether a stopped process descends from one in which a signal's handler is due, and may continue it.
    pub fn may_be_continued(&self, stopped: &'a Process) -> bool {
        let runs_users_code = |it: &Process| it.threads.first().is_some_and(|main| user_frame(&main.stack).is_some());
        self.ancestry(stopped).skip(1).any(|it| it.has_timer && it.position.test.is_none() && runs_users_code(it))
    }

    pub fn is_launcher(&self, process: &Process) -> bool {
        process.relays || self.launchers.contains(&process.pid)
    }

    pub fn leads_rank(&self, process: &Process) -> bool {
        process.rank.is_some() && self.by_pid.get(&process.parent).is_none_or(|parent| parent.rank != process.rank)
    }

    pub fn is_ignored(&self, process: &Process, thread: &Thread) -> bool {
        let functions = thread.stack.iter().map(|frame| &frame.function);
        let mut names = [&process.name, &thread.name].into_iter().chain(functions);
        process.name == "hd-keeper" || names.any(|name| self.ignore.iter().any(|pattern| pattern.is_match(name)))
    }

    /// Whether the job cannot end without this thread.
    pub fn is_on_main_path(&self, process: &Process, thread: &Thread) -> bool {
        let is_top = !self.by_pid.contains_key(&process.parent);
        self.awaited.contains(&thread.tid) || thread.tid == process.pid && (is_top || self.leads_rank(process))
    }

    /// A thread that a native library started for its own ends.
    pub fn is_library_helper(&self, process: &Process, thread: &Thread) -> bool {
        let is_library = |frame: &Frame| {
            !frame.user && !frame.python && !frame.has(Role::Evaluates) && !is_the_program(process, frame)
        };
        let is_side = thread.tid != process.pid && !self.awaited.contains(&thread.tid);
        is_side && !is_unplaced(thread) && thread.stack.iter().all(is_library)
    }

    /// Whether some thread waits for what a process writes, and may go on once it has read a certain line or amount.
    pub fn is_listened_to(&self, writer: &Process, may_get_it: impl Fn(&Wait) -> bool) -> bool {
        self.scene.threads().any(|(process, thread)| {
            let reads =
                |wait: &Wait| may_get_it(wait) && wait.on != WaitKind::Write && wait.peers.contains(&writer.pid);
            thread.wait.as_ref().is_some_and(reads)
                && !self.is_launcher(process)
                && !self.is_library_helper(process, thread)
                && !program_is(&process.name, Program::Filter)
                && !any_has(&thread.stack, Role::ReadsToEnd)
                && (thread.python.is_none() || user_frame(&thread.stack).is_some())
        })
    }

    /// Whether all that a thread does on waking is to pass on what ticking threads print.
    pub fn only_listens(&self, process: &Process, thread: &Thread, wait: &Wait) -> bool {
        let chatters = |pid: &Pid| {
            self.with_polls.contains(pid) || thread.tid != process.pid && self.with_heartbeats.contains(pid)
        };
        // The user's own code may count the lines that it reads, or wait for one of them.
        let reads_chatter = |thread: &Thread| {
            (thread.python.is_none() || user_frame(&thread.stack).is_none())
                && thread
                    .wait
                    .as_ref()
                    .is_some_and(|wait| wait.on != WaitKind::Child && wait.peers.iter().any(chatters))
        };
        self.is_launcher(process)
            || self.is_library_helper(process, thread)
            || !wait.outside
                && (program_is(&process.name, Program::Filter) && wait.on == WaitKind::Read || reads_chatter(thread))
    }
}
