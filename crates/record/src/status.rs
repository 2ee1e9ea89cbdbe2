//! The file in which `watch` keeps its job's status.

use crate::{Result, STATUS_NAME, failed};
use hangdog_model::Status;
use std::fs;
use std::io::Read;
use std::path::Path;

const LARGEST_BYTES: u64 = 64 << 20;

/// Replaces a file at one stroke. On a full disk there is room only for writing over the old one.
pub fn replace_file(path: &Path, bytes: &[u8]) -> Result<()> {
    let draft = path.with_added_extension("new");
    let replaced = fs::write(&draft, bytes).and_then(|()| fs::rename(&draft, path));
    replaced.or_else(|_| (fs::remove_file(draft), fs::write(path, bytes)).1).map_err(failed("write", path))
}

pub fn write_status(folder: &Path, status: &Status) -> Result<()> {
    replace_file(&folder.join(STATUS_NAME), &serde_json::to_vec(status).expect("a status is plain data"))
}

/// There is none in the record of any other command.
pub fn read_status(folder: &Path) -> Option<Status> {
    let mut bytes = Vec::new();
    fs::File::open(folder.join(STATUS_NAME)).ok()?.take(LARGEST_BYTES).read_to_end(&mut bytes).ok()?;
    serde_json::from_slice(bytes.strip_prefix("\u{feff}".as_bytes()).unwrap_or(&bytes)).ok()
}
