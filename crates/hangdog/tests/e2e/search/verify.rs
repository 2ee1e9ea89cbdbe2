//! `verify`

use super::project::{Project, assert_mentions};

#[test]
fn only_a_fix_exits_zero() {
    let project = Project::with_commits(5, "");
    project.job(
        "case $(cat n) in 0|1) exit 1;; 2) every 4 runs && exit 1;; 3) every 2 runs && kill -ABRT $$;; esac; true",
    );
    let verify = |before: &str, after: &str| {
        project.hangdog(&format!("verify --before {before} --after {after} --min-rate 10% -- sh $JOB"))
    };
    verify("c0", "c1").answer("not-fixed", 1);
    verify("c0", "c2").answer("improved", 1);
    assert_mentions(&verify("c0", "c3").answer("inconclusive", 4)["summary"], "fails in other ways");
    verify("c4", "c4").answer("not-reproduced", 4);
    let answer = verify("c0", "c4").answer("fixed", 0);
    assert!(answer["evidence"][1]["trials"].as_u64().unwrap() >= 59 && answer["rate_bound"] == 0.05, "{answer:#}");
}

#[test]
fn a_cure_that_slows_the_job_down_is_doubted() {
    let project = Project::new();
    project.job(r#"if [ -n "$SLOW" ]; then sleep 1; elif every 2 runs; then exit 1; fi"#);
    let line = "verify --after-env SLOW=1 --below 50% --jobs 8 -- sh $JOB";
    assert_mentions(&project.hangdog(line).answer("fixed", 0)["warnings"], "may only hide the race");
}

#[test]
fn a_fix_that_is_not_yet_shown_is_inconclusive() {
    let project = Project::new();
    let line = "verify --before-env BUG=1 --below 10% --max-trials 20 -- sh -c '[ -z \"$BUG\" ]'";
    project.hangdog(line).answer("inconclusive", 4);
    project.hangdog("verify --resume --max-trials 200").answer("fixed", 0);
    project.hangdog("verify --after-env BUG -- true").assert_refused("NAME=VALUE");
    project.hangdog("verify --after-env BUG=1 --below 100% -- true").assert_refused("--below");
}
