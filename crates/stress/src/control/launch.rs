//! Which rank a launcher made of this process, and where it meets the others.

use crate::error::{Doing, Error, Result};
use socket2::SockAddr;
use std::net::ToSocketAddrs;

/// A launcher's variables for the rank, the number of ranks, and the number on this host.
/// The innermost launcher comes first: under torchrun or mpirun, Slurm's describe the launcher.
const LAUNCHERS: [[&str; 3]; 4] = [
    ["RANK", "WORLD_SIZE", "LOCAL_WORLD_SIZE"],
    ["OMPI_COMM_WORLD_RANK", "OMPI_COMM_WORLD_SIZE", "OMPI_COMM_WORLD_LOCAL_SIZE"],
    ["PMI_RANK", "PMI_SIZE", "MPI_LOCALNRANKS"],
    // A batch script has SLURM_PROCID and SLURM_NTASKS too, but is no step and has no peers.
    ["SLURM_PROCID", "SLURM_STEP_NUM_TASKS", ""],
];

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Launch {
    pub rank: usize,
    pub ranks: usize,
    /// The variable that gave `ranks`.
    pub size_variable: &'static str,
    rank_variable: &'static str,
    spans_hosts: bool,
    /// The same for all of one job's ranks, where the launcher gives such a thing.
    job: Option<String>,
}

impl Launch {
    pub fn detect() -> Result<Option<Self>> {
        Self::from_variables(|name| std::env::var(name).ok())
    }

    fn from_variables(variable: impl Fn(&str) -> Option<String>) -> Result<Option<Self>> {
        let number = |name: &str| {
            let parse = |text: String| {
                text.trim().parse().map_err(|_| Error::Usage(format!("{name} is {text:?}, not a number")))
            };
            variable(name).map(parse).transpose()
        };
        for [rank_variable, size_variable, local_variable] in LAUNCHERS {
            if variable(size_variable).is_none() {
                continue;
            }
            let (Some(rank), Some(ranks)) = (number(rank_variable)?, number(size_variable)?) else { continue };
            if rank >= ranks {
                return Err(Error::Usage(format!("{rank_variable} is {rank}, but {size_variable} is only {ranks}")));
            }
            let spans_hosts = match local_variable {
                // An interactive shell on a node is a step of one task.
                "" if ranks == 1 => continue,
                "" => number("SLURM_STEP_NUM_NODES")?.is_some_and(|nodes: usize| nodes > 1),
                name => number(name)?.is_some_and(|local| local < ranks),
            };
            let job =
                variable("MASTER_PORT").filter(|_| rank_variable == "RANK").map(|port| format!("port-{port:.16}"));
            return Ok(Some(Self { rank, ranks, size_variable, rank_variable, spans_hosts, job }));
        }
        Ok(None)
    }

    /// Where this job's ranks meet if they are given no address.
    pub fn rendezvous(&self) -> Result<Rendezvous> {
        if self.spans_hosts {
            let remedy = "give every rank --coordinator HOST:PORT, with the host of rank 0 and a free port";
            return Err(Error::Usage(format!("this job spans several hosts; {remedy}")));
        }
        let job = self.job.clone().unwrap_or_else(|| format!("launcher-{}", self.launcher_pid()));
        Ok(Rendezvous::Local(job))
    }

    /// The nearest ancestor that is not part of this rank, as a wrapper script would be.
    pub fn launcher_pid(&self) -> u32 {
        let own = format!("{}={}", self.rank_variable, self.rank);
        let is_of_this_rank = |pid: &u32| {
            let environment = std::fs::read(format!("/proc/{pid}/environ")).unwrap_or_default();
            environment.split(|&byte| byte == 0).any(|entry| entry == own.as_bytes())
        };
        let parent = |pid: &u32| {
            let status = std::fs::read_to_string(format!("/proc/{pid}/status")).ok()?;
            status.lines().find_map(|line| line.strip_prefix("PPid:")?.trim().parse().ok())
        };
        std::iter::successors(Some(std::os::unix::process::parent_id()), parent)
            .find(|pid| !is_of_this_rank(pid))
            .unwrap_or(0)
    }
}

/// Where the coordinator listens.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Rendezvous {
    /// A name that only this user's processes on this host can meet at.
    Local(String),
    /// `HOST:PORT`
    Network(String),
}

impl Rendezvous {
    /// A local name that no other run has.
    pub fn unique() -> Self {
        Self::Local(format!("run-{:016x}", secret()))
    }

    pub(super) fn address(&self) -> Result<SockAddr> {
        match self {
            Self::Local(name) => {
                let user = rustix::process::geteuid().as_raw();
                SockAddr::unix(format!("\0hangdog-stress-{user}-{name}")).doing("name the coordinator's socket")
            }
            Self::Network(address) => {
                let problem =
                    |cause| Error::Usage(format!("--coordinator {address} is no HOST:PORT that can be found: {cause}"));
                let found = address.to_socket_addrs().map_err(|cause| problem(cause.to_string()))?;
                // Every host must choose the same one.
                found.min().map(SockAddr::from).ok_or_else(|| problem("it has no address".to_owned()))
            }
        }
    }
}

impl std::fmt::Display for Rendezvous {
    fn fmt(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        let (Self::Local(text) | Self::Network(text)) = self;
        f.pad(text)
    }
}

/// A number that nobody can guess.
pub(super) fn secret() -> u64 {
    use std::hash::{BuildHasher, RandomState};
    RandomState::new().hash_one(std::process::id())
}

#[cfg(test)]
mod tests {
    use super::*;

    fn launch(variables: &str) -> Result<Option<Launch>> {
        let lookup = |name: &str| variables.split(' ').find_map(|entry| entry.strip_prefix(name)?.strip_prefix('='));
        Launch::from_variables(|name| lookup(name).map(str::to_owned))
    }

    #[test]
    fn the_innermost_launcher_gives_the_rank() {
        for (variables, expected) in [
            ("SLURM_PROCID=0 SLURM_NTASKS=8", None),
            ("SLURM_PROCID=0 SLURM_STEP_NUM_TASKS=1", None),
            ("RANK=general", None),
            ("SLURM_PROCID=2 SLURM_STEP_NUM_TASKS=3 SLURM_STEP_NUM_NODES=1", Some((2, 3))),
            ("SLURM_PROCID=0 SLURM_STEP_NUM_TASKS=2 RANK=5 WORLD_SIZE=8", Some((5, 8))),
            ("PMI_RANK=1 PMI_SIZE=2", Some((1, 2))),
        ] {
            assert_eq!(launch(variables).unwrap().map(|launch| (launch.rank, launch.ranks)), expected, "{variables}");
        }
    }

    #[test]
    fn a_launch_that_cannot_work_says_why() {
        for (variables, cause) in [
            ("RANK=2 WORLD_SIZE=2", "WORLD_SIZE is only 2"),
            ("RANK=x WORLD_SIZE=2", "not a number"),
            ("RANK=0 WORLD_SIZE=4 LOCAL_WORLD_SIZE=2", "--coordinator"),
            ("SLURM_PROCID=0 SLURM_STEP_NUM_TASKS=2 SLURM_STEP_NUM_NODES=2", "--coordinator"),
        ] {
            let problem = launch(variables).and_then(|launch| launch.unwrap().rendezvous()).unwrap_err();
            assert!(problem.to_string().contains(cause), "{problem}");
        }
    }
}
