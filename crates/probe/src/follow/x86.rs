//! What x86-64 instructions read, write and decide.

use super::laps::{Flow, Step};
use super::tracee::{Registers, Tracee};
use crate::memory::Memory;
use iced_x86::{
    CpuidFeature, Decoder, DecoderOptions, FlowControl, Instruction, InstructionInfoFactory, Mnemonic, OpAccess,
    OpKind, Register,
};
use std::collections::{HashSet, VecDeque};

/// Indices in `general` of the registers that a call leaves alone: rbx, rbp and r12 to r15.
pub const CALLEE_SAVED: u16 = 0b1111_0000_0010_1000;

/// All but rax, rcx and r11.
pub const KEPT_BY_SYSCALLS: u16 = !0b1000_0000_0011;

pub fn general(at: &Registers) -> [u64; 16] {
    [
        at.rax, at.rcx, at.rdx, at.rbx, at.rsp, at.rbp, at.rsi, at.rdi, at.r8, at.r9, at.r10, at.r11, at.r12, at.r13,
        at.r14, at.r15,
    ]
}

pub fn decode(memory: &Memory, pc: u64) -> Instruction {
    Decoder::with_ip(64, &memory.read(pc, 15), pc, DecoderOptions::NONE).decode()
}

/// Whether the kernel is about to run the interrupted system call again.
pub fn will_restart(at: &Registers) -> bool {
    at.orig_rax as i64 >= 0 && (-516..=-512).contains(&(at.rax as i64))
}

/// Stepping would show our trap flag to the program, or leave the thread's instruction stream.
pub fn is_unsafe_to_step(instruction: &Instruction) -> bool {
    matches!(
        instruction.mnemonic(),
        Mnemonic::Pushf | Mnemonic::Pushfq | Mnemonic::Popf | Mnemonic::Popfq | Mnemonic::Sysenter
    ) || !matches!(instruction.mnemonic(), Mnemonic::Syscall)
        && matches!(
            instruction.flow_control(),
            FlowControl::Interrupt | FlowControl::Exception | FlowControl::XbeginXabortXend
        )
}

/// Whether the instruction that starts with these eight bytes enters the kernel or is unsafe to step.
pub fn ends_stepping(code: u64) -> bool {
    let mut bytes = [0; 16];
    bytes[..8].copy_from_slice(&code.to_le_bytes());
    let instruction = Decoder::new(64, &bytes, DecoderOptions::NONE).decode();
    instruction.mnemonic() == Mnemonic::Syscall || is_unsafe_to_step(&instruction)
}

/// Whether a stopped thread was copying or combining data, as a large transfer does and polling does not.
pub fn moves_data(tracee: &Tracee, memory: &Memory) -> bool {
    let Some(at) = tracee.registers() else { return false };
    let mut ahead =
        std::iter::successors(Some(decode(memory, at.rip)), |last| Some(decode(memory, last.next_ip()))).take(4);
    let is_bulk = |instruction: Instruction| {
        let uses_vectors =
            (0..instruction.op_count()).any(|operand| instruction.op_register(operand).is_vector_register());
        uses_vectors || instruction.has_rep_prefix() && instruction.is_string_instruction()
    };
    [libc::SYS_process_vm_readv, libc::SYS_process_vm_writev].contains(&(at.orig_rax as i64)) || ahead.any(is_bulk)
}

/// Whether another thread or process could tell if the instruction has been run yet.
fn is_visible(instruction: &Instruction) -> bool {
    let has_memory = instruction.op_kinds().any(|kind| kind == OpKind::Memory);
    // Where rbp is the frame pointer, locals are below it.
    let is_local = instruction.memory_base() == Register::RSP
        || instruction.memory_base() == Register::RBP && (instruction.memory_displacement64() as i64) < 0
        || instruction.memory_segment() == Register::FS;
    match instruction.mnemonic() {
        Mnemonic::Call | Mnemonic::Syscall => true,
        Mnemonic::Lea | Mnemonic::Nop | Mnemonic::Jmp => false,
        _ => has_memory && !is_local || instruction.is_string_instruction(),
    }
}

/// Those that can be reached from `start` without returning or leaving the user's code, nearest first.
pub fn visible_ahead(memory: &Memory, start: u64, is_own: impl Fn(u64) -> bool) -> Vec<u64> {
    const MOST_FOUND: usize = 96;
    const MOST_DECODED: usize = 2000;
    const READ_AT_ONCE: usize = 256;
    let (mut found, mut seen, mut starts) = (Vec::new(), HashSet::new(), VecDeque::from([start]));
    while let Some(start) = starts.pop_front().filter(|_| found.len() < MOST_FOUND && seen.len() < MOST_DECODED) {
        let bytes = if is_own(start) && !seen.contains(&start) { memory.read(start, READ_AT_ONCE) } else { continue };
        for instruction in Decoder::with_ip(64, &bytes, start, DecoderOptions::NONE) {
            if instruction.is_invalid() || !seen.insert(instruction.ip()) {
                // It may only have been cut off by the end of the read.
                starts.extend((instruction.ip() != start).then_some(instruction.ip()));
                break;
            }
            found.extend(is_visible(&instruction).then_some(instruction.ip()));
            let (next, target) = (instruction.next_ip(), instruction.near_branch_target());
            match instruction.flow_control() {
                FlowControl::Next if next < start + bytes.len() as u64 => continue,
                FlowControl::Next | FlowControl::IndirectCall => starts.push_back(next),
                FlowControl::ConditionalBranch | FlowControl::Call => starts.extend([next, target]),
                FlowControl::UnconditionalBranch => starts.push_back(target),
                _ => {}
            }
            break;
        }
    }
    found
}

