//! Maps the job's binaries, which the job may write over at any moment.
#![allow(unsafe_code)]

use std::fs::File;
use std::sync::Once;

/// A page past the end of a file that has been cut short faults when it is read. It is given zeroes instead.
extern "C" fn on_missing_page(signal: libc::c_int, about: *mut libc::siginfo_t, _: *mut libc::c_void) {
    let size = rustix::param::page_size();
    let flags = libc::MAP_FIXED | libc::MAP_PRIVATE | libc::MAP_ANONYMOUS;
    // SAFETY: the kernel passes a valid `about`. Only a page with no file behind it is replaced.
    unsafe {
        let page = (*about).si_addr().map_addr(|address| address / size * size);
        let is_missing = (*about).si_code == libc::BUS_ADRERR;
        if !is_missing || libc::mmap(page, size, libc::PROT_READ, flags, -1, 0) == libc::MAP_FAILED {
            libc::signal(signal, libc::SIG_DFL);
            libc::raise(signal);
        }
    }
}

pub fn map(path: impl AsRef<std::path::Path>) -> Option<memmap2::Mmap> {
    static CATCHES: Once = Once::new();
    CATCHES.call_once(|| {
        // The handler must not be the first to ask.
        rustix::param::page_size();
        // SAFETY: all zeroes is a valid `sigaction`, and the handler makes only system calls.
        unsafe {
            let mut action: libc::sigaction = std::mem::zeroed();
            (action.sa_sigaction, action.sa_flags) = (on_missing_page as *const () as usize, libc::SA_SIGINFO);
            libc::sigaction(libc::SIGBUS, &action, std::ptr::null_mut());
        }
    });
    // SAFETY: it is only read, by parsers that check every bound. A file is checked for changes before each look, so
    // one that is written over during a look spoils the names in that look at worst.
    unsafe { memmap2::Mmap::map(&File::open(path).ok()?).ok() }
}
