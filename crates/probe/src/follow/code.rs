//! The places in a process's code at which a stall could matter, and their names, which outlast the process.

#[cfg(target_arch = "x86_64")]
mod ways;

use super::tracee::Tracee;
use crate::memory::{Mapping, Memory};
use crate::native::{Binaries, Space};
use crate::ownership::Ownership;
use hangdog_model::recipe::{Place, plain_name};
use hangdog_model::{Frame, Pid};
use std::collections::{BTreeMap, HashMap};
use std::sync::{Mutex, PoisonError};
use std::time::{Duration, Instant};

/// A library may have been loaded since.
const MAPS_LAST: Duration = Duration::from_millis(100);
/// How many of the user's frames are looked ahead from.
const MOST_CALLERS: usize = 3;

pub struct Code {
    space: Space,
    binaries: Binaries,
    mapped: Instant,
    /// The mappings that hold the user's own code.
    own: Vec<Mapping>,
    ahead: HashMap<u64, Vec<u64>>,
    /// The instructions of each line that has been asked for.
    lines: HashMap<Place, Vec<u64>>,
}

fn own_code(memory: &Memory) -> Vec<Mapping> {
    let is_own = |mapping: &&Mapping| {
        mapping.executable && mapping.inode != 0 && Ownership::default().is_users_binary(memory, &mapping.path)
    };
    memory.mappings.iter().filter(is_own).cloned().collect()
}

impl Code {
    pub fn of(pid: Pid) -> Code {
        let memory = Memory::open(pid);
        let (own, space) = (own_code(&memory), Space::new(memory));
        let (ahead, lines) = Default::default();
        Code { space, binaries: Binaries::default(), mapped: Instant::now(), own, ahead, lines }
    }

    /// Brings the mappings up to date for a stopped thread.
    pub fn refresh(&mut self, tracee: &Tracee) {
        let is_lost = tracee
            .whereabouts()
            .is_some_and(|[pc, sp, ..]| [pc, sp].iter().any(|&address| self.space.memory.mapping(address).is_none()));
        if is_lost || self.mapped.elapsed() > MAPS_LAST {
            let memory = Memory::open(tracee.pid);
            let own = own_code(&memory);
            if own != self.own {
                (self.own, self.space) = (own, Space::new(memory));
                (self.ahead, self.lines) = Default::default();
            } else {
                self.space.memory = memory;
            }
            self.mapped = Instant::now();
        }
    }

    pub fn has_own(&self) -> bool {
        !self.own.is_empty()
    }

    fn is_own(&self, address: u64) -> bool {
        self.own.iter().any(|mapping| mapping.range.contains(&address))
    }

    /// Where the thread will go on in each of the user's innermost frames.
    fn resumptions(&mut self, tracee: &Tracee) -> Vec<u64> {
        let Some(snapshot) = self.has_own().then(|| super::snapshot(&self.space, tracee)).flatten() else {
            return Vec::new();
        };
        let (places, _) = self.space.unwind(&self.binaries, &snapshot);
        let addresses = places.into_iter().map(|(address, _)| address.address());
        addresses.filter(|&address| self.is_own(address)).take(MOST_CALLERS).collect()
    }

    /// The user's instructions that a stopped thread may come to next, and whose effects others could see. Nearest first.
    #[cfg(target_arch = "x86_64")]
    pub fn ahead(&mut self, tracee: &Tracee) -> Vec<u64> {
        let mut places = Vec::new();
        for start in self.resumptions(tracee) {
            if !self.ahead.contains_key(&start) {
                let found = super::x86::visible_ahead(&self.space.memory, start, |address| self.is_own(address));
                self.ahead.insert(start, found);
            }
            places.extend(&self.ahead[&start]);
        }
        places
    }

    #[cfg(not(target_arch = "x86_64"))]
    pub fn ahead(&mut self, _: &Tracee) -> Vec<u64> {
        Vec::new()
    }

    /// The user's call that has led to the system call at which the thread is stopped: the call itself on the way in,
    /// and what follows it on the way out.
    pub fn caller(&mut self, tracee: &Tracee, is_entry: bool) -> Option<Place> {
        let after = *self.resumptions(tracee).first()?;
        #[cfg(target_arch = "x86_64")]
        let call = super::x86::call_before(&self.space.memory, after);
        #[cfg(not(target_arch = "x86_64"))]
        let call = None;
        self.place(if is_entry { call? } else { after })
    }

    /// The line of Python that the shim shows by the call that the thread is entering.
    pub fn line_shown(&self, tracee: &Tracee) -> Option<Place> {
        self.sign(tracee)?.lines().next()?.parse().ok()
    }

