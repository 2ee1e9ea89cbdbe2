//! Slurm.

pub mod srun;

use super::table::*;

pub const SLURM: Runtime = Runtime {
    name: "Slurm",
    programs: &[(Program::Client, &["srun", "sbatch"])],
    variables: &["SLURM_JOB_ID", "SLURM_JOB_NODELIST", "SLURM_NTASKS"],
    ranks: &[RankVariables { numbers_tasks: true, ..RankVariables::new("SLURM_PROCID", "SLURM_NTASKS", "") }],
    timeouts: &[Timeout::new("Slurm's time limit", r"CANCELLED AT \S+ DUE TO TIME LIMIT")],
    ..Runtime::NONE
};
