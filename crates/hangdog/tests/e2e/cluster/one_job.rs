//! One job on both nodes. Their pids collide, and their clocks are a day apart.

use super::{Cluster, assert_blames, hangdog_in, side_by_side};
use crate::support::{Finished, HANGDOG, Scratch, build_for, jobs, signal, wait_for, wait_until};
use rustix::process::Signal;
use serde_json::json;

const RUN: &str = "HANGDOG run --json --patience 1s";
const SRUN: &str = "srun -N2 --ntasks-per-node 1";
const SALLOC: &str = "salloc --quiet -N2 --ntasks-per-node 1";
const ACROSS: &str = "/usr/bin/env python3 JOBS/across.py";
const MPIRUN: &str = "mpirun.openmpi --allow-run-as-root --bind-to none --mca pml ob1 --mca btl self,tcp \
    --mca mpi_yield_when_idle 1";
const SECOND: (&str, u32) = ("n2", 1);

fn await_ranks(scratch: &Scratch) -> String {
    wait_until("rank 0", || !scratch.read("running-0").is_empty());
    wait_for("rank 1", || Some(scratch.read("running-1")).filter(|pid| !pid.is_empty()))
}

#[test]
#[ignore = "needs root, Slurm and sshd"]
fn under_srun_a_hang_is_traced_to_its_host_and_line_and_its_healthy_twin_passes() {
    let cluster = Cluster::start();
    let finding = |scenario: &str, code| cluster.finding(&format!("{RUN} -- {SRUN} {ACROSS} {scenario}"), code);
    let passes = |scenario: &str| {
        let hosts = cluster.passes(&format!("{SALLOC} {RUN} -- {SRUN} {ACROSS} {scenario}"))["hosts"].clone();
        assert_eq!((&hosts[0]["host"], &hosts[1]["host"]), (&json!("n1"), &json!("n2")));
    };
    side_by_side(&[
        &|| {
            let stopped = finding("second_stops", 3);
            assert_eq!(stopped["signature"], "hang:stopped");
            assert_blames(&stopped, SECOND, ("across.py", "# stops"));
        },
        // Only the connection between them shows which of the two is the victim.
        &|| assert_blames(&finding("second_is_stuck", 3), SECOND, ("across.py", "# is stuck")),
        &|| assert_eq!(finding("both_receive", 3)["signature"], "hang:wait-cycle"),
        &|| {
            let raised = cluster.finding(&format!("{SALLOC} {RUN} -- {SRUN} {ACROSS} second_raises"), 1);
            assert_eq!(raised["signature"], "fail:ValueError");
            assert_blames(&raised, SECOND, ("across.py", "# raises"));
        },
        &|| {
            let crashed =
                cluster.finding(&format!("{RUN} -- {SRUN} sh -c 'test $SLURM_PROCID = 0 || kill -SEGV $$'"), 1);
            assert_eq!(
                (&crashed["signature"], &crashed["culprits"][0]["host"]),
                (&json!("crash:SIGSEGV"), &json!("n2"))
            );
        },
        &|| {
            let stuck = cluster.finding(&format!("{SALLOC} {RUN} -- {SRUN} {ACROSS} second_beats_and_is_stuck"), 3);
            assert_eq!((&stuck["step"], &stuck["iteration"]), (&json!("loading"), &json!(7)));
        },
        &|| passes("second_computes"),
        &|| passes("second_sleeps"),
        &|| passes("take_turns"),
    ]);
    cluster.assert_nothing_is_left();
}

#[test]
#[ignore = "needs root, Slurm and sshd"]
fn what_is_queued_or_cannot_be_seen_is_never_hung() {
    let cluster = Cluster::start();
    let is_slow = |flags: &str, job: &str, why: &str| {
        // On a loaded machine the job may not have come so far by the timeout.
        let mut findings = [10, 30, 90]
            .into_iter()
            .map(|seconds| cluster.finding(&format!("{RUN} --timeout {seconds}s {flags} -- {job}"), 4));
        assert!(findings.any(|finding| finding["cause"] == "unknown" && finding.to_string().contains(why)), "{why}");
    };
    let stuck = format!("{SRUN} {ACROSS} second_is_stuck");
    side_by_side(&[
        &|| is_slow("", "srun --begin=now+600 true", "cannot be seen"),
        &|| is_slow("--local-only", &stuck, "cannot be seen"),
        &|| is_slow("--remote-hangdog /nowhere", &stuck, "no keeper could be started on n"),
        &|| is_slow("--hosts n1", &stuck, "1 task of a Slurm step could not be seen"),
        &|| {
            let scratch = Scratch::new();
            let run =
                cluster.spawn(&scratch, &format!("{RUN} -- {SRUN} -J suspended {ACROSS} second_sleeps_until_told"));
            await_ranks(&scratch);
            let job = cluster.ask("squeue --noheader --name suspended --format %A");
            // For longer than it takes to lose a host.
            cluster.ask(&format!("sh -c 'sleep 1; scontrol suspend {job}; sleep 12; scontrol resume {job}'"));
            scratch.write("go", "");
            Finished::of(run).exits(0);
        },
        // The second step waits for the first, which waits for ever.
        &|| {
            let steps = "sh -c 'srun sh -c \"touch on; exec tail -f /dev/null\" & until test -e on; do sleep 0.1; done; srun true'";
            cluster.run(&Scratch::new(), &format!("salloc --quiet -n1 {RUN} --timeout 5s -- {steps}")).exits(4);
        },
    ]);
    cluster.assert_nothing_is_left();
}

