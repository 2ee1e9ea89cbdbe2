//! The recorder: a small shared library that keeps a ledger of a rank's MPI calls, in that rank's own memory.
//!
//! This crate is internal to hangdog and has no stable interface. It is compiled twice. `build.rs` makes the shared
//! library of it, with `--cfg recorder`. Cargo's own build gives hangdog that library's bytes and the ledger's layout.

#![cfg_attr(recorder, no_std)]

pub mod functions;
pub mod ledger;
pub mod python;
#[cfg(any(recorder, all(clippy, target_arch = "x86_64")))]
#[allow(unsafe_code)]
pub mod recorder;
#[cfg(not(recorder))]
mod settle;

/// It is empty on a processor that the recorder does not serve.
#[cfg(not(recorder))]
pub const LIBRARY: &[u8] = include_bytes!(concat!(env!("OUT_DIR"), "/recorder.so"));

/// The library's variable that holds the ledger's address, from the time that MPI has started.
pub const LEDGER_SYMBOL: &str = "HANGDOG_MPI_LEDGER";

/// Where a rank has this variable, the recorder makes its standard sends synchronous.
pub const SYNC_VARIABLE: &str = "HANGDOG_MPI_SYNC";
