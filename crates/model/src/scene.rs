//! What one examination saw of a job. The judge works from this alone.

use crate::Pid;
use crate::Usage;
use crate::{Collective, Ending, Frame, Position, Spending, is_default};
use serde::{Deserialize, Serialize};
use std::net::SocketAddr;
use std::sync::Arc;

/// A timeout up to this long is part of the job's plan, and is waited out. A longer one is its way of giving up.
pub const SHORT_TIMEOUT_SECONDS: f64 = 60.0;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Scene {
    pub host: String,
    /// When it was taken, on the trial's clock.
    pub at_seconds: f64,
    /// The time over which each thread's `usage` was measured.
    pub window_seconds: f64,
    /// On each host, parents come before their children.
    pub processes: Vec<Process>,
    /// Ranks that have ended, and other processes that ended badly or before their twins, in order.
    pub ended: Vec<Ending>,
    /// What each process spent in the last seconds before a timeout.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub spent: Vec<Spending>,
    /// The devices that the job uses, where they were asked.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub devices: Vec<crate::DeviceReading>,
    /// What could not be read, each with its remedy.
    pub blind_spots: Vec<String>,
    #[serde(skip_serializing_if = "is_default")]
    pub elsewhere: Elsewhere,
    /// A host or a task of the job is missing from it.
    #[serde(skip_serializing_if = "is_default")]
    pub is_partial: bool,
    /// It was put together from the dumps of a job that is over.
    #[serde(skip_serializing_if = "is_default")]
    pub is_over: bool,
}

/// Pids collide between hosts, so processes and threads on any but the scene's own go by aliases.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Elsewhere {
    pub hosts: Vec<String>,
    /// For each alias in turn, the index of its host and its real number there.
    pub ids: Vec<(u32, Pid)>,
}

impl Elsewhere {
    /// Linux gives no pid above 2^22.
    const FIRST_ALIAS: Pid = 10_000_000;

    /// A new alias, for `id` on the last of the hosts.
    pub fn add(&mut self, id: Pid) -> Pid {
        self.ids.push((self.hosts.len() as u32 - 1, id));
        Self::FIRST_ALIAS + self.ids.len() as Pid - 1
    }

    /// The host and the real pid behind an alias, or `None` for a number that is no alias.
    pub fn locate(&self, alias: Pid) -> Option<(&str, Pid)> {
        let &(host, id) = self.ids.get(usize::try_from(alias.checked_sub(Self::FIRST_ALIAS)?).ok()?)?;
        Some((self.hosts.get(host as usize)?, id))
    }
}

impl Scene {
    /// The host of a process or a thread, and its number there.
    pub fn locate(&self, id: Pid) -> (&str, Pid) {
        self.elsewhere.locate(id).unwrap_or((&self.host, id))
    }

    pub fn spans_hosts(&self) -> bool {
        !self.elsewhere.hosts.is_empty()
    }

    pub fn process(&self, pid: Pid) -> Option<&Process> {
        self.processes.iter().find(|process| process.pid == pid)
    }

