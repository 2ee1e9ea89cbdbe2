//! What the readings of a job's devices mean.
//!
//! A device at work acquits. A still one proves nothing, since a kernel that only computes looks the same: it can
//! shorten the patience, and confirm what other evidence shows.

use crate::phrases::{grouped, listed};
use hangdog_model::{DeviceReading, Finding, Pid, Scene, words};
use std::collections::HashSet;

/// A kernel that waits for a peer keeps its device fully busy, so only memory and links can show work.
const WORKING_MEMORY_PERCENT: u32 = 5;
const STILL_MEMORY_PERCENT: u32 = 1;
/// A kernel that polls a flag in the host's memory crosses its link on every lap.
const WORKING_LINK_BYTES_PER_SECOND: u64 = 200 << 20;
const WORKING_ADAPTER_BYTES_PER_SECOND: u64 = 1 << 20;
const SPINNING_BUSY_PERCENT: u32 = 50;
const MOST_READINGS_KEPT: usize = 64;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
enum State {
    Working,
    Spinning,
    Idle,
    /// Its figures do not say.
    Unknown,
}

fn state(reading: &DeviceReading) -> State {
    let is_adapter = reading.device.is_adapter;
    let working_link = if is_adapter { WORKING_ADAPTER_BYTES_PER_SECOND } else { WORKING_LINK_BYTES_PER_SECOND };
    let cores = reading.cores.as_ref();
    if reading.memory_percent >= Some(WORKING_MEMORY_PERCENT)
        || reading.link_bytes_per_second >= Some(working_link)
        || cores.is_some_and(|cores| cores.have_moved)
    {
        State::Working
    } else if cores.is_some_and(|cores| !cores.stuck.is_empty()) {
        State::Spinning
    } else if reading.memory_percent.is_some_and(|percent| percent <= STILL_MEMORY_PERCENT) {
        if reading.busy_percent >= Some(SPINNING_BUSY_PERCENT) { State::Spinning } else { State::Idle }
    } else if is_adapter && reading.link_bytes_per_second.is_some() {
        State::Idle
    } else {
        State::Unknown
    }
}

pub fn at_work(scene: &Scene) -> impl Iterator<Item = &DeviceReading> {
    scene.devices.iter().filter(|reading| state(reading) == State::Working)
}

/// The processes whose accelerators have been seen, and all do nothing or only spin.
pub fn still_users(scene: &Scene) -> HashSet<Pid> {
    let users = |is_still: bool| {
        let accelerators = scene.devices.iter().filter(|reading| !reading.device.is_adapter);
        let such = accelerators.filter(|reading| matches!(state(reading), State::Spinning | State::Idle) == is_still);
        HashSet::<Pid>::from_iter(such.flat_map(|reading| &reading.users).copied())
    };
    &users(true) - &users(false)
}

/// `GPU 3`, or `GPU 3 on n2` where the job spans hosts.
pub fn name(scene: &Scene, reading: &DeviceReading) -> String {
    let device = &reading.device;
    if scene.spans_hosts() { format!("{} on {}", device.name, device.host) } else { device.name.clone() }
}

/// What shows a device to be at work.
pub fn figures(reading: &DeviceReading) -> String {
    match (reading.memory_percent, reading.link_bytes_per_second) {
        (Some(percent @ WORKING_MEMORY_PERCENT..), _) => format!("its memory is in use {percent}% of the time"),
        _ if reading.cores.as_ref().is_some_and(|cores| cores.have_moved) => "its cores move on".to_owned(),
        (_, bytes) => format!("its links carry {} a second", words::bytes(bytes.unwrap_or(0))),
    }
}

fn troubles(scene: &Scene, reading: &DeviceReading) -> Vec<String> {
    let name = name(scene, reading);
    let mut troubles = Vec::from_iter(reading.faults.iter().map(|fault| format!("{name} reports {fault}")));
    if let Some([first, rest @ ..]) = reading.cores.as_ref().map(|cores| &cores.stuck[..]) {
        let more = if rest.is_empty() { String::new() } else { format!(", and so are {} more", rest.len()) };
        troubles
            .push(format!("core {} of {name} is stuck at {} in {}{more}", first.core, first.waypoint, first.kernel));
    }
    if !reading.throttling.is_empty() {
        troubles.push(format!("{name} is throttled ({})", reading.throttling.join(", ")));
    }
    troubles
}

fn summary(scene: &Scene) -> String {
    const MOST_TROUBLES: usize = 3;
    let mut parts = Vec::new();
    for (state, readings) in grouped(&scene.devices, |reading| state(reading)) {
        let who = listed(&Vec::from_iter(readings.iter().map(|reading| name(scene, reading))));
        let [one, many] = match state {
            State::Working => ["is at work", "are at work"],
            State::Spinning => ["is busy with no memory traffic", "are busy with no memory traffic"],
            State::Idle => ["is idle", "are idle"],
            State::Unknown => ["does not show whether it works", "do not show whether they work"],
        };
        parts.push(format!("{who} {}", if readings.len() == 1 { one } else { many }));
    }
    parts.extend(scene.devices.iter().flat_map(|reading| troubles(scene, reading)).take(MOST_TROUBLES));
    parts.join("; ")
}

/// Adds the readings to a finding. `blamed` are the culprits' processes, as the scene numbers them.
pub fn add_evidence(scene: &Scene, blamed: &[Pid], finding: &mut Finding) {
    if scene.devices.is_empty() {
        return;
    }
    let blamed: HashSet<&Pid> = blamed.iter().collect();
    let mut readings = Vec::from_iter(&scene.devices);
    readings.sort_by_key(|reading| (!reading.users.iter().any(|pid| blamed.contains(pid)), reading.faults.is_empty()));
    let with_real_pids = |reading: &DeviceReading| DeviceReading {
        users: reading.users.iter().map(|&pid| scene.locate(pid).1).collect(),
        ..reading.clone()
    };
    finding.devices = readings.into_iter().take(MOST_READINGS_KEPT).map(with_real_pids).collect();
    finding.device_summary = Some(summary(scene));
}
