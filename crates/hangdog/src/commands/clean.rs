//! `hangdog clean`

use crate::options::DEFAULT_DIR;
use crate::{console, units};
use clap::{ArgGroup, Args};
use hangdog_model::{Unfinished, exit_code, words};
use hangdog_record::Stored;
use hangdog_report::text::plain;
use hangdog_runner::reading;
use hangdog_sys::error::{Error, Result};
use std::path::PathBuf;

const EXAMPLES: &str = "Examples:
  hangdog clean --older-than 30d
  hangdog clean --max-size 2G --dry-run

A record that is running, or that you have renamed, is never removed, nor is a file that hangdog did not write.

Exit status: 0, or 2 for a mistake on the command line.";

#[derive(Args)]
#[command(after_help = EXAMPLES, group = ArgGroup::new("rule").required(true).multiple(true))]
pub struct Options {
    /// Remove the records that were last written to longer ago than this
    #[arg(long, value_name = "DUR", value_parser = units::duration, group = "rule")]
    older_than: Option<f64>,
    /// Remove the oldest records until the rest take at most this, such as 500M
    #[arg(long, value_name = "SIZE", value_parser = units::size, group = "rule")]
    max_size: Option<u64>,
    /// Remove all but the newest N
    #[arg(long, value_name = "N", group = "rule")]
    keep: Option<usize>,
    /// Remove them all
    #[arg(long, group = "rule", conflicts_with = "keep")]
    all: bool,
    /// Only say what would be removed
    #[arg(long)]
    dry_run: bool,
    /// The folder that records are kept in
    #[arg(long, value_name = "DIR", default_value = DEFAULT_DIR)]
    dir: PathBuf,
}

fn reason_to_keep(record: &Stored) -> Option<String> {
    match reading::read(&record.folder).map(|data| data.summary.unfinished) {
        Ok(None | Some(Unfinished::Killed)) => None,
        Ok(Some(Unfinished::Running)) => Some("it is running".to_owned()),
        Ok(Some(Unfinished::Unknown)) => Some("it has not finished, and may be running on another host".to_owned()),
        Err(error) => Some(error.to_string()),
    }
}

pub fn run(options: &Options) -> Result<u8> {
    let mut records = Vec::from_iter(hangdog_record::list(&options.dir).iter().filter_map(|folder| Stored::at(folder)));
    records.sort_by(|a, b| (a.modified, &a.folder).cmp(&(b.modified, &b.folder)));
    let total: u64 = records.iter().map(|record| record.bytes).sum();
    let (mut removed, mut freed, mut result) = (0, 0, Ok(exit_code::OK));
    let verb = if options.dry_run { "would remove" } else { "removed" };
    for (index, record) in records.iter().enumerate() {
        let age = record.modified.elapsed().unwrap_or_default().as_secs_f64();
        let is_due = options.all
            || options.older_than.is_some_and(|seconds| age > seconds)
            || options.max_size.is_some_and(|most| total - freed > most)
            || options.keep.is_some_and(|newest| records.len() - index > newest);
        if !is_due {
            continue;
        }
        let name = plain(&record.folder.file_name().unwrap_or_default().to_string_lossy());
        let line = match reason_to_keep(record) {
            Some(reason) => format!("kept {name}: {}", plain(&reason)),
            None => match if options.dry_run { Ok(true) } else { record.remove() } {
                Ok(is_gone) => {
                    (removed, freed) = (removed + 1, freed + record.bytes);
                    format!("{verb} {name}{}", if is_gone { "" } else { ", but for files that hangdog did not write" })
                }
                Err(hangdog_record::Error::InUse(_)) => format!("kept {name}: it is running"),
                Err(error) => {
                    result = Err(Error::internal(error.to_string()));
                    format!("kept {name}: {}", plain(&error.to_string()))
                }
            },
        };
        console::print(&(line + "\n"));
    }
    let [gone, left] = [(removed, freed), (records.len() as u64 - removed, total - freed)]
        .map(|(count, bytes)| format!("{} ({})", words::counted(count, "record"), words::bytes(bytes)));
    console::print(&format!("{verb} {gone}, which leaves {left}\n"));
    result
}
