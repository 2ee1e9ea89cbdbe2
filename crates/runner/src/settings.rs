//! How a job's trials are to be run, and the checks that can be made before any is.

use hangdog_model::OsText;
use hangdog_sys::error::{Error, Result};
use hangdog_trial::{Hosts, Job, Judging};
use std::ffi::OsStr;
use std::os::unix::fs::PermissionsExt;
use std::path::Path;

/// Times are in seconds, and hooks are shell commands.
#[derive(Clone, Default)]
pub struct TrialSettings {
    pub patience: Option<f64>,
    pub timeout: Option<f64>,
    /// A regular expression for the output that counts as progress.
    pub progress: Option<String>,
    pub judging: Judging,
    pub shim: bool,
    /// Whether MPI's calls are recorded. Without it, they are where the job seems to use MPI.
    pub records_mpi: Option<bool>,
    pub pty: bool,
    pub setup: Option<String>,
    pub reset: Option<String>,
    pub on_hang: Option<String>,
    pub collect: Vec<glob::Pattern>,
    pub hook_timeout: Option<f64>,
    pub hosts: Hosts,
    /// hangdog's own path on other hosts.
    pub remote_program: OsText,
}

impl TrialSettings {
    /// The hosts, with a copy of the job on each if the job implies that.
    pub(crate) fn hosts_of(&self, job: &Job) -> Hosts {
        let is_implied = !self.hosts.names.is_empty() && (job.ranks.is_some() || is_torchrun_for_each_node(job));
        Hosts { runs_on_each: self.hosts.runs_on_each || is_implied, ..self.hosts.clone() }
    }

    /// Whether the program has to be on this host from the start.
    pub fn needs_program_here(&self, job: &Job, slots: &SlotSettings) -> bool {
        self.setup.is_none() && slots.slurm_arguments.is_none() && !self.hosts_of(job).runs_on_each
    }

    pub fn hook_timeout_seconds(&self) -> f64 {
        self.hook_timeout.or(self.timeout.map(|seconds| seconds.max(30.0))).unwrap_or(600.0)
    }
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

/// A variable, and its value in each slot.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct SlotVariable {
    pub name: String,
    pub values: Vec<String>,
}

/// Splits at commas. `\,` is a comma inside a value.
pub fn comma_list(list: &str) -> Vec<String> {
    list.replace("\\,", "\0").split(',').map(|value| value.replace('\0', ",")).collect()
}

#[derive(Clone)]
pub struct SlotSettings {
    pub jobs: u32,
    pub slot_env: Vec<SlotVariable>,
    /// Further flags for each slot's `srun`, if Slurm is to place the slots.
    pub slurm_arguments: Option<Vec<String>>,
}

impl SlotSettings {
    /// Whether there is more to the trials than one slot on this host.
    pub fn are_several_or_away(&self) -> bool {
        self.jobs > 1 || self.slurm_arguments.is_some()
    }

    pub fn is_per_slot(&self, script: &str) -> bool {
        script.contains("HANGDOG_SLOT") || self.slot_env.iter().any(|variable| script.contains(&variable.name))
    }

    pub fn check(&self, trial: &TrialSettings) -> Result<()> {
        if let Some(short) = self.slot_env.iter().find(|variable| variable.values.len() < self.jobs as usize) {
            let message = format!("--slot-env {} has fewer values than the {} slots of --jobs", short.name, self.jobs);
            return Err(Error::usage(message).hint("give one value for each slot, separated by commas"));
        }
        if self.jobs > 1 && trial.reset.as_ref().is_some_and(|script| !self.is_per_slot(script)) {
            let hint = "have it reset only the device of slot $HANGDOG_SLOT, or drop --jobs";
            return Err(
                Error::usage("with --jobs, this --reset would run while other slots are in their trials").hint(hint)
            );
        }
        Ok(())
    }

    pub fn values_of(&self, slot: u32) -> impl Iterator<Item = (String, String)> {
        self.slot_env.iter().map(move |variable| (variable.name.clone(), variable.values[slot as usize].clone()))
    }

    pub fn environment(&self, slot: u32) -> Vec<(String, OsText)> {
        self.values_of(slot).map(|(name, value)| (name, OsText::new(value))).collect()
    }
}

/// Says at once what the first trial would only find out after the record has been made.
pub fn check_program(program: &OsStr) -> Result<()> {
    let path = Path::new(program);
    let is_runnable =
        |path: &Path| path.metadata().is_ok_and(|file| file.is_file() && file.permissions().mode() & 0o111 != 0);
    let is_path = program.as_encoded_bytes().contains(&b'/');
    let in_path = || {
        std::env::var_os("PATH")
            .is_none_or(|list| std::env::split_paths(&list).any(|folder| is_runnable(&folder.join(path))))
    };
    if if is_path { is_runnable(path) } else { in_path() } {
        return Ok(());
    }
    let name = path.display();
    let (problem, hint) = match () {
        _ if path.is_file() && !is_runnable(path) => {
            ("is not executable", format!("put its interpreter before it, or run `chmod +x {name}`"))
        }
        _ if path.is_file() => ("is not on PATH", format!("write ./{name}")),
        _ if program.as_encoded_bytes().contains(&b' ') => {
            ("was not found", "the job runs through no shell; for one, write -- sh -c '...'".to_owned())
        }
        _ => ("was not found", "check its spelling, and that it is installed and on PATH".to_owned()),
    };
    Err(Error::usage(format!("the program `{name}` {problem}")).hint(hint))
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
