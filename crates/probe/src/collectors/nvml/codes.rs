//! What NVIDIA's Xids and clock reasons mean.

use crate::collectors::counters::Gravity;

/// The other reasons say that the GPU is idle, or that its owner has chosen the clock.
const THROTTLING: [(u64, &str); 4] =
    [(0x4, "power cap"), (0x8, "hardware slowdown"), (0x20 | 0x40, "heat"), (0x80, "power brake")];

pub fn throttling(reasons: u64) -> Vec<String> {
    THROTTLING.iter().filter(|(bits, _)| reasons & bits != 0).map(|&(_, name)| name.to_owned()).collect()
}

/// An Xid in words. One that is not known here is only a warning, as is a kernel's own fault where the kernel may be
/// a stranger's: an event does not say whose it was.
pub fn xid(number: u64, has_strangers: bool) -> (String, Gravity) {
    let of_a_kernel = if has_strangers { Gravity::Warning } else { Gravity::Fault };
    let (meaning, gravity) = match number {
        13 => ("a kernel raised an exception", of_a_kernel),
        31 => ("a kernel used a bad address", of_a_kernel),
        43 => ("a kernel was stopped after its fault", of_a_kernel),
        45 => ("a process's work was cancelled", Gravity::Warning),
        48 => ("a double-bit memory error", Gravity::Fault),
        62 => ("a microcontroller has halted", Gravity::Fault),
        63 => ("bad memory was marked for replacement", Gravity::Warning),
        64 => ("bad memory could not be replaced", Gravity::Fault),
        74 => ("an NVLink error", Gravity::Fault),
        79 => ("fallen off the bus", Gravity::Fault),
        92 => ("many corrected memory errors", Gravity::Warning),
        94 => ("a memory error within one process", of_a_kernel),
        95 => ("a memory error that was not contained", Gravity::Fault),
        109 => ("a context switch timed out", Gravity::Fault),
        119 => ("its firmware did not answer", Gravity::Fault),
        120 => ("an error in its firmware", Gravity::Fault),
        _ => return (format!("Xid {number}"), Gravity::Warning),
    };
    (format!("Xid {number}: {meaning}"), gravity)
}
