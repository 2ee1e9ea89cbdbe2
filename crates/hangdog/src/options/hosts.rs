//! The flags for a job on several hosts.

use clap::Args;
use hangdog_model::OsText;
use hangdog_sys::error::{Error, Result};
use hangdog_sys::hostlist;
use hangdog_trial::Hosts;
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

impl HostOptions {
    pub fn program(&self) -> Option<OsText> {
        self.remote_hangdog.clone().or_else(|| std::env::current_exe().ok()).map(OsText::new)
    }

    pub fn hosts(&self) -> Hosts {
        Hosts {
            names: self.hosts.clone().map(|hosts| hosts.0).unwrap_or_default(),
            via: self.via.clone().map_or_else(|| DEFAULT_VIA.map(str::to_owned).into(), |via| via.0),
            program: self.program().filter(|_| !self.local_only),
            runs_on_each: false,
        }
    }
}
