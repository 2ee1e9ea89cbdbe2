//! What hangdog itself loads into a job.

use super::table::*;

pub const HANGDOG: Runtime = Runtime {
    name: "hangdog",
    packages: &[("hangdog", "_channel.py")],
    frames: &[(Helper, Python("*/hangdog/_flight.py", &["_serve"]))],
    ..Runtime::NONE
};
