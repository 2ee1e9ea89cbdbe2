//! Launches a job, contains it, watches it and ends it.
//!
//! This crate is internal to hangdog and has no stable interface. Every descendant of a job is reaped or reported,
//! and no other process is ever signalled.

mod annotations;
mod board;
mod chaos;
mod client;
mod clock;
pub mod cluster;
mod devices;
mod examiner;
mod inspect;
mod keeper;
mod protocol;
pub mod signals;
pub mod sweep;
mod timeline;
mod watcher;

pub use client::{Keeper, Remote};
pub use devices::{Devices, Survey};
pub use inspect::{Target, inspect, inspect_across};
pub use keeper::{KEEPER_ARGUMENT, serve};
pub use protocol::{ChaosOrder, Hook, HookEnd, Job, Judging, Outcome, Reply, Request, Spec, Stream, Survivor};
