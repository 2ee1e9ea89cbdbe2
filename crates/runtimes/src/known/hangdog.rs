//! What hangdog itself loads into a job.

use super::table::*;

pub const HANGDOG: Runtime = Runtime {
    name: "hangdog",
    libraries: &["libhangdog-mpi"],
    packages: &[("hangdog", "_channel.py")],
    frames: &[
        (RecordsMpi, Libraries(&["libhangdog-mpi"])),
        (Helper, Python("*/hangdog/_flight.py", &["_serve"])),
        (Shim, Python("*/hangdog/_flight.py", &["new_process_group", "update_default_pg"])),
        // The copy that the keeper makes is gone by the time that a core file is read.
        (LinkedIn, Python("*/.hangdog-*/python/*", &["*"])),
        (Helper, Python("*/hangdog/_pulse.py", &["*"])),
        (Shim, Python("*/hangdog/_journal.py", &["*"])),
        (Shim, Python("*/hangdog/_last.py", &["*"])),
        (Shim, Python("*/python/shim/*", &["*"])),
    ],
    ..Runtime::NONE
};
