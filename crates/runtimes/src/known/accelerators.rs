//! Accelerators of which little more is known than how they are opened.

use super::table::*;

pub const OTHERS: Runtime = Runtime {
    name: "Level Zero",
    libraries: &["libze_loader", "libze_intel_gpu"],
    frames: &[(WaitsForDevice, Native(&["ze*Synchronize*"]))],
    device_files: &["/dev/dri/*", "/dev/accel*", "/dev/neuron*", "/dev/vfio/*"],
    ..Runtime::NONE
};
