//! A traced thread's registers, breakpoint and system calls on 64-bit Arm, where no call is changed.

use super::{Registers, Tracee};
use crate::waits::stopped_call::StoppedCall;
use hangdog_sys::proc;

impl Tracee {
    pub fn place(registers: &Registers) -> [u64; 4] {
        [registers.pc, registers.sp, registers.regs[29], registers.regs[30]]
    }

    /// Clears the breakpoints and sets none. Here a thread cannot run on past one without being stepped.
    pub fn set_breakpoints(&mut self, addresses: &[u64]) -> bool {
        if addresses.is_empty() && self.has_breakpoints() {
            self.write_breakpoint(self.breakpoints[0], false);
            self.breakpoints.clear();
        }
        false
    }

    /// Sets a breakpoint that ends the following when it is hit. Says whether there was one to be had.
    pub fn stop_at_return(&mut self, address: u64) -> bool {
        let is_set = !*proc::OLD_KERNEL && self.write_breakpoint(address, true);
        if is_set {
            (self.breakpoints, self.may_trap) = (vec![address], true);
        }
        is_set
    }

    /// Writes the start of the kernel's `user_hwdebug_state`: a header, and the first address with its control word.
    fn write_breakpoint(&self, address: u64, is_enabled: bool) -> bool {
        const NT_ARM_HW_BREAK: usize = 0x402;
        const FOUR_BYTES_IN_USER_SPACE: u64 = 0xf << 5 | 2 << 1;
        let mut state = [0, address, FOUR_BYTES_IN_USER_SPACE | u64::from(is_enabled)];
        let mut span = libc::iovec { iov_base: state.as_mut_ptr().cast(), iov_len: size_of::<[u64; 3]>() };
        // SAFETY: it reads the bytes that `span` covers.
        unsafe { self.request_through(libc::PTRACE_SETREGSET as _, NT_ARM_HW_BREAK, &raw mut span) }.is_ok()
    }

    /// The first argument has given way to the result, and outside a call the number is a stale one.
    pub fn call(&self) -> Option<StoppedCall> {
        let at = self.registers()?.regs;
        Some(StoppedCall {
            number: at[8] as i64,
            arguments: std::array::from_fn(|index| at[index]),
            result: at[0] as i64,
        })
    }

    pub fn repeat_call(&self, _: [u64; 6]) -> Option<Registers> {
        None
    }

    pub fn skip_call(&self) -> Option<Registers> {
        None
    }

    pub fn back_out_of_call(&self, _: Registers) {}

    pub fn return_from_call(&self, _: Registers, _: i64) {}

    pub(super) fn hide_interruption(&self) -> bool {
        false
    }
}
