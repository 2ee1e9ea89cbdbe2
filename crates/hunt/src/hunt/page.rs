//! A hunt's one answer, with the script that reproduces the failure and the command that verifies a fix.

use super::Hunt;
use crate::context::{LONGEST_PRINTED_COMMAND, SearchContext};
use crate::git::Repository;
use crate::shell;
use crate::shrink::SECOND_CAUSE;
use hangdog_model::answer::{Answer, AnswerOutcome, HUNT_RESUME_HINT, HuntStep, StepName};
use hangdog_model::search::short;
use hangdog_model::{exit_code, words};
use hangdog_report::text::plain;
use hangdog_sys::error::{Error, Result};
use std::ffi::OsString;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

/// The flags of a hunt that `hangdog verify` needs to build what it built.
const FLAGS_OF_A_BUILD: [&str; 6] = ["build", "build-timeout", "copy", "patch", "incremental", "in-place"];

pub fn compose(hunt: Hunt, context: &mut SearchContext) -> Result<Answer> {
    let mut answer = gather(&hunt.steps);
    if found(&hunt.steps, StepName::Reproduce).is_some() {
        let script = write_script("reproduce.sh", &reproducing(&hunt, &answer, context)?, context)?;
        (answer.reproduce, answer.script) = (Some(run_by_sh(&script)), Some(script.to_string_lossy().into_owned()));
        let verify = verifying(&hunt, context)?;
        answer.verify = Some(match verify.len() {
            ..=LONGEST_PRINTED_COMMAND => verify,
            _ => run_by_sh(&write_script("verify.sh", &verify, context)?),
        });
    }
    if context.stop().is_some()
        && !context.is_interrupted()
        && hunt.steps.iter().any(|step| step.answer.outcome.exit_code() == exit_code::UNDECIDED)
    {
        answer.hints.push(HUNT_RESUME_HINT.into());
    }
    Ok(Answer { steps: hunt.steps, ..answer })
}

fn found(steps: &[HuntStep], name: StepName) -> Option<&Answer> {
    let step = steps.iter().find(|step| step.step == name)?;
    (step.answer.outcome.exit_code() == exit_code::OK).then_some(&step.answer)
}

/// The answer of a whole hunt, which holds only what has been established. A step's best guess stays with that step.
fn gather(steps: &[HuntStep]) -> Answer {
    const SEARCHES: [StepName; 3] = [StepName::Shrink, StepName::Isolate, StepName::Bisect];
    if found(steps, StepName::Reproduce).is_none() {
        return steps.first().map(|step| step.answer.clone()).unwrap_or_default();
    }
    let [shrunk, isolated, bisected] = SEARCHES.map(|name| found(steps, name).cloned());
    let refuted =
        steps.iter().filter(|step| step.step == StepName::Check).flat_map(|step| &step.answer.undetermined_factors);
    let isolated = refuted.fold(isolated, |isolated, factor| without_factor(isolated?, factor));
    let results: Vec<&Answer> = [&shrunk, &isolated, &bisected].into_iter().flatten().collect();
    let confidence = results.iter().filter_map(|result| result.confidence).reduce(|all, next| all * next);
    let mut searched =
        steps.iter().filter(|step| SEARCHES.contains(&step.step)).map(|step| step.answer.outcome).peekable();
    let outcome = match &bisected {
        Some(bisected) => bisected.outcome,
        None if !results.is_empty() || searched.peek().is_none() => AnswerOutcome::Found,
        None if searched.all(|outcome| outcome == AnswerOutcome::NoChange) => AnswerOutcome::NoChange,
        None => AnswerOutcome::Inconclusive,
    };
    let needs = |shrunk: &Answer| match &shrunk.items[..] {
        items @ [_, _, _, _, ..] => format!("it needs {}", words::counted(items.len() as u64, "item")),
        items => {
            format!("it needs {}", items.iter().map(|item| words::clipped(item, 60)).collect::<Vec<_>>().join(" and "))
        }
    };
    let said = |answer: Option<&Answer>| answer.map(|answer| answer.summary.clone());
    let parts = [
        said(found(steps, StepName::Diagnose)),
        said(found(steps, StepName::Order)),
        shrunk
            .as_ref()
            .map(|shrunk| needs(shrunk) + shrunk.summary.find(SECOND_CAUSE).map_or("", |at| &shrunk.summary[at..])),
        said(isolated.as_ref()),
        said(bisected.as_ref()),
    ];
    let in_vain = steps.iter().filter(|step| results.is_empty() && SEARCHES.contains(&step.step));
    let summary = (parts.into_iter().flatten())
        .chain(in_vain.map(|step| format!("{}: {}", step.step, step.answer.summary)))
        .reduce(|all, next| format!("{all}; {next}"))
        .unwrap_or_else(|| steps[0].answer.summary.clone());
    let [shrunk, isolated, bisected] = [shrunk, isolated, bisected].map(Option::unwrap_or_default);
    Answer {
        confidence,
        race: found(steps, StepName::Order).and_then(|ordered| ordered.race.clone()),
        items: shrunk.items,
        victim: shrunk.victim,
        factors: isolated.factors,
        other_levels: isolated.other_levels,
        irrelevant_factors: isolated.irrelevant_factors,
        undetermined_factors: isolated.undetermined_factors,
        workarounds: isolated.workarounds,
        commits: bisected.commits,
        direction: bisected.direction,
        suspects: bisected.suspects,
        ..Answer::new(outcome, summary)
    }
}

