//! The form of a runtime's table, and the questions that are asked of all tables at once.

use crate::pattern::Frames;
use crate::role::{Clue, Role};

/// One library, language runtime or launcher.
pub struct Runtime {
    /// As a report names it.
    pub name: &'static str,
    /// Its libraries and programs, by whole name. They are not the user's code, wherever they are installed.
    pub libraries: &'static [&'static str],
    /// Its Python packages. Each is a folder's name and a file in it that tells it from a namesake.
    pub packages: &'static [(&'static str, &'static str)],
    pub frames: &'static [(Role, Frames)],
    /// Where its frames keep their clues: a variable, and the attributes to take from it.
    pub clues: &'static [(Clue, Frames, &'static str)],
    /// What its frames wait for, in words that complete "waiting for ...".
    pub awaited: &'static [(&'static str, Frames)],
    /// The names of its threads that only tick, for when their frames have no names.
    pub ticking_threads: &'static [&'static str],
    /// For a runtime whose programs' frames cannot be read, a sentence that says how to see them.
    pub unread_frames: Option<&'static str>,
    /// Processes, by name, that play a part of their own.
    pub programs: &'static [(Program, &'static [&'static str])],
    /// The files through which its accelerators are opened.
    pub device_files: &'static [&'static str],
    /// The variables that tune it, which a record keeps.
    pub variables: &'static [&'static str],
    /// How it tells each process its rank.
    pub ranks: &'static [RankVariables],
    pub timeouts: &'static [Timeout],
    /// Regular expressions for its report of a crash, with the groups `signal` and perhaps `rank`.
    pub crash_reports: &'static [&'static str],
    /// Regular expressions for the first line of what it prints once one of its ranks has failed.
    pub epilogues: &'static [&'static str],
    /// The names under which its users' code asks which rank it is.
    pub rank_words: &'static [&'static str],
    /// Regular expressions for its report of a `rank` that left without finalising.
    pub unfinalized_reports: &'static [&'static str],
}

impl Runtime {
    pub const NONE: Runtime = Runtime {
        name: "",
        libraries: &[],
        packages: &[],
        frames: &[],
        clues: &[],
        awaited: &[],
        ticking_threads: &[],
        unread_frames: None,
        programs: &[],
        device_files: &[],
        variables: &[],
        ranks: &[],
        timeouts: &[],
        crash_reports: &[],
        epilogues: &[],
        rank_words: &[],
        unfinalized_reports: &[],
    };
}

/// The parts that a whole process can play.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Program {
    /// Its real work runs somewhere else.
    Client,
    /// A launcher has Slurm start it on each node, to start the ranks there.
    Daemon,
    /// It passes on what it reads, and decides nothing.
    Filter,
    Shell,
    /// It ends its child after a time, and then exits with 124.
    TimeLimit,
}

pub struct RankVariables {
    pub rank: &'static str,
    pub size: &'static str,
    /// The number of ranks on this host. Empty where the launcher does not say.
    pub local_size: &'static str,
    /// They number a scheduler's tasks, each of which may be a launcher and no rank.
    pub numbers_tasks: bool,
}

impl RankVariables {
    pub const fn new(rank: &'static str, size: &'static str, local_size: &'static str) -> RankVariables {
        RankVariables { rank, size, local_size, numbers_tasks: false }
    }
}

/// A limit by which a job ends its own stalls.
#[derive(Debug, PartialEq)]
pub struct Timeout {
    /// Completes "ended by ...".
    pub name: &'static str,
    /// A regular expression for what it prints or raises when it expires.
    pub words: &'static str,
    /// The variable that sets it, and how many seconds one of its units is.
    pub variable: Option<(&'static str, f64)>,
    /// It expires only when a device has made no progress, so its word alone shows a stall.
    pub watches_device: bool,
}

impl Timeout {
    pub const fn new(name: &'static str, words: &'static str) -> Timeout {
        Timeout { name, words, variable: None, watches_device: false }
    }
}
