//! Real verbs, in the guest that `lab/rdma-guest` boots. A boot is slow, so one test runs itself there and does it all.

use super::{LENIENT, SMALL, assert_names, end, received, verified};
use crate::stress::{assert_mentions, workloads_verified};
use crate::support::{Finished, HANGDOG, Scratch, signal, wait_until, words};
use hangdog_model::Workload;
use rustix::process::Signal;
use serde_json::json;
use std::process::{Child, Command};

const GUEST: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../../lab/rdma-guest");
/// Holds the path of a library that lowers the devices' limit on a message.
const SHORT_MESSAGES: &str = "SHORT_MESSAGES";
/// Holds the path of a program that prints the traffic class of a RoCE packet.
const LISTENER: &str = "LISTENER";
const RDMA: &str = "--transport rdma --hidden 1024";

#[test]
#[ignore = "needs qemu, libibverbs and Debian's packages"]
fn rdma_passes_and_fails_as_it_should() {
    if std::env::var_os("RDMA_GUEST").is_none() {
        let name = std::thread::current().name().unwrap().to_owned();
        let scratch = Scratch::new();
        scratch.prepare("cc -shared -fPIC -o short_messages.so JOBS/short_messages.c");
        scratch.prepare("cc -o traffic_class JOBS/traffic_class.c");
        let mut guest = Command::new(GUEST);
        guest.arg("env").arg(format!("{SHORT_MESSAGES}={}", scratch.path("short_messages.so").display()));
        guest.arg(format!("{LISTENER}={}", scratch.path("traffic_class").display()));
        let ran = guest.arg(std::env::current_exe().unwrap()).args(["--ignored", "--exact", &name]).output().unwrap();
        let said = String::from_utf8_lossy(&ran.stdout) + String::from_utf8_lossy(&ran.stderr);
        return assert!(ran.status.success() && said.contains("1 passed"), "{said}");
    }
    let scratch = Scratch::new();
    stress_passes_on_the_entry_that_it_picks(&scratch);
    packets_have_the_traffic_class_of_nccls_variable(&scratch);
    link_passes_despite_loss_and_counts_it(&scratch);
    faults_are_named(&scratch);
    each_obstacle_has_its_own_message(&scratch);
}

/// With a device each, so that the packets cross the cable.
fn ends(scratch: &Scratch, more: &str) -> [Child; 2] {
    let command = |rank| end(scratch, rank, "127.0.0.1:7470", &format!("{RDMA} --device rxe{rank} {more}"));
    // With NCCL's timeout, a lost packet could cost 4 s.
    [0, 1].map(|rank| start_with_short_messages(command(rank).env("NCCL_IB_TIMEOUT", "14")))
}

/// Soft-RoCE's own limit is above any piece that is sent.
fn start_with_short_messages(command: &mut Command) -> Child {
    command.env("LD_PRELOAD", std::env::var(SHORT_MESSAGES).unwrap()).spawn().unwrap()
}

fn stress_passes_on_the_entry_that_it_picks(scratch: &Scratch) {
    // The second grid is more than the rings and the staging hold, so that both wrap.
    let grid = |workloads: &[Workload], size| {
        format!("[[grid]]\nworkloads = {}\ndtypes = ['f32']\nsizes = [{size}]\n", json!(workloads))
    };
    scratch.write("plan.toml", grid(Workload::ALL, 3000) + &grid(&[Workload::SendRecv], 600_000));
    let stress = "stress --backend rdma --plan plan.toml --json --ranks 3 --rounds 2 --patience 60s --for 1ms";
    let report = Finished::of(start_with_short_messages(&mut scratch.hangdog(stress))).exits(0).json();
    assert_eq!(workloads_verified(&report), 7);
    assert_mentions(&report["library"], "rxe0 port 1, GID 1 (RoCE v2, 192.0.2.1)");
    assert_mentions(&report["library"], "relaxed ordering; the ranks use rxe0:1, rxe1:1");
}

