//! Starts a keeper on another host, through a client such as `srun` or `ssh`, and makes sure of what answers.

use super::slurm;
use crate::sweep;
use hangdog_model::{OsText, Pid, words};
use hangdog_probe::origin;
use hangdog_sys::helper::Role;
use hangdog_sys::proc;
use rustix::process::Signal;
use serde::{Deserialize, Serialize};
use std::ffi::OsString;
use std::fs::File;
use std::io::{self, Read, Write};
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::os::unix::fs::FileExt;
use std::path::Path;
use std::process::{Child, Command, Stdio};
use std::time::{Duration, Instant};

/// The protocol is private, so both ends must be of one release.
const VERSION: &str = env!("CARGO_PKG_VERSION");
const GREETING: &str = "hd-keeper of hangdog ";
/// A login script may print before the keeper does.
const MOST_NOISE_BYTES: usize = 1 << 20;
const GRACE: Duration = Duration::from_secs(2);

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Greeting {
    /// As Slurm knows it, if Slurm started the keeper.
    pub host: String,
    pub machine: String,
    pub slurm_job: Option<String>,
}

#[derive(Clone, Debug)]
pub enum Refusal {
    OtherVersion(String),
    /// With the client's last words.
    NoKeeper(String),
}

impl Refusal {
    pub fn about(&self, host: &str) -> String {
        match self {
            Refusal::OtherVersion(theirs) => format!("{host} has hangdog {theirs}, and this is hangdog {VERSION}"),
            Refusal::NoKeeper(why) => format!("no keeper could be started on {host}: {why}"),
        }
    }
}

pub(crate) fn greet(to: &mut impl Write) -> io::Result<()> {
    let host = std::env::var("SLURMD_NODENAME").unwrap_or_else(|_| proc::hostname());
    let greeting = Greeting { host, machine: proc::machine(), slurm_job: std::env::var("SLURM_JOB_ID").ok() };
    to.write_all(format!("\n{GREETING}{VERSION} {}\n", serde_json::to_string(&greeting)?).as_bytes())
}

/// Reads nothing past the greeting. `None` if there is none.
pub(crate) fn read_greeting(from: &mut impl Read) -> Option<Result<Greeting, Refusal>> {
    let (mut line, mut byte) = (Vec::new(), [0]);
    for _ in 0..MOST_NOISE_BYTES {
        from.read_exact(&mut byte).ok()?;
        if byte != *b"\n" {
            line.extend(byte);
        } else if let Some(rest) = String::from_utf8_lossy(&std::mem::take(&mut line)).strip_prefix(GREETING) {
            let (version, details) = rest.split_once(' ').unwrap_or((rest, ""));
            let greeting = serde_json::from_str(details).ok().filter(|_| version == VERSION);
            return Some(greeting.ok_or_else(|| Refusal::OtherVersion(words::clipped(version, 40))));
        }
    }
    None
}

/// The command line that has `via` start hangdog on `host`, as far as hangdog's own arguments.
pub(crate) fn command_line(via: &[String], host: &str, program: &OsText) -> Vec<OsString> {
    let mut line: Vec<OsString> = via.iter().map(|word| word.replace("{host}", host).into()).collect();
    let is_named = |word: &String, name: &str| Path::new(word).file_name().is_some_and(|own| own == name);
    if via.first().is_some_and(|first| is_named(first, "ssh")) {
        // Nobody could answer a prompt, and a shared connection would outlive the keeper.
        line.splice(1..1, ["-T", "-oBatchMode=yes", "-oControlMaster=no"].map(OsString::from));
    }
    let program = program.to_os_string();
    let is_plain = program.as_bytes().iter().all(|byte| byte.is_ascii_alphanumeric() || b"/-_.~+".contains(byte));
    if !is_plain && via.iter().any(|word| is_named(word, "ssh") || is_named(word, "rsh")) {
        let parts: Vec<&[u8]> = program.as_bytes().split(|&byte| byte == b'\'').collect();
        line.push(OsString::from_vec([&b"'"[..], &parts.join(&br"'\''"[..]), b"'"].concat()));
    } else {
        line.push(program);
    }
    line
}

/// A local process that stands for something remote. It is no part of any job.
pub(crate) struct Client {
    pub child: Child,
    complaints: File,
    dismissed: Option<Instant>,
    was_terminated: bool,
}

