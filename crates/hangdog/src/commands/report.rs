//! `hangdog report`

use crate::console;
use crate::error::Result;
use crate::options::DEFAULT_DIR;
use clap::{Args, ValueEnum};
use hangdog_model::exit_code;
use hangdog_report::{Tally, text};
use std::path::PathBuf;

#[derive(Clone, Copy, PartialEq, Eq, ValueEnum)]
enum Format {
    Text,
    Json,
}

#[derive(Args)]
pub struct Options {
    /// The record's folder or name [default: the latest]
    record: Option<PathBuf>,
    #[arg(long, default_value = "text")]
    format: Format,
    /// The same as --format json
    #[arg(long)]
    json: bool,
    /// The folder that records are kept in
    #[arg(long, value_name = "DIR", default_value = DEFAULT_DIR)]
    dir: PathBuf,
}

pub fn run(options: &Options) -> Result<u8> {
    let folder = hangdog_record::find(&options.dir, options.record.as_deref())?;
    let mut tally = Tally::default();
    hangdog_record::read(&folder, |event| tally.add(&event))?;
    let summary = tally.summary(&folder.to_string_lossy());
    if options.json || options.format == Format::Json {
        console::print_json(&summary)
    } else {
        console::print(&text::summary(&summary))
    }
    Ok(exit_code::OK)
}
