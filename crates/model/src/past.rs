//! What happened to a process before it was examined, and may explain why it waits.

use crate::{Exception, Frame, is_default};
use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Past {
    /// It was forked, and has started no program of its own since.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub fork: Option<Fork>,
    /// The latest of its threads and tasks that an exception has ended, in order.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub deaths: Vec<Death>,
    /// How many of its children are known to have ended, and when the last one did.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub ended_children: Option<(u32, f64)>,
    /// The signal that has stopped it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub stopped_by: Option<i32>,
    #[serde(skip_serializing_if = "is_default")]
    pub age_seconds: f64,
}

/// The moment of a fork. It is empty unless the parent is a Python that had other threads, and has told of it.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Fork {
    /// Of the thread that forked.
    pub stack: Vec<Frame>,
    /// How many other threads the parent had, native ones included.
    pub thread_count: u32,
    pub threads: Vec<ThreadAtFork>,
}

/// One of the parent's other Python threads, which the child does not have.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct ThreadAtFork {
    pub name: String,
    pub stack: Vec<Frame>,
    /// The locks that its source shows it to have held.
    pub holds_locks: Vec<String>,
}

/// A thread, task or callback that an exception has ended while its process lived on.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Death {
    /// `thread "loader"`
    pub who: String,
    /// Its time is 0 where it was found afterwards in memory.
    pub exception: Exception,
    /// Nobody has asked for its result.
    #[serde(skip_serializing_if = "is_default")]
    pub is_unread: bool,
}
