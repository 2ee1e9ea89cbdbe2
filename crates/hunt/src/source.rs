//! The checkout that commits come from, and what goes into each tree, checked before anything runs.

use super::settings::SearchSettings;
use crate::git::{InPlace, Repository};
use hangdog_model::search::Plan;
use hangdog_sys::error::{Error, Result};
use std::io::Write;
use std::path::{Path, PathBuf};

/// How a commit is made ready for trials, by the names of the flags.
#[derive(Clone)]
pub struct BuildSettings {
    pub build: Option<String>,
    pub activate: Option<String>,
    pub build_timeout: f64,
    pub copy: Vec<PathBuf>,
    pub patch: Vec<PathBuf>,
    pub keep_builds: u8,
    pub incremental: bool,
    pub in_place: bool,
}

impl BuildSettings {
    /// Each as its flag and its script, in the order they run.
    pub fn hooks(&self) -> Vec<(&'static str, &str)> {
        [("build", &self.build), ("activate", &self.activate)]
            .into_iter()
            .filter_map(|(flag, script)| Some((flag, script.as_deref()?)))
            .collect()
    }
}

pub struct Source {
    pub repository: Repository,
    pub settings: BuildSettings,
    pub borrowed: Option<InPlace>,
    pub patches: Vec<Vec<u8>>,
    pub copies: Vec<(PathBuf, PathBuf)>,
}

impl Source {
    /// Opens the repository. With `--in-place` this first undoes what a killed search left, so it comes before any
    /// revision is looked up.
    pub fn open(settings: &BuildSettings, common: &SearchSettings) -> Result<Self> {
        common.check_recipe_suits_any_build()?;
        let is_in_tree = common.command[0].as_encoded_bytes().contains(&b'/');
        common.check_program(is_in_tree || !settings.hooks().is_empty())?;
        let repository = Repository::here(&common.invocation)?;
        let borrowed = settings.in_place.then(|| InPlace::borrow(&repository)).transpose()?;
        let patches = settings.patch.iter().map(|patch| read_patch(patch, &repository)).collect::<Result<_>>()?;
        let copies =
            settings.copy.iter().map(|path| place_copy(path, &repository, settings.in_place)).collect::<Result<_>>()?;
        Ok(Self { repository, settings: settings.clone(), borrowed, patches, copies })
    }

    /// The two commits that a search compares: those of its `earlier` plan, or else those that two flags name.
    pub fn plan(&self, earlier: Option<Plan>, flags: [(&str, &str); 2]) -> Result<(Plan, [String; 2])> {
        let commits = match earlier.and_then(|plan| <[String; 2]>::try_from(plan.commits).ok()) {
            Some(commits) => commits,
            None => {
                let [first, second] = flags.map(|(flag, revision)| self.repository.commit(flag, revision));
                [first?, second?]
            }
        };
        Ok((Plan { commits: commits.to_vec(), ..Plan::default() }, commits))
    }
}

fn read_patch(patch: &Path, repository: &Repository) -> Result<Vec<u8>> {
    let refuse = |problem: String| {
        Error::usage(format!("--patch {}: {problem}", patch.display()))
            .hint("give the output of `git diff`, or a commit")
    };
    if !patch.exists() {
        return patch
            .to_str()
            .and_then(|revision| repository.patch_of(revision))
            .ok_or_else(|| refuse("there is no such file or commit".into()));
    }
    let content = as_git_wrote_it(std::fs::read(patch).map_err(|error| refuse(error.to_string()))?);
    let mut copy = tempfile::NamedTempFile::new()?;
    copy.write_all(&content)?;
    repository.check_patch(copy.path()).map_err(|error| refuse(error.to_string()))?;
    Ok(content)
}

/// Undoes what an editor or a Windows shell did to a patch. Where only some lines end in CRLF, those of the file do.
fn as_git_wrote_it(mut patch: Vec<u8>) -> Vec<u8> {
    if encoding_rs::Encoding::for_bom(&patch).is_some() {
        patch = encoding_rs::UTF_8.decode(&patch).0.into_owned().into_bytes();
    }
    let lines: Vec<&[u8]> = patch.strip_suffix(b"\n").unwrap_or(&patch).split(|&byte| byte == b'\n').collect();
    let was_converted = lines.iter().rev().skip(1).all(|line| line.ends_with(b"\r"));
    let restored = lines.iter().map(|&line| line.strip_suffix(b"\r").filter(|_| was_converted).unwrap_or(line));
    restored.flat_map(|line| [line, b"\n"]).flatten().copied().collect()
}

/// What lies outside the checkout is put in the job's folder.
fn place_copy(path: &Path, repository: &Repository, in_place: bool) -> Result<(PathBuf, PathBuf)> {
    let refuse = |problem: &str, hint| Error::usage(format!("--copy {}: {problem}", path.display())).hint(hint);
    let source = path.canonicalize().map_err(|error| refuse(&error.to_string(), "give a file or folder"))?;
    let name = path.file_name().filter(|_| !repository.top.starts_with(&source));
    let name = name.ok_or_else(|| refuse("that would replace the code under test", "name just the reproducer"))?;
    let folder = std::path::absolute(path)?.parent().and_then(|folder| folder.canonicalize().ok()).unwrap_or_default();
    let inside = folder.strip_prefix(&repository.top).ok();
    let place = inside.unwrap_or(&repository.subfolder).join(name);
    if in_place && (inside.is_none() || repository.tracks(&place)) {
        return Err(refuse(
            "--in-place copies nothing",
            "untracked files in the checkout stay where they are; use --patch for others",
        ));
    }
    Ok((source, place))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_patch_as_people_save_it_reads_as_git_wrote_it() {
        for clean in ["--- a/f\n+++ b/f\n@@ -1 +1 @@\n-a\n+b\n", "--- a/f\n+++ b/f\n@@ -1 +1 @@\n-a\r\n+b\r\n"] {
            for saved in [
                clean.to_owned(),
                format!("\u{feff}{clean}"),
                clean.replace('\n', "\r\n"),
                clean[..clean.len() - 1].to_owned(),
            ] {
                assert_eq!(as_git_wrote_it(saved.into_bytes()), clean.as_bytes());
            }
        }
    }
}