#[test]
#[ignore = "needs root, Slurm, sshd and Open MPI"]
fn mpirun_in_an_allocation_has_its_mismatch_named_on_the_second_node() {
    let (cluster, built) = (Cluster::start(), Scratch::new());
    build_for(&built, "openmpi ./collectives", "-g -O1");
    let job = |scenario: &str| format!("{RUN} -- {MPIRUN} {} {scenario}", built.path("collectives").display());
    // As under sbatch, hangdog and two of the ranks are on the first node.
    let in_batch = |line: String| format!("sbatch --quiet -N2 --ntasks-per-node 2 -o said --wrap 'exec {line}'");
    side_by_side(&[
        &|| {
            let scratch = Scratch::new();
            cluster.run(&scratch, &in_batch(job("third_is_in_another"))).exits(0);
            wait_until("the verdict", || scratch.read("said").ends_with("}\n"));
            let finding = &scratch.trials()[0]["finding"];
            assert_eq!(finding["signature"], "hang:collective-mismatch");
            assert_blames(finding, ("n2", 2), ("collectives.c", "MPI_Barrier"));
        },
        &|| drop(cluster.passes(&format!("{SALLOC} {}", job("last_sleeps")))),
    ]);
    cluster.assert_nothing_is_left();
}

#[test]
#[ignore = "needs root, Slurm, sshd and Open MPI"]
fn messages_are_matched_across_hosts_over_ssh_and_in_an_allocation() {
    let (cluster, built) = (Cluster::start(), Scratch::new());
    build_for(&built, "openmpi ./messages", "-g");
    let job = format!("{} wrong_tag", built.path("messages").display());
    let tells = |line: String| {
        let finding = cluster.finding(&line, 3);
        assert_eq!(finding["certainty"], "proven", "{finding:#}");
        assert!(finding["summary"].as_str().unwrap().contains("which sent tag 41"), "{finding:#}");
    };
    side_by_side(&[&|| tells(format!("{RUN} --hosts n1,n2 -- {MPIRUN} --host n1,n2 {job}")), &|| {
        tells(format!("{SALLOC} {RUN} -- {MPIRUN} {job}"))
    }]);
    cluster.assert_nothing_is_left();
}

#[test]
#[ignore = "needs root, Slurm and sshd"]
fn watch_before_srun_passes_the_status_on_and_has_a_hung_job_requeued() {
    let (cluster, scratch) = (Cluster::start(), Scratch::new());
    cluster.run(&scratch, &format!("{SALLOC} HANGDOG watch -- {SRUN} sh -c 'exit 75'")).exits(75);

    let hook = "--on-hang 'scontrol requeue $SLURM_JOB_ID'";
    let job = format!("{SRUN} {ACROSS} second_is_stuck").replace("JOBS", jobs().to_str().unwrap());
    scratch.write("job.sh", format!("#!/bin/sh\nexec {HANGDOG} watch --patience 1s {hook} -- {job}\n"));
    cluster.run(&scratch, "sbatch --quiet --requeue -N2 --open-mode append -o said job.sh").exits(0);
    wait_until("the job to be requeued", || cluster.ask("scontrol show job").contains("Restarts=1"));
    wait_until("the diagnosis", || scratch.read("said").contains("rank 1 on n2"));
    assert_blames(&scratch.trials()[0]["finding"], SECOND, ("across.py", "# is stuck"));
}

