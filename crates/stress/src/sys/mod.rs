//! The crate's `unsafe` code, each piece behind a safe interface.
#![allow(unsafe_code)]

pub mod child;
pub mod mapping;
pub mod mpi;
pub mod peer;
pub mod stall;
pub mod uncached;
pub mod vector;
