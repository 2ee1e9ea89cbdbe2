//! Which rank a process is, from its environment.

use crate::memory::Memory;
use hangdog_model::{Pid, Position};
use hangdog_runtimes::{Program, program_is, rank_variables, timeouts};
use hangdog_sys::proc;
use std::collections::BTreeMap;

/// What one launcher's variables say.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
struct Numbers {
    rank: Option<u32>,
    size: Option<u32>,
}

/// The few variables that hangdog reads of a job's process. The rest may be secret, and is dropped at once.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Environment {
    /// By the launcher's place among `rank_variables`, innermost first.
    launchers: BTreeMap<usize, Numbers>,
    /// Slurm's.
    task: Numbers,
    /// The shortest timeout that a variable sets.
    pub own_timeout_seconds: Option<f64>,
    current_test: Option<String>,
    tasks_in_step: Option<u32>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Rank {
    pub number: u32,
    pub world_size: Option<u32>,
    /// It is only the number of a Slurm task.
    pub is_slurms: bool,
}

pub(crate) fn entries_at_exec(pid: Pid) -> Option<Vec<String>> {
    let text = proc::read_text(format!("/proc/{pid}/environ")).filter(|text| !text.is_empty())?;
    Some(text.split('\0').map(str::to_owned).collect())
}

/// Through the C library's `environ`.
pub(crate) fn live_entries(memory: &Memory, environ_address: u64) -> Option<Vec<String>> {
    let table = memory.read(memory.read_u64(environ_address)?, 8 * 4096);
    let pointers = table.as_chunks().0.iter().map(|word| u64::from_ne_bytes(*word)).take_while(|&at| at != 0);
    // Most entries follow one another, so one read serves many.
    let (mut start, mut bytes) = (0, Vec::new());
    let entry = |at: u64| {
        if !(start..start + bytes.len() as u64).contains(&at) || !bytes[(at - start) as usize..].contains(&0) {
            (start, bytes) = (at, memory.read(at, 4096));
        }
        let rest = &bytes[(at - start) as usize..];
        String::from_utf8_lossy(rest.split(|&byte| byte == 0).next().unwrap_or_default()).into_owned()
    };
    Some(pointers.map(entry).collect::<Vec<_>>()).filter(|entries| !entries.is_empty())
}

impl Environment {
    pub fn parse(entries: impl IntoIterator<Item = impl AsRef<str>>) -> Environment {
        let mut environment = Environment::default();
        for entry in entries {
            let Some((name, value)) = entry.as_ref().split_once('=') else { continue };
            for (index, variables) in rank_variables().enumerate() {
                if name != variables.rank && name != variables.size {
                    continue;
                }
                let numbers = match variables.numbers_tasks {
                    true => &mut environment.task,
                    false => environment.launchers.entry(index).or_default(),
                };
                *(if name == variables.rank { &mut numbers.rank } else { &mut numbers.size }) = value.parse().ok();
            }
            if let Some((_, unit)) = timeouts().filter_map(|timeout| timeout.variable).find(|(own, _)| *own == name) {
                let seconds = value.trim().parse::<f64>().ok().filter(|count| count.is_normal() && *count > 0.0);
                let both = [environment.own_timeout_seconds, seconds.map(|count| count * unit)];
                environment.own_timeout_seconds = both.into_iter().flatten().reduce(f64::min);
            }
            if name == "PYTEST_CURRENT_TEST" {
                environment.current_test = Some(value.to_owned());
            } else if name == "SLURM_STEP_NUM_TASKS" {
                environment.tasks_in_step = value.parse().ok();
            }
        }
        environment
    }

    /// As it was when the program started.
    pub fn at_exec(pid: Pid) -> Option<Environment> {
        entries_at_exec(pid).map(Environment::parse)
    }

    /// As it is now: a forked or spawned rank sets its number after starting.
    pub(crate) fn live(memory: &Memory, environ_address: u64) -> Option<Environment> {
        live_entries(memory, environ_address).map(Environment::parse)
    }

    /// What stands for the parent's environment, for a process that a daemon started. `self` is that of another such
    /// process. A batch script, a step's only task and an MPI daemon have the number of a task, and are no ranks.
    pub fn around(&self, pid: Pid) -> Environment {
        let (mut around, own) = (self.clone(), Environment::at_exec(pid).unwrap_or_default());
        let is_daemon = proc::stat(pid).is_some_and(|stat| program_is(&stat.comm, Program::Daemon));
        let is_rank = own.tasks_in_step.is_some() && own.task.size != Some(1) && !is_daemon;
        around.task = if is_rank { Numbers::default() } else { own.task };
        around
    }

    /// Whether a launcher has started it beside others. A batch script has the number of a task, and is alone.
    pub fn is_one_of_several(&self) -> bool {
        self.tasks_in_step > Some(1) || self.launchers.values().any(|own| own.rank.is_some() && own.size > Some(1))
    }

    /// The rank that a process was given, as opposed to one that it inherited from `parent`.
    pub fn rank_given_by(&self, parent: &Environment) -> Option<Rank> {
        let rank = |own: &Numbers, is_slurms| Some(Rank { number: own.rank?, world_size: own.size, is_slurms });
        let mut given = self.launchers.iter().filter(|(index, own)| parent.launchers.get(index) != Some(own));
        // srun changes the number of tasks in its own environment, and is no task.
        let as_task = || rank(&self.task, true).filter(|_| self.task.rank != parent.task.rank);
        given.find_map(|(_, own)| rank(own, false)).or_else(as_task)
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
        assert_eq!(rank.rank_given_by(&allocation), Some(Rank { number: 3, world_size: Some(8), is_slurms: false }));
    }

    #[test]
    fn a_test_id_may_hold_brackets() {
        let position = environment("PYTEST_CURRENT_TEST=a.py::t[x (y)] (call)").position(&Environment::default());
        assert_eq!((position.test.unwrap().as_str(), position.phase.unwrap().as_str()), ("a.py::t[x (y)]", "call"));
    }

    proptest::proptest! {
        #[test]
        fn any_environment_can_be_read(text in r"(RANK|WORLD_SIZE|SLURM_PROCID|PYTEST_CURRENT_TEST|[=; ()é-]|[0-9]{1,11}){0,16}") {
            let own = environment(&text);
            own.position(&Environment::default());
            proptest::prop_assert_eq!(own.rank_given_by(&own), None);
        }
    }
}
