//! The `hangdog` program: arguments, wiring, and the only owner of standard output, standard error and exit codes.
//!
//! Its Rust interface is internal. What is offered is the command line, its JSON, the record and the Python package.

mod actions;
mod arguments;
mod cli;
mod commands;
mod config;
mod console;
#[cfg(test)]
mod fuzz;
mod interrupts;
mod options;
mod passthrough;
mod recording;
mod resume;
mod units;

use commands::Command;
use hangdog_model::exit_code;
use hangdog_runner::{Cancel, Invocation};
use hangdog_sys::error::Result;
use hangdog_sys::helper::{Assignment, Role};
use std::ffi::OsString;
use std::process::ExitCode;

fn main() -> ExitCode {
    let mut arguments: Vec<OsString> = std::env::args_os().skip(1).collect();
    let assignment = Assignment::take_from(&mut arguments);
    if let Some(assignment) = assignment.as_ref().filter(|it| ![Role::StressRank, Role::LinkEnd].contains(&it.role)) {
        return hangdog_trial::serve(assignment).unwrap_or_else(|error| console::report(&error.into())).into();
    }
    std::panic::set_hook(Box::new(console::report_panic));
    ExitCode::from(match std::panic::catch_unwind(|| dispatch(arguments, assignment)) {
        Ok(Ok(code)) => console::lost_output().map_or(code, |error| console::report(&error)),
        Ok(Err(error)) => console::report(&error),
        Err(_) => exit_code::INTERNAL,
    })
}

fn dispatch(arguments: Vec<OsString>, assignment: Option<Assignment>) -> Result<u8> {
    let config::Expanded { arguments, profile, is_only_shown } = config::expand(arguments)?;
    let resume::Resolved { arguments, resumed, profile } = resume::resolve(arguments, profile)?;
    let Some(cli) = cli::parse(&arguments)? else { return Ok(exit_code::OK) };
    if is_only_shown {
        let words = arguments.iter().map(|word| word.to_string_lossy());
        return console::print_document(&format!("hangdog {}\n", shell_words::join(words))).map(|()| exit_code::OK);
    }
    console::set_colour(cli.color);
    if let (Command::Search(_), Some(record)) = (&cli.command, &resumed) {
        resume::check_same_search(record, &arguments)?;
    }
    let invocation = Invocation {
        verb: cli::verb(&arguments).unwrap_or_default(),
        flags: cli::flags_in(&arguments),
        arguments,
        profile,
        resumed,
        cancel: Cancel::default(),
        tell: console::tell,
    };
    commands::run(cli.command, &invocation, assignment)
}
