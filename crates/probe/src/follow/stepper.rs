//! Single-steps a thread through two short bursts, a second or more apart.

// libc spells its system call numbers in mixed case.
#![allow(non_upper_case_globals)]

use super::laps::{Burst, Flow};
use super::looks::{self, Effect};
use super::tracee::{Registers, Resume, Stop, Tracee};
use super::{Context, Follower, STOP_DEADLINE, Target, Tracer, Turn, is_foreign, x86};
use crate::waits::legacy;
use hangdog_model::{Pid, Trace};
use hangdog_runtimes::{Role, symbol_has};
use hangdog_sys::proc::own_cpu_seconds;
use iced_x86::{Instruction, Mnemonic};
use std::collections::HashMap;
use std::time::{Duration, Instant};

/// Longer than the tick of `time()`, so that a loop which watches that clock tests a new value.
const BETWEEN_BURSTS: Duration = Duration::from_millis(1050);
/// Each step must wait for a core on a loaded machine. A burst that is getting on, and has had little processor time,
/// is given this much longer. Two such bursts must fit in the time that another host has to answer.
const TIME_FOR_THE_STARVED: Duration = Duration::from_secs(5);
const LITTLE_CPU_SECONDS: f64 = 2.0;
const ENOUGH_SLEEPS: u32 = 12;
const ENOUGH_SLEEPING: Duration = Duration::from_millis(600);
const SMALLEST_BULK_WRITE: u64 = 1024;
const SURROUNDING_STACK_BYTES: usize = 1024;

/// Calls whose insides differ on every lap of even an idle loop, and are passed over.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Routine {
    Output,
    Clock,
    Wait,
}

fn routine(module: &str, function: &str) -> Option<Routine> {
    let kinds = [
        (Role::Prints, Routine::Output),
        (Role::ReadsClock, Routine::Clock),
        (Role::Pauses, Routine::Wait),
        (Role::Polls, Routine::Wait),
        // Its own count shows whether any of the calls that it passes on does more than poll.
        (Role::RecordsMpi, Routine::Wait),
    ];
    kinds.into_iter().find_map(|(role, kind)| symbol_has(module, function, role).then_some(kind))
}

pub struct Stepper {
    pid: Pid,
    tid: Pid,
    period: Duration,
    started: Instant,
    cpu_seconds_before: f64,
    last_stop: Instant,
    burst: Burst,
    instructions: HashMap<u64, Instruction>,
    /// What each place that a jump has led to is, since naming it is dear and a loop comes there again.
    routines: HashMap<u64, Option<Routine>>,
    /// Inside a routine, until the stack pointer is back at this address.
    skipping_until: Option<u64>,
    has_jumped: bool,
    in_syscall: bool,
    first_waking: Option<Instant>,
    has_reopened: bool,
    has_consumed: bool,
}

impl Stepper {
    pub fn new(target: &Target) -> Stepper {
        Stepper::for_burst(target.pid, target.tid, Duration::from_secs_f64(target.period_seconds.unwrap_or(0.0)))
    }

    fn for_burst(pid: Pid, tid: Pid, period: Duration) -> Stepper {
        Stepper {
            pid,
            tid,
            period,
            started: Instant::now(),
            cpu_seconds_before: 0.0,
            last_stop: Instant::now(),
            burst: Burst::default(),
            instructions: HashMap::new(),
            routines: HashMap::new(),
            skipping_until: None,
            has_jumped: false,
            in_syscall: false,
            first_waking: None,
            has_reopened: false,
            has_consumed: false,
        }
    }

    fn is_overdue(&self) -> bool {
        let late = self.started.elapsed().saturating_sub(2 * (STOP_DEADLINE + self.period));
        let is_starved = || {
            self.last_stop.elapsed() < STOP_DEADLINE && own_cpu_seconds() - self.cpu_seconds_before < LITTLE_CPU_SECONDS
        };
        !late.is_zero() && (late > TIME_FOR_THE_STARVED || !is_starved())
    }

    /// A burst may begin inside a routine.
    fn find_bearings(&mut self, tracee: &Tracee, context: &mut Context) {
        let walk = context.walk(tracee).unwrap_or_default();
        let is_routine = |frame: &hangdog_model::Frame| {
            routine(frame.module.as_deref().unwrap_or_default(), &frame.function).is_some()
        };
        // A routine may call back into the user's code, whose own loop is then the one to follow.
        let outermost =
            walk.frames.split(|frame| frame.user).next().and_then(|inner| inner.iter().rposition(is_routine));
        self.skipping_until = outermost.and_then(|index| Some(walk.places.get(index + 1)?.1));
    }

