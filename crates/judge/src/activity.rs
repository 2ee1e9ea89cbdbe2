//! What each thread is doing, as far as a hang is concerned.

use crate::cast::{self, Cast};
use crate::rule::Rule;
use crate::threads::{
    self, expires_at, expiry, is_in_blocking_call, loop_shape, polls, timeout, wait_kind, was_seen_to_poll,
};
use hangdog_model::{
    LoopShape, Pid, Process, SHORT_TIMEOUT_SECONDS, Thread, ThreadState, Timers, Trace, Wait, WaitKind, user_frame,
};
use hangdog_runtimes::{Role, any_has, device_wait};

/// A sleep this long that nothing waits for is a watchdog's, or keeps a helper alive.
const DORMANT_SECONDS: f64 = 300.0;
const PAGING_FAULTS_PER_SECOND: f64 = 20.0;
const BUSY_SHARE: f64 = 0.2;
/// A runtime's heartbeats come in bursts, which can fill much of a short window.
const BUSY_SHARE_OF_A_RUNTIME: f64 = 0.5;
/// A runtime's timer that is further off only keeps the program from exiting.
const FURTHEST_TIMER_SECONDS: f64 = 86400.0;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Activity {
    Dead,
    Stopped,
    /// Waits in the kernel. Each waking is progress.
    Blocked,
    /// Waits in the kernel, and is woken by chatter or housekeeping, so that its wakings show nothing.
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

    pub fn name(self) -> &'static str {
        match self {
            Activity::Dead => "dead",
            Activity::Stopped => "stopped",
            Activity::Blocked => "blocked",
            Activity::Listening => "listening",
            Activity::Polling => "polling",
            Activity::Spinning => "spinning",
            Activity::Housekeeping => "housekeeping",
            Activity::Sleeping => "at work, between sleeps",
            Activity::Working => "at work",
            Activity::Undecided => "undecided",
        }
    }

    pub fn is_waiting(self) -> bool {
        matches!(self, Activity::Blocked | Activity::Listening | Activity::Polling | Activity::Spinning)
    }
}

type Ruling = (Activity, Rule);

/// Applies the rules to one thread. They run from the surest to the least sure, and the first that applies wins.
pub struct Classifier<'a> {
    pub cast: &'a Cast<'a>,
    pub process: &'a Process,
    pub thread: &'a Thread,
    /// When the job gave up, if it is known to have done so after the scene was taken.
    pub gave_up_at: Option<f64>,
}

