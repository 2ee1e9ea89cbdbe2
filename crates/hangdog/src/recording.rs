//! Opens a command's record, and prints its summary at the end.

use crate::options::RecordOptions;
use crate::{actions, console, interrupts};
use hangdog_model::{Summary, exit_code};
use hangdog_runner::{Invocation, Session};
use hangdog_sys::error::Result;

pub struct Recording {
    session: Session,
    json: bool,
    /// The job's output is being passed through, so the summary goes to stderr.
    pub job_owns_stdout: bool,
}

impl std::ops::Deref for Recording {
    type Target = Session;

    fn deref(&self) -> &Session {
        &self.session
    }
}

impl Recording {
    /// From here on a signal no longer ends hangdog, but cancels its work.
    pub fn open(options: &RecordOptions, invocation: &Invocation, patience: Option<f64>) -> Result<Recording> {
        interrupts::listen(&invocation.cancel)?;
        let session = Session::open(invocation, &options.dir, options.seed, patience)?;
        Ok(Recording { session, json: options.json, job_owns_stdout: false })
    }

    /// Ends the record, prints the usual summary, and gives the exit code of the worst trial.
    pub fn finish(&self, result: Result<()>) -> Result<u8> {
        let summary = self.close(&result);
        self.conclude(&summary, &hangdog_report::text_summary(&summary), result, summary.counts.worst().exit_code())
    }

    /// Prints the summary as JSON or as `text`. Gives `code`, unless an error or a signal ended the work.
    pub fn conclude(&self, summary: &Summary, text: &str, result: Result<()>, code: u8) -> Result<u8> {
        if self.json {
            console::print_document(&console::json(summary))?;
        } else if result.is_ok() || summary.counts.total() > 0 {
            if self.job_owns_stdout { console::say(text.trim_end()) } else { console::print(text) }
        }
        if console::is_in_github_actions() {
            actions::publish(&self.data(None));
        }
        result.map(|()| summary.end.interrupted_by.map_or(code, exit_code::interrupted))
    }
}
