//! What each thread is doing, as far as a hang is concerned.

use hangdog_model::{
    Frame, LoopShape, Pid, Process, SHORT_TIMEOUT_SECONDS, Scene, Thread, ThreadState, Trace, Wait, WaitKind,
    blocking_call, user_frame,
};
use regex::Regex;
use std::collections::{HashMap, HashSet};
use std::sync::LazyLock;

/// A sleep this long that nothing waits for is a watchdog's, or keeps a helper alive.
const DORMANT_SECONDS: f64 = 300.0;
const BUSY_SHARE: f64 = 0.2;
/// Programs that pass on what they read and decide nothing.
const FILTERS: [&str; 9] = ["tee", "cat", "ts", "sed", "awk", "mawk", "gawk", "grep", "logger"];

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Activity {
    Dead,
    Stopped,
    /// Waits in the kernel. Each waking is progress.
    Blocked,
    /// The same, but woken by chatter or housekeeping, so that its wakings show nothing.
    Listening,
    Polling,
    Spinning,
    Housekeeping,
    /// In a timed sleep that leads somewhere.
    Sleeping,
    Working,
    /// Only following it can tell.
    Undecided,
}

impl Activity {
    pub fn acquits(self) -> bool {
        matches!(self, Activity::Sleeping | Activity::Working)
    }

    pub fn may_be_at_work(self) -> bool {
        self.acquits() || self == Activity::Undecided
    }

    pub fn is_waiting(self) -> bool {
        matches!(self, Activity::Blocked | Activity::Listening | Activity::Polling | Activity::Spinning)
    }
}

fn is_in_blocking_call(thread: &Thread) -> bool {
    blocking_call(&thread.stack).is_some()
}

pub fn loop_shape(thread: &Thread) -> Option<LoopShape> {
    thread.python.as_ref().filter(|python| !python.advanced)?.in_loop
}

pub fn timeout(thread: &Thread) -> Option<f64> {
    thread.wait.as_ref()?.timeout_seconds
}

pub fn wait_kind(thread: &Thread) -> Option<WaitKind> {
    thread.wait.as_ref().map(|wait| wait.on)
}

/// Under pytest such a timer is the test's timeout, and shells catch the signal as a matter of course.
pub fn may_get_alarm(process: &Process, thread: &Thread) -> bool {
    process.has_timer
        && process.position.test.is_none()
        && !process.shell_polls
        && wait_kind(thread) != Some(WaitKind::Child)
}

/// A side thread that says by its name that it only shows the job to be alive.
fn is_heartbeat(process: &Process, thread: &Thread) -> bool {
    static WORDS: LazyLock<Regex> =
        LazyLock::new(|| Regex::new("(?i)heart[_-]*beat|keep[_-]*alive").expect("a valid pattern"));
    let says_so = |name: &String| WORDS.is_match(name);
    thread.tid != process.pid && (says_so(&thread.name) || thread.stack.iter().any(|frame| says_so(&frame.function)))
}

/// Whether a module is the program itself, or all of it but a stub, as `libruby.so` is of `ruby`. Python's threads are
/// told by their own frames.
fn is_the_program(process: &Process, module: &str) -> bool {
    fn name(path: &str) -> &str {
        let file = path.rsplit('/').next().unwrap_or(path);
        file.split(|part: char| !part.is_alphabetic()).next().unwrap_or(file)
    }
    let is_stub = || process.threads.first().is_some_and(|main| user_frame(&main.stack).is_none());
    let is_its_runtime = name(module).strip_prefix("lib") == Some(name(&process.program)) && is_stub();
    !module.contains("python") && (module == process.program || is_its_runtime)
}

/// Its stack does not yet show whose thread it is.
fn is_unplaced(thread: &Thread) -> bool {
    let is_in_libc =
        |frame: &Frame| ["libc.", "libc-", "libpthread"].iter().any(|name| frame.place().starts_with(name));
    thread.stack.is_empty() || thread.stack_is_cut && thread.stack.iter().all(is_in_libc)
}

/// The parts that processes and threads play in the job.
pub struct Roles<'a> {
    scene: &'a Scene,
    ignore: &'a [Regex],
    pub by_pid: HashMap<Pid, &'a Process>,
    /// Processes that are no rank and have ranks below them.
    launchers: HashSet<Pid>,
    /// Threads being joined and processes being waited for.
    awaited: HashSet<Pid>,
    /// The same, and those at the other end of any wait.
    peers: HashSet<Pid>,
}

