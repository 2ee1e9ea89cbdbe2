//! What a flight recorder says of the calls that a rank has queued.

use crate::is_default;
use serde::{Deserialize, Serialize};
use std::sync::Arc;

/// One collective, send or receive. A group in which the rank has made no call has one with no `op`.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Collective {
    pub group: String,
    /// What the job calls the group, if anything.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub group_label: Option<String>,
    /// Global ranks in the group, in order. Only a group's first call lists them.
    #[serde(skip_serializing_if = "<[u32]>::is_empty")]
    pub members: Arc<[u32]>,
    /// It was queued on a device, and the call returned at once. A group numbers such calls apart from its others.
    #[serde(skip_serializing_if = "is_default")]
    pub is_on_device: bool,
    /// Its number among the group's collectives. A send or a receive has that of the collective before it.
    pub sequence: u64,
    pub op: String,
    /// The shapes and types of its inputs.
    pub inputs: String,
    /// The type and number of its elements, where all members must give the same.
    #[serde(skip_serializing_if = "String::is_empty")]
    pub size: String,
    /// Only for a send or a receive.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub exchange: Option<Exchange>,
    /// Its number among this rank's sends to that peer or receives from it, where the shim has counted them. Else 0.
    #[serde(skip_serializing_if = "is_default")]
    pub turn: u64,
    /// It was queued in one batch with the call before it, and does not wait behind that.
    #[serde(skip_serializing_if = "is_default")]
    pub joins_previous: bool,
    /// The device has reached it. Most recorders cannot tell, and never say so.
    #[serde(skip_serializing_if = "is_default")]
    pub has_started: bool,
    pub finished: bool,
    /// How long it had left before the job's own timeout, if it is unfinished.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub seconds_left: Option<f64>,
}

/// The other end of a send or a receive, as a global rank.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Exchange {
    SendTo(u32),
    ReceiveFrom(u32),
    ReceiveFromAny,
}
