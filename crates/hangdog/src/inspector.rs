//! The process that looks at a job for `hangdog inspect`.
//!
//! A thread that is being single-stepped dies of SIGTRAP if its tracer is killed. So the tracer is not hangdog, but a
//! child in a process group of its own, which lets go of the job once its input closes.

use crate::error::{Error, Result};
use crate::{console, interrupts};
use hangdog_model::exit_code;
use hangdog_trial::cluster::Hosts;
use hangdog_trial::{Judging, Outcome, Target};
use serde::{Deserialize, Serialize};
use std::io::{self, BufRead, Write};
use std::os::unix::process::CommandExt;
use std::process::{Command, Stdio};
use std::time::Duration;

/// Makes this program an inspector.
pub const ARGUMENT: &str = "--inspector";
/// Not `hangdog`, so that it outlives a kill by that name.
const NAME: &str = "hd-inspector";
const POLL: Duration = Duration::from_millis(10);

#[derive(Serialize, Deserialize)]
pub struct Question {
    pub target: Target,
    pub hosts: Hosts,
    pub patience_seconds: f64,
    pub judging: Judging,
}

/// As `hangdog_trial::inspect_across` gives it.
pub type Answer = Result<Option<Outcome>, String>;

pub fn ask(question: &Question) -> Result<Answer> {
    let mut command = Command::new("/proc/self/exe");
    hangdog_trial::signals::in_own_group(&mut command)
        .arg0(NAME)
        .arg(ARGUMENT)
        .stdin(Stdio::piped())
        .stdout(Stdio::piped());
    let mut child = command.spawn().map_err(|error| Error::from(error).about("the inspector could not be started"))?;
    let mut input = child.stdin.take();
    input.iter_mut().try_for_each(|input| writeln!(input, "{}", serde_json::json!(question)))?;
    let reader = std::thread::spawn(move || child.wait_with_output());
    while !reader.is_finished() {
        input.take_if(|_| interrupts::is_stopping());
        std::thread::sleep(POLL);
    }
    let output = reader.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic))?;
    serde_json::from_slice(&output.stdout)
        .map_err(|_| Error::internal(format!("the inspector gave no answer, and ended with {}", output.status)))
}

pub fn serve() -> Result<u8> {
    let _ = std::fs::write("/proc/self/comm", NAME);
    interrupts::listen()?;
    let Some(Ok(line)) = io::stdin().lock().lines().next() else { return Ok(exit_code::OK) };
    let Question { target, hosts, patience_seconds, judging } = serde_json::from_str(&line).map_err(io::Error::from)?;
    std::thread::spawn(|| {
        let _ = io::copy(&mut io::stdin(), &mut io::sink());
        interrupts::stop_all();
    });
    let answer: Answer =
        hangdog_trial::inspect_across(&target, &hosts, patience_seconds, judging, interrupts::is_stopping);
    console::print_document(&serde_json::to_string(&answer).map_err(io::Error::from)?).map(|()| exit_code::OK)
}
