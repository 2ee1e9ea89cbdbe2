//! What a stop has done to the system call that a thread was in.
#![allow(non_upper_case_globals)]

use crate::memory::Memory;
use crate::waits::legacy;
use hangdog_model::Pid;
use hangdog_sys::proc;
use libc::*;

/// The kernel's own results for a call that it will start again: `ERESTARTSYS` to `ERESTART_RESTARTBLOCK`.
const RESTARTS: std::ops::RangeInclusive<i64> = -516..=-512;
/// These fail with EINTR after a stop although no signal came, the last ones only on a socket with a timeout.
const FAILING_AFTER_A_STOP: [i64; 14] = [
    legacy::EPOLL_WAIT,
    SYS_epoll_pwait,
    SYS_epoll_pwait2,
    SYS_rt_sigtimedwait,
    SYS_semop,
    SYS_semtimedop,
    SYS_io_getevents,
    SYS_read,
    SYS_readv,
    SYS_recvfrom,
    SYS_recvmsg,
    SYS_accept,
    SYS_accept4,
    SYS_msgrcv,
];

/// Whether we can have the kernel start such a call again.
pub fn can_be_mended(number: i64) -> bool {
    cfg!(target_arch = "x86_64") && FAILING_AFTER_A_STOP.contains(&number)
}

/// Whether a receive has been told to wait for all its bytes, and would return with fewer.
pub fn waits_for_all(number: i64, arguments: &[u64; 6]) -> bool {
    let flags = match number {
        SYS_recvfrom => arguments[3],
        SYS_recvmsg => arguments[2],
        _ => 0,
    };
    flags & MSG_WAITALL as u64 != 0
}

#[derive(Clone, Copy, Debug)]
pub struct StoppedCall {
    pub number: i64,
    pub arguments: [u64; 6],
    /// Means nothing on the way in.
    pub result: i64,
}

impl StoppedCall {
    pub fn name(&self) -> Option<&'static str> {
        syscalls::Sysno::new(self.number.try_into().ok()?).map(|call| call.name())
    }

    pub fn will_restart(&self) -> bool {
        RESTARTS.contains(&self.result)
    }

    pub fn has_failed_for_the_stop(&self) -> bool {
        self.result == -i64::from(EINTR)
    }

    pub fn can_be_mended(&self) -> bool {
        can_be_mended(self.number)
    }

    /// Under a tracer a program starts without its privileges, and cannot itself be traced.
    pub fn is_untraceable(&self) -> bool {
        [SYS_execve, SYS_execveat, SYS_ptrace].contains(&self.number)
    }

    /// Whether its process is about to trace, or to be traced, as under LeakSanitizer or a debugger.
    pub fn invites_a_tracer(&self) -> bool {
        self.number == SYS_ptrace || self.number == SYS_prctl && self.arguments[0] == PR_SET_PTRACER as u64
    }

    /// Whether the clock can end the wait.
    pub fn is_timed(&self) -> bool {
        let [_, _, third, fourth, fifth, _] = self.arguments;
        match self.name().unwrap_or_default() {
            "nanosleep" | "clock_nanosleep" | "restart_syscall" => true,
            "poll" => third as i32 >= 0,
            "epoll_wait" | "epoll_pwait" => fourth as i32 >= 0,
            "ppoll" | "rt_sigtimedwait" => third != 0,
            "futex" | "epoll_pwait2" | "semtimedop" => fourth != 0,
            "select" | "pselect6" => fifth != 0,
            _ => false,
        }
    }

    /// The arguments of a call for the bytes that this one has left undone.
    pub fn arguments_for_the_rest(&self) -> Option<[u64; 6]> {
        let (buffer, length) = match self.number {
            SYS_write | SYS_sendto | SYS_recvfrom | SYS_read => (Some(1), 2),
            SYS_getrandom => (Some(0), 1),
            SYS_sendfile => (None, 3),
            _ => return None,
        };
        let (mut arguments, done) = (self.arguments, u64::try_from(self.result).ok()?);
        buffer.into_iter().for_each(|at: usize| arguments[at] += done);
        arguments[length] = arguments[length].checked_sub(done)?;
        Some(arguments)
    }

    /// Whether it failed for the stop before it had done anything.
    pub fn can_be_restarted(&self) -> bool {
        let sends = [SYS_write, SYS_writev, SYS_sendto, SYS_sendmsg, SYS_sendfile, SYS_connect];
        self.has_failed_for_the_stop() && (self.can_be_mended() || sends.contains(&self.number))
    }

    /// Whether it returns less than it would have without the stop.
    pub fn was_cut_short(&self, pid: Pid) -> bool {
        let [fd, address, count, flags, ..] = self.arguments;
        let in_vectors = |address: u64, count: u64| {
            let vectors = Memory::open(pid).read(address, 16 * count.min(1024) as usize);
            vectors
                .as_chunks()
                .0
                .iter()
                .skip(1)
                .step_by(2)
                .fold(0u64, |sum, length| sum.saturating_add(u64::from_ne_bytes(*length)))
        };
        let wanted = match self.number {
            // These are woken by a signal of the job's own, and by nothing else.
            SYS_rt_sigsuspend | SYS_rt_sigreturn | legacy::PAUSE => return false,
            _ if self.result <= 0 => return self.has_failed_for_the_stop(),
            SYS_getrandom => return (self.result as u64) < address,
            SYS_write => count,
            SYS_sendfile => flags,
            SYS_sendmmsg => count,
            SYS_read | SYS_pread64 => return (self.result as u64) < count && is_endless(pid, fd),
            SYS_sendto if flags & MSG_DONTWAIT as u64 == 0 => count,
            SYS_recvfrom if waits_for_all(self.number, &self.arguments) => count,
            SYS_writev => in_vectors(address, count),
            SYS_sendmsg if count & MSG_DONTWAIT as u64 == 0 => {
                let field = |offset| Memory::open(pid).read_u64(address.wrapping_add(offset)).unwrap_or(0);
                in_vectors(field(16), field(24))
            }
            _ => return false,
        };
        (self.result as u64) < wanted && is_blocking(pid, fd)
    }
}

/// A read of these is never short by itself.
fn is_endless(pid: Pid, fd: u64) -> bool {
    let is_device = |path: std::path::PathBuf| {
        ["/dev/zero", "/dev/urandom", "/dev/random", "/dev/full"].iter().any(|device| path.as_os_str() == *device)
    };
    std::fs::read_link(format!("/proc/{pid}/fd/{fd}")).is_ok_and(is_device)
}

fn is_blocking(pid: Pid, fd: u64) -> bool {
    let about = proc::read_text(format!("/proc/{pid}/fdinfo/{fd}")).unwrap_or_default();
    proc::field(&about, "flags")
        .and_then(|flags| i32::from_str_radix(flags, 8).ok())
        .is_none_or(|flags| flags & O_NONBLOCK == 0)
}