    pub fn threads(&self) -> impl Iterator<Item = (&Process, &Thread)> {
        self.processes.iter().flat_map(|process| process.threads.iter().map(move |thread| (process, thread)))
    }
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Process {
    pub pid: Pid,
    pub parent: Pid,
    pub name: String,
    /// The path of its executable.
    pub program: String,
    /// A rank's own children carry its number.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub rank: Option<u32>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub world_size: Option<u32>,
    /// Its rank is only the number of a Slurm task, and it may yet prove to be a launcher.
    #[serde(skip)]
    pub is_ranked_by_slurm: bool,
    /// A client such as `srun`, or a helper of one, all of whose tasks are accounted for in the scene.
    #[serde(skip_serializing_if = "is_default")]
    pub relays: bool,
    /// Those whose other end has yet to be found.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub connections: Vec<Connection>,
    #[serde(skip_serializing_if = "is_default")]
    pub position: Position,
    /// From the flight recorder, in the order of queueing: each group's last finished call, and the unfinished ones.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub collectives: Vec<Collective>,
    /// How a rank came to where it is. It is read only when the job seems stalled.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub trail: Option<Arc<crate::Trail>>,
    /// For a rank of MPI whose calls are recorded. It too is read only then.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub mpi: Option<Arc<crate::MpiRank>>,
    /// The exception that has ended its program, though the process has yet to exit.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub exception: Option<crate::Exception>,
    /// It has a flight recorder that did not answer, so what it has queued is unknown.
    #[serde(skip_serializing_if = "is_default")]
    pub recorder_is_silent: bool,
    /// It has queued collectives on a device, or begun operations of MPI, since the examination before.
    #[serde(skip_serializing_if = "is_default")]
    pub has_communicated: bool,
    /// The shortest time that its variables allow a stall, before the job itself gives up.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub own_timeout_seconds: Option<f64>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub launches: Vec<crate::Launches>,
    /// It has an accelerator open.
    #[serde(skip_serializing_if = "is_default")]
    pub uses_device: bool,
    /// Its control group is frozen. Its threads are then given as stopped.
    #[serde(skip_serializing_if = "is_default")]
    pub is_frozen: bool,
    /// It has a timer, or awaits a timer's signal. When that will come cannot be seen.
    #[serde(skip_serializing_if = "is_default")]
    pub has_timer: bool,
    /// For the `timeout` program, the time after which it ends its child.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub timer_seconds: Option<f64>,
    /// A shell that is sleeping, and whose script sleeps only in loops that cannot end by themselves.
    #[serde(skip_serializing_if = "is_default")]
    pub shell_polls: bool,
    /// TCP payload moved since the examination before, or during this one.
    #[serde(skip_serializing_if = "is_default")]
    pub tcp_bytes: u64,
    /// The time over which those bytes were counted.
    #[serde(skip_serializing_if = "is_default")]
    pub tcp_seconds: f64,
    /// Pages of shared memory that changed over the same time.
    #[serde(skip_serializing_if = "is_default")]
    pub shared_pages_changed: u32,
    #[serde(skip_serializing_if = "is_default")]
    pub past: crate::Past,
    /// The main thread comes first.
    pub threads: Vec<Thread>,
}

impl Process {
    /// Linux gives no pid above 2^22.
    const FIRST_STAND_IN: Pid = 5_000_000;
    pub const MOST_STAND_INS: u32 = 1 << 17;

    /// Stands for a rank that has left no core file, so that nothing is known of its process.
    pub fn stand_in(rank: u32) -> Process {
        let pid = Process::FIRST_STAND_IN + rank as Pid;
        Process { pid, rank: Some(rank), threads: vec![Thread { tid: pid, ..Thread::default() }], ..Process::default() }
    }

    pub fn is_stand_in(&self) -> bool {
        self.rank.is_some_and(|rank| i64::from(self.pid) == i64::from(Process::FIRST_STAND_IN) + i64::from(rank))
    }
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Thread {
    pub tid: Pid,
    pub name: String,
    pub state: ThreadState,
    pub usage: Usage,
    /// Times that it went to sleep in the window.
    pub sleeps: u64,
    /// How long ago it last ran.
    pub idle_seconds: f64,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub wait: Option<Wait>,
    /// Shared, since the ranks of a large job are at few places.
    pub stack: Arc<[Frame]>,
    /// The walk ended before the outermost frame.
    #[serde(skip_serializing_if = "is_default")]
    pub stack_is_cut: bool,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub python: Option<PythonFacts>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub trace: Option<Trace>,
    /// The native loop that it was stepped through prints, to whichever stream.
    #[serde(skip_serializing_if = "is_default")]
    pub prints: bool,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub mpi: Option<Box<crate::MpiCall>>,
    /// The suspended tasks of the event loop that it is idle in, or its process's goroutines.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub tasks: Vec<crate::Tasks>,
    /// The test that started it, and has ended without it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub left_by_test: Option<String>,
    /// What the judge took it to be doing, and by which rule. This is for people, and is never read back.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub judged: Option<String>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum ThreadState {
    Running,
    #[default]
    Sleeping,
    Uninterruptible,
    Stopped,
    /// Held by a debugger.
    Traced,
    Dead,
}

/// The system call that a thread is blocked in.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Wait {
    pub on: WaitKind,
    /// The length of the timeout where it is relative, else what was left of it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub timeout_seconds: Option<f64>,
    /// Among the things that it waits for is a timer that will ring soon.
    #[serde(skip_serializing_if = "is_default")]
    pub has_timer: bool,
    /// Threads that hold the lock or are being joined, or processes at the other end.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub peers: Vec<Pid>,
    /// It is on a peer's standard output or error.
    #[serde(skip_serializing_if = "is_default")]
    pub is_on_output: bool,
    /// Something outside the job could end this wait.
    #[serde(skip_serializing_if = "is_default")]
    pub outside: bool,
    /// Those that it waits on, and whose other end has yet to be found.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub connections: Vec<Connection>,
    /// It would be `outside` even if they all led into the job.
    #[serde(skip_serializing_if = "is_default")]
    pub is_also_outside: bool,
    /// The part of its process's `tcp_bytes` that moved on the sockets that it waits on.
    #[serde(skip_serializing_if = "is_default")]
    pub tcp_bytes: u64,
    /// The inodes of those sockets, which mean something only on its host and at that moment.
    #[serde(skip)]
    pub sockets: Vec<u64>,
    /// A peer's address, the state of a queue, or the kernel function.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub detail: Option<String>,
    /// The first few pipes and sockets that it waits on.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub ends: Vec<OpenEnd>,
}

/// A pipe or a socket that a thread waits on.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct OpenEnd {
    pub descriptor: i32,
    /// `a full pipe`
    pub state: String,
    /// The first few of the job's processes that hold the other end, which the waiter's own may be one of.
    pub holders: Vec<Pid>,
    /// The names of processes outside the job that hold it, where none inside does.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub strangers: Vec<String>,
}

