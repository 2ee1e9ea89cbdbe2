//! The questions that are put to the tables.

use crate::known;
use crate::pattern::{self, Frames, Site};
use crate::role::Role;
use crate::runtime::{Program, RankVariables, Runtime, Timeout};
use hangdog_model::Frame;
use std::sync::LazyLock;

type Entry = (&'static Runtime, &'static Frames);

/// The tables' entries for each role in turn, so that a question reads only its own.
static BY_ROLE: LazyLock<Vec<Vec<Entry>>> = LazyLock::new(|| {
    let mut by_role: Vec<Vec<Entry>> = Vec::new();
    for runtime in known::ALL {
        for (role, frames) in runtime.frames {
            by_role.resize_with(by_role.len().max(*role as usize + 1), Vec::new);
            by_role[*role as usize].push((runtime, frames));
        }
    }
    by_role
});

fn giver(site: Site, role: Role) -> Option<&'static Runtime> {
    let mut entries = BY_ROLE.get(role as usize)?.iter();
    entries.find(|(runtime, frames)| frames.hold(site, runtime.libraries)).map(|&(runtime, _)| runtime)
}

/// The runtime in whose table a frame has this role.
pub(crate) fn runtime_giving(frame: &Frame, role: Role) -> Option<&'static Runtime> {
    let (file, module) = (frame.file.as_deref().unwrap_or_default(), frame.module.as_deref().unwrap_or_default());
    giver(Site { function: &frame.function, file, module, is_python: frame.python }, role)
}

pub trait Roled {
    fn has(&self, role: Role) -> bool;
}

impl Roled for Frame {
    fn has(&self, role: Role) -> bool {
        runtime_giving(self, role).is_some()
    }
}

pub fn any_has(frames: &[Frame], role: Role) -> bool {
    frames.iter().any(|frame| frame.has(role))
}

/// For a native function that is not yet a `Frame`.
pub fn symbol_has(module: &str, function: &str, role: Role) -> bool {
    giver(Site { function, module, ..Site::default() }, role).is_some()
}

/// For a Python function that is not yet a `Frame`.
pub fn python_has(file: &str, function: &str, role: Role) -> bool {
    giver(Site { function, file, is_python: true, ..Site::default() }, role).is_some()
}

pub fn is_runtime_binary(path: &str) -> bool {
    known::ALL.iter().any(|runtime| pattern::is_among(runtime.libraries, path))
}

pub fn packages() -> impl Iterator<Item = (&'static str, &'static str)> {
    known::ALL.iter().flat_map(|runtime| runtime.packages).copied()
}

pub fn program_is(name: &str, wanted: Program) -> bool {
    let mut programs = known::ALL.iter().flat_map(|runtime| runtime.programs);
    programs.any(|(part, names)| *part == wanted && names.contains(&name))
}

pub fn is_device_file(path: &str) -> bool {
    known::ALL.iter().flat_map(|runtime| runtime.device_files).any(|file| pattern::matches(file, path))
}

pub fn is_recorded_variable(name: &str) -> bool {
    known::ALL.iter().flat_map(|runtime| runtime.variables).any(|variable| pattern::matches(variable, name))
}

/// The innermost launcher's come first: under torchrun or mpirun, Slurm's describe the launcher.
pub fn rank_variables() -> impl Iterator<Item = &'static RankVariables> {
    known::ALL.iter().flat_map(|runtime| runtime.ranks)
}

pub fn timeouts() -> impl Iterator<Item = &'static Timeout> {
    known::ALL.iter().flat_map(|runtime| runtime.timeouts)
}

/// Whether a name such as `self.trainer.is_global_zero` says which rank a process is.
pub fn names_the_rank(path: &str) -> bool {
    let name = path.rsplit('.').next().unwrap_or(path).to_lowercase();
    known::ALL.iter().flat_map(|runtime| runtime.rank_words).any(|word| pattern::matches(word, &name))
}
