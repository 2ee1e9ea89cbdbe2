//! Go's runtime.

use super::table::*;

pub const GO: Runtime = Runtime { name: "Go", frames: &[(LinkedIn, Symbols(&["runtime.*"]))], ..Runtime::NONE };
