//! The record: a folder with an append-only JSON Lines log, and bounded evidence files.
//!
//! This crate is internal to hangdog and has no stable interface. A kill at any instant loses at most the trial in
//! flight, and leaves a record that opens.

mod evidence;
mod prune;
mod read;
mod spare;
mod status;
mod write;

pub use evidence::Evidence;
pub use prune::Stored;
pub use read::{find, first_start, is_being_written, last_start, list, read};
pub use status::{read_status, replace_file, write_status};
pub use write::{Record, write_page};

use std::io;
use std::path::{Path, PathBuf};

pub const LOG_NAME: &str = "events.jsonl";
pub const PAGE_NAME: &str = "report.html";
pub const METRICS_NAME: &str = "metrics.prom";
const STATUS_NAME: &str = "status.json";
const DRAFT_PAGE_NAME: &str = "report.html.new";
const DRAFT_LOG_NAME: &str = "events.jsonl.new";
const LATEST: &str = "latest";
/// A trial of 100,000 tests takes about a tenth of this.
const LONGEST_LINE_BYTES: u64 = 256 << 20;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("cannot {action} {}: {source}", path.display())]
    Io { action: &'static str, path: PathBuf, source: io::Error },
    #[error("there is no record in {}", .0.display())]
    Missing(PathBuf),
    #[error("{} has format {format}, which is newer than this hangdog reads", path.display())]
    Newer { path: PathBuf, format: u32 },
    #[error("line {line} of {}, which hangdog {version} wrote, has what this one does not know: {source}", path.display())]
    OtherVersion { path: PathBuf, line: usize, version: String, source: serde_json::Error },
    #[error("{} has no `start` line, so it is no record of hangdog's", .0.display())]
    NoStart(PathBuf),
    #[error("line {line} of {} is longer than {} MiB", path.display(), LONGEST_LINE_BYTES >> 20)]
    TooLong { path: PathBuf, line: usize },
    #[error("line {line} of {} is damaged: {source}", path.display())]
    Damaged { path: PathBuf, line: usize, source: serde_json::Error },
    #[error("another hangdog is still writing to {}", .0.display())]
    InUse(PathBuf),
}

pub type Result<T> = std::result::Result<T, Error>;

fn failed(action: &'static str, path: &Path) -> impl FnOnce(io::Error) -> Error {
    move |source| Error::Io { action, path: path.to_owned(), source }
}

impl From<Error> for hangdog_sys::error::Error {
    fn from(error: Error) -> Self {
        use Error::*;
        use std::io::ErrorKind::{FileTooLarge, QuotaExceeded, StorageFull};
        let (plain, hint) = match &error {
            Io { source, .. } if source.kind() == FileTooLarge => (
                Self::internal(error.to_string()),
                "raise `ulimit -f`; `--resume` then continues from what was recorded",
            ),
            Io { source, .. } if [StorageFull, QuotaExceeded].contains(&source.kind()) => {
                (Self::internal(error.to_string()), "free some space; `--resume` then continues from what was recorded")
            }
            Io { .. } => (Self::usage(error.to_string()), "choose a folder that you can read and write with --dir"),
            Missing(_) | NoStart(_) => {
                (Self::usage(error.to_string()), "give the path of a record, or the --dir that it was made with")
            }
            Newer { .. } => (Self::usage(error.to_string()), "upgrade hangdog"),
            OtherVersion { .. } => (Self::usage(error.to_string()), "read it with that version, or a later one"),
            Damaged { .. } | TooLong { .. } => {
                (Self::usage(error.to_string()), "delete that line; the others can still be read")
            }
            InUse(_) => (Self::usage(error.to_string()), "wait for it to end, or start a new record"),
        };
        plain.hint(hint)
    }
}