/// As a listener on the cable sees them.
fn packets_have_the_traffic_class_of_nccls_variable(scratch: &Scratch) {
    let mut link = scratch.hangdog(&format!("link {SMALL} {LENIENT} {RDMA} --device rxe0,rxe1 --json"));
    let listener = scratch.start(&format!("{} cable1", std::env::var(LISTENER).unwrap()));
    wait_until("the listener", || scratch.path("listening").exists());
    let report = Finished::of(link.env("NCCL_IB_TC", "104").spawn().unwrap()).exits(0).json();
    assert_mentions(&report["ends"][1]["endpoint"], "rxe1 port 1");
    assert_mentions(&report["ends"][1]["endpoint"], "traffic class 104, service level 0, retries for 34");
    Finished::of(listener).exits(0).says("class 104");
}

fn link_passes_despite_loss_and_counts_it(scratch: &Scratch) {
    scratch.prepare("tc qdisc add dev cable0 root netem loss 3%");
    let before = received(1, "cable1");
    let [report, _] =
        ends(scratch, &format!("{LENIENT} --bulk-rows 70,1")).map(|end| Finished::of(end).exits(0).json());
    assert!(verified(&report) == 32 && received(1, "cable1") - before > 4 * 70 * 4096);
    assert!(report["ends"][0]["counters"]["rcvd_seq_err"].as_u64() > Some(0), "{report:#}");
    assert_mentions(&report["ends"][1]["endpoint"], "rxe1 port 1, GID 1");
    scratch.prepare("tc qdisc del dev cable0 root");
}

fn faults_are_named(scratch: &Scratch) {
    let soak = || {
        let (before, ends) = (received(1, "cable1"), ends(scratch, "--for 1h --deadline 2s"));
        wait_until("traffic", || received(1, "cable1") > before + (500 << 10));
        ends
    };
    let [first, second] = soak();
    scratch.prepare("tc qdisc add dev cable0 root netem loss 100%");
    assert_names(Finished::of(first), "hang:blocked", 1);
    assert_names(Finished::of(second), "hang:blocked", 0);
    scratch.prepare("tc qdisc del dev cable0 root");

    let [first, mut second] = ends(scratch, "--inject stop:1");
    assert_eq!(assert_names(Finished::of(first), "hang:stopped", 1)["failed_at"]["sequence"], 2);
    second.kill().and_then(|()| second.wait()).unwrap();

    let [first, second] = soak();
    signal(second.id(), Signal::KILL);
    assert_names(Finished::of(first), "crash:vanished", 1);
    assert_eq!(Finished::of(second).code, None);
}

fn each_obstacle_has_its_own_message(scratch: &Scratch) {
    let refused = |wrapper: &str, more: &str| {
        let words = words(&format!("{wrapper} '{HANGDOG}' link {SMALL} --transport rdma {more}"));
        Finished::of(scratch.command(&words[0]).args(&words[1..]).spawn().unwrap()).exits(2)
    };
    refused("", "--device mlx5_9").says("no RDMA device mlx5_9; --device can be rxe0, rxe1");
    refused("", "--device rxe0:1 --gid 9").says("has no GID 9").says("1 (RoCE v2, 192.0.2.1)");
    refused("env NCCL_IB_HCA=^rxe", "").says("NCCL_IB_HCA=^rxe leaves no port");
    refused("prlimit --memlock=500000 setpriv --bounding-set -ipc_lock", "").says("ulimit -l");
    let hidden = "unshare --mount sh -c 'mount --bind /dev/null /usr/lib/*/libibverbs.so.1 && exec \"$@\"' sh";
    refused(hidden, "").says("libibverbs.so.1, which cannot be loaded");
    scratch.prepare("ip link set cable0 down");
    refused("", "--device rxe0").says("port 1 of rxe0 is down");
    scratch.prepare("sh -c 'rdma link delete rxe0 && rdma link delete rxe1'");
    refused("", "").says("there is no RDMA device; load");
}
