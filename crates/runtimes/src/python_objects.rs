//! What hangdog knows of Python's functions and classes, by their names with their modules.
//!
//! A loop is watched by all that it can reach. Python code that is not listed here is read for what it uses in turn.
//! Native code that is not listed may hide any state, so a loop that reaches it is taken for work.

use crate::pattern::matches;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Nature {
    /// Works on the objects that it is given, and reads the clock only to time its own waits.
    Private,
    /// Prints or logs.
    Prints,
    /// Also reads and writes files.
    Files,
    /// Also deals with other processes or with signals. The system calls that it makes show how.
    Outside,
    /// Answers differently as time passes, though nobody acts.
    Clock,
    /// Takes attributes by names that need not stand in the source.
    Reflects,
    /// Can use anything at all.
    Unbounded,
}

use Nature::*;

/// The first pattern that matches decides.
const NATURES: &[(Nature, &[&str])] = &[
    (Private, &["time.sleep", "time.struct_time", "sys.exit", "posix.getp*id", "posix.fspath"]),
    (Clock, &["time.*", "posix.times", "posix.*random", "posix.getloadavg", "random.SystemRandom"]),
    (Clock, &["threading.active_count", "threading.enumerate", "_thread._count", "builtins.id"]),
    // The collector empties a weak reference at a moment of its own choosing.
    (Clock, &["builtins.weak*", "weakref.ReferenceType", "weakref.*ProxyType"]),
    (Private, &["asyncio.tasks.sleep", "asyncio.tasks.wait*", "asyncio.tasks._wait", "asyncio.timeouts.timeout"]),
    (Private, &["asyncio.locks.wait", "asyncio.queues.get", "asyncio.*.__repr__", "asyncio.*.__str__"]),
    (Private, &["asyncio.tasks.all_tasks", "_asyncio.all_tasks"]),
    (Reflects, &["builtins.*etattr", "builtins.delattr", "builtins.hasattr", "builtins.vars", "builtins.dir"]),
    (Reflects, &["operator.attrgetter", "operator.methodcaller"]),
    (Clock, &["logging.handlers.Timed*", "logging.*LogRecord", "resource.getrusage"]),
    (Unbounded, &["builtins.eval", "builtins.exec", "builtins.globals", "builtins.locals", "builtins.__import__"]),
    (
        Unbounded,
        &["builtins.PyCapsule", "builtins.frame", "_thread._local", "posix.ScandirIterator", "_ctypes.*FuncPtr*"],
    ),
    (Outside, &["_thread.interrupt_main", "builtins.input", "logging.handlers.*"]),
    (Prints, &["builtins.print", "logging.*", "traceback.*"]),
    (Private, &["builtins.*", "abc.*", "_abc.*", "typing.*", "types.*", "enum.*", "dataclasses.*", "contextlib.*"]),
    (Private, &["math.*", "re.*", "json.*", "_json.*", "_struct.*", "datetime.*", "random.*", "_random.*", "copy.*"]),
    (Private, &["collections.*", "_collections.*", "itertools.*", "functools.partial", "_functools.*", "_heapq.*"]),
    (Private, &["_operator.*", "_bisect.*", "weakref.*", "_weakrefset.*", "codecs.*", "_codecs.*", "encodings.*"]),
    (Private, &["threading.*", "_thread.*", "queue.*", "_queue.*", "concurrent.futures._base.*", "_contextvars.*"]),
    (Files, &["io.*", "_io.*", "pathlib.*", "posixpath.*", "genericpath.*", "glob.*", "fnmatch.*", "_stat.*"]),
    (Files, &["os.makedirs", "os.walk", "os.stat_result", "os._Environ", "os.getenv", "os.PathLike", "shutil.*"]),
    (Files, &["posix.*stat", "posix.listdir", "posix.replace", "posix.rename", "posix.utime", "posix.fsync"]),
    (Outside, &["os.*", "posix.*", "fcntl.*", "select.*", "selectors.*", "socket.*", "_socket.*", "subprocess.*"]),
    (Outside, &["multiprocessing.*", "_multiprocessing.*", "mmap.*", "_ctypes.*", "ctypes.c_*", "signal.*"]),
];

