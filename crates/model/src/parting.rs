//! Where and why the ranks of a job went different ways.

use crate::{Frame, is_default};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

/// The first call at which a rank left its peers, or its own habit of earlier steps.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct Parting {
    /// The last call before it, such as `all_reduce #811 of group dp (ranks 0-7)`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub after: Option<String>,
    /// One for each class of ranks. A blamed one comes first.
    pub lanes: Vec<CallLane>,
    /// The tests and loops in the user's code that lead to one of those calls and not to the other, likeliest first.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub branches: Vec<Frame>,
    /// There is one branch, and it tests the rank or a value that differs.
    #[serde(skip_serializing_if = "is_default")]
    pub is_at_branch: bool,
    /// The values that differ between the lanes, as they were when the job was last looked at.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub values: Vec<Difference>,
    /// The ranks went on after they had parted, so those values may have changed since.
    #[serde(skip_serializing_if = "is_default")]
    pub is_past: bool,
}

/// Ranks that went the same way.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct CallLane {
    /// `ranks 0-4,6-7`, or `in earlier steps` for a rank's own habit.
    pub who: String,
    #[serde(skip_serializing_if = "is_default")]
    pub blamed: bool,
    /// The last few calls before the parting, oldest first.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub before: Vec<LaneCall>,
    /// What they did at the parting.
    pub call: LaneCall,
    /// The first few calls after it.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub later: Vec<LaneCall>,
    /// Where `call` was made: the framework's telling frame if there is one, and the user's frames, innermost first.
    pub frames: Vec<Frame>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct LaneCall {
    /// `barrier #812 of group dp (ranks 0-7)`
    pub what: String,
    /// `finish_epoch (train.py:21)`
    #[serde(skip_serializing_if = "String::is_empty")]
    pub site: String,
}

/// A number, a boolean, a length or a shape that is not the same on all ranks.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct Difference {
    /// `validation_loss`, `len(batches)` or `x.shape`
    pub name: String,
    /// The function in which it has that name.
    pub function: String,
    /// For the first lane, and then for the other ranks.
    pub sides: Vec<SideValue>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct SideValue {
    /// `ranks 0-4,6-7`
    pub who: String,
    /// `0.19`, or `0.31 to 0.33`
    pub value: String,
}
