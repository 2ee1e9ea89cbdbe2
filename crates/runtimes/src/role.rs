//! The parts that a frame can play. They are all that the rules know of libraries.

use crate::known;
use crate::pattern::{Frames, Site};
use crate::runtime::Runtime;
use hangdog_model::Frame;
use std::sync::LazyLock;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Role {
    /// Returns only when a device has acted, however it spends the time.
    WaitsForDevice,
    /// Is inside a device's driver, any call into which can block behind a stuck kernel.
    Driver,
    /// Is long work on the host inside a call that otherwise waits, such as compiling a kernel.
    Compiles,
    /// Returns only when other ranks or threads have acted, however it spends the time.
    WaitsForPeers,
    /// Asks a peer or a device whether it is ready, and returns at once.
    Polls,
    /// Is in a library of calls that wait, but does not wait for a peer itself.
    NeedsNoPeer,

    /// Is a function of the MPI standard.
    MpiCall,
    /// Is anywhere in an MPI library.
    Mpi,
    /// Is a communication call of a framework that keeps a flight recorder, and is named for its operation.
    RecordedCall,
    /// Is in the native back end below such calls.
    RecordedBackend,
    /// Is a communication call that involves only some ranks, or waits for one that was begun earlier.
    PointToPoint,
    /// Takes its rank out of the job's communication for good.
    Leaves,

    /// Is the loop of a thread that only serves others. However busy it is, it shows no progress.
    Helper,
    /// Is the loop of a helper whose sockets carry only keep-alives and status.
    KeepsAlive,

    /// Waits for other threads of its process to finish something.
    Gathers,
    Barrier,
    /// Waits for the result of a task.
    Future,
    /// Waits for a process's other threads before it exits.
    ShutsDown,
    /// Is in a thread of a pool.
    PoolWorker,
    /// Is in a library that runs tasks on other threads or processes.
    RunsTasks,
    /// Is in a library that starts worker processes and waits for them.
    ProcessPool,
    Queue,
    /// Waits for an item from a queue.
    TakesFromQueue,
    EventLoop,
    LocksMutex,
    LocksReadWrite,
    /// Takes a lock that does not record its owner.
    LocksAnonymously,
    /// Waits on a condition variable.
    Condition,
    JoinsThread,
    /// Is a wait on an atomic value, which is all that a tail call may leave of a barrier.
    AtomicWait,

    Prints,
    /// Reads another process's output to its end, so that no line before that can free it.
    ReadsToEnd,
    ReadsClock,
    /// Sleeps or yields for a moment.
    Pauses,
    /// Is a timed wait that is compiled into its caller, and compares the clock with a deadline of its own.
    InlineTimedWait,

    /// Is in the C library or the like, and so says nothing of whose thread this is.
    System,
    /// Is a language's or a library's code that has been linked into the user's binary.
    LinkedIn,
    /// Calls a program's `main`.
    StartsProgram,
    /// Is anywhere in the native code of Python's interpreter.
    Interpreter,
    /// Is the native call that runs a Python frame.
    Evaluates,
    /// Is where a helper process began. The frames outside it are its parent's, or start-up code.
    BeginsProcess,
    /// Is the outermost Python frame of a thread.
    BeginsThread,
    /// Starts a worker process, whose rank is in the variable `i`.
    SpawnsRank,
    /// Is a loop of Python's own library that runs timers, and so gets somewhere.
    RunsTimers,
    /// Is a library's Python loop that waits for requests or results, and asks again whenever that wait times out.
    Serves,
    /// Is a loop of Python's own library that polls a child until the time in its variable `timeout`.
    PollsChild,
}

type Entry = (&'static Runtime, &'static Frames);

/// The tables' entries for each role in turn, so that a question reads only its own.
static BY_ROLE: LazyLock<Vec<Vec<Entry>>> = LazyLock::new(|| {
    let mut by_role: Vec<Vec<Entry>> = Vec::new();
    for runtime in known::ALL {
        for (role, frames) in runtime.frames {
            by_role.resize_with(by_role.len().max(*role as usize + 1), Vec::new);
            by_role[*role as usize].push((runtime, frames));
        }
    }
    by_role
});

fn giver(site: Site, role: Role) -> Option<&'static Runtime> {
    let mut entries = BY_ROLE.get(role as usize)?.iter();
    entries.find(|(runtime, frames)| frames.hold(site, runtime.libraries)).map(|&(runtime, _)| runtime)
}

/// The runtime in whose table a frame has this role.
pub(crate) fn runtime_giving(frame: &Frame, role: Role) -> Option<&'static Runtime> {
    let (file, module) = (frame.file.as_deref().unwrap_or_default(), frame.module.as_deref().unwrap_or_default());
    giver(Site { function: &frame.function, file, module, is_python: frame.python }, role)
}

pub trait Roled {
    fn has(&self, role: Role) -> bool;
}

impl Roled for Frame {
    fn has(&self, role: Role) -> bool {
        runtime_giving(self, role).is_some()
    }
}

pub fn any_has(frames: &[Frame], role: Role) -> bool {
    frames.iter().any(|frame| frame.has(role))
}

/// For a native function that is not yet a `Frame`.
pub fn symbol_has(module: &str, function: &str, role: Role) -> bool {
    giver(Site { function, module, ..Site::default() }, role).is_some()
}

/// For a Python function that is not yet a `Frame`.
pub fn python_has(file: &str, function: &str, role: Role) -> bool {
    giver(Site { function, file, is_python: true, ..Site::default() }, role).is_some()
}
