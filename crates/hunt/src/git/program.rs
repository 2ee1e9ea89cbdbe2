//! One run of the `git` program, with a deadline: a filter or a network file system can hang it.

use hangdog_model::words;
use hangdog_runner::Cancel;
use hangdog_sys::error::{Error, Result};
use hangdog_sys::signals::in_own_group;
use rustix::process::{Pid, Signal, kill_process_group};
use std::ffi::OsStr;
use std::fs::File;
use std::io::{self, Read, Seek};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, ExitStatus, Stdio};
use std::time::{Duration, Instant};

/// Set when hangdog runs from a git hook or alias. They would point every command at the user's checkout.
const LOCATION_VARIABLES: [&str; 5] = ["GIT_DIR", "GIT_WORK_TREE", "GIT_INDEX_FILE", "GIT_COMMON_DIR", "GIT_PREFIX"];
/// A checkout may have to download large files.
const DEADLINE: Duration = Duration::from_secs(2 * 3600);
/// Long enough to finish a checkout, or to put one back.
const DEADLINE_AFTER_INTERRUPT: Duration = Duration::from_secs(60);
/// In which git removes its lock files.
const GRACE: Duration = Duration::from_secs(2);

pub struct Git {
    command: Command,
    deadline: Duration,
    cancel: Cancel,
}

pub fn git(folder: &Path, words: &str, cancel: &Cancel) -> Git {
    let mut command = Command::new("git");
    command.arg("-C").arg(folder).args(["--no-optional-locks", "--literal-pathspecs"]);
    for setting in ["core.hooksPath=/dev/null", "core.fsmonitor=false", "submodule.recurse=false", "gc.auto=0"] {
        command.args(["-c", setting]);
    }
    for name in LOCATION_VARIABLES {
        command.env_remove(name);
    }
    // In its own group, so that Ctrl-C does not leave a checkout half done.
    in_own_group(&mut command).args(words.split(' ')).env("GIT_TERMINAL_PROMPT", "0").stdin(Stdio::null());
    Git { command, deadline: DEADLINE, cancel: cancel.clone() }
}

pub fn path_of(bytes: &[u8]) -> PathBuf {
    OsStr::from_bytes(bytes).into()
}

fn wait(child: &mut Child, mut limit: Duration, cancel: &Cancel) -> io::Result<Option<ExitStatus>> {
    let since = Instant::now();
    while since.elapsed() < limit && child.try_wait()?.is_none() {
        std::thread::sleep((since.elapsed() / 10).clamp(Duration::from_micros(200), Duration::from_millis(100)));
        if cancel.is_stopping() {
            limit = limit.min(since.elapsed() + DEADLINE_AFTER_INTERRUPT);
        }
    }
    child.try_wait()
}

fn content(mut file: File) -> io::Result<Vec<u8>> {
    let mut bytes = Vec::new();
    file.rewind().and_then(|()| file.read_to_end(&mut bytes)).map(|_| bytes)
}

impl Git {
    pub fn arg(mut self, argument: impl AsRef<OsStr>) -> Self {
        self.command.arg(argument);
        self
    }

    pub fn bytes(mut self) -> Result<Vec<u8>> {
        // Unlike a pipe, these need no reader while we wait, and cannot be held open by what git leaves behind.
        let in_memory = || rustix::fs::memfd_create("git", rustix::fs::MemfdFlags::CLOEXEC).map_err(io::Error::from);
        let (output, complaints) = (File::from(in_memory()?), File::from(in_memory()?));
        let started = self.command.stdout(output.try_clone()?).stderr(complaints.try_clone()?).spawn();
        let mut child = started.map_err(|error| match error.kind() {
            io::ErrorKind::NotFound => Error::usage(format!("cannot run git: {error}")).hint("install git"),
            _ => Error::from(error).about("cannot run git"),
        })?;
        let since = Instant::now();
        match wait(&mut child, self.deadline, &self.cancel)? {
            Some(status) if status.success() => Ok(content(output)?),
            Some(_) => {
                let complaint = String::from_utf8_lossy(&content(complaints)?).into_owned();
                Err(Error::internal(format!("git says: {}", Vec::from_iter(complaint.split_whitespace()).join(" "))))
            }
            None => {
                let waited = words::duration(since.elapsed().as_secs_f64());
                for signal in [Signal::TERM, Signal::KILL] {
                    let _ = kill_process_group(Pid::from_child(&child), signal);
                    if wait(&mut child, GRACE, &self.cancel)?.is_some() {
                        break;
                    }
                }
                Err(Error::internal(format!("git was still running after {waited}, and was ended"))
                    .hint("a filter such as Git LFS may be waiting for its server"))
            }
        }
    }

    pub fn run(self) -> Result<()> {
        self.bytes().map(drop)
    }

    pub fn text(self) -> Result<String> {
        Ok(String::from_utf8_lossy(&self.bytes()?).trim_end().to_owned())
    }

    pub fn path(self) -> Result<PathBuf> {
        let line = self.bytes()?;
        Ok(path_of(line.strip_suffix(b"\n").unwrap_or(&line)))
    }

    /// For a command given `-z`.
    pub fn paths(self) -> Result<Vec<PathBuf>> {
        Ok(self.bytes()?.split(|&byte| byte == 0).filter(|name| !name.is_empty()).map(path_of).collect())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_git_that_hangs_is_ended() {
        let stuck = git(Path::new("/"), "-c", &Cancel::default()).arg("alias.stuck=!exec sleep 1000").arg("stuck");
        let error = Git { deadline: Duration::from_millis(50), ..stuck }.run().unwrap_err();
        assert!(error.to_string().contains("still running"), "{error}");
    }
}
