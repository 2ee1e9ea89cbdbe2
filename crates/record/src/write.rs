//! Appends to a record.

use crate::spare::Spare;
use crate::{DRAFT_LOG_NAME, DRAFT_PAGE_NAME, Error, LATEST, LOG_NAME, LONGEST_LINE_BYTES, PAGE_NAME, Result, failed};
use hangdog_model::Event;
use rustix::fs::FlockOperation;
use std::fs::{self, File};
use std::io::{self, Seek, Write};
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

const GIT_IGNORE: &str = ".gitignore";
/// Writing a removed record anew may take one part in this many of the time.
const RESTORING_SHARE: u32 = 20;
/// A hung accelerator often ends in a reboot.
const BETWEEN_SYNCS: Duration = Duration::from_secs(5);
/// A reader takes the lock for an instant, to see whether anyone holds it.
const READERS_GLANCE: Duration = Duration::from_millis(300);

/// Where links cannot be made, readers take the newest name instead.
pub(crate) fn make_latest(folder: &Path) {
    let (Some(name), link) = (folder.file_name(), folder.join(LATEST)) else { return };
    let latest = folder.with_file_name(LATEST);
    // A kill may have left one.
    let _ = link.is_symlink().then(|| fs::remove_file(&link));
    if (latest.is_symlink() || !latest.exists()) && std::os::unix::fs::symlink(name, &link).is_ok() {
        let _ = fs::rename(link, latest);
    }
}

/// Replaces the record's page at one stroke, and gives its path.
pub fn write_page(folder: &Path, page: &str) -> Result<PathBuf> {
    let (draft, path) = (folder.join(DRAFT_PAGE_NAME), folder.join(PAGE_NAME));
    let written = fs::write(&draft, page).and_then(|()| fs::rename(&draft, &path));
    written.inspect_err(|_| drop(fs::remove_file(draft))).map_err(failed("write", &path))?;
    Ok(path)
}

pub struct Record {
    folder: PathBuf,
    log: File,
    length: u64,
    last_sync: Instant,
    spare: Spare,
    /// A record that is removed after every trial is not written anew after every one.
    next_restoring: Instant,
    hides_from_git: bool,
}

impl Record {
    /// Makes a record in `dir` under `name`, or the first free variation of it, and makes it the latest.
    pub fn create(dir: &Path, name: &str, first: &Event) -> Result<Record> {
        if !dir.is_dir() {
            fs::create_dir_all(dir).map_err(failed("create", dir))?;
            // Records are no part of the project that they are made in.
            let _ = fs::write(dir.join(GIT_IGNORE), "*\n");
        }
        let dir = dir.canonicalize().map_err(failed("open", dir))?;
        let mut folder = dir.join(name);
        for copy in 2.. {
            match fs::create_dir(&folder) {
                Err(error) if error.kind() == io::ErrorKind::AlreadyExists => {
                    folder = dir.join(format!("{name}-{copy:03}"))
                }
                Err(error) => return Err(failed("write in", &dir)(error)),
                Ok(()) => break,
            }
        }
        // The log has its first line and its lock before it has its name, so no reader meets it without them.
        let begin = || {
            let mut record = Record::open(&folder, DRAFT_LOG_NAME)?;
            record.write_line(first)?;
            let named = fs::rename(folder.join(DRAFT_LOG_NAME), folder.join(LOG_NAME));
            named.map(|()| record).map_err(failed("write in", &folder))
        };
        begin().inspect(|_| make_latest(&folder)).inspect_err(|_| drop(fs::remove_dir_all(&folder)))
    }

    /// Opens a record to add to it, giving `on_event` what it holds. A torn last line is cut off.
    pub fn resume(folder: &Path, on_event: impl FnMut(Event)) -> Result<Record> {
        let mut record = Record::open(folder, LOG_NAME)?;
        record.length = crate::read(folder, on_event)?;
        record.end_with_whole_line().map_err(failed("write to", folder))?;
        make_latest(folder);
        record.spare.keep(&folder.join("trials"), true, &|_| true);
        Ok(record)
    }