#[test]
#[ignore = "needs root, Slurm, sshd and torch"]
fn torchrun_on_each_host_has_its_flight_recorders_compared() {
    let (cluster, scratch) = (Cluster::start(), Scratch::new());
    let python = cluster.ask("python3 -c 'import sys; print(sys.executable)'");
    let torchrun = format!("{python} -m torch.distributed.run --nnodes 2 --nproc-per-node 2 JOBS/distributed.py");
    let via = "--via 'ssh {host} env GLOO_SOCKET_IFNAME=eth0'";
    let line = format!("{RUN} --patience 3s --hosts n[1-2] {via} -- {torchrun} one_is_in_another");
    let finding = cluster.run(&scratch, &line).exits(3).says("barrier #2").json()["findings"][0].clone();
    assert_eq!(finding["signature"], "hang:collective-mismatch");
    assert_blames(&finding, ("n2", 2), ("distributed.py", "dist.barrier()"));
    cluster.assert_nothing_is_left();
}

#[test]
#[ignore = "needs root, Slurm and sshd"]
fn over_ssh_only_the_jobs_own_processes_are_read_and_ended() {
    let (cluster, other) = (Cluster::start(), Scratch::new());
    let bystander =
        cluster.spawn(&other, &format!("ssh n2 'cd {} && echo $$ > pid && kill -STOP $$'", other.path("").display()));
    let pid = wait_for("the bystander", || other.read("pid").trim().parse::<u32>().ok());
    let by_hand = |scenario: &str| {
        let start = format!("for n in 1 2; do ssh n$n \"cd $PWD; RANK=$((n-1)) {ACROSS} {scenario}\" & done; wait");
        format!("{RUN} --hosts n1,n2 -- sh -c '{start}'")
    };
    let with_ranks = |scenario: &str| format!("{RUN} --hosts n1,n2 --ranks 2 -- {ACROSS} {scenario}");
    side_by_side(&[
        &|| assert_blames(&cluster.finding(&by_hand("second_is_stuck"), 3), SECOND, ("across.py", "# is stuck")),
        &|| drop(cluster.passes(&by_hand("second_sleeps"))),
        &|| assert_blames(&cluster.finding(&with_ranks("second_stops"), 3), SECOND, ("across.py", "# stops")),
        &|| assert_blames(&cluster.finding(&with_ranks("second_raises"), 1), SECOND, ("across.py", "# raises")),
        &|| drop(cluster.passes(&with_ranks("take_turns"))),
        &|| {
            let line = format!("{RUN} --hosts n1,n2 --each-host -- sh -c 'exit $NODE_RANK'");
            let summary = cluster.run(&Scratch::new(), &line).exits(1).json();
            assert_eq!(summary["findings"][0]["culprits"][0]["host"], "n2");
            assert_eq!(summary["hosts"].as_array().unwrap().len(), 2);
        },
        &|| {
            let first_lingers = "trap \"\" TERM; test $NODE_RANK = 0 && touch ready && exec sleep 600; \
                until test -e ready; do sleep 0.1; done; exit 1";
            let failed = cluster.finding(&format!("{RUN} --hosts n1,n2 --each-host -- sh -c '{first_lingers}'"), 1);
            assert_eq!(failed["culprits"][0]["host"], "n2", "{failed:#}");
        },
        &|| {
            let scratch = Scratch::new();
            scratch.write("older", "echo hd-keeper of hangdog 0.0.1 {}; cat");
            let line = format!("{RUN} --hosts n2 --via 'ssh {{host}} sh {}' -- true", scratch.path("older").display());
            cluster.run(&scratch, &line).exits(2).says("n2 has hangdog 0.0.1, and this is hangdog");
            cluster
                .run(&scratch, &format!("{RUN} --hosts n1 --remote-hangdog /nowhere -- true"))
                .exits(2)
                .says("/nowhere");
        },
    ]);
    assert_eq!(cluster.ask(&format!("ssh n2 'ps -o state= {pid} && kill -CONT {pid}'")), "T");
    Finished::of(bystander).exits(0);
    cluster.assert_nothing_is_left();
}

#[test]
#[ignore = "needs root, Slurm and sshd"]
fn inspect_diagnoses_a_slurm_job_and_leaves_it_as_it_was() {
    let cluster = Cluster::start();
    let submit = |scratch: &Scratch, job: &str| {
        let id = cluster.run(scratch, &format!("sbatch --parsable -N2 --wrap '{SRUN} {job}'")).exits(0).stdout;
        await_ranks(scratch);
        id.trim().to_owned()
    };
    let inspect = |id: &str| format!("HANGDOG inspect --json --patience 1s --slurm-job {id}");
    side_by_side(&[
        &|| {
            let scratch = Scratch::new();
            let id = submit(&scratch, &format!("{ACROSS} second_stops"));
            assert_blames(&cluster.finding(&inspect(&id), 3), SECOND, ("across.py", "# stops"));
            assert_eq!(cluster.ask(&format!("ssh n2 ps -o state= {}", await_ranks(&scratch))), "T");
            cluster.ask(&format!("scancel {id}"));
        },
        &|| {
            let scratch = Scratch::new();
            let id = submit(&scratch, &format!("{ACROSS} second_sleeps_until_told"));
            assert_eq!(cluster.finding(&inspect(&id), 4)["culprits"][0]["host"], "n2");
            scratch.write("go", "");
        },
        &|| drop(cluster.run(&Scratch::new(), &inspect("999")).exits(2).says("Slurm job 999 was not found")),
    ]);
    cluster.assert_nothing_is_left();
}

