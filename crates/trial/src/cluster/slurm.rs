//! What hangdog asks of Slurm. It does so through the user's own commands, and so with the user's own rights.

use super::remote::Client;
use hangdog_sys::signals::wait_readable;
use std::io::Read;
use std::os::fd::AsFd;
use std::process::Command;
use std::sync::LazyLock;
use std::time::Duration;

const ANSWER_SECONDS: f64 = 20.0;
pub(crate) const NAMED: &str = "--job-name=hd-keeper";
pub(crate) const BESIDE_STEPS: &str = "--overlap";

/// The first line that a command prints, or else its complaint.
fn ask(program: &str, arguments: &[&str]) -> Result<String, String> {
    let mut command = Command::new(program);
    command.args(arguments);
    let defaults = format!("{}_", program.to_uppercase());
    for (name, _) in std::env::vars_os().filter(|(name, _)| name.as_encoded_bytes().starts_with(defaults.as_bytes())) {
        command.env_remove(name);
    }
    let mut client = Client::start(command).map_err(|error| error.to_string())?;
    let mut said = vec![0; 1 << 20];
    let output = client.child.stdout.take().filter(|output| wait_readable(&[output.as_fd()], ANSWER_SECONDS)[0]);
    let count = output.map(|mut output| output.read(&mut said).unwrap_or(0));
    client.end(Duration::from_secs(1));
    match String::from_utf8_lossy(&said[..count.unwrap_or(0)]).lines().next() {
        Some(line) => Ok(line.to_owned()),
        None if count.is_none() => Err(format!("{program} gave no answer")),
        None => Err(client.last_words().unwrap_or_else(|| "Slurm does not know it".to_owned())),
    }
}

pub struct SlurmJob {
    /// A task of an array has one of its own.
    pub id: String,
    pub state: String,
    pub nodes: String,
}

pub fn job(name: &str) -> Result<SlurmJob, String> {
    let line = ask("squeue", &["--noheader", "--states=all", "--format=%A %T %N", "--jobs", name])?;
    let mut words = line.split_whitespace().map(str::to_owned);
    let mut next = || words.next().unwrap_or_default();
    Ok(SlurmJob { id: next(), state: next(), nodes: next() })
}

/// One that has ended already is left as it is.
pub(crate) fn cancel(job: &str) {
    let _ = ask("scancel", &["--quiet", job]);
}

/// Before 22.05, a step of ours would take what the job's own steps need, and they would wait for it.
pub(crate) fn check_release() -> Result<(), String> {
    static RELEASE: LazyLock<Result<String, String>> = LazyLock::new(|| ask("srun", &["--version"]));
    let line = RELEASE.as_ref()?;
    let number = line.split_whitespace().last().unwrap_or_default();
    match number.split('.').next().and_then(|year| year.parse::<u32>().ok()) {
        Some(22..) => Ok(()),
        _ => Err(format!("sharing a node with a job's steps takes Slurm 22.05, and this is {line}")),
    }
}

/// Runs a command on `{host}` beside the steps of a job, and takes nothing from them.
pub fn via_with_devices(job: &str) -> Vec<String> {
    let fixed = "srun --nodes=1 --ntasks=1 --nodelist={host} --mem=0 --mpi=none --cpu-bind=none --export=ALL --quiet";
    fixed.split(' ').chain([BESIDE_STEPS, NAMED]).map(str::to_owned).chain([format!("--jobid={job}")]).collect()
}

pub(crate) fn via(job: &str) -> Vec<String> {
    [via_with_devices(job), vec!["--gres=none".to_owned()]].concat()
}

/// srun takes its defaults from the environment, where an allocation leaves those that suit the job's own steps.
pub(crate) fn forget_step_options(command: &mut Command) {
    const OF_THE_CLUSTER: [&str; 4] = ["SLURM_CONF", "SLURM_JWT", "SLURM_CLUSTER", "SLURM_WORKING_CLUSTER"];
    for name in std::env::vars_os().filter_map(|(name, _)| name.into_string().ok()) {
        let is_slurms = name.starts_with("SLURM_") || name.starts_with("SRUN_");
        if is_slurms && !OF_THE_CLUSTER.iter().any(|start| name.starts_with(start)) {
            command.env_remove(name);
        }
    }
}

/// The states of a job that is over, or is being ended.
pub(crate) const ENDS: [&str; 7] =
    ["COMPLETING", "COMPLETED", "FAILED", "CANCELLED", "TIMEOUT", "PREEMPTED", "OUT_OF_MEMORY"];

/// Whether the job that this process runs in has been cancelled or preempted.
pub(crate) fn is_taking_allocation_away() -> bool {
    allocation().and_then(|(id, _)| job(&id).ok()).is_some_and(|job| ENDS.contains(&&*job.state))
}

/// The job that this process runs in, and its nodes.
pub fn allocation() -> Option<(String, String)> {
    std::env::var("SLURM_JOB_ID").ok().zip(std::env::var("SLURM_JOB_NODELIST").ok())
}
