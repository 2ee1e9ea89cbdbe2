//! Who a futex wait is for, from the layout of glibc's locks.

use super::{Syscall, Waiter, wait};
use hangdog_model::{Pid, Wait, WaitKind};

const TID_MASK: i32 = 0x3fff_ffff;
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
    let is_in = |name: &str| waiter.stack.iter().take(4).any(|frame| frame.function.contains(name));
    let is_candidate = |tid: &Pid| waiter.process_of.get(tid).is_some_and(|&pid| shared || pid == memory.pid);
    let word = |offset| memory.read_i32(address.wrapping_add(offset)).map(|word| word & TID_MASK);

    let (on, owner) = if is_in("pthread_mutex_") || command == libc::FUTEX_LOCK_PI {
        // Robust and priority-inheriting mutexes keep the owner in the futex word itself.
        (WaitKind::Lock, word(0).filter(|&word| word > 2).or_else(|| word(MUTEX_OWNER_OFFSET)))
    } else if is_in("pthread_rwlock_") {
        (WaitKind::Lock, RWLOCK_WRITER_OFFSETS.into_iter().filter_map(word).find(is_candidate))
    } else if value > 2 && !shared && is_candidate(&value) {
        (WaitKind::Join, Some(value))
    } else if value == 2 && command == libc::FUTEX_WAIT && !is_in("pthread_barrier") && !is_in("pthread_cond") {
        let owner = word(MUTEX_OWNER_OFFSET).filter(is_candidate);
        (if owner.is_some() || !shared { WaitKind::Lock } else { WaitKind::SharedCondition }, owner)
    } else if is_in("Mutex") || is_in("RwLock") {
        (WaitKind::Lock, None)
    } else {
        (if shared { WaitKind::SharedCondition } else { WaitKind::Condition }, None)
    };
    let lost_owner = owner.filter(|tid| *tid > 0 && !is_candidate(tid));
    Wait {
        peers: owner.filter(is_candidate).into_iter().collect(),
        detail: lost_owner.map(|tid| match waiter.process_of.contains_key(&tid) {
            true => format!("it was held by thread {tid} when this process was forked"),
            false => format!("its holder, thread {tid}, is gone"),
        }),
        ..wait(on, timeout)
    }
}
