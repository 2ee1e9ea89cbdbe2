//! One command as it was given, with the ways to stop it and to hear from it.

use crate::cancel::Cancel;
use hangdog_model::Finding;
use hangdog_sys::error::Error;
use std::collections::BTreeMap;
use std::ffi::OsString;
use std::path::PathBuf;

#[derive(Clone)]
pub struct Invocation {
    pub verb: String,
    /// The command line, without the program's name and without `--resume`.
    pub arguments: Vec<OsString>,
    /// The flags among those arguments, by their long names, each with its values.
    pub flags: BTreeMap<String, Vec<OsString>>,
    /// The profile that some of the arguments came from.
    pub profile: Option<String>,
    /// The record that is to be continued.
    pub resumed: Option<PathBuf>,
    pub cancel: Cancel,
    pub tell: fn(Message),
}

/// Something that a person should hear before the summary. A number is that of a trial.
pub enum Message<'a> {
    Progress(&'a str),
    Warning(&'a str),
    /// An error that cannot be returned, since another is already on its way.
    Error(&'a Error),
    /// A stall that is not yet a hang, or a job that has long been at one place.
    Stall(&'a Finding, Option<u64>),
    /// A hang of a watched job.
    Hang(&'a Finding),
    /// The first finding of its kind in a loop.
    Found(&'a Finding, u64),
}
