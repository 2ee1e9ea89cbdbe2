//! Which processes run Python, and a reader for each that lasts as long as its program does.

use crate::memory::Memory;
use crate::native::Binaries;
use crate::python::Interpreter;
use hangdog_model::Pid;
use hangdog_runtimes::{Role, symbol_has};
use hangdog_sys::proc;
use std::collections::HashMap;

/// Exported by every interpreter, and only by one that has no GIL.
const OF_ANY_PYTHON: &str = "Py_InitializeEx";
const OF_FREE_THREADED_PYTHON: &str = "_Py_DecRefShared";

#[derive(Default)]
pub struct Interpreters {
    pub by_pid: HashMap<Pid, Interpreter>,
    /// For each, what told its program from the next one with that pid.
    programs: HashMap<Pid, Vec<u8>>,
}

/// The random bytes that the kernel gives each program as it starts.
fn program_of(memory: &Memory) -> Option<Vec<u8>> {
    let table = proc::read_bytes(format!("/proc/{}/auxv", memory.live_tid))?;
    let words = Vec::from_iter(table.as_chunks().0.iter().map(|&word| u64::from_ne_bytes(word)));
    words.as_chunks().0.iter().find(|&&[key, _]| key == libc::AT_RANDOM).map(|&[_, address]| memory.read(address, 16))
}

/// Whether the program itself, or a library that is named as Python's, exports a symbol.
fn exports(memory: &Memory, binaries: &Binaries, symbol: &'static str) -> bool {
    let code = memory.mappings.iter().filter(|mapping| mapping.executable).enumerate();
    let mut candidates =
        code.filter(|(index, mapping)| *index == 0 || symbol_has(&mapping.path, "", Role::Interpreter));
    candidates.any(|(_, mapping)| binaries.at(memory, mapping).is_some_and(|(binary, _)| binary.exports(symbol)))
}

impl Interpreters {
    /// Attaches to those that are new, and gives a blind spot for each that cannot be read in full.
    pub fn renew<'a>(&mut self, memories: impl Iterator<Item = &'a Memory>, binaries: &Binaries) -> Vec<String> {
        let mut before = std::mem::take(self);
        let mut blind_spots = Vec::new();
        for memory in memories.filter(|memory| memory.is_readable() && exports(memory, binaries, OF_ANY_PYTHON)) {
            let (pid, program) = (memory.pid, program_of(memory).unwrap_or_default());
            let known = before.by_pid.remove(&pid).filter(|_| before.programs.get(&pid) == Some(&program));
            if exports(memory, binaries, OF_FREE_THREADED_PYTHON) {
                let rest =
                    "whose frames hangdog cannot read: only its native stacks are shown, and its loops count as work";
                blind_spots.push(format!("pid {pid} is a free-threaded Python, {rest}"));
            } else if let Some(interpreter) = known.or_else(|| Interpreter::attach(memory)) {
                if interpreter.runtime().is_none() {
                    blind_spots
                        .push(format!("pid {pid} is a Python before 3.7 or after 3.15, so its loops count as work"));
                }
                self.by_pid.insert(pid, interpreter);
                self.programs.insert(pid, program);
            } else {
                blind_spots.push(unread(pid));
            }
        }
        blind_spots
    }
}

pub fn unread(pid: Pid) -> String {
    format!(
        "the Python frames of pid {pid} could not be read: it may be starting or ending, or be of an unknown version"
    )
}
