//! The parked goroutines of a Go program, which its threads' stacks show nothing of.

use super::SceneReader;
use crate::memory::Memory;
use crate::native::Snapshot;
use hangdog_model::{Process, Tasks, user_frame};
use hangdog_runtimes::{Role, any_has};
use std::collections::HashMap;

const MOST_GOROUTINES: u64 = 100_000;
const MOST_KINDS: usize = 256;
const DEEPEST: usize = 64;
/// In a `runtime.g`: the end of its stack, and its saved registers. The frame pointer moved down in Go 1.25.
const STACK_END: u64 = 8;
const SAVED_SP: u64 = 56;
const SAVED_PC: u64 = 64;
const SAVED_FRAME_POINTERS: [u64; 2] = [96, 104];

/// A goroutine's saved program counter, stack pointer and frame pointer.
fn registers(memory: &Memory, goroutine: u64) -> Option<[u64; 3]> {
    let field = |offset| memory.read_u64(goroutine.checked_add(offset)?);
    let stack = field(SAVED_SP)?..field(STACK_END)?;
    let frame_pointer = SAVED_FRAME_POINTERS.into_iter().filter_map(field).find(|it| stack.contains(it))?;
    Some([field(SAVED_PC)?, stack.start, frame_pointer])
}

/// A digest of the addresses that a goroutine will return to.
fn place(memory: &Memory, [pc, _, frame_pointer]: [u64; 3]) -> u64 {
    let frames = std::iter::successors(Some(frame_pointer), |&frame| memory.read_u64(frame).filter(|&up| up > frame));
    crate::digest((pc, Vec::from_iter(frames.take(DEEPEST).map(|frame| memory.read_u64(frame + 8)))))
}

impl SceneReader {
    /// Gives them to the main thread. Those with none of the user's code are left out.
    pub(super) fn add_goroutines(&mut self, process: &mut Process) -> Option<()> {
        process.threads.iter().find(|thread| any_has(&thread.stack, Role::Parked))?;
        let space = self.spaces.get_mut(&process.pid)?;
        let (binary, bias) = self.binaries.at(&space.memory, space.memory.mappings.iter().find(|it| it.executable)?)?;
        let all = binary.variable("runtime.allgs")?.wrapping_add(bias);
        let count = space.memory.read_u64(all + 8)?.min(MOST_GOROUTINES);
        let table = space.memory.read(space.memory.read_u64(all)?, 8 * count as usize);
        let (mut kinds, mut known) = (Vec::<Tasks>::new(), HashMap::new());
        for &goroutine in table.as_chunks().0 {
            let Some(saved) = registers(&space.memory, u64::from_ne_bytes(goroutine)) else { continue };
            let place = place(&space.memory, saved);
            if kinds.len() < MOST_KINDS && !known.contains_key(&place) {
                let snapshot = Snapshot::take(&space.memory, saved[0], saved[1], Some((saved[2], 0)));
                let mut stack = space.walk(&self.binaries, &snapshot).frames;
                self.sources.quote_lines(&space.memory, &mut stack);
                let is_main = stack.iter().any(|frame| frame.function == "main.main");
                known.insert(place, kinds.len());
                kinds.push(Tasks { name: "a goroutine".to_owned(), stack, is_main, ..Tasks::default() });
            }
            known.get(&place).into_iter().for_each(|&kind| kinds[kind].count += 1);
        }
        // One that runs, or has ended, has only the registers of an earlier moment.
        let is_parked = |kind: &Tasks| kind.stack.first().is_some_and(|frame| frame.function == "runtime.gopark");
        kinds.retain(|kind| is_parked(kind) && user_frame(&kind.stack).is_some());
        process.threads.first_mut()?.tasks = kinds;
        Some(())
    }
}
