//! What a blocked thread waits for, decoded from the system call that `/proc` shows it in.

mod descriptors;
mod futex;
mod own_timeout;
pub(crate) mod sockets;
pub mod stopped_call;

pub use descriptors::Descriptors;

use crate::memory::Memory;
use hangdog_model::{Frame, Pid, SHORT_TIMEOUT_SECONDS, ThreadState, Wait, WaitKind};
use hangdog_sys::proc;
use std::collections::HashMap;

const MOST_DESCRIPTORS: usize = 4096;
const MOST_CONNECTIONS_FOLLOWED: usize = 16;
const MOST_ENDS_KEPT: usize = 8;
/// `sleep infinity` and its kin.
const FOR_EVER_SECONDS: f64 = 365.0 * 86400.0;

/// The calls that only x86_64 has, under numbers that match nothing elsewhere.
pub mod legacy {
    const fn on_x86_64(number: i64) -> i64 {
        if cfg!(target_arch = "x86_64") { number } else { -1000 - number }
    }
    pub const OPEN: i64 = on_x86_64(2);
    pub const POLL: i64 = on_x86_64(7);
    pub const SELECT: i64 = on_x86_64(23);
    pub const PAUSE: i64 = on_x86_64(34);
    pub const VFORK: i64 = on_x86_64(58);
    pub const EPOLL_WAIT: i64 = on_x86_64(232);
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Syscall {
    /// -1 where the thread is blocked outside any call, as in a page fault.
    pub number: i64,
    pub arguments: [u64; 6],
    pub sp: u64,
    pub pc: u64,
}

impl Syscall {
    /// The system call that a thread waits in, or `None` where it is running or we may not look.
    pub fn read(pid: Pid, tid: Pid) -> Option<Syscall> {
        Syscall::parse(&proc::task_text(pid, tid, "syscall")?)
    }

    fn parse(text: &str) -> Option<Syscall> {
        let mut words = text.split_whitespace();
        let number = words.next()?.parse().ok()?;
        let values: Vec<u64> = words.flat_map(|word| u64::from_str_radix(word.trim_start_matches("0x"), 16)).collect();
        let (arguments, &[sp, pc]) = values.split_last_chunk()?;
        Some(Syscall { number, arguments: arguments.try_into().unwrap_or_default(), sp, pc })
    }

    /// Whether it is a `sigwait` for SIGALRM in particular, and not for signals in general.
    pub fn awaits_alarm(&self, memory: &Memory) -> bool {
        let awaited = (self.number == libc::SYS_rt_sigtimedwait).then(|| memory.read_u64(self.arguments[0])).flatten();
        awaited.is_some_and(|set| set >> (libc::SIGALRM - 1) & 1 == 1 && set.count_ones() < 8)
    }

    /// Whether it waits for something other than time to pass, and has been given a timeout.
    pub fn is_timed_wait(&self) -> bool {
        let [_, second, third, fourth, fifth, _] = self.arguments;
        match self.number {
            libc::SYS_futex | libc::SYS_semtimedop | libc::SYS_epoll_pwait2 => fourth != 0,
            legacy::POLL => second > 0 && third as i32 > 0,
            libc::SYS_ppoll => second > 0 && third != 0,
            legacy::SELECT | libc::SYS_pselect6 => self.arguments[0] > 0 && fifth != 0,
            legacy::EPOLL_WAIT | libc::SYS_epoll_pwait => fourth as i32 > 0,
            _ => false,
        }
    }

    /// Whether the kernel resumes this call unnoticed after a ptrace stop. A write would return short.
    pub fn survives_a_stop(&self) -> bool {
        use libc::*;
        let resumed = [
            SYS_futex,
            SYS_nanosleep,
            SYS_clock_nanosleep,
            SYS_restart_syscall,
            SYS_read,
            SYS_wait4,
            SYS_waitid,
            SYS_ppoll,
            SYS_pselect6,
            SYS_flock,
            SYS_fcntl,
            SYS_rt_sigsuspend,
            SYS_openat,
            legacy::POLL,
            legacy::SELECT,
            legacy::PAUSE,
        ];
        resumed.contains(&self.number)
    }

    /// Whether it survives a stop, or can be made to.
    pub fn can_be_stalled(&self) -> bool {
        let is_mended =
            stopped_call::can_be_mended(self.number) && !stopped_call::waits_for_all(self.number, &self.arguments);
        // A pipe takes this much whole or not at all.
        let is_atomic = self.number == libc::SYS_write && self.arguments[2] <= libc::PIPE_BUF as u64;
        self.survives_a_stop() || is_mended || is_atomic || self.number == -1
    }
}

pub struct Waiter<'a> {
    pub memory: &'a Memory,
    pub tid: Pid,
    pub state: ThreadState,
    pub idle_seconds: f64,
    pub stack: &'a [Frame],
    pub descriptors: &'a Descriptors,
    /// The process of every thread in the job.
    pub process_of: &'a HashMap<Pid, Pid>,
    pub children: &'a [Pid],
}

