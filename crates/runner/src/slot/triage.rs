//! tt-metal's own triage tool, which reads the call stacks of a hung Tenstorrent card's cores.
//!
//! It halts those cores, so it runs only on a job that has been called hung and is about to be ended.

use super::{Slot, local_pids};
use crate::evidence;
use hangdog_model::{Exit, Note, NoteKind, OsText, Pid, Scene, Trial, Verdict};
use hangdog_probe::collectors::{Holdings, Roots};
use hangdog_sys::proc;
use hangdog_trial::{HookEnd, Job};
use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

const LONGEST_SECONDS: f64 = 120.0;
/// Where a wheel and a checkout keep the tool, from a folder a few levels above the runtime's library.
const SCRIPTS: [&str; 2] = ["triage/triage.py", "tools/tt-triage.py"];
const LEVELS: usize = 5;
/// What it needs to find the job's Python, its cards, and the logs of its rank.
const VARIABLES: [&str; 14] = [
    "PATH",
    "PYTHONPATH",
    "PYTHONHOME",
    "LD_LIBRARY_PATH",
    "TT_METAL_HOME",
    "TT_METAL_RUNTIME_ROOT",
    "TT_METAL_CACHE",
    "TT_METAL_LOGS_PATH",
    "TT_METAL_VISIBLE_DEVICES",
    "TT_VISIBLE_DEVICES",
    "TT_RUN_RANK",
    "TT_TRIAGE_ENABLE_AGGREGATED_CALLSTACKS",
    "OMPI_COMM_WORLD_RANK",
    "OMPI_COMM_WORLD_SIZE",
];

/// How to run the tool on one process.
struct Triage {
    script: String,
    place: Job,
}

impl Triage {
    /// For the first of `pids` that has a card open, and the tool in its installation.
    fn find(roots: &Roots, pids: &[Pid]) -> Option<Triage> {
        let holders = Holdings::scan(roots, pids).tenstorrent_holders();
        let mut holders = pids.iter().filter(|pid| holders.contains(pid));
        holders.find_map(|pid| Triage::of(&roots.proc.join(pid.to_string())))
    }

    /// `process` is its folder in `/proc`.
    fn of(process: &Path) -> Option<Triage> {
        let tool = tool_beside(&runtime_library(&proc::read_text(process.join("maps"))?)?)?;
        let (arguments, environment) = (process.join("cmdline"), process.join("environ"));
        let (arguments, environment) = (proc::read_text(arguments)?, proc::read_text(environment)?);
        // By the name that it was started under: its executable lies outside its virtual environment.
        let is_python = |program: &&str| program.rsplit('/').next().is_some_and(|name| name.starts_with("python"));
        let python = arguments.split('\0').next().filter(is_python).unwrap_or("python3");
        let mut words = vec![python.to_owned(), tool.to_str()?.to_owned()];
        words.extend(["--disable-colors", "--disable-progress"].map(str::to_owned));

        let mut place = Job { folder: fs::read_link(process.join("cwd")).ok().map(OsText::new), ..Job::default() };
        for (name, value) in environment.split('\0').filter_map(|entry| entry.split_once('=')) {
            if VARIABLES.contains(&name) {
                place.environment.push((name.to_owned(), OsText::new(value)));
            } else if name == "TT_METAL_INSPECTOR_RPC_SERVER_ADDRESS"
                && let Some((host, port)) = value.rsplit_once(':')
            {
                words.extend([format!("--inspector-rpc-host={host}"), format!("--inspector-rpc-port={port}")]);
            }
        }
        Some(Triage { script: format!("exec {}", shell_words::join(words)), place })
    }
}

fn runtime_library(maps: &str) -> Option<PathBuf> {
    let line = maps.lines().find(|line| line.contains("/libtt_metal.so"))?;
    Some(line[line.find('/')?..].into())
}

/// Finds the triage script that belongs to a library. Only a script with the library's owner counts: a folder above it,
/// such as `/tmp`, may be open to anyone.
fn tool_beside(library: &Path) -> Option<PathBuf> {
    let owner = fs::metadata(library).ok()?.uid();
    let folders = library.ancestors().skip(1).take(LEVELS);
    let mut candidates = folders.flat_map(|folder| SCRIPTS.map(|script| folder.join(script)));
    candidates.find(|script| fs::metadata(script).is_ok_and(|about| about.is_file() && about.uid() == owner))
}

impl Slot<'_> {
    /// Saves what the tool says of a hung job as `triage.txt`. Its failure is noted in the trial, and stops nothing.
    pub(crate) fn triage(&mut self, trial: &mut Trial, scene: &Scene) {
        // Where Slurm has placed the slot, the job's pids are those of another host.
        if trial.verdict != Verdict::Hang || self.node.is_some() {
            return;
        }
        let (culprits, all) = local_pids(trial, scene);
        let Some(Triage { script, place }) = Triage::find(&Roots::default(), &[culprits, all].concat()) else { return };
        let seconds = self.settings.hook_timeout_seconds().min(LONGEST_SECONDS);
        let (mut end, mut last_words) = (Ok(HookEnd::Interrupted), String::new());
        evidence::save(self.session, trial, "the output of tt-triage", |folder| {
            let log = folder.join("triage.txt");
            end = self.hook(&script, &place, &log, Some(seconds));
            last_words = super::last_words(&log);
            Ok(())
        });
        let trouble = match end {
            Ok(HookEnd::Exited(Exit::Code(0)) | HookEnd::Interrupted) => return,
            Ok(HookEnd::Exited(exit)) => format!("{exit}{last_words}"),
            Ok(HookEnd::TimedOut) => "ran out of time, and was ended".to_owned(),
            Err(error) => format!("failed: {error}"),
        };
        trial.notes.push(Note::new(NoteKind::Evidence, format!("tt-triage {trouble}")));
    }
}
