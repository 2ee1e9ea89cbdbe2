//! NVIDIA's driver, its runtime, and the libraries that come with them.

use super::table::*;

/// The driver calls these to compile a kernel that was shipped as PTX, which can take minutes.
const COMPILERS: &[&str] = &["libnvidia-ptxjitcompiler", "libnvidia-nvvm*", "libnvidia-gpucomp", "libnvJitLink"];

pub const CUDA: Runtime = Runtime {
    name: "CUDA",
    libraries: &[
        "libcuda",
        "libcudart",
        "libcublas",
        "libcublasLt",
        "libcudnn",
        "libcudnn_*",
        "libcufft",
        "libcufile",
        "libcupti",
        "libcurand",
        "libcusolver",
        "libcusparse",
        "libcusparseLt",
        "libnvidia-*",
        "libnvJitLink",
        "libnvrtc",
        "libnvshmem_host",
    ],
    frames: &[
        // Not only the synchronising calls wait: a launch does when the queue is full, and so may an allocation.
        (Driver, Libraries(&["libcuda", "libcudart"])),
        (Polls, Symbols(&["cudaStreamQuery*", "cudaEventQuery*", "cuStreamQuery*", "cuEventQuery*"])),
        (Compiles, Libraries(COMPILERS)),
        // nvcc links the runtime into the program unless it is told not to.
        (
            LinkedIn,
            Symbols(&["libcudart_static_*", "cudart::*", "cuda*Synchronize", "cudaMemcpy*", "cudaLaunchKernel*"]),
        ),
    ],
    device_files: &["/dev/nvidia*"],
    variables: &["CUDA_*", "NVSHMEM_*"],
    ..Runtime::NONE
};
