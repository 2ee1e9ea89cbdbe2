//! The trees that `bisect` and `verify` test in, and the user's own.

use super::project::{FLAKY_FROM, Project, assert_mentions, stuck_at_run};
use rustix::process::Signal;

#[test]
fn builds_are_bounded_clean_and_activated_on_every_switch() {
    let project = Project::with_commits(16, "");
    project.job(
        r#"cmp -s n built && cmp -s n "$COUNTS/active" || exit 9
        git worktree list | wc -l >> "$COUNTS/trees"; sh ./repro.sh"#,
    );
    project.write("repro.sh", "[ $(cat n) -lt 11 ]");
    let hooks =
        r#"--build 'test ! -e built && cp n built && cat n >> "$COUNTS/builds"' --activate 'cp n "$COUNTS/active"'"#;
    let ran = project.hangdog(&format!("bisect --good c0 --keep-builds 2 --copy repro.sh {hooks} -- sh $JOB"));
    assert_eq!(ran.answer("found", 0)["commits"], project.commits("c11"));
    assert_eq!(ran.json()["findings"].as_array().unwrap().len(), 1);
    assert_eq!(project.sh(r#"sort -n "$COUNTS/trees" | tail -1"#), "3");
    assert_eq!(
        project.sh(r#"head -3 "$COUNTS/builds" | sort -u | wc -l"#),
        "3",
        "the ends alternate without being rebuilt"
    );
}

#[test]
fn the_job_runs_in_the_same_subfolder_and_a_forgotten_reproducer_is_pointed_out() {
    let project = Project::with_commits(4, "mkdir -p sub; echo $n > sub/m");
    project.write("sub/repro", "#!/bin/sh\n[ $(cat m) -lt 2 ]");
    project.sh("chmod +x sub/repro");
    project.try_sh("cd sub; hangdog bisect --good c0 -- ./repro").assert_refused("--copy");
    let ran = project.try_sh("cd sub; hangdog bisect --json --seed 1 --good c0 --copy repro -- ./repro");
    assert_eq!(ran.answer("found", 0)["commits"], project.commits("c2"));
}

#[test]
fn code_loaded_from_outside_the_tree_is_warned_of() {
    let project = Project::with_commits(4, "echo \"N = $n\" > model.py");
    let job = "python3 -S -c 'import sys; sys.path.insert(0, sys.argv[1]); import model; sys.exit(model.N > 1)'";
    let warnings = |rest: &str| {
        project.hangdog(&format!("bisect --good c0 --max-trials 25 {rest}")).json()["answer"]["warnings"].take()
    };
    assert_mentions(&warnings(&format!(r#"-- {job} "$PWD""#)), "my project/model.py from outside");
    let install = format!(r#"'ln -sfn "$PWD" "$COUNTS/site"' -- {job} {}"#, project.outside("counts/site"));
    assert_mentions(&warnings(&format!("--build {install}")), "/model.py from outside");
    assert!(warnings(&format!("--activate {install}")).is_null());
}

#[test]
fn submodules_follow_each_commit() {
    let library = Project::with_commits(6, "");
    let add = format!("git -c protocol.file.allow=always submodule -q add '{}' lib", library.folder.display());
    let project = Project::with_commits(6, &format!("[ -e lib ] || {add}; git -C lib checkout -q c$n"));
    drop(library);
    let before = project.checkout_state();
    project.job("[ $(cat lib/n) -lt 4 ]");
    for mode in ["", "--in-place"] {
        let answer = project.hangdog(&format!("bisect --good c0 {mode} -- sh $JOB")).answer("found", 0);
        assert_eq!((&answer["commits"], &project.checkout_state()), (&project.commits("c4"), &before));
    }
}

#[test]
fn in_place_refuses_a_dirty_tree_and_is_not_misled_by_pythons_cache() {
    let project = Project::with_commits(9, "echo \"N = $n\" > model.py; echo __pycache__ > .gitignore");
    let line = "bisect --good c0 --in-place -- env -u PYTHONDONTWRITEBYTECODE python3 -S -c 'import model, sys; sys.exit(model.N >= 6)'";
    project.sh("echo mine > n");
    project.hangdog(line).assert_refused("uncommitted changes");
    assert_eq!(project.sh("cat n; git checkout -q n; echo notes > untracked"), "mine");
    let before = project.checkout_state();
    let answer = project.hangdog(line).answer("found", 0);
    assert_eq!((&answer["commits"], project.checkout_state()), (&project.commits("c6"), before));
    assert_eq!(answer["evidence"][1]["failures"], 0);
}

#[test]
fn in_place_puts_the_branch_back_after_an_interrupt_or_a_kill() {
    for signal in [Signal::TERM, Signal::KILL] {
        let project = Project::with_commits(8, "");
        let before = project.checkout_state();
        project.job(&format!("{}\n{FLAKY_FROM}", stuck_at_run(12)));
        let ran = project.signal_when_stuck("bisect --good c0 --in-place -- sh $JOB 3", signal);
        if signal == Signal::TERM {
            ran.answer("inconclusive", 143);
            assert_eq!(project.checkout_state(), before);
        }
        assert_eq!(project.hangdog("bisect --resume").answer("found", 0)["commits"], project.commits("c3"));
        assert_eq!(project.checkout_state(), before);
    }
}

#[test]
fn in_place_loses_neither_an_untracked_file_nor_an_edit() {
    let project = Project::with_commits(6, "rm -f notes; [ $n != 3 ] || echo old > notes; : > edited");
    project.write("notes", "mine");
    project.job("every 5 runs && echo precious > edited; [ $(cat n) -lt 3 ]");
    let answer = project.hangdog("bisect --good c0 --in-place -- sh $JOB").answer("range", 0);
    assert_eq!(answer["commits"], project.commits("c3 c4"));
    assert_mentions(&answer["warnings"], "hangdog-saved-");
    assert_eq!(project.sh("git apply .git/hangdog-saved-*; cat edited notes"), "precious\nmine");
}

#[test]
fn an_edit_made_after_a_kill_is_told_of_even_by_a_search_that_is_refused() {
    let project = Project::with_commits(3, "");
    project.job(&stuck_at_run(1)).signal_when_stuck("bisect --good c0 --in-place -- sh $JOB", Signal::KILL);
    project.write("n", "precious");
    project.hangdog("bisect --good nowhere --in-place -- true").exits(2).says("hangdog-saved-");
    assert_eq!(project.sh("git apply .git/hangdog-saved-*; cat n"), "precious");
}
