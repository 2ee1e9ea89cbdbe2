//! The memory that holds one rank's inputs and kept results. Most pages are only taken as bursts reach them.

use crate::error::{Doing, Result};
use crate::payload::POISON;
use crate::sys::mapping::Mapping;
use memmap2::{Advice, MmapMut};
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

/// Behind the last buffer, so that an overrun of it is reported and is not a crash.
const SLACK_BYTES: usize = 4 << 20;
const MOST_WARMED_BYTES: usize = 256 << 20;
const PAGE_BYTES: usize = 4096;

pub fn private_memory(bytes: usize) -> std::io::Result<MmapMut> {
    let map = MmapMut::map_anon(bytes)?;
    // Only a matter of speed, and not every kernel has it.
    let _ = map.advise(Advice::HugePage);
    Ok(map)
}

pub enum Arena {
    Private(MmapMut),
    /// With a child process, which uses it only while it runs a burst.
    Shared(Mapping),
}

impl Arena {
    pub fn new(bytes: usize, shared: bool) -> Result<Self> {
        if shared {
            return Mapping::create(bytes + SLACK_BYTES).map(Self::Shared).doing("allocate the buffers");
        }
        private_memory(bytes + SLACK_BYTES).map(Self::Private).doing("allocate the buffers")
    }

    pub fn path(&self) -> Option<String> {
        if let Self::Shared(mapping) = self { Some(mapping.path()) } else { None }
    }

    /// Takes the first pages for as long as `work` lasts. A library is slow to start, and a first touch is slow too.
    pub fn warm_during<R>(&mut self, work: impl FnOnce() -> R) -> R {
        let (bytes, is_over) = (self.bytes(), AtomicBool::new(false));
        let pages = (bytes.len() - SLACK_BYTES).min(MOST_WARMED_BYTES) / PAGE_BYTES;
        let firsts = bytes.iter_mut().step_by(PAGE_BYTES).take(pages).take_while(|_| !is_over.load(Relaxed));
        std::thread::scope(|scope| {
            let _ = std::thread::Builder::new().spawn_scoped(scope, || firsts.for_each(|byte| *byte = POISON));
            let result = work();
            is_over.store(true, Relaxed);
            result
        })
    }

    pub fn bytes(&mut self) -> &mut [u8] {
        match self {
            Self::Private(map) => map,
            Self::Shared(mapping) => mapping.bytes_mut(),
        }
    }
}
