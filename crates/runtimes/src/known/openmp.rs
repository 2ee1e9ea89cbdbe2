//! OpenMP's runtimes, and the numerical libraries whose threads are tuned with them.

use super::table::*;

pub const OPENMP: Runtime = Runtime {
    name: "OpenMP",
    libraries: &["libgomp", "libomp", "libiomp5", "libopenblas", "libmkl_*"],
    frames: &[
        (WaitsForPeers, Symbols(&["GOMP_barrier*", "__kmpc_barrier*"])),
        (Gathers, Symbols(&["GOMP_*", "__kmpc_*"])),
        (Gathers, Libraries(&["libgomp"])),
        (ReadsClock, Symbols(&["omp_get_wtime"])),
    ],
    awaited: &[("the other threads of its OpenMP team", Libraries(&["libgomp", "libomp", "libiomp5"]))],
    variables: &["OMP_*", "MKL_*", "OPENBLAS_*"],
    ..Runtime::NONE
};
