//! `hangdog status`

use crate::console;
use crate::options::DEFAULT_DIR;
use clap::Args;
use hangdog_model::{FORMAT, JobState, Status, Unfinished, exit_code};
use hangdog_runner::reading;
use hangdog_sys::error::Result;
use std::path::{Path, PathBuf};
use std::time::SystemTime;

/// A watcher renews its status every few seconds. One that has not for this long is frozen, or its host is gone.
const LONGEST_SILENCE_SECONDS: u64 = 120;

const EXAMPLES: &str = "Examples:
  hangdog status
  hangdog status --dir /var/run/hangdog --json

Exit status: 0 working, idle or ended, 3 hung now, 2 no such record, 70 its watcher is gone.";

#[derive(Args)]
#[command(after_help = EXAMPLES)]
pub struct Options {
    /// A record's folder or name [default: the latest]
    #[arg(value_name = "RECORD")]
    record: Option<PathBuf>,
    /// Print one JSON document
    #[arg(long)]
    json: bool,
    /// The folder that records are kept in
    #[arg(long, value_name = "DIR", default_value = DEFAULT_DIR)]
    dir: PathBuf,
}

/// For the record of another command, or of a watch that has only just begun.
fn from_the_log(folder: &Path) -> Result<Status> {
    let summary = reading::read(folder)?.summary;
    let state = match summary.unfinished {
        None => JobState::Ended,
        Some(Unfinished::Running) => JobState::Working,
        Some(_) => JobState::Unwatched,
    };
    Ok(Status { format: FORMAT, state, hangs: summary.counts.hang, ..Status::default() })
}

fn read(folder: &Path) -> Result<Status> {
    // Asked first, so that a job that ends meanwhile is not taken for an unwatched one.
    let is_locked = hangdog_record::is_being_written(folder);
    let Some(mut status) = hangdog_record::read_status(folder) else { return from_the_log(folder) };
    // A network file system may keep each host's locks apart.
    let is_of_this_host = hangdog_record::first_start(folder)?.host == hangdog_sys::proc::hostname();
    let silence = SystemTime::UNIX_EPOCH.elapsed().map_or(0, |now| now.as_secs().saturating_sub(status.updated));
    // The watcher of a suspended job is suspended with it.
    let is_suspended = is_locked == Some(true) && status.state == JobState::Idle;
    let is_gone = is_locked == Some(false) && is_of_this_host || silence > LONGEST_SILENCE_SECONDS && !is_suspended;
    if is_gone && status.state != JobState::Ended {
        status.state = JobState::Unwatched;
    }
    Ok(status)
}

pub fn run(options: &Options) -> Result<u8> {
    let folder = hangdog_record::find(&options.dir, options.record.as_deref())?;
    let status = Status { record: folder.to_string_lossy().into_owned(), ..read(&folder)? };
    match options.json {
        true => console::print_document(&console::json(&status))?,
        false => console::print(&hangdog_report::status::line(&status)),
    }
    Ok(match status.state {
        JobState::Hung => exit_code::HANG,
        JobState::Unwatched => exit_code::INTERNAL,
        JobState::Working | JobState::Idle | JobState::Ended => exit_code::OK,
    })
}