    fn enter_routine(&mut self, at: &Registers, context: &Context) {
        let look_up = || {
            let function = context.space.function(context.binaries, at.rip).unwrap_or_default();
            routine(&context.space.memory.mapping(at.rip)?.path, &function)
        };
        let Some(kind) = *self.routines.entry(at.rip).or_insert_with(look_up) else { return };
        self.skipping_until = Some(at.rsp + 8);
        self.burst.reads_clock |= kind == Routine::Clock;
        if kind == Routine::Output {
            self.burst.prints = true;
            self.burst.forget_call();
        }
        // It may write a time or a text through any pointer that it is given.
        for pointer in [at.rdi, at.rsi, at.rdx, at.rcx] {
            self.burst.allow_stores(pointer..pointer.saturating_add(if kind == Routine::Output { 128 } else { 16 }));
        }
    }

    /// Whether the system call that has just returned may have got the job somewhere. A log goes to a standard stream
    /// or a file, and a device is asked by `ioctl`.
    fn has_acted(&self, tracee: &Tracee, context: &Context) -> bool {
        let is_file = |fd| std::fs::metadata(format!("/proc/{}/fd/{fd}", self.tid)).is_ok_and(|about| about.is_file());
        let Some((call, at)) = tracee.call().zip(tracee.registers()) else { return false };
        match looks::effect(&call, &context.space.memory) {
            Effect::Writes(descriptor) => descriptor > 2 && !is_file(descriptor),
            Effect::Acts => call.number != libc::SYS_ioctl && !(is_sleep(call.number, &at) && call.result < 0),
            _ => false,
        }
    }

    /// Deals with a system call that is about to run. Gives `None` where the burst goes on, else whether it was
    /// completed.
    fn before_syscall(&mut self, at: &Registers) -> Option<bool> {
        use libc::*;
        match at.rax as i64 {
            SYS_clone | SYS_clone3 | SYS_fork | SYS_vfork | SYS_execve | SYS_execveat | SYS_exit | SYS_exit_group
            | SYS_rt_sigreturn | SYS_sendfile | SYS_splice | SYS_copy_file_range | SYS_sendmsg => Some(false),
            SYS_write | SYS_pwrite64 | SYS_sendto if at.rdx >= SMALLEST_BULK_WRITE => Some(false),
            number if is_sleep(number, at) => {
                let by_next_waking = self.first_waking?.elapsed() + self.period;
                (self.burst.sleeps >= ENOUGH_SLEEPS || by_next_waking >= ENOUGH_SLEEPING).then_some(true)
            }
            _ => None,
        }
    }

    fn after_syscall(&mut self, at: &Registers) {
        use libc::*;
        self.burst.skipped_call(x86::KEPT_BY_SYSCALLS);
        match at.orig_rax as i64 {
            SYS_sched_yield => self.burst.pauses += 1,
            SYS_openat | legacy::OPEN | SYS_lseek => self.has_reopened = true,
            SYS_read | SYS_readv | SYS_recvfrom | SYS_recvmsg => self.has_consumed |= at.rax as i64 > 0,
            number if is_sleep(number, at) => {
                self.burst.awaits_something |=
                    ![SYS_nanosleep, SYS_clock_nanosleep, SYS_restart_syscall].contains(&number);
                self.first_waking.get_or_insert_with(Instant::now);
                self.burst.slept();
            }
            _ => {}
        }
    }

