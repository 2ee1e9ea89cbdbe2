//! Reads back the files that were kept of trials. One that is missing or damaged is simply not there.

use hangdog_model::{Scene, Timeline};
use serde::de::DeserializeOwned;
use std::path::{Path, PathBuf};

/// For all the files of one report, which keeps it quick.
const MOST_BYTES: u64 = 200 << 20;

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

    fn read<T: DeserializeOwned>(&mut self, trial: u64, name: &str) -> Option<T> {
        let file = self.trials.join(trial.to_string()).join(name);
        self.bytes_left = self.bytes_left.checked_sub(file.metadata().ok().filter(|it| it.is_file())?.len())?;
        serde_json::from_str(&std::fs::read_to_string(file).ok()?).ok()
    }
}
