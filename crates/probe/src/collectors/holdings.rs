//! Which devices a job's processes have open. Finding that out asks nothing of any driver.

use super::Roots;
use hangdog_model::Pid;
use serde::{Deserialize, Serialize};
use std::collections::{BTreeMap, BTreeSet};
use std::fs;

/// tt-metal keeps this file open for as long as its watcher runs.
pub(super) const WATCHER_LOG: &str = "/watcher/watcher.log";

/// An open file that leads to a source of evidence.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub(super) enum Node {
    /// With its minor number.
    Nvidia(u32),
    /// The one node through which ROCm drives every GPU.
    Kfd,
    /// Any maker's GPU, with its minor number.
    Render(u32),
    Tenstorrent(u32),
    Verbs(u32),
    /// With the number of the descriptor.
    WatcherLog(u32),
}

impl Node {
    fn of(target: &str, descriptor: u32) -> Option<Node> {
        let Some(name) = target.strip_prefix("/dev/") else {
            return target.ends_with(WATCHER_LOG).then_some(Node::WatcherLog(descriptor));
        };
        // The node of a device that has fallen off its bus is removed.
        let name = name.trim_end_matches(" (deleted)");
        let numbered = |stem: &str, node: fn(u32) -> Node| name.strip_prefix(stem)?.parse().ok().map(node);
        numbered("nvidia", Node::Nvidia)
            .or_else(|| numbered("dri/renderD", Node::Render))
            .or_else(|| numbered("tenstorrent/", Node::Tenstorrent))
            .or_else(|| numbered("infiniband/uverbs", Node::Verbs))
            .or((name == "kfd").then_some(Node::Kfd))
            .or(name.ends_with(WATCHER_LOG).then_some(Node::WatcherLog(descriptor)))
    }
}

/// A job's processes on this host, and what they have open.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Holdings {
    pub pids: Vec<Pid>,
    open: BTreeSet<(Node, Pid)>,
}

/// The number and the target of each descriptor of a process.
pub(super) fn descriptors(roots: &Roots, pid: Pid) -> Vec<(u32, String)> {
    let path = roots.proc.join(format!("{pid}/fd"));
    // Links are read from the open folder, which spares the kernel a walk down the whole path for each.
    let Ok(folder) = fs::File::open(&path) else { return Vec::new() };
    let mut found = Vec::new();
    for entry in fs::read_dir(path).into_iter().flatten().flatten() {
        let name = entry.file_name();
        if let Some(number) = name.to_str().and_then(|name| name.parse().ok())
            && let Ok(target) = rustix::fs::readlinkat(&folder, &name, Vec::new())
        {
            found.push((number, target.to_string_lossy().into_owned()));
        }
    }
    found
}

impl Holdings {
    pub fn scan(roots: &Roots, pids: &[Pid]) -> Holdings {
        let mut open = BTreeSet::new();
        for &pid in pids {
            for (number, target) in descriptors(roots, pid) {
                open.extend(Node::of(&target, number).map(|node| (node, pid)));
            }
        }
        Holdings { pids: pids.to_vec(), open }
    }

    /// Whether any collector has something to read. A render node alone may only be drawing a window.
    pub fn has_device(&self) -> bool {
        self.open.iter().any(|(node, _)| !matches!(node, Node::Render(_)))
    }

    /// The processes that may be using NCCL, or AMD's port of it.
    pub fn gpu_holders(&self) -> BTreeSet<Pid> {
        self.holders_of(|node| matches!(node, Node::Nvidia(_) | Node::Kfd))
    }

    /// The processes that have a Tenstorrent card open.
    pub fn tenstorrent_holders(&self) -> BTreeSet<Pid> {
        self.holders_of(|node| matches!(node, Node::Tenstorrent(_)))
    }

    pub(super) fn holders_of(&self, is_wanted: impl Fn(Node) -> bool) -> BTreeSet<Pid> {
        self.open.iter().filter(|(node, _)| is_wanted(*node)).map(|&(_, pid)| pid).collect()
    }

    /// Each open node with its holders.
    pub(super) fn nodes(&self) -> BTreeMap<Node, Vec<Pid>> {
        let mut nodes: BTreeMap<Node, Vec<Pid>> = BTreeMap::new();
        for &(node, pid) in &self.open {
            nodes.entry(node).or_default().push(pid);
        }
        nodes
    }
}
