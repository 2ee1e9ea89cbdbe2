//! What went wrong in a trial, and who is to blame.

use crate::Signature;
use crate::{Certainty, Frame, Mismatch, Pid, SlowCause, Verdict, is_default};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

/// One trial's failure or, in a summary, all that share its signature.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct Finding {
    pub verdict: Verdict,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub certainty: Option<Certainty>,
    /// `VERDICT:KIND`. It holds no line, rank, pid, path or operation.
    pub signature: Signature,
    pub summary: String,
    #[serde(flatten)]
    pub position: Position,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub cause: Option<SlowCause>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub mismatch: Option<Mismatch>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub stalled_seconds: Option<f64>,
    /// The timeout or the signal that ended the wait, where hangdog's patience did not.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub ended_by: Option<String>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub culprits: Vec<Culprit>,
    /// The evidence points to nobody in particular, so the culprits are all those that could not be ruled out.
    #[serde(skip_serializing_if = "is_default")]
    pub singles_nobody_out: bool,
    /// Where and why the ranks went different ways, if the evidence shows it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub parting: Option<crate::Parting>,
    /// Sentences on why nobody will end the wait: a fork, an earlier death, who holds a pipe or a lock.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub reasons: Vec<String>,
    /// For a rank that crashed, the last collective of each class of ranks.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub last_calls: Vec<crate::CallLane>,
    /// Everyone who matters, grouped by where they are.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub groups: Vec<StackGroup>,
    /// What the job's devices showed, in one sentence.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub device_summary: Option<String>,
    /// The readings behind it: those of the culprits' devices first, and at most 64.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub devices: Vec<crate::DeviceReading>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub last_lines: Vec<String>,
    /// Those lines begin with what the crashing process said of its own trouble.
    #[serde(skip_serializing_if = "is_default")]
    pub quotes_complaint: bool,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub blind_spots: Vec<String>,
}

impl Finding {
    pub fn new(verdict: Verdict, kind: impl std::fmt::Display, summary: String) -> Finding {
        Finding { verdict, signature: Signature::new(verdict, kind), summary, ..Finding::default() }
    }

    /// How sure a hang is, or why a trial was slow.
    pub fn qualifier(&self) -> Option<String> {
        self.certainty.map(|certainty| certainty.to_string()).or(self.cause.map(|cause| cause.to_string()))
    }
}

/// How far a job had come, by its own account.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct Position {
    #[serde(skip_serializing_if = "Option::is_none")]
    pub test: Option<String>,
    /// `setup`, `call` or `teardown`; `after` between that test and the next.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub phase: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub iteration: Option<u64>,
    /// The label of the last beat.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub step: Option<String>,
}

impl Position {
    pub const BETWEEN_TESTS: &str = "after";

    pub fn is_in_test(&self) -> bool {
        self.test.is_some() && self.phase.as_deref() != Some(Self::BETWEEN_TESTS)
    }

    /// Fills what is unknown here from `other`.
    pub fn or(self, other: &Position) -> Position {
        let (test, phase) = match self.test {
            Some(test) => (Some(test), self.phase),
            None => (other.test.clone(), other.phase.clone()),
        };
        Position {
            test,
            phase,
            iteration: self.iteration.or(other.iteration),
            step: self.step.or_else(|| other.step.clone()),
        }
    }

    /// `in tests/a.py::b (call), iteration 1512, in matmul-2`, or nothing.
    pub fn describe(&self) -> Option<String> {
        let test = self.test.as_ref().map(|test| match self.phase.as_deref() {
            Some(Self::BETWEEN_TESTS) => format!("after {test}"),
            Some(phase) => format!("in {test} ({phase})"),
            None => format!("in {test}"),
        });
        let iteration = self.iteration.map(|iteration| format!("iteration {iteration}"));
        let step = self.step.as_ref().map(|step| format!("in {step}"));
        let parts: Vec<String> = [test, iteration, step].into_iter().flatten().collect();
        (!parts.is_empty()).then(|| parts.join(", "))
    }
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct Culprit {
    pub host: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub rank: Option<u32>,
    pub pid: Pid,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub tid: Option<Pid>,
    pub reason: String,
    /// The kind of exception that ended it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub exception: Option<String>,
    pub stack: Vec<Frame>,
}

/// Threads that are at the same place.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct StackGroup {
    /// `ranks 0-4,6-7`
    pub who: String,
    pub doing: String,
    #[serde(skip_serializing_if = "is_default")]
    pub blamed: bool,
    /// It holds the main threads of ranks.
    #[serde(skip_serializing_if = "is_default")]
    pub has_ranks: bool,
    /// The user's own frames, or the innermost ones where there are none.
    pub frames: Vec<Frame>,
    /// The innermost telling frame of the framework that the user's line has called.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub within: Option<Frame>,
    /// The positions of the groups that hold what it waits for, where that is known.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub waits_for: Vec<usize>,
}

/// How a process ended.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Ending {
    pub pid: Pid,
    pub parent: Pid,
    pub name: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub rank: Option<u32>,
    /// It is the rank itself, not one of the rank's children.
    pub leads_rank: bool,
    pub started_seconds: f64,
    pub ended_seconds: f64,
    /// Unknown where its parent reaped it and the kernel kept no note.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub exit: Option<Exit>,
    #[serde(skip_serializing_if = "is_default")]
    pub out_of_memory: bool,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub exception: Option<Exception>,
    /// The stack of the thread that got the fatal signal.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub stack: Vec<Frame>,
    /// How it had come to its end.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub trail: Option<std::sync::Arc<crate::Trail>>,
    #[serde(skip_serializing_if = "is_default")]
    pub position: Position,
}

impl Ending {
    pub fn is_bad(&self) -> bool {
        self.exit.map_or(self.exception.is_some(), |exit| exit != Exit::Code(0))
    }

    pub fn signal(&self) -> Option<i32> {
        match self.exit {
            Some(Exit::Signal(signal)) => Some(signal),
            _ => None,
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
pub enum Exit {
    Code(i32),
    Signal(i32),
}

impl Exit {
    pub fn from_wait_status(status: i32) -> Exit {
        match status & 0x7f {
            0 => Exit::Code((status >> 8) & 0xff),
            signal => Exit::Signal(signal),
        }
    }
}

impl std::fmt::Display for Exit {
    fn fmt(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        match *self {
            Exit::Code(code) => write!(f, "exited with status {code}"),
            Exit::Signal(signal) => write!(f, "was killed by {}", signal_name(signal)),
        }
    }
}

pub fn signal_name(signal: i32) -> String {
    const NAMES: &str = "HUP INT QUIT ILL TRAP ABRT BUS FPE KILL USR1 SEGV USR2 PIPE ALRM TERM STKFLT CHLD CONT STOP \
                         TSTP TTIN TTOU URG XCPU XFSZ VTALRM PROF WINCH IO PWR SYS";
    let name = usize::try_from(signal.saturating_sub(1)).ok().and_then(|index| NAMES.split(' ').nth(index));
    name.map_or_else(|| format!("SIG{signal}"), |name| format!("SIG{name}"))
}

/// A Python exception that ended a process or failed a test.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Exception {
    pub kind: String,
    pub message: String,
    pub stack: Vec<Frame>,
    pub at_seconds: f64,
}
