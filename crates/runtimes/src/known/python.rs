//! CPython and its standard library.

use super::table::*;

const INTERPRETER: &[&str] = &["python*", "libpython*"];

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
        (PoolWorker, Python("*concurrent/futures/thread.py", &["*"])),
        (RunsTasks, Python("*/concurrent/*", &["*"])),
        (RunsTasks, Python("*/multiprocessing/*", &["*"])),
        (ProcessPool, Python("*/multiprocessing/*", &["*"])),
        (Queue, Python("*/queue.py", &["*"])),
        (Queue, Python("*/queues.py", &["*"])),
        (TakesFromQueue, Python("*/queue.py", &["get"])),
        (TakesFromQueue, Python("*/queues.py", &["get"])),
        (EventLoop, Python("*/asyncio/base_events.py", &["*"])),
        (RunsTimers, Python("*/base_events.py", &["_run_once"])),
        (RunsTimers, Python("*/sched.py", &["run"])),
        (Serves, Python("*/socketserver.py", &["serve_forever"])),
        (Serves, Python("*/managers.py", &["serve_forever"])),
        (Prints, Python("*/logging/__init__.py", &["*"])),
        (ReadsToEnd, Python("*/subprocess.py", &["communicate"])),
        (PollsChild, Python("*/subprocess.py", &["_wait"])),
    ],
    variables: &["PYTHONUNBUFFERED", "PYTHONHASHSEED", "CONDA_DEFAULT_ENV"],
    ..Runtime::NONE
};