/// On each way on from `start`, the first visible instruction that `is_wanted`, nearest first. Also says whether a way
/// leaves the function before it has met one.
pub fn first_on_each_way(
    memory: &Memory,
    start: u64,
    is_past_start: bool,
    is_own: impl Fn(u64) -> bool,
    is_wanted: impl Fn(u64) -> bool,
) -> (Vec<u64>, bool) {
    const MOST_DECODED: usize = 1000;
    const READ_AT_ONCE: usize = 256;
    let (mut found, mut returns, mut seen) = (Vec::new(), false, HashSet::new());
    // Each with whether it lies in a function that the first one calls.
    let (mut starts, mut skips) = (VecDeque::from([(start, false)]), is_past_start);
    while let Some((start, is_called)) = starts.pop_front().filter(|_| seen.len() < MOST_DECODED) {
        let bytes = if is_own(start) && !seen.contains(&start) { memory.read(start, READ_AT_ONCE) } else { continue };
        for instruction in Decoder::with_ip(64, &bytes, start, DecoderOptions::NONE) {
            let (at, next, target) = (instruction.ip(), instruction.next_ip(), instruction.near_branch_target());
            let is_skipped = std::mem::take(&mut skips);
            if instruction.is_invalid() || !is_skipped && !seen.insert(at) {
                starts.extend((at != start).then_some((at, is_called)));
                break;
            } else if !is_skipped && is_visible(&instruction) && is_wanted(at) {
                found.push(at);
                break;
            }
            match instruction.flow_control() {
                FlowControl::Next if next < start + bytes.len() as u64 => continue,
                FlowControl::Next | FlowControl::IndirectCall => starts.push_back((next, is_called)),
                FlowControl::Call => starts.extend([(target, true), (next, is_called)]),
                FlowControl::ConditionalBranch => starts.extend([(next, is_called), (target, is_called)]),
                FlowControl::UnconditionalBranch => starts.push_back((target, is_called)),
                _ => returns |= !is_called,
            }
            break;
        }
    }
    (found, returns)
}

pub fn visible_within(memory: &Memory, addresses: std::ops::Range<u64>) -> Vec<u64> {
    let bytes = memory.read(addresses.start, (addresses.end - addresses.start) as usize);
    let instructions = Decoder::with_ip(64, &bytes, addresses.start, DecoderOptions::NONE);
    instructions.into_iter().filter(is_visible).map(|instruction| instruction.ip()).collect()
}

/// The addresses that the code at a program's entry hands to the C library, of which one is that of `main`.
pub fn handed_on_at(memory: &Memory, entry: u64) -> Vec<u64> {
    let bytes = memory.read(entry, 64);
    let instructions = Decoder::with_ip(64, &bytes, entry, DecoderOptions::NONE).into_iter();
    let address = |instruction: Instruction| match instruction.mnemonic() {
        _ if instruction.op0_register().full_register() != Register::RDI => None,
        Mnemonic::Lea => Some(instruction.ip_rel_memory_address()),
        Mnemonic::Mov if instruction.is_ip_rel_memory_operand() => memory.read_u64(instruction.ip_rel_memory_address()),
        _ => instruction.try_immediate(1).ok(),
    };
    instructions.take_while(|instruction| instruction.mnemonic() != Mnemonic::Call).filter_map(address).collect()
}

/// The call that returns to `address`.
pub fn call_before(memory: &Memory, address: u64) -> Option<u64> {
    [5, 6, 2, 3, 4, 7].into_iter().map(|length| address.wrapping_sub(length)).find(|&start| {
        let instruction = decode(memory, start);
        instruction.next_ip() == address && matches!(instruction.mnemonic(), Mnemonic::Call | Mnemonic::Syscall)
    })
}

fn value(register: Register, at: &Registers) -> u64 {
    match register {
        Register::FS => at.fs_base,
        Register::GS => at.gs_base,
        Register::AH | Register::CH | Register::DH | Register::BH => {
            general(at)[register.full_register().number()] >> 8 & 0xff
        }
        _ if register.is_gpr() => {
            general(at)[register.full_register().number()] & (u64::MAX >> (64 - 8 * register.size()))
        }
        _ => 0,
    }
}

fn reads(access: OpAccess) -> bool {
    matches!(access, OpAccess::Read | OpAccess::CondRead | OpAccess::ReadWrite | OpAccess::ReadCondWrite)
}