    fn end_with_whole_line(&mut self) -> io::Result<()> {
        let mut last = [b'\n'];
        self.log.set_len(self.length)?;
        self.log.read_at(&mut last, self.length.saturating_sub(1))?;
        if last != [b'\n'] {
            self.length += self.log.write(b"\n")? as u64;
        }
        Ok(())
    }

    pub(crate) fn open(folder: &Path, log_name: &str) -> Result<Record> {
        let path = folder.join(log_name);
        let log =
            File::options().read(true).append(true).create(true).open(&path).map_err(failed("write to", &path))?;
        // Some network file systems have no locks. Only a lock that is held is a reason to stop.
        let began = Instant::now();
        while rustix::fs::flock(&log, FlockOperation::NonBlockingLockExclusive) == Err(rustix::io::Errno::WOULDBLOCK) {
            if began.elapsed() > READERS_GLANCE {
                return Err(Error::InUse(folder.to_owned()));
            }
            std::thread::sleep(Duration::from_millis(5));
        }
        let (now, hides_from_git) = (Instant::now(), folder.with_file_name(GIT_IGNORE).exists());
        let (folder, spare) = (folder.to_owned(), Spare::default());
        Ok(Record { folder, log, length: 0, last_sync: now, spare, next_restoring: now, hides_from_git })
    }

    pub fn folder(&self) -> &Path {
        &self.folder
    }

    /// Adds an event, and makes the record whole again if something has removed it.
    pub fn append(&mut self, event: &Event) -> Result<()> {
        let evidence = match event {
            Event::Trial(trial) | Event::Interrupted(trial) => trial.evidence.as_ref(),
            _ => None,
        };
        if let Some(evidence) = evidence {
            self.spare.keep(&self.folder.join(evidence), true, &|_| true);
        }
        if evidence.is_some() || matches!(event, Event::Search(_)) {
            self.spare.keep(&self.folder, false, &|file| !file.ends_with(LOG_NAME) && !file.ends_with(PAGE_NAME));
        }
        self.write_line(event)?;
        let is_due = matches!(event, Event::End(_)) || Instant::now() >= self.next_restoring;
        if !is_due || self.folder.join(LOG_NAME).exists() {
            return Ok(());
        }
        // Another slot's job may be removing it again at this moment. Only at the end is there no later chance.
        self.restore().or_else(|error| if matches!(event, Event::End(_)) { Err(error) } else { Ok(()) })
    }

    /// The log is copied from the file that is still open, though it has lost its name.
    fn restore(&mut self) -> Result<()> {
        let (began, folder) = (Instant::now(), &self.folder);
        fs::create_dir_all(folder).map_err(failed("create", folder))?;
        if self.hides_from_git && !folder.with_file_name(GIT_IGNORE).exists() {
            let _ = fs::write(folder.with_file_name(GIT_IGNORE), "*\n");
        }
        let mut log = Record::open(folder, DRAFT_LOG_NAME)?.log;
        let copied = log.set_len(0).and_then(|()| self.log.rewind()).and_then(|()| io::copy(&mut self.log, &mut log));
        copied
            .and_then(|_| fs::rename(folder.join(DRAFT_LOG_NAME), folder.join(LOG_NAME)))
            .map_err(failed("write in", folder))?;
        self.log = log;
        make_latest(folder);
        self.spare.restore().map_err(failed("write in", folder))?;
        self.next_restoring = began + RESTORING_SHARE * began.elapsed();
        Ok(())
    }

