//! hangdog's own worktrees, which leave the user's checkout alone.

use super::checkout::{Extras, Patched, Trouble, drop_stale_bytecode, fill_submodules};
use super::{Repository, git, path_of};
use hangdog_sys::error::{Error, Result};
use std::fs::{self, File, TryLockError};
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

const FOLDER: &str = "hangdog-trees";
const LOCK: &str = "lock";
const LONGEST_WAIT: Duration = Duration::from_secs(20);

pub struct Worktrees {
    repository: Repository,
    folder: PathBuf,
    /// Keep what earlier builds left in a tree.
    incremental: bool,
    /// Held while the trees are in use, so that those of a killed search can be told from these.
    _lock: File,
}

impl Worktrees {
    pub fn under(record: &Path, repository: &Repository, incremental: bool) -> Result<Self> {
        remove_abandoned(repository)?;
        let folder = record.canonicalize()?.join(FOLDER);
        remove(repository, &folder);
        let lock = fs::create_dir_all(&folder).and_then(|()| File::create(folder.join(LOCK)));
        let lock = lock.map_err(|error| Error::cannot("make worktrees in", &folder, error))?;
        // Where the file system has no locks, nobody else can take this one either.
        let _ = lock.try_lock();
        Ok(Self { repository: repository.clone(), folder, incremental, _lock: lock })
    }

    pub fn tree(&self, slot: usize) -> PathBuf {
        self.folder.join(format!("tree{slot}"))
    }

    /// Returns the submodules that stay empty.
    pub fn check_out(&self, slot: usize, commit: &str) -> Result<Vec<PathBuf>, Trouble> {
        let tree = self.tree(slot);
        // Without its `.git`, git would look further up and find the user's checkout.
        if !tree.join(".git").is_file() {
            remove_tree(&self.repository, &tree);
            let _turn = take_turn(&self.repository);
            self.repository.git("worktree add --force --detach --no-checkout").arg(&tree).arg(commit).run()?;
        }
        git(&tree, "checkout --quiet --force --detach", &self.repository.cancel).arg(commit).run()?;
        if !self.incremental {
            git(&tree, "clean -ffdxq", &self.repository.cancel)
                .run()
                .map_err(|error| error.hint("--incremental leaves what a build made in place"))?;
        }
        fill_submodules(&tree, &self.repository.top, !self.incremental, &self.repository.cancel)
    }

    pub fn add(&self, slot: usize, extras: &Extras) -> Result<Vec<Patched>, Trouble> {
        let tree = self.tree(slot);
        let applied = extras.apply_patches(&tree, &self.repository.cancel)?;
        extras.copy_into(&tree)?;
        if self.incremental {
            drop_stale_bytecode(&tree, &self.repository.cancel)?;
        }
        Ok(applied)
    }
}

impl Drop for Worktrees {
    fn drop(&mut self) {
        remove(&self.repository, &self.folder);
    }
}

/// git's `worktree` commands trip over one another, as when two searches share a repository. Where there is no lock to
/// be had, they go ahead without.
fn take_turn(repository: &Repository) -> Option<File> {
    let shared = repository.git("rev-parse --git-common-dir").path().ok()?;
    let (lock, since) = (File::open(repository.top.join(shared)).ok()?, Instant::now());
    while matches!(lock.try_lock(), Err(TryLockError::WouldBlock)) && since.elapsed() < LONGEST_WAIT {
        std::thread::sleep(Duration::from_millis(5));
    }
    Some(lock)
}

/// What cannot be removed now is tried again by the next search.
fn remove_tree(repository: &Repository, tree: &Path) {
    let _ = fs::remove_dir_all(tree);
    let _turn = take_turn(repository);
    let _ = repository.git("worktree remove --force --force").arg(tree).run();
}

fn remove(repository: &Repository, folder: &Path) {
    let entries = fs::read_dir(folder).into_iter().flatten().flatten().map(|entry| entry.path());
    entries.filter(|tree| tree.is_dir()).for_each(|tree| remove_tree(repository, &tree));
    let _ = fs::remove_dir_all(folder);
}

fn remove_abandoned(repository: &Repository) -> Result<()> {
    let turn = take_turn(repository);
    let listing = repository.git("worktree list --porcelain").bytes()?;
    drop(turn);
    for tree in listing.split(|&byte| byte == b'\n').filter_map(|line| line.strip_prefix(b"worktree ")).map(path_of) {
        let Some(folder) = tree.parent().filter(|folder| folder.ends_with(FOLDER)) else { continue };
        if !folder.exists()
            || File::options().write(true).open(folder.join(LOCK)).is_ok_and(|lock| lock.try_lock().is_ok())
        {
            remove_tree(repository, &tree);
        }
    }
    Ok(())
}
