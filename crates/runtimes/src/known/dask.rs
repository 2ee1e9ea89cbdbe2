//! Dask's scheduler, workers and client, which exchange heartbeats for as long as they live.

use super::table::*;

const UTILS: &str = "*-packages/distributed/utils.py";
const EVENT_LOOPS: &[&str] = &["run_loop", "run_and_close_tornado", "asyncio_run"];

pub const DASK: Runtime = Runtime {
    name: "Dask",
    frames: &[
        (Ticks, Python(UTILS, EVENT_LOOPS)),
        (Ticks, Python("*-packages/distributed/compatibility.py", EVENT_LOOPS)),
        (Ticks, Python("*-packages/distributed/nanny.py", &["_run"])),
        (Ticks, Python("*-packages/distributed/profile.py", &["_watch"])),
        (KeepsAlive, Python(UTILS, EVENT_LOOPS)),
        (KeepsAlive, Python("*-packages/distributed/compatibility.py", EVENT_LOOPS)),
        (KeepsAlive, Python("*-packages/distributed/nanny.py", &["_run"])),
        (Serves, Python("*-packages/distributed/threadpoolexecutor.py", &["_worker"])),
        (HandlesOne, Python("*-packages/distributed/_concurrent_futures_thread.py", &["run"])),
        (RetriesUntil, Python(UTILS, &["sync"])),
        (RunsTasks, Python("*-packages/distributed/*", &["*"])),
        (Plumbing, Python(UTILS, &["*"])),
    ],
    clues: &[(Clue::Timeout, Python("*-packages/distributed/*", &["*"]), "timeout")],
    awaited: &[
        ("a lock of Dask's", Python("*-packages/distributed/semaphore.py", &["acquire"])),
        ("a lock of Dask's", Python("*-packages/distributed/lock.py", &["acquire"])),
        ("the results of Dask's tasks", Python("*-packages/distributed/client.py", &["gather", "result", "wait"])),
    ],
    ..Runtime::NONE
};
