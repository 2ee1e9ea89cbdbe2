//! Data moving between processes where no thread's counters show it: TCP payload and shared memory.

use crate::memory::Memory;
use std::fs::File;
use std::os::unix::fs::FileExt;

const PAGES_PER_PROCESS: usize = 512;
const SCANNED_PAGES_PER_MAPPING: usize = 16384;

#[derive(Default)]
pub struct Traffic {
    pub tcp_bytes: u64,
    page_digests: Vec<(u64, u64)>,
}

impl Traffic {
    pub fn read(memory: &Memory, tcp_bytes: u64) -> Traffic {
        let page_size = rustix::param::page_size();
        let pages = resident_shared_pages(memory, page_size as u64);
        let chosen = pages.iter().step_by(pages.len().div_ceil(PAGES_PER_PROCESS).max(1));
        let page_digests = chosen.map(|&page| (page, crate::digest(memory.read(page, page_size)))).collect();
        Traffic { tcp_bytes, page_digests }
    }

    pub fn pages_changed_since(&self, earlier: &Traffic) -> u32 {
        self.page_digests.iter().filter(|page| earlier.page_digests.binary_search(page).is_err()).count() as u32
    }
}

/// Only pages that are present: reading another would allocate it, and reading a device's may have effects.
fn resident_shared_pages(memory: &Memory, page_size: u64) -> Vec<u64> {
    let is_plain_memory = |path: &str| {
        !path.starts_with("anon_inode")
            && (!path.starts_with("/dev/") || path.starts_with("/dev/shm/") || path.starts_with("/dev/zero"))
    };
    let mut mappings = memory.mappings.iter().filter(|m| m.shared && m.writable && is_plain_memory(&m.path)).peekable();
    let Some(pagemap) = mappings.peek().and_then(|_| File::open(format!("/proc/{}/pagemap", memory.pid)).ok()) else {
        return Vec::new();
    };
    let mut pages = Vec::new();
    for mapping in mappings {
        let count = ((mapping.range.end - mapping.range.start) / page_size) as usize;
        let mut entries = vec![0; 8 * count.min(SCANNED_PAGES_PER_MAPPING)];
        if pagemap.read_exact_at(&mut entries, mapping.range.start / page_size * 8).is_ok() {
            let present = entries.as_chunks().0.iter().map(|entry| u64::from_ne_bytes(*entry) >> 63 == 1);
            let addresses = (mapping.range.start..).step_by(page_size as usize);
            pages.extend(addresses.zip(present).filter_map(|(address, present)| present.then_some(address)));
        }
    }
    pages
}
