//! Stresses collectives without synchronising them, and explains wrong data.
//!
//! This crate is internal to hangdog and has no stable interface. Expected data never passes through the thing
//! under test: each rank works it out from the seed.
//!
//! A [`plan`] expands to cases. A [`control::Coordinator`] hands them to the ranks as bursts. Each rank fills its
//! buffers from [`payload`], lets a back end run the burst, and checks all that it kept.

mod arena;
mod backend;
mod burst;
mod call;
pub mod case;
mod clocks;
pub mod control;
mod element;
mod error;
#[cfg(test)]
mod fuzz;
pub mod link;
mod memory;
pub mod payload;
pub mod plan;
mod process;
mod pulse;
mod random;
mod size;
mod sys;
mod transport;
mod world;

pub use backend::{BackendChoice, MpiOptions, Plant, PythonLibrary, PythonOptions, Shipped, mpi_launcher};
pub use burst::{Action, Injection, Settings};
pub use error::Error;
pub use memory::{Budget, free_memory};
pub use size::parse_size;
pub use sys::vector::instruction_set;
pub use transport::rdma::{MAX_SERVICE_LEVEL, RdmaOptions, rdma_status};
