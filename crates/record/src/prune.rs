//! Removes records: only those that have ended, and of each only what hangdog wrote.

use crate::{LATEST, LOG_NAME, METRICS_NAME, PAGE_NAME, Result, STATUS_NAME, failed};
use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::time::SystemTime;

/// At the top of a record. `*` stands for any text.
const OWN_NAMES: &[&str] = &[
    PAGE_NAME,
    LATEST,
    crate::DRAFT_PAGE_NAME,
    "setup-*.log",
    "reset-*.log",
    "build-*.log",
    "activate-*.log",
    "collect.log",
    "collected.json",
    "items*.txt",
    "verify.sh",
    "patch*.diff",
    "reproduce.sh",
    "plugin",
    "inspect",
    "hangdog-trees",
    STATUS_NAME,
    METRICS_NAME,
    // Left by a `watch` that was killed while it replaced one of those two.
    "status.json.new",
    "metrics.prom.new",
];
const OWN_EVIDENCE: &[&str] = &[
    "output.log",
    "stacks.txt",
    "scene.json",
    "acquittal.txt",
    "acquittal.json",
    "timeline.json",
    "triage.txt",
    "on-hang.log",
    "collected",
];

/// A record that hangdog made, under the name that it gave it.
pub struct Stored {
    pub folder: PathBuf,
    /// When its log was last written to.
    pub modified: SystemTime,
    pub bytes: u64,
    /// Files and whole folders, but for the log.
    own: Vec<PathBuf>,
}

fn entries(folder: &Path) -> impl Iterator<Item = PathBuf> + use<> {
    let is_folder = folder.symlink_metadata().is_ok_and(|it| it.is_dir());
    is_folder.then(|| fs::read_dir(folder)).into_iter().flatten().flatten().flatten().map(|entry| entry.path())
}

fn name_of(path: &Path) -> &str {
    path.file_name().and_then(|name| name.to_str()).unwrap_or_default()
}

fn is_among(path: &Path, patterns: &[&str]) -> bool {
    patterns.iter().any(|pattern| match pattern.split_once('*') {
        Some((start, end)) => name_of(path).strip_prefix(start).is_some_and(|rest| rest.ends_with(end)),
        None => name_of(path) == *pattern,
    })
}

fn is_number(text: &str) -> bool {
    !text.is_empty() && text.bytes().all(|byte| byte.is_ascii_digit())
}

/// `20260131-235959-run`, perhaps with a number after it.
fn has_given_name(folder: &Path, command: &str) -> bool {
    match name_of(folder).split('-').collect::<Vec<_>>()[..] {
        [day, time, verb] => is_number(day) && is_number(time) && verb == command,
        [day, time, verb, copy] => is_number(day) && is_number(time) && verb == command && is_number(copy),
        _ => false,
    }
}

fn bytes_under(paths: &[PathBuf]) -> u64 {
    let (mut pending, mut bytes) = (paths.to_vec(), 0);
    while let Some(path) = pending.pop() {
        bytes += path.symlink_metadata().map_or(0, |it| if it.is_dir() { 0 } else { it.len() });
        pending.extend(entries(&path));
    }
    bytes
}

fn trial_folders(folder: &Path) -> impl Iterator<Item = PathBuf> + use<> {
    entries(&folder.join("trials")).filter(|trial| is_number(name_of(trial)))
}

impl Stored {
    /// The record in a folder. A link, a renamed record, or a folder that only looks like a record gives `None`.
    pub fn at(folder: &Path) -> Option<Stored> {
        let (start, facts) = (crate::first_start(folder).ok()?, folder.join(LOG_NAME).metadata().ok()?);
        (has_given_name(folder, &start.command) && !folder.is_symlink()).then_some(())?;

        let modified = facts.modified().ok()?;
        let mut own = Vec::from_iter(entries(folder).filter(|path| is_among(path, OWN_NAMES)));
        for trial in trial_folders(folder) {
            // `--on-hang` may leave files of any name, and has ended by the time that its trial is logged.
            // A file that is moved in later keeps its time of writing, but not that of its last change.
            let is_hooks = |path: &Path| {
                let changed = path.symlink_metadata().map(|it| (it.ctime(), it.ctime_nsec()));
                trial.join("on-hang.log").exists() && changed.is_ok_and(|at| at <= (facts.mtime(), facts.mtime_nsec()))
            };
            own.extend(entries(&trial).filter(|path| is_among(path, OWN_EVIDENCE) || is_hooks(path)));
        }
        Some(Stored { folder: folder.to_owned(), modified, bytes: facts.len() + bytes_under(&own), own })
    }

    /// Says whether the folder has gone too, which it has unless it holds files of someone else's.
    pub fn remove(&self) -> Result<bool> {
        // Holding the lock keeps a `--resume` out. The log goes last, so that a removal cut short can be repeated.
        let lock = crate::Record::open(&self.folder, LOG_NAME)?;
        for path in self.own.iter().chain([&self.folder.join(LOG_NAME)]) {
            let is_folder = path.symlink_metadata().is_ok_and(|it| it.is_dir());
            if is_folder { fs::remove_dir_all(path) } else { fs::remove_file(path) }.map_err(failed("remove", path))?;
        }
        // NFS keeps a stand-in for a removed file while it is open.
        drop(lock);
        trial_folders(&self.folder).chain([self.folder.join("trials")]).for_each(|empty| drop(fs::remove_dir(empty)));
        let is_gone = fs::remove_dir(&self.folder).is_ok();
        self.pass_on_latest();
        Ok(is_gone)
    }

    fn pass_on_latest(&self) {
        let latest = self.folder.with_file_name(LATEST);
        if fs::read_link(&latest).is_ok_and(|target| Some(target.as_os_str()) == self.folder.file_name()) {
            let _ = fs::remove_file(&latest);
            self.folder
                .parent()
                .and_then(|dir| crate::list(dir).into_iter().next())
                .inspect(|newest| crate::write::make_latest(newest));
        }
    }
}
