//! A process as its core file shows it.

use crate::memory::{Mapping, Memory, Saved};
use crate::native::{Binaries, Snapshot, Space, mapped};
use crate::python::{self, Heap, SavedInterpreter};
use crate::ranks::Environment;
use crate::sources::Sources;
use crate::trails;
use crate::waits::{Descriptors, Syscall, Waiter};
use hangdog_model::{Pid, Process, PythonFacts, Scope, Thread};
use hangdog_model::{ThreadState, Wait};
use object::elf::{ET_CORE, FileHeader64, NT_FILE, NT_PRPSINFO, NT_PRSTATUS, PF_W, PF_X, PT_LOAD};
use object::read::elf::{FileHeader, ProgramHeader};
use object::{NativeEndian, elf};
use std::collections::HashMap;
use std::path::Path;

const MOST_THREADS: usize = 4096;
const DAMAGED: &str = "it is damaged, or cut off";
const MACHINE: elf::Machine = if cfg!(target_arch = "x86_64") { elf::EM_X86_64 } else { elf::EM_AARCH64 };
/// Among a thread's registers, the places of the program counter, the stack and frame pointers and the link register.
const REGISTERS: [usize; 4] = if cfg!(target_arch = "x86_64") { [16, 19, 4, 0] } else { [32, 31, 29, 30] };

pub struct Core {
    pub process: Process,
    /// The signal that made it, and the thread that got it. A debugger's core has none.
    pub signal: Option<(i32, Pid)>,
    pub scopes: Vec<Scope>,
    /// A file that it had mapped, and that is not on this machine.
    pub missing_file: Option<String>,
}

#[derive(Default)]
struct Contents {
    pid: Pid,
    name: String,
    signal: i32,
    /// The one that got the signal comes first.
    threads: Vec<(Pid, Vec<u64>)>,
    mappings: Vec<Mapping>,
    pieces: Vec<(std::ops::Range<u64>, u64)>,
}

fn words(bytes: &[u8]) -> Vec<u64> {
    bytes.as_chunks().0.iter().map(|&word| u64::from_ne_bytes(word)).collect()
}

fn int(bytes: &[u8], offset: usize) -> Option<i32> {
    Some(i32::from_ne_bytes(*bytes.get(offset..)?.first_chunk()?))
}

/// The note holds a count, a page size, a range and an offset in pages for each file, and then their paths.
fn mapped_files(note: &[u8]) -> Option<Vec<Mapping>> {
    let words = words(note);
    let (&[count, page_bytes], rest) = words.split_first_chunk()?;
    let ranges: &[[u64; 3]] = rest.as_chunks().0.get(..usize::try_from(count).ok()?)?;
    let paths = note[16 + 24 * ranges.len()..].split(|&byte| byte == 0).map(String::from_utf8_lossy);
    let mapping = |(&[start, end, page], path): (&[u64; 3], std::borrow::Cow<str>)| {
        // Only a plain file is ever opened: a device or a pipe might do something, or never answer.
        let inode = Path::new(&*path).is_file().into();
        Mapping {
            offset: page.wrapping_mul(page_bytes),
            writable: false,
            executable: true,
            inode,
            path: path.into(),
            ..Mapping::anonymous(start..end.max(start))
        }
    };
    Some(ranges.iter().zip(paths).map(mapping).collect())
}

fn contents(bytes: &[u8]) -> Result<Contents, &'static str> {
    let header = FileHeader64::<NativeEndian>::parse(bytes).map_err(|_| "it is not of a 64-bit process")?;
    if header.e_type(NativeEndian) != ET_CORE || header.e_machine(NativeEndian) != MACHINE {
        return Err("it is not a core file from this kind of processor");
    }
    let (mut found, mut segments) = (Contents::default(), Vec::new());
    for segment in header.program_headers(NativeEndian, bytes).map_err(|_| DAMAGED)? {
        if segment.p_type(NativeEndian) == PT_LOAD {
            let (start, flags) = (segment.p_vaddr(NativeEndian), segment.p_flags(NativeEndian));
            found
                .pieces
                .push((start..start.saturating_add(segment.p_filesz(NativeEndian)), segment.p_offset(NativeEndian)));
            let range = start..start.saturating_add(segment.p_memsz(NativeEndian));
            segments.push(Mapping {
                writable: flags.contains(PF_W),
                executable: flags.contains(PF_X),
                ..Mapping::anonymous(range)
            });
        }
        for note in segment.notes(NativeEndian, bytes).map_err(|_| DAMAGED)?.into_iter().flatten() {
            let note = note.map_err(|_| DAMAGED)?;
            let body = note.desc();
            // The offsets are those of `elf_prstatus` and `elf_prpsinfo`.
            match note.n_type(NativeEndian) {
                _ if note.name() != b"CORE" => {}
                NT_PRSTATUS if found.threads.len() < MOST_THREADS => {
                    let registers = words(body.get(112..).ok_or(DAMAGED)?);
                    found.signal = found.signal.max(int(body, 12).ok_or(DAMAGED)? & 0xffff);
                    found.threads.push((int(body, 32).ok_or(DAMAGED)?, registers));
                }
                NT_PRPSINFO => {
                    found.pid = int(body, 24).ok_or(DAMAGED)?;
                    found.name =
                        String::from_utf8_lossy(body.get(40..56).ok_or(DAMAGED)?).trim_end_matches('\0').to_owned();
                }
                NT_FILE => found.mappings = mapped_files(body).ok_or(DAMAGED)?,
                _ => {}
            }
        }
    }
    // A debugger leaves out the segments that the mapped files can give.
    found.mappings.sort_by_key(|mapping| mapping.range.start);
    let files = found.mappings.len();
    for segment in segments {
        match found.mappings[..files].binary_search_by_key(&segment.range.start, |file| file.range.start) {
            Ok(at) => {
                (found.mappings[at].writable, found.mappings[at].executable) = (segment.writable, segment.executable)
            }
            Err(_) => found.mappings.push(segment),
        }
    }
    found.mappings.sort_by_key(|mapping| mapping.range.start);
    found.pieces.sort_by_key(|(range, _)| range.start);
    if found.threads.is_empty() { Err(DAMAGED) } else { Ok(found) }
}

