//! How a trial ended, and the exit codes that say so.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use std::fmt;

/// Ordered by severity, least first.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
pub enum Verdict {
    #[default]
    Pass,
    Slow,
    Fail,
    Crash,
    Wrong,
    Hang,
}

impl Verdict {
    pub const MOST_SEVERE_FIRST: [Verdict; 6] =
        [Self::Hang, Self::Wrong, Self::Crash, Self::Fail, Self::Slow, Self::Pass];

    pub fn exit_code(self) -> u8 {
        match self {
            Self::Pass => exit_code::OK,
            Self::Fail | Self::Crash | Self::Wrong => exit_code::FAILED,
            Self::Hang => exit_code::HANG,
            Self::Slow => exit_code::UNDECIDED,
        }
    }

    /// A slow trial was still working, so it shows neither a failure nor its absence.
    pub fn is_failure(self) -> bool {
        self > Self::Slow
    }

    pub fn name(self) -> &'static str {
        match self {
            Self::Pass => "pass",
            Self::Slow => "slow",
            Self::Fail => "fail",
            Self::Crash => "crash",
            Self::Wrong => "wrong",
            Self::Hang => "hang",
        }
    }
}

impl fmt::Display for Verdict {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.pad(self.name())
    }
}

pub mod exit_code {
    pub const OK: u8 = 0;
    pub const FAILED: u8 = 1;
    pub const USAGE: u8 = 2;
    pub const HANG: u8 = 3;
    pub const UNDECIDED: u8 = 4;
    pub const INTERNAL: u8 = 70;

    pub fn interrupted(signal: i32) -> u8 {
        128 + signal as u8
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
pub enum Certainty {
    /// Everything waits or spins, and the cause is unseen.
    Suspected,
    /// A wait cycle, a dead or stopped peer, or mismatched collectives.
    Proven,
}

impl fmt::Display for Certainty {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.pad(match self {
            Self::Suspected => "suspected",
            Self::Proven => "proven",
        })
    }
}

/// Why a job that was still working ran out of time.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
pub enum SlowCause {
    Unknown,
    Sleeping,
    Computing,
    Io,
    Starved,
    Throttled,
    Paging,
}

impl fmt::Display for SlowCause {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.pad(match self {
            Self::Unknown => "unknown",
            Self::Sleeping => "sleeping",
            Self::Computing => "computing",
            Self::Io => "io",
            Self::Starved => "starved",
            Self::Throttled => "throttled",
            Self::Paging => "paging",
        })
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct Counts {
    pub pass: u64,
    pub fail: u64,
    pub crash: u64,
    pub wrong: u64,
    pub hang: u64,
    pub slow: u64,
}

impl Counts {
    fn slot(&mut self, verdict: Verdict) -> &mut u64 {
        match verdict {
            Verdict::Pass => &mut self.pass,
            Verdict::Fail => &mut self.fail,
            Verdict::Crash => &mut self.crash,
            Verdict::Wrong => &mut self.wrong,
            Verdict::Hang => &mut self.hang,
            Verdict::Slow => &mut self.slow,
        }
    }

    pub fn add(&mut self, verdict: Verdict) {
        *self.slot(verdict) += 1;
    }

    pub fn plus(mut self, more: Counts) -> Counts {
        Verdict::MOST_SEVERE_FIRST.into_iter().for_each(|verdict| *self.slot(verdict) += more.of(verdict));
        self
    }

    pub fn of(mut self, verdict: Verdict) -> u64 {
        *self.slot(verdict)
    }

    pub fn failures(self) -> u64 {
        self.fail + self.crash + self.wrong + self.hang
    }

    /// The trials that a failure rate is taken over: all but the slow ones.
    pub fn decided(self) -> u64 {
        self.pass + self.failures()
    }

    pub fn total(self) -> u64 {
        self.decided() + self.slow
    }

    /// The trials that could have shown this verdict.
    pub fn chances_of(self, verdict: Verdict) -> u64 {
        if verdict == Verdict::Slow { self.total() } else { self.decided() }
    }

    pub fn worst(self) -> Verdict {
        Verdict::MOST_SEVERE_FIRST.into_iter().find(|&verdict| self.of(verdict) > 0).unwrap_or_default()
    }
}

/// A share of the decided trials. With no failure the interval is one-sided, else two-sided; both hold at 95%.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct RateEstimate {
    pub estimate: f64,
    pub low: f64,
    pub high: f64,
}
