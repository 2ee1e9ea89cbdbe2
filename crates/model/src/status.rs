//! How a job under `hangdog watch` is doing now. `hangdog status --json` prints this.

use crate::{Exit, Finding, is_default, named_enum};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

named_enum! {
    #[derive(Default)]
    JobState as "state" {
        #[default]
        Working = "working",
        /// A server that owes nothing, or a job that waits for its input or is suspended.
        Idle = "idle",
        Hung = "hung",
        Ended = "ended",
        /// Its watcher is gone, so nothing is known of it.
        Unwatched = "unwatched",
    }
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct Status {
    pub format: u32,
    pub record: String,
    pub state: JobState,
    /// When this was written, in seconds since 1970.
    pub updated: u64,
    /// The job's first process.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub pid: Option<crate::Pid>,
    /// Since the job last marked progress, or was seen at work.
    pub quiet_seconds: f64,
    /// How many hangs it has had, and from how many it has recovered.
    pub hangs: u64,
    pub recoveries: u64,
    /// The hang that it is in, or that it ended in.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub finding: Option<Finding>,
    /// What has last been said of a slowdown that still lasts.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub slowdown: Option<String>,
    /// What has last been said of a rank for which the others keep waiting.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub straggler: Option<String>,
    /// `{"code": N}` or `{"signal": N}`, once the job has ended.
    #[serde(skip_serializing_if = "is_default")]
    pub exit: Option<Exit>,
}

/// Work that a server owes.
#[derive(Clone, Debug, PartialEq)]
pub struct Request {
    /// The inode of its connection, or of the listening socket at which it waits.
    pub socket_id: u64,
    pub port: u16,
    /// It is unknown until the connection has been accepted.
    pub client: Option<std::net::SocketAddr>,
    /// How long ago it came.
    pub seconds: f64,
    /// The server has since asked something of a peer outside the job, which has not answered.
    pub is_passed_on: bool,
}
