//! `hangdog completions` and `hangdog man`, both made from the command line's own description.

use super::{Cli, help};
use crate::console;
use clap::{Args, CommandFactory};
use clap_complete::Shell;
use clap_mangen::Man;
use hangdog_model::exit_code;
use hangdog_sys::error::{Error, Result};
use std::path::PathBuf;

const COMPLETIONS: &str = "Examples:
  hangdog completions bash > ~/.local/share/bash-completion/completions/hangdog
  hangdog completions zsh > ~/.zfunc/_hangdog
  hangdog completions fish > ~/.config/fish/completions/hangdog.fish

Exit status: 0, or 2 for an unknown shell.";

const MAN: &str = "Examples:
  hangdog man run | man -l -
  hangdog man --install ~/.local/share/man/man1

Exit status: 0, or 2 for an unknown command or a folder that cannot be written to.";

#[derive(Args)]
#[command(after_help = COMPLETIONS)]
pub struct CompletionsOptions {
    /// The shell that is to read them
    shell: Shell,
}

#[derive(Args)]
#[command(after_help = MAN)]
pub struct ManOptions {
    /// The command whose page to print [default: hangdog's own]
    #[arg(value_name = "COMMAND")]
    verb: Option<String>,
    /// Write every page into this folder
    #[arg(long, value_name = "DIR", conflicts_with = "verb")]
    install: Option<PathBuf>,
}

pub fn completions(options: &CompletionsOptions) -> Result<u8> {
    let mut script = Vec::new();
    clap_complete::generate(options.shell, &mut Cli::command(), "hangdog", &mut script);
    console::print_document(&String::from_utf8_lossy(&script)).map(|()| exit_code::OK)
}

pub fn man(options: &ManOptions) -> Result<u8> {
    let mut program = help::arrange(Cli::command()).disable_help_subcommand(true);
    if let Some(folder) = &options.install {
        let written = std::fs::create_dir_all(folder).and_then(|()| clap_mangen::generate_to(program, folder));
        return written.map(|()| exit_code::OK).map_err(|error| Error::cannot("write in", folder, error));
    }
    program.build();
    let subject = match &options.verb {
        None => &program,
        Some(verb) => program
            .find_subcommand(verb)
            .ok_or_else(|| Error::usage(format!("there is no command `{verb}`")).hint("see `hangdog --help`"))?,
    };
    let mut page = Vec::new();
    Man::new(subject.clone()).render(&mut page)?;
    console::print_document(&String::from_utf8_lossy(&page)).map(|()| exit_code::OK)
}
