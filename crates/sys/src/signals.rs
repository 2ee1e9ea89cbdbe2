//! Turns signals into bytes on a pipe, and waits on descriptors.
#![allow(unsafe_code)]

use rustix::event::{PollFd, PollFlags, Timespec};
use rustix::pipe::{PipeFlags, pipe_with};
use std::io;
use std::os::fd::{AsFd, BorrowedFd, IntoRawFd, OwnedFd};
use std::os::unix::process::CommandExt;
use std::process::Command;
use std::sync::Mutex;
use std::sync::atomic::{AtomicI32, Ordering};

static PIPE: AtomicI32 = AtomicI32::new(-1);
/// The process that reads the pipe. A child has the same handlers until it starts its own program.
static READER: AtomicI32 = AtomicI32::new(0);

extern "C" fn on_signal(signal: libc::c_int) {
    if std::process::id() as i32 != READER.load(Ordering::Relaxed) {
        return;
    }
    // SAFETY: `write` may be called in a handler, and `errno` is left as it was found.
    unsafe {
        let errno = *libc::__errno_location();
        libc::write(PIPE.load(Ordering::Relaxed), [signal as u8].as_ptr().cast(), 1);
        *libc::__errno_location() = errno;
    }
}

/// Wakes whoever waits on `Signals`, as a signal would.
pub fn wake() {
    on_signal(0);
}

/// Starts a child in a process group of its own, where the terminal's signals do not reach it.
///
/// `Command::process_group` is not enough. A Ctrl-Z that came just before the child left our group would stop it
/// where `fg` never finds it, while we waited for its start in a way that cannot itself be stopped.
pub fn in_own_group(command: &mut Command) -> &mut Command {
    let leave = || {
        let signals = [libc::SIGINT, libc::SIGQUIT, libc::SIGTSTP];
        // SAFETY: `signal` may be called between `fork` and `exec`. To ignore a signal also drops one that is pending.
        let before = signals.map(|signal| unsafe { libc::signal(signal, libc::SIG_IGN) });
        rustix::process::setpgid(None, None)?;
        for (signal, handler) in signals.into_iter().zip(before) {
            // SAFETY: it is the handler that the signal had.
            unsafe { libc::signal(signal, handler) };
        }
        Ok(())
    };
    // SAFETY: the closure allocates nothing and takes no lock.
    unsafe { command.pre_exec(leave) }
}

/// Returns once this process has been continued.
pub fn stop_self() {
    // SAFETY: `raise` has no preconditions. It aims at this thread, which therefore stops before going on.
    unsafe { libc::raise(libc::SIGSTOP) };
}

/// Stops as the terminal's `signal` stops a process, which its shell then reports. Returns once it has been continued.
pub fn stop_by(signal: i32) {
    // SAFETY: all zeroes is the default action, and the one that is put back is the one that was there.
    unsafe {
        let (default, mut before): (libc::sigaction, libc::sigaction) = std::mem::zeroed();
        libc::sigaction(signal, &default, &mut before);
        libc::raise(signal);
        libc::sigaction(signal, &before, std::ptr::null_mut());
    }
}

/// Sends any signal, by its number.
pub fn send(pid: i32, signal: i32) {
    // SAFETY: `kill` has no preconditions.
    unsafe { libc::kill(pid, signal) };
}

/// Sends a signal to the main thread of a process.
pub fn send_to_main_thread(pid: i32, signal: i32) {
    // SAFETY: `tgkill` has no preconditions.
    unsafe { libc::syscall(libc::SYS_tgkill, pid, pid, signal) };
}

/// All that can be caught, but for those that tell of a fault in this program's own code.
pub fn catchable() -> Vec<i32> {
    use libc::{SIGBUS, SIGFPE, SIGILL, SIGKILL, SIGSEGV, SIGSTOP};
    let all = (1..32).chain(libc::SIGRTMIN()..=libc::SIGRTMAX());
    all.filter(|signal| ![SIGKILL, SIGSTOP, SIGSEGV, SIGBUS, SIGFPE, SIGILL].contains(signal)).collect()
}

/// The signals by which a terminal stops a job.
pub const TERMINAL_STOPS: [i32; 3] = [libc::SIGTSTP, libc::SIGTTIN, libc::SIGTTOU];

/// Held by a thread while it attaches with ptrace, so that `take_terminal_stop` cannot take the stop that follows.
pub static ATTACHING: Mutex<()> = Mutex::new(());

