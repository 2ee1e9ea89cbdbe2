//! A job that has processes on other hosts.
//!
//! The keeper's `Fleet` starts an outpost on each host, through Slurm or a command such as `ssh`, and speaks to it over
//! its standard input and output. An outpost finds the job's processes there, and examines them when it is asked to.

pub(crate) mod finder;
mod fleet;
mod post;
pub(crate) mod prefix;
pub mod remote;
pub(crate) mod remote_examiner;
pub mod slurm;

pub(crate) use fleet::Fleet;
pub use prefix::keep_rank;
