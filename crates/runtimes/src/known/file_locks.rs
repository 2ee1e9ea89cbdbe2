//! Python libraries that wait for the lock on a file by trying it again and again.

use super::table::*;

const FILELOCK: &str = "*/filelock/_api.py";
const BATON: &str = "*/torch/utils/file_baton.py";
const FASTENERS: &str = "*/fasteners/process_lock.py";

pub const FILE_LOCKS: Runtime = Runtime {
    name: "a library of file locks",
    frames: &[
        (PollsUntil, Python(FILELOCK, &["acquire"])),
        (PollsUntil, Python(BATON, &["wait"])),
        (PollsUntil, Python(FASTENERS, &["acquire"])),
    ],
    clues: &[
        (Clue::LockFile, Python(FILELOCK, &["*"]), "lock_filename"),
        (Clue::LockFile, Python(BATON, &["wait"]), "self.lock_file_path"),
        (Clue::LockFile, Python(FASTENERS, &["acquire"]), "self.path"),
        (Clue::Timeout, Python(FILELOCK, &["acquire"]), "timeout"),
        (Clue::Timeout, Python(FASTENERS, &["acquire"]), "timeout"),
        // It calls filelock with a short timeout, again and again until its own has run out.
        (Clue::Timeout, Python("*/huggingface_hub/utils/_fixes.py", &["WeakFileLock"]), "timeout"),
    ],
    ..Runtime::NONE
};