/// One end of a TCP connection.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Connection {
    pub local: SocketAddr,
    pub remote: SocketAddr,
    /// It holds data that the other end has not acknowledged.
    #[serde(default, skip_serializing_if = "is_default")]
    pub is_sending: bool,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum WaitKind {
    Sleep,
    /// A mutex or a read-write lock.
    Lock,
    /// Python's global interpreter lock.
    Gil,
    Join,
    /// A condition, semaphore, queue or barrier private to the process.
    Condition,
    /// A condition, semaphore, queue or barrier in memory shared between processes.
    SharedCondition,
    Child,
    /// For data on a pipe, socket or terminal.
    Read,
    /// For room in a pipe or socket.
    Write,
    /// For any of several descriptors.
    Select,
    FileLock,
    Signal,
    Disk,
    PageFault,
    Device,
    #[default]
    #[serde(other)]
    Other,
}

/// What Python's frames and source say about a thread.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct PythonFacts {
    /// Its stack differed between samples.
    pub moves: bool,
    /// It left its loop between samples.
    pub advanced: bool,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub in_loop: Option<LoopShape>,
    /// Why its loop cannot be watched, and so is taken for work.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub unwatched_because: Option<String>,
    /// Its poll looks at files, or its chore may write some.
    #[serde(skip_serializing_if = "is_default")]
    pub uses_files: bool,
    /// The pipe or socket whose end its loop reads again and again.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub reads_closed: Option<String>,
    /// Its poll or its chore may print.
    #[serde(skip_serializing_if = "is_default")]
    pub prints: bool,
    /// The expression of the lock that it is taking.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub wants_lock: Option<String>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub holds_locks: Vec<String>,
    /// The addresses of those locks, where their names could be looked up. One lock may go by many names.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub wants_lock_at: Option<u64>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub holds_locks_at: Vec<u64>,
    /// The address that its loop tries to connect to on every lap, and is refused by.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub refused_by: Option<String>,
    /// For a worker, a number that it shares with the others of its pool.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub pool: Option<u64>,
    /// For a thread that is idle in an event loop.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub timers: Option<crate::Timers>,
}

/// What is known of the loop that a Python thread is in, before it has been watched.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum LoopShape {
    /// It may be polling. Only watching it go round can tell.
    Open,
    /// It may be polling, and shows no way out.
    Endless,
    /// It is a library's, which is known to look and sleep until someone else acts.
    Poll,
    /// It is a library's, which is known to ask again each time that the asking times out.
    Retry,
    /// The thread can get at nothing that another thread of its process waits on.
    Chore,
    /// Only the scenes of 0.1.0 have this one, for a loop that sleeps until it is told to stop.
    Idle,
    /// It is a library's, which is known to end by itself.
    #[serde(other)]
    Advancing,
}

/// What following a thread for a while showed.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Trace {
    /// It never returned from a library call that waits for a peer or a device.
    StaysInCall,
    /// It was in the same wait for a device at every glance. With no breakpoint to be had, it may have returned between.
    SeenInCall,
    /// Its loop goes round on the same values of its own memory.
    Repeats,
    /// Its loop goes round on the same values of memory that is shared with other processes.
    RepeatsOnShared,
    Advances,
    #[serde(other)]
    Unreadable,
}
