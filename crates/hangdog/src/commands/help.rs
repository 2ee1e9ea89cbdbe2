//! Which flags each command's help shows. `-h` has those that a first use needs, and `--help` has all that do something.

use clap::Command;

const ESSENTIAL: &[(&str, &[&str])] = &[
    ("run", &["max-trials", "for", "until-fail", "chaos", "jobs", "ranks", "patience", "timeout", "reset", "json"]),
    ("watch", &["then", "service", "patience", "on-hang", "dir"]),
    ("inspect", &["slurm-job", "dumps", "patience", "json"]),
    ("bisect", &["good", "bad", "build", "match", "for", "chaos", "jobs", "patience"]),
    ("isolate", &["factor", "failing", "match", "for", "chaos", "jobs", "patience"]),
    ("shrink", &["items", "pytest", "match", "for", "chaos", "jobs", "patience"]),
    ("verify", &["before", "after", "before-env", "after-env", "below", "build", "match", "patience"]),
    ("hunt", &["for", "good", "build", "factor", "items", "match", "jobs", "patience"]),
    ("stress", &["backend", "ranks", "sizes", "dtypes", "preset", "device", "for"]),
    ("link", &["rank", "coordinator", "transport", "hidden", "layers", "for"]),
];
/// These do nothing for their command. They are still accepted, since a release has accepted them.
const IDLE: &[(&str, &str)] = &[("inspect", "seed")];

/// Applies that to every command of `program`.
pub fn arrange(program: Command) -> Command {
    program.mut_subcommands(|command| {
        let verb = command.get_name().to_owned();
        let Some((_, essential)) = ESSENTIAL.iter().find(|it| it.0 == verb) else { return command };
        let mut command = command.mut_args(|flag| {
            let Some(name) = flag.get_long().map(str::to_owned) else { return flag };
            let is_hidden = flag.is_hide_set() || IDLE.contains(&(&verb, &name));
            flag.hide(is_hidden).hide_short_help(!essential.contains(&&*name))
        });
        // The heading and two examples are enough for a first look.
        if let Some(rest) = command.get_after_help().map(ToString::to_string) {
            let first = Vec::from_iter(rest.lines().take(3).take_while(|line| !line.is_empty())).join("\n");
            command = command.after_help(first).after_long_help(rest);
        }
        command
    })
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::commands::Cli;
    use clap::CommandFactory;

    #[test]
    fn the_short_help_fits_a_screen_and_the_long_one_has_an_example_and_the_exit_status() {
        let mut program = arrange(Cli::command()).disable_help_subcommand(true).term_width(110);
        program.build();
        for command in program.get_subcommands_mut() {
            let (short, long) = (command.render_help().to_string(), command.render_long_help().to_string());
            assert!(short.lines().count() <= 36, "{short}");
            assert!(long.contains("\nExample") && long.contains("\nExit status"), "{long}");
        }
    }

    #[test]
    fn each_flag_that_is_listed_exists() {
        let (program, essential) = (Cli::command(), ESSENTIAL.iter());
        let all = essential.flat_map(|&(verb, names)| names.iter().map(move |&name| (verb, name))).chain(IDLE.to_vec());
        let exists = |&(verb, name): &(&str, &str)| {
            program.find_subcommand(verb).unwrap().get_arguments().any(|flag| flag.get_long() == Some(name))
        };
        assert_eq!(Vec::from_iter(all.filter(|it| !exists(it))), []);
    }
}
