//! The C library, and its threads and locks.

use super::table::*;

pub const LIBC: Runtime = Runtime {
    name: "the C library",
    libraries: &["libc", "libm", "libpthread", "ld", "ld-linux*", "ld-musl*", "libffi"],
    frames: &[
        (System, Libraries(&["libc", "libpthread", "ld-musl*", "[vdso]"])),
        (StartsProgram, Symbols(&["__libc_start*"])),
        (LinkedIn, Symbols(&["_start*", "__*"])),
        (LinkedIn, Headers(&["*/usr/include/*", "*/usr/lib/*"])),
        (LocksMutex, Symbols(&["*pthread_mutex_*"])),
        (LocksReadWrite, Symbols(&["*pthread_rwlock_*"])),
        (Condition, Symbols(&["*pthread_cond*"])),
        (JoinsThread, Symbols(&["*pthread_join*", "*pthread_clockjoin*", "*pthread_timedjoin*"])),
        (Barrier, Symbols(&["*pthread_barrier_wait*"])),
        (Gathers, Symbols(&["pthread_barrier_wait*"])),
        (Prints, Symbols(&["*printf*", "puts", "fputs", "putchar", "putc", "fputc", "fwrite", "fflush", "perror"])),
        (
            Prints,
            Symbols(&["syslog", "strftime", "localtime", "localtime_r", "gmtime", "gmtime_r", "ctime", "ctime_r"]),
        ),
        (ReadsClock, Symbols(&["time", "gettimeofday", "clock_gettime", "clock"])),
        (Aborts, Symbols(&["abort", "__GI_abort"])),
        (ReadsClock, Libraries(&["[vdso]"])),
        (Pauses, Symbols(&["sleep", "usleep", "nanosleep", "clock_nanosleep", "thrd_sleep", "sched_yield"])),
        (Pauses, Symbols(&["pthread_cond_timedwait", "pthread_cond_clockwait"])),
    ],
    awaited: &[("a barrier", Symbols(&["*pthread_barrier_wait*"]))],
    ..Runtime::NONE
};
