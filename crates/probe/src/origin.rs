//! Ties a client such as `srun` or `ssh` to the processes that it has started on other hosts.
//!
//! Their daemons write into each process's environment the port that its client speaks from. That makes a ticket,
//! which the client and its processes can each be asked for.

use crate::memory::Memory;
use crate::native::Binaries;
use crate::ranks;
use crate::waits::Descriptors;
use hangdog_model::Pid;
use hangdog_sys::proc;
use std::net::{IpAddr, SocketAddr};

/// Set to a word of its own for each trial.
pub const MARK: &str = "HANGDOG_JOB";
/// The job's mark, under a name that Open MPI passes on over `ssh`.
pub const MARK_FOR_OPEN_MPI: &str = "OMPI_HANGDOG_JOB";
/// The ticket of a process that hangdog itself has had started.
pub const TICKET: &str = "HANGDOG_TICKET";
/// Set for the clients through which hangdog reaches its outposts, and so for the outposts that Slurm starts.
pub const NO_PART_OF_A_JOB: &str = "HANGDOG_OUTPOST";

/// Who started a process, by its environment.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Origin {
    pub mark: Option<String>,
    pub slurm_job: Option<String>,
    pub ticket: Option<String>,
    pub task: u32,
    pub tasks: u32,
    pub is_no_part_of_a_job: bool,
}

fn value<'a>(entries: &'a [String], name: &str) -> Option<&'a str> {
    entries.iter().find_map(|entry| entry.strip_prefix(name)?.strip_prefix('='))
}

fn srun_ticket(job: &str, port: impl std::fmt::Display) -> String {
    format!("srun {job} {port}")
}

fn ssh_ticket(client: SocketAddr) -> String {
    format!("ssh {client}")
}

impl Origin {
    /// Reads a process's origin. That of another user's process cannot be read.
    pub fn of(pid: Pid) -> Option<Origin> {
        ranks::entries_at_exec(pid).map(|entries| Origin::parse(&entries))
    }

    fn parse(entries: &[String]) -> Origin {
        let value = |name| value(entries, name);
        let number = |name| value(name)?.parse::<u32>().ok();
        let by_srun = || {
            let ticket = srun_ticket(value("SLURM_JOB_ID")?, value("SLURM_SRUN_COMM_PORT")?);
            Some((ticket, number("SLURM_PROCID")?, number("SLURM_STEP_NUM_TASKS")?))
        };
        let by_ssh = || {
            let mut words = value("SSH_CONNECTION")?.split(' ');
            let address = words.next()?.split('%').next()?.parse::<IpAddr>().ok()?.to_canonical();
            Some(ssh_ticket(SocketAddr::new(address, words.next()?.parse().ok()?)))
        };
        let alone = |ticket| (ticket, 0, 1);
        let own = value(TICKET).map(str::to_owned);
        let started = own.map(alone).or_else(by_srun).or_else(|| by_ssh().map(alone));
        let (ticket, task, tasks) = started.map_or((None, 0, 1), |(ticket, task, tasks)| (Some(ticket), task, tasks));
        Origin {
            mark: value(MARK).or(value(MARK_FOR_OPEN_MPI)).map(str::to_owned),
            slurm_job: value("SLURM_JOB_ID").map(str::to_owned),
            ticket,
            task,
            tasks,
            is_no_part_of_a_job: value(NO_PART_OF_A_JOB).is_some(),
        }
    }
}

/// An `srun` or an `ssh`.
#[derive(Clone, Debug, Default)]
pub struct Client {
    /// Its processes hold one of these.
    pub tickets: Vec<String>,
    /// The Slurm job and the list of nodes that it has been granted.
    pub step: Option<(String, String)>,
    /// It has asked for that job itself, and has not joined one.
    pub owns_job: bool,
}

impl Client {
    pub fn is_named(name: &str) -> bool {
        ["srun", "ssh"].contains(&name)
    }

    pub(crate) fn read(pid: Pid, name: &str, binaries: &Binaries) -> Client {
        let descriptors = Descriptors::read(&[pid]);
        if name == "ssh" {
            return Client {
                tickets: descriptors.tcp_addresses(pid, false).map(ssh_ticket).collect(),
                ..Client::default()
            };
        }
        // srun notes in its own environment what it has been granted.
        let memory = Memory::open(pid);
        let live = binaries.environ_address(&memory).and_then(|address| ranks::live_entries(&memory, address));
        let at_exec = ranks::entries_at_exec(pid).unwrap_or_default();
        let entries = live.unwrap_or_else(|| at_exec.clone());
        // It takes any beginning of a flag for the whole.
        let joins = |word: &String| word.starts_with("--jobi");
        let was_given_job = ["SLURM_JOB_ID", "SLURM_JOBID"].iter().any(|name| value(&at_exec, name).is_some());
        let Some(job) = value(&entries, "SLURM_JOB_ID") else { return Client::default() };
        let nodes = value(&entries, "SLURM_NODELIST");
        Client {
            tickets: descriptors.tcp_addresses(pid, true).map(|address| srun_ticket(job, address.port())).collect(),
            owns_job: !at_exec.is_empty() && !was_given_job && !proc::arguments(pid).iter().any(joins),
            step: nodes.map(|nodes| (job.to_owned(), nodes.to_owned())),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::Origin;

    fn origin(text: &str) -> Origin {
        Origin::parse(&text.split(';').map(str::to_owned).collect::<Vec<_>>())
    }

    #[test]
    fn a_task_holds_its_sruns_ticket_and_not_that_of_the_login() {
        let login = "SSH_CONNECTION=::ffff:192.0.2.7 5000 192.0.2.1 22";
        assert_eq!(origin(login).ticket.unwrap(), "ssh 192.0.2.7:5000");
        let task =
            origin(&format!("{login};SLURM_JOB_ID=9;SLURM_SRUN_COMM_PORT=40;SLURM_PROCID=3;SLURM_STEP_NUM_TASKS=4"));
        assert_eq!((task.ticket.unwrap().as_str(), task.task, task.tasks), ("srun 9 40", 3, 4));
    }
}
