//! The questions that are put to the tables.

use crate::known;
use crate::pattern::{self, Frames, Site};
use crate::role::{Clue, Role};
use crate::runtime::{Program, RankVariables, Runtime, Timeout};
use hangdog_model::{Frame, Thread, library_call};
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

fn site_of(frame: &Frame) -> Site<'_> {
    let (file, module) = (frame.file.as_deref().unwrap_or_default(), frame.module.as_deref().unwrap_or_default());
    Site { function: &frame.function, file, module, is_python: frame.python }
}

/// The runtime in whose table a frame has this role.
pub(crate) fn runtime_giving(frame: &Frame, role: Role) -> Option<&'static Runtime> {
    giver(site_of(frame), role)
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

/// The dotted paths at which a Python function's frame may keep a clue.
pub fn clue_paths<'a>(file: &'a str, function: &'a str, wanted: Clue) -> impl Iterator<Item = &'a str> {
    let site = Site { function, file, is_python: true, ..Site::default() };
    let clues = known::ALL.iter().flat_map(|runtime| runtime.clues);
    clues.filter(move |(clue, frames, _)| *clue == wanted && frames.hold(site, &[])).map(|&(_, _, path)| path)
}

/// What the library call of a stack waits for. The outermost frame that says so speaks in the user's own terms.
pub fn awaited_in(stack: &[Frame]) -> Option<&'static str> {
    let says = |frame: &Frame, runtime: &Runtime| {
        runtime.awaited.iter().find(|(_, frames)| frames.hold(site_of(frame), runtime.libraries)).map(|it| it.0)
    };
    // A frame that is in no file is the program's own, compiled as it runs.
    let call = library_call(stack).split(|frame| !frame.python && frame.module.is_none()).next()?;
    call.iter().rev().find_map(|frame| known::ALL.iter().find_map(|runtime| says(frame, runtime)))
}

/// Whether a thread is one of a runtime's own periodic loops, by its frames or by its name.
pub fn ticks(thread: &Thread) -> bool {
    let has_named_it = |runtime: &&Runtime| {
        runtime.ticking_threads.iter().any(|name| pattern::matches(name, &thread.name))
            && thread.stack.iter().any(|frame| pattern::is_among(runtime.libraries, site_of(frame).module))
    };
    any_has(&thread.stack, Role::Ticks) || known::ALL.iter().any(has_named_it)
}

/// What to tell the user, if this binary is a runtime whose programs' frames cannot be read.
pub fn unread_frames(path: &str) -> Option<&'static str> {
    known::ALL.iter().find_map(|runtime| runtime.unread_frames.filter(|_| pattern::is_among(runtime.libraries, path)))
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
