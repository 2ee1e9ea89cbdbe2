//! The thing under test. A back end sees buffers, and never what they should come to hold.

mod embedded;
pub(crate) mod ledger;
mod mpi;
mod python;

use crate::call::{Call, Calls};
pub(crate) use crate::world::{Exchange, MAX_EMBEDDED_RANKS, World};
pub use embedded::Plant;
pub use mpi::{MpiOptions, discover::launcher as mpi_launcher};
pub use python::{PythonLibrary, PythonOptions, Shipped};

use crate::burst::Burst;
use crate::case::{Case, Moe, Op};
use crate::error::Result;
use crate::pulse::Pulse;
use crate::transport::rdma::{Endpoint, Rdma, RdmaOptions};
use crate::transport::{shm::Shm, tcp::Tcp};
use embedded::Embedded;
use std::fmt;

pub(crate) type Nudge = Box<dyn FnMut()>;

pub(crate) trait Backend {
    /// What the library says it is.
    fn library(&self) -> String {
        String::new()
    }

    /// For each of the run's `cases`, why it cannot be run. Those left out at the end can.
    fn lacks(&mut self, _cases: &[Case]) -> Vec<Option<String>> {
        Vec::new()
    }

    /// What to call now and then while the rank waits for others, if the library moves data only inside its calls.
    fn nudge(&mut self) -> Option<Nudge> {
        None
    }

    /// Whether each round needs buffers of its own, filled before the burst.
    fn needs_prefilled(&self) -> bool {
        false
    }

    /// Prepares and runs every round, back to back. [`Burst::drive`] does that for a library that is called from here.
    fn run(&mut self, burst: &mut Burst) -> Result<()>;

    /// Called on every rank at the end of a run in which nothing went wrong.
    fn close(&mut self, _pulse: &Pulse, _exchange: Exchange) -> Result<()> {
        Ok(())
    }
}

impl<T: crate::transport::Transport> Backend for Embedded<T> {
    fn library(&self) -> String {
        self.hardware()
    }

    fn run(&mut self, burst: &mut Burst) -> Result<()> {
        burst.drive(self)
    }
}

/// The largest `measure` of any dispatch-combine case.
fn largest(cases: &[Case], measure: impl Fn(&Moe) -> usize) -> usize {
    let measured = |case: &Case| if let Op::DispatchCombine(moe) = &case.op { measure(moe) } else { 0 };
    cases.iter().map(measured).max().unwrap_or(0)
}

/// Which back end a rank runs. It comes from the rank's own command line, never from the network.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum BackendChoice {
    Shm(Option<Plant>),
    Tcp(Option<Plant>),
    Rdma(Option<Plant>, RdmaOptions),
    Mpi(MpiOptions),
    Python(PythonOptions),
}

impl BackendChoice {
    pub fn max_ranks(&self) -> usize {
        if matches!(self, Self::Shm(_) | Self::Tcp(_) | Self::Rdma(..)) {
            MAX_EMBEDDED_RANKS
        } else {
            crate::payload::MAX_RANKS
        }
    }

    /// The most memory that it takes in one rank, as far as that is in our hands.
    pub(crate) fn footprint(&self, ranks: usize, cases: &[Case]) -> usize {
        match self {
            Self::Shm(_) | Self::Tcp(_) => embedded::footprint(ranks, cases),
            Self::Rdma(..) => embedded::window_bytes(ranks, cases) + Rdma::private_bytes(ranks),
            Self::Mpi(options) => mpi::footprint(options, ranks, cases),
            Self::Python(_) => python::footprint(ranks, cases),
        }
    }

    pub(crate) fn connect(&self, world: &mut World) -> Result<Box<dyn Backend>> {
        Ok(match *self {
            Self::Shm(plant) => Box::new(Embedded::connect(world, plant, Shm::connect)?),
            Self::Tcp(plant) => Box::new(Embedded::connect(world, plant, Tcp::connect)?),
            Self::Rdma(plant, ref options) => {
                let endpoint = Endpoint::choose(options, Some(world.address), world.local_rank)?;
                Box::new(Embedded::connect(world, plant, |world, bytes| Rdma::connect(world, endpoint, bytes))?)
            }
            Self::Mpi(ref options) => Box::new(mpi::Mpi::connect(world, options)?),
            Self::Python(ref options) => python::Python::connect(world, options)?,
        })
    }
}

impl fmt::Display for BackendChoice {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::Shm(_) => write!(f, "shm"),
            Self::Tcp(_) => write!(f, "tcp"),
            Self::Rdma(..) => write!(f, "rdma"),
            Self::Mpi(_) => write!(f, "mpi"),
            Self::Python(options) => match &options.library {
                PythonLibrary::Shipped(name) => write!(f, "{name}"),
                PythonLibrary::Torch(backend) => write!(f, "torch:{backend}"),
                PythonLibrary::Adapter { module, class } => write!(f, "python:{module}:{class}"),
            },
        }
    }
}
