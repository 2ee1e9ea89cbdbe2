//! Data moving between processes where no thread's counters show it: TCP payload and shared memory.

use crate::memory::Memory;
use hangdog_model::Process;
use std::collections::HashMap;
use std::fs::File;
use std::os::unix::fs::FileExt;
use std::time::Instant;

const PAGES_PER_PROCESS: usize = 512;
const SCANNED_PAGES_PER_MAPPING: usize = 16384;

pub struct Traffic {
    pub read_at: Instant,
    /// By the inode of each socket.
    pub tcp_bytes: HashMap<u64, u64>,
    page_digests: Vec<(u64, u64)>,
}

impl Traffic {
    pub fn read(memory: &Memory, tcp_bytes: HashMap<u64, u64>) -> Traffic {
        let page_size = rustix::param::page_size();
        let pages = resident_shared_pages(memory, page_size as u64);
        let chosen = pages.iter().step_by(pages.len().div_ceil(PAGES_PER_PROCESS).max(1));
        let page_digests = chosen.map(|&page| (page, crate::digest(memory.read(page, page_size)))).collect();
        Traffic { read_at: Instant::now(), tcp_bytes, page_digests }
    }

    /// Adds to a process, and to its threads' waits, what has moved since `earlier`.
    pub fn add_changes_since(&self, earlier: &Traffic, process: &mut Process) {
        let moved = |inode: &u64| {
            let total = |traffic: &Traffic| traffic.tcp_bytes.get(inode).copied().unwrap_or(0);
            total(self).saturating_sub(total(earlier))
        };
        process.tcp_bytes += self.tcp_bytes.keys().map(moved).sum::<u64>();
        if process.tcp_bytes > 0 {
            process.tcp_seconds += self.read_at.duration_since(earlier.read_at).as_secs_f64();
        }
        for wait in process.threads.iter_mut().filter_map(|thread| thread.wait.as_mut()) {
            wait.tcp_bytes += wait.sockets.iter().map(moved).sum::<u64>();
        }
        let is_new = |page: &&(u64, u64)| earlier.page_digests.binary_search(page).is_err();
        process.shared_pages_changed += self.page_digests.iter().filter(is_new).count() as u32;
    }
}

/// The shared pages that are present. Reading another would allocate it, and reading a device's may have effects.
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
