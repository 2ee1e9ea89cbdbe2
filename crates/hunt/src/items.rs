//! Putting items into the job's command line. They go in last, so that nothing in them is taken for a placeholder.

use crate::lists::write_if_changed;
use crate::placeholders::{fill, mentions};
use hangdog_sys::error::Result;
use std::ffi::OsString;
use std::path::Path;

/// Writes the items to `file` if the command reads them from there.
pub fn write_if_read(items: &[String], file: &Path, command: &[OsString]) -> Result<()> {
    if command.iter().any(|argument| mentions(argument, "items_file")) {
        let lines: String = items.iter().flat_map(|item| [item, "\n"]).collect();
        write_if_changed(file, lines.as_bytes())?;
    }
    Ok(())
}

pub fn put_in(items: &[String], file: &Path, command: &[OsString]) -> Vec<OsString> {
    let expand = |argument: &OsString| match argument == "{items}" {
        true => items.iter().map(OsString::from).collect(),
        false => vec![fill(argument, |name| (name == "items_file").then_some(file.as_os_str()))],
    };
    command.iter().flat_map(expand).collect()
}

pub fn command_with(items: &[String], file: &Path, command: &[OsString]) -> Result<Vec<OsString>> {
    write_if_read(items, file, command).map(|()| put_in(items, file, command))
}
