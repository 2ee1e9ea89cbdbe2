//! How much memory a run may take, and whether its cases fit.

use crate::backend::BackendChoice;
use crate::burst::round_bytes;
use crate::case::Case;
use hangdog_model::words;
use std::fs::read_to_string;
use std::path::Path;

/// What this host can give without paging, within the limits of our control groups.
pub fn free_memory() -> u64 {
    let meminfo = read_to_string("/proc/meminfo").unwrap_or_default();
    let available = field(&meminfo, "MemAvailable:").map_or(u64::MAX, |kib| kib * 1024);
    let groups = read_to_string("/proc/self/cgroup").unwrap_or_default();
    cgroup_room(Path::new("/sys/fs/cgroup"), &groups).into_iter().fold(available, u64::min)
}

fn field(text: &str, name: &str) -> Option<u64> {
    text.lines().find_map(|line| line.strip_prefix(name)?.strip_prefix(' ')?.split_whitespace().next()?.parse().ok())
}

/// The least room under any limit on the way up from each of `groups`.
fn cgroup_room(mount: &Path, groups: &str) -> Option<u64> {
    let room = |line: &str| {
        let (controllers, group) = line.split_once(':')?.1.split_once(':')?;
        let (root, limit, used, cache) = match controllers {
            "" => (mount.to_owned(), "memory.max", "memory.current", "inactive_file"),
            "memory" => (mount.join("memory"), "memory.limit_in_bytes", "memory.usage_in_bytes", "total_inactive_file"),
            _ => return None,
        };
        let room_in = |group: &Path| {
            let read = |name| read_to_string(root.join(group).join(name)).ok();
            let number = |name| read(name)?.trim().parse::<u64>().ok();
            let reclaimable = read("memory.stat").and_then(|stat| field(&stat, cache)).unwrap_or(0);
            Some(number(limit)?.saturating_sub(number(used)?.saturating_sub(reclaimable)))
        };
        Path::new(group.trim_start_matches('/')).ancestors().filter_map(room_in).min()
    };
    groups.lines().filter_map(room).min()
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
        assert_eq!(cgroup_room(mount.path(), "0::/job/step\n"), Some(700));
        assert_eq!(cgroup_room(mount.path(), "3:cpu:/job\n0::/\n"), None);
    }
}
