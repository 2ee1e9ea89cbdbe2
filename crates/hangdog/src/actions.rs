//! Under GitHub Actions: the step's summary, and annotations.

use crate::console;
use hangdog_report::{ReportData, github};
use std::io::Write;
use std::path::PathBuf;

/// A larger summary is dropped whole.
const LARGEST_SUMMARY_BYTES: u64 = 1 << 20;

pub fn publish(data: &ReportData) {
    let workspace = std::env::var_os("GITHUB_WORKSPACE").map_or_else(std::env::current_dir, std::fs::canonicalize);
    // The runner reads both streams, and stdout may have to be one JSON document.
    console::command_the_runner(&github::annotations(data, &workspace.unwrap_or_default()));
    let Some(path) = std::env::var_os("GITHUB_STEP_SUMMARY").map(PathBuf::from) else { return };
    let text = format!("\n{}", hangdog_report::markdown(data));
    let append = || {
        let mut file = std::fs::File::options().append(true).create(true).open(&path)?;
        if file.metadata()?.len() + text.len() as u64 > LARGEST_SUMMARY_BYTES {
            return Err(std::io::Error::other("it would grow past GitHub's 1 MiB"));
        }
        file.write_all(text.as_bytes())
    };
    if let Err(error) = append() {
        console::warn(&format!("nothing was added to the step summary {}: {error}", path.display()));
    }
}
