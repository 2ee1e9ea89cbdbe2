//! The few instructions that stand in for each of MPI's functions.
//!
//! Each function has two entries for C, the second for its form with large counts. Those for Fortran follow them.

use crate::functions::{FUNCTIONS, RECEIVE, SEND};
use crate::ledger::Caller;
use core::arch::{asm, global_asm};
use core::sync::atomic::{AtomicUsize, Ordering};

pub const FORTRAN_SUFFIXES: [&str; 3] = ["_", "_f08_", "_f08ts_"];
pub const ENTRIES: usize = 2 * FUNCTIONS.len();
const FORTRAN_ENTRIES: usize = FORTRAN_SUFFIXES.len() * FUNCTIONS.len();
const STUB_BYTES: usize = 16;

/// The real function behind each entry, or 0.
pub static TARGETS: [AtomicUsize; ENTRIES + FORTRAN_ENTRIES] = [const { AtomicUsize::new(0) }; _];

/// A call's arguments as they lie on the stack. None of the functions has more than 12, or any of floating point.
#[repr(C)]
pub struct Frame {
    pub in_registers: [usize; 6],
    pub padding: usize,
    pub returns_to: usize,
    pub on_stack: [usize; 6],
}

/// What each thread has of its own.
#[repr(C)]
pub struct Local {
    pub caller: *mut Caller,
    /// The entry that Fortran has last called, and from where. The call in C that follows comes from inside MPI.
    pub fortran_entry: usize,
    pub fortran_returns_to: usize,
    /// Where the last `MPI_Send` or `MPI_Recv` was called from.
    pub returns_to: usize,
}

global_asm!(
    r#"
    .section .tbss, "awT", @nobits
    .globl hangdog_local, hangdog_stubs
    .hidden hangdog_local, hangdog_stubs
    .p2align 3
hangdog_local:
    .zero {local_bytes}

    .text
    .p2align 4
    .type hangdog_stubs, @function
hangdog_stubs:
    .cfi_startproc
    .set hangdog_entry, 0
    .rept {entries} + {fortran_entries}
    endbr64
    mov $hangdog_entry, %r11d
    .if hangdog_entry == 2 * {send_place}
    jmp .Lsend
    .elseif hangdog_entry == 2 * {receive_place}
    jmp .Lreceive
    .elseif hangdog_entry < {entries}
    jmp .Lfrom_c
    .else
    jmp .Lfrom_fortran
    .endif
    .p2align 4
    .set hangdog_entry, hangdog_entry + 1
    .endr

.Lfrom_fortran:
    mov hangdog_local@GOTTPOFF(%rip), %r10
    mov %r11, %fs:8(%r10)
    movq (%rsp), %xmm15
    movq %xmm15, %fs:16(%r10)
    lea {targets}(%rip), %r10
    jmp *(%r10, %r11, 8)

.Lsend:
    mov hangdog_local@GOTTPOFF(%rip), %r10
    mov (%rsp), %r11
    mov %r11, %fs:24(%r10)
    jmp {send}

.Lreceive:
    mov hangdog_local@GOTTPOFF(%rip), %r10
    mov (%rsp), %r11
    mov %r11, %fs:24(%r10)
    jmp {receive}

.Lfrom_c:
    sub $56, %rsp
    .cfi_adjust_cfa_offset 56
    mov %rdi, (%rsp)
    mov %rsi, 8(%rsp)
    mov %rdx, 16(%rsp)
    mov %rcx, 24(%rsp)
    mov %r8, 32(%rsp)
    mov %r9, 40(%rsp)
    mov %r11, %rdi
    mov %rsp, %rsi
    call {dispatch}
    add $56, %rsp
    .cfi_adjust_cfa_offset -56
    ret
    .cfi_endproc
    .size hangdog_stubs, . - hangdog_stubs
    "#,
    local_bytes = const size_of::<Local>(),
    entries = const ENTRIES,
    fortran_entries = const FORTRAN_ENTRIES,
    send_place = const SEND,
    receive_place = const RECEIVE,
    send = sym super::quick::send,
    receive = sym super::quick::receive,
    targets = sym TARGETS,
    dispatch = sym super::dispatch,
    options(att_syntax),
);

pub fn address(entry: usize) -> usize {
    let first: usize;
    // SAFETY: it only takes an address.
    unsafe { asm!("lea {}, [rip + hangdog_stubs]", out(reg) first, options(pure, nomem, nostack)) };
    first + entry * STUB_BYTES
}

pub fn target(entry: usize) -> usize {
    TARGETS.get(entry).map_or(0, |target| target.load(Ordering::Relaxed))
}

/// It is lower in a call that is made from within another.
#[inline(always)]
pub fn stack_pointer() -> u64 {
    let pointer;
    // SAFETY: it only reads a register.
    unsafe { asm!("mov {}, rsp", out(reg) pointer, options(nomem, nostack)) };
    pointer
}

pub fn holds(code: usize) -> bool {
    (address(0)..address(TARGETS.len())).contains(&code)
}

pub fn local() -> *mut Local {
    let local;
    // SAFETY: it only takes an address.
    unsafe {
        asm!("mov {0}, fs:[0]", "add {0}, [rip + hangdog_local@GOTTPOFF]", out(reg) local, options(pure, nomem, nostack))
    };
    local
}
