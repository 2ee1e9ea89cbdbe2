//! The thing under test. A back end sees buffers, and never what they should come to hold.

mod embedded;
pub(crate) mod ledger;
mod mpi;
mod python;

pub use embedded::{MAX_EMBEDDED_RANKS, Plant};
pub use mpi::{MpiOptions, discover::launcher as mpi_launcher};
pub use python::{PythonLibrary, PythonOptions};

use crate::burst::Burst;
use crate::case::{Case, Moe, Op};
use crate::error::Result;
use crate::payload::Expert;
use crate::pulse::Pulse;
use crate::transport::rdma::{Endpoint, Rdma, RdmaOptions};
use crate::transport::{shm::Shm, tcp::Tcp};
use embedded::Embedded;
use hangdog_model::Dtype;
use std::fmt;
use std::net::IpAddr;
use std::ops::Range;
use std::sync::Arc;
use std::time::Duration;

/// Gathers a text from every rank through the coordinator, and so is a barrier.
pub(crate) type Exchange<'a> = &'a dyn Fn(String) -> Result<Vec<String>>;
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

/// One operation on ranges of the arena.
#[derive(Clone, Debug)]
pub(crate) struct Call {
    pub op: Op,
    pub dtype: Dtype,
    pub input: Range<usize>,
    pub output: Range<usize>,
}

/// A library that is called one operation at a time.
pub(crate) trait Calls {
    /// Any operation but dispatch-combine. On return the output is complete and the input is the caller's again.
    fn call(&mut self, call: &Call, arena: &mut [u8]) -> Result<()>;

    /// If not 0, [`Self::call`] only starts its operation, and this many may be unfinished at once.
    fn in_flight(&self) -> usize {
        0
    }

    /// Waits for the earliest operation that is still in flight.
    fn complete_oldest(&mut self, _arena: &mut [u8]) -> Result<()> {
        Ok(())
    }

    /// Sends the records in the call's input. What arrives stays in the library's memory until the next call.
    fn dispatch(&mut self, moe: &Moe, call: &Call, arena: &mut [u8]) -> Result<()>;

    /// Copies as many of the records received as fit, and says how many there are.
    fn copy_dispatched(&mut self, moe: &Moe, target: &mut [u8]) -> usize;

    fn combine(&mut self, expert: Expert) -> Result<()>;

    fn copy_combined(&mut self, target: &mut [u8]);

    /// Lets `length` pass between two calls.
    fn idle(&mut self, length: Duration) -> Result<()> {
        crate::sys::stall::pause(length);
        Ok(())
    }

    /// Completes whatever is still queued, as synchronising a device would.
    fn finish(&mut self, _arena: &mut [u8]) -> Result<()> {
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

/// What a back end is given to find its peers.
pub(crate) struct World<'a> {
    pub rank: usize,
    pub ranks: usize,
    /// How many are on this host.
    pub local_ranks: usize,
    pub local_rank: usize,
    /// Known only to this run's ranks.
    pub secret: u64,
    /// What to listen on: loopback, unless the coordinator is elsewhere.
    pub address: IpAddr,
    pub cases: &'a [Case],
    /// Where a child can map the buffers, if the back end has one.
    pub arena_path: Option<String>,
    pub pulse: Arc<Pulse>,
    pub exchange: Exchange<'a>,
}

impl World<'_> {
    /// Every rank's `text`, gathered by the coordinator and so not through the thing under test.
    pub fn share(&self, text: String) -> Result<Vec<String>> {
        (self.exchange)(text)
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
                let endpoint = Endpoint::choose(options, Some(world.address))?;
                Box::new(Embedded::connect(world, plant, |world, bytes| Rdma::connect(world, endpoint, bytes))?)
            }
            Self::Mpi(ref options) => Box::new(mpi::Mpi::connect(world, options)?),
            Self::Python(ref options) => Box::new(python::Python::connect(world, options)?),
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
                PythonLibrary::Torch(backend) => write!(f, "torch:{backend}"),
                PythonLibrary::Adapter { module, class } => write!(f, "python:{module}:{class}"),
            },
        }
    }
}
