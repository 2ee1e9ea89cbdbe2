//! Python's asyncio, and the loops and servers that stand on it.

use super::table::*;

const LOOP: &str = "*/asyncio/base_events.py";
const TASKS: &str = "*/asyncio/tasks.py";
const LOCKS: &str = "*/asyncio/locks.py";
const QUEUES: &str = "*/asyncio/queues.py";
const STREAMS: &str = "*/asyncio/streams.py";
const GROUPS: &str = "*/asyncio/taskgroups.py";

pub const ASYNCIO: Runtime = Runtime {
    name: "asyncio",
    frames: &[
        (EventLoop, Python(LOOP, &["run_forever", "run_until_complete", "_run_once"])),
        // uvloop's own frames are native, so this is all that shows of it.
        (EventLoop, Python("*/asyncio/runners.py", &["run"])),
        (RunsTimers, Python(LOOP, &["_run_once"])),
        (TaskSleeps, Python(TASKS, &["sleep"])),
        (Gathers, Python(QUEUES, &["join"])),
        (AwaitsClient, Python(LOOP, &["serve_forever"])),
        (AwaitsClient, Python(STREAMS, &["_wait_for_data"])),
        (AwaitsPool, Python("*/asyncio/futures.py", &["_call_check_cancel"])),
        (Ticks, Python("*/uvicorn/server.py", &["main_loop"])),
        (Ticks, Python("*/websockets/*", &["keepalive", "keepalive_ping"])),
    ],
    clues: &[
        (Clue::EventLoop, Python(LOOP, &["run_forever"]), "self"),
        (Clue::EventLoop, Python("*/asyncio/runners.py", &["run"]), "self._loop"),
        (Clue::EventLoop, Python("*/asyncio/runners.py", &["run"]), "loop"),
        (Clue::MainTask, Python(LOOP, &["run_until_complete"]), "future"),
        (Clue::MainTask, Python("*/asyncio/runners.py", &["run"]), "task"),
        (Clue::TaskLock, Python(LOCKS, &["acquire"]), "self"),
        (Clue::Tasks, Python(TASKS, &["_wait"]), "fs"),
        (Clue::Tasks, Python(TASKS, &["wait_for", "_cancel_and_wait"]), "fut"),
        (Clue::Tasks, Python(TASKS, &["_wait_for_one"]), "self._todo"),
        (Clue::Tasks, Python(GROUPS, &["__aexit__", "_aexit"]), "self._tasks"),
    ],
    awaited: &[
        ("a timer", Python(TASKS, &["sleep"])),
        ("a lock or a semaphore", Python(LOCKS, &["acquire"])),
        ("an event or a condition", Python(LOCKS, &["wait"])),
        ("an item of an empty queue", Python(QUEUES, &["get"])),
        ("room in a full queue", Python(QUEUES, &["put"])),
        ("a queue's items to be marked as done", Python(QUEUES, &["join"])),
        ("data on a stream", Python(STREAMS, &["_wait_for_data"])),
        ("room in a stream", Python(STREAMS, &["_drain_helper"])),
        ("a child's exit and the closing of its pipes", Python("*/asyncio/base_subprocess.py", &["_wait"])),
        ("a server's connections to close", Python(LOOP, &["wait_closed"])),
        ("connections", Python(LOOP, &["serve_forever"])),
    ],
    ..Runtime::NONE
};