impl Classifier<'_> {
    pub fn classify(&self) -> Ruling {
        self.by_what_it_is()
            .or_else(|| self.by_its_faults())
            .or_else(|| self.by_its_runtime())
            .or_else(|| self.by_its_timers())
            .or_else(|| self.by_following())
            .or_else(|| self.by_its_wait())
            .or_else(|| self.by_its_device_call())
            .or_else(|| self.by_its_known_loop())
            .or_else(|| self.by_its_part())
            .unwrap_or_else(|| self.by_default())
    }

    fn cpu_share(&self) -> f64 {
        self.thread.usage.cpu_seconds / self.cast.scene.window_seconds.max(1e-3)
    }

    fn is_busy(&self) -> bool {
        self.cpu_share() >= BUSY_SHARE || self.thread.state == ThreadState::Running
    }

    fn moves(&self) -> bool {
        self.thread.python.as_ref().is_some_and(|python| python.moves)
    }

    fn waiting(&self, rule: Rule) -> Ruling {
        (if self.is_busy() { Activity::Spinning } else { Activity::Polling }, rule)
    }

    fn advancing(&self, rule: Rule) -> Ruling {
        (if self.is_busy() { Activity::Working } else { Activity::Sleeping }, rule)
    }

    fn by_what_it_is(&self) -> Option<Ruling> {
        let Classifier { cast, process, thread, .. } = *self;
        let awaits_tasks = thread.tid == process.pid && wait_kind(thread) == Some(WaitKind::Child);
        let is_a_polls_child = cast.by_pid.get(&process.parent).is_some_and(|parent| parent.shell_polls);
        Some(match thread.state {
            ThreadState::Dead => (Activity::Dead, Rule::Dead),
            _ if cast.is_ignored(process, thread) => (Activity::Housekeeping, Rule::Ignored),
            _ if cast::is_known_helper(thread) => (Activity::Housekeeping, Rule::Helper),
            _ if cast.scene.is_over => (Activity::Blocked, Rule::Dumped),
            ThreadState::Stopped => (Activity::Stopped, Rule::Stopped),
            ThreadState::Traced => (Activity::Working, Rule::Traced),
            _ if process.relays && awaits_tasks => (Activity::Listening, Rule::Relay),
            _ if process.relays => (Activity::Housekeeping, Rule::Relay),
            _ if process.shell_polls => (Activity::Polling, Rule::ShellPoll),
            _ if is_a_polls_child => (Activity::Housekeeping, Rule::ShellPoll),
            _ if cast.respawns.iter().any(|pool| pool.takes_in(cast, process, thread)) => {
                (Activity::Housekeeping, Rule::Doomed)
            }
            _ if crate::respawns::serves_a_deaf_pool(process, thread) => (Activity::Housekeeping, Rule::DeafPool),
            _ => return None,
        })
    }

    /// A thread that is paging is getting somewhere, whatever its loop looks like.
    fn by_its_faults(&self) -> Option<Ruling> {
        let per_second = self.thread.usage.major_faults as f64 / self.cast.scene.window_seconds.max(1e-3);
        (per_second >= PAGING_FAULTS_PER_SECOND).then_some((Activity::Working, Rule::DiskOrMemory))
    }

    /// A runtime's own threads show work only while they are busy, or while the program has a timer set.
    fn by_its_runtime(&self) -> Option<Ruling> {
        let thread = self.thread;
        let timers = thread.python.as_ref().and_then(|python| python.timers);
        let wanted_share = self.cpu_share() + thread.usage.queued_seconds / self.cast.scene.window_seconds.max(1e-3);
        if user_frame(&thread.stack).is_some() {
            None
        } else if hangdog_runtimes::ticks(thread) && timers.is_none() {
            // The work that its heartbeats stand for may be going on at the other end.
            let may_work_elsewhere = thread.python.is_some() && threads::talks_outside(self.process);
            let is_at_work = wanted_share >= BUSY_SHARE_OF_A_RUNTIME || may_work_elsewhere;
            let idle = if thread.tid == self.process.pid { Activity::Listening } else { Activity::Housekeeping };
            Some(if is_at_work { self.advancing(Rule::AtWork) } else { (idle, Rule::RuntimeTicks) })
        } else {
            (any_has(&thread.stack, Role::Parked) && thread.sleeps == 0 && !self.is_busy())
                .then_some((Activity::Listening, Rule::Parked))
        }
    }

    fn by_its_timers(&self) -> Option<Ruling> {
        let thread = self.thread;
        let is_set = timeout(thread).is_some_and(|seconds| seconds < FURTHEST_TIMER_SECONDS);
        let gets_data = thread.wait.as_ref().is_some_and(|wait| wait.tcp_bytes > 0) && !hangdog_runtimes::ticks(thread);
        Some(match (thread.python.as_ref().and_then(|python| python.timers), thread.trace) {
            (None, None) if is_set && any_has(&thread.stack, Role::KeepsTimers) && !cast::is_unplaced(thread) => {
                self.advancing(Rule::AwaitsTimer)
            }
            (Some(Timers::Lead), _) if self.thread.wait.as_ref().is_some_and(|wait| self.was_given_up(wait)) => {
                return None;
            }
            (Some(Timers::Lead), _) => self.advancing(Rule::AwaitsTimer),
            (Some(Timers::Tick(_)), _) if gets_data || self.is_busy() => self.advancing(Rule::AtWork),
            (Some(Timers::Tick(_)), None) => (Activity::Undecided, Rule::ToFollow),
            (Some(Timers::Tick(_)), Some(Trace::Repeats)) => match self.as_python_poll() {
                (Activity::Polling, _) if self.may_write_what_is_awaited() => self.advancing(Rule::AtWork),
                (Activity::Polling, _) => (Activity::Polling, Rule::TasksTick),
                other => other,
            },
            _ => return None,
        })
    }

    fn may_write_what_is_awaited(&self) -> bool {
        self.cast.waits_on_files && self.thread.python.as_ref().is_some_and(|python| python.uses_files)
    }

    fn by_following(&self) -> Option<Ruling> {
        Some(match self.thread.trace? {
            Trace::Repeats if self.thread.wait.as_ref().is_some_and(|wait| wait.has_timer) => {
                self.advancing(Rule::AwaitsTimer)
            }
            Trace::Repeats if was_seen_to_poll(self.thread) => self.as_python_poll(),
            Trace::StaysInCall | Trace::SeenInCall if self.process.shared_pages_changed > 1 => {
                (Activity::Working, Rule::SharedMemoryMoves)
            }
            Trace::StaysInCall => self.waiting(Rule::StaysInCall),
            Trace::SeenInCall if self.would_show_a_return() => self.waiting(Rule::SeenInCall),
            Trace::Repeats | Trace::RepeatsOnShared if self.may_print_what_is_awaited() => {
                self.advancing(Rule::MaySpeak)
            }
            Trace::Repeats | Trace::RepeatsOnShared => self.waiting(Rule::Repeats),
            Trace::Advances => self.advancing(Rule::Advances),
            Trace::SeenInCall | Trace::Unreadable => self.advancing(Rule::Unfollowed),
        })
    }

    /// Whether something else would show it, if a wait for a device ended between two glances.
    fn would_show_a_return(&self) -> bool {
        let Classifier { cast, process, thread, .. } = *self;
        let main_would_wake = process.threads.first().is_some_and(|main| {
            main.tid != thread.tid && main.wait.as_ref().is_some_and(|wait| wait.timeout_seconds.is_none())
        });
        let is_counted = process.collectives.iter().any(|call| call.is_on_device && !call.finished);
        main_would_wake || is_counted || cast.with_still_devices.contains(&process.pid)
    }

    fn by_its_wait(&self) -> Option<Ruling> {
        let Classifier { cast, process, thread, .. } = *self;
        let wait = thread.wait.as_ref()?;
        let is_open_ended =
            wait.timeout_seconds.is_none_or(|seconds| wait.on != WaitKind::Sleep && seconds > SHORT_TIMEOUT_SECONDS);
        Some(match wait.on {
            WaitKind::Disk | WaitKind::PageFault => (Activity::Working, Rule::DiskOrMemory),
            WaitKind::Gil if !self.is_busy() && !self.moves() => (Activity::Listening, Rule::Gil),
            WaitKind::Gil => return None,
            WaitKind::Device if thread.sleeps > 0 && is_in_blocking_call(thread) => {
                (Activity::Undecided, Rule::ToFollow)
            }
            _ if is_open_ended && self.is_busy() => (Activity::Working, Rule::KeepsWaking),
            _ if is_open_ended && device_wait(&thread.stack).is_none() && cast.only_listens(process, thread, wait) => {
                (Activity::Listening, Rule::Listens)
            }
            _ if is_open_ended => (Activity::Blocked, Rule::OpenEnded),
            _ if self.awaits_only_stopped_ranks(wait) => (Activity::Blocked, Rule::AwaitsStopped),
            _ if self.was_given_up(wait) => (Activity::Blocked, Rule::TimedOut),
            _ => return None,
        })
    }

    /// A short timeout is usually part of a job's plan, but nobody plans for a stopped rank.
    fn awaits_only_stopped_ranks(&self, wait: &Wait) -> bool {
        let is_stopped_rank = |pid: &Pid| {
            let peer = self.cast.by_pid.get(pid).filter(|peer| peer.rank.is_some() && peer.rank != self.process.rank);
            peer.and_then(|peer| peer.threads.first()).is_some_and(|main| main.state == ThreadState::Stopped)
        };
        let waits_on_others = wait.on != WaitKind::Child && !wait.outside && !wait.peers.is_empty();
        waits_on_others && self.process.rank.is_some() && wait.peers.iter().all(is_stopped_rank)
    }

    /// In hindsight, the wait whose timeout made the job give up was no pause. Nor were those for peers that outlasted it.
    fn was_given_up(&self, wait: &Wait) -> bool {
        let (Some(moment), seen_at) = (self.gave_up_at, self.cast.scene.at_seconds) else { return false };
        let is_for_peers = !wait.peers.is_empty() || wait.on == WaitKind::SharedCondition;
        let outlasts = expiry(self.thread, seen_at).is_some_and(|expiry| expiry > moment);
        expires_at(self.thread, seen_at, moment) || is_for_peers && outlasts
    }

    /// A wait for a device is watched for its return on any thread, whatever loop is around it.
    fn by_its_device_call(&self) -> Option<Ruling> {
        (!self.moves() && device_wait(&self.thread.stack).is_some()).then_some((Activity::Undecided, Rule::ToFollow))
    }

    fn may_print_what_is_awaited(&self) -> bool {
        let Classifier { cast, process, thread, .. } = *self;
        let prints_in_python = thread.python.as_ref().is_some_and(|python| python.prints);
        // A native stream keeps what is printed until it is full, so nothing shows which descriptor is behind it.
        prints_in_python && cast.is_listened_to(process, |wait| wait.is_on_output)
            || thread.prints && cast.is_listened_to(process, |wait| wait.is_on_output || wait.on == WaitKind::Read)
    }

    fn as_python_poll(&self) -> Ruling {
        let Classifier { cast, process, thread, .. } = *self;
        if process.shared_pages_changed > 0 && !cast.is_launcher(process) && polls(thread) {
            self.advancing(Rule::SharedMemoryMoves)
        } else if self.may_print_what_is_awaited() {
            self.advancing(Rule::MaySpeak)
        } else if loop_shape(thread) == Some(LoopShape::Endless) && !cast.is_on_main_path(process, thread) {
            (Activity::Housekeeping, Rule::PythonIdle)
        } else {
            self.waiting(Rule::PythonPoll)
        }
    }

    fn by_its_known_loop(&self) -> Option<Ruling> {
        let Classifier { cast, process, thread, .. } = *self;
        Some(match loop_shape(thread)? {
            LoopShape::Poll => self.as_python_poll(),
            LoopShape::Chore if self.may_print_what_is_awaited() => self.advancing(Rule::MaySpeak),
            LoopShape::Chore if !cast.is_on_main_path(process, thread) && !self.may_write_what_is_awaited() => {
                (Activity::Housekeeping, Rule::PythonChore)
            }
            LoopShape::Retry if any_has(&thread.stack, Role::RetriesUntil) && threads::talks_outside(process) => {
                return None;
            }
            LoopShape::Retry if !self.is_busy() && self.only_times_out() => (Activity::Polling, Rule::PythonRetry),
            _ => return None,
        })
    }

    /// Whether a thread that retries a timed wait wakes no more often than its timeout explains, and gets nothing.
    fn only_times_out(&self) -> bool {
        let Classifier { cast, process, thread, .. } = *self;
        let Some(wait) = &thread.wait else { return false };
        let timeouts = cast.scene.window_seconds / wait.timeout_seconds.unwrap_or(f64::INFINITY).max(1e-4);
        let gets_data =
            wait.on != WaitKind::Condition && (thread.usage.read_bytes > 0 || wait.outside && process.tcp_bytes > 0);
        cast.is_launcher(process) || thread.sleeps as f64 <= 3.0 * timeouts + 3.0 && !gets_data
    }

    fn by_its_part(&self) -> Option<Ruling> {
        let Classifier { cast, process, thread, .. } = *self;
        let matters = cast.is_on_main_path(process, thread);
        let is_idle = self.cpu_share() < BUSY_SHARE && thread.wait.is_some();
        let runs_users_code = thread.stack.iter().any(|frame| frame.user);
        let rule = if !matters && self.is_dormant() {
            Rule::Dormant
        } else if !matters && !self.is_busy() && cast::is_heartbeat(process, thread) {
            Rule::Heartbeat
        } else if is_idle && cast.is_launcher(process) && !runs_users_code && !thread.stack.is_empty() {
            Rule::Supervises
        } else if is_idle && cast.is_library_helper(process, thread) {
            Rule::IdleHelper
        } else {
            return None;
        };
        Some((Activity::Housekeeping, rule))
    }

    fn is_dormant(&self) -> bool {
        let Classifier { cast, process, thread, .. } = *self;
        let sleeps_long = wait_kind(thread) == Some(WaitKind::Sleep) && timeout(thread) >= Some(DORMANT_SECONDS);
        let is_awaited = thread.tid == process.pid && cast.peers.contains(&process.pid);
        sleeps_long && !any_has(&thread.stack, Role::RunsTasks) && !is_awaited
    }

    /// What is not shown to wait is at work, unless following it can tell.
    fn by_default(&self) -> Ruling {
        let thread = self.thread;
        let has_short_period = timeout(thread).is_some_and(|seconds| seconds <= SHORT_TIMEOUT_SECONDS);
        let may_be_users =
            thread.stack.iter().any(|frame| frame.user) || !thread.stack.is_empty() && cast::is_unplaced(thread);
        let may_poll = has_short_period && (is_in_blocking_call(thread) || thread.python.is_none() && may_be_users);
        let is_in_open_loop = matches!(loop_shape(thread), Some(LoopShape::Open | LoopShape::Endless));
        if is_in_open_loop || !self.moves() && (self.is_busy() || may_poll) {
            (Activity::Undecided, Rule::ToFollow)
        } else {
            self.advancing(Rule::AtWork)
        }
    }
}
