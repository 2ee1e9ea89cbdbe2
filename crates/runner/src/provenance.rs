//! Where and on what a record was made. Records get pasted into public issues, so little is taken.

use crate::invocation::Invocation;
use hangdog_model::{FORMAT, OsText, Start};
use hangdog_sys::proc;
use hangdog_sys::signals::in_own_group;
use std::collections::BTreeMap;
use std::ffi::OsString;
use std::process::{Command, Stdio};
use std::sync::mpsc;
use std::time::{Duration, SystemTime};

const SECRET_WORDS: [&str; 11] =
    ["KEY", "TOKEN", "SECRET", "PASS", "PWD", "CRED", "AUTH", "COOKIE", "CERT", "PRIVATE", "TRANSPORTS"];
/// `git status` can take minutes in a large tree on a network file system.
const GIT_DEADLINE: Duration = Duration::from_secs(2);

fn looks_secret(name: &str, value: &str) -> bool {
    let is_token = |word: &str| {
        word.len() >= 20
            && word.contains(|c: char| c.is_ascii_digit())
            && word.contains(|c: char| c.is_ascii_alphabetic())
    };
    let (name, upper_value) = (name.to_uppercase(), value.to_uppercase());
    SECRET_WORDS.iter().any(|word| name.contains(word) || upper_value.contains(word))
        || value.contains('@')
        || value.len() > 300
        || value.split(|c: char| !c.is_ascii_alphanumeric()).any(is_token)
}

fn recorded(variables: impl Iterator<Item = (OsString, OsString)>) -> BTreeMap<String, String> {
    let texts = variables.filter_map(|(name, value)| Some((name.into_string().ok()?, value.into_string().ok()?)));
    texts.filter(|(name, value)| hangdog_runtimes::is_recorded_variable(name) && !looks_secret(name, value)).collect()
}

fn git(arguments: &[&str]) -> Option<String> {
    let mut command = Command::new("git");
    let mut child = in_own_group(&mut command)
        .arg("--no-optional-locks")
        .args(arguments)
        .stdin(Stdio::null())
        .stdout(Stdio::piped())
        .stderr(Stdio::null())
        .spawn()
        .ok()?;
    let (stdout, (sender, receiver)) = (child.stdout.take()?, mpsc::channel());
    std::thread::spawn(move || sender.send(std::io::read_to_string(stdout)));
    let Ok(text) = receiver.recv_timeout(GIT_DEADLINE) else {
        // One that is stuck on a file system may be slow to die.
        std::thread::spawn(move || child.kill().and_then(|()| child.wait()));
        return None;
    };
    child.wait().ok()?.success().then_some(text.ok()?.trim().to_owned())
}

pub fn start(Invocation { verb, arguments, profile, .. }: &Invocation, seed: u64) -> Start {
    let commit = git(&["rev-parse", "--verify", "HEAD"]);
    Start {
        format: FORMAT,
        version: env!("CARGO_PKG_VERSION").to_owned(),
        command: verb.clone(),
        arguments: arguments.iter().map(OsText::new).collect(),
        profile: profile.clone(),
        folder: OsText::new(std::env::current_dir().unwrap_or_default()),
        started: humantime::format_rfc3339_millis(SystemTime::now()).to_string(),
        host: proc::hostname(),
        kernel: proc::kernel_release(),
        seed: seed.to_string(),
        dirty: commit.is_some()
            && git(&["status", "--porcelain", "--untracked-files=no"]).is_some_and(|changes| !changes.is_empty()),
        commit,
        environment: recorded(std::env::vars_os()),
    }
}
