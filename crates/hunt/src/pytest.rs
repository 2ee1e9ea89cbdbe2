//! Lists and chooses the tests of an unmodified pytest command, through the plugin in `select_tests.py`.

use super::context::{Environment, SearchContext};
use super::lists::{MOST_ITEMS, write_if_changed};
use super::shell;
use hangdog_model::search::{Outcome, Plan, Suite};
use hangdog_model::{OsText, Trial};
use hangdog_sys::error::{Error, Result};
use hangdog_trial::Job;
use serde::Deserialize;
use std::ffi::{OsStr, OsString};
use std::path::Path;

const PLUGIN: &str = "hangdog_select_tests";
const PLUGIN_SOURCE: &[u8] = include_bytes!("select_tests.py");

#[derive(Deserialize)]
struct Collected {
    tests: Vec<String>,
    /// The arguments that pytest took as places to look for tests.
    places: Vec<String>,
    root: String,
}

/// The job, with the plugin loaded and `file` named to it in `variable`.
fn with_plugin(variable: &str, file: &Path, context: &SearchContext) -> Result<(Vec<OsString>, Environment)> {
    let folder = context.record_folder().join("plugin");
    let plugin = folder.join(PLUGIN).with_extension("py");
    if std::fs::read(&plugin).ok().as_deref() != Some(PLUGIN_SOURCE) {
        let written = std::fs::create_dir_all(&folder).and_then(|()| std::fs::write(&plugin, PLUGIN_SOURCE));
        written.map_err(|error| Error::cannot("write", &plugin, error))?;
    }
    let extended = |name: &str, separator: &str, added: &OsStr| {
        let entries: Vec<_> =
            std::env::var_os(name).into_iter().filter(|own| !own.is_empty()).chain([added.to_owned()]).collect();
        (name.to_owned(), OsText::new(entries.join(separator.as_ref())))
    };
    let environment = vec![
        extended("PYTHONPATH", ":", folder.as_os_str()),
        extended("PYTEST_PLUGINS", ",", PLUGIN.as_ref()),
        (variable.to_owned(), OsText::new(file)),
    ];
    Ok((context.command().iter().filter(|&argument| argument != "{items}").cloned().collect(), environment))
}

pub fn collect(victim: Option<&str>, context: &mut SearchContext) -> Result<Plan> {
    let file = context.record_folder().join("collected.json");
    let (command, environment) = with_plugin("HANGDOG_LIST_TESTS", &file, context)?;
    let refuse = |problem: String| {
        Error::usage(format!("cannot collect the tests: {problem}"))
            .hint("give a command that runs pytest in one process, and that passes with `--collect-only`")
    };
    context.show_progress("collecting tests".into());
    if let Some(failure) = context.try_hook(
        "the command",
        &shell::command(&[], &command),
        &context.job(&command, environment),
        "collect.log",
        None,
    )? {
        return Err(refuse(failure));
    }
    let listing = std::fs::read(&file).map_err(|_| refuse("the command did not run pytest".into()))?;
    let Collected { tests, places, root } =
        serde_json::from_slice(&listing).map_err(|error| refuse(error.to_string()))?;
    let suite = Suite { command: without_places(&command, &places), root };
    let mut plan = Plan { items: tests, suite: Some(suite), ..Plan::default() };
    if let Some(victim) = victim {
        plan = before(victim, plan)?;
    }
    if plan.items.len() > MOST_ITEMS {
        return Err(Error::usage(format!("there are {} tests, more than {MOST_ITEMS}", plan.items.len()))
            .hint("choose fewer, or name the --victim"));
    }
    Ok(plan)
}

/// Where a command names pytest.
pub fn position(command: &[OsString]) -> Option<usize> {
    command
        .iter()
        .position(|word| matches!(word.to_string_lossy().rsplit('/').next(), Some("pytest" | "py.test" | "-mpytest")))
}

/// The command that test ids can be added to. Where pytest is hidden in a script, that is plain `pytest`.
fn without_places(command: &[OsString], places: &[String]) -> Vec<String> {
    let mut words: Vec<String> = command.iter().map(|word| word.to_string_lossy().into_owned()).collect();
    let Some(pytest) = position(command) else {
        return vec!["pytest".into()];
    };
    for place in places {
        if let Some(at) = words.iter().rposition(|word| word == place).filter(|&at| at > pytest) {
            words.remove(at);
        }
    }
    words
}

/// The plan for the tests that run before `victim`.
pub fn before(victim: &str, mut plan: Plan) -> Result<Plan> {
    // Started in a subfolder, pytest prints ids without the part that leads there.
    let (root, victim) = (plan.suite.as_ref().map_or("", |suite| &suite.root), victim.trim_start_matches("./"));
    let from_here = |test: &String| {
        test.splitn(root.matches("../").count() + 1, '/').last() == Some(victim) || format!("{root}{test}") == victim
    };
    let exact = plan.items.iter().position(|test| test == victim);
    let at = exact.or_else(|| plan.items.iter().position(from_here)).ok_or_else(|| {
        Error::usage(format!("--victim {victim} is not among the tests collected"))
            .hint("give an id as `pytest --collect-only -q` prints it")
    })?;
    plan.items.truncate(at + 1);
    Ok(Plan { victim: plan.items.pop(), ..plan })
}

/// The command, and the variables that have it run just these tests.
pub fn selecting(tests: &[String], file: &Path, context: &SearchContext) -> Result<(Vec<OsString>, Environment)> {
    write_if_changed(file, serde_json::Value::from(tests).to_string().as_bytes())?;
    with_plugin("HANGDOG_RUN_TESTS", file, context)
}

pub fn running(tests: &[String], file: &Path, context: &SearchContext) -> Result<Job> {
    let (command, environment) = selecting(tests, file, context)?;
    Ok(context.job(&command, environment))
}

pub fn plain_command(suite: &Suite, tests: &[String]) -> Vec<OsString> {
    suite
        .command
        .iter()
        .cloned()
        .chain(tests.iter().map(|test| format!("{}{test}", suite.root)))
        .map(OsString::from)
        .collect()
}

pub fn struck_test(trial: &Trial) -> Option<&String> {
    trial.finding.as_ref()?.position.test.as_ref()
}

/// A trial's finding is of its first failure. If that was in another test, the victim's own result decides.
pub fn outcome_for(victim: &str, trial: &Trial, context: &mut SearchContext) -> Result<Outcome> {
    if struck_test(trial).is_none_or(|test| test == victim) || !trial.verdict.is_failure() {
        return context.outcome_of(trial);
    }
    let failed = trial.tests.iter().find(|test| test.id == victim).map(|test| test.verdict.is_failure());
    Ok(failed.map_or(Outcome::Other, |failed| if failed { Outcome::Hit } else { Outcome::Miss }))
}