    /// Adds a whole line or nothing.
    fn write_line(&mut self, event: &Event) -> Result<()> {
        let mut write = || {
            let mut line = serde_json::to_vec(event)?;
            line.push(b'\n');
            if line.len() as u64 > LONGEST_LINE_BYTES {
                return Err(io::Error::other(format!("a line would be longer than {} MiB", LONGEST_LINE_BYTES >> 20)));
            }
            self.log.write_all(&line).inspect_err(|_| drop(self.log.set_len(self.length)))?;
            self.length += line.len() as u64;
            if self.last_sync.elapsed() > BETWEEN_SYNCS {
                self.last_sync = Instant::now();
                self.log.sync_data()?;
            }
            Ok(())
        };
        write().map_err(|source| failed("write to", &self.folder.join(LOG_NAME))(source))
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use hangdog_model::{FORMAT, Start, Trial};

    fn start(format: u32) -> Event {
        Event::Start(Box::new(Start { format, ..Start::default() }))
    }

    fn events(folder: &Path) -> Result<Vec<Event>> {
        let mut events = Vec::new();
        crate::read(folder, |event| events.push(event)).map(|_| events)
    }

    #[test]
    fn a_log_cut_at_any_byte_opens_and_resumes() {
        let dir = tempfile::tempdir().unwrap();
        let trial = Event::Trial(Box::new(Trial {
            number: 1,
            seconds: -1.5e-9,
            hosts: vec!["é\u{1}".into()],
            ..Trial::default()
        }));
        let mut record = Record::create(dir.path(), "a", &start(FORMAT)).unwrap();
        let first_line = record.length as usize;
        record.append(&trial).unwrap();
        let (folder, log) = (record.folder.clone(), record.folder.join(LOG_NAME));
        drop(record);
        let whole = fs::read(&log).unwrap();
        for length in first_line - 1..=whole.len() {
            fs::write(&log, &whole[..length]).unwrap();
            let mut expected = events(&folder).unwrap();
            Record::resume(&folder, drop).unwrap().append(&trial).unwrap();
            expected.push(trial.clone());
            assert_eq!(events(&folder).unwrap(), expected, "cut at {length}");
        }
    }

    #[test]
    fn additions_are_tolerated_and_a_newer_format_is_refused() {
        let dir = tempfile::tempdir().unwrap();
        let folder = Record::create(dir.path(), "a", &start(FORMAT + 1)).unwrap().folder;
        assert!(matches!(events(&folder), Err(Error::Newer { .. })));
        let lines = [r#"{"event":"start"}"#, r#"{"event":"new","x":1}"#, "", r#"{"event":"trial","number":7,"y":[]}"#];
        fs::write(folder.join(LOG_NAME), format!("\u{feff}{}", lines.join("\r\n"))).unwrap();
        assert!(matches!(&events(&folder).unwrap()[..], [_, Event::Unknown, Event::Trial(trial)] if trial.number == 7));
    }

    #[test]
    fn a_word_of_another_version_is_not_called_damage() {
        let dir = tempfile::tempdir().unwrap();
        let read_as = |version: &str| {
            let log =
                format!("{{\"event\":\"start\",\"version\":\"{version}\"}}\n") + r#"{"event":"trial","verdict":"new"}"#;
            fs::write(dir.path().join(LOG_NAME), log).unwrap();
            events(dir.path())
        };
        assert!(matches!(read_as("99.0.0"), Err(Error::OtherVersion { line: 2, .. })));
        assert!(matches!(read_as(env!("CARGO_PKG_VERSION")), Err(Error::Damaged { line: 2, .. })));
    }

    #[test]
    fn a_file_with_no_start_or_an_endless_line_is_refused() {
        let dir = tempfile::tempdir().unwrap();
        let log = File::create(dir.path().join(LOG_NAME)).unwrap();
        assert!(matches!(events(dir.path()), Err(Error::NoStart(_))));
        log.set_len(4 * LONGEST_LINE_BYTES).unwrap();
        assert!(matches!(events(dir.path()), Err(Error::TooLong { line: 1, .. })));
    }

    #[test]
    fn two_writers_get_two_records_and_cannot_share_one() {
        let dir = tempfile::tempdir().unwrap();
        let [first, second] = [(); 2].map(|()| Record::create(dir.path(), "a", &start(FORMAT)).unwrap());
        assert_eq!(crate::list(dir.path()).len(), 2);
        assert_eq!(crate::find(dir.path(), None).unwrap(), second.folder);
        assert!(matches!(Record::resume(&first.folder, drop), Err(Error::InUse(_))));
    }
}
