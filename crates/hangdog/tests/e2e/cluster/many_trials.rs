//! `--on slurm`

use super::{Cluster, hangdog_in, side_by_side};
use crate::search::project::Project;
use crate::support::{Finished, Scratch, signal, wait_until};
use rustix::process::Signal;
use serde_json::{Value, json};

const RUN: &str = "HANGDOG run --json --on slurm";

fn hosts(summary: &Value) -> Vec<&str> {
    summary["hosts"].as_array().unwrap().iter().map(|host| host["host"].as_str().unwrap()).collect()
}

#[test]
#[ignore = "needs root, Slurm and sshd"]
fn trials_are_spread_over_the_nodes_and_a_failure_on_one_is_put_down_to_it() {
    let cluster = Cluster::start();
    // No trial ends before both slots have begun one.
    let meet = "touch $(hostname); until test -e n1 -a -e n2; do sleep 0.05; done";
    let is_attributed = |around: &str| {
        let (scratch, reset) = (Scratch::new(), "--reset 'echo $HANGDOG_SLOT > reset-$(hostname)'");
        let line =
            format!("{around} {RUN} --jobs 2 -n 40 {reset} -- sh -c '{meet}; test $(hostname) = n1 && sleep 0.2'");
        let summary = cluster.run(&scratch, &line).exits(1).json();
        assert_eq!((hosts(&summary), &summary["findings"][0]["only_on"]), (vec!["n1", "n2"], &json!(["n2"])));
        assert_ne!(
            scratch.read("reset-n1").trim().parse::<u32>().unwrap(),
            scratch.read("reset-n2").trim().parse::<u32>().unwrap()
        );
        scratch.run("report").says("only on n2: ");
    };
    side_by_side(&[
        &|| is_attributed(""),
        &|| is_attributed("salloc --quiet -N2"),
        &|| {
            let hung = cluster.finding(&format!("{RUN} --slurm-args=-wn2 --patience 1s -- sh -c 'kill -STOP $$'"), 3);
            assert_eq!((&hung["signature"], &hung["culprits"][0]["host"]), (&json!("hang:stopped"), &json!("n2")));
        },
        &|| {
            drop(
                cluster
                    .run(&Scratch::new(), &format!("{RUN} --slurm-args '-p none' -- true"))
                    .exits(2)
                    .says("partition"),
            )
        },
        &|| {
            drop(cluster.ask("srun -N2 --ntasks-per-node 1 HANGDOG stress all-gather --backend tcp --sizes 8 --for 1s"))
        },
        &|| drop(cluster.ask("srun -N2 HANGDOG link --for 1s")),
    ]);
    cluster.assert_nothing_is_left();
}

#[test]
#[ignore = "needs root, Slurm and sshd"]
fn a_cancelled_trial_is_lost_and_an_interrupt_cancels_only_our_own() {
    let (cluster, scratch) = (Cluster::start(), Scratch::new());
    let run =
        cluster.spawn(&scratch, &format!("{RUN} -- sh -c 'test -e job && exit; echo $SLURM_JOB_ID > job; sleep 100'"));
    wait_until("the trial", || scratch.read("job").ends_with('\n'));
    cluster.ask(&format!("scancel {}", scratch.read("job")));
    let summary = Finished::of(run).exits(0).says("trial 1 was lost on n").json();
    assert_eq!(
        (&summary["lost"], &summary["counts"]["pass"], &summary["findings"]),
        (&json!(1), &json!(1), &json!([]))
    );

    let other = cluster.run(&scratch, "sbatch --parsable --exclusive -w n1 --wrap 'sleep 100'").stdout;
    let run = cluster.spawn(&scratch, &format!("{RUN} --slurm-args=--exclusive --jobs 2 -n 9 -- sleep 100"));
    let queue = || cluster.ask("squeue --noheader --sort=t --format=%t,%j");
    wait_until("one slot to run and one to be queued", || {
        ["PD,hangdog", "R,hangdog", "R,wrap"].iter().all(|job| queue().contains(job))
    });
    signal(hangdog_in(&run), Signal::INT);
    assert_eq!(Finished::of(run).exits(130).json()["lost"], Value::Null);
    wait_until("only the other job to be left", || queue() == "R,wrap");
    cluster.ask(&format!("scancel {other}"));
    cluster.assert_nothing_is_left();
}

#[test]
#[ignore = "needs root, Slurm and sshd"]
fn a_bisect_is_spread_over_both_nodes_and_a_bad_one_does_not_mislead_it() {
    let cluster = Cluster::start();
    let bisect = |on_second: &str| {
        let project = Project::with_commits(12, "");
        project.job(&format!(
            "test $(hostname) = n2 && {on_second}\nread n < n; test $n -lt 7 || ! every 2 $n$(hostname)"
        ));
        let (enter, job) = (cluster.way_in().join(" "), project.outside("job.sh"));
        let line =
            format!("{enter} --wdns=\"$PWD\" hangdog bisect --json --seed 1 --on slurm --jobs 2 --good c0 -- sh {job}");
        let finished = project.try_sh(&line);
        assert_eq!(finished.answer("found", 0)["commits"], project.commits("c7"));
        assert_eq!(hosts(&finished.json()), ["n1", "n2"]);
        finished
    };
    side_by_side(&[
        &|| assert!(!bisect(":").stderr.contains("set aside")),
        &|| drop(bisect("exit 1").says("n2 failed in").says("set aside")),
        // The first failure seen may then be the bad host's own.
        &|| drop(bisect("exit 9")),
    ]);
    cluster.assert_nothing_is_left();
}
