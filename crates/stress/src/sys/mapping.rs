//! Memory that other processes, or a device, write to.

use memmap2::MmapRaw;
use rustix::fs::{MemfdFlags, memfd_create};
use std::cell::Cell;
use std::fs::File;
use std::io;
use std::os::fd::AsRawFd;
use std::sync::atomic::{AtomicU32, AtomicU64};

/// A shared mapping of a file with no name, so that nothing is left behind and `/dev/shm`'s size does not matter.
pub struct Mapping {
    map: MmapRaw,
    file: File,
}

impl Mapping {
    pub fn create(bytes: usize) -> io::Result<Self> {
        let file = File::from(memfd_create("hangdog", MemfdFlags::CLOEXEC)?);
        file.set_len(bytes as u64)?;
        Ok(Self { map: MmapRaw::map_raw(&file)?, file })
    }

    /// Where the same user's other processes on this host can open it.
    pub fn path(&self) -> String {
        format!("/proc/{}/fd/{}", std::process::id(), self.file.as_raw_fd())
    }

    pub fn open(path: &str) -> io::Result<Self> {
        let file = File::options().read(true).write(true).open(path)?;
        Ok(Self { map: MmapRaw::map_raw(&file)?, file })
    }

    pub fn size(&self) -> usize {
        self.map.len()
    }

    /// Where it starts, for a device that is to reach into it.
    pub fn address(&self) -> u64 {
        self.map.as_ptr() as u64
    }

    fn pointer(&self, offset: usize, bytes: usize, align: usize) -> *mut u8 {
        assert!(offset <= self.size() && bytes <= self.size() - offset && offset.is_multiple_of(align));
        self.map.as_mut_ptr().wrapping_add(offset)
    }

    pub fn atomic_u64(&self, offset: usize) -> &AtomicU64 {
        // SAFETY: in bounds and aligned, and mapped for as long as `self` is borrowed.
        unsafe { AtomicU64::from_ptr(self.pointer(offset, 8, 8).cast()) }
    }

    pub fn atomic_u32(&self, offset: usize) -> &AtomicU32 {
        // SAFETY: as for `atomic_u64`.
        unsafe { AtomicU32::from_ptr(self.pointer(offset, 4, 4).cast()) }
    }

    /// For a mapping that is shared with one process, turn and turn about.
    pub fn bytes_mut(&mut self) -> &mut [u8] {
        // SAFETY: mapped for as long as `self` is borrowed. The other process has its turn during a system call.
        unsafe { std::slice::from_raw_parts_mut(self.map.as_mut_ptr(), self.size()) }
    }

    pub fn write(&self, offset: usize, bytes: &[u8]) {
        // SAFETY: in bounds, and readers hold no reference to these bytes.
        unsafe { self.pointer(offset, bytes.len(), 1).copy_from(bytes.as_ptr(), bytes.len()) }
    }

    /// Gives `reader` a copy, since a planted or real fault may have others write here meanwhile.
    pub fn read<R>(&self, offset: usize, bytes: usize, reader: impl FnOnce(&[u8]) -> R) -> R {
        thread_local!(static SPARE: Cell<Vec<u8>> = const { Cell::new(Vec::new()) });
        let mut copy = SPARE.take();
        copy.resize(copy.len().max(bytes), 0);
        // SAFETY: both ranges are in bounds, and no reference to the shared one is made.
        unsafe { self.pointer(offset, bytes, 1).copy_to(copy.as_mut_ptr(), bytes) };
        let result = reader(&copy[..bytes]);
        SPARE.set(copy);
        result
    }
}
