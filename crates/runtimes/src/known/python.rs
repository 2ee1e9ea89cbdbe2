//! CPython and its standard library.

use super::table::*;

const INTERPRETER: &[&str] = &["python*", "libpython*"];

const IMPORTER: &str = "*importlib*_bootstrap*";

pub const PYTHON: Runtime = Runtime {
    name: "Python",
    libraries: INTERPRETER,
    // The standard library of a build that has not been installed.
    packages: &[("Lib", "_collections_abc.py")],
    frames: &[
        (Interpreter, Libraries(INTERPRETER)),
        (Evaluates, Symbols(&["_PyEval_EvalFrame*Default"])),
        (LinkedIn, Python("*/sitecustomize.py", &["*"])),
        (BeginsProcess, Python("*multiprocessing/process.py", &["_bootstrap"])),
        (BeginsProcess, Python("*multiprocessing/resource_tracker.py", &["main"])),
        (BeginsProcess, Python("*multiprocessing/forkserver.py", &["main"])),
        (Helper, Python("*multiprocessing/resource_tracker.py", &["main"])),
        (ServesParent, Python("*multiprocessing/resource_tracker.py", &["main"])),
        (BeginsThread, Python("*/threading.py", &["_bootstrap_inner"])),
        (JoinsThread, Python("*/threading.py", &["join"])),
        (Barrier, Python("*", &["Barrier.*"])),
        (Gathers, Python("*", &["Barrier.*"])),
        (Gathers, Python("*concurrent/futures/_base.py", &["*"])),
        (Gathers, Python("*multiprocessing/pool.py", &["*"])),
        (Gathers, Python("*/queue.py", &["join"])),
        (Gathers, Python("*/threading.py", &["_shutdown"])),
        (ShutsDown, Python("*/threading.py", &["_shutdown"])),
        (Future, Python("*concurrent/futures/_base.py", &["*"])),
        (Future, Python("*multiprocessing/pool.py", &["get", "next", "wait"])),
        (PoolWorker, Python("*multiprocessing/pool.py", &["worker"])),
        (TakesResults, Python("*multiprocessing/pool.py", &["_handle_results"])),
        (ReplacesWorkers, Python("*multiprocessing/pool.py", &["_handle_workers"])),
        (PoolWorker, Python("*concurrent/futures/thread.py", &["*"])),
        (RunsTasks, Python("*/concurrent/*", &["*"])),
        (RunsTasks, Python("*/multiprocessing/*", &["*"])),
        (ProcessPool, Python("*/multiprocessing/*", &["*"])),
        (Queue, Python("*/queue.py", &["*"])),
        (Queue, Python("*/queues.py", &["*"])),
        (TakesFromQueue, Python("*/queue.py", &["get"])),
        (TakesFromQueue, Python("*/queues.py", &["get"])),
        (RunsTimers, Python("*/sched.py", &["run"])),
        (Serves, Python("*/socketserver.py", &["serve_forever"])),
        (DebuggersPrompt, Python("*/pdb.py", &["interaction"])),
        (DebuggersPrompt, Python("*/pydevd.py", &["do_wait_suspend"])),
        (HandlesOne, Python("*/socketserver.py", &["_handle_request_noblock"])),
        (Serves, Python("*/managers.py", &["serve_forever"])),
        (Prints, Python("*/logging/__init__.py", &["*"])),
        (ReadsToEnd, Python("*/subprocess.py", &["communicate"])),
        (PollsUntil, Python("*/subprocess.py", &["_wait"])),
    ],
    clues: &[
        (Clue::Initializer, Python("*multiprocessing/pool.py", &["_handle_workers"]), "initializer"),
        (Clue::InitialArguments, Python("*multiprocessing/pool.py", &["_handle_workers"]), "initargs"),
        (Clue::Timeout, Python("*/subprocess.py", &["_wait"]), "timeout"),
        (Clue::Owner, Python(IMPORTER, &["acquire"]), "self.owner"),
        (Clue::Pool, Python("*concurrent/futures/thread.py", &["_worker"]), "work_queue"),
        (Clue::Pool, Python("*multiprocessing/pool.py", &["worker"]), "inqueue"),
    ],
    awaited: &[
        ("another thread's import", Python(IMPORTER, &["acquire"])),
        ("a lock of logging's", Python("*/logging/__init__.py", &["acquire", "_acquireLock"])),
        ("a barrier", Python("*/threading.py", &["Barrier.*", "_wait", "_enter"])),
        ("a lock between processes", Python("*multiprocessing/synchronize.py", &["__enter__"])),
        ("an event or a condition between processes", Python("*multiprocessing/synchronize.py", &["wait"])),
        ("a process's exit", Python("*multiprocessing/process.py", &["join"])),
        ("a pool's results", Python("*multiprocessing/pool.py", &["get", "next", "wait"])),
        ("a future", Python("*concurrent/futures/_base.py", &["result", "exception", "wait", "as_completed"])),
        ("the threads that hold up its exit", Python("*/threading.py", &["_shutdown"])),
    ],
    variables: &["PYTHONUNBUFFERED", "PYTHONHASHSEED", "CONDA_DEFAULT_ENV"],
    ..Runtime::NONE
};