#[test]
#[ignore = "needs root, Slurm and sshd"]
fn a_prefix_reads_the_rank_that_a_keeper_may_not() {
    let cluster = Cluster::start();
    // Such an inspection is refused as Yama would refuse it, since the job has a capability that it lacks.
    let inspected = |prefix: &str| {
        let start = format!("{prefix} python3 -c \"import threading; print(flush=True); threading.Event().wait()\"");
        let inspect = "setpriv --bounding-set=-sys_ptrace HANGDOG inspect --json --patience 1s $!";
        cluster.finding(
            &format!("sh -c 'mkfifo up; {start} > up 2>&1 & read _ < up; {inspect}; s=$?; kill $!; exit $s'"),
            3,
        )
    };
    let job = |scenario: &str| format!("{RUN} -- {SRUN} HANGDOG rank -- {ACROSS} {scenario}");
    side_by_side(&[
        &|| assert_blames(&cluster.finding(&job("second_is_stuck"), 3), SECOND, ("across.py", "# is stuck")),
        &|| drop(cluster.passes(&job("second_computes"))),
        &|| assert!(inspected("")["blind_spots"][0].as_str().unwrap().contains("could not be read")),
        &|| assert!(inspected("HANGDOG rank --")["culprits"][0]["stack"].to_string().contains("threading.py")),
    ]);
    cluster.assert_nothing_is_left();
}

#[test]
#[ignore = "needs root, Slurm and sshd"]
fn a_killed_node_is_named() {
    let (cluster, scratches) = (Cluster::start(), [Scratch::new(), Scratch::new()]);
    let job = format!("{ACROSS} second_sleeps_until_told");
    let lines = [format!("{RUN} -- {SRUN} {job}"), format!("{RUN} --hosts n1,n2 --ranks 2 -- {job}")];
    let runs = [0, 1].map(|index| cluster.spawn(&scratches[index], &lines[index]));
    scratches.iter().for_each(|scratch| drop(await_ranks(scratch)));
    // An outpost makes its channel just before it first tells what it has found.
    wait_until("an outpost for each job", || cluster.ask("ssh n2 ls -A /dev/shm").matches("hangdog").count() == 2);
    cluster.ask("sh -c 'sleep 2; ip link set to-n2 down; kill -9 $(cat /run/lab/n2.pid)'");
    for run in runs {
        let finding = Finished::of(run).exits(3).says("n2 stopped answering").json()["findings"][0].clone();
        assert_eq!(finding["signature"], "hang:lost-host");
        assert_eq!((&finding["culprits"][0]["host"], &finding["culprits"][0]["rank"]), (&json!("n2"), &json!(1)));
    }
    // Slurm keeps the job as completing until it gives up on the node.
    assert_eq!(cluster.ask("squeue --noheader --states running"), "");
    cluster.assert_idle("n1");
}

#[test]
#[ignore = "needs root, Slurm and sshd"]
fn keepers_outlive_neither_their_supervisor_nor_its_pause_and_are_replaced_when_they_die() {
    let cluster = Cluster::start();
    let line = format!("{RUN} --hosts n1,n2 --ranks 2 -- {ACROSS} second_sleeps_until_told");
    let outposts = || cluster.run(&Scratch::new(), "ssh n2 pgrep -f keeper.outpost").stdout;

    let scratch = Scratch::new();
    let run = cluster.spawn(&scratch, &line);
    await_ranks(&scratch);
    let first = outposts();
    cluster.ask(&format!("ssh n2 kill -KILL {}", first.trim()));
    wait_until("another outpost", || !["", &first].contains(&&*outposts()));
    scratch.write("go", "");
    Finished::of(run).exits(0);

    let scratch = Scratch::new();
    let mut run = cluster.spawn(&scratch, &line);
    let rank = await_ranks(&scratch);
    signal(hangdog_in(&run), Signal::TSTP);
    wait_until("the rank to be stopped", || cluster.ask(&format!("ssh n2 ps -o state= {rank}")) == "T");
    signal(hangdog_in(&run), Signal::KILL);
    cluster.assert_nothing_is_left();
    run.kill().unwrap();
    run.wait().unwrap();
}
