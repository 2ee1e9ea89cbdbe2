//! One thread under ptrace. Nothing here blocks for more than a moment: callers poll, and so keep their deadlines.
#![allow(unsafe_code)]

#[cfg(target_arch = "aarch64")]
mod aarch64;
#[cfg(target_arch = "x86_64")]
mod x86_64;

use hangdog_model::Pid;
use hangdog_sys::{proc, signals, timer};
use std::io;
use std::mem::{size_of, zeroed};
use std::time::Duration;

pub type Registers = libc::user_regs_struct;

const REPORTS_PROCESSES: i32 =
    libc::PTRACE_O_TRACESYSGOOD | libc::PTRACE_O_TRACEFORK | libc::PTRACE_O_TRACEVFORK | libc::PTRACE_O_TRACEEXEC;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Stop {
    /// At our request.
    Interrupted,
    /// By our single step or breakpoint.
    Trap,
    Syscall,
    /// The job's own signal, which it must still get.
    Signal(i32),
    /// By SIGSTOP or its kin.
    Group(i32),
    /// After `report_births`: it has started this process or thread, which is traced too.
    Born(Pid),
    /// After `report_births`: it has started another program.
    Exec,
    Gone,
}

#[derive(Clone, Copy, PartialEq, Eq)]
#[cfg_attr(not(target_arch = "x86_64"), allow(dead_code))]
pub enum Resume {
    Run,
    Step,
    ToSyscall,
}

/// The requests of ptrace that neither read nor write our memory.
#[derive(Clone, Copy)]
#[cfg_attr(not(target_arch = "x86_64"), allow(dead_code))]
enum Plain {
    Seize = libc::PTRACE_SEIZE as isize,
    SetOptions = libc::PTRACE_SETOPTIONS as isize,
    Interrupt = libc::PTRACE_INTERRUPT as isize,
    Continue = libc::PTRACE_CONT as isize,
    Step = libc::PTRACE_SINGLESTEP as isize,
    ToSyscall = libc::PTRACE_SYSCALL as isize,
    PokeUser = libc::PTRACE_POKEUSER as isize,
    Detach = libc::PTRACE_DETACH as isize,
}

pub struct Tracee {
    pub pid: Pid,
    pub tid: Pid,
    stop: Option<Stop>,
    interrupting: bool,
    may_trap: bool,
    is_stepping: bool,
    /// Its id has gone without an exit to be collected.
    has_vanished: bool,
    breakpoints: Vec<u64>,
    /// From the stop on the way into a call until that on the way out. Old kernels do not say which is which.
    pub is_in_call: bool,
    /// The call that it is stopped in will start again, and its timeout with it.
    pub will_restart_timeout: bool,
}

impl Tracee {
    pub const MOST_BREAKPOINTS: usize = 4;

    /// Attaches and asks the thread to stop.
    pub fn seize(pid: Pid, tid: Pid) -> io::Result<Tracee> {
        Tracee::seize_with(pid, tid, libc::PTRACE_O_TRACESYSGOOD)
    }

    /// Until it has been asked to stop the thread runs on, and whatever process or program it starts meanwhile is reported.
    pub fn seize_with_births(pid: Pid, tid: Pid) -> io::Result<Tracee> {
        Tracee::seize_with(pid, tid, REPORTS_PROCESSES)
    }

    fn seize_with(pid: Pid, tid: Pid, options: i32) -> io::Result<Tracee> {
        let mut tracee = Tracee::newborn(tid);
        tracee.pid = pid;
        let _attaching = signals::ATTACHING.lock();
        tracee.request(Plain::Seize, 0, options as usize)?;
        tracee.interrupt();
        Ok(tracee)
    }

