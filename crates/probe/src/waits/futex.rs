//! Who a futex wait is for, from the layout of glibc's locks.

use super::{Syscall, Waiter, wait};
use crate::memory::Memory;
use crate::python::PTHREAD_TID_OFFSET;
use hangdog_model::{Pid, Wait, WaitKind, library_call};
use hangdog_runtimes::{Role, Roled, any_has};

/// The lock that a thread waits for is named within this many frames of the system call.
const INNERMOST_FRAMES: usize = 4;
const TID_MASK: i32 = 0x3fff_ffff;
/// In a container, thread ids are as small as the counts that other waits sleep on.
const SMALLEST_UNMISTAKABLE_ID: i32 = 300;
const MUTEX_OWNER_OFFSET: u64 = 8;
/// From the word that readers sleep on, and from the one that writers do.
const RWLOCK_WRITER_OFFSETS: [u64; 2] = [16, 12];

pub fn decode(waiter: &Waiter, call: &Syscall) -> Wait {
    let [address, op, value, timeout, ..] = call.arguments;
    let (op, value) = (op as i32, value as i32);
    let command = op & !(libc::FUTEX_PRIVATE_FLAG | libc::FUTEX_CLOCK_REALTIME);
    let timeout = match command {
        libc::FUTEX_WAIT => waiter.relative(timeout, 1e9),
        _ => waiter.absolute(timeout, op & libc::FUTEX_CLOCK_REALTIME != 0 || command == libc::FUTEX_LOCK_PI),
    };
    let memory = waiter.memory;
    let shared = memory.mapping(address).is_some_and(|mapping| mapping.shared);
    let is_in = |role| waiter.stack.iter().take(INNERMOST_FRAMES).any(|frame| frame.has(role));
    let process_of = |tid: &Pid| waiter.process_of.get(&memory.outer_id(*tid)?);
    let is_candidate = |tid: &Pid| process_of(tid).is_some_and(|&pid| shared || pid == memory.pid);
    let word = |offset| memory.read_i32(address.wrapping_add(offset)).map(|word| word & TID_MASK);

    if any_has(library_call(waiter.stack), Role::RetriesLock) && !is_in(Role::LocksMutex) {
        return wait(WaitKind::Lock, None);
    }
    let (on, owner) = if is_in(Role::LocksMutex) || command == libc::FUTEX_LOCK_PI {
        // Robust and priority-inheriting mutexes keep the owner in the futex word itself.
        (WaitKind::Lock, word(0).filter(|&word| word > 2).or_else(|| word(MUTEX_OWNER_OFFSET)))
    } else if is_in(Role::LocksReadWrite) {
        (WaitKind::Lock, RWLOCK_WRITER_OFFSETS.into_iter().filter_map(word).find(is_candidate))
    } else if !shared && is_candidate(&value) && (value >= SMALLEST_UNMISTAKABLE_ID || is_own_id(memory, address)) {
        (WaitKind::Join, Some(value))
    } else if is_in(Role::JoinsThread) {
        (WaitKind::Join, thread_around(memory, address))
    } else if value == 2 && command == libc::FUTEX_WAIT && !is_in(Role::Barrier) && !is_in(Role::Condition) {
        let owner = word(MUTEX_OWNER_OFFSET).filter(is_candidate);
        (if owner.is_some() || !shared { WaitKind::Lock } else { WaitKind::SharedCondition }, owner)
    } else if is_in(Role::LocksAnonymously) {
        (WaitKind::Lock, None)
    } else {
        (if shared { WaitKind::SharedCondition } else { WaitKind::Condition }, None)
    };
    let lost_owner = owner.filter(|tid| *tid > 0 && !is_candidate(tid));
    Wait {
        peers: owner.filter(is_candidate).and_then(|tid| memory.outer_id(tid)).into_iter().collect(),
        detail: lost_owner.map(|tid| match process_of(&tid).is_some() {
            true => format!("it was held by thread {tid} when this process was forked"),
            false => format!("its holder, thread {tid}, is gone"),
        }),
        ..wait(on, timeout)
    }
}

/// Whether an address is that of the id in a `struct pthread`, which on x86-64 begins with a pointer to itself.
fn is_own_id(memory: &Memory, address: u64) -> bool {
    let start = address.wrapping_sub(PTHREAD_TID_OFFSET);
    memory.read_u64(start) == Some(start)
}

/// The thread in whose `struct pthread` an address lies. Recent versions of glibc have a joiner wait on a word of state
/// there, and not on the thread's id. On x86-64 the structure begins with a pointer to itself.
fn thread_around(memory: &Memory, address: u64) -> Option<Pid> {
    const ALIGNMENT: u64 = 64;
    const LARGEST_BYTES: u64 = 2560;
    let mut starts = (0..LARGEST_BYTES / ALIGNMENT).filter_map(|back| (address / ALIGNMENT).checked_sub(back));
    let start = starts.find(|start| memory.read_u64(start * ALIGNMENT) == Some(start * ALIGNMENT))? * ALIGNMENT;
    memory.read_i32(start + PTHREAD_TID_OFFSET)
}

#[cfg(all(test, target_arch = "x86_64"))]
mod tests {
    use super::*;
    use std::os::unix::thread::JoinHandleExt;
    use std::sync::mpsc;

    #[test]
    fn a_thread_is_found_from_any_word_of_its_structure() {
        let ((tell, told), (release, released)) = (mpsc::channel(), mpsc::channel::<()>());
        let thread = std::thread::spawn(move || {
            tell.send(std::fs::read_link("/proc/thread-self").unwrap()).unwrap();
            released.recv()
        });
        let tid = told.recv().unwrap().file_name().unwrap().to_str().unwrap().parse().ok();
        let memory = Memory::open(std::process::id() as Pid);
        assert_eq!(thread_around(&memory, thread.as_pthread_t() + 0x628), tid);
        drop(release);
    }
}
