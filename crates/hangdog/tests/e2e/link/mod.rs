//! `hangdog link`

mod handshake;
mod namespaces;
mod one_host;
mod soft_roce;

use crate::stress::{assert_mentions, blamed};
use crate::support::{Finished, Scratch};
use serde_json::Value;
use std::process::{Child, Command};

/// 4 phases of 4 + 2 + 2 exchanges, the largest of which takes several pieces.
const SMALL: &str = "--json --layers 2 --tokens 1 --batch-rows 3 --bulk-rows 30 --bulk-rounds 2 --skew 1ms";
/// For runs that are to pass, on a machine that may be loaded.
const LENIENT: &str = "--deadline 60s";

fn end(scratch: &Scratch, rank: u32, address: impl std::fmt::Display, more: &str) -> Command {
    scratch.hangdog(&format!("link {SMALL} --rank {rank} --coordinator {address} {more}"))
}

fn start(mut command: Command) -> Child {
    command.spawn().unwrap()
}

fn verified(report: &Value) -> u64 {
    report["cases"].as_array().unwrap().iter().map(|case| case["verified_ops"].as_u64().unwrap()).sum()
}

/// The run ended with `signature`, blaming `peer` and saying where.
#[track_caller]
fn assert_names(finished: Finished, signature: &str, peer: u64) -> Value {
    let report = finished.exits(if signature.starts_with("hang") { 3 } else { 1 }).json();
    let (finding, at) = (&report["findings"][0], &report["failed_at"]);
    assert_eq!((&finding["signature"], blamed(finding)), (&signature.into(), vec![peer]), "{report:#}");
    for (word, number) in
        [("rank", &peer.into()), ("phase", &at["phase"]), ("layer", &at["layer"]), ("sequence", &at["sequence"])]
    {
        assert_mentions(&finding["summary"], &format!("{word} {number}"));
    }
    report
}

/// Bytes that `interface` has received, in the network namespace of `pid`.
fn received(pid: u32, interface: &str) -> u64 {
    let table = std::fs::read_to_string(format!("/proc/{pid}/net/dev")).unwrap();
    let row = table.lines().find_map(|line| line.trim().strip_prefix(interface)?.strip_prefix(':')).unwrap();
    row.split_whitespace().next().unwrap().parse().unwrap()
}