/// The signal by which a terminal has stopped a child. Each stop is told once, so one that follows at once is new too.
///
/// The kernel also shows a parent the ptrace stops of a child that another of its threads traces. Those are only looked
/// at: a tracer that never heard of one would leave the child stopped for good.
pub fn take_terminal_stop(child: i32) -> Option<i32> {
    // SAFETY: all zeroes is a valid `siginfo_t`, which `waitid` fills in.
    let stop_signal = |flags| unsafe {
        let mut info: libc::siginfo_t = std::mem::zeroed();
        libc::waitid(libc::P_PID, child as libc::id_t, &mut info, flags | libc::WSTOPPED | libc::WNOHANG);
        (info.si_code == libc::CLD_STOPPED).then(|| info.si_status())
    };
    let _nobody_attaches = ATTACHING.try_lock().ok()?;
    stop_signal(libc::WNOWAIT)?;
    stop_signal(0).filter(|signal| TERMINAL_STOPS.contains(signal))
}

/// Ends this process as `signal` ended another, without a core file. Gives a shell's status for it, should that fail.
pub fn die_of(signal: i32) -> u8 {
    let _ = rustix::process::set_dumpable_behavior(rustix::process::DumpableBehavior::NotDumpable);
    // SAFETY: neither call has preconditions.
    unsafe {
        libc::signal(signal, libc::SIG_DFL);
        libc::raise(signal);
    }
    hangdog_model::exit_code::interrupted(signal)
}

/// Ends this process without running the destructors of its libraries, which may wait for a thread that is stuck.
pub fn exit_at_once() -> ! {
    // SAFETY: `_exit` has no preconditions.
    unsafe { libc::_exit(0) }
}

/// One per process. Handlers, unlike masks, are not inherited by the programs that we start.
pub struct Signals(&'static OwnedFd);

impl Signals {
    pub fn catch(signals: &[i32]) -> io::Result<Signals> {
        let (reader, writer) = pipe_with(PipeFlags::CLOEXEC | PipeFlags::NONBLOCK)?;
        READER.store(std::process::id() as i32, Ordering::Relaxed);
        PIPE.store(writer.into_raw_fd(), Ordering::Relaxed);
        for &signal in signals {
            // SAFETY: all zeroes is a valid `sigaction`, and the handler is safe to run at any moment.
            unsafe {
                let mut action: libc::sigaction = std::mem::zeroed();
                libc::sigaction(signal, std::ptr::null(), &mut action);
                // Under nohup, a hang-up is to be ignored by the job too.
                if signal == libc::SIGHUP && action.sa_sigaction == libc::SIG_IGN {
                    continue;
                }
                action.sa_sigaction = on_signal as *const () as usize;
                // Without the second, each single step of a traced thread would be a signal.
                action.sa_flags = libc::SA_RESTART | libc::SA_NOCLDSTOP;
                libc::sigaction(signal, &action, std::ptr::null_mut());
            }
        }
        // The handlers outlive this value. Without a reader, their write would raise SIGPIPE, which may be one of theirs.
        Ok(Signals(Box::leak(Box::new(reader))))
    }

    /// Has SIGCHLD come also when a child stops or goes on.
    pub fn with_stops_of_children(self) -> Signals {
        // SAFETY: it is the action that `catch` has set, less one flag.
        unsafe {
            let mut action: libc::sigaction = std::mem::zeroed();
            libc::sigaction(libc::SIGCHLD, std::ptr::null(), &mut action);
            action.sa_flags &= !libc::SA_NOCLDSTOP;
            libc::sigaction(libc::SIGCHLD, &action, std::ptr::null_mut());
        }
        self
    }

    /// Those that have come since the last call.
    pub fn take(&self) -> Vec<i32> {
        let mut bytes = [0; 512];
        let count = rustix::io::read(self.0, &mut bytes).unwrap_or(0);
        bytes[..count].iter().map(|&byte| i32::from(byte)).collect()
    }
}

impl AsFd for Signals {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.0.as_fd()
    }
}

/// Which of `fds` can be read, or have ended, within `seconds`.
pub fn wait_readable(fds: &[BorrowedFd], seconds: f64) -> Vec<bool> {
    let mut polled: Vec<PollFd> = fds.iter().map(|fd| PollFd::new(fd, PollFlags::IN)).collect();
    let seconds = seconds.clamp(0.0, 3600.0);
    let timeout = Timespec { tv_sec: seconds as i64, tv_nsec: (seconds.fract() * 1e9) as i64 };
    let _ = rustix::event::poll(&mut polled, Some(&timeout));
    polled.iter().map(|fd| !fd.revents().is_empty()).collect()
}

/// Has a child killed when the thread that spawns it ends, however that comes about.
pub fn end_with_parent(command: &mut Command) -> &mut Command {
    // SAFETY: between fork and exec it makes one system call, and allocates nothing.
    unsafe {
        command.pre_exec(|| Ok(rustix::process::set_parent_process_death_signal(Some(rustix::process::Signal::KILL))?))
    }
}
