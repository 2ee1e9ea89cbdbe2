//! The optional programs and libraries. None of these checks reaches the network or starts a job.

use super::Seen;
use hangdog_model::inventory::Health;
use hangdog_runner::settings::check_program;

fn is_installed(program: &str) -> bool {
    check_program(program.as_ref()).is_ok()
}

/// For a message that ends with its remedy.
fn refused(health: Health, error: hangdog_stress::Error, fallback: &str) -> Seen {
    let message = error.to_string();
    let (found, remedy) = message.split_once("; ").or(message.rsplit_once(": ")).unwrap_or((&message, fallback));
    Seen::but(health, found, remedy)
}

pub fn git() -> Seen {
    match is_installed("git") {
        true => Seen::ok("git is on PATH"),
        false => Seen::but(Health::Absent, "git is not on PATH", "install it, for bisect and verify"),
    }
}

pub fn mpi() -> Seen {
    match hangdog_stress::mpi_launcher(None, 1) {
        Ok(command) => Seen::ok(format!("a library was loaded, and its launcher is {}", command[0].display())),
        Err(error) => refused(Health::Absent, error, "install Open MPI or MPICH, for `stress --backend mpi`"),
    }
}

pub fn rdma() -> Seen {
    let has_adapter = std::fs::read_dir("/sys/class/infiniband").is_ok_and(|mut devices| devices.next().is_some());
    let health = if has_adapter { Health::Limited } else { Health::Absent };
    hangdog_stress::rdma_status().map_or_else(|error| refused(health, error, "see `ibv_devinfo`"), Seen::ok)
}

pub fn slurm() -> Seen {
    match (is_installed("srun"), std::env::var("SLURM_JOB_ID")) {
        (true, Ok(job)) => Seen::ok(format!("srun is on PATH, inside the allocation {job}")),
        (true, Err(_)) => Seen::but(
            Health::Limited,
            "srun is on PATH, but this is no allocation, so each trial would queue",
            "run hangdog under salloc or sbatch",
        ),
        (false, _) => Seen::but(Health::Absent, "srun is not on PATH", "on a Slurm cluster, load its module"),
    }
}
