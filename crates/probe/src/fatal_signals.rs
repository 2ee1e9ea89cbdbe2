//! Has the kernel copy the stack of a thread that a signal is about to kill. The job is not touched.
//!
//! This is `perf`'s tracepoint on the delivery of signals, which takes root or `CAP_PERFMON`.
#![allow(unsafe_code)]

use crate::memory::{Mapping, Memory, Saved};
use crate::native::{Binaries, Snapshot, Space};
use crate::ownership::{CodeGlobs, Ownership};
use crate::sources::Sources;
use hangdog_model::{Frame, Pid};
use hangdog_sys::proc;
use perf_event_open_sys::{bindings as perf, ioctls};
use rustix::mount::{FsMountFlags, FsOpenFlags, MountAttrFlags};
use std::collections::HashMap;
use std::fs::File;
use std::os::fd::{AsRawFd, FromRawFd};
use std::rc::Rc;
use std::sync::atomic::{AtomicU64, Ordering};

/// SIGILL, SIGABRT, SIGBUS, SIGFPE and SIGSEGV, where no handler is set.
const FILTER: &std::ffi::CStr = c"sa_handler == 0 && (sig == 4 || sig == 6 || sig == 7 || sig == 8 || sig == 11)";
const STACK_BYTES: u32 = 40 << 10;
const RING_BYTES: usize = 128 << 10;
/// The frame pointer, the stack pointer and the program counter, and on Arm the link register, as `perf` numbers them.
const REGISTERS: u64 = if cfg!(target_arch = "x86_64") { 0b111 << 6 } else { 0b1111 << 29 };
/// The mappings of at most so many processes are read at a time, and kept.
const MOST_READ_AT_ONCE: usize = 16;
const MOST_PROCESSES: usize = 1024;

/// The records of one processor.
struct Ring {
    pages: memmap2::MmapRaw,
    _event: File,
}

fn tracepoint_id() -> Option<u64> {
    const FILE: &str = "events/signal/signal_deliver/id";
    // A mount that is attached nowhere serves where tracefs is not mounted, and nobody else sees it.
    let unattached = || {
        let system = rustix::mount::fsopen("tracefs", FsOpenFlags::FSOPEN_CLOEXEC).ok()?;
        rustix::mount::fsconfig_create(&system).ok()?;
        let root = rustix::mount::fsmount(&system, FsMountFlags::FSMOUNT_CLOEXEC, MountAttrFlags::empty()).ok()?;
        proc::read_text(format!("/proc/self/fd/{}/{FILE}", root.as_raw_fd()))
    };
    proc::read_text(format!("/sys/kernel/tracing/{FILE}")).or_else(unattached)?.trim().parse().ok()
}

impl Ring {
    fn open(tracepoint: u64, processor: i32) -> Option<Ring> {
        let mut wanted = perf::perf_event_attr {
            type_: perf::PERF_TYPE_TRACEPOINT,
            size: size_of::<perf::perf_event_attr>() as u32,
            config: tracepoint,
            sample_type: (perf::PERF_SAMPLE_TID | perf::PERF_SAMPLE_REGS_USER | perf::PERF_SAMPLE_STACK_USER).into(),
            sample_regs_user: REGISTERS,
            sample_stack_user: STACK_BYTES,
            ..Default::default()
        };
        wanted.__bindgen_anon_1.sample_period = 1;
        wanted.set_disabled(1);
        // SAFETY: `wanted` gives its own size, and a descriptor that the call returns is new.
        let event = unsafe {
            let fd =
                perf_event_open_sys::perf_event_open(&mut wanted, -1, processor, -1, perf::PERF_FLAG_FD_CLOEXEC.into());
            (fd >= 0).then(|| File::from_raw_fd(fd))?
        };
        let pages = memmap2::MmapOptions::new().len(rustix::param::page_size() + RING_BYTES).map_raw(&event).ok()?;
        // SAFETY: the kernel only reads the filter, up to its final zero.
        let is_on = unsafe {
            ioctls::SET_FILTER(event.as_raw_fd(), FILTER.as_ptr().cast_mut()) == 0
                && ioctls::ENABLE(event.as_raw_fd(), 0) == 0
        };
        is_on.then_some(Ring { pages, _event: event })
    }

    /// Takes out the records that the kernel has written.
    fn drain(&mut self) -> Vec<u8> {
        let page = self.pages.as_mut_ptr().cast::<perf::perf_event_mmap_page>();
        // SAFETY: the first page is that structure, and the ring follows it. The kernel writes only the head, and no
        // byte between the tail and the head.
        unsafe {
            let [head, tail] =
                [&raw mut (*page).data_head, &raw mut (*page).data_tail].map(|at| AtomicU64::from_ptr(at));
            let (ring, end) = (self.pages.as_ptr().add(rustix::param::page_size()), head.load(Ordering::Acquire));
            let bytes = (tail.load(Ordering::Relaxed)..end).map(|at| *ring.add(at as usize % RING_BYTES)).collect();
            tail.store(end, Ordering::Release);
            bytes
        }
    }
}

