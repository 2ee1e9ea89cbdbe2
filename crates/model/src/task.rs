//! The suspended tasks of an event loop, and the goroutines of Go. They wait as threads do, but on no thread's stack.

use crate::{Frame, is_default};
use serde::{Deserialize, Serialize};

/// Tasks that are at the same place and wait for the same kind of thing.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Tasks {
    pub count: u32,
    /// `task "Task-2"`, for the first of them.
    pub name: String,
    /// The chain of awaits, innermost first.
    pub stack: Vec<Frame>,
    /// The positions, in the same list, of the tasks that they await or that hold their lock.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub waits_for: Vec<usize>,
    /// The program ends when this task does.
    #[serde(skip_serializing_if = "is_default")]
    pub is_main: bool,
    /// A timer will wake them.
    #[serde(skip_serializing_if = "is_default")]
    pub has_timer: bool,
    /// They await work that was handed to a pool of threads or processes.
    #[serde(skip_serializing_if = "is_default")]
    pub awaits_pool: bool,
}

/// What an idle event loop's timers will do.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Timers {
    /// One of them may lead somewhere.
    Lead,
    /// They only wake loops that may be polling or logging. The slowest that matters goes round in so many seconds.
    Tick(f64),
}
