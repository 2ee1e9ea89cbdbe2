//! A job that has processes on other hosts.
//!
//! The keeper's `Fleet` starts an outpost on each host, through Slurm or a command such as `ssh`, and speaks to it over
//! its standard input and output. An outpost finds the job's processes there, and examines them when it is asked to.

pub(crate) mod finder;
mod fleet;
pub mod hostlist;
mod post;
pub(crate) mod prefix;
pub mod remote;
pub(crate) mod scout;
pub mod slurm;
pub(crate) mod wire;

pub(crate) use fleet::Fleet;
use hangdog_model::OsText;
pub use prefix::keep_rank;
use serde::{Deserialize, Serialize};

/// Where a job may have processes, and how hangdog gets there.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Hosts {
    /// Without any, the steps that the job's `srun`s are granted are followed.
    pub names: Vec<String>,
    /// A command that runs its further arguments on `{host}`.
    pub via: Vec<String>,
    /// hangdog's own path there. Without it, no other host is looked at.
    pub program: Option<OsText>,
    /// The job is started on each of them, and not on this host.
    pub runs_on_each: bool,
}
