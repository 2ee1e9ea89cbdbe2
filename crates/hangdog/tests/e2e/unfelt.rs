//! A watched job hangs, fails and passes as it does alone.

use crate::support::{Finished, Scratch};
use std::collections::BTreeSet;
use std::process::Stdio;

const RUN_PAGE: &str = include_str!("../../../../docs/run.md");

/// The names of the facts about its surroundings in which a watched job differs from a plain one.
fn differences(flags: &str) -> BTreeSet<String> {
    let scratch = Scratch::new();
    let facts = |line: &str| {
        let words = crate::support::words(line);
        let child = scratch.command(&words[0]).args(&words[1..]).stdin(Stdio::piped()).spawn().unwrap();
        BTreeSet::from_iter(Finished::of(child).exits(0).stdout.lines().map(str::to_owned))
    };
    let job = "python3 JOBS/surroundings.py";
    let (plain, watched) = (facts(job), facts(&format!("{} run {flags} -- {job}", crate::support::HANGDOG)));
    plain.symmetric_difference(&watched).map(|line| line.split('=').next().unwrap().to_owned()).collect()
}

#[test]
fn a_job_sees_nothing_of_hangdog_but_what_the_docs_list() {
    let section = RUN_PAGE.split("## What a job can see").nth(1).unwrap().split("\n## ").next().unwrap();
    let with_shim = differences("");
    for fact in &with_shim {
        let is_listed = match fact.strip_prefix("variable ") {
            Some(name) => RUN_PAGE.contains(&format!("`{name}`")),
            None => section.contains(fact.as_str()),
        };
        assert!(is_listed, "docs/run.md does not say that a job can see a change in: {fact}");
    }
    assert!(with_shim.contains("sys.path") && with_shim.contains("variable HANGDOG_BEAT"), "{with_shim:?}");

    let without_shim = differences("--no-shim");
    let rest = Vec::from_iter(without_shim.iter().filter(|fact| !fact.starts_with("variable HANGDOG_")));
    assert_eq!(rest, ["parent", "process group", "standard input"]);
}

#[test]
fn a_helper_that_forgets_to_flush_hangs_its_caller_as_it_does_unwatched() {
    let scratch = Scratch::new();
    let job = |flush: &str| {
        format!(
            "import subprocess, sys\n\
            echo = 'import sys; print(input(), flush={flush}); sys.stdin.read()'\n\
            helper = subprocess.Popen([sys.executable, '-c', echo], stdin=-1, stdout=-1, bufsize=0)\n\
            helper.stdin.write(b'hello\\n')\n\
            helper.stdout.readline()\n"
        )
    };
    scratch.write("job.py", job("False"));
    scratch.run("run --patience 500ms -- python3 job.py").exits(3);
    scratch.write("job.py", job("True"));
    scratch.run("run --patience 500ms -- python3 job.py").exits(0);
}

#[test]
fn the_documented_shell_beat_counts_and_is_harmless_where_it_cannot_be_heard() {
    let scratch = Scratch::new();
    let page = include_str!("../../../../docs/python.md");
    let beat = page.lines().find(|line| line.contains("echo matmul-2")).unwrap();
    scratch.write("job", format!("set -e\n{beat}\n"));
    for shell in ["sh", "bash"] {
        let unheard = scratch.run(&format!("run -- env HANGDOG_BEAT=/gone/beat {shell} job")).exits(0);
        assert!(!unheard.stderr.contains("/gone"), "{unheard:?}");
    }
    let summary = scratch.run("run --json --patience 500ms -- sh -c 'sh job; kill -STOP $$'").exits(3).json();
    assert_eq!(summary["findings"][0]["step"], "matmul-2");
}