impl<'a> Roles<'a> {
    pub fn new(scene: &'a Scene, ignore: &'a [Regex]) -> Roles<'a> {
        let by_pid = scene.processes.iter().map(|process| (process.pid, process)).collect();
        let waits = scene.threads().filter_map(|(_, thread)| thread.wait.as_ref());
        let peers =
            scene.threads().flat_map(|(_, thread)| &thread.wait).flat_map(|wait| &wait.peers).copied().collect();
        let awaited = waits.filter(|wait| matches!(wait.on, WaitKind::Join | WaitKind::Child | WaitKind::Lock));
        let awaited = awaited.flat_map(|wait| wait.peers.iter().copied()).collect();
        let mut roles = Roles { scene, ignore, by_pid, launchers: HashSet::new(), awaited, peers };
        for rank in scene.processes.iter().filter(|process| process.rank.is_some()) {
            let above: Vec<Pid> =
                roles.ancestry(rank).filter(|above| above.rank.is_none()).map(|above| above.pid).collect();
            roles.launchers.extend(above);
        }
        roles
    }

    /// A process, and then each above it.
    pub fn ancestry(&self, process: &'a Process) -> impl Iterator<Item = &'a Process> {
        std::iter::successors(Some(process), |below| self.by_pid.get(&below.parent).copied()).take(self.by_pid.len())
    }

    pub fn is_launcher(&self, process: &Process) -> bool {
        process.relays || self.launchers.contains(&process.pid)
    }

    pub fn leads_rank(&self, process: &Process) -> bool {
        process.rank.is_some() && self.by_pid.get(&process.parent).is_none_or(|parent| parent.rank != process.rank)
    }

    fn is_ignored(&self, process: &Process, thread: &Thread) -> bool {
        let functions = thread.stack.iter().map(|frame| &frame.function);
        let mut names = [&process.name, &thread.name].into_iter().chain(functions);
        let is_our_shim =
            thread.stack.iter().any(|frame| frame.is_in("/hangdog/_flight.py") && frame.function == "_serve");
        is_our_shim
            || process.name == "hd-keeper"
            || names.any(|name| self.ignore.iter().any(|pattern| pattern.is_match(name)))
    }

    /// Whether the job cannot end without this thread.
    pub fn is_on_main_path(&self, process: &Process, thread: &Thread) -> bool {
        let is_top = !self.by_pid.contains_key(&process.parent);
        self.awaited.contains(&thread.tid) || thread.tid == process.pid && (is_top || self.leads_rank(process))
    }

    /// A thread that a native library started for its own ends.
    fn is_library_helper(&self, process: &Process, thread: &Thread) -> bool {
        let is_library = |frame: &Frame| {
            let is_interpreted = frame.python || frame.function.starts_with("_PyEval_Eval");
            !frame.user
                && !is_interpreted
                && frame.module.as_ref().is_some_and(|module| !is_the_program(process, module))
        };
        let is_side = thread.tid != process.pid && !self.awaited.contains(&thread.tid);
        is_side && !is_unplaced(thread) && thread.stack.iter().all(is_library)
    }

    /// Whether all that a thread does on waking is to pass on what ticking threads print.
    fn only_listens(&self, process: &Process, thread: &Thread, wait: &Wait) -> bool {
        let polls = |pid: &Pid| {
            let threads = self.by_pid.get(pid).into_iter().flat_map(|peer| &peer.threads);
            threads.into_iter().any(|other| {
                loop_shape(other) == Some(LoopShape::Poll)
                    || thread.tid != process.pid && is_heartbeat(self.by_pid[pid], other)
            })
        };
        let reads_chatter = |thread: &Thread| {
            thread.wait.as_ref().is_some_and(|wait| wait.on != WaitKind::Child && wait.peers.iter().any(polls))
        };
        self.is_launcher(process)
            || self.is_library_helper(process, thread)
            || !wait.outside
                && (FILTERS.contains(&process.name.as_str()) && wait.on == WaitKind::Read || reads_chatter(thread))
    }

    pub fn classify(&self, process: &Process, thread: &Thread) -> Activity {
        match thread.state {
            ThreadState::Dead => return Activity::Dead,
            _ if self.is_ignored(process, thread) => return Activity::Housekeeping,
            ThreadState::Stopped => return Activity::Stopped,
            ThreadState::Traced => return Activity::Working,
            _ => {}
        }
        if process.relays {
            let awaits_tasks = thread.tid == process.pid && wait_kind(thread) == Some(WaitKind::Child);
            return if awaits_tasks { Activity::Listening } else { Activity::Housekeeping };
        } else if process.shell_polls {
            return Activity::Polling;
        } else if self.by_pid.get(&process.parent).is_some_and(|parent| parent.shell_polls) {
            return Activity::Housekeeping;
        }
        let share = thread.usage.cpu_seconds / self.scene.window_seconds.max(1e-3);
        let is_busy = share >= BUSY_SHARE || thread.state == ThreadState::Running;
        let (waiting, advancing) =
            if is_busy { (Activity::Spinning, Activity::Working) } else { (Activity::Polling, Activity::Sleeping) };
        match thread.trace {
            Some(Trace::StaysInCall) if process.shared_pages_changed > 1 => return Activity::Working,
            Some(Trace::StaysInCall | Trace::Repeats | Trace::RepeatsOnShared) => return waiting,
            Some(Trace::Advances | Trace::Unreadable) => return advancing,
            None => {}
        }
        let moves = thread.python.as_ref().is_some_and(|python| python.moves);
        if let Some(wait) = &thread.wait {
            let is_open_ended = wait
                .timeout_seconds
                .is_none_or(|seconds| wait.on != WaitKind::Sleep && seconds > SHORT_TIMEOUT_SECONDS);
            match wait.on {
                WaitKind::Disk | WaitKind::PageFault => return Activity::Working,
                WaitKind::Gil if !is_busy && !moves => return Activity::Listening,
                WaitKind::Gil => {}
                WaitKind::Device if thread.sleeps > 0 && is_in_blocking_call(thread) => return Activity::Undecided,
                _ if is_open_ended && is_busy => return Activity::Working,
                _ if is_open_ended && self.only_listens(process, thread, wait) => return Activity::Listening,
                _ if is_open_ended => return Activity::Blocked,
                _ => {}
            }
        }

        let matters = self.is_on_main_path(process, thread);
        match loop_shape(thread) {
            Some(LoopShape::Poll) if process.shared_pages_changed > 0 && !self.is_launcher(process) => {
                return advancing;
            }
            Some(LoopShape::Poll) => return waiting,
            Some(LoopShape::Idle | LoopShape::Endless) => {
                return if matters { waiting } else { Activity::Housekeeping };
            }
            Some(LoopShape::Chore) if !matters && !is_busy => return Activity::Housekeeping,
            Some(LoopShape::Retry) if !is_busy && self.only_times_out(process, thread) => return Activity::Polling,
            _ => {}
        }
        if !matters && (self.is_dormant(process, thread) || !is_busy && is_heartbeat(process, thread)) {
            return Activity::Housekeeping;
        }
        let runs_users_code = thread.stack.iter().any(|frame| frame.user);
        let supervises = self.is_launcher(process) && !runs_users_code && !thread.stack.is_empty();
        if share < BUSY_SHARE && thread.wait.is_some() && (supervises || self.is_library_helper(process, thread)) {
            return Activity::Housekeeping;
        }
        let has_short_period = timeout(thread).is_some_and(|seconds| seconds <= SHORT_TIMEOUT_SECONDS);
        let may_be_users = runs_users_code || !thread.stack.is_empty() && is_unplaced(thread);
        let may_poll = has_short_period && (is_in_blocking_call(thread) || thread.python.is_none() && may_be_users);
        if !moves && (is_busy || may_poll) { Activity::Undecided } else { advancing }
    }

    fn is_dormant(&self, process: &Process, thread: &Thread) -> bool {
        let sleeps_long = wait_kind(thread) == Some(WaitKind::Sleep) && timeout(thread) >= Some(DORMANT_SECONDS);
        let runs_task = thread.stack.iter().any(|frame| {
            frame.file.as_ref().is_some_and(|file| file.contains("/concurrent/") || file.contains("/multiprocessing/"))
        });
        sleeps_long && !runs_task && !(thread.tid == process.pid && self.peers.contains(&process.pid))
    }

    /// Whether a thread that retries a timed wait wakes no more often than its timeout explains, and gets nothing.
    fn only_times_out(&self, process: &Process, thread: &Thread) -> bool {
        let Some(wait) = &thread.wait else { return false };
        let timeouts = self.scene.window_seconds / wait.timeout_seconds.unwrap_or(f64::INFINITY).max(1e-4);
        let gets_data =
            wait.on != WaitKind::Condition && (thread.usage.read_bytes > 0 || wait.outside && process.tcp_bytes > 0);
        self.is_launcher(process) || thread.sleeps as f64 <= 3.0 * timeouts + 3.0 && !gets_data
    }
}
