//! C++'s standard library, much of which is compiled into its callers.

use super::table::*;

pub const CPP: Runtime = Runtime {
    name: "C++",
    libraries: &["libstdc++", "libc++", "libc++abi", "libgcc_s"],
    frames: &[
        (System, Libraries(&["libstdc++", "libc++"])),
        (LinkedIn, Symbols(&["std::*"])),
        (Gathers, Headers(&["*/barrier", "*/latch", "*/future"])),
        (Gathers, Symbols(&["std::__atomic_futex*"])),
        (AtomicWait, Headers(&["*/atomic_wait.h"])),
        (Prints, Symbols(&["std::endl", "std::flush", "std::__ostream_insert", "std::operator<<*"])),
        (Prints, Symbols(&["std::ostream::*", "std::basic_ostream::*"])),
        (Pauses, Symbols(&["*_M_futex_wait_until*"])),
        (InlineTimedWait, Headers(&["*/condition_variable", "*/atomic_futex.h", "*/future"])),
        (InlineTimedWait, Headers(&["*/this_thread_sleep.h", "*/std_mutex.h"])),
    ],
    ..Runtime::NONE
};
