//! Borrowing the user's own checkout, for trees that cannot move.

use super::Repository;
use super::checkout::{Extras, Patched, Trouble, drop_stale_bytecode};
use hangdog_runner::Message;
use hangdog_sys::error::{Error, Result};
use std::fs::{self, File, TryLockError};
use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};
use std::io::{Read, Write};
use std::path::PathBuf;

/// In the git folder while the checkout is borrowed. It says where to return to, even after a kill.
const MARKER: &str = "hangdog-in-place";
/// Beside it, the tree that the patches made, which tells them from the user's own changes.
const PATCHED: &str = "hangdog-patched";
const UNDER_WAY: [&str; 6] =
    ["MERGE_HEAD", "CHERRY_PICK_HEAD", "REVERT_HEAD", "BISECT_LOG", "rebase-merge", "rebase-apply"];

pub struct InPlace {
    repository: Repository,
    marker: File,
    /// A branch, or a commit.
    home: String,
    /// The latest changes to tracked files that hangdog did not make, saved before they were undone.
    saved: Option<PathBuf>,
    returned: bool,
}

impl InPlace {
    pub fn borrow(repository: &Repository) -> Result<Self> {
        let path = repository.own_file(MARKER)?;
        let marker = File::options().read(true).append(true).create(true).open(&path);
        let mut marker = marker.map_err(|error| Error::cannot("write", &path, error))?;
        if let Err(TryLockError::WouldBlock) = marker.try_lock() {
            return Err(
                Error::usage("another search is using this checkout").hint("wait for it, or leave out --in-place")
            );
        }
        let mut interrupted_home = String::new();
        marker.read_to_string(&mut interrupted_home)?;
        let branch = repository.git("symbolic-ref --quiet --short HEAD").text().ok();
        let mut place =
            Self { repository: repository.clone(), marker, home: interrupted_home, saved: None, returned: true };
        if branch.is_none() && !place.home.is_empty() {
            place.go_home()?;
        } else {
            place.home = branch.or_else(|| repository.head()).unwrap_or_default();
        }
        if let Err(refusal) = place.check_idle() {
            fs::remove_file(&path)?;
            return Err(refusal);
        }
        place.marker.set_len(0)?;
        place.marker.write_all(place.home.as_bytes())?;
        place.returned = false;
        Ok(place)
    }

    fn check_idle(&self) -> Result<()> {
        if let Some(file) = self.repository.changed_files()?.first() {
            return Err(Error::usage(format!("--in-place needs a clean checkout, and {file} has uncommitted changes"))
                .hint("commit or stash them"));
        }
        if UNDER_WAY.iter().any(|name| self.repository.own_file(name).is_ok_and(|file| file.exists())) {
            return Err(Error::usage("--in-place cannot be used during a merge, rebase or git bisect")
                .hint("finish or abort that first"));
        }
        Ok(())
    }

    pub fn home(&self) -> &str {
        &self.home
    }

    /// Says where the changes that were undone are kept, if there were any.
    pub fn take_warning(&mut self) -> Option<String> {
        let file = self.saved.take()?;
        Some(format!(
            "tracked files changed during the search and were reset; the changes are saved in {} and beside it",
            file.display()
        ))
    }

    /// Undoes the patches. Anything else may be the user's own work, so a copy is kept, named by its content.
    fn tidy(&mut self) -> Result<()> {
        let expected = fs::read_to_string(self.repository.own_file(PATCHED)?).unwrap_or_default();
        let base = if expected.is_empty() { "HEAD" } else { &expected };
        let changes =
            self.repository.git("diff-index --patch --binary --ignore-submodules").arg(base).arg("--").bytes()?;
        if !changes.is_empty() {
            let name =
                format!("hangdog-saved-{:016x}.patch", BuildHasherDefault::<DefaultHasher>::new().hash_one(&changes));
            let file = self.repository.own_file(&name)?;
            fs::write(&file, changes).map_err(|error| Error::cannot("save your changes in", &file, error))?;
            self.saved = Some(file);
        }
        self.repository.git("reset --quiet --hard").run()?;
        let _ = fs::remove_file(self.repository.own_file(PATCHED)?);
        Ok(())
    }

    /// Never forced: git then refuses to overwrite a file that it does not track.
    fn switch(&mut self, words: &str, target: &str) -> Result<(), Trouble> {
        self.tidy()?;
        let top = &self.repository.top;
        self.repository.git(words).arg(target).arg("--").run().map_err(|error| Trouble::Unfit(error.to_string()))?;
        if top.join(".gitmodules").exists() {
            self.repository
                .git("submodule --quiet update --checkout --recursive --no-fetch")
                .run()
                .map_err(|error| Trouble::Unfit(error.to_string()))?;
        }
        Ok(())
    }

    pub fn check_out(&mut self, commit: &str, extras: &Extras) -> Result<Vec<Patched>, Trouble> {
        self.switch("checkout --quiet --no-overwrite-ignore --detach", commit)?;
        let top = &self.repository.top;
        let applied = extras.apply_patches(top, &self.repository.cancel)?;
        if applied.contains(&Patched::Changed) {
            fs::write(self.repository.own_file(PATCHED)?, self.repository.git("write-tree").text()?)?;
        }
        drop_stale_bytecode(top, &self.repository.cancel)?;
        Ok(applied)
    }

    fn go_home(&mut self) -> Result<()> {
        let home = self.home.clone();
        self.switch("checkout --quiet", &home).map_err(|trouble| {
            let error = match trouble {
                Trouble::Unfit(why) => Error::internal(why),
                Trouble::Fatal(error) => error,
            };
            error.about("cannot put the checkout back").hint(format!("run `git checkout {home}`"))
        })?;
        drop_stale_bytecode(&self.repository.top, &self.repository.cancel)
    }

    pub fn give_back(&mut self) -> Result<()> {
        if !std::mem::replace(&mut self.returned, true) {
            self.go_home()?;
            fs::remove_file(self.repository.own_file(MARKER)?)?;
        }
        Ok(())
    }
}

impl Drop for InPlace {
    /// For early exits. They have an error of their own, but the user must still learn what became of the checkout.
    fn drop(&mut self) {
        if let Err(error) = self.give_back() {
            (self.repository.tell)(Message::Error(&error));
        }
        if let Some(warning) = self.take_warning() {
            (self.repository.tell)(Message::Warning(&warning));
        }
    }
}
