//! Tells a kill for lack of memory from any other SIGKILL, by the count that the victim's control group keeps.

use hangdog_model::Pid;
use hangdog_sys::proc;
use std::collections::HashMap;
use std::path::PathBuf;

/// The kernel counts a kill when it sends the signal, and a large process takes a while to die of it.
const DYING_SECONDS: f64 = 10.0;

#[derive(Default)]
struct Counter {
    kills: u64,
    /// When each kill that no death has been put down to was noticed.
    unclaimed: Vec<f64>,
}

#[derive(Default)]
pub struct OomKills(HashMap<PathBuf, Counter>);

fn read(file: &PathBuf) -> Option<u64> {
    proc::number(&proc::read_text(file)?, "oom_kill")
}

impl OomKills {
    /// Starts to follow the counter that a process would be counted in, and gives its file. Failing its control
    /// group's, that is the whole machine's.
    pub fn follow(&mut self, pid: Pid) -> Option<PathBuf> {
        let groups = proc::cgroups(pid, "memory");
        let files =
            groups.iter().flat_map(|group| ["memory.oom_control", "memory.events"].map(|name| group.join(name)));
        files.chain(["/proc/vmstat".into()]).find(|file| {
            self.0.contains_key(file)
                || read(file)
                    .is_some_and(|kills| self.0.insert(file.clone(), Counter { kills, ..Counter::default() }).is_none())
        })
    }

    pub fn update(&mut self, now: f64) {
        for (file, counter) in &mut self.0 {
            let kills = read(file).unwrap_or(counter.kills);
            counter.unclaimed.extend((counter.kills..kills).take(1000).map(|_| now));
            counter.unclaimed.retain(|noticed| now - noticed < DYING_SECONDS);
            counter.kills = kills;
        }
    }

    /// Whether a process of that counter's, which SIGKILL has just ended, was killed for memory.
    pub fn claim(&mut self, file: &PathBuf, now: f64) -> bool {
        self.update(now);
        self.0.get_mut(file).is_some_and(|counter| counter.unclaimed.pop().is_some())
    }

    pub fn has_unclaimed(&mut self, now: f64) -> bool {
        self.update(now);
        self.0.values().any(|counter| !counter.unclaimed.is_empty())
    }
}
