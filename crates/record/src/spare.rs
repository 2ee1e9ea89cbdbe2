//! Copies of a record's files, from which it is made whole again after a job or a hook has removed it.
//!
//! `git clean -x` is a common way to reset a job, and takes the record's folder with it.

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::io;
use std::ops::Range;
use std::os::unix::fs::{FileExt, MetadataExt, PermissionsExt};
use std::path::{Path, PathBuf};

/// Further files are not copied. The temporary folder may be in memory.
const MOST_BYTES: u64 = 128 << 20;

struct Copy {
    bytes: Range<u64>,
    modified: (i64, i64),
    mode: u32,
}

#[derive(Default)]
pub struct Spare {
    /// It has no name, so nothing can remove it.
    store: Option<File>,
    length: u64,
    copies: BTreeMap<PathBuf, Copy>,
}

impl Spare {
    /// Copies the files of a folder that are new or changed and `wanted`, and those of its folders if it `descends`.
    pub fn keep(&mut self, folder: &Path, descends: bool, wanted: &dyn Fn(&Path) -> bool) {
        let mut entries = Vec::from_iter(fs::read_dir(folder).into_iter().flatten().flatten());
        // hangdog's own files come before those that it has collected.
        entries.sort_by_key(|entry| entry.file_type().is_ok_and(|kind| kind.is_dir()));
        for (path, about) in entries.iter().filter_map(|entry| Some((entry.path(), entry.metadata().ok()?))) {
            if about.is_dir() && descends {
                self.keep(&path, true, wanted);
            } else if about.is_file() && wanted(&path) && self.length + about.len() <= MOST_BYTES {
                // A record without its spare is still a record.
                let _ = self.keep_file(path, &about);
            }
        }
    }

    fn keep_file(&mut self, path: PathBuf, about: &fs::Metadata) -> io::Result<()> {
        let modified = (about.mtime(), about.mtime_nsec());
        if self.copies.get(&path).is_some_and(|copy| copy.modified == modified) {
            return Ok(());
        }
        let (bytes, store) = (fs::read(&path)?, self.store.take().map_or_else(tempfile::tempfile, Ok)?);
        self.store.insert(store).write_all_at(&bytes, self.length)?;
        let place = self.length..self.length + bytes.len() as u64;
        self.length = place.end;
        self.copies.insert(path, Copy { bytes: place, modified, mode: about.mode() });
        Ok(())
    }

    /// Writes each file that is missing.
    pub fn restore(&mut self) -> io::Result<()> {
        let Some(store) = &self.store else { return Ok(()) };
        for (path, copy) in self.copies.iter_mut().filter(|(path, _)| !path.exists()) {
            let mut bytes = vec![0; (copy.bytes.end - copy.bytes.start) as usize];
            store.read_exact_at(&mut bytes, copy.bytes.start)?;
            fs::create_dir_all(path.parent().unwrap_or(path))?;
            fs::write(path, bytes)?;
            fs::set_permissions(path, fs::Permissions::from_mode(copy.mode))?;
            copy.modified = fs::metadata(path).map(|about| (about.mtime(), about.mtime_nsec()))?;
        }
        Ok(())
    }
}
