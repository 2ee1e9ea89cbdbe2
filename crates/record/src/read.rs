//! Finds records, and streams their events.

use crate::{Error, LATEST, LOG_NAME, LONGEST_LINE_BYTES, Result, failed};
use hangdog_model::{Event, FORMAT, Start};
use std::fs::{self, File, TryLockError};
use std::io::{BufRead, BufReader, Read};
use std::path::{Path, PathBuf};

const OWN_VERSION: &str = env!("CARGO_PKG_VERSION");

fn is_record(folder: &Path) -> bool {
    folder.join(LOG_NAME).is_file()
}

/// The records in `dir`, newest first.
pub fn list(dir: &Path) -> Vec<PathBuf> {
    let entries = fs::read_dir(dir).into_iter().flatten().flatten();
    let mut records: Vec<PathBuf> = entries
        .filter(|entry| entry.file_name() != LATEST)
        .map(|entry| entry.path())
        .filter(|path| is_record(path))
        .collect();
    records.sort_by(|a, b| b.cmp(a));
    records
}

/// The record that `named` is a path to or the name of, or else the latest in `dir`.
pub fn find(dir: &Path, named: Option<&Path>) -> Result<PathBuf> {
    let candidates = match named {
        Some(log) if log.ends_with(LOG_NAME) => vec![log.with_file_name(".")],
        Some(named) => vec![named.to_owned(), dir.join(named), named.join(LATEST)],
        None => [dir.join(LATEST)].into_iter().chain(list(dir)).collect(),
    };
    let found = candidates.into_iter().find(|folder| is_record(folder));
    let folder = found.ok_or_else(|| Error::Missing(named.unwrap_or(dir).to_owned()))?;
    folder.canonicalize().map_err(failed("open", &folder))
}

/// Whether a hangdog holds the record's lock. Nothing where the file system has no locks.
pub fn is_being_written(folder: &Path) -> Option<bool> {
    match File::open(folder.join(LOG_NAME)).ok()?.try_lock_shared() {
        Ok(()) => Some(false),
        Err(TryLockError::WouldBlock) => Some(true),
        Err(TryLockError::Error(_)) => None,
    }
}

/// A newer format may have changed any field but its number.
fn format_of(json: &[u8]) -> Option<u32> {
    let line: serde_json::Value = serde_json::from_slice(json).ok()?;
    line["format"].as_u64().filter(|_| line["event"] == "start")?.try_into().ok()
}

/// Gives each event to `on_event`, and returns the length of the log without any torn last line.
pub fn read(folder: &Path, mut on_event: impl FnMut(Event)) -> Result<u64> {
    read_while(folder, |event| {
        on_event(event);
        true
    })
}

fn read_while(folder: &Path, mut wants_more: impl FnMut(Event) -> bool) -> Result<u64> {
    let path = folder.join(LOG_NAME);
    let mut log = BufReader::new(File::open(&path).map_err(failed("open", &path))?);
    let (mut text, mut whole_bytes, mut goes_on) = (Vec::new(), 0, true);
    // Of the latest start.
    let mut version = None;
    for line in 1.. {
        text.clear();
        let mut bounded = log.by_ref().take(LONGEST_LINE_BYTES + 1);
        if !goes_on || bounded.read_until(b'\n', &mut text).map_err(failed("read", &path))? == 0 {
            break;
        } else if text.len() as u64 > LONGEST_LINE_BYTES {
            return Err(Error::TooLong { path, line });
        }
        let json = text.strip_prefix("\u{feff}".as_bytes()).unwrap_or(&text).trim_ascii();
        let mut is_last = || !text.ends_with(b"\n") || log.fill_buf().is_ok_and(<[u8]>::is_empty);
        match serde_json::from_slice(json) {
            Ok(Event::Start(start)) if start.format > FORMAT => {
                return Err(Error::Newer { path, format: start.format });
            }
            Ok(event) => {
                if let Event::Start(start) = &event {
                    version = Some(start.version.clone());
                }
                goes_on = wants_more(event);
            }
            Err(_) if json.is_empty() => {}
            Err(_) if let Some(format) = format_of(json).filter(|&format| format > FORMAT) => {
                return Err(Error::Newer { path, format });
            }
            // A machine that went down may have left zeroes in place of the last bytes.
            Err(error) if (error.is_eof() || text.contains(&0)) && is_last() => break,
            // Such as a type or a kind of mismatch that was added later. That line must not be called damaged.
            Err(source)
                if source.is_data()
                    && let Some(version) = version.take_if(|it| it != OWN_VERSION) =>
            {
                return Err(Error::OtherVersion { path, line, version, source });
            }
            Err(source) => return Err(Error::Damaged { path, line, source }),
        }
        whole_bytes += text.len() as u64;
    }
    version.map(|_| whole_bytes).ok_or(Error::NoStart(path))
}

/// How a record was started, without reading the rest of it.
pub fn first_start(folder: &Path) -> Result<Start> {
    start_of(folder, false)
}

/// How a record was last started or resumed.
pub fn last_start(folder: &Path) -> Result<Start> {
    start_of(folder, true)
}

fn start_of(folder: &Path, wants_last: bool) -> Result<Start> {
    let mut found = None;
    read_while(folder, |event| {
        if let Event::Start(start) = event {
            found = Some(*start);
        }
        wants_last || found.is_none()
    })?;
    Ok(found.unwrap_or_default())
}
