//! One table for each runtime or launcher. A new one needs a file here, a place in `ALL`, and a saved scene.

use crate::runtime::Runtime;

/// All that a table is written with.
mod table {
    pub use crate::pattern::Frames::*;
    pub use crate::role::Role::*;
    pub use crate::runtime::{Program, RankVariables, Runtime, Timeout};
}

mod accelerators;
mod cpp;
mod cuda;
mod dashboards;
mod ds4;
mod go;
mod hangdog;
mod jax;
mod libc;
mod mpi;
mod nccl;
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

/// Launchers stand innermost first, which is the order in which their variables are believed.
pub const ALL: &[&Runtime] = &[
    &torch::TORCH,
    &mpi::MPI,
    &slurm::SLURM,
    &accelerators::OTHERS,
    &cpp::CPP,
    &cuda::CUDA,
    &dashboards::DASHBOARDS,
    &ds4::DS4,
    &go::GO,
    &hangdog::HANGDOG,
    &jax::JAX,
    &libc::LIBC,
    &nccl::NCCL,
    &openmp::OPENMP,
    &pytest::PYTEST,
    &python::PYTHON,
    &rocm::ROCM,
    &rust::RUST,
    &shell::SHELL,
    &tenstorrent::TT_METAL,
    &trainers::TRAINERS,
];
