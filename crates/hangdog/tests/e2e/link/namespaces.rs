//! Two network namespaces, joined by a veth pair as two hosts are by a cable.

use super::{LENIENT, SMALL, assert_names, received, verified};
use crate::stress::workloads_verified;
use crate::support::{Finished, HANGDOG, Scratch, signal, wait_until, words};
use rustix::process::Signal;
use std::process::Child;

const ADDRESSES: [&str; 2] = ["192.0.2.1", "192.0.2.2"];

struct Hosts {
    scratch: Scratch,
    /// A process in each, which keeps it alive.
    holders: [Child; 2],
}

impl Hosts {
    fn new() -> Hosts {
        let scratch = Scratch::new();
        let holders = [0, 1].map(|_| scratch.command("unshare").args(["--net", "sleep", "600"]).spawn().unwrap());
        let namespace = |pid: &str| std::fs::read_link(format!("/proc/{pid}/ns/net")).unwrap();
        let [first, second] = holders.each_ref().map(|holder| holder.id().to_string());
        wait_until("the namespaces", || [&first, &second].iter().all(|pid| namespace(pid) != namespace("self")));
        let hosts = Hosts { scratch, holders };
        hosts.run(0, &format!("ip link add cable type veth peer name cable netns {second}"));
        for (host, address) in ADDRESSES.iter().enumerate() {
            hosts.run(
                host,
                &format!("sh -c 'ip addr add {address}/24 dev cable && ip link set cable up && ip link set lo up'"),
            );
        }
        hosts
    }

    fn inside(&self, host: usize, line: &str) -> String {
        format!("nsenter --net --target {} {line}", self.holders[host].id())
    }

    fn run(&self, host: usize, line: &str) {
        self.scratch.prepare(&self.inside(host, line));
    }

    fn start(&self, host: usize, line: &str) -> Child {
        let words = words(&self.inside(host, line));
        self.scratch.command(&words[0]).args(&words[1..]).spawn().unwrap()
    }

    fn link(&self, wrapper: &str, more: &str) -> [Child; 2] {
        let line = |rank| {
            format!("{wrapper} '{HANGDOG}' link {SMALL} --rank {rank} --coordinator {}:7470 {more}", ADDRESSES[0])
        };
        [0, 1].map(|rank| self.start(rank, &line(rank)))
    }

    /// Returns once rows are flowing.
    fn soak(&self, wrapper: &str) -> [Child; 2] {
        let ends = self.link(wrapper, "--for 1h --deadline 2s");
        wait_until("traffic", || received(self.holders[0].id(), "cable") > 20 << 20);
        ends
    }
}

#[test]
#[ignore = "needs root"]
fn link_and_stress_pass_between_two_hosts() {
    let hosts = Hosts::new();
    for end in hosts.link("", LENIENT) {
        let report = Finished::of(end).exits(0).json();
        assert_eq!(verified(&report), 32);
        assert_eq!([0, 1].map(|rank| report["ends"][rank]["endpoint"].as_str().unwrap()), ADDRESSES);
    }
    // Rank 0 reaches its own coordinator over loopback, and must still listen where rank 1 can find it.
    let stress = |(rank, host): (usize, &str)| {
        let arguments = format!("--sizes 3000 --rounds 5 --for 1ms --json --coordinator {host}:7470");
        hosts.start(rank, &format!("env RANK={rank} WORLD_SIZE=2 '{HANGDOG}' stress {arguments}"))
    };
    let [first, second] = [(0, "0.0.0.0"), (1, ADDRESSES[0])].map(stress).map(|rank| Finished::of(rank).exits(0));
    assert_eq!((workloads_verified(&first.json()), second.stdout.as_str()), (7, ""));
    assert_eq!(first.json()["backend"], "tcp");
}

#[test]
#[ignore = "needs root"]
fn an_exchange_may_outlast_the_deadline_while_its_bytes_move() {
    let hosts = Hosts::new();
    // Only the way from rank 0 is slow: 2.5 s for its one large exchange.
    hosts.run(0, "tc qdisc add dev cable root tbf rate 8mbit burst 64k limit 8m");
    let [first, _] = hosts.link("", "--layers 1 --batch-rows 1 --bulk-rows 1,1,1,128 --bulk-rounds 1 --deadline 1s");
    let report = Finished::of(first).exits(0).json();
    let bulk = &report["cases"][3];
    assert!(bulk["timing"]["max_us"].as_f64() > Some(2e6) && bulk["gib_per_s_0_to_1"].as_f64() < Some(0.001), "{bulk}");
}

#[test]
#[ignore = "needs root"]
fn a_partition_is_a_hang_at_both_ends() {
    let hosts = Hosts::new();
    let [first, second] = hosts.soak("");
    hosts.run(1, "ip link set cable down");
    assert_names(Finished::of(first), "hang:unreachable", 1);
    assert_names(Finished::of(second), "hang:unreachable", 0);
}

#[test]
#[ignore = "needs root"]
fn a_stopped_peer_is_a_hang_and_learns_so_when_it_goes_on() {
    // In a namespace of its own for host names, the peer cannot be known for a process of this host.
    let elsewhere = "unshare --uts sh -c 'hostname host$$ && exec \"$@\"' sh";
    for (wrapper, signature) in [("", "hang:stopped"), (elsewhere, "hang:silent")] {
        let hosts = Hosts::new();
        let [first, second] = hosts.soak(wrapper);
        signal(second.id(), Signal::STOP);
        assert_names(Finished::of(first), signature, 1);
        signal(second.id(), Signal::CONT);
        assert_names(Finished::of(second), signature, 1);
    }
}

#[test]
#[ignore = "needs root"]
fn a_killed_peer_is_a_crash() {
    let hosts = Hosts::new();
    let [mut first, second] = hosts.soak("");
    first.kill().and_then(|()| first.wait()).unwrap();
    assert_names(Finished::of(second), "crash:vanished", 0);
}
