//! Tells a signal that was sent to hangdog alone from one that its job has had too.
//!
//! A terminal, a shell's `kill %1`, Slurm and systemd all signal every process of a group, and nothing in a signal says so.
//! The witness is an idle process in that group. What reaches it has reached the job.

use crate::clock::comes_true_within;
use crate::sweep::has_ended;
use hangdog_sys::helper::Role;
use hangdog_sys::signals::{self, Signals, wait_readable};
use std::io::{self, Read, Write};
use std::os::fd::AsFd;
use std::process::{Child, Stdio};
use std::time::Duration;

const ANSWER_SECONDS: f64 = 2.0;
/// The job's signals wait meanwhile, if it is dropped for not answering.
const TIME_TO_DIE: Duration = Duration::from_secs(3);

/// Answers each byte of its input with the signals that it has had since the last, and a zero.
pub(crate) fn serve() -> io::Result<u8> {
    let caught = Signals::catch(&signals::catchable())?;
    hangdog_sys::heritage::block_only([]);
    let mut input = std::fs::File::from(io::stdin().as_fd().try_clone_to_owned()?);
    let mut output = std::fs::File::from(io::stdout().as_fd().try_clone_to_owned()?);
    hangdog_sys::heritage::let_go_of_descriptors();
    while input.read_exact(&mut [0]).is_ok() {
        let had = Vec::from_iter(caught.take().into_iter().map(|signal| signal as u8).chain([0]));
        output.write_all(&had)?;
    }
    Ok(0)
}

pub struct Witness(Child);

impl Witness {
    /// Returns once it is ready.
    pub fn start() -> Option<Witness> {
        let mut command = Role::Witness.command(&());
        let child = command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::null()).spawn().ok()?;
        let mut witness = Witness(child);
        witness.ask().map(|_| witness)
    }

    /// The signals that it has had since it was last asked, or `None` if it is gone.
    pub fn ask(&mut self) -> Option<Vec<i32>> {
        self.0.stdin.as_mut()?.write_all(&[0]).ok()?;
        let (answers, mut bytes) = (self.0.stdout.as_mut()?, [0; 1024]);
        // A signal to this process cuts a wait short.
        (0..100).any(|_| wait_readable(&[answers.as_fd()], ANSWER_SECONDS / 100.0)[0]).then_some(())?;
        let count = answers.read(&mut bytes).ok()?;
        Some(bytes[..count].strip_suffix(&[0])?.iter().map(|&signal| signal.into()).collect())
    }
}

impl Drop for Witness {
    /// It would end by itself, but only after this process, and so as an orphan.
    fn drop(&mut self) {
        // Once it has been reaped along with the orphans, its pid may be a stranger's.
        if !has_ended(&mut self.0) {
            let _ = self.0.kill();
            comes_true_within(TIME_TO_DIE, || has_ended(&mut self.0));
        }
    }
}
