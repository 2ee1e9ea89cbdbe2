//! `hangdog list`

use crate::console;
use crate::options::DEFAULT_DIR;
use clap::Args;
use hangdog_model::inventory::{Listed, Listing};
use hangdog_model::{FORMAT, exit_code, words};
use hangdog_report::text::{self, plain};
use hangdog_runner::reading;
use hangdog_sys::error::Result;
use std::path::{Path, PathBuf};

const EXAMPLES: &str = "Example:
  hangdog list -n 5

Exit status: 0, whatever the records hold.";

#[derive(Args)]
#[command(after_help = EXAMPLES)]
pub struct Options {
    /// Show only the newest N
    #[arg(short = 'n', long, value_name = "N")]
    last: Option<usize>,
    /// Print one JSON document
    #[arg(long)]
    json: bool,
    /// The folder that records are kept in
    #[arg(long, value_name = "DIR", default_value = DEFAULT_DIR)]
    dir: PathBuf,
}

/// One record that cannot be read must not hide the others.
fn listed(folder: &Path) -> Listed {
    let folder = std::path::absolute(folder).unwrap_or_default();
    reading::read(&folder).map(|data| data.listed()).unwrap_or_else(|error| Listed {
        record: folder.to_string_lossy().into_owned(),
        verdict: "unreadable".to_owned(),
        summary: error.to_string(),
        ..Listed::default()
    })
}

fn row(listed: &Listed) -> Vec<String> {
    let name = Path::new(&listed.record).file_name().unwrap_or_default().to_string_lossy();
    let ending = [
        listed.unfinished.map(|unfinished| unfinished.name()),
        listed.interrupted_by.map(|_| "interrupted"),
        listed.error.as_ref().map(|_| "error"),
    ];
    let ending = ending.into_iter().flatten().next().unwrap_or(if listed.command.is_empty() { "" } else { "finished" });
    let job = if listed.command.is_empty() {
        listed.summary.clone()
    } else {
        words::clipped(&shell_words::join(&listed.job), 60)
    };
    [&name, &*listed.verdict, ending, &text::counts(listed.counts), &job].map(plain).into()
}

pub fn run(options: &Options) -> Result<u8> {
    let folders = hangdog_record::list(&options.dir).into_iter().take(options.last.unwrap_or(usize::MAX));
    let records = Vec::from_iter(folders.map(|folder| listed(&folder)));
    if options.json {
        console::print_document(&console::json(&Listing { format: FORMAT, records }))?;
    } else if records.is_empty() {
        console::say(&format!("there is no record in {}", plain(&options.dir.to_string_lossy())));
    } else {
        let heading = ["RECORD", "VERDICT", "STATE", "TRIALS", "JOB"].map(str::to_owned).into();
        console::print(&text::table("", &Vec::from_iter([heading].into_iter().chain(records.iter().map(row)))));
    }
    Ok(exit_code::OK)
}
