//! `hangdog stress`

mod backend;
pub mod common;
mod launched;
mod leader;
mod member;
mod options;
mod rdma;
mod stacks;
mod supervised;

pub use options::{Options, injection, named};
pub use rdma::RdmaFlags;

use hangdog_runner::Invocation;
use hangdog_stress::control::Launch;
use hangdog_sys::error::{Error, Result};
use hangdog_sys::helper::Assignment;

pub fn run(options: &Options, invocation: &Invocation, assignment: Option<Assignment>) -> Result<u8> {
    let launch = Launch::detect()?;
    let spans_hosts = options.coordinator.is_some() || launch.as_ref().is_some_and(|launch| launch.spans_hosts);
    let backend = options.backend.choice(options.plant, spans_hosts)?;
    match (launch, assignment, &options.coordinator) {
        (Some(launch), Some(assignment), _) => {
            member::run(options, invocation, &launch, &backend, assignment.orders()?)
        }
        (None, Some(_), _) => Err(Error::usage("the launcher did not tell this process its rank")),
        (Some(_), None, _) if options.trials > 1 || options.reset.is_some() => {
            Err(Error::usage("--max-trials and --reset are for ranks that hangdog starts itself")
                .hint("loop the launcher instead: hangdog run -n N --reset SH -- mpirun ... hangdog stress"))
        }
        (Some(launch), None, _) => launched::run(options, invocation, &launch, options.job(backend, Some(&launch))?),
        (None, None, Some(_)) => Err(Error::usage("--coordinator is for ranks that a launcher has started")
            .hint("run this under torchrun, mpirun or srun, or set RANK and WORLD_SIZE on each host")),
        (None, None, None) => supervised::run(options, invocation, options.job(backend, None)?),
    }
}