    /// Records the next instruction and lets it run. Nothing where the burst goes on, else whether it was completed.
    fn advance(&mut self, tracee: &mut Tracee, context: &mut Context) -> Option<bool> {
        let Some(at) = tracee.registers() else { return Some(false) };
        if x86::will_restart(&at) {
            tracee.resume(Resume::ToSyscall);
            return None;
        }
        if self.skipping_until.take_if(|sp| at.rsp >= *sp).is_some() {
            self.burst.skipped_call(x86::CALLEE_SAVED);
        }
        if std::mem::take(&mut self.has_jumped) {
            self.enter_routine(&at, context);
        }
        let memory = &context.space.memory;
        let instruction = *self.instructions.entry(at.rip).or_insert_with(|| x86::decode(memory, at.rip));
        if x86::is_unsafe_to_step(&instruction) || self.burst.is_too_long() {
            return Some(false);
        }
        if instruction.mnemonic() == Mnemonic::Syscall {
            return self.before_syscall(&at).or_else(|| {
                tracee.resume(Resume::ToSyscall);
                None
            });
        }
        if self.skipping_until.is_none() {
            let mut step = x86::describe(&instruction, &at, tracee, memory);
            if matches!(step.flow, Flow::Branch | Flow::Select)
                && context.space.is_in_timed_wait(context.binaries, at.rip)
            {
                step.flow = Flow::Straight;
            }
            let flow = step.flow;
            self.has_jumped = flow == Flow::Jump;
            self.burst.push(step);
            if flow != Flow::Straight && self.burst.sleeps == 0 && self.burst.has_spun() {
                return Some(true);
            }
        }
        tracee.resume(Resume::Step);
        None
    }

    fn end_burst(&mut self, context: &Context, tracer: &mut Tracer) -> Turn {
        if self.has_consumed && !self.has_reopened {
            return Turn::Done(Trace::Advances);
        }
        let mut burst = std::mem::replace(self, Stepper::for_burst(self.pid, self.tid, self.period)).burst;
        burst.finish(|sp| context.space.memory.read(sp, SURROUNDING_STACK_BYTES));
        match tracer.first_bursts.get(&self.tid) {
            Some(first) => Turn::Done(first.compare(&burst)),
            None => {
                tracer.first_bursts.insert(self.tid, burst);
                Turn::Acted
            }
        }
    }
}

fn is_sleep(number: i64, at: &Registers) -> bool {
    use libc::*;
    let sleeps = [
        SYS_nanosleep,
        SYS_clock_nanosleep,
        SYS_restart_syscall,
        SYS_ppoll,
        SYS_pselect6,
        SYS_epoll_pwait,
        SYS_poll,
        SYS_select,
        SYS_epoll_wait,
        SYS_rt_sigtimedwait,
        SYS_semtimedop,
    ];
    sleeps.contains(&number) || number == SYS_futex && [FUTEX_WAIT, FUTEX_WAIT_BITSET].contains(&(at.rsi as i32 & 0x7f))
}

impl Follower for Stepper {
    fn turn(&mut self, slot: &mut Option<Tracee>, context: &mut Context, tracer: &mut Tracer) -> Turn {
        let Some(tracee) = slot else {
            let first_ended = tracer.first_bursts.get(&self.tid).and_then(|first| first.ended);
            if first_ended.is_some_and(|ended| ended.elapsed() < BETWEEN_BURSTS) {
                return Turn::Waiting;
            }
            (self.started, self.cpu_seconds_before) = (Instant::now(), own_cpu_seconds());
            *slot = tracer.seize(self.pid, self.tid);
            return if slot.is_some() { Turn::Acted } else { Turn::Done(Trace::Unreadable) };
        };
        if self.is_overdue() {
            return Turn::Done(Trace::Unreadable);
        }
        tracee.await_step();
        let Some(stop) = tracee.poll() else { return Turn::Waiting };
        self.last_stop = Instant::now();
        match stop {
            _ if is_foreign(stop) || matches!(stop, Stop::Signal(_)) => return Turn::Done(Trace::Unreadable),
            Stop::Interrupted if tracee.would_lose_trap_action() => return Turn::Done(Trace::Unreadable),
            Stop::Interrupted => self.find_bearings(tracee, context),
            Stop::Syscall if !self.in_syscall => {
                self.in_syscall = true;
                tracee.resume(Resume::ToSyscall);
                return Turn::Acted;
            }
            Stop::Syscall if self.has_acted(tracee, context) => return Turn::Done(Trace::Advances),
            Stop::Syscall => {
                self.in_syscall = false;
                tracee.registers().inspect(|at| self.after_syscall(at));
            }
            _ => {}
        }
        match self.advance(tracee, context) {
            None => Turn::Acted,
            Some(false) => Turn::Done(Trace::Advances),
            Some(true) => {
                tracer.leaving.extend(slot.take());
                self.end_burst(context, tracer)
            }
        }
    }
}
