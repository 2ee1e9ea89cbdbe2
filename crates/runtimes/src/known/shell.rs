//! Shells, and the programs that scripts are made of.

use super::table::*;

pub const SHELL: Runtime = Runtime {
    name: "the shell",
    programs: &[
        (Program::Shell, &["sh", "bash", "dash", "zsh", "ksh"]),
        (Program::Filter, &["tee", "cat", "ts", "sed", "awk", "mawk", "gawk", "grep", "logger"]),
        (Program::Client, &["ssh", "rsh", "docker", "podman", "kubectl", "aprun", "jsrun", "blaunch"]),
        (Program::TimeLimit, &["timeout"]),
    ],
    ..Runtime::NONE
};