/// The methods by which `datetime` reads the clock.
pub const CLOCK_METHODS: [&str; 3] = ["now", "utcnow", "today"];

/// The methods by which code wakes or starts a task of asyncio. Its locks, queues and events all call the first.
pub const WAKING_METHODS: [&str; 9] = [
    "set_result",
    "set_exception",
    "cancel",
    "create_task",
    "call_soon",
    "call_soon_threadsafe",
    "call_later",
    "call_at",
    "run_in_executor",
];

/// The attributes by which a filter or a handler of `logging` reads the clock.
pub const TIMES_OF_A_LOG_RECORD: [&str; 3] = ["created", "relativeCreated", "msecs"];

/// The ways in which code comes to be called although no loop names it.
pub const HOOKS: [&str; 11] = [
    "settrace",
    "setprofile",
    "sys.monitoring",
    "addaudithook",
    "gc.callbacks",
    "threading.excepthook",
    "weakref.finalize",
    "setLogRecordFactory",
    "def __del__",
    "def service_actions",
    "def handle_timeout",
];

/// The methods that the listed code calls on whatever it is given.
pub const PROTOCOL_METHODS: [&str; 17] = [
    "read", "readinto", "readline", "write", "flush", "fileno", "close", "send", "throw", "keys", "emit", "handle",
    "filter", "format", "default", "acquire", "release",
];

/// The attributes of these modules and classes that no loop depends on: where output goes, and what a thread was started with.
const UNUSED_ATTRIBUTES: &[(&str, &[&str])] = &[
    ("sys", &["stdout", "stderr", "__stdout__", "__stderr__"]),
    ("logging.*", &["manager", "stream", "records", "_cache"]),
    ("threading.Thread", &["_target", "_args", "_kwargs", "_stderr", "_invoke_excepthook", "_context"]),
    ("multiprocessing.util.Finalize", &["_weakref"]),
    ("multiprocessing.process.BaseProcess", &["_target", "_args", "_kwargs", "_config"]),
];

/// The methods of native classes that only ask whether a peer or a device is ready.
const QUESTIONS: &[(&str, &[&str])] = &[
    ("torch.*", &["query", "is_completed"]),
    ("mpi4py.*", &["Test", "test", "Testall", "Testany", "Iprobe", "iprobe", "Get_status"]),
];

pub fn nature_of(name: &str) -> Option<Nature> {
    NATURES.iter().find(|(_, patterns)| patterns.iter().any(|pattern| matches(pattern, name))).map(|entry| entry.0)
}

fn lists(table: &[(&str, &[&str])], owner: &str, name: &str) -> bool {
    table.iter().any(|(pattern, names)| names.contains(&name) && matches(pattern, owner))
}

pub fn is_unused_attribute(owner: &str, attribute: &str) -> bool {
    lists(UNUSED_ATTRIBUTES, owner, attribute)
}

pub fn is_question(class: &str, method: &str) -> bool {
    lists(QUESTIONS, class, method)
}

/// For one of the clocks of `time`: whether it is the wall clock, and how many of its units make a second.
pub fn clock_of(function: &str) -> Option<(bool, f64)> {
    let name = function.strip_prefix("time.")?;
    let (name, units) = name.strip_suffix("_ns").map_or((name, 1.0), |name| (name, 1e9));
    ["time", "monotonic", "perf_counter"].contains(&name).then_some((name == "time", units))
}

/// The attributes through which a loader or a trainer leads to the size of its data.
pub const SIZE_ATTRIBUTES: [&str; 9] = [
    "dataset",
    "train_dataset",
    "eval_dataset",
    "base_dataloader",
    "tensors",
    "indices",
    "num_samples",
    "batch_size",
    "max_steps",
];
