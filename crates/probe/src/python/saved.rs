//! Python's stacks in a core file, where py-spy is not there to find the interpreter and to number the lines.

use super::memory::{Heap, Layout, LiveFrame, Runtime};
use super::stacks::PTHREAD_TID_OFFSET;
use crate::memory::Memory;
use crate::native::Binaries;
use hangdog_model::Pid;
use hangdog_runtimes::{Role, symbol_has};
use std::collections::HashMap;

/// How far into `_PyRuntime` its list of interpreters may begin.
const RUNTIME_WORDS: u64 = 256;

pub struct SavedInterpreter {
    pub runtime: Runtime,
    /// For each thread, its `pthread_t` and its frames, innermost first.
    pub threads: HashMap<Pid, (u64, Vec<py_spy::Frame>)>,
}

impl SavedInterpreter {
    /// The version is taken from the name of the interpreter's file, such as `libpython3.12.so`.
    pub fn find(memory: &Memory, binaries: &Binaries) -> Option<SavedInterpreter> {
        let mut files =
            memory.mappings.iter().filter(|it| it.executable && symbol_has(&it.path, "", Role::Interpreter));
        let runtime = files.find_map(|mapping| {
            let minor = mapping.file_name().split_once("python3.")?.1.split('.').next()?.parse().ok()?;
            let (layout, (binary, bias)) = (Layout::of(3, minor)?, binaries.at(memory, mapping)?);
            let start = binary.variable("_PyRuntime")?.wrapping_add(bias);
            let candidates = (0..RUNTIME_WORDS).filter_map(|word| memory.read_u64(start.checked_add(8 * word)?));
            let mut runtimes = candidates.map(|address| Runtime { layout, address });
            runtimes.find(|&runtime| !Heap::new(memory, runtime).thread_ids().is_empty())
        })?;
        let heap = Heap::new(memory, runtime);
        let thread = |id: u64| {
            let frames = heap.frames(id)?.iter().rev().map(|frame| describe(&heap, frame)).collect();
            Some((memory.read_i32(id.checked_add(PTHREAD_TID_OFFSET)?)?, (id, frames)))
        };
        Some(SavedInterpreter { runtime, threads: heap.thread_ids().into_iter().filter_map(thread).collect() })
    }
}

fn describe(heap: &Heap, frame: &LiveFrame) -> py_spy::Frame {
    py_spy::Frame {
        name: frame.code.name.to_string(),
        filename: frame.code.file.to_string(),
        line: line(heap, frame).and_then(|line| line.try_into().ok()).unwrap_or(0),
        module: None,
        short_filename: None,
        locals: None,
        is_entry: false,
        is_shim_entry: false,
    }
}

/// The line that a frame is at, from its code's table. The formats are those of CPython's own notes on that table.
fn line(heap: &Heap, frame: &LiveFrame) -> Option<i64> {
    let (code, minor) = (frame.code.address, heap.layout.minor);
    let table = heap.pointer(code, heap.layout.code.name + if minor < 11 { 8 } else { 16 })?;
    let (table, first) = (heap.bytes(table + 32, heap.word(table, 16)?)?, i64::from(frame.code.first_line));
    if minor >= 11 {
        // The instructions follow the fixed part of the code object, and the frame points into them.
        let start = code.wrapping_add(heap.class_of(code)?.size) as i32;
        return line_in_locations(&table, i64::from(frame.instruction.wrapping_sub(start)) / 2, first);
    }
    let wanted = i64::from(frame.instruction) * if minor == 10 { 2 } else { 1 };
    let (mut line, mut end) = (first, 0);
    for &[bytes, lines] in table.as_chunks().0 {
        // In 3.10 a pair describes the bytes that it spans, and before that the bytes that follow them.
        let is_past = if minor == 10 { end > wanted } else { end + i64::from(bytes) > wanted };
        if is_past {
            break;
        }
        end += i64::from(bytes);
        line += if minor == 10 && lines == 128 { 0 } else { i64::from(lines as i8) };
    }
    Some(line)
}

/// From 3.11 on, each entry begins with a byte whose top bit is set, and which gives its form and its length.
fn line_in_locations(table: &[u8], instruction: i64, mut line: i64) -> Option<i64> {
    let mut end = 0;
    for entry in table.chunk_by(|_, next| next & 0x80 == 0) {
        line += match entry[0] >> 3 & 15 {
            form @ 10..=12 => i64::from(form) - 10,
            13 | 14 => {
                let length = entry[1..].iter().take(5).position(|byte| byte & 0x40 == 0)? + 1;
                let number = entry[1..=length].iter().rfold(0, |number, byte| number << 6 | i64::from(byte & 63));
                if number & 1 == 1 { -(number >> 1) } else { number >> 1 }
            }
            _ => 0,
        };
        end += i64::from(entry[0] & 7) + 1;
        if end > instruction {
            return Some(line);
        }
    }
    None
}
