//! `hangdog stress`

mod backend;
mod launched;
mod leader;
mod options;
mod stacks;
mod supervised;

pub use launched::TIME_TO_SPEAK;
pub use leader::rerun;
pub use options::{Options, injection, named};

use crate::error::{Error, Result};
use crate::resume::Invocation;
use hangdog_stress::control::{Launch, Rendezvous};

/// Tells the ranks that hangdog has started itself where their coordinator is.
const MEETING_VARIABLE: &str = "HANGDOG_STRESS_MEETING";

pub fn run(options: &Options, invocation: &Invocation) -> Result<u8> {
    let backend = options.backend.choice(options.plant)?;
    match (Launch::detect()?, std::env::var(MEETING_VARIABLE).ok(), &options.coordinator) {
        (Some(launch), Some(name), _) => {
            launched::follow(options, invocation, &launch, &backend, &Rendezvous::Local(name))
        }
        (None, Some(_), _) => Err(Error::usage("the launcher did not tell this process its rank")),
        (Some(launch), None, address) => {
            let job = options.job(backend.clone(), Some(&launch))?;
            let rendezvous =
                address.clone().map_or_else(|| launch.rendezvous(), |address| Ok(Rendezvous::Network(address)))?;
            if launch.rank == 0 {
                launched::lead(options, invocation, &launch, job, &rendezvous)?;
            }
            launched::follow(options, invocation, &launch, &backend, &rendezvous)
        }
        (None, None, Some(_)) => Err(Error::usage("--coordinator is for ranks that a launcher has started")
            .hint("run this under torchrun, mpirun or srun, or set RANK and WORLD_SIZE on each host")),
        (None, None, None) => supervised::run(options, invocation, options.job(backend, None)?),
    }
}

impl From<hangdog_stress::Error> for Error {
    fn from(error: hangdog_stress::Error) -> Error {
        match error {
            hangdog_stress::Error::Usage(message) => Error::usage(message),
            other => Error::internal(other.to_string()),
        }
    }
}
