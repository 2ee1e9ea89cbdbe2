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
    let launch = Launch::detect()?;
    let backend = options.backend.choice(options.plant, launch.as_ref().is_some_and(|launch| launch.spans_hosts))?;
    match (launch, std::env::var(MEETING_VARIABLE).ok(), &options.coordinator) {
        (Some(launch), Some(name), _) => {
            launched::follow(options, invocation, &launch, &backend, &Rendezvous::Local(name))
        }
        (None, Some(_), _) => Err(Error::usage("the launcher did not tell this process its rank")),
        (Some(_), None, _) if options.trials > 1 || options.reset.is_some() => {
            Err(Error::usage("--max-trials and --reset are for ranks that hangdog starts itself")
                .hint("loop the launcher instead: hangdog run -n N --reset SH -- mpirun ... hangdog stress"))
        }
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
