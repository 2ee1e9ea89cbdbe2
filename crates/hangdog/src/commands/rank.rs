//! `hangdog rank`

use clap::Args;
use hangdog_runner::settings::check_program;
use hangdog_sys::error::{Error, Result};
use std::ffi::OsString;

#[derive(Args)]
#[command(after_help = "Example:\n  hangdog run -- srun hangdog rank -- python train.py\n\nExit status: that of CMD.")]
pub struct Options {
    /// What srun or ssh would otherwise start
    #[arg(value_name = "CMD", required = true, last = true)]
    command: Vec<OsString>,
}

pub fn run(options: &Options) -> Result<u8> {
    check_program(&options.command[0])?;
    hangdog_trial::cluster::keep_rank(&options.command)
        .map_err(|error| Error::usage(format!("`{}` could not be started: {error}", options.command[0].display())))
}
