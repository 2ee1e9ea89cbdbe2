//! Commits and checked-out trees, through the `git` program so that the user's filters and settings apply.

mod checkout;
mod in_place;
mod lines;
mod program;
mod range;
mod worktrees;

pub use checkout::{Extras, Patched, Trouble};
pub use in_place::InPlace;
pub use range::Range;
pub use worktrees::Worktrees;

use hangdog_runner::{Cancel, Invocation, Message};
use hangdog_sys::error::{Error, Result};
use program::{Git, git, path_of};
use std::path::{Path, PathBuf};

#[derive(Clone)]
pub struct Repository {
    /// The top of the user's checkout.
    pub top: PathBuf,
    /// Where hangdog was started, below the top.
    pub subfolder: PathBuf,
    cancel: Cancel,
    tell: fn(Message),
}

impl Repository {
    /// The checkout that hangdog was started in.
    pub fn here(Invocation { cancel, tell, .. }: &Invocation) -> Result<Self> {
        let folder = Path::new(".");
        let top = git(folder, "rev-parse --show-toplevel", cancel).path().map_err(|error| {
            Error::usage(format!("cannot use a git checkout here ({error})"))
                .hint("run this inside the project's checkout")
        })?;
        let subfolder = git(folder, "rev-parse --show-prefix", cancel).path()?;
        Ok(Self { top, subfolder, cancel: cancel.clone(), tell: *tell })
    }

    /// A command that runs at the top of the checkout.
    fn git(&self, words: &str) -> Git {
        git(&self.top, words, &self.cancel)
    }

    fn find_commit(&self, revision: &str) -> Option<String> {
        let object = self.git("rev-parse --quiet --verify").arg(revision).text().ok();
        let object = object.filter(|_| !revision.starts_with(['-', '^']))?;
        self.git("rev-parse --quiet --verify").arg(format!("{object}^{{commit}}")).text().ok()
    }

    /// The full name of the commit that `flag` was given.
    pub fn commit(&self, flag: &str, revision: &str) -> Result<String> {
        self.find_commit(revision).ok_or_else(|| {
            let hint =
                if self.is_shallow() { UNSHALLOW } else { "give a commit, tag or branch; fetch it if it is new" };
            Error::usage(format!("{flag} {revision}: there is no such commit in this repository")).hint(hint)
        })
    }

    pub fn subject(&self, commit: &str) -> String {
        self.git("log -1 --no-show-signature --format=%s").arg(commit).arg("--").text().unwrap_or_default()
    }

    /// The change that a commit made, as a patch.
    pub fn patch_of(&self, revision: &str) -> Option<Vec<u8>> {
        let commit = self.find_commit(revision)?;
        self.git("diff-tree --patch --binary").arg(format!("{commit}^")).arg(commit).bytes().ok()
    }

    pub fn check_patch(&self, file: &Path) -> Result<()> {
        self.git("apply --numstat").arg(file).run()
    }

    pub fn head(&self) -> Option<String> {
        self.find_commit("HEAD")
    }

    /// The tracked files that differ from `HEAD`.
    pub fn changed_files(&self) -> Result<Vec<String>> {
        let status = self.git("status --porcelain --untracked-files=no --ignore-submodules=untracked").text()?;
        Ok(status.lines().map(|line| line.get(3..).unwrap_or(line).to_owned()).collect())
    }

    pub fn tracks(&self, path: &Path) -> bool {
        self.git("ls-files --error-unmatch --").arg(path).run().is_ok()
    }

    fn is_shallow(&self) -> bool {
        !self.shallow_ends().is_empty()
    }

    /// The commits whose parents a shallow clone lacks.
    fn shallow_ends(&self) -> Vec<String> {
        let list = self.own_file("shallow").ok().and_then(|file| std::fs::read_to_string(file).ok());
        list.unwrap_or_default().lines().map(str::to_owned).collect()
    }

    fn own_file(&self, name: &str) -> Result<PathBuf> {
        Ok(self.top.join(self.git("rev-parse --git-path").arg(name).path()?))
    }
}

const UNSHALLOW: &str = "this is a shallow clone: run `git fetch --unshallow` first";
