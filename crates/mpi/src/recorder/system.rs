//! The few services that the recorder needs, straight from the kernel. That also leaves `errno` alone.

use core::arch::asm;

const PWRITE: usize = 18;
const OPEN: usize = 2;
const CLOSE: usize = 3;
const MMAP: usize = 9;
const MUNMAP: usize = 11;
const SCHED_YIELD: usize = 24;
const GETPID: usize = 39;
const GETTID: usize = 186;
const TGKILL: usize = 234;

/// Gives `None` for an error.
unsafe fn system_call<const N: usize>(number: usize, given: [usize; N]) -> Option<usize> {
    let argument = |position: usize| given.get(position).copied().unwrap_or(0);
    let result: isize;
    // SAFETY: the caller vouches for the arguments.
    unsafe {
        asm!("syscall", inlateout("rax") number => result, in("rdi") argument(0), in("rsi") argument(1),
            in("rdx") argument(2), in("r10") argument(3), in("r8") argument(4), in("r9") argument(5),
            lateout("rcx") _, lateout("r11") _, options(nostack));
    }
    result.try_into().ok()
}

/// Zeroed memory, whose pages cost nothing until they are used.
pub fn allocate(bytes: usize) -> Option<*mut u8> {
    const READ_AND_WRITE: usize = 3;
    const PRIVATE_AND_ANONYMOUS: usize = 0x22;
    // SAFETY: a new mapping disturbs nothing.
    unsafe { system_call(MMAP, [0, bytes, READ_AND_WRITE, PRIVATE_AND_ANONYMOUS, usize::MAX]).map(|it| it as *mut u8) }
}

/// For what `allocate` gave, once nothing uses it.
pub unsafe fn release(address: usize, bytes: usize) {
    // SAFETY: the caller vouches for it.
    unsafe { system_call(MUNMAP, [address, bytes]) };
}

pub fn give_way() {
    // SAFETY: it has no arguments.
    unsafe { system_call(SCHED_YIELD, []) };
}

pub fn thread_id() -> u64 {
    // SAFETY: it has no arguments.
    unsafe { system_call(GETTID, []).unwrap_or(0) as u64 }
}

pub fn process_id() -> u64 {
    // SAFETY: it has no arguments.
    unsafe { system_call(GETPID, []).unwrap_or(0) as u64 }
}

pub fn is_alive(tid: u64) -> bool {
    // SAFETY: signal 0 is never delivered.
    unsafe { system_call(TGKILL, [process_id() as usize, tid as usize, 0]).is_some() }
}

/// Writes to pages that are read-only, as a debugger does, so that their protection need not be changed.
pub struct OwnMemory(usize);

impl OwnMemory {
    pub fn open() -> Option<OwnMemory> {
        const WRITE_AND_CLOSE_ON_EXEC: usize = 0o2000001;
        // SAFETY: the path ends in a zero.
        unsafe { system_call(OPEN, [c"/proc/self/mem".as_ptr() as usize, WRITE_AND_CLOSE_ON_EXEC]).map(OwnMemory) }
    }

    pub unsafe fn write(&self, address: usize, word: usize) -> Option<()> {
        // SAFETY: the caller vouches for the address.
        unsafe { system_call(PWRITE, [self.0, &raw const word as usize, size_of::<usize>(), address]).map(drop) }
    }
}

impl Drop for OwnMemory {
    fn drop(&mut self) {
        // SAFETY: the descriptor is our own.
        unsafe { system_call(CLOSE, [self.0]) };
    }
}

// The routines that the compiler calls of its own accord. They are hidden from the job.
#[cfg(recorder)]
core::arch::global_asm!(
    ".globl memcpy, memset, bcmp, memcmp, strlen, rust_eh_personality",
    ".hidden memcpy, memset, bcmp, memcmp, strlen, rust_eh_personality",
    "memcpy: mov rax, rdi; mov rcx, rdx; rep movsb; ret",
    "memset: mov r8, rdi; mov eax, esi; mov rcx, rdx; rep stosb; mov rax, r8; ret",
    "bcmp: memcmp: mov rcx, rdx; xor eax, eax; repe cmpsb; seta al; sbb eax, 0; ret",
    "strlen: xor eax, eax; or rcx, -1; repne scasb; mov rax, -2; sub rax, rcx; ret",
    "rust_eh_personality: ud2",
);
