//! What a keeper and its outposts say to each other. Each host tells the time by a clock of its own.

use crate::protocol::{Judging, Survivor};
use hangdog_judge::hosts::{Arrival, Packed};
use hangdog_judge::{FailedTest, Hints};
use hangdog_model::{Device, Ending, Lane, OsText, Pid, Position, TestRun};
use serde::{Deserialize, Serialize};

/// Which processes are the job's, for one trial.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct RemoteSpec {
    /// What the job's processes have in their environment. Without it the job is not ours, and is never signalled.
    pub mark: Option<String>,
    /// Only processes of this Slurm job are.
    pub slurm_job: Option<String>,
    /// All of that job's are.
    pub takes_whole_job: bool,
    pub tickets: Vec<String>,
    /// How long ago the trial began.
    pub elapsed_seconds: f64,
    /// The keeper's machine, host name and pid. Its own descendants are its own business.
    pub home: (String, String, Pid),
    pub channel: Option<OsText>,
    /// Where the job's ranks will look for the recorder of MPI's calls.
    pub mpi_library: Option<OsText>,
    pub tick_seconds: f64,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Question {
    /// The job has made progress since the last one.
    pub is_fresh: bool,
    pub judging: Judging,
    /// Without it, nothing is stopped. With it, the scene of the question before is completed.
    pub depth: Option<Depth>,
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Depth {
    pub call_seconds: f64,
    /// Time is up, so the scene is wanted whole whatever it shows.
    pub is_last: bool,
    pub most_seconds: f64,
    /// A call is watched somewhere for `call_seconds`, so a waking in that time counts on the other hosts too.
    pub has_call: bool,
}

impl Question {
    pub fn is_last(&self) -> bool {
        self.depth.is_some_and(|depth| depth.is_last)
    }
}

/// Trials and questions are numbered in one series, and a report carries the number of what it answers.
#[derive(Debug, Serialize, Deserialize)]
pub enum Order {
    Begin(u64, Box<RemoteSpec>),
    Tickets(Vec<String>),
    Ask(u64, Question),
    /// The answer is no longer needed.
    Desist,
    HostTotals {
        with_timeline: bool,
    },
    Pause,
    Resume,
    End {
        has_grace: bool,
    },
    Alive,
}

#[derive(Debug, Serialize, Deserialize)]
pub enum Report {
    News(u64, Box<News>),
    HostScene(u64, Box<HostScene>),
    HostTotals(u64, Box<HostTotals>),
    Ended(u64, Vec<Survivor>),
    Alive,
}

#[derive(Debug, Default, Serialize, Deserialize)]
pub struct News {
    pub now: f64,
    pub last_mark: f64,
    pub position: Position,
    pub hints: Hints,
    /// Only when it has changed.
    pub roll: Option<Roll>,
}

/// Who has come and gone.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Roll {
    pub arrivals: Vec<Arrival>,
    /// The ranks that are alive, or else the arrivals.
    pub living: Vec<(Pid, Option<u32>)>,
    pub ended: Vec<Ending>,
}

#[derive(Debug, Default, Serialize, Deserialize)]
pub struct HostScene {
    /// Nothing where a rank is at work, which acquits the whole job.
    pub scene: Option<Packed>,
    pub arrivals: Vec<Arrival>,
    pub offers: Vec<(String, Pid)>,
    pub has_traced: bool,
}

/// What a trial's record needs of a host.
#[derive(Debug, Default, Serialize, Deserialize)]
pub struct HostTotals {
    pub lanes: Vec<Lane>,
    pub tests: Vec<TestRun>,
    pub failed_test: Option<FailedTest>,
    pub devices: Vec<Device>,
}
