//! Launches a job, contains it, watches it and ends it.
//!
//! This crate is internal to hangdog and has no stable interface. Every descendant of a job is reaped or reported,
//! and no other process is ever signalled.

mod annotations;
mod chaos;
mod client;
mod clock;
pub mod cluster;
pub mod companion;
mod devices;
mod examiner;
pub mod inspect;
mod job_state;
mod keeper;
mod last_moments;
mod mpi;
mod pacer;
mod pasts;
mod protocol;
pub mod sweep;
mod timeline;
mod watcher;
mod wire;
pub mod witness;

pub use client::{Keeper, Remote};
pub use devices::{Devices, Survey};
pub use mpi::is_expected as is_mpi_expected;
pub use protocol::{
    ChaosOrder, Hook, HookEnd, Hosts, Job, Judging, News, Reply, Request, Spec, Stream, Survivor, Then, TrialOutcome,
    Vigil,
};

use hangdog_sys::helper::{Assignment, Role};

/// Plays one of the roles that concern a job, and gives the exit status.
pub fn serve(assignment: &Assignment) -> std::io::Result<u8> {
    match assignment.role {
        Role::JobCopy => keeper::launch::become_copy(&assignment.orders()?),
        Role::DeviceReader => devices::serve(),
        Role::Inspector => inspect::serve(&assignment.orders()?),
        Role::Companion => keeper::accompany(assignment.orders()?),
        Role::Witness => witness::serve(),
        role => keeper::serve(role),
    }
}