/// A setting whose change did not cure the original command is not accused.
fn without_factor(mut isolated: Answer, factor: &String) -> Option<Answer> {
    isolated.withdraw(factor);
    let levels = isolated.factors.iter().map(|(name, level)| format!("{name}={level}"));
    Some(Answer {
        summary: format!("it needs {}", levels.reduce(|all, next| format!("{all} with {next}"))?),
        ..isolated
    })
}

fn run_by_sh(script: &Path) -> String {
    format!("sh {}", shell::quoted(script))
}

fn write_script(name: &str, body: &str, context: &SearchContext) -> Result<PathBuf> {
    let file = context.record_folder().join(name);
    let written = std::fs::write(&file, format!("#!/bin/sh\n{body}\n"));
    let written = written.and_then(|()| std::fs::set_permissions(&file, std::fs::Permissions::from_mode(0o755)));
    written.map_err(|error| Error::cannot("write", &file, error))?;
    Ok(file)
}

/// None where uncommitted changes were tested, which may be what fails.
fn failing_commit(hunt: &Hunt) -> Option<String> {
    let repository = Repository::here(&hunt.planned.common.invocation).ok()?;
    let is_clean = || repository.changed_files().is_ok_and(|files| files.is_empty());
    hunt.planned.bad().cloned().or_else(|| repository.head().filter(|_| is_clean()))
}

fn reproducing(hunt: &Hunt, answer: &Answer, context: &SearchContext) -> Result<String> {
    let (command, environment) = hunt.reproducer.standing_alone("items.txt", context)?;
    let mut lines = vec![
        format!("# {}", plain(&answer.summary)),
        "# Loops the job until it fails. Arguments go to `hangdog run`.".into(),
    ];
    lines
        .extend(failing_commit(hunt).map(|commit| {
            format!("# It runs the folder as it is. The failure was seen at commit {}.", short(&commit))
        }));
    lines.extend(["set -e".to_owned(), format!("cd {}", shell::quoted(std::env::current_dir()?))]);
    let installed = std::env::current_exe().ok().and_then(|program| Some(shell::quoted(program.parent()?)));
    lines.extend(installed.map(|folder| format!("PATH=$PATH:{folder}")));
    let build = hunt.planned.build_for(&hunt.reproducer);
    lines.extend(build.hooks().into_iter().map(|(_, script)| shell::hook(script, &environment)));
    let run = context.run_until_it_fails()?;
    lines.push(format!("{} \"$@\" -- {}", shell::command(&environment, run), shell::command(&[], command)));
    Ok(lines.join("\n"))
}

/// On the original command: a fix that cures the small reproducer has not been shown to cure that.
fn verifying(hunt: &Hunt, context: &SearchContext) -> Result<String> {
    let original = hunt.reproducer.unshrunk();
    let (command, environment) = original.standing_alone("items-all.txt", context)?;
    let sides = match failing_commit(hunt) {
        Some(commit) => vec!["--before".to_owned(), short(&commit).to_owned()],
        None => ["--before-env", "FIXED=0", "--after-env", "FIXED=1"].map(String::from).into(),
    };
    let activate = original.activation().into_iter().flat_map(|script| ["--activate".to_owned(), script]);
    let hunted = context.hunted_pattern().into_iter().flat_map(|pattern| ["--match".to_owned(), pattern]);
    let own = ["hangdog", "verify"]
        .map(String::from)
        .into_iter()
        .chain(sides)
        .chain(activate)
        .chain(hunted)
        .map(OsString::from);
    let levels = environment.iter().flat_map(|(name, level)| {
        let setting = [name.into(), level.to_os_string()].join("=".as_ref());
        ["--before-env".into(), setting.clone(), "--after-env".into(), setting]
    });
    let flags = own.chain(levels).chain(context.flags_among(&FLAGS_OF_A_BUILD)).chain(context.flags_of_a_trial()?);
    Ok(shell::command(&[], flags.chain(["--".into()]).chain(command)))
}
