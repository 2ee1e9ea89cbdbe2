//! The flags for jobs on several hosts, and for trials on several.

mod placement;

use crate::error::{Error, Result};
use clap::Args;
use hangdog_model::OsText;
use hangdog_trial::Job;
use hangdog_trial::cluster::{Hosts, hostlist};
pub use placement::Placement;
use std::path::PathBuf;

const DEFAULT_VIA: [&str; 2] = ["ssh", "{host}"];

/// clap takes a `Vec` for a flag that is given many times.
#[derive(Clone, Debug)]
pub struct Words(pub Vec<String>);

fn host_list(text: &str) -> Result<Words> {
    let refuse = |problem| Error::usage(format!("the list {problem}")).hint("write it like n1,n2 or n[01-16]");
    hostlist::expand(text).map(Words).map_err(refuse)
}

pub fn words(text: &str) -> Result<Words> {
    shell_words::split(text).map(Words).map_err(|_| Error::usage(format!("`{text}` has a quote that is not closed")))
}

fn via(text: &str) -> Result<Words> {
    let refuse = || Error::usage(format!("`{text}` has no {{host}}")).hint("write it like 'kubectl exec -i {host} --'");
    text.contains("{host}").then(|| words(text)).ok_or_else(refuse)?
}

#[derive(Args, Clone, Debug, Default)]
pub struct HostOptions {
    /// Watch the job's processes on these hosts too, such as n1,n2 or n[01-16]. Slurm's nodes need no flag
    #[arg(long, value_name = "LIST", value_parser = host_list, help_heading = "Cluster")]
    hosts: Option<Words>,
    /// The command that runs its further arguments on one of --hosts [default: 'ssh {host}']
    #[arg(long, value_name = "CMD", value_parser = via, requires = "hosts", help_heading = "Cluster")]
    via: Option<Words>,
    /// Where hangdog is on the other hosts [default: where it is here]
    #[arg(long, value_name = "PATH", help_heading = "Cluster")]
    remote_hangdog: Option<PathBuf>,
    /// Do not follow the job's srun to its nodes
    #[arg(long, conflicts_with = "hosts", help_heading = "Cluster")]
    local_only: bool,
}

/// A torchrun that is told how many nodes there are, and not which one it is.
fn is_torchrun_for_each_node(job: &Job) -> bool {
    let words = Vec::from_iter(job.command.iter().map(|word| word.to_os_string().to_string_lossy().replace('_', "-")));
    let is_torchrun = match &words[..] {
        [program, ..] if program.rsplit('/').next() == Some("torchrun") => true,
        [_, flag, module, ..] => flag == "-m" && module == "torch.distributed.run",
        _ => false,
    };
    let value_of = |flag: &str| {
        let at = words.iter().position(|word| word.split('=').next() == Some(flag))?;
        words[at].split_once('=').map(|(_, value)| value).or(words.get(at + 1).map(String::as_str))
    };
    is_torchrun && value_of("--nnodes").is_some_and(|nodes| nodes != "1") && value_of("--node-rank").is_none()
}

impl HostOptions {
    pub fn program(&self) -> Option<OsText> {
        static OWN: std::sync::LazyLock<Option<PathBuf>> = std::sync::LazyLock::new(|| std::env::current_exe().ok());
        self.remote_hangdog.as_ref().or(OWN.as_ref()).map(OsText::new)
    }

    pub fn hosts(&self) -> Hosts {
        Hosts {
            names: self.hosts.clone().map(|hosts| hosts.0).unwrap_or_default(),
            via: self.via.clone().map_or_else(|| DEFAULT_VIA.map(str::to_owned).into(), |via| via.0),
            program: self.program().filter(|_| !self.local_only),
            runs_on_each: false,
        }
    }

    /// `is_for_each` says that the user has asked for a copy of the job on each host.
    pub fn hosts_of(&self, job: &Job, is_for_each: bool) -> Hosts {
        let runs_on_each =
            self.hosts.is_some() && (is_for_each || job.ranks.is_some() || is_torchrun_for_each_node(job));
        Hosts { runs_on_each, ..self.hosts() }
    }
}

/// `why` names the host.
pub fn unreachable(why: String) -> Error {
    Error::usage(why).hint("each host needs this release of hangdog, at the same path or at --remote-hangdog")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_torchrun_that_lacks_its_peers_is_started_on_each_host() {
        let is_for_each = |line: &str| {
            is_torchrun_for_each_node(&Job { command: line.split(' ').map(OsText::new).collect(), ..Job::default() })
        };
        assert!(is_for_each("/env/bin/torchrun --nnodes=2 train.py"));
        assert!(is_for_each("python3 -m torch.distributed.run --nnodes 2:4 train.py"));
        assert!(!is_for_each("torchrun --nnodes 1 train.py"));
        assert!(!is_for_each("torchrun --nnodes 2 --node_rank 0 train.py"));
        assert!(!is_for_each("srun torchrun --nnodes 2 train.py"));
    }
}
