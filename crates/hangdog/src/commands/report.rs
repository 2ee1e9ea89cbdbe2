//! `hangdog report`

use crate::options::DEFAULT_DIR;
use crate::{arguments, console};
use clap::{Args, ValueEnum};
use hangdog_model::{OsText, Start, exit_code};
use hangdog_record::Evidence;
use hangdog_report::{Pool, ReportData, Trace, text};
use hangdog_runner::reading;
use hangdog_sys::error::{Error, Result};
use std::ffi::OsString;
use std::path::{Path, PathBuf};

const EXAMPLES: &str = "Examples:
  hangdog report
  hangdog report --format markdown | gh issue create --title 'Hang in all_reduce' --body-file -
  hangdog report --format junit > junit.xml
  hangdog report --all --format html > nightly.html

Exit status: 0 whatever the record holds, or 2 if there is no such record.";

#[derive(Clone, Copy, PartialEq, Eq, ValueEnum)]
enum Format {
    Text,
    Json,
    /// For a ticket
    #[value(alias = "md")]
    Markdown,
    /// One page that needs no network
    Html,
    /// For a CI system
    Junit,
    /// For Perfetto
    Trace,
}

#[derive(Args)]
#[command(after_help = EXAMPLES)]
pub struct Options {
    /// A record's folder or name. Several of one job give rates by commit, host and test [default: the latest]
    #[arg(value_name = "RECORD")]
    records: Vec<PathBuf>,
    /// Add every other record of the same job
    #[arg(long)]
    all: bool,
    /// What to print
    #[arg(long, default_value = "text")]
    format: Format,
    /// The same as --format json
    #[arg(long)]
    json: bool,
    /// The folder that records are kept in
    #[arg(long, value_name = "DIR", default_value = DEFAULT_DIR)]
    dir: PathBuf,
}

/// The verb, and the command after `--`.
fn job_of(start: &Start) -> (&str, Vec<&OsText>) {
    (&start.command, start.arguments.iter().skip_while(|word| word.to_os_string() != "--").collect())
}

/// What a record tried, by which two records are compared. With no command after `--`, as in `stress`, the flags are
/// all that says what was tried.
fn subject_of(start: &Start) -> (&str, Vec<OsString>) {
    let mut words = Vec::from_iter(start.arguments.iter().map(OsText::to_os_string));
    if let (_, job @ [_, ..]) = arguments::split(&words) {
        return (&start.command, job.to_vec());
    }
    words.retain(|word| word != "--json");
    for flag in ["--seed", "--dir"] {
        arguments::take(&mut words, flag);
    }
    (&start.command, words)
}

/// Oldest first, each once.
fn chosen(options: &Options) -> Result<Vec<PathBuf>> {
    let named = options.records.iter().map(|name| Some(name.as_path()));
    let names = named.chain(options.records.is_empty().then_some(None));
    let mut folders: Vec<PathBuf> =
        names.map(|name| hangdog_record::find(&options.dir, name)).collect::<Result<_, _>>()?;
    let first = hangdog_record::first_start(&folders[0])?;
    for folder in &folders[1..] {
        if job_of(&hangdog_record::first_start(folder)?) != job_of(&first) {
            let message =
                format!("{} and {} are records of different commands", folders[0].display(), folder.display());
            return Err(Error::usage(message).hint("`hangdog list` shows each one's; --all takes those that match"));
        }
    }
    if options.all {
        let is_alike = |folder: &PathBuf| {
            hangdog_record::first_start(folder).is_ok_and(|it| subject_of(&it) == subject_of(&first))
        };
        let others = hangdog_record::list(folders[0].parent().unwrap_or(&options.dir)).into_iter().filter(is_alike);
        folders.extend(others.filter_map(|folder| folder.canonicalize().ok()));
    }
    folders.sort_by(|a, b| (a.file_name(), a).cmp(&(b.file_name(), b)));
    folders.dedup();
    if folders.len() > 1 && hangdog_report::is_search(&first.command) {
        let message =
            format!("`hangdog {}` chooses its trials, so the rates of its records cannot be added", first.command);
        return Err(Error::usage(message).hint("give one record at a time"));
    }
    Ok(folders)
}

fn pooled(folders: &[PathBuf]) -> Result<ReportData> {
    let mut pool = Pool::default();
    for folder in folders {
        hangdog_record::read(folder, |event| pool.add(folder, event))?;
    }
    Ok(pool.finish(folders[0].parent().unwrap_or(Path::new("/"))))
}

fn trace(folders: &[PathBuf]) -> Result<String> {
    let mut trace = Trace::default();
    for folder in folders {
        let mut evidence = Evidence::of(folder);
        hangdog_record::read(folder, |event| trace.add(&event, |trial| evidence.timeline(trial)))?;
    }
    Ok(trace.finish())
}

fn rendered(folders: &[PathBuf], format: Format) -> Result<String> {
    let data = || match folders {
        [one] if format == Format::Html => reading::read(one).map(|data| reading::with_exhibits(data, one)),
        [one] => reading::read(one),
        several => pooled(several),
    };
    Ok(match format {
        Format::Text => data().map(|it| hangdog_report::text_summary(&it.summary) + &text::error(&it.summary.end))?,
        Format::Json => console::json(&data()?.summary),
        Format::Markdown => hangdog_report::markdown(&data()?),
        Format::Html => hangdog_report::html(&data()?),
        Format::Junit => hangdog_report::junit(&data()?),
        Format::Trace => trace(folders)?,
    })
}

pub fn run(options: &Options) -> Result<u8> {
    let format = if options.json { Format::Json } else { options.format };
    match rendered(&chosen(options)?, format)? {
        text if format == Format::Text => console::print(&text),
        document => console::print_document(&document)?,
    }
    Ok(exit_code::OK)
}