fn writes(access: OpAccess) -> bool {
    matches!(access, OpAccess::Write | OpAccess::CondWrite | OpAccess::ReadWrite | OpAccess::ReadCondWrite)
}

fn is_float_arithmetic(instruction: &Instruction) -> bool {
    use Mnemonic::*;
    let plain = [
        [Addss, Addsd, Addps, Addpd, Vaddss, Vaddsd, Vaddps, Vaddpd],
        [Subss, Subsd, Subps, Subpd, Vsubss, Vsubsd, Vsubps, Vsubpd],
        [Mulss, Mulsd, Mulps, Mulpd, Vmulss, Vmulsd, Vmulps, Vmulpd],
        [Divss, Divsd, Divps, Divpd, Vdivss, Vdivsd, Vdivps, Vdivpd],
        [Sqrtss, Sqrtsd, Sqrtps, Sqrtpd, Vsqrtss, Vsqrtsd, Vsqrtps, Vsqrtpd],
        [Fadd, Faddp, Fsub, Fsubp, Fmul, Fmulp, Fdiv, Fdivp],
    ];
    plain.as_flattened().contains(&instruction.mnemonic()) || instruction.cpuid_features().contains(&CpuidFeature::FMA)
}

/// The operations that no loop needs in order to wait. Adding and comparing are not among them.
fn is_integer_arithmetic(instruction: &Instruction) -> bool {
    use CpuidFeature::{AES, AVX512F, PCLMULQDQ, SHA, VAES};
    use Mnemonic::*;
    matches!(instruction.mnemonic(), Mul | Imul | Mulx | Div | Idiv | Rol | Ror | Rorx | Crc32)
        || matches!(instruction.mnemonic(), Pmulld | Pmuludq | Pmaddwd | Vpmulld | Vpmuludq | Vpmaddwd)
        || instruction.cpuid_features().iter().any(|feature| [AES, VAES, SHA, PCLMULQDQ, AVX512F].contains(feature))
}

pub fn describe(instruction: &Instruction, at: &Registers, tracee: &Tracee, memory: &Memory) -> Step {
    let mut factory = InstructionInfoFactory::new();
    let info = factory.info(instruction);
    let flow = match instruction.flow_control() {
        FlowControl::ConditionalBranch => Flow::Branch,
        FlowControl::Next if instruction.rflags_read() != 0 => Flow::Select,
        FlowControl::Next | FlowControl::Return => Flow::Straight,
        _ => Flow::Jump,
    };
    let computes_floats = is_float_arithmetic(instruction);
    // With one register twice, it only clears it.
    let mixes = instruction.mnemonic() == Mnemonic::Xor
        && instruction.op0_register() != instruction.op1_register()
        && instruction.op1_register().is_gpr();
    let mut step = Step {
        pc: at.rip,
        sp: at.rsp,
        flow,
        is_indirect: matches!(instruction.flow_control(), FlowControl::IndirectCall | FlowControl::IndirectBranch),
        registers: general(at),
        computes: computes_floats || mixes || is_integer_arithmetic(instruction),
        computes_floats,
        pauses: instruction.mnemonic() == Mnemonic::Pause,
        ..Step::default()
    };
    let sets_flags = instruction.rflags_modified() != 0 || instruction.is_string_instruction();
    let mut inputs = Vec::new();
    for used in info.used_memory() {
        let Some(address) = used.virtual_address(0, |register, _, _| Some(value(register, at))) else { continue };
        let size = used.memory_size().size().clamp(1, 64) as u64;
        step.addresses.push(address);
        if writes(used.access()) {
            step.stores.push(address..address.saturating_add(size));
            // These are how a lock is tried.
            let swaps = matches!(instruction.mnemonic(), Mnemonic::Cmpxchg | Mnemonic::Xchg);
            step.stores_shared |= !swaps && memory.mapping(address).is_some_and(|mapping| mapping.shared);
        }
        if reads(used.access()) && flow != Flow::Jump {
            let mapping = memory.mapping(address);
            step.loads_shared |= mapping.is_some_and(|mapping| mapping.shared);
            step.loads_beyond_stack |= mapping.is_some_and(|mapping| !mapping.range.contains(&at.rsp));
            if sets_flags {
                inputs.push(crate::digest(memory.read(address, size as usize)));
            }
        }
    }
    for used in info.used_registers() {
        let register = used.register();
        if register.is_gpr() && writes(used.access()) {
            step.written_registers |= 1 << register.full_register().number();
        }
        if sets_flags && reads(used.access()) {
            let floats =
                (register.is_vector_register() || register.is_st()).then(|| tracee.float_registers()).flatten();
            inputs.push(match floats {
                Some(floats) if register.is_st() => crate::digest(floats.st_space),
                Some(floats) => crate::digest(floats.xmm_space.chunks(4).nth(register.number())),
                None => value(register, at),
            });
        }
    }
    step.flag_inputs = sets_flags.then(|| crate::digest(inputs));
    step
}