    /// A place on its first line, and for one that the recipe names, a frame on each further line.
    fn sign(&self, tracee: &Tracee) -> Option<String> {
        const SIGN: &[u8] = b"/hangdog-line/";
        let call = tracee.call()?;
        let path = match call.name()? {
            "access" => call.arguments[0],
            "faccessat" | "faccessat2" => call.arguments[1],
            _ => return None,
        };
        let bytes = self.space.memory.read(path, 2048);
        let sign = bytes.strip_prefix(SIGN)?.split(|&byte| byte == 0).next()?;
        Some(String::from_utf8_lossy(sign).into_owned())
    }

    /// The stack of a thread that is stopped at a breakpoint, or as the shim shows a line.
    pub fn stack(&mut self, tracee: &Tracee) -> Vec<Frame> {
        const DEEPEST: usize = 12;
        let python_frame = |line: &str| {
            let [owner, function, file, line] = line.split('\t').collect::<Vec<_>>()[..] else { return None };
            let (function, file, line) = (function.to_owned(), Some(file.to_owned()), line.parse().ok());
            Some(Frame { function, file, line, python: true, user: owner == "user", ..Frame::default() })
        };
        if let Some(sign) = self.sign(tracee).filter(|_| tracee.is_in_call) {
            return sign.lines().filter_map(python_frame).take(DEEPEST).collect();
        }
        let Some(snapshot) = super::snapshot(&self.space, tracee) else { return Vec::new() };
        let mut frames = self.space.walk(&self.binaries, &snapshot).frames;
        let with_lines = frames.iter().rposition(|frame| frame.line.is_some()).map_or(DEEPEST, |last| last + 1);
        frames.truncate(with_lines.min(DEEPEST));
        frames
    }

    /// Whether the thread is about to start a program that would run without its privileges under a tracer.
    pub fn starts_privileged(&self, tracee: &Tracee) -> bool {
        use std::os::unix::fs::MetadataExt;
        let Some(call) = tracee.call().filter(|call| call.number == libc::SYS_execve) else { return false };
        let bytes = self.space.memory.read(call.arguments[0], 4096);
        let path = String::from_utf8_lossy(bytes.split(|&byte| byte == 0).next().unwrap_or_default());
        let about = std::fs::metadata(self.space.memory.reach(&path));
        about.is_ok_and(|about| about.mode() & (libc::S_ISUID | libc::S_ISGID) != 0)
    }

    /// Tells an instruction from all others, and is the same in every process.
    pub fn key(&self, address: u64) -> u64 {
        let of = |mapping: &Mapping| (address - mapping.range.start + mapping.offset) ^ mapping.inode.rotate_left(32);
        self.space.memory.mapping(address).map_or(address, of)
    }

    pub fn place(&self, address: u64) -> Option<Place> {
        let mapping = self.space.memory.mapping(address).filter(|mapping| mapping.inode != 0)?;
        Some(Place::Code(plain_name(mapping.file_name()), address - mapping.range.start + mapping.offset))
    }

    pub fn address(&self, file: &str, offset: u64) -> Option<u64> {
        let code = self.space.memory.mappings.iter().filter(|mapping| mapping.executable);
        code.filter(|mapping| plain_name(mapping.file_name()) == file).find_map(|mapping| {
            let address = mapping.range.start.checked_add(offset.checked_sub(mapping.offset)?)?;
            mapping.range.contains(&address).then_some(address)
        })
    }

    /// Such as `serve (queue.c:31)`.
    pub fn site(&self, address: u64) -> Option<String> {
        // Reading a large program's lines takes seconds, which only one trial is to pay for.
        static SITES: Mutex<BTreeMap<(u64, Place), Option<String>>> = Mutex::new(BTreeMap::new());
        let mapping = self.space.memory.mapping(address)?;
        let describe = || {
            let (binary, bias) = self.binaries.at(&self.space.memory, mapping)?;
            let frames = binary.describe(address.wrapping_sub(bias));
            frames.iter().find(|frame| frame.user).or(frames.first()).map(|frame| frame.site())
        };
        let mut sites = SITES.lock().unwrap_or_else(PoisonError::into_inner);
        sites.entry((mapping.inode, self.place(address)?)).or_insert_with(describe).clone()
    }
}

/// Elsewhere there are no breakpoints, and so no places in compiled code.
#[cfg(not(target_arch = "x86_64"))]
impl Code {
    pub fn addresses(&mut self, _: &Place) -> Vec<u64> {
        Vec::new()
    }

    pub fn next_places(&mut self, _: &Tracee, _: bool, _: impl Fn(u64) -> bool) -> Vec<u64> {
        Vec::new()
    }
}
