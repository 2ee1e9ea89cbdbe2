//! Notices a job that loads the project's code from outside the tree under test, as an editable install does.
//!
//! Such a job runs the same code at every commit. The other trees are watched for files being opened,
//! which works for any language and does not touch the job.

use crate::git::Repository;
use rustix::fd::OwnedFd;
use rustix::fs::inotify::{self, CreateFlags, ReadFlags, WatchFlags};
use std::collections::{BTreeSet, HashMap, VecDeque};
use std::ffi::OsStr;
use std::io::Read;
use std::mem::MaybeUninit;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

/// For each tree, nearest the top first. Old kernels allow a user 8,192 watches in all.
const MOST_FOLDERS: usize = 1500;
/// An editor may open a file during one trial, but hardly during this many.
const SIGHTINGS_NEEDED: u32 = 3;

pub struct StrayWatch {
    inotify: OwnedFd,
    /// For each watch, its tree and its folder below that.
    folders: HashMap<i32, (PathBuf, PathBuf)>,
    sightings: HashMap<(PathBuf, PathBuf), u32>,
}

impl StrayWatch {
    pub fn new() -> Option<Self> {
        let inotify = inotify::init(CreateFlags::CLOEXEC | CreateFlags::NONBLOCK).ok()?;
        Some(Self { inotify, folders: HashMap::new(), sightings: HashMap::new() })
    }

    /// Leaves out hidden folders, other people's packages, and `records`.
    pub fn watch(&mut self, tree: &Path, records: &Path) {
        let mut queue = VecDeque::from([PathBuf::new()]);
        for _ in 0..MOST_FOLDERS {
            let Some(below) = queue.pop_front() else { return };
            let folder = tree.join(&below);
            if folder == records || folder.join("pyvenv.cfg").exists() || folder.join("conda-meta").exists() {
                continue;
            }
            let entries = std::fs::read_dir(&folder).into_iter().flatten().flatten();
            let inner = entries
                .filter(|entry| entry.file_type().is_ok_and(|kind| kind.is_dir()))
                .map(|entry| entry.file_name());
            queue.extend(
                inner
                    .filter(|name| !name.as_bytes().starts_with(b".") && name != "node_modules")
                    .map(|name| below.join(name)),
            );
            if let Ok(watch) = inotify::add_watch(&self.inotify, &folder, WatchFlags::OPEN) {
                self.folders.insert(watch, (tree.to_owned(), below));
            }
        }
    }

    /// The files opened since the last call, each as its tree and its path below that.
    pub fn take_opened(&mut self) -> BTreeSet<(PathBuf, PathBuf)> {
        let mut buffer = [MaybeUninit::uninit(); 8192];
        let mut events = inotify::Reader::new(&self.inotify, &mut buffer);
        let mut opened = BTreeSet::new();
        // The kernel's queue holds 16,384. The bound is for something that opens files faster than they are read.
        for _ in 0..20_000 {
            let Ok(event) = events.next() else { break };
            let name = event.file_name().filter(|_| !event.events().contains(ReadFlags::ISDIR));
            if let (Some(name), Some((tree, below))) = (name, self.folders.get(&event.wd())) {
                opened.insert((tree.clone(), source_of(below.join(OsStr::from_bytes(name.to_bytes())))));
            }
        }
        opened
    }

    /// To be called after each trial. Returns a file of the project that trials keep opening outside their own tree.
    pub fn stray_file(
        &mut self,
        own_tree: &Path,
        repository: &Repository,
        is_a_hook: impl Fn(&Path) -> bool,
    ) -> Option<PathBuf> {
        let elsewhere = self.take_opened().into_iter().filter(|(tree, below)| tree != own_tree && !is_a_hook(below));
        let mut regulars = Vec::new();
        for place in elsewhere {
            let sightings = self.sightings.entry(place.clone()).or_default();
            *sightings += 1;
            if *sightings == SIGHTINGS_NEEDED {
                regulars.push(place);
            }
        }
        let is_code = |(tree, below): &(PathBuf, PathBuf)| is_compiled(&tree.join(below)) || repository.tracks(below);
        regulars.into_iter().take(50).find(is_code).map(|(tree, below)| tree.join(below))
    }
}

/// Python opens the cache, not the source, when it can.
fn source_of(file: PathBuf) -> PathBuf {
    match (file.parent().filter(|folder| folder.ends_with("__pycache__")), file.file_prefix()) {
        (Some(cache), Some(module)) => cache.with_file_name(module).with_extension("py"),
        _ => file,
    }
}

fn is_compiled(file: &Path) -> bool {
    let mut magic = [0; 4];
    let is_hangdog = std::env::current_exe().is_ok_and(|own| own == file);
    let read = || std::fs::File::open(file).and_then(|mut file| file.read_exact(&mut magic));
    !is_hangdog && file.is_file() && { read }().is_ok() && magic == *b"\x7fELF"
}
