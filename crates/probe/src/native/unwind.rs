//! Walks a copy of a thread's stack, so that the thread need not be stopped meanwhile.

use super::elf::{Binaries, Bytes};
use crate::memory::Memory;
use framehop::{CacheNative, ExplicitModuleSectionInfo, FrameAddress, MayAllocateDuringUnwind, Module};
use framehop::{UnwindRegsNative, Unwinder, UnwinderNative};
use hangdog_model::Frame;
use hangdog_runtimes::{Role, Roled, any_has};
use std::collections::HashSet;

const COPIED_BYTES: u64 = 512 << 10;
const DEEPEST: usize = 512;
/// Stands in for a frame pointer that `/proc` does not give, so that a walk which needs it can be recognised.
const UNKNOWN_POINTER: u64 = 0x7ead_0000_0000_0000;

pub struct Snapshot {
    pc: u64,
    sp: u64,
    frame_pointer: u64,
    #[cfg_attr(target_arch = "x86_64", expect(dead_code))]
    link: u64,
    stack: Vec<u8>,
}

impl Snapshot {
    pub fn take(memory: &Memory, pc: u64, sp: u64, frame_and_link: Option<(u64, u64)>) -> Snapshot {
        let length = memory.mapping(sp).map_or(0, |mapping| (mapping.range.end - sp).min(COPIED_BYTES));
        let (frame_pointer, link) = frame_and_link.unwrap_or((UNKNOWN_POINTER, 0));
        Snapshot { pc, sp, frame_pointer, link, stack: memory.read(sp, length as usize) }
    }

    #[cfg(target_arch = "x86_64")]
    fn registers(&self) -> UnwindRegsNative {
        UnwindRegsNative::new(self.pc, self.sp, self.frame_pointer)
    }

    #[cfg(target_arch = "aarch64")]
    fn registers(&self) -> UnwindRegsNative {
        let mask = framehop::aarch64::PtrAuthMask::from_max_known_address((1 << 48) - 1);
        UnwindRegsNative::new_with_ptr_auth_mask(mask, self.link, self.sp, self.frame_pointer)
    }

    fn word(&self, address: u64) -> Option<u64> {
        let rest = self.stack.get(usize::try_from(address.checked_sub(self.sp)?).ok()?..)?;
        rest.first_chunk().copied().map(u64::from_ne_bytes)
    }
}

#[derive(Clone, Default)]
pub struct Walk {
    pub frames: Vec<Frame>,
    /// For each frame, the address at which it resumes and its stack pointer.
    pub places: Vec<(u64, u64)>,
    pub is_cut: bool,
}

/// Where MPI is linked into the user's binary, the frames inside a call are MPI's too. One that has a line, while the call
/// has none, was compiled by the user, and is a callback.
fn disown_linked_mpi(frames: &mut [Frame]) {
    let Some(call) = frames.iter().rposition(|frame| frame.has(Role::LinkedIn) && frame.has(Role::Mpi)) else { return };
    let (inside, [call, ..]) = frames.split_at_mut(call) else { return };
    for frame in inside.iter_mut().filter(|frame| frame.module == call.module) {
        frame.user &= frame.line.is_some() && call.line.is_none();
    }
}

/// One process's memory, with the unwinding tables of the binaries that its stacks have led into.
pub struct Space {
    pub memory: Memory,
    unwinder: UnwinderNative<Bytes, MayAllocateDuringUnwind>,
    cache: CacheNative<MayAllocateDuringUnwind>,
    added: HashSet<u64>,
}

impl Space {
    pub fn new(memory: Memory) -> Space {
        Space { memory, unwinder: Default::default(), cache: Default::default(), added: HashSet::new() }
    }

    pub fn walk(&mut self, binaries: &Binaries, snapshot: &Snapshot) -> Walk {
        let mut walk = self.walk_without_signals(binaries, snapshot);
        if let Some((index, interrupted)) = self.interrupted(&walk, snapshot) {
            let below = self.walk_without_signals(binaries, &interrupted);
            walk.frames.truncate(index);
            walk.places.truncate(index + 1);
            walk.frames.push(Frame { function: Frame::SIGNAL.to_owned(), ..Frame::default() });
            walk.frames.extend(below.frames);
            walk.places.extend(below.places);
            walk.is_cut = below.is_cut;
        }
        walk
    }

    fn walk_without_signals(&mut self, binaries: &Binaries, snapshot: &Snapshot) -> Walk {
        let (places, is_whole) = self.unwind(binaries, snapshot);
        let mut walk = Walk::default();
        for (address, sp) in places {
            let frames = self.frames(binaries, address.address_for_lookup());
            walk.places.extend(frames.iter().map(|_| (address.address(), sp)));
            walk.frames.extend(frames);
        }
        disown_linked_mpi(&mut walk.frames);
        Walk { is_cut: !is_whole || walk.frames.len() < 2, ..walk }
    }

