//! AMD's HIP, the HSA runtime below it, and the libraries that come with them.

use super::table::*;

pub const ROCM: Runtime = Runtime {
    name: "ROCm",
    libraries: &[
        "libamdhip64",
        "libhsa-runtime64",
        "libhsakmt",
        "libamd_comgr",
        "libhipblas",
        "libhipblaslt",
        "libhiprtc",
        "libMIOpen",
        "librocblas",
        "librocfft",
        "librocsolver",
        "librocsparse",
    ],
    frames: &[
        (Driver, Libraries(&["libamdhip64", "libhsa-runtime64"])),
        (WaitsForDevice, Symbols(&["hsa_signal_wait_*", "rocr::core::*Signal::Wait*"])),
        (Polls, Symbols(&["hipStreamQuery*", "hipEventQuery*"])),
        (Compiles, Libraries(&["libamd_comgr", "libhiprtc"])),
        // It burns a core even when idle, in some releases.
        (Helper, Native(&["*Runtime::AsyncEventsLoop"])),
    ],
    device_files: &["/dev/kfd"],
    variables: &["HIP_*", "ROCR_*", "HSA_*", "MORI_*"],
    ..Runtime::NONE
};
