//! How much memory a run may take, and whether its cases fit.

use crate::backend::BackendChoice;
use crate::burst::round_bytes;
use crate::case::Case;
use hangdog_model::words;
use hangdog_sys::proc;
use std::path::Path;

/// What this host can give without paging, within the limits of our control groups.
pub fn free_memory() -> u64 {
    let meminfo = proc::read_text("/proc/meminfo").unwrap_or_default();
    let available = proc::number(&meminfo, "MemAvailable").map_or(u64::MAX, |kib| kib * 1024);
    let groups = proc::cgroups(std::process::id() as i32, "memory");
    groups.iter().filter_map(|group| room_under_limits(group)).fold(available, u64::min)
}

/// The least room under any limit on the way up from the folder of a control group, of either version.
fn room_under_limits(group: &Path) -> Option<u64> {
    const FILES: [[&str; 3]; 2] = [
        ["memory.max", "memory.current", "inactive_file"],
        ["memory.limit_in_bytes", "memory.usage_in_bytes", "total_inactive_file"],
    ];
    let room_in = |folder: &Path, [limit, used, cache]: [&str; 3]| {
        let read = |name| proc::read_text(folder.join(name));
        let number = |name| read(name)?.trim().parse::<u64>().ok();
        let reclaimable = read("memory.stat").and_then(|stat| proc::number(&stat, cache)).unwrap_or(0);
        Some(number(limit)?.saturating_sub(number(used)?.saturating_sub(reclaimable)))
    };
    group.ancestors().flat_map(|folder| FILES.map(|files| room_in(folder, files))).flatten().min()
}

/// The memory of one host's ranks, all together.
#[derive(Clone, Copy, Debug)]
pub struct Budget {
    /// `--memory`.
    pub limit: Option<u64>,
    pub free: u64,
    pub local_ranks: usize,
}

impl Budget {
    fn total(self) -> u64 {
        self.limit.unwrap_or(self.free / 4).min(self.free)
    }

    pub(crate) fn per_rank(self) -> u64 {
        self.total() / self.local_ranks as u64
    }

    /// How much each rank may use for its buffers, or why a case cannot fit. Nothing is allocated.
    pub fn arena_bytes(
        self,
        backend: &BackendChoice,
        cases: &[Case],
        ranks: usize,
        rounds: u32,
    ) -> Result<usize, String> {
        let Some(largest) = cases.iter().max_by_key(|case| round_bytes(case, ranks)) else { return Ok(0) };
        let (round, footprint) = (round_bytes(largest, ranks) as u64, backend.footprint(ranks, cases) as u64);
        let (local_ranks, allowed) = (self.local_ranks as u64, self.total());
        match self.per_rank().checked_sub(footprint) {
            // Reused buffers take at most two rounds' worth more.
            Some(arena) if arena >= round => Ok(arena.min(round.saturating_mul(u64::from(rounds) + 2)) as usize),
            _ => {
                let need = words::bytes((round + footprint).saturating_mul(local_ranks));
                let bound = match self.limit {
                    Some(limit) if limit <= self.free => format!("--memory is {}", words::bytes(limit)),
                    Some(_) => format!("only {} is free", words::bytes(self.free)),
                    None => format!("the default --memory, a quarter of what is free, is {}", words::bytes(allowed)),
                };
                Err(format!("one round of {largest} needs {need} over {local_ranks} local ranks, but {bound}"))
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use std::fs;

    #[test]
    fn the_tightest_limit_above_us_counts_and_page_cache_does_not() {
        let mount = tempfile::tempdir().unwrap();
        for (group, limit, used, cache) in [("job", "1000", 700, 400), ("job/step", "max", 100, 0)] {
            let folder = mount.path().join(group);
            fs::create_dir_all(&folder).unwrap();
            fs::write(folder.join("memory.max"), limit).unwrap();
            fs::write(folder.join("memory.current"), format!("{used}\n")).unwrap();
            fs::write(folder.join("memory.stat"), format!("anon 1\ninactive_file {cache}\n")).unwrap();
        }
        assert_eq!(room_under_limits(&mount.path().join("job/step")), Some(700));
        assert_eq!(room_under_limits(mount.path()), None);
    }
}
