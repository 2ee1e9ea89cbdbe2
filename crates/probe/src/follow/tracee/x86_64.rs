//! A traced thread's registers, breakpoints and system calls on x86-64.

use super::{Plain, Registers, Tracee};
use crate::waits::stopped_call::StoppedCall;
use hangdog_sys::proc;

const CALL_LENGTH: u64 = 2;

impl Tracee {
    /// The program counter, stack pointer, frame pointer and link register.
    pub fn place(registers: &Registers) -> [u64; 4] {
        [registers.rip, registers.rsp, registers.rbp, 0]
    }

    pub fn float_registers(&self) -> Option<libc::user_fpregs_struct> {
        self.register_set(libc::NT_PRFPREG)
    }

    fn poke(&self, offset: usize, value: u64) -> bool {
        self.request(Plain::PokeUser, offset, value as usize).is_ok()
    }

    /// Replaces those that were set. They are in debug registers, so the program's code is not touched.
    pub fn set_breakpoints(&mut self, addresses: &[u64]) -> bool {
        let debug_register = |index: usize| std::mem::offset_of!(libc::user, u_debugreg) + 8 * index;
        if addresses == self.breakpoints {
            return true;
        }
        let mut indexed = addresses.iter().enumerate();
        let are_set = !*proc::OLD_KERNEL && indexed.all(|(index, &at)| self.poke(debug_register(index), at));
        let enabled = if are_set { (0..addresses.len()).map(|index| 1 << (2 * index)).sum() } else { 0 };
        let are_set = self.poke(debug_register(7), enabled) && are_set;
        self.breakpoints = if are_set { addresses.to_vec() } else { Vec::new() };
        self.may_trap = true;
        are_set
    }

    /// Sets a breakpoint that ends the following when it is hit. Says whether there was one to be had.
    pub fn stop_at_return(&mut self, address: u64) -> bool {
        self.set_breakpoints(&[address])
    }

    /// The system call that the thread was stopped in, or `None` if it was in its own code.
    pub fn call(&self) -> Option<StoppedCall> {
        let at = self.registers().filter(|at| at.orig_rax as i64 >= 0)?;
        let arguments = [at.rdi, at.rsi, at.rdx, at.r10, at.r8, at.r9];
        Some(StoppedCall { number: at.orig_rax as i64, arguments, result: at.rax as i64 })
    }

    /// Sets the thread back to make its last call again, with these arguments. Gives what it had.
    pub fn repeat_call(&self, [rdi, rsi, rdx, r10, ..]: [u64; 6]) -> Option<Registers> {
        let at = self.registers()?;
        self.set_registers(Registers { rip: at.rip - CALL_LENGTH, rax: at.orig_rax, rdi, rsi, rdx, r10, ..at })
            .then_some(at)
    }

    /// Has a thread that is on the way into a call make one that does nothing. Gives what it had.
    pub fn skip_call(&self) -> Option<Registers> {
        let at = self.registers()?;
        self.set_registers(Registers { orig_rax: libc::SYS_getpid as u64, ..at }).then_some(at)
    }

    /// Puts it where it was just before the call that was skipped.
    pub fn back_out_of_call(&self, at: Registers) {
        self.set_registers(Registers { rip: at.rip - CALL_LENGTH, rax: at.orig_rax, orig_rax: u64::MAX, ..at });
    }

    pub fn return_from_call(&self, at: Registers, result: i64) {
        self.set_registers(Registers { rax: result as u64, ..at });
    }

    fn set_registers(&self, registers: Registers) -> bool {
        // SAFETY: it reads one set of registers.
        unsafe { self.request_through(libc::PTRACE_SETREGS as _, 0, (&raw const registers).cast_mut()) }.is_ok()
    }

    /// Has the kernel restart a call that failed for the stop alone, as it does the rest.
    pub(super) fn hide_interruption(&self) -> bool {
        const RESTART_UNLESS_HANDLED: i64 = -514;
        self.call().is_some_and(|call| call.can_be_restarted())
            && self.poke(std::mem::offset_of!(Registers, rax), RESTART_UNLESS_HANDLED as u64)
    }
}
