//! A host's scene as it travels. Most of a large job's threads have the same stacks, and its ranks the same groups.

use hangdog_model::{Frame, Scene};
use serde::{Deserialize, Serialize};
use std::collections::{HashMap, HashSet};
use std::sync::Arc;

/// A scene with each distinct stack and process group written once.
#[derive(Debug, Default, Serialize, Deserialize)]
pub struct Packed {
    scene: Scene,
    stacks: Vec<Vec<Frame>>,
    stack_of_each_thread: Vec<usize>,
    /// As runs of ranks, first and last.
    groups: Vec<Vec<(u32, u32)>>,
    group_of_each_collective: Vec<usize>,
}

fn index_in<T: Eq + std::hash::Hash + Clone>(list: &mut Vec<T>, indices: &mut HashMap<T, usize>, item: T) -> usize {
    *indices.entry(item).or_insert_with_key(|item| {
        list.push(item.clone());
        list.len() - 1
    })
}

impl Packed {
    pub fn new(mut scene: Scene) -> Packed {
        let (mut packed, mut stacks, mut groups) = (Packed::default(), HashMap::new(), HashMap::new());
        for process in &mut scene.processes {
            for thread in &mut process.threads {
                let index = index_in(&mut packed.stacks, &mut stacks, std::mem::take(&mut thread.stack).to_vec());
                packed.stack_of_each_thread.push(index);
            }
            for collective in &mut process.collectives {
                let members = std::mem::take(&mut collective.members);
                let runs = members
                    .chunk_by(|a, b| a.checked_add(1) == Some(*b))
                    .map(|run| (run[0], run[run.len() - 1]))
                    .collect();
                packed.group_of_each_collective.push(index_in(&mut packed.groups, &mut groups, runs));
            }
        }
        Packed { scene, ..packed }
    }
}

/// Lets the scenes of all hosts share what they have in common.
#[derive(Default)]
pub struct Unpacker {
    stacks: HashSet<Arc<[Frame]>>,
    groups: HashMap<Vec<(u32, u32)>, Arc<[u32]>>,
}

impl Unpacker {
    pub fn unpack(&mut self, mut packed: Packed) -> Scene {
        const MOST_RANKS: usize = 1 << 22;
        let known = |stack: Vec<Frame>| {
            let shared = self.stacks.get(&stack[..]).cloned().unwrap_or_else(|| stack.into());
            self.stacks.insert(shared.clone());
            shared
        };
        let stacks: Vec<Arc<[Frame]>> = packed.stacks.into_iter().map(known).collect();
        let ranks = |runs: &Vec<(u32, u32)>| runs.iter().flat_map(|&(low, high)| low..=high).take(MOST_RANKS).collect();
        let shared = |runs| self.groups.entry(runs).or_insert_with_key(ranks).clone();
        let groups: Vec<Arc<[u32]>> = packed.groups.into_iter().map(shared).collect();
        let threads = packed.scene.processes.iter_mut().flat_map(|process| &mut process.threads);
        for (thread, &index) in threads.zip(&packed.stack_of_each_thread) {
            thread.stack = stacks.get(index).cloned().unwrap_or_default();
        }
        let collectives = packed.scene.processes.iter_mut().flat_map(|process| &mut process.collectives);
        for (collective, &index) in collectives.zip(&packed.group_of_each_collective) {
            collective.members = groups.get(index).cloned().unwrap_or_default();
        }
        packed.scene
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use hangdog_model::{Collective, Process, Thread};

    #[test]
    fn a_packed_scene_comes_back_whole() {
        let thread = |name: &str| Thread {
            stack: [Frame { function: name.into(), ..Frame::default() }].into(),
            ..Thread::default()
        };
        let collectives = vec![Collective { members: [0, 1, 2, 5, 7, 8].into(), ..Collective::default() }];
        let process = Process { threads: ["a", "b", "a"].map(thread).into(), collectives, ..Process::default() };
        let scene = Scene { processes: vec![process.clone(), process], ..Scene::default() };
        let sent = serde_json::to_string(&Packed::new(scene.clone())).unwrap();
        assert_eq!(sent.matches("\"function\"").count(), 2);
        assert_eq!(Unpacker::default().unpack(serde_json::from_str(&sent).unwrap()), scene);
    }
}
