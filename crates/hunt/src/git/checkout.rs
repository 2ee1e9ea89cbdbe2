//! What a tree needs beyond its commit: submodules, patches and copied files.

use super::{git, path_of};
use hangdog_runner::Cancel;
use hangdog_sys::error::{Error, Result};
use std::fs;
use std::io;
use std::path::{Path, PathBuf};

/// What keeps a commit from being tested.
pub enum Trouble {
    /// Something about this commit. The search goes on without it.
    Unfit(String),
    Fatal(Error),
}

impl From<Error> for Trouble {
    fn from(error: Error) -> Self {
        Self::Fatal(error)
    }
}

impl From<io::Error> for Trouble {
    fn from(error: io::Error) -> Self {
        Self::Fatal(error.into())
    }
}

#[derive(PartialEq)]
pub enum Patched {
    Changed,
    Already,
    Misfit(String),
}

#[derive(Default)]
pub struct Extras {
    pub patches: Vec<PathBuf>,
    /// Each as its source, and its place below the top of the tree.
    pub copies: Vec<(PathBuf, PathBuf)>,
}

impl Extras {
    /// One that does not fit is left out: newer commits already have the fix.
    pub fn apply_patches(&self, tree: &Path, cancel: &Cancel) -> Result<Vec<Patched>> {
        let staged = || git(tree, "write-tree", cancel).text();
        let apply = |patch: &PathBuf| {
            let before = staged()?;
            let Err(complaint) = git(tree, "apply --3way --whitespace=nowarn", cancel).arg(patch).run() else {
                return Ok(if staged()? == before { Patched::Already } else { Patched::Changed });
            };
            git(tree, "read-tree --reset -u", cancel).arg(&before).run()?;
            Ok(Patched::Misfit(complaint.to_string()))
        };
        self.patches.iter().map(apply).collect()
    }

    pub(super) fn copy_into(&self, tree: &Path) -> Result<(), Trouble> {
        for (source, place) in &self.copies {
            let target = tree.join(place);
            let folder = target.parent().unwrap_or(tree);
            // Some commit may have a link where the copy has a folder, and it could lead anywhere.
            if let Some(link) = folder.ancestors().take_while(|&above| above != tree).find(|above| above.is_symlink()) {
                return Err(Trouble::Unfit(format!(
                    "{} is a symbolic link, so nothing can be copied below it",
                    link.display()
                )));
            }
            let copied = fs::create_dir_all(folder).and_then(|()| copy_over(source, &target, tree));
            copied.map_err(|error| Error::cannot("copy", source, error))?;
        }
        Ok(())
    }
}

fn copy_over(source: &Path, target: &Path, tree: &Path) -> io::Result<()> {
    let kind = source.symlink_metadata()?.file_type();
    match target.symlink_metadata() {
        Ok(there) if there.is_dir() && kind.is_dir() => {}
        Ok(there) if there.is_dir() => fs::remove_dir_all(target)?,
        Ok(_) => fs::remove_file(target)?,
        Err(_) => {}
    }
    if kind.is_symlink() {
        std::os::unix::fs::symlink(fs::read_link(source)?, target)?;
    } else if kind.is_file() {
        fs::copy(source, target)?;
    } else if kind.is_dir() {
        fs::create_dir_all(target)?;
        for entry in fs::read_dir(source)? {
            let entry = entry?;
            if entry.file_name() != ".git" && !tree.starts_with(entry.path()) {
                copy_over(&entry.path(), &target.join(entry.file_name()), tree)?;
            }
        }
    }
    Ok(())
}

/// Each submodule's path and commit.
fn submodules(tree: &Path, cancel: &Cancel) -> Result<Vec<(PathBuf, String)>> {
    if !tree.join(".gitmodules").exists() {
        return Ok(Vec::new());
    }
    let listing = git(tree, "ls-files --stage -z", cancel).bytes()?;
    let links = listing.split(|&byte| byte == 0).filter_map(|entry| {
        let entry = entry.strip_prefix(b"160000 ")?;
        let commit = entry.split(|&byte| byte == b' ').next()?;
        let path = entry.splitn(2, |&byte| byte == b'\t').nth(1)?;
        Some((path_of(path), String::from_utf8_lossy(commit).into_owned()))
    });
    Ok(links.collect())
}

/// Fills the submodules of `tree` from the user's own copies under `checkout`, with no network and no
/// change to their settings. Returns those that the user has no copy of, which stay empty.
pub(super) fn fill_submodules(
    tree: &Path,
    checkout: &Path,
    clean: bool,
    cancel: &Cancel,
) -> Result<Vec<PathBuf>, Trouble> {
    let mut absent = Vec::new();
    for (path, commit) in submodules(tree, cancel)? {
        let (source, target) = (checkout.join(&path), tree.join(&path));
        if !source.join(".git").exists() {
            absent.push(path);
            continue;
        }
        if !target.join(".git").exists() {
            // Borrowing the objects also reaches commits that no branch of the copy holds, and works for shallow ones.
            git(tree, "init --quiet", cancel).arg(&target).run()?;
            let own_file =
                |name| git(&source, "rev-parse --git-path", cancel).arg(name).path().map(|file| source.join(file));
            fs::write(
                target.join(".git/objects/info/alternates"),
                own_file("objects")?.as_os_str().as_encoded_bytes(),
            )?;
            if own_file("shallow")?.exists() {
                fs::copy(own_file("shallow")?, target.join(".git/shallow"))?;
            }
        }
        git(&target, "checkout --quiet --force --detach", cancel).arg(&commit).run().map_err(|_| {
            Trouble::Unfit(format!("submodule {} lacks commit {commit}; fetch it there", path.display()))
        })?;
        if clean {
            git(&target, "clean -ffdxq", cancel).run()?;
        } else {
            drop_stale_bytecode(&target, cancel)?;
        }
        absent.extend(fill_submodules(&target, &source, clean, cancel)?.into_iter().map(|inner| path.join(inner)));
    }
    Ok(absent)
}

/// Python trusts its cache if the source has the same size and was written in the same second, which two
/// quick checkouts can bring about.
pub(super) fn drop_stale_bytecode(tree: &Path, cancel: &Cancel) -> Result<()> {
    let recent = |file: &Path| {
        file.metadata()
            .and_then(|about| about.modified())
            .is_ok_and(|at| at.elapsed().map_or(true, |age| age.as_secs() < 60))
    };
    for source in git(tree, "ls-files -z --recurse-submodules", cancel).paths()? {
        let source = tree.join(source);
        let (Some(stem), true) = (source.file_stem(), source.extension() == Some("py".as_ref()) && recent(&source))
        else {
            continue;
        };
        let caches = fs::read_dir(source.with_file_name("__pycache__")).into_iter().flatten().flatten();
        for cache in caches.map(|entry| entry.path()).filter(|cache| cache.file_prefix() == Some(stem)) {
            fs::remove_file(&cache).map_err(|error| Error::cannot("remove", &cache, error))?;
        }
    }
    Ok(())
}
