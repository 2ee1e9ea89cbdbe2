//! Which rank a launcher made of this process, and where it meets the others.

use super::rendezvous::Rendezvous;
use crate::error::{Error, Result};
use crate::random::Random;
use hangdog_sys::{hostlist, proc};
use std::ops::Range;

/// Below those that the kernel hands out, and torchrun's.
const SLURM_PORTS: Range<usize> = 20_000..29_000;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Launch {
    pub rank: usize,
    pub ranks: usize,
    /// The variable that gave `ranks`.
    pub size_variable: &'static str,
    rank_variable: &'static str,
    pub spans_hosts: bool,
    /// Where ranks on several hosts can meet, if the launcher tells enough.
    address: Option<String>,
    /// A name that all of one job's ranks share, where the launcher gives one.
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
        for launcher in hangdog_runtimes::rank_variables() {
            // A batch script has SLURM_PROCID and SLURM_NTASKS too, but is no step and has no peers.
            let size_variable = if launcher.numbers_tasks { "SLURM_STEP_NUM_TASKS" } else { launcher.size };
            let (rank_variable, local_variable) = (launcher.rank, launcher.local_size);
            if variable(size_variable).is_none() {
                continue;
            }
            let (Some(rank), Some(ranks)) = (number(rank_variable)?, number(size_variable)?) else { continue };
            if rank >= ranks {
                return Err(Error::Usage(format!("{rank_variable} is {rank}, but {size_variable} is only {ranks}")));
            }
            // An interactive shell on a node is a step of one task.
            if launcher.numbers_tasks && ranks == 1 {
                continue;
            }
            // srun may set an inner launcher's variables too, and so may a script that it starts.
            let slurm = |name| number(name).ok().flatten();
            let is_task = slurm("SLURM_PROCID") == Some(rank) && slurm("SLURM_STEP_NUM_TASKS") == Some(ranks);
            let spans_nodes = is_task && slurm("SLURM_STEP_NUM_NODES").is_some_and(|nodes: usize| nodes > 1);
            let spans_hosts = spans_nodes || number(local_variable)?.is_some_and(|local| local < ranks);
            let address = spans_nodes.then(|| slurm_address(&variable)).flatten();
            let job =
                variable("MASTER_PORT").filter(|_| rank_variable == "RANK").map(|port| format!("port-{port:.16}"));
            return Ok(Some(Self { rank, ranks, size_variable, rank_variable, spans_hosts, address, job }));
        }
        Ok(None)
    }

    /// Where this job's ranks meet if they are given no address.
    pub fn rendezvous(&self) -> Result<Rendezvous> {
        if let Some(address) = &self.address {
            return Ok(Rendezvous::Network(address.clone()));
        } else if self.spans_hosts {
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
        let parent = |&pid: &u32| proc::stat(pid as i32).map(|stat| stat.ppid as u32);
        std::iter::successors(Some(std::os::unix::process::parent_id()), parent)
            .find(|pid| !is_of_this_rank(pid))
            .unwrap_or(0)
    }
}

/// The first node of this step, on which its task 0 runs, and a port that follows from the job and the step.
fn slurm_address(variable: &impl Fn(&str) -> Option<String>) -> Option<String> {
    let number = |name| variable(name)?.trim().parse::<u64>().ok();
    let mut choice = Random::new(number("SLURM_JOB_ID")?).fork(number("SLURM_STEP_ID")?);
    let port = SLURM_PORTS.start + choice.below(SLURM_PORTS.len());
    Some(format!("{}:{port}", hostlist::expand(&variable("SLURM_STEP_NODELIST")?).ok()?.first()?))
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
    fn the_tasks_of_a_step_meet_on_its_first_node() {
        let meeting = |rank: usize, more: &str| {
            let step = format!("{more} SLURM_PROCID={rank} SLURM_STEP_NUM_TASKS=2 SLURM_STEP_NUM_NODES=2");
            let variables = format!("{step} SLURM_JOB_ID=71 SLURM_STEP_ID=0 SLURM_STEP_NODELIST=n[1-2]");
            launch(&variables).unwrap().unwrap().rendezvous().unwrap().to_string()
        };
        assert!(meeting(0, "").starts_with("n1:2") && meeting(0, "") == meeting(1, "PMI_RANK=1 PMI_SIZE=2"));
        assert_ne!(meeting(0, ""), meeting(0, "SLURM_STEP_ID=1"));
        assert_ne!(meeting(0, ""), meeting(0, "SLURM_JOB_ID=72"));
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

    proptest::proptest! {
        #![proptest_config(crate::fuzz::seeded(256))]

        #[test]
        fn any_environment_gives_a_rank_of_its_job_or_an_error(variables in crate::fuzz::damaged(
            b"RANK=1 WORLD_SIZE=4 LOCAL_WORLD_SIZE=2 MASTER_PORT=29500 PMI_RANK=0 PMI_SIZE=2 SLURM_PROCID=1 SLURM_JOB_ID=7 \
            SLURM_STEP_NUM_TASKS=4 SLURM_STEP_NUM_NODES=2 SLURM_STEP_ID=0 SLURM_STEP_NODELIST=r[07-09,12]-n[1-4],b".to_vec()
        )) {
            if let Ok(Some(launch)) = launch(&String::from_utf8_lossy(&variables)) {
                proptest::prop_assert!(launch.rank < launch.ranks && (launch.spans_hosts || launch.address.is_none()));
            }
        }
    }
}
