//! `hangdog stress`. A run that is to find something gets a long `--for`, and ends as soon as it has.

mod embedded;
mod forms;
mod launchers;
mod libraries;
mod nccl;
mod plants;
mod shipped;

use crate::support::{Finished, Scratch, wait_until};
use serde_json::Value;
use std::collections::BTreeSet;
use std::net::{Ipv4Addr, SocketAddr, TcpListener};

const WORKLOADS: usize = 7;

/// Runs it, and checks that it leaves nothing behind.
#[track_caller]
fn stress_in(scratch: &Scratch, arguments: &str, code: i32) -> Finished {
    let finished = scratch.run(&format!("stress {arguments}")).exits(code);
    assert_eq!(scratch.processes(), [0; 0], "{arguments}");
    finished
}

#[track_caller]
fn report(arguments: &str, code: i32) -> Value {
    stress_in(&Scratch::new(), &format!("--json {arguments}"), code).json()
}

/// Runs it with `--json` behind `wrapper`, such as a lab or `env`, in which `ROOT` stands for the project's folder.
#[track_caller]
fn report_under(scratch: &Scratch, wrapper: &str, arguments: &str, code: i32) -> Value {
    let wrapper = wrapper.replace("ROOT", concat!(env!("CARGO_MANIFEST_DIR"), "/../.."));
    Finished::of(scratch.start(&format!("{wrapper} HANGDOG stress --json {arguments}"))).exits(code).json()
}

/// How many workloads a passing report has verified.
#[track_caller]
pub fn workloads_verified(report: &Value) -> usize {
    assert_eq!((&report["counts"]["pass"], &report["findings"]), (&1.into(), &Value::Array(Vec::new())), "{report:#}");
    let cases = report["cases"].as_array().unwrap();
    assert!(cases.iter().all(|case| case["verified_ops"].as_u64() > Some(0) && case["wrong"] == 0), "{report:#}");
    BTreeSet::from_iter(cases.iter().map(|case| case["workload"].as_str())).len()
}

/// Until a soak has recorded its rows so far, as this `event`.
pub fn wait_for_rows(scratch: &Scratch, event: &str) {
    let has_rows = |seen: &Value| seen["event"] == event && seen["cases"][0]["verified_ops"].as_u64() > Some(0);
    wait_until("the rows so far", || scratch.events().iter().any(has_rows));
}

/// On a loopback network of the test's own, so that no other takes the port meanwhile.
pub fn free_address(network: u8) -> SocketAddr {
    TcpListener::bind((Ipv4Addr::new(127, 0, network, 1), 0)).unwrap().local_addr().unwrap()
}

pub fn blamed(finding: &Value) -> Vec<u64> {
    finding["culprits"].as_array().into_iter().flatten().filter_map(|culprit| culprit["rank"].as_u64()).collect()
}

#[track_caller]
pub fn assert_mentions(value: &Value, text: &str) {
    assert!(value.to_string().contains(text), "no {text:?} in {value:#}");
}
