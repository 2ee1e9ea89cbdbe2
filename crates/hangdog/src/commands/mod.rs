//! One module for each verb. Each has its `Options`, and a `run` that gives the exit code.

pub mod clean;
pub mod doctor;
pub mod inspect;
pub mod link;
pub mod list;
pub mod manual;
pub mod rank;
pub mod report;
pub mod run;
pub mod search;
pub mod stress;
