//! What a supervisor and its keeper say to each other over the keeper's standard input and output.

use crate::cluster::Hosts;
use hangdog_judge::Patience;
use hangdog_model::{Exit, Finding, OsText, Pid, Scene, Trial};
use hangdog_probe::CodeGlobs;
use regex::Regex;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use std::io::{self, Read, Write};

const LARGEST_FRAME: usize = 1 << 30;
/// A busy keeper says something at least this often.
pub const HEARTBEAT_SECONDS: f64 = 5.0;

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Job {
    pub command: Vec<OsText>,
    /// Added to the keeper's own.
    pub environment: Vec<(String, OsText)>,
    pub folder: Option<OsText>,
    /// Start this many copies, as torchrun would.
    pub ranks: Option<u32>,
    pub chaos: Option<ChaosOrder>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct ChaosOrder {
    pub recipe: String,
    pub role: hangdog_model::chaos::ChaosRole,
    pub seed: u64,
}

/// What the user has said about how the job is to be read. Every host that examines it is told.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Judging {
    /// Regular expressions for the names of what is only housekeeping.
    pub ignore: Vec<String>,
    pub code: CodeGlobs,
    /// The file that each look is logged to, and what to call the trial there.
    pub log: Option<(OsText, String)>,
}

impl Judging {
    pub(crate) fn ignored(&self) -> Vec<Regex> {
        self.ignore.iter().flat_map(|text| Regex::new(text)).collect()
    }
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Spec {
    pub job: Job,
    pub hosts: Hosts,
    pub patience: Patience,
    pub timeout_seconds: Option<f64>,
    pub progress: Option<String>,
    pub judging: Judging,
    pub pty: bool,
    pub shim: bool,
    pub forward_output: bool,
    /// Send the log even if the trial passes.
    pub keep_log: bool,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Hook {
    pub script: String,
    pub environment: Vec<(String, OsText)>,
    pub folder: Option<OsText>,
    /// The file that its output is added to.
    pub log: OsText,
    pub timeout_seconds: Option<f64>,
}

#[derive(Debug, Serialize, Deserialize)]
pub enum Request {
    Trial(Box<Spec>),
    /// What a hook leaves running stays until the keeper ends.
    Hook(Hook),
    /// Ends the job: after its verdict, or before it to interrupt it.
    End,
    /// The same, after a last look at a job that has no verdict yet.
    Interrupt,
    /// The same as `End`, with no grace.
    Kill,
    /// Keeps a hung job alive, even without a supervisor, until the keeper is signalled.
    Hold,
    Pause,
    Resume,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Stream {
    Stdout,
    Stderr,
}

#[derive(Debug, Default, Serialize, Deserialize)]
pub struct Outcome {
    pub trial: Trial,
    /// What a hung or slow job looked like.
    pub scene: Option<Scene>,
    /// The last scene that was taken for work, which explains a hang that was missed.
    pub acquittal: Option<Scene>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Survivor {
    pub pid: Pid,
    pub name: String,
    pub state: char,
    pub wchan: String,
}

#[derive(Debug, Serialize, Deserialize)]
pub enum HookEnd {
    Exited(Exit),
    TimedOut,
    Interrupted,
}

/// A trial gives `CouldNotStart`, `Exhausted` or `Unreachable`, or any number of the first six and then `Ended`.
#[derive(Debug, Serialize, Deserialize)]
pub enum Reply {
    Output(Stream, Vec<u8>),
    /// The head and tail of all output so far. It comes before the outcome that it belongs to.
    Log(Vec<u8>),
    /// What the job is waiting on, while a hang is suspected.
    Status(Option<String>),
    /// A stall that has lasted a while, and is not yet a hang.
    Suspected(Box<Finding>),
    /// The last look after `Interrupt`. Its finding is a hang if the job was stalled, and else says what it was doing.
    Interrupted(Box<Outcome>),
    /// The job is hung or out of time, and stays alive until `End` or `Hold`.
    Judged(Box<Outcome>),
    /// `outcome` is empty after `Judged`, and for a trial that was interrupted.
    Ended {
        outcome: Option<Box<Outcome>>,
        survivors: Vec<Survivor>,
    },
    CouldNotStart(String),
    /// In place of a trial: this machine lacks the processes, the memory or the room for one.
    Exhausted(String),
    /// In place of a trial: a host that it needs cannot be had.
    Unreachable(String),
    HookEnded(HookEnd),
    Alive,
}

const JSON: u8 = 0;
const STDOUT: u8 = 1;
const STDERR: u8 = 2;
const LOG: u8 = 3;

/// It ends in a line feed, for Slurm holds back the rest of a line.
fn write_frame(to: &mut impl Write, kind: u8, payload: &[u8]) -> io::Result<()> {
    to.write_all(&[&[kind][..], &(payload.len() as u32).to_le_bytes(), payload, b"\n"].concat())
}

fn read_frame(from: &mut impl Read) -> io::Result<(u8, Vec<u8>)> {
    let mut header = [0; 5];
    from.read_exact(&mut header)?;
    let [kind, length @ ..] = header;
    let length = u32::from_le_bytes(length) as usize;
    if length > LARGEST_FRAME {
        return Err(io::Error::new(io::ErrorKind::InvalidData, "an oversized message"));
    }
    // The length is not trusted with more memory than a usual frame takes.
    let mut payload = Vec::with_capacity(length.min(1 << 20) + 1);
    from.take(length as u64 + 1).read_to_end(&mut payload)?;
    let is_whole = payload.len() > length && payload.pop() == Some(b'\n');
    if is_whole { Ok((kind, payload)) } else { Err(io::ErrorKind::UnexpectedEof.into()) }
}

pub fn send(to: &mut impl Write, message: &impl Serialize) -> io::Result<()> {
    write_frame(to, JSON, &serde_json::to_vec(message)?)
}

pub fn receive<T: DeserializeOwned>(from: &mut impl Read) -> io::Result<T> {
    Ok(serde_json::from_slice(&read_frame(from)?.1)?)
}

impl Reply {
    pub(crate) fn write(&self, to: &mut impl Write) -> io::Result<()> {
        match self {
            Reply::Output(Stream::Stdout, bytes) => write_frame(to, STDOUT, bytes),
            Reply::Output(Stream::Stderr, bytes) => write_frame(to, STDERR, bytes),
            Reply::Log(bytes) => write_frame(to, LOG, bytes),
            _ => send(to, self),
        }
    }

    pub(crate) fn read(from: &mut impl Read) -> io::Result<Reply> {
        Ok(match read_frame(from)? {
            (STDOUT, bytes) => Reply::Output(Stream::Stdout, bytes),
            (STDERR, bytes) => Reply::Output(Stream::Stderr, bytes),
            (LOG, bytes) => Reply::Log(bytes),
            (_, json) => serde_json::from_slice(&json)?,
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    proptest::proptest! {
        #[test]
        fn a_frame_comes_back_whole_or_not_at_all(bytes: Vec<u8>, cut: proptest::sample::Index) {
            let mut sent = Vec::new();
            Reply::Log(bytes.clone()).write(&mut sent).unwrap();
            proptest::prop_assert!(matches!(Reply::read(&mut &sent[..]), Ok(Reply::Log(received)) if received == bytes));
            proptest::prop_assert!(Reply::read(&mut &sent[..cut.index(sent.len())]).is_err());
            proptest::prop_assert!(receive::<crate::cluster::wire::Report>(&mut &sent[..]).is_err());
            let _ = Reply::read(&mut &bytes[..]);
        }
    }
}