    /// One that `Stop::Born` has told of. Its first stop is `Interrupted`.
    pub fn newborn(tid: Pid) -> Tracee {
        let status = proc::read_text(format!("/proc/{tid}/status")).unwrap_or_default();
        let pid = proc::number(&status, "Tgid").map_or(tid, |pid| pid as Pid);
        Tracee {
            pid,
            tid,
            stop: None,
            interrupting: false,
            may_trap: false,
            is_stepping: false,
            has_vanished: false,
            breakpoints: Vec::new(),
            is_in_call: false,
            will_restart_timeout: false,
        }
    }

    /// For a thread that is stopped.
    pub fn report_births(&self, of_threads: bool) {
        let options = REPORTS_PROCESSES | if of_threads { libc::PTRACE_O_TRACECLONE } else { 0 };
        let _ = self.request(Plain::SetOptions, 0, options as usize);
    }

    /// Whether it has stopped or will, as opposed to running until it meets something.
    pub fn is_stopping(&self) -> bool {
        self.interrupting || self.is_stepping || self.stop.is_some()
    }

    /// Such a thread must be stopped before it is let go, or its next trap would kill it.
    pub fn has_breakpoints(&self) -> bool {
        !self.breakpoints.is_empty()
    }

    /// For a request whose `data` is a number.
    fn request(&self, request: Plain, address: usize, data: usize) -> io::Result<()> {
        // SAFETY: none of these requests takes `data` for a pointer.
        unsafe { self.request_through(request as _, address, std::ptr::without_provenance_mut::<u8>(data)) }
    }

    /// # Safety
    /// `data` must point to a live value of the type that the request reads or writes.
    unsafe fn request_through<T>(&self, request: libc::c_long, address: usize, data: *mut T) -> io::Result<()> {
        // SAFETY: the caller's.
        match unsafe { libc::syscall(libc::SYS_ptrace, request, self.tid as libc::c_long, address, data) } {
            -1 => Err(io::Error::last_os_error()),
            _ => Ok(()),
        }
    }

    pub fn interrupt(&mut self) {
        if self.stop.is_none() && !self.interrupting {
            self.interrupting = true;
            let _ = self.request(Plain::Interrupt, 0, 0);
        }
    }

    fn wait(&self, flags: i32) -> io::Result<libc::siginfo_t> {
        // SAFETY: all zeroes is a valid `siginfo_t`, and `waitid` only writes to it.
        unsafe {
            let mut info = zeroed();
            match libc::waitid(libc::P_PID, self.tid as _, &mut info, flags | libc::__WALL) {
                -1 => Err(io::Error::last_os_error()),
                _ => Ok(info),
            }
        }
    }

    /// Why the thread is stopped, or nothing while it runs.
    pub fn poll(&mut self) -> Option<Stop> {
        if self.stop.is_some() {
            return self.stop;
        }
        let stop = match self.wait(libc::WEXITED | libc::WNOWAIT | libc::WNOHANG) {
            Ok(info) if info.si_code == 0 => return None,
            Ok(info) if info.si_code == libc::CLD_TRAPPED => {
                let _ = self.wait(libc::WSTOPPED | libc::WNOHANG);
                // SAFETY: `waitid` filled in a child's status.
                self.classify(unsafe { info.si_status() })
            }
            Ok(_) => {
                // Its parent hears of the exit only after we have. Where that is this process, leave it to be reaped.
                let is_our_child = proc::stat(self.pid).is_some_and(|stat| stat.ppid as u32 == std::process::id());
                if self.tid != self.pid || !is_our_child {
                    let _ = self.wait(libc::WEXITED | libc::WNOHANG);
                }
                Stop::Gone
            }
            Err(_) => {
                self.has_vanished = true;
                Stop::Gone
            }
        };
        self.stop = Some(stop);
        self.is_in_call ^= stop == Stop::Syscall;
        let is_ours = std::mem::take(&mut self.interrupting) && matches!(stop, Stop::Interrupted | Stop::Syscall);
        // A signal that is ignored reaches a thread only while it is traced.
        self.will_restart_timeout = (is_ours || matches!(stop, Stop::Signal(_))) && self.hide_interruption();
        self.stop
    }