/// A thread at the moment of its fatal signal.
struct Fault {
    registers: Vec<u64>,
    stack: Vec<u8>,
}

impl Fault {
    /// After its header, a record holds the ids, the kind of registers, those, and the stack between two lengths.
    fn read(record: &[u8]) -> Option<(Pid, Fault)> {
        let words = Vec::from_iter(record.as_chunks().0.iter().map(|&word| u64::from_ne_bytes(word)));
        let (&[header, ids, _], rest) = words.split_first_chunk()?;
        let count = REGISTERS.count_ones() as usize;
        let stack = record.get(8 * (4 + count)..)?.get(..*words.last()? as usize)?.to_vec();
        (header as u32 == perf::PERF_RECORD_SAMPLE)
            .then_some((ids as Pid, Fault { registers: rest.get(..count)?.to_vec(), stack }))
    }
}

/// What a process had mapped. The kernel's record has no mappings, and the process is gone when that is read.
struct Known {
    mappings: Vec<Mapping>,
    first_seen: f64,
    read_again_at: f64,
}

pub struct FatalSignals {
    rings: Vec<Ring>,
    known: HashMap<Pid, Known>,
    faults: HashMap<Pid, Fault>,
}

impl FatalSignals {
    pub fn open() -> Option<FatalSignals> {
        let tracepoint = tracepoint_id().filter(|_| !*proc::OLD_KERNEL)?;
        let allowed = rustix::thread::sched_getaffinity(None).ok()?;
        let processors = (0..rustix::thread::CpuSet::MAX_CPU).filter(|&processor| allowed.is_set(processor));
        let rings = processors.map(|processor| Ring::open(tracepoint, processor as i32)).collect::<Option<_>>()?;
        Some(FatalSignals { rings, known: HashMap::new(), faults: HashMap::new() })
    }

    pub fn begin_trial(&mut self) {
        self.known.clear();
        self.faults.clear();
    }

    /// Reads each process's mappings whenever its age has doubled, which costs next to nothing in a long job.
    pub fn notice(&mut self, pids: &[Pid], now: f64) {
        const SOONEST_SECONDS: f64 = 0.005;
        self.take_records();
        if self.known.len() >= MOST_PROCESSES {
            self.known.retain(|pid, _| self.faults.contains_key(pid) || pids.contains(pid));
        }
        let is_due =
            |pid: &Pid| self.known.get(pid).map_or(self.known.len() < MOST_PROCESSES, |it| it.read_again_at <= now);
        for pid in Vec::from_iter(pids.iter().copied().filter(is_due).take(MOST_READ_AT_ONCE)) {
            let known =
                self.known.entry(pid).or_insert(Known { mappings: Vec::new(), first_seen: now, read_again_at: now });
            known.read_again_at = now + (now - known.first_seen).max(SOONEST_SECONDS);
            let mappings = Vec::from_iter(Memory::open(pid).mappings.into_iter().filter(|it| it.executable));
            if !mappings.is_empty() {
                known.mappings = mappings;
            }
        }
    }

    /// Keeps the first fault of each of the job's processes. Those of any other process are dropped.
    fn take_records(&mut self) {
        for bytes in self.rings.iter_mut().map(Ring::drain) {
            let mut rest = &bytes[..];
            while let Some(&[low, high]) = rest.get(6..8) {
                let Some(record) = rest.split_off(..usize::from(u16::from_ne_bytes([low, high])).max(8)) else { break };
                if let Some((pid, fault)) = Fault::read(record).filter(|(pid, _)| self.known.contains_key(pid)) {
                    self.faults.entry(pid).or_insert(fault);
                }
            }
        }
    }

    /// The native stack with which a process died, from where the first signal struck.
    pub fn stack(&mut self, pid: Pid, code: &CodeGlobs) -> Option<Vec<Frame>> {
        self.take_records();
        let (Fault { registers, stack }, mut mappings) = (self.faults.remove(&pid)?, self.known.remove(&pid)?.mappings);
        let (frame, link, sp, pc) = match registers[..] {
            [frame, sp, pc] => (frame, 0, sp, pc),
            [frame, link, sp, pc] => (frame, link, sp, pc),
            _ => return None,
        };
        let range = sp..sp.checked_add(stack.len() as u64)?;
        mappings.push(Mapping::anonymous(range.clone()));
        mappings.sort_by_key(|mapping| mapping.range.start);
        let mut space =
            Space::new(Memory::of_the_dead(pid, mappings, Saved { bytes: Box::new(stack), pieces: vec![(range, 0)] }));
        let (ownership, snapshot) =
            (Rc::new(Ownership::new(code)), Snapshot::take(&space.memory, pc, sp, Some((frame, link))));
        let frames = space.walk(&Binaries::new(ownership.clone()), &snapshot).frames;
        let mut frames = hangdog_model::interrupted(&frames).unwrap_or(&frames).to_vec();
        Sources::new(ownership).quote_lines(&space.memory, &mut frames);
        Some(frames)
    }
}
