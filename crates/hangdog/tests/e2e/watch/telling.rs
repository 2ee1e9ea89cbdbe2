//! What `watch` tells of a job's hangs and of its pace, and what it does if it is asked to.

use super::Watched;
use crate::support::{Scratch, TORCHRUN, signal, wait_until};
use rustix::process::Signal;

#[test]
fn a_job_with_a_rhythm_needs_no_patience() {
    let status = Watched::scenario("", "stalls_after_a_while").status(|it| it["state"] == "hung");
    assert!(status["finding"]["stalled_seconds"].as_f64() < Some(hangdog_judge::SUSPECTED_SECONDS / 2.0), "{status}");
}

#[test]
fn each_stall_is_told_once_and_so_is_its_end() {
    let flags = "--patience 1s --on-hang 'echo $HANGDOG_SUMMARY >>pages' --metrics job.prom";
    let watched = Watched::scenario(flags, "stalls_twice");
    let scratch = &watched.scratch;
    let job = watched.status(|it| it["state"] == "hung")["pid"].as_i64().unwrap();
    scratch.run("status").exits(3).says("hung for").says("watched.py:");
    assert!(scratch.read("job.prom").lines().any(|it| it.starts_with("hangdog_hung{") && it.ends_with(" 1")));
    wait_until("the page", || scratch.read(".hangdog/latest/report.html").contains("watched.py"));
    wait_until("the hook", || scratch.read("pages").contains("watched.py:"));
    signal(job, Signal::USR1);

    watched.status(|it| it["state"] == "hung" && it["hangs"] == 2);
    signal(job, Signal::USR1);
    watched.status(|it| it["recoveries"] == 2);
    assert_eq!(scratch.run("status --json").exits(0).json()["state"], "working");
    scratch.write("go", "");
    let (scratch, finished) = watched.finish();
    assert_eq!(finished.exits(0).stderr.matches("has recovered").count(), 2);
    assert_eq!(scratch.read("pages").lines().count(), 2);
    let verdicts = Vec::from_iter(scratch.trials().iter().map(|it| it["verdict"].to_string()));
    assert_eq!(verdicts.join(" "), r#""hang" "hang" "pass""#);
}

#[test]
fn a_hung_job_is_ended_on_request_with_the_grace_that_it_is_given() {
    for (grace, has_saved) in [("60s", true), ("100ms", false)] {
        let scratch = Scratch::new();
        let flags = format!("--then end --patience 500ms --grace {grace}");
        scratch.run(&format!("watch {flags} -- python3 JOBS/watched.py hangs_and_checkpoints")).exits(3).says("ending");
        assert_eq!(scratch.path("checkpoint").exists(), has_saved);
        assert_eq!(scratch.processes(), [0; 0]);
    }
}

#[test]
fn a_lasting_slowdown_is_told() {
    let watched = Watched::scenario("", "slows_down");
    assert_eq!(watched.status(|it| it["slowdown"].is_string())["hangs"], 0);
    watched.scratch.write("go", "");
    watched.finish().1.exits(0).says("times as long as before");
}

fn train(extra: f64, steps: u32) -> Watched {
    Watched::start("", &format!("{TORCHRUN} --nproc-per-node 3 JOBS/watched.py trains {extra} {steps}"))
}

#[test]
#[ignore = "needs torch"]
fn a_rank_that_is_a_fifth_slower_is_named_with_its_function() {
    let watched = train(0.2, 2000);
    watched.status(|it| it["straggler"].is_string());
    watched.scratch.write("go", "");
    watched.finish().1.exits(0).says("for rank 1, which loses that time in").says("load_batch");
}

#[test]
#[ignore = "needs torch"]
fn in_a_balanced_job_nobody_is_named() {
    let told = train(0.0, 300).finish().1.exits(0).stderr;
    assert!(!told.contains("the other ranks wait") && !told.contains("hang "), "{told}");
}