    /// Waits a moment for a single step to end. On a loaded machine that is ten times quicker than polling, because the
    /// kernel then passes one core back and forth between the two threads.
    pub fn await_step(&mut self) {
        const MOMENT: Duration = Duration::from_millis(5);
        if self.is_stepping && self.poll().is_none() {
            timer::within(MOMENT, || self.wait(libc::WEXITED | libc::WNOWAIT));
        }
    }

    fn classify(&self, status: i32) -> Stop {
        let (signal, event) = (status & 0xff, status >> 8);
        match signal {
            libc::SIGTRAP if event == libc::PTRACE_EVENT_STOP => Stop::Interrupted,
            _ if event == libc::PTRACE_EVENT_STOP => Stop::Group(signal),
            _ if event == libc::PTRACE_EVENT_EXEC => Stop::Exec,
            _ if event != 0 => {
                let mut child: libc::c_ulong = 0;
                // SAFETY: it writes one `c_ulong`.
                let _ = unsafe { self.request_through(libc::PTRACE_GETEVENTMSG as _, 0, &raw mut child) };
                Stop::Born(child as Pid)
            }
            _ if signal == libc::SIGTRAP | 0x80 => Stop::Syscall,
            libc::SIGTRAP if self.may_trap && (libc::TRAP_BRKPT..=libc::TRAP_HWBKPT).contains(&self.signal_code()) => {
                Stop::Trap
            }
            _ => Stop::Signal(signal),
        }
    }

    fn signal_code(&self) -> i32 {
        // SAFETY: all zeroes is a valid `siginfo_t`.
        let mut info: libc::siginfo_t = unsafe { zeroed() };
        // SAFETY: it writes one `siginfo_t`.
        let _ = unsafe { self.request_through(libc::PTRACE_GETSIGINFO as _, 0, &raw mut info) };
        info.si_code
    }

    fn register_set<T: Copy>(&self, set: i32) -> Option<T> {
        // SAFETY: `T` is one of the kernel's register structures, which hold only integers.
        let mut registers: T = unsafe { zeroed() };
        let mut span = libc::iovec { iov_base: (&raw mut registers).cast(), iov_len: size_of::<T>() };
        // SAFETY: it writes at most the bytes that `span` covers.
        unsafe { self.request_through(libc::PTRACE_GETREGSET as _, set as usize, &raw mut span) }.ok()?;
        // A 32-bit program has a shorter set, laid out differently.
        (span.iov_len == size_of::<T>()).then_some(registers)
    }

    pub fn registers(&self) -> Option<Registers> {
        self.register_set(libc::NT_PRSTATUS)
    }

    pub fn resume(&mut self, how: Resume) {
        let request = match how {
            Resume::Run => Plain::Continue,
            Resume::Step => Plain::Step,
            Resume::ToSyscall => Plain::ToSyscall,
        };
        self.is_stepping = how == Resume::Step;
        self.may_trap |= self.is_stepping;
        self.is_in_call &= how == Resume::ToSyscall;
        let _ = self.request(request, 0, self.owed_signal());
        self.stop = None;
    }

    /// Has a stopped thread stop again before it runs any of its own code.
    pub fn run_to_interruption(&mut self) {
        let _ = self.request(Plain::Interrupt, 0, 0);
        self.resume(Resume::Run);
        self.interrupting = true;
    }

    pub fn catches(&self, signal: i32) -> bool {
        proc::mask_has(&proc::task_text(self.pid, self.tid, "status").unwrap_or_default(), "SigCgt", signal)
    }

    pub fn has_signal_pending(&self) -> bool {
        let status = proc::task_text(self.pid, self.tid, "status").unwrap_or_default();
        let mask = |key| proc::field(&status, key).and_then(|mask| u64::from_str_radix(mask, 16).ok()).unwrap_or(0);
        (mask("SigPnd") | mask("ShdPnd")) & !mask("SigBlk") != 0
    }

