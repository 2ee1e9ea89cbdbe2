//! Reads back the files that were kept of trials. One that is missing or damaged is simply not there.

use hangdog_model::{Scene, Timeline};
use serde::de::DeserializeOwned;
use std::fs::File;
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};

/// For all the files of one report, which keeps it quick.
const MOST_BYTES: u64 = 200 << 20;
const LARGEST_SCRIPT_BYTES: u64 = 100_000;
const HOOK_TAIL_BYTES: u64 = 16 << 10;
const HOOK_TAIL_LINES: usize = 40;
const MOST_NAMES: usize = 12;

pub struct Evidence {
    trials: PathBuf,
    bytes_left: u64,
}

impl Evidence {
    pub fn of(record: &Path) -> Evidence {
        Evidence { trials: record.join("trials"), bytes_left: MOST_BYTES }
    }

    pub fn scene(&mut self, trial: u64) -> Option<Scene> {
        self.read(trial, "scene.json")
    }

    pub fn timeline(&mut self, trial: u64) -> Option<Timeline> {
        self.read(trial, "timeline.json")
    }

    /// The first few names in a trial's folder, sorted.
    pub fn names(&self, trial: u64) -> Vec<String> {
        let entries = std::fs::read_dir(self.trials.join(trial.to_string())).into_iter().flatten().flatten();
        let mut names =
            Vec::from_iter(entries.take(MOST_NAMES).map(|it| it.file_name().to_string_lossy().into_owned()));
        names.sort();
        names
    }

    /// The end of what `--on-hang` printed.
    pub fn on_hang_lines(&self, trial: u64) -> Option<Vec<String>> {
        let file = self.trials.join(trial.to_string()).join("on-hang.log");
        let length = file.symlink_metadata().ok().filter(|it| it.is_file())?.len();
        let mut end = vec![0; length.min(HOOK_TAIL_BYTES) as usize];
        File::open(file).ok()?.read_exact_at(&mut end, length.saturating_sub(HOOK_TAIL_BYTES)).ok()?;
        let lines = Vec::from_iter(String::from_utf8_lossy(&end).lines().map(str::to_owned));
        Some(lines[lines.len().saturating_sub(HOOK_TAIL_LINES)..].to_vec()).filter(|lines| !lines.is_empty())
    }

    /// The script that a search wrote because one line would not do.
    pub fn script(&self) -> Option<String> {
        let file = Some(self.trials.with_file_name("reproduce.sh"));
        let file =
            file.filter(|file| file.symlink_metadata().is_ok_and(|it| it.is_file() && it.len() < LARGEST_SCRIPT_BYTES));
        Some(String::from_utf8_lossy(&std::fs::read(file?).ok()?).into_owned())
    }

    fn read<T: DeserializeOwned>(&mut self, trial: u64, name: &str) -> Option<T> {
        let file = self.trials.join(trial.to_string()).join(name);
        self.bytes_left = self.bytes_left.checked_sub(file.metadata().ok().filter(|it| it.is_file())?.len())?;
        serde_json::from_str(&std::fs::read_to_string(file).ok()?).ok()
    }
}