fn wait(on: WaitKind, timeout_seconds: Option<f64>) -> Wait {
    Wait { on, timeout_seconds: timeout_seconds.filter(|&seconds| seconds < FOR_EVER_SECONDS), ..Wait::default() }
}

/// A sleep's length is read from the thread's stack, which holds something else by then if the sleep was brief.
/// `sleeps` is how often the thread has gone to sleep in the last moment.
pub fn with_credible_length(mut wait: Wait, sleeps: u64) -> Wait {
    if wait.on == WaitKind::Sleep && sleeps > 2 && wait.timeout_seconds.is_none_or(|it| it > SHORT_TIMEOUT_SECONDS) {
        wait.timeout_seconds = Some(1.0 / sleeps as f64);
    }
    wait
}

impl Waiter<'_> {
    pub fn decode(&self, call: Option<Syscall>) -> Wait {
        let Some(call) = call else { return self.guess_from_wchan() };
        let [a0, a1, a2, a3, ..] = call.arguments;
        let milliseconds = |count: u64| (count as i32 >= 0).then(|| f64::from(count as i32) / 1e3);
        let number = if call.number == libc::SYS_restart_syscall { self.restarted(&call) } else { call.number };
        match number {
            -1 => wait(WaitKind::PageFault, None),
            libc::SYS_futex => futex::decode(self, &call),
            libc::SYS_nanosleep => wait(WaitKind::Sleep, self.relative(a0, 1e9)),
            libc::SYS_clock_nanosleep if a1 & 1 == 1 => wait(WaitKind::Sleep, self.absolute(a2, a0 == 0)),
            libc::SYS_clock_nanosleep => wait(WaitKind::Sleep, self.relative(a2, 1e9)),
            legacy::POLL => self.on_any(self.polled(a0, a1), milliseconds(a2)),
            // How the C library pauses where the kernel has no `pause`.
            libc::SYS_ppoll if (a0, a2) == (0, 0) => wait(WaitKind::Signal, None),
            libc::SYS_ppoll => self.on_any(self.polled(a0, a1), self.relative(a2, 1e9)),
            legacy::SELECT => self.on_any(self.selected(a0, a1, a2), self.relative(call.arguments[4], 1e6)),
            libc::SYS_pselect6 => self.on_any(self.selected(a0, a1, a2), self.relative(call.arguments[4], 1e9)),
            legacy::EPOLL_WAIT | libc::SYS_epoll_pwait => self.on_any(self.in_epoll(a0), milliseconds(a3)),
            libc::SYS_epoll_pwait2 => self.on_any(self.in_epoll(a0), self.relative(a3, 1e9)),
            libc::SYS_wait4 => self.on_children(a0 as Pid),
            libc::SYS_waitid => self.on_children(if a0 as u32 == libc::P_PID { a1 as Pid } else { -1 }),
            libc::SYS_rt_sigsuspend if !self.children.is_empty() => self.on_children(-1),
            libc::SYS_rt_sigtimedwait => wait(WaitKind::Signal, self.relative(a2, 1e9)),
            libc::SYS_rt_sigsuspend | legacy::PAUSE => wait(WaitKind::Signal, None),
            libc::SYS_flock | libc::SYS_fcntl => self.descriptors.file_lock(self.memory.pid, a0 as i32),
            libc::SYS_ioctl => Wait { outside: true, detail: self.wchan(), ..wait(WaitKind::Device, None) },
            libc::SYS_semop => wait(WaitKind::SharedCondition, None),
            libc::SYS_semtimedop => wait(WaitKind::SharedCondition, self.relative(a3, 1e9)),
            // Only `vfork`, and a `clone` that does the same, blocks.
            libc::SYS_clone | libc::SYS_clone3 | legacy::VFORK => {
                Wait { detail: Some("the child of its vfork to start a program".to_owned()), ..self.on_children(-1) }
            }
            _ if self.state == ThreadState::Uninterruptible => self.guess_from_wchan(),
            libc::SYS_read
            | libc::SYS_readv
            | libc::SYS_recvfrom
            | libc::SYS_recvmsg
            | libc::SYS_recvmmsg
            | libc::SYS_accept
            | libc::SYS_accept4
            | libc::SYS_splice => self.in_call_on(a0, false),
            libc::SYS_write
            | libc::SYS_writev
            | libc::SYS_sendto
            | libc::SYS_sendmsg
            | libc::SYS_sendmmsg
            | libc::SYS_sendfile
            | libc::SYS_connect => self.in_call_on(a0, true),
            libc::SYS_mq_timedreceive | libc::SYS_mq_timedsend => self.on_other(self.absolute(call.arguments[4], true)),
            libc::SYS_io_getevents => self.on_other(self.relative(call.arguments[4], 1e9)),
            // Only a socket that lingers blocks here, for a time that can no longer be read.
            libc::SYS_close => self.on_other(Some(SHORT_TIMEOUT_SECONDS)),
            libc::SYS_openat | legacy::OPEN
                if self
                    .wchan()
                    .is_some_and(|name| ["wait_for_partner", "fifo_open", "pipe_wait"].contains(&&*name)) =>
            {
                Wait {
                    detail: Some("the opening of a named pipe that nobody else has opened".to_owned()),
                    ..self.on_other(None)
                }
            }
            _ => self.guess_from_wchan(),
        }
    }

    fn wchan(&self) -> Option<String> {
        proc::task_text(self.memory.pid, self.tid, "wchan").filter(|name| name.len() > 1)
    }

    fn guess_from_wchan(&self) -> Wait {
        let detail = self.wchan();
        let name = detail.as_deref().unwrap_or_default();
        match self.state {
            ThreadState::Uninterruptible if crate::sampler::is_memory_wait(name) => wait(WaitKind::PageFault, None),
            ThreadState::Uninterruptible => wait(WaitKind::Disk, None),
            _ if name.contains("nanosleep") => wait(WaitKind::Sleep, Some(FOR_EVER_SECONDS - 1.0)),
            _ if name == "do_wait" => self.on_children(-1),
            _ => self.on_other(None),
        }
    }

    /// The call that `restart_syscall` is resuming. Its arguments are still in their registers.
    fn restarted(&self, call: &Syscall) -> i64 {
        let [a0, _, a2, ..] = call.arguments;
        let name = self.wchan().unwrap_or_default();
        let is_pointer = |value| self.memory.mapping(value).is_some();
        match () {
            _ if !is_pointer(a0) && is_pointer(a2) => libc::SYS_clock_nanosleep,
            _ if name.contains("futex") => libc::SYS_futex,
            _ if name.contains("poll") || !is_pointer(a0) => legacy::POLL,
            _ => libc::SYS_nanosleep,
        }
    }

    /// A `timespec` or `timeval`, by the number of its fractions in a second.
    fn relative(&self, address: u64, fractions: f64) -> Option<f64> {
        Some(self.memory.read_u64(address)? as f64 + self.memory.read_u64(address.checked_add(8)?)? as f64 / fractions)
    }

    fn absolute(&self, address: u64, realtime: bool) -> Option<f64> {
        use rustix::time::{ClockId, clock_gettime};
        let now = clock_gettime(if realtime { ClockId::Realtime } else { ClockId::Monotonic });
        let left = self.relative(address, 1e9)? - (now.tv_sec as f64 + now.tv_nsec as f64 / 1e9);
        Some(left.max(0.0) + self.idle_seconds)
    }

    /// Each descriptor, and whether it is awaited for writing.
    fn polled(&self, address: u64, count: u64) -> Vec<(i32, bool)> {
        let table = self.memory.read(address, 8 * (count as u32 as usize).min(MOST_DESCRIPTORS));
        let entry = |&[a, b, c, d, events, ..]: &[u8; 8]| {
            (i32::from_ne_bytes([a, b, c, d]), i16::from(events) & libc::POLLOUT != 0)
        };
        table.as_chunks().0.iter().map(entry).filter(|&(fd, _)| fd >= 0).collect()
    }

    fn selected(&self, count: u64, readable: u64, writable: u64) -> Vec<(i32, bool)> {
        let count = (count as u32 as usize).min(MOST_DESCRIPTORS);
        let members = |address, writing| {
            let set = self.memory.read(address, count.div_ceil(8));
            let is_member = move |fd: &usize| set.get(fd / 8).is_some_and(|byte| byte >> (fd % 8) & 1 == 1);
            (0..count).filter(is_member).map(move |fd| (fd as i32, writing))
        };
        members(readable, false).chain(members(writable, true)).collect()
    }

    fn in_epoll(&self, fd: u64) -> Vec<(i32, bool)> {
        let about = proc::read_text(format!("/proc/{}/fdinfo/{}", self.memory.pid, fd as i32)).unwrap_or_default();
        let entry = |line: &str| {
            let mut words = line.strip_prefix("tfd:")?.split_whitespace();
            let (fd, events) = (words.next()?.parse().ok()?, u32::from_str_radix(words.nth(1)?, 16).ok()?);
            Some((fd, events & libc::EPOLLOUT as u32 != 0))
        };
        about.lines().filter_map(entry).take(MOST_DESCRIPTORS).collect()
    }

    fn on_children(&self, which: Pid) -> Wait {
        let which = self.memory.outer_id(which).unwrap_or(-1);
        let peers = if self.children.contains(&which) { vec![which] } else { self.children.to_vec() };
        Wait { peers, ..wait(WaitKind::Child, None) }
    }

    fn on_one(&self, fd: u64, writing: bool) -> Wait {
        self.descriptors.wait_on(self.memory.pid, fd as i32, writing)
    }

    /// A read or a write, which the descriptor itself may give a timeout.
    fn in_call_on(&self, fd: u64, writing: bool) -> Wait {
        let bare = self.on_one(fd, writing);
        let timeout_seconds =
            bare.timeout_seconds.or_else(|| own_timeout::seconds(self.memory.pid, fd as i32, writing));
        Wait { timeout_seconds, ..bare }
    }

    fn on_other(&self, timeout: Option<f64>) -> Wait {
        Wait { outside: true, detail: self.wchan(), ..wait(WaitKind::Other, timeout) }
    }

    fn on_any(&self, fds: Vec<(i32, bool)>, timeout: Option<f64>) -> Wait {
        let mut all = wait(if fds.is_empty() { WaitKind::Sleep } else { WaitKind::Select }, timeout);
        for one in fds.iter().map(|&(fd, writing)| self.on_one(fd as u64, writing)) {
            all.timeout_seconds = [all.timeout_seconds, one.timeout_seconds].into_iter().flatten().reduce(f64::min);
            all.has_timer |= one.timeout_seconds.is_some_and(|seconds| seconds <= SHORT_TIMEOUT_SECONDS);
            all.is_on_output |= one.is_on_output;
            all.outside |= one.outside;
            let is_followed = !one.connections.is_empty() && all.connections.len() < MOST_CONNECTIONS_FOLLOWED;
            all.is_also_outside |= one.outside && !is_followed;
            all.connections.extend(one.connections.into_iter().filter(|_| is_followed));
            if fds.len() == 1 || one.outside {
                all.detail = one.detail;
            }
            // An event loop is woken through a pair of sockets of its own, which its forked children hold too.
            let holds_both_ends = one.ends.iter().any(|end| end.holders.contains(&self.memory.pid));
            let is_own =
                holds_both_ends && fds.len() > 1 && (!one.sockets.is_empty() || one.peers == [self.memory.pid]);
            if !is_own || one.on == WaitKind::Write {
                all.ends.extend(one.ends.into_iter().take(MOST_ENDS_KEPT.saturating_sub(all.ends.len())));
                all.peers.extend(one.peers);
            }
            all.sockets.extend(one.sockets);
        }
        // An event loop listens to a pipe of its own, for other threads and signals to wake it by.
        all.peers.retain(|&peer| peer != self.memory.pid);
        all.peers.sort_unstable();
        all.peers.dedup();
        all
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_thread_that_keeps_waking_is_in_no_long_sleep() {
        let length = |read, sleeps| with_credible_length(wait(WaitKind::Sleep, read), sleeps).timeout_seconds;
        assert_eq!([length(Some(140_429.8), 500), length(None, 500)], [Some(0.002); 2]);
        assert_eq!([length(Some(3600.0), 1), length(Some(5.0), 500)], [Some(3600.0), Some(5.0)]);
    }

    #[test]
    fn each_form_of_the_syscall_file_is_read() {
        let call = Syscall::parse("202 0x10 0x80 0x2 0x0 0x0 0x0 0x7ffc 0x7f01\n").unwrap();
        assert_eq!((call.number, call.arguments[1], call.sp, call.pc), (202, 0x80, 0x7ffc, 0x7f01));
        assert_eq!(Syscall::parse("-1 0x7ffc 0x7f01\n").map(|call| call.number), Some(-1));
        assert_eq!(Syscall::parse("running\n"), None);
    }

    proptest::proptest! {
        #[test]
        fn any_call_can_be_decoded(
            number in -1..450i64,
            arguments in proptest::array::uniform6(proptest::prop_oneof![0..9u64, u64::MAX - 9.., 0..u64::MAX]),
            noise in "[-0-9a-fx é]{0,40}",
        ) {
            Syscall::parse(&noise);
            let words = arguments.map(|word| format!("{word:#x}")).join(" ");
            let call = Syscall::parse(&format!("{number} {words} 0x1 0x2\n"));
            proptest::prop_assert_eq!(call, Some(Syscall { number, arguments, sp: 1, pc: 2 }));
            let (tid, (state, descriptors, process_of)) = (std::process::id() as Pid, Default::default());
            let (memory, descriptors, process_of) = (&Memory::open(tid), &descriptors, &process_of);
            let waiter = Waiter { memory, tid, state, idle_seconds: 0.0, stack: &[], descriptors, process_of, children: &[] };
            proptest::prop_assert!(waiter.decode(call).timeout_seconds.is_none_or(|seconds| seconds >= 0.0));
        }
    }
}
