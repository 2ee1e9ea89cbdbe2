//! Whose code a file is: the user's, or a library's.
//!
//! A library that hangdog knows is one wherever it lies. Any other is one if a package manager has installed it.

use crate::memory::Memory;
use glob::Pattern;
use hangdog_model::Frame;
use hangdog_runtimes::{Role, Roled, python_has};
use serde::{Deserialize, Serialize};
use std::cell::RefCell;
use std::collections::HashMap;
use std::path::Path;

const SYSTEM_FOLDERS: [&str; 9] =
    ["[", "/usr/lib", "/usr/bin/", "/usr/sbin/", "/lib", "/bin/", "/sbin/", "/nix/", "/snap/"];
const PYTHON_PACKAGE_FOLDERS: [&str; 2] = ["/site-packages/", "/dist-packages/"];
const PLUGIN_FOLDERS: [&str; 2] = ["/lib-dynload/", "/lib/openmpi/"];
/// What Spack, EasyBuild and `make install` leave beside a library. A program there may still be the user's own.
const SIGNS_OF_AN_INSTALLED_LIBRARY: [&str; 4] = ["../.spack", "../easybuild", "pkgconfig", "cmake"];

/// The globs of `--user-code` and `--library-code`.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct CodeGlobs {
    pub user: Vec<String>,
    pub library: Vec<String>,
}

#[derive(Default)]
pub struct Ownership {
    /// The longest first, each with whether it names the user's code.
    overrides: Vec<(Pattern, bool)>,
    python_files: RefCell<HashMap<String, bool>>,
}

fn is_installed(file: &str) -> bool {
    PYTHON_PACKAGE_FOLDERS.iter().any(|part| file.contains(part))
}

pub fn is_standard_library(file: &str) -> bool {
    let in_library = file.contains("/lib/python3") || file.contains("/lib64/python3");
    file.starts_with("<frozen") || in_library && !is_installed(file)
}

/// Whether there is such a file, as the process sees it if one is given.
fn exists(memory: Option<&Memory>, path: &Path) -> bool {
    match memory {
        Some(memory) => Path::new(&memory.reach(&path.to_string_lossy())).exists(),
        None => path.exists(),
    }
}

/// Whether the file is inside a Python package that hangdog knows, as it is in a source checkout.
fn is_in_known_package(memory: Option<&Memory>, file: &str) -> bool {
    Path::new(file).ancestors().skip(1).any(|folder| {
        hangdog_runtimes::packages().any(|(name, sign)| folder.ends_with(name) && exists(memory, &folder.join(sign)))
    })
}

impl Ownership {
    pub fn new(globs: &CodeGlobs) -> Ownership {
        let mut given = Vec::from_iter(globs.user.iter().map(|glob| (glob, true)));
        given.extend(globs.library.iter().map(|glob| (glob, false)));
        given.sort_by_key(|(glob, _)| std::cmp::Reverse(glob.len()));
        let compile = |(glob, is_users): (&String, bool)| {
            let anywhere = if glob.starts_with('/') { "" } else { "**/" };
            Some((Pattern::new(&format!("{anywhere}{}", glob.trim_end_matches('/'))).ok()?, is_users))
        };
        Ownership { overrides: given.into_iter().filter_map(compile).collect(), ..Ownership::default() }
    }

    /// What the user has said of a file, or of a folder above it.
    fn said_of(&self, path: &str) -> Option<bool> {
        let covers = |pattern: &Pattern| Path::new(path).ancestors().any(|above| pattern.matches_path(above));
        self.overrides.iter().find(|(pattern, _)| covers(pattern)).map(|&(_, is_users)| is_users)
    }

    pub(crate) fn is_users_python(&self, memory: Option<&Memory>, file: &str) -> bool {
        if let Some(&known) = self.python_files.borrow().get(file) {
            return known;
        }
        let is_users = self.said_of(file).unwrap_or_else(|| {
            !(is_installed(file)
                || is_standard_library(file)
                || python_has(file, "", Role::LinkedIn)
                || is_in_known_package(memory, file))
        });
        self.python_files.borrow_mut().insert(file.to_owned(), is_users);
        is_users
    }

    /// For a Python file of a process that may be gone.
    pub fn is_users_file(&self, file: &str) -> bool {
        self.is_users_python(None, file)
    }

    pub(crate) fn is_users_binary(&self, memory: &Memory, path: &str) -> bool {
        let has_beside = |sign: &str| exists(Some(memory), &Path::new(path).with_file_name(sign));
        self.said_of(path).unwrap_or_else(|| {
            !(SYSTEM_FOLDERS.iter().any(|start| path.starts_with(start))
                || is_installed(path)
                || PLUGIN_FOLDERS.iter().any(|part| path.contains(part))
                || hangdog_runtimes::is_runtime_binary(path)
                || is_in_known_package(Some(memory), path)
                || has_beside("../conda-meta")
                || path.contains(".so") && SIGNS_OF_AN_INSTALLED_LIBRARY.into_iter().any(has_beside))
        })
    }

    /// For a native frame in one of the user's binaries, into which libraries may have been linked.
    pub(crate) fn is_users_frame(&self, frame: &Frame) -> bool {
        let is_linked_in = frame.has(Role::LinkedIn);
        !is_linked_in && frame.file.as_deref().and_then(|file| self.said_of(file)).unwrap_or(true)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn tree(files: &[&str]) -> tempfile::TempDir {
        let root = tempfile::tempdir().unwrap();
        for file in files.iter().map(|file| root.path().join(file)) {
            std::fs::create_dir_all(file.parent().unwrap()).unwrap();
            std::fs::write(file, "").unwrap();
        }
        root
    }

    #[test]
    fn a_library_is_one_wherever_it_was_built_or_installed() {
        let root =
            tree(&["metal/ttnn/ttnn/decorators.py", "spack/.spack/spec", "spack/lib/x", "sw/lib/pkgconfig/x.pc"]);
        let (memory, ownership) = (Memory::open(std::process::id() as i32), Ownership::default());
        let path = |file| format!("{}/{file}", root.path().display());
        for file in ["metal/build/libtt_metal.so", "cuda/libcublas.so.12", "spack/lib/libhdf5.so", "sw/lib/libx.so.1"] {
            assert!(!ownership.is_users_binary(&memory, &path(file)), "{file}");
        }
        for file in ["build/libmodel.so", "build/libcudaextras.so", "build/orterian", "spack/lib/app"] {
            assert!(ownership.is_users_binary(&memory, &path(file)), "{file}");
        }
        assert!(!ownership.is_users_file(&path("metal/ttnn/ttnn/operations/core.py")));
        assert!(ownership.is_users_file(&path("metal/tests/ttnn/test_add.py")));
    }

    #[test]
    fn the_users_word_wins_and_the_longer_glob_over_the_shorter() {
        let globs =
            CodeGlobs { user: vec!["trainer".into()], library: vec!["trainer/vendor/".into(), "/src/*.py".into()] };
        let is_users = |file| Ownership::new(&globs).is_users_file(file);
        assert!(is_users("/env/site-packages/trainer/loop.py") && is_users("/home/main.py"));
        assert!(!is_users("/env/site-packages/trainer/vendor/a.py") && !is_users("/src/deep/util.py"));
        assert!(!is_users("/env/site-packages/mytrainer/loop.py"));
    }
}
