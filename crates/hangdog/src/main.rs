//! The `hangdog` program: arguments, wiring, and the only owner of standard output, standard error and exit codes.
//!
//! Its Rust interface is internal. What is offered is the command line, its JSON, the record and the Python package.

mod actions;
mod arguments;
mod chaos;
mod cli;
mod cluster;
mod commands;
mod config;
mod console;
mod context;
mod error;
mod evidence;
#[cfg(test)]
mod fuzz;
mod git;
mod inspector;
mod interrupts;
mod options;
mod passthrough;
mod reading;
mod resume;
mod search;
mod session;
mod slot;
mod units;

use cli::Command;
use error::Result;
use hangdog_model::exit_code;
use std::ffi::OsString;
use std::process::ExitCode;

fn main() -> ExitCode {
    let arguments: Vec<OsString> = std::env::args_os().skip(1).collect();
    if arguments.first().is_some_and(|first| first == hangdog_trial::KEEPER_ARGUMENT) {
        return ExitCode::from(
            hangdog_trial::serve(&arguments[1..]).unwrap_or_else(|error| error::Error::from(error).report()),
        );
    }
    std::panic::set_hook(Box::new(error::report_panic));
    ExitCode::from(match std::panic::catch_unwind(|| dispatch(arguments)) {
        Ok(Ok(code)) => console::lost_output().map_or(code, |error| error.report()),
        Ok(Err(error)) => error.report(),
        Err(_) => exit_code::INTERNAL,
    })
}

fn dispatch(arguments: Vec<OsString>) -> Result<u8> {
    if arguments == [inspector::ARGUMENT] {
        return inspector::serve();
    }
    let config::Expanded { arguments, profile, is_only_shown } = config::expand(arguments)?;
    let invocation = resume::resolve(arguments, profile)?;
    let Some(cli) = cli::parse(&invocation.arguments)? else { return Ok(exit_code::OK) };
    if is_only_shown {
        let words = invocation.arguments.iter().map(|word| word.to_string_lossy());
        return console::print_document(&format!("hangdog {}\n", shell_words::join(words))).map(|()| exit_code::OK);
    }
    console::set_colour(cli.color);
    if matches!(cli.command, Command::Run(_) | Command::Inspect(_) | Command::Search(_) | Command::Stress(_)) {
        require_own_proc()?;
    }
    match cli.command {
        Command::Run(options) => commands::run::run(&options, &invocation),
        Command::Inspect(options) => commands::inspect::run(&options, &invocation),
        Command::Search(verb) => commands::search::run(&verb, &invocation),
        Command::Stress(options) => commands::stress::run(&options, &invocation),
        Command::Link(options) => commands::link::run(&options, &invocation),
        Command::Rank(options) => commands::rank::run(&options),
        Command::Report(options) => commands::report::run(&options),
        Command::List(options) => commands::list::run(&options),
        Command::Clean(options) => commands::clean::run(&options),
        Command::Doctor(options) => commands::doctor::run(&options),
        Command::Completions(options) => commands::manual::completions(&options),
        Command::Man(options) => commands::manual::man(&options),
    }
}

/// Under another namespace's `/proc`, every pid would name the wrong process, to look at and to kill.
fn require_own_proc() -> Result<()> {
    match std::fs::read_link("/proc/self") {
        Ok(own) if own.as_os_str() == &*std::process::id().to_string() => Ok(()),
        _ => Err(error::Error::internal(
            "/proc is missing or belongs to another pid namespace, so no job can be watched",
        )
        .hint("mount a /proc of this namespace, as `unshare --mount-proc` and `bwrap --proc /proc` do")),
    }
}
