//! What `bisect` answers.

use super::project::{FLAKY_FROM, Project, assert_mentions, stuck_at_run};
use rustix::process::Signal;
use serde_json::json;

#[test]
fn it_names_the_commit_and_a_command_that_shows_the_failure() {
    let project = Project::with_commits(20, "");
    project.sh("echo mine >> n; echo notes > untracked");
    let before = project.checkout_state();
    let ran = project.job(FLAKY_FROM).hangdog("bisect --good c0 --bad main -- sh $JOB 13");
    let answer = ran.answer("found", 0);
    assert_eq!((&answer["commits"], &answer["hunted"]), (&project.commits("c13"), &json!(["fail:exit-1"])));
    assert!(answer["confidence"].as_f64().unwrap() >= 0.95 && ran.stderr.contains("hunting fail:exit-1"));
    assert_mentions(&answer["warnings"], "uncommitted changes");
    assert_eq!(project.checkout_state(), before);

    let text = project.sh("hangdog report");
    let reproduce = text.lines().last().unwrap().strip_prefix("reproduce").unwrap();
    assert!(text.contains("Step 13"), "{text}");
    assert_eq!(project.try_sh(&format!("git checkout -q n; {reproduce}")).code, Some(1));
}

#[test]
fn it_finds_the_commit_that_fixed_a_failure() {
    let project = Project::with_commits(12, "");
    project.job("read n < n; if [ $n -lt 5 ] && every 2 $n; then exit 1; fi");
    for ends in ["--good c11 --bad c0", "--good c0 --bad c11 --min-rate 20%"] {
        let answer = project.hangdog(&format!("bisect {ends} -- sh $JOB")).answer("found", 0);
        assert_eq!((&answer["commits"], &answer["direction"]), (&project.commits("c5"), &json!("fixed")));
    }
}

#[test]
fn commits_that_do_not_build_or_exit_125_make_a_range() {
    let project = Project::with_commits(12, "");
    project.job(&format!("[ $(cat n) = 6 ] && exit 125\n{FLAKY_FROM}"));
    let answer = project.hangdog("bisect --good c0 --build '[ $(cat n) != 5 ]' -- sh $JOB 6").answer("range", 0);
    assert_eq!(answer["commits"], project.commits("c5 c6 c7"));
    assert_mentions(&answer["suspects"][0], "--build exited with status 1");

    let answer = project.hangdog("bisect --good c5 --build '[ $(cat n) != 5 ]' -- sh $JOB 6").answer("inconclusive", 4);
    assert_mentions(&answer["summary"], "the good end");
}

#[test]
fn no_change_and_not_reproduced_are_answers() {
    let project = Project::with_commits(6, "");
    let answer = project.job(FLAKY_FROM).hangdog("bisect --good c0 -- sh $JOB 0").answer("no-change", 4);
    assert!(answer["commits"].is_null());
    let answer = project.hangdog("bisect --good c0 --max-trials 59 -- sh $JOB 99").answer("not-reproduced", 4);
    assert_eq!((answer["rate_bound"].as_f64().unwrap() * 1e4).round(), 495.0);
}

#[test]
fn it_looks_inside_a_merged_branch_unless_told_not_to() {
    let project = Project::with_commits(4, "");
    project.sh("git checkout -qb side c0
        for name in a bug b; do : > $name; git add $name; git commit -qm $name; git tag side-$name; done
        git checkout -q main; git merge -qm merge side; git tag merge; git commit -qm later --allow-empty");
    project.job("[ -e bug ] && [ $(cat n) -ge $1 ] && every 2 $(git rev-parse HEAD) && exit 1; true");
    for (rest, culprit) in
        [("-- sh $JOB 0", "side-bug"), ("--first-parent -- sh $JOB 0", "merge"), ("-- sh $JOB 1", "merge")]
    {
        let answer = project.hangdog(&format!("bisect --good c1 {rest}")).answer("found", 0);
        assert_eq!(answer["commits"], project.commits(culprit), "{rest}");
    }
}

#[test]
fn a_search_that_ran_out_or_was_killed_goes_on_with_the_commits_it_began_with() {
    let project = Project::with_commits(16, "");
    project.job(&format!("{}\n{FLAKY_FROM}", stuck_at_run(30)));
    let answer = project.hangdog("bisect --good c0 --bad HEAD --max-trials 20 -- sh $JOB 9").answer("inconclusive", 4);
    assert!(answer["suspects"][0]["probability"].as_f64().unwrap() > 0.0);
    project.signal_when_stuck("bisect --resume --max-trials 1000", Signal::KILL);
    project.hangdog("bisect --resume --good c1").assert_refused("--good is not as it was");

    project.sh("git reset -q --hard c3");
    let before = project.sh("git status --porcelain --branch");
    let ran = project.hangdog("bisect --resume");
    assert_eq!(ran.answer("found", 0)["commits"], project.commits("c9"));
    let counts = &ran.json()["counts"];
    let trials = counts["pass"].as_u64().unwrap() + counts["fail"].as_u64().unwrap();
    assert_eq!(project.sh(r#"cat "$COUNTS/runs""#), (trials + 1).to_string(), "only the trial in flight is lost");
    assert_eq!(
        (project.sh("git status --porcelain --branch"), project.sh("git worktree list | wc -l")),
        (before, "1".into())
    );
}

#[test]
fn bad_input_is_refused_before_a_record_is_made() {
    let project = Project::with_commits(5, "");
    for (flags, cause) in [
        ("--good nowhere", "no such commit"),
        ("--good=--all", "no such commit"),
        ("--good main", "same commit"),
        ("--good c0 --copy missing", "--copy missing"),
        ("--good c0 --copy .", "replace the code under test"),
        ("--good c0 --patch n", "--patch n"),
        ("--good c0 --min-rate 5", "--min-rate"),
    ] {
        project.hangdog(&format!("bisect {flags} -- true")).assert_refused(cause);
    }
    project.sh("test ! -e .hangdog");
    Project::new().hangdog("bisect --good c0 -- true").assert_refused("git checkout");

    let shallow = Project::new();
    shallow.sh(&format!("git clone -q --depth 2 'file://{}' .", project.folder.display()));
    shallow.hangdog("bisect --good HEAD~3 -- true").assert_refused("--unshallow");
    shallow.sh("git fetch -q --depth 1 origin tag c0");
    shallow.hangdog("bisect --good c0 -- true").assert_refused("--unshallow");
}

#[test]
fn a_failure_that_came_back_is_laid_at_its_return() {
    let project = Project::with_commits(32, "");
    project.job("read n < n; [ $n -lt 5 ] || [ $n -ge 18 -a $n -lt 26 ]");
    let answer = project.hangdog("bisect --good c0 -- sh $JOB").answer("found", 0);
    assert_eq!(answer["commits"], project.commits("c26"));
    assert_mentions(&answer["summary"], "before, ");
}
