//! Where a thread can go next in the user's compiled code, so that four breakpoints are enough to follow it.

use super::Code;
use crate::follow::tracee::Tracee;
use crate::follow::x86;
use hangdog_model::recipe::{Place, plain_name};

/// More than the C library's description of a thread, in which it keeps the function to start and its argument.
const THREAD_WORDS: usize = 288;

impl Code {
    /// The instructions of a place. Those of a line are its loads, stores and calls that others could see.
    pub fn addresses(&mut self, place: &Place) -> Vec<u64> {
        match place {
            Place::Code(file, offset) => self.address(file, *offset).into_iter().collect(),
            Place::Line(file, line) if !file.ends_with(".py") => {
                if !self.lines.contains_key(place) {
                    self.lines.insert(place.clone(), self.instructions_of(file, *line));
                }
                self.lines[place].clone()
            }
            _ => Vec::new(),
        }
    }

    fn instructions_of(&self, file: &str, line: u32) -> Vec<u64> {
        let memory = &self.space.memory;
        let is_the_file = |path: &str| path.rsplit('/').next().is_some_and(|name| plain_name(name) == file);
        let mut found = Vec::new();
        for (binary, bias) in self.own.iter().filter_map(|mapping| self.binaries.at(memory, mapping)) {
            for stretch in binary.stretches_of_line(is_the_file, line) {
                found.extend(x86::visible_within(
                    memory,
                    stretch.start.wrapping_add(bias)..stretch.end.wrapping_add(bias),
                ));
            }
        }
        found
    }

    /// On each way that a stopped thread can take, the first place whose key `is_wanted`. Nearest first.
    pub fn next_places(&mut self, tracee: &Tracee, is_at_a_place: bool, is_wanted: impl Fn(u64) -> bool) -> Vec<u64> {
        let resumptions = self.resumptions(tracee);
        let first_from = |start, is_past_start| {
            let is_own = |address| self.is_own(address);
            x86::first_on_each_way(&self.space.memory, start, is_past_start, is_own, |at| is_wanted(self.key(at)))
        };
        let mut places = Vec::new();
        for (depth, &start) in resumptions.iter().enumerate() {
            let (found, returns) = first_from(start, is_at_a_place && depth == 0);
            places.extend(found);
            if !returns {
                break;
            }
        }
        // The main thread has the program's entry on its stack before it has begun `main`.
        if self.has_own() && !is_at_a_place && resumptions.len() <= usize::from(tracee.tid == tracee.pid) {
            places.extend(self.beginnings(tracee).into_iter().flat_map(|start| first_from(start, false).0));
        }
        places
    }

    /// The user's functions that a thread may have been started to run.
    fn beginnings(&self, tracee: &Tracee) -> Vec<u64> {
        let memory = &self.space.memory;
        let as_words = |bytes: Vec<u8>| Vec::from_iter(bytes.as_chunks().0.iter().copied().map(u64::from_ne_bytes));
        let words = |address, count: usize| as_words(memory.read(address, 8 * count));
        let mut found = Vec::new();
        if tracee.tid == tracee.pid {
            let vector = as_words(std::fs::read(format!("/proc/{}/auxv", tracee.pid)).unwrap_or_default());
            let entry = vector.as_chunks().0.iter().find(|[key, _]| *key == libc::AT_ENTRY);
            found.extend(entry.into_iter().flat_map(|&[_, entry]| x86::handed_on_at(memory, entry)));
        } else if let Some(registers) = tracee.registers() {
            for &[function, argument] in words(registers.fs_base, THREAD_WORDS).array_windows() {
                if self.is_own(function) {
                    found.push(function);
                }
                // C++ and Rust start a function of their own, on an object whose table of methods leads to the user's.
                if memory.mapping(function).is_some_and(|mapping| mapping.executable) {
                    found.extend(words(argument, 2).into_iter().flat_map(|table| words(table, 4)).rev());
                }
            }
        }
        found.retain(|&address| self.is_own(address));
        found
    }
}
