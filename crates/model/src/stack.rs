//! Call stacks, innermost frame first.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct Frame {
    pub function: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub file: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub line: Option<u32>,
    /// The executable or shared library, for a native frame.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub module: Option<String>,
    #[serde(skip_serializing_if = "crate::is_default")]
    pub python: bool,
    /// The user's own code, as opposed to a runtime or an installed library.
    #[serde(skip_serializing_if = "crate::is_default")]
    pub user: bool,
    /// The text of the line, for the user's own code.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub source: Option<String>,
}

impl Frame {
    /// `train.py:21`, or the module's name where there is no line.
    pub fn place(&self) -> String {
        let base_name = |path: &str| path.rsplit('/').next().unwrap_or(path).to_owned();
        match (&self.file, self.line) {
            (Some(file), Some(line)) => format!("{}:{line}", base_name(file)),
            (Some(file), None) => base_name(file),
            (None, _) => self.module.as_deref().map(base_name).unwrap_or_default(),
        }
    }

    /// `finish_epoch (train.py:21)`
    pub fn site(&self) -> String {
        match self.place() {
            place if place.is_empty() => self.function.clone(),
            place => format!("{} ({place})", self.function),
        }
    }

    /// The name without its class, which Python gives only from 3.11 on.
    pub fn bare_name(&self) -> &str {
        self.function.rsplit('.').next().unwrap_or_default()
    }

    pub fn is_in(&self, file_suffix: &str) -> bool {
        self.file.as_deref().is_some_and(|file| file.ends_with(file_suffix))
    }

    /// The MPI function that this frame is, under the one name its aliases and Fortran forms share.
    pub fn mpi_call(&self) -> Option<String> {
        let lower = self.function.to_ascii_lowercase();
        // Open MPI's MPI_Finalize ends in a jump, which leaves no frame of its own.
        let lower = if lower == "ompi_mpi_finalize" { "mpi_finalize" } else { &lower };
        let name = ["pmpi_", "mpi_"].iter().find_map(|prefix| lower.strip_prefix(prefix))?;
        let name = name.trim_end_matches('_').trim_end_matches("_f08").trim_end_matches("_f");
        let first = name.chars().next().filter(|_| !self.python && !self.user)?;
        Some(format!("MPI_{}{}", first.to_ascii_uppercase(), &name[first.len_utf8()..]))
    }

    /// A native call that waits for an accelerator.
    pub fn is_device_wait(&self) -> bool {
        let name = self.function.as_str();
        let is_runtime = ["cu", "hip", "ze"].iter().any(|prefix| name.starts_with(prefix));
        !self.python && !self.user && is_runtime && (name.contains("Synchronize") || name.contains("Memcpy"))
    }

    pub fn is_in_mpi_library(&self) -> bool {
        let name = self.module.as_deref().and_then(|module| module.rsplit('/').next());
        self.mpi_call().is_some() || name.is_some_and(|name| name.starts_with("libmpi"))
    }
}

/// The index of the outermost native call that returns only when a peer or a device has acted, however it spends
/// the time.
pub fn blocking_call(stack: &[Frame]) -> Option<usize> {
    const POLLS: [&str; 5] = ["MPI_Test", "MPI_Iprobe", "MPI_Improbe", "MPI_Wtime", "MPI_File"];
    const WAITS: [&str; 6] = ["c10d::", "gloo::", "ncclCommInit", "ncclGroupEnd", "GOMP_barrier", "__kmpc_barrier"];
    let waits = |frame: &Frame| {
        frame.is_in_mpi_library() || frame.is_device_wait() || WAITS.iter().any(|wait| frame.function.starts_with(wait))
    };
    let index = library_call(stack).iter().rposition(waits)?;
    let polls = stack[index].mpi_call().is_some_and(|call| POLLS.iter().any(|poll| call.starts_with(poll)));
    (!polls).then_some(index)
}

/// The innermost frame of the user's own code.
pub fn user_frame(stack: &[Frame]) -> Option<&Frame> {
    stack.iter().find(|frame| frame.user)
}

/// The frame that best says where a thread is.
pub fn telling_frame(stack: &[Frame]) -> Option<&Frame> {
    user_frame(stack)
        .or_else(|| stack.iter().find(|frame| frame.python))
        .or_else(|| stack.iter().find(|frame| !frame.function.starts_with("0x")))
        .or(stack.first())
}

/// The frames below the user's innermost one: the library call that it is making.
pub fn library_call(stack: &[Frame]) -> &[Frame] {
    &stack[..stack.iter().position(|frame| frame.user).unwrap_or(stack.len())]
}
