//! The memory that holds one rank's inputs and kept results. Pages are only taken as bursts reach them.

use crate::error::{Doing, Result};
use crate::sys::mapping::Mapping;
use memmap2::{Advice, MmapMut};

/// Behind the last buffer, so that an overrun of it is reported and is not a crash.
const SLACK_BYTES: usize = 4 << 20;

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

    pub fn bytes(&mut self) -> &mut [u8] {
        match self {
            Self::Private(map) => map,
            Self::Shared(mapping) => mapping.bytes_mut(),
        }
    }
}
