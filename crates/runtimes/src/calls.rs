//! Which call a whole stack is in.

use crate::lookup::Roled;
use crate::lookup::any_has;
use crate::lookup::runtime_giving;
use crate::role::Role;
use hangdog_model::{Frame, library_call};

/// A call that returns only when a device has acted.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct DeviceWait {
    /// Of its outermost frame, since the inner ones may wait in slices.
    pub index: usize,
    /// The name of the runtime that it belongs to.
    pub runtime: &'static str,
}

pub fn device_wait(stack: &[Frame]) -> Option<DeviceWait> {
    let call = library_call(stack);
    let runtime_of =
        |frame| runtime_giving(frame, Role::WaitsForDevice).or_else(|| runtime_giving(frame, Role::Driver));
    let (index, runtime) = call.iter().enumerate().rev().find_map(|(at, frame)| Some((at, runtime_of(frame)?)))?;
    // A driver's own threads live inside it for good, with nothing but the C library outside.
    let was_called = stack[index + 1..].iter().any(|frame| !frame.has(Role::System));
    // What a driver calls back, or has compile a kernel, runs on the host.
    let runs_on_host = any_has(call, Role::Compiles) || call[..index].iter().any(|frame| frame.python);
    let returns_at_once = call[index].has(Role::Polls);
    (was_called && !runs_on_host && !returns_at_once && !any_has(call, Role::Helper))
        .then_some(DeviceWait { index, runtime: runtime.name })
}

/// The index of the outermost native call that returns only when a peer or a device has acted, however it spends
/// the time.
pub fn blocking_call(stack: &[Frame]) -> Option<usize> {
    on_peers(stack).max(device_wait(stack).map(|wait| wait.index))
}

fn on_peers(stack: &[Frame]) -> Option<usize> {
    let call = library_call(stack);
    let index = call.iter().rposition(|frame| frame.has(Role::WaitsForPeers))?;
    let waits = !call[index].has(Role::Polls) && !call[index].has(Role::NeedsNoPeer);
    (waits && !any_has(call, Role::Compiles)).then_some(index)
}

/// The frame that waits for peers, if its call has a caller to return to. A library's worker lives in such functions
/// for good.
pub fn returning_call(stack: &[Frame]) -> Option<usize> {
    let was_called = |&index: &usize| {
        stack[index..].iter().any(|frame| frame.user || frame.has(Role::Evaluates) || frame.has(Role::StartsProgram))
    };
    on_peers(stack).filter(was_called).max(device_wait(stack).map(|wait| wait.index))
}

/// The MPI function that a frame is, under the one name that its aliases and Fortran forms share.
pub fn mpi_call(frame: &Frame) -> Option<String> {
    if !frame.has(Role::MpiCall) {
        return None;
    }
    let lower = frame.function.to_ascii_lowercase();
    let name = lower.split_once("mpi_")?.1.trim_start_matches("mpi_");
    let name = name.trim_end_matches('_').trim_end_matches("_f08").trim_end_matches("_f");
    let first = name.chars().next()?;
    Some(format!("MPI_{}{}", first.to_ascii_uppercase(), &name[first.len_utf8()..]))
}

/// The frames that tell a reader what the framework below the user's line is doing, innermost first.
///
/// Frameworks stand on each other, and the one that the user has called is the one whose words the user knows.
pub fn framework_frames(stack: &[Frame]) -> impl Iterator<Item = &Frame> {
    fn package(frame: &Frame) -> Option<&str> {
        frame.file.as_deref()?.rsplit_once("-packages/")?.1.split('/').next()
    }
    let below = Some(library_call(stack)).filter(|below| below.len() < stack.len()).unwrap_or_default();
    let telling = below.iter().filter(|frame| frame.python && package(frame).is_some() && !frame.has(Role::Plumbing));
    let called = telling.clone().next_back().and_then(package);
    telling.filter(move |frame| package(frame) == called)
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Frames as `function@module`, innermost first. The module `app` is the user's.
    fn stack(text: &str) -> Vec<Frame> {
        let frame = |word: &str| {
            let (function, module) = word.split_once('@').unwrap();
            let (user, module) = (module == "app", Some(format!("/anywhere/{module}")));
            Frame { function: function.to_owned(), module, user, ..Frame::default() }
        };
        text.split_whitespace().map(frame).collect()
    }

    fn waits_in(text: &str) -> Option<(String, &'static str)> {
        let stack = stack(text);
        device_wait(&stack).map(|wait| (stack[wait.index].function.clone(), wait.runtime))
    }

    #[test]
    fn any_call_into_a_driver_waits_for_the_device_on_any_thread() {
        let launch = "sched_yield@libc.so.6 0x1@libcuda.so.1 cudaLaunchKernel@libcudart.so.13 \
            torch::autograd::Engine::thread_main@libtorch_cpu.so start_thread@libc.so.6";
        assert_eq!(waits_in(launch), Some(("cudaLaunchKernel".into(), "CUDA")));
        let free = "hsa_signal_wait_scacquire@libhsa-runtime64.so.1 hipFree@libamdhip64.so.6 main@app";
        assert_eq!(waits_in(free), Some(("hipFree".into(), "ROCm")));
    }

    #[test]
    fn a_drivers_own_thread_a_query_and_a_compilation_are_no_waits() {
        for text in [
            "poll@libc.so.6 0x1@libcuda.so.1 start_thread@libc.so.6",
            "0x1@libcuda.so.1 cudaEventQuery@libcudart.so.12 main@app",
            "0x2@libnvidia-ptxjitcompiler.so.1 cuModuleLoadData@libcuda.so.1 main@app",
            "cumsumMemcpy@libnumbers.so main@app",
        ] {
            assert_eq!(blocking_call(&stack(text)), None, "{text}");
        }
    }

    #[test]
    fn mpi_takes_both_the_name_and_the_library() {
        let named = |text| mpi_call(&stack(text)[0]);
        for text in ["PMPI_Finalize@libmpi.so.40", "mpi_finalize_f08_@libmpifort.so", "ompi_mpi_finalize@libmpi.so"] {
            assert_eq!(named(text).as_deref(), Some("MPI_Finalize"), "{text}");
        }
        assert_eq!(named("mpi_mul@libgcrypt.so.20"), None);
        assert_eq!(blocking_call(&stack("mpn_mul@libmpir.so.23 main@app")), None);
        assert_eq!(blocking_call(&stack("0x1@libmpich.so.12 MPI_Recv@libmpich.so.12 main@app")), Some(1));
        assert_eq!(blocking_call(&stack("0x1@libmpich.so.12 MPI_Testall@libmpich.so.12 main@app")), None);
    }
}
