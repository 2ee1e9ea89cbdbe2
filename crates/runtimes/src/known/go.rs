//! Go's runtime and standard library, which are linked into every program.

use super::table::*;

const STANDARD_PACKAGES: &[&str] = &[
    "runtime.*",
    "runtime/*",
    "internal/*",
    "syscall.*",
    "os.*",
    "os/*",
    "sync.*",
    "time.*",
    "context.*",
    "io.*",
    "io/*",
    "bufio.*",
    "bytes.*",
    "fmt.*",
    "log.*",
    "net.*",
    "net/*",
    "crypto/*",
    "encoding/*",
    "database/*",
    "testing.*",
];

pub const GO: Runtime = Runtime {
    name: "Go",
    frames: &[
        (LinkedIn, Symbols(STANDARD_PACKAGES)),
        (LinkedIn, Headers(&["*/pkg/mod/*"])),
        (System, Symbols(&["runtime.futex", "runtime.futex.abi0", "runtime.usleep*"])),
        (Gathers, Symbols(&["sync.WaitGroup.Wait"])),
        (Ticks, Symbols(&["runtime.sysmon"])),
        (Parked, Symbols(&["runtime.stopm", "runtime.stoplockedm", "runtime.templateThread"])),
        (KeepsTimers, Symbols(&["runtime.epollwait*", "*runtime/*syscall*.Syscall6"])),
    ],
    awaited: &[
        ("a timer", Symbols(&["time.Sleep"])),
        ("a receiver on a channel", Symbols(&["runtime.chansend"])),
        ("a sender on a channel", Symbols(&["runtime.chanrecv"])),
        ("any case of a select", Symbols(&["runtime.selectgo", "runtime.block"])),
        ("a lock", Symbols(&["sync.*Mutex*Lock"])),
        ("a wait group", Symbols(&["sync.WaitGroup.Wait"])),
        ("a condition", Symbols(&["sync.Cond.Wait"])),
        ("a pipe or a socket", Symbols(&["internal/poll.runtime_pollWait"])),
    ],
    ..Runtime::NONE
};