/// The system call that a thread was blocked in, which the kernel had left so as to run it again. Only on x86-64.
fn interrupted_call(registers: &[u64]) -> Option<Syscall> {
    let &[.., r10, r9, r8, rax, _, rdx, rsi, rdi, number, pc, _, _, sp] = registers.first_chunk::<20>()?;
    let was_blocked = (-516..=-512).contains(&(rax as i64)) || rax as i64 == -i64::from(libc::EINTR);
    let call = Syscall { number: number as i64, arguments: [rdi, rsi, rdx, r10, r8, r9], sp, pc };
    (cfg!(target_arch = "x86_64") && was_blocked && call.number >= 0).then_some(call)
}

/// A futex can be read from memory alone. A sleep is no wait, since nothing shows that the thread only polls.
fn wait_in(call: Syscall, waiter: &Waiter) -> Option<Wait> {
    match call.number {
        libc::SYS_futex => Some(waiter.decode(Some(call))),
        libc::SYS_nanosleep | libc::SYS_clock_nanosleep | libc::SYS_restart_syscall => None,
        _ => Some(Wait { outside: true, ..Wait::default() }),
    }
}

/// The error completes "it cannot be read, since ...".
pub fn read(path: &Path, binaries: &Binaries, sources: &mut Sources, with_values: bool) -> Result<Core, &'static str> {
    let bytes = mapped::map(path).ok_or("it cannot be opened")?;
    let Contents { pid, name, signal, threads, mappings, pieces } = contents(&bytes)?;
    if pieces.iter().any(|(range, offset)| offset.saturating_add(range.end - range.start) > bytes.len() as u64) {
        return Err("it is cut off, as by `ulimit -c` or a full disk");
    }
    let is_missing =
        |it: &&Mapping| it.executable && it.inode == 0 && it.path.starts_with('/') && !it.path.ends_with("(deleted)");
    let missing_file = mappings.iter().find(is_missing).map(|mapping| mapping.path.clone());
    let mut space = Space::new(Memory::of_the_dead(pid, mappings, Saved { bytes: Box::new(bytes), pieces }));
    let interpreter = SavedInterpreter::find(&space.memory, binaries);
    let environment =
        binaries.environ_address(&space.memory).and_then(|address| Environment::live(&space.memory, address));
    let rank = environment.and_then(|environment| environment.rank_given_by(&Environment::default()));
    let mut process = Process {
        pid,
        name,
        rank: rank.map(|it| it.number),
        world_size: rank.and_then(|it| it.world_size),
        ..Process::default()
    };
    let process_of = HashMap::from_iter(threads.iter().map(|&(tid, _)| (tid, pid)));
    for &(tid, ref registers) in &threads {
        let [pc, sp, frame, link] = REGISTERS.map(|place| registers.get(place).copied().unwrap_or(0));
        let walk = space.walk(binaries, &Snapshot::take(&space.memory, pc, sp, Some((frame, link))));
        let (memory, descriptors, state) = (&space.memory, &Descriptors::default(), ThreadState::Sleeping);
        let waiter = Waiter {
            memory,
            tid,
            state,
            idle_seconds: 0.0,
            stack: &walk.frames,
            descriptors,
            process_of: &process_of,
            children: &[],
        };
        let wait = interrupted_call(registers).and_then(|call| wait_in(call, &waiter));
        let in_python = interpreter.as_ref().and_then(|it| it.threads.get(&tid));
        let mut stack = match in_python {
            Some((_, frames)) => python::interleave(&walk.frames, frames, |file| sources.is_users(&space.memory, file)),
            None => walk.frames,
        };
        sources.quote_lines(&space.memory, &mut stack);
        let (name, python) = (process.name.clone(), in_python.map(|_| PythonFacts::default()));
        process.threads.push(Thread {
            tid,
            name,
            wait,
            stack: stack.into(),
            stack_is_cut: walk.is_cut,
            python,
            ..Thread::default()
        });
    }
    process.threads.sort_by_key(|thread| thread.tid != pid);
    let heap = interpreter.as_ref().filter(|_| with_values).map(|it| Heap::new(&space.memory, it.runtime));
    let main = interpreter.as_ref().and_then(|it| Some(it.threads.get(&pid)?.0));
    let scopes = trails::scopes(&process.threads[0].stack, heap.as_ref().zip(main));
    Ok(Core { process, signal: (signal > 0).then_some((signal, threads[0].0)), scopes, missing_file })
}
