//! The HotSpot virtual machine. Java's own frames cannot be read, so its threads are known by their names.

use super::table::*;

pub const JVM: Runtime = Runtime {
    name: "the JVM",
    libraries: &["libjvm", "libjli", "libjava", "libnio", "libnet", "java"],
    frames: &[
        (KeepsTimers, Libraries(&["libjvm", "libnio"])),
        (RetriesLock, Native(&["ObjectMonitor::enter*", "ObjectMonitor::EnterI", "ObjectMonitor::ReenterI"])),
    ],
    awaited: &[
        ("a class that another thread is initialising", Native(&["InstanceKlass::initialize_impl"])),
        ("a monitor that another thread holds", Native(&["ObjectMonitor::enter*"])),
        ("a notification", Native(&["JVM_MonitorWait"])),
        ("a lock, a queue or a future", Native(&["Unsafe_Park"])),
    ],
    unread_frames: Some("Java's own frames are not read; while the job is held, `jcmd PID Thread.print` shows them"),
    // The kernel keeps 15 bytes of each name.
    ticking_threads: &[
        "VM Thread",
        "VM Periodic Tas",
        "Service Thread",
        "Monitor Deflati",
        "Sweeper thread",
        "C1 CompilerThre",
        "C2 CompilerThre",
        "Common-Cleaner",
        "Reference Handl",
        "Finalizer",
        "Signal Dispatch",
        "Notification Th",
        "StringDedup*",
        "GC Thread#*",
        "G1 *",
        "ZDirector",
        "ZStat",
        "ZUncommitter*",
        "Shenandoah *",
    ],
    ..Runtime::NONE
};
