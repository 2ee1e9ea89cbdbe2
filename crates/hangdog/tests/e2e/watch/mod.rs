//! `hangdog watch`, on jobs that are acted on while they run.

mod passing;
mod servers;
mod suites;
mod telling;

use crate::support::{Finished, Scratch, wait_for};
use serde_json::Value;
use std::os::unix::process::CommandExt;
use std::process::Child;

/// A hangdog in a process group of its own, whose stderr is the file `stderr`.
struct Watched {
    scratch: Scratch,
    hangdog: Child,
}

impl Watched {
    fn start(flags: &str, job: &str) -> Watched {
        let scratch = Scratch::new();
        let stderr = std::fs::File::create(scratch.path("stderr")).unwrap();
        let mut command = scratch.hangdog(&format!("watch {flags} -- {job}"));
        let hangdog = command.process_group(0).stderr(stderr).spawn().unwrap();
        Watched { scratch, hangdog }
    }

    /// Starts a job of `watched.py`.
    fn scenario(flags: &str, name: &str) -> Watched {
        Watched::start(flags, &format!("python3 JOBS/watched.py {name}"))
    }

    /// Waits for the job to write a number to a file.
    fn number(&self, file: &str) -> i32 {
        wait_for(file, || self.scratch.read(file).parse().ok())
    }

    /// Waits for a status of which `holds` is true.
    #[track_caller]
    fn status(&self, holds: impl Fn(&Value) -> bool) -> Value {
        wait_for("a status", || {
            let status: Value = serde_json::from_str(&self.scratch.read(".hangdog/latest/status.json")).ok()?;
            assert!(holds(&status) || status["state"] != "ended", "{status}\n{}", self.scratch.read("stderr"));
            holds(&status).then_some(status)
        })
    }

    fn finish(self) -> (Scratch, Finished) {
        let finished = Finished::of(self.hangdog);
        let stderr = self.scratch.read("stderr");
        (self.scratch, Finished { stderr, ..finished })
    }
}