    pub fn whereabouts(&self) -> Option<[u64; 4]> {
        self.registers().as_ref().map(Tracee::place)
    }

    /// Each step is a SIGTRAP, which the kernel forces on a thread whatever it has asked for that signal.
    pub fn can_be_stepped(&self) -> bool {
        let status = proc::task_text(self.pid, self.tid, "status").unwrap_or_default();
        let has_asked = ["SigBlk", "SigIgn"].iter().any(|key| proc::mask_has(&status, key, libc::SIGTRAP));
        cfg!(target_arch = "x86_64") && !has_asked
    }

    /// Whether a step or a breakpoint would reset what the job has chosen to do on SIGTRAP.
    pub fn would_lose_trap_action(&self) -> bool {
        let status = proc::task_text(self.pid, self.tid, "status").unwrap_or_default();
        let has_trap = |key| proc::mask_has(&status, key, libc::SIGTRAP);
        has_trap("SigIgn") || has_trap("SigBlk") && has_trap("SigCgt")
    }

    /// Whether the next x86 instruction enters the kernel, or copies the flag that steps it, or cannot be read.
    pub fn is_at_the_last_step(&self) -> bool {
        #[cfg(target_arch = "x86_64")]
        if let Some([pc, ..]) = self.whereabouts() {
            let mut code = 0u64;
            // SAFETY: it writes one word.
            let read = unsafe { self.request_through(libc::PTRACE_PEEKTEXT as _, pc as usize, &raw mut code) };
            return read.is_err() || super::x86::ends_stepping(code);
        }
        true
    }

    fn owed_signal(&self) -> usize {
        if let Some(Stop::Signal(signal)) = self.stop { signal as usize } else { 0 }
    }

    /// A side thread that starts another program takes over its process's id, and is still traced under that.
    pub fn after_exec(&self) -> Option<Tracee> {
        let mut successor = (self.has_vanished && self.tid != self.pid).then(|| Tracee::newborn(self.pid))?;
        successor.request(Plain::Interrupt, 0, 0).ok()?;
        successor.interrupting = true;
        Some(successor)
    }

    /// Takes one step towards letting go, and says whether that is done.
    pub fn try_release(&mut self) -> bool {
        self.interrupt();
        match self.poll() {
            None => return false,
            Some(Stop::Gone) => return true,
            // Letting go wakes it as a signal would. The call is to fail for that while the failure can still be hidden.
            Some(Stop::Syscall) if self.is_in_call && self.call().is_some_and(|call| call.can_be_mended()) => {
                self.run_to_interruption();
                return false;
            }
            Some(_) => {}
        }
        if self.may_trap {
            self.set_breakpoints(&[]);
            // A trap of ours that fired just as we interrupted would kill the job once we have left.
            let status = proc::task_text(self.pid, self.tid, "status").unwrap_or_default();
            if proc::mask_has(&status, "SigPnd", libc::SIGTRAP) && !proc::mask_has(&status, "SigBlk", libc::SIGTRAP) {
                self.resume(Resume::Run);
                self.interrupting = true;
                return false;
            }
        }
        if self.request(Plain::Detach, 0, self.owed_signal()).is_err() {
            // It was killed while stopped, and its exit is still ours to collect.
            self.stop = None;
            return false;
        }
        true
    }
}

/// A tracer that panics would leave its steps and breakpoints behind, whose next trap would kill the job.
impl Drop for Tracee {
    fn drop(&mut self) {
        const MOST_TRIES: u32 = 2000;
        for _ in (0..MOST_TRIES).take_while(|_| std::thread::panicking()) {
            if self.try_release() {
                break;
            }
            std::thread::sleep(std::time::Duration::from_millis(1));
        }
    }
}

#[cfg(test)]
mod tests;
