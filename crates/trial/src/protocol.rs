//! What a supervisor and its keeper say to each other over the keeper's standard input and output.

use hangdog_judge::Patience;
use hangdog_model::{Exit, Finding, Note, OsText, Pid, Scene, Trial};
use hangdog_probe::CodeGlobs;
use hangdog_sys::frames::{read_frame, send, write_frame};
use hangdog_sys::heritage::SignalHeritage;
use regex::Regex;
use serde::{Deserialize, Serialize};
use std::io::{self, Read, Write};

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

/// Where a job may have processes, and how hangdog gets there.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Hosts {
    /// Without any, the steps that the job's `srun`s are granted are followed.
    pub names: Vec<String>,
    /// A command that runs its further arguments on `{host}`.
    pub via: Vec<String>,
    /// hangdog's own path there. Without it, no other host is looked at.
    pub program: Option<OsText>,
    /// The job is started on each of them, and not on this host.
    pub runs_on_each: bool,
}

/// What the user has said about how the job is to be read. Every host that examines it is told.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Judging {
    /// Regular expressions for the names of what is only housekeeping.
    pub ignore: Vec<String>,
    pub code: CodeGlobs,
    /// No variable of the job's is read for a report.
    pub no_values: bool,
    /// The job must outlive a hangdog that is killed, so no breakpoint is set in it.
    pub is_gentle: bool,
    /// The file that each look is logged to.
    pub log: Option<OsText>,
    /// What the trial is called there.
    pub log_label: String,
}

impl Judging {
    pub fn ignored(&self) -> Vec<Regex> {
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
    /// Whether MPI's calls are recorded. Without it, they are where the job seems to use MPI.
    pub records_mpi: Option<bool>,
    pub forward_output: bool,
    /// Send the log even if the trial passes.
    pub keep_log: bool,
    /// It is set for the job of `watch`.
    pub vigil: Option<Vigil>,
}

/// What follows a hang of a watched job, once it has been told of.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum Then {
    Report,
    FailTest,
    End { grace_seconds: f64 },
}

/// How a job is watched that is otherwise left as it would be alone.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Vigil {
    pub then: Then,
    pub is_service: bool,
    pub signals: SignalHeritage,
}

/// What the keeper of a watched job tells while it runs. A hang comes as `Reply::Judged`.
#[derive(Debug, Serialize, Deserialize)]
pub enum News {
    Started(Pid),
    /// The terminal has stopped the job with this signal.
    Stopped(i32),
    Continued,
    Exited(Exit),
    /// It comes every few seconds, and when the job turns idle or busy.
    Heartbeat {
        quiet_seconds: f64,
        is_idle: bool,
    },
    Recovered,
    /// A slowdown or a straggler, or with `false` its end.
    Pace(Note, bool),
    /// The job is being ended for its hang.
    Ending,
    /// The hung test has been ended, and the rest wait for `Request::GoOn`.
    TestEnded(String),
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
    /// Ends the job after a last look, if it has no verdict yet.
    Interrupt,
    /// Ends the job with no grace.
    Kill,
    /// Keeps a hung job alive, even without a supervisor, until the keeper is signalled.
    Hold,
    Pause,
    Resume,
    /// A watched job's hang has been told of in these words, and its `Then` may follow.
    Act(String),
    GoOn,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Stream {
    Stdout,
    Stderr,
}

#[derive(Debug, Default, Serialize, Deserialize)]
pub struct TrialOutcome {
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
    Interrupted(Box<TrialOutcome>),
    /// The job is hung or out of time, and stays alive until `End` or `Hold`.
    Judged(Box<TrialOutcome>),
    /// `outcome` is empty after `Judged`, and for a trial that was interrupted.
    Ended {
        outcome: Option<Box<TrialOutcome>>,
        survivors: Vec<Survivor>,
    },
    CouldNotStart(String),
    /// In place of a trial: this machine lacks the processes, the memory or the room for one.
    Exhausted(String),
    /// In place of a trial: a host that it needs cannot be had.
    Unreachable(String),
    HookEnded(HookEnd),
    News(News),
    Alive,
}

const STDOUT: u8 = 1;
const STDERR: u8 = 2;
const LOG: u8 = 3;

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
            proptest::prop_assert!(hangdog_sys::frames::receive::<Request>(&mut &sent[..]).is_err());
            let _ = Reply::read(&mut &bytes[..]);
        }
    }
}