    /// The frame through which a signal's handler returns, and the registers that the kernel has saved above it.
    fn interrupted(&self, walk: &Walk, snapshot: &Snapshot) -> Option<(usize, Snapshot)> {
        /// `mov $SYS_rt_sigreturn, %rax; syscall`
        const RETURN: [u8; 9] = [0x48, 0xc7, 0xc0, 0x0f, 0, 0, 0, 0x0f, 0x05];
        /// In x86-64's `ucontext_t`, the offsets of rip, rsp and rbp.
        const REGISTERS: [u64; 3] = [168, 160, 120];
        let returns = |index: usize| {
            walk.frames[index].has(Role::System) && self.memory.read(walk.places[index].0, RETURN.len()) == RETURN
        };
        let index = (1..walk.frames.len()).filter(|_| cfg!(target_arch = "x86_64")).find(|&index| returns(index))?;
        let [pc, sp, frame] = REGISTERS.map(|offset| snapshot.word(walk.places[index].1.checked_add(offset)?));
        Some((index, Snapshot::take(&self.memory, pc?, sp?, Some((frame?, 0)))))
    }

    /// Each frame's address and stack pointer, and whether the outermost was reached. No name is looked up.
    pub fn unwind(&mut self, binaries: &Binaries, snapshot: &Snapshot) -> (Vec<(FrameAddress, u64)>, bool) {
        let mut places = Vec::new();
        let (mut address, mut registers) = (FrameAddress::InstructionPointer(snapshot.pc), snapshot.registers());
        while places.len() < DEEPEST && self.enter(binaries, address.address_for_lookup()) {
            places.push((address, registers.sp()));
            let mut read = |at| snapshot.word(at).ok_or(());
            match self.unwinder.unwind_frame(address, &mut registers, &mut self.cache, &mut read) {
                Ok(Some(next)) if let Some(next) = FrameAddress::from_return_address(next) => address = next,
                Ok(None) => return (places, true),
                _ => break,
            }
        }
        (places, false)
    }

    /// The frames at one address: more than one where calls were inlined.
    pub fn frames(&self, binaries: &Binaries, address: u64) -> Vec<Frame> {
        match self.memory.mapping(address).and_then(|mapping| binaries.at(&self.memory, mapping)) {
            Some((binary, bias)) => binary.describe(address.wrapping_sub(bias)),
            None => vec![Frame { function: format!("{address:#x}"), ..Frame::default() }],
        }
    }

    /// Makes the binary at `address` ready for unwinding, and says whether any code is mapped there.
    fn enter(&mut self, binaries: &Binaries, address: u64) -> bool {
        let Some(mapping) = self.memory.mapping(address).filter(|mapping| mapping.executable) else { return false };
        if self.added.insert(mapping.range.start)
            && let Some((binary, bias)) = binaries.at(&self.memory, mapping)
        {
            let (eh_frame_svma, eh_frame) = binary.section(".eh_frame").unzip();
            let (eh_frame_hdr_svma, eh_frame_hdr) = binary.section(".eh_frame_hdr").unzip();
            let sections = ExplicitModuleSectionInfo {
                base_svma: binary.first_address(),
                text_svma: binary.section(".text").map(|(addresses, _)| addresses),
                got_svma: binary.section(".got").map(|(addresses, _)| addresses),
                eh_frame_svma,
                eh_frame,
                eh_frame_hdr_svma,
                eh_frame_hdr,
                stubs_svma: None,
                stub_helper_svma: None,
                text: None,
                unwind_info: None,
                debug_frame: None,
                text_segment_svma: None,
                text_segment: None,
            };
            let base = bias.wrapping_add(binary.first_address());
            self.unwinder.add_module(Module::new(String::new(), mapping.range.clone(), base, sections));
        }
        true
    }

    /// Whether `address` is in one of C++'s timed waits, which are compiled into their caller and compare the clock
    /// with a deadline of their own.
    pub fn is_in_timed_wait(&self, binaries: &Binaries, address: u64) -> bool {
        any_has(hangdog_model::library_call(&self.frames(binaries, address)), Role::InlineTimedWait)
    }

    /// The name of the function at `address`.
    pub fn function(&self, binaries: &Binaries, address: u64) -> Option<String> {
        let (binary, bias) = binaries.at(&self.memory, self.memory.mapping(address)?)?;
        binary.function(address.wrapping_sub(bias))
    }
}
