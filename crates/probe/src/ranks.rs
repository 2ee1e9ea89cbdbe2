//! Which rank a process is, from its environment.

use crate::memory::Memory;
use crate::proc;
use hangdog_model::{Pid, Position};

/// Rank and size variables, innermost launcher first: under torchrun or mpirun, Slurm's describe the launcher.
const VARIABLES: [(&str, &str); 7] = [
    ("RANK", "WORLD_SIZE"),
    ("OMPI_COMM_WORLD_RANK", "OMPI_COMM_WORLD_SIZE"),
    ("PMI_RANK", "PMI_SIZE"),
    ("MV2_COMM_WORLD_RANK", "MV2_COMM_WORLD_SIZE"),
    ("PMIX_RANK", "PMIX_SIZE"),
    ("PALS_RANKID", "PALS_SIZE"),
    ("SLURM_PROCID", "SLURM_NTASKS"),
];

/// The few variables that hangdog reads of a job's process. The rest may be secret, and is dropped at once.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Environment {
    ranks: [(Option<u32>, Option<u32>); VARIABLES.len()],
    current_test: Option<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Rank {
    pub number: u32,
    pub world_size: Option<u32>,
}

impl Environment {
    fn parse<'a>(entries: impl Iterator<Item = &'a str>) -> Environment {
        let mut environment = Environment::default();
        for (name, value) in entries.filter_map(|entry| entry.split_once('=')) {
            for ((rank_name, size_name), (rank, size)) in VARIABLES.iter().zip(&mut environment.ranks) {
                if name == *rank_name {
                    *rank = value.parse().ok();
                } else if name == *size_name {
                    *size = value.parse().ok();
                }
            }
            if name == "PYTEST_CURRENT_TEST" {
                environment.current_test = Some(value.to_owned());
            }
        }
        environment
    }

    /// As it was when the program started.
    pub fn at_exec(pid: Pid) -> Option<Environment> {
        let text = proc::read_text(format!("/proc/{pid}/environ")).filter(|text| !text.is_empty())?;
        Some(Environment::parse(text.split('\0')))
    }

    /// As it is now, through the C library's `environ`: a forked or spawned rank sets its number after starting.
    pub(crate) fn live(memory: &Memory, environ_address: u64) -> Option<Environment> {
        let table = memory.read(memory.read_u64(environ_address)?, 8 * 4096);
        let pointers = table.as_chunks().0.iter().map(|word| u64::from_ne_bytes(*word)).take_while(|&at| at != 0);
        let entry = |at| {
            let bytes = memory.read(at, 1024);
            String::from_utf8_lossy(bytes.split(|&byte| byte == 0).next().unwrap_or_default()).into_owned()
        };
        let entries: Vec<String> = pointers.map(entry).collect();
        (!entries.is_empty()).then(|| Environment::parse(entries.iter().map(String::as_str)))
    }

    /// The rank that a process was given, as opposed to one that it inherited from `parent`.
    pub fn rank_given_by(&self, parent: &Environment) -> Option<Rank> {
        let mut pairs = self.ranks.iter().zip(&parent.ranks);
        pairs.find_map(|(own, inherited)| Some(Rank { number: own.0.filter(|_| own != inherited)?, world_size: own.1 }))
    }

    /// The test that pytest is running in this process, as opposed to one that started it.
    pub(crate) fn position(&self, at_exec: &Environment) -> Position {
        let own = self.current_test.as_deref().filter(|_| self.current_test != at_exec.current_test);
        let current = own.and_then(|text| text.strip_suffix(')')?.rsplit_once(" ("));
        let (test, phase) = current.map(|(test, phase)| (test.to_owned(), phase.to_owned())).unzip();
        Position { test, phase, ..Position::default() }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn environment(text: &str) -> Environment {
        Environment::parse(text.split(';'))
    }

    #[test]
    fn an_inherited_number_makes_no_rank() {
        let allocation = environment("SLURM_PROCID=0;SLURM_NTASKS=2");
        assert_eq!(allocation.rank_given_by(&allocation), None);
        let rank = environment("SLURM_PROCID=0;SLURM_NTASKS=2;OMPI_COMM_WORLD_RANK=3;OMPI_COMM_WORLD_SIZE=8");
        assert_eq!(rank.rank_given_by(&allocation), Some(Rank { number: 3, world_size: Some(8) }));
    }

    #[test]
    fn a_test_id_may_hold_brackets() {
        let position = environment("PYTEST_CURRENT_TEST=a.py::t[x (y)] (call)").position(&Environment::default());
        assert_eq!((position.test.unwrap().as_str(), position.phase.unwrap().as_str()), ("a.py::t[x (y)]", "call"));
    }
}
