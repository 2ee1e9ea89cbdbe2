//! What hangdog knows of libraries and launchers: which frames wait, poll or only keep house, and their variables and
//! last words.
//!
//! This crate is internal to hangdog and has no stable interface. It is pure tables, one in each file of `known`.
//! Rules elsewhere ask for a [`Role`] and hold no library's name. Roles are worked out when a scene is judged, so a
//! saved scene gains from what is added here later.

mod calls;
mod known;
mod last_words;
mod lookup;
mod pattern;
pub mod python_objects;
mod role;
mod runtime;

pub use calls::{DeviceWait, blocking_call, device_wait, framework_frames, mpi_call, returning_call};
pub use known::mpi::{DAEMON_COMMANDS, speaks_of_mpi};
pub use known::slurm::srun;
pub use last_words::{before_epilogue, crash_in, timeout_in, unfinalized_rank_in};
pub use lookup::{
    Roled, any_has, awaited_in, clue_paths, is_device_file, is_recorded_variable, is_runtime_binary, names_the_rank,
    packages, program_is, python_has, rank_variables, symbol_has, ticks, timeouts, unread_frames,
};
pub use role::{Clue, Role};
pub use runtime::{Program, RankVariables, Timeout};
