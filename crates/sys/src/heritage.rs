//! What a job would have inherited had hangdog not stood before it: signals that are ignored or blocked, and descriptors.
#![allow(unsafe_code)]

use rustix::io::{FdFlags, fcntl_getfd, fcntl_setfd};
use serde::{Deserialize, Serialize};
use std::io;
use std::os::fd::{AsRawFd, BorrowedFd, FromRawFd, OwnedFd, RawFd};
use std::os::unix::process::CommandExt;
use std::process::Command;
use std::sync::OnceLock;

/// Bit n-1 stands for signal n.
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub struct SignalHeritage {
    ignored: u64,
    blocked: u64,
}

static AT_START: OnceLock<SignalHeritage> = OnceLock::new();

/// It runs before `main`, since Rust's own start-up makes SIGPIPE ignored.
#[used]
#[unsafe(link_section = ".init_array")]
static NOTE_AT_START: extern "C" fn() = {
    extern "C" fn note() {
        let mut noted = SignalHeritage::default();
        // SAFETY: all zeroes is a valid set and a valid action, and these calls only read the settings.
        unsafe {
            let (mut mask, mut action): (libc::sigset_t, libc::sigaction) = std::mem::zeroed();
            libc::sigprocmask(libc::SIG_BLOCK, std::ptr::null(), &mut mask);
            for signal in 1..=64 {
                let is_ignored =
                    libc::sigaction(signal, std::ptr::null(), &mut action) == 0 && action.sa_sigaction == libc::SIG_IGN;
                noted.ignored |= u64::from(is_ignored) << (signal - 1);
                noted.blocked |= u64::from(libc::sigismember(&mask, signal) == 1) << (signal - 1);
            }
        }
        AT_START.get_or_init(|| noted);
    }
    note
};

/// Sets the calling thread's mask.
pub fn block_only(signals: impl IntoIterator<Item = i32>) {
    // SAFETY: the set is initialised before it is used. These calls may be made between `fork` and `exec`.
    unsafe {
        let mut mask: libc::sigset_t = std::mem::zeroed();
        libc::sigemptyset(&mut mask);
        for signal in signals {
            libc::sigaddset(&mut mask, signal);
        }
        libc::pthread_sigmask(libc::SIG_SETMASK, &mask, std::ptr::null_mut());
    }
}

impl SignalHeritage {
    /// As this program was started.
    pub fn own() -> SignalHeritage {
        AT_START.get().copied().unwrap_or_default()
    }

    /// Gives a command's process these settings, whatever ours have become.
    pub fn pass_to(self, command: &mut Command) -> &mut Command {
        let among = |set: u64| (1..=64).filter(move |signal| set >> (signal - 1) & 1 == 1);
        let restore = move || {
            for signal in among(self.ignored) {
                // SAFETY: `signal` may be called between `fork` and `exec`.
                unsafe { libc::signal(signal, libc::SIG_IGN) };
            }
            block_only(among(self.blocked));
            Ok(())
        };
        // SAFETY: the closure allocates nothing and takes no lock.
        unsafe { command.pre_exec(restore) }
    }
}

/// Lets a command's process inherit a descriptor, under the same number.
pub fn hand_down(command: &mut Command, descriptor: OwnedFd) {
    // SAFETY: the closure makes one system call.
    unsafe { command.pre_exec(move || Ok(fcntl_setfd(&descriptor, FdFlags::empty())?)) };
}

/// Takes over the descriptor that `hand_down` has given this process. It must be called once.
pub fn take_over(number: RawFd) -> io::Result<OwnedFd> {
    // SAFETY: it is open, and nothing else in this process knows of it.
    let descriptor = unsafe { OwnedFd::from_raw_fd(number) };
    fcntl_setfd(&descriptor, FdFlags::CLOEXEC)?;
    Ok(descriptor)
}

/// Gives up our copies of what the job has inherited, all but standard error. A reader then sees the end of a pipe, and a
/// lock is freed, when the job closes it.
pub fn let_go_of_descriptors() {
    let Ok(null) = std::fs::File::options().read(true).write(true).open("/dev/null") else { return };
    for number in crate::proc::numbered_entries("/proc/self/fd").into_iter().filter(|&number| number != 2) {
        // SAFETY: a number that has been closed meanwhile only gives an error. Ours are all closed on `exec`, and are left alone.
        unsafe {
            if fcntl_getfd(BorrowedFd::borrow_raw(number)).is_ok_and(|flags| flags.is_empty()) {
                libc::dup2(null.as_raw_fd(), number);
            }
        }
    }
}
