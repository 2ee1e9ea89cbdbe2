//! One table for each runtime or launcher. A new one needs a file here, a place in `ALL`, and a saved scene.

use crate::runtime::Runtime;

/// All that a table is written with.
mod table {
    pub use crate::pattern::Frames::*;
    pub use crate::role::Clue;
    pub use crate::role::Role::*;
    pub use crate::runtime::{Program, RankVariables, Runtime, Timeout};
}

mod accelerators;
mod asyncio;
mod cpp;
mod cuda;
mod dashboards;
mod dask;
mod ds4;
mod file_locks;
mod go;
mod grpc;
mod hangdog;
mod jax;
mod jvm;
mod libc;
pub mod mpi;
mod nccl;
mod node;
mod openmp;
mod pytest;
mod python;
mod rocm;
mod rust;
mod shell;
pub mod slurm;
mod tenstorrent;
mod torch;
mod trainers;
mod zeromq;

/// Launchers stand innermost first, which is the order in which their variables are believed.
pub const ALL: &[&Runtime] = &[
    &torch::TORCH,
    &mpi::MPI,
    &slurm::SLURM,
    &accelerators::OTHERS,
    &asyncio::ASYNCIO,
    &cpp::CPP,
    &cuda::CUDA,
    &dashboards::DASHBOARDS,
    &dask::DASK,
    &ds4::DS4,
    &file_locks::FILE_LOCKS,
    &go::GO,
    &grpc::GRPC,
    &hangdog::HANGDOG,
    &jax::JAX,
    &jvm::JVM,
    &libc::LIBC,
    &nccl::NCCL,
    &node::NODE,
    &openmp::OPENMP,
    &pytest::PYTEST,
    &python::PYTHON,
    &rocm::ROCM,
    &rust::RUST,
    &shell::SHELL,
    &tenstorrent::TT_METAL,
    &trainers::TRAINERS,
    &zeromq::ZEROMQ,
];