impl Client {
    pub fn start(mut command: Command) -> io::Result<Client> {
        let complaints = File::from(rustix::fs::memfd_create("complaints", rustix::fs::MemfdFlags::CLOEXEC)?);
        hangdog_sys::signals::in_own_group(&mut command);
        command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(complaints.try_clone()?);
        let named = |error: io::Error, name: &std::ffi::OsStr| {
            io::Error::new(error.kind(), format!("`{}` could not be started: {error}", name.display()))
        };
        let child = sweep::spawn_spared(&mut command);
        let child = child.map_err(|error| named(error, command.get_program()))?;
        Ok(Client { child, complaints, dismissed: None, was_terminated: false })
    }

    /// Starts a keeper in the given `role` with a line from `command_line`.
    pub fn of_keeper(line: &[OsString], role: Role) -> io::Result<Client> {
        let mut command = Command::new(&line[0]);
        command.args(&line[1..]).args(role.arguments(&()));
        if line.contains(&slurm::BESIDE_STEPS.into()) && line.contains(&slurm::NAMED.into()) {
            slurm::forget_step_options(&mut command);
        }
        command.envs((role == Role::Outpost).then_some((origin::NO_PART_OF_A_JOB, "1")));
        Client::start(command)
    }

    /// What it wrote last to its standard error.
    pub fn last_words(&self) -> Option<String> {
        let (mut bytes, length) = ([0; 2048], self.complaints.metadata().ok()?.len());
        let count = self.complaints.read_at(&mut bytes, length.saturating_sub(2048)).ok()?;
        let text = String::from_utf8_lossy(&bytes[..count]);
        let lines: Vec<&str> = text.lines().map(str::trim).filter(|line| !line.is_empty()).collect();
        let last = lines[lines.len().saturating_sub(3)..].join("; ");
        (!last.is_empty()).then(|| words::clipped(&last, 400))
    }

    /// Why a client has given no greeting.
    pub fn refusal(&self) -> Refusal {
        Refusal::NoKeeper(self.last_words().unwrap_or_else(|| "it gave no answer".to_owned()))
    }

    /// To be called until it says that the client is gone. It has `patience` to go by itself.
    pub fn dismiss(&mut self, patience: Duration) -> bool {
        self.child.stdin = None;
        let waited = self.dismissed.get_or_insert_with(Instant::now).elapsed();
        if sweep::has_ended(&mut self.child) || waited > patience + 2 * GRACE {
            sweep::stop_sparing(self.child.id() as Pid);
            return true;
        } else if waited > patience + GRACE {
            let _ = self.child.kill();
        } else if waited >= patience && !std::mem::replace(&mut self.was_terminated, true) {
            // On this, srun withdraws its request or cancels its step.
            let _ = rustix::process::kill_process(rustix::process::Pid::from_child(&self.child), Signal::TERM);
        }
        false
    }

    pub fn end(&mut self, patience: Duration) {
        while !self.dismiss(patience) {
            std::thread::sleep(Duration::from_millis(2));
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_greeting_is_found_behind_what_a_login_prints() {
        let mut said = b"Welcome!\nno newline".to_vec();
        greet(&mut said).unwrap();
        said.push(7);
        let mut rest = &said[..];
        assert_eq!(read_greeting(&mut rest).unwrap().unwrap().machine, proc::machine());
        assert_eq!(rest, [7]);
    }

    #[test]
    fn a_path_is_quoted_only_for_a_remote_shell() {
        let last = |via: &str| command_line(&[via.to_owned()], "n1", &OsText::new("/it's/hang dog")).pop().unwrap();
        assert_eq!(last("/usr/bin/ssh"), r"'/it'\''s/hang dog'");
        assert_eq!(last("kubectl"), "/it's/hang dog");
    }

    proptest::proptest! {
        #[test]
        fn no_noise_hides_a_greeting_or_passes_for_one(mut said: Vec<u8>) {
            proptest::prop_assert!(read_greeting(&mut &said[..]).is_none());
            greet(&mut said).unwrap();
            proptest::prop_assert!(matches!(read_greeting(&mut &said[..]), Some(Ok(_))));
        }
    }
}
