//! The parts that a frame can play. They are all that the rules know of libraries.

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
    /// Is a call that may wait for a collective, in a framework with no flight recorder. It may also wait for work of
    /// its own, so it is never proof.
    NamedCollective,
    /// Takes its rank out of the job's communication for good.
    Leaves,

    /// Is the loop of a thread that only serves others. However busy it is, it shows no progress.
    Helper,
    /// Is the loop of a helper whose sockets carry only keep-alives and status.
    KeepsAlive,
    /// Is a runtime's own periodic loop, such as a heartbeat or a collector. It shows progress only while it is busy.
    Ticks,
    /// Is where a runtime keeps a thread that has nothing to run.
    Parked,
    /// Is a runtime's wait for the program's next timer, which is part of the plan however far off it is.
    KeepsTimers,
    /// Is the main loop of a helper process, which is no rank whatever variables it has inherited.
    ServesParent,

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
    /// Starts a new worker in the place of each that ends.
    ReplacesWorkers,
    /// Takes in what a pool's workers have answered.
    TakesResults,
    Queue,
    /// Waits for an item from a queue.
    TakesFromQueue,
    /// Is a task's wait for a new connection, or for more from one that it has.
    AwaitsClient,
    EventLoop,
    /// Is a task's wait for time to pass.
    TaskSleeps,
    /// Is the callback by which a task learns that a pool has done its work.
    AwaitsPool,
    LocksMutex,
    LocksReadWrite,
    /// Takes a lock that does not record its owner.
    LocksAnonymously,
    /// Takes such a lock, and wakes now and then only to try it again.
    RetriesLock,
    /// Waits on a condition variable.
    Condition,
    JoinsThread,
    /// Is a wait on an atomic value, which is all that a tail call may leave of a barrier.
    AtomicWait,

    /// Ends its own process with a signal.
    Aborts,
    Prints,
    /// Reads another process's output to its end, so that no line before that can free it.
    ReadsToEnd,
    ReadsClock,
    /// Sleeps or yields for a moment.
    Pauses,
    /// Is a timed wait that is compiled into its caller, and compares the clock with a deadline of its own.
    InlineTimedWait,

    /// Only passes a call on, as a decorator does, and so tells a reader nothing.
    Plumbing,
    /// Is hangdog's own code in the job, which no report shows.
    Shim,
    /// Is in the C library or the like, and so says nothing of whose thread this is.
    System,
    /// Is a language's or a library's code that has been linked into the user's binary.
    LinkedIn,
    /// It is in the library with which hangdog records MPI's calls.
    RecordsMpi,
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
    /// Such a loop is in the middle of a piece of work, whose waits are not the loop's own.
    HandlesOne,
    /// A debugger waits for its user there.
    DebuggersPrompt,
    /// Is a library's Python loop that looks and sleeps, until someone else acts or its `Clue::Timeout` runs out.
    PollsUntil,
    /// Is such a loop that repeats a timed wait instead of sleeping.
    RetriesUntil,
}

/// What a library's Python frame keeps in its variables about its wait.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Clue {
    /// The seconds after which it gives up, or the time at which it does.
    Timeout,
    /// The path of the file whose lock it polls for.
    LockFile,
    /// The id of the thread that holds the lock that it is taking.
    Owner,
    /// The lock, semaphore or condition that a task is taking.
    TaskLock,
    /// The task, or the collection of tasks, that a task awaits.
    Tasks,
    /// The task that an event loop is run for.
    MainTask,
    /// The event loop that a thread runs.
    EventLoop,
    /// An object that all the workers of one pool share.
    Pool,
    /// The function that each new worker of a pool runs first, and its arguments.
    Initializer,
    InitialArguments,
}
