//! What devices showed, in words.

use crate::devices;
use crate::wording::plain;
use hangdog_model::{Cores, DeviceReading, Finding, Scene, words};
use std::collections::BTreeMap;
use std::fmt::Write;

pub(crate) fn per_second(bytes: u64) -> String {
    format!("{}/s", words::bytes(bytes))
}

/// What is worth saying of a device: its faults, then lesser trouble, then what qualifies its figures.
pub(crate) fn remarks(reading: &DeviceReading) -> Vec<String> {
    let mut remarks = Vec::from_iter(reading.faults.iter().map(|fault| format!("FAULT: {fault}")));
    remarks.extend(reading.warnings.iter().cloned());
    if !reading.throttling.is_empty() {
        remarks.push(format!("throttled by {}", reading.throttling.join(" and ")));
    }
    if let Some(Cores { have_moved, stuck }) = &reading.cores {
        let moved = if *have_moved { "some cores have moved on" } else { "no core has moved on" };
        remarks.push(format!("{moved}, {} stuck", stuck.len()));
    }
    if reading.is_shared {
        remarks.push("may include the work of others".to_owned());
    }
    remarks
}

/// The names of the stuck cores, by waypoint and kernel.
pub(crate) fn stuck_cores(reading: &DeviceReading) -> BTreeMap<(&str, &str), Vec<&str>> {
    let mut places: BTreeMap<_, Vec<&str>> = BTreeMap::new();
    for core in reading.cores.iter().flat_map(|cores| &cores.stuck) {
        places.entry((core.waypoint.as_str(), core.kernel.as_str())).or_default().push(&core.core);
    }
    places
}

/// The line below a finding's stacks, or nothing.
pub(crate) fn summary_line(finding: &Finding) -> String {
    finding.device_summary.as_ref().map(|summary| format!("  devices {}\n", plain(summary))).unwrap_or_default()
}

/// Every device of a scene in full, for the file of stacks.
pub(crate) fn listing(scene: &Scene) -> String {
    let mut text = String::new();
    for reading in &scene.devices {
        let (device, users) = (&reading.device, reading.users.iter().map(|&pid| scene.locate(pid).1.to_string()));
        let _ = writeln!(text, "device {} (used by {})", devices::name(device), Vec::from_iter(users).join(", "));
        let identity = [
            device.model.clone(),
            device.id.clone(),
            device.driver.as_ref().map(|driver| format!("driver {driver}")),
            device.firmware.as_ref().map(|firmware| format!("firmware {firmware}")),
        ];
        let figures = [
            reading.busy_percent.map(|percent| format!("{percent}% busy")),
            reading.memory_percent.map(|percent| format!("memory {percent}% busy")),
            reading.link_bytes_per_second.map(|bytes| format!("links {}", per_second(bytes))),
            reading.host_bytes_per_second.map(|bytes| format!("PCIe {}", per_second(bytes))),
            reading.power_watts.map(|watts| format!("{watts} W")),
            device.clock_mhz.map(|mhz| format!("{mhz} MHz")),
        ];
        let listed = |parts: &[Option<String>]| Vec::from_iter(parts.iter().flatten().map(String::as_str)).join(", ");
        let mut lines = [vec![listed(&identity), listed(&figures)], remarks(reading)].concat();
        for ((waypoint, kernel), cores) in stuck_cores(reading) {
            lines.push(format!("at {waypoint} in {kernel}: {}", cores.join(" ")));
        }
        for line in lines.iter().filter(|line| !line.is_empty()) {
            let _ = writeln!(text, "  {}", plain(line));
        }
        text += "\n";
    }
    text
}

#[cfg(test)]
mod tests {
    use hangdog_model::{Cores, Device, DeviceReading, Scene, StuckCore};

    #[test]
    fn the_file_of_stacks_has_what_was_read_and_nothing_for_what_was_not() {
        let device = |name: &str| Device { host: "n1".into(), name: name.into(), ..Device::default() };
        let stuck =
            |core: &str| StuckCore { core: core.into(), waypoint: "NSW".into(), kernel: "a\x1b[31m\n.cpp".into() };
        let gpu = DeviceReading {
            device: device("GPU 0"),
            users: vec![7, 8],
            busy_percent: Some(100),
            link_bytes_per_second: Some(0),
            faults: vec!["Xid 79".into()],
            ..DeviceReading::default()
        };
        let cores = Some(Cores { have_moved: false, stuck: vec![stuck("(0,0)"), stuck("(0,1)")] });
        let chip = DeviceReading { device: device("chip 0"), users: vec![9], cores, ..DeviceReading::default() };
        assert_eq!(
            crate::stacks(&Scene { devices: vec![gpu, chip], ..Scene::default() }),
            "device GPU 0 of n1 (used by 7, 8)\n  100% busy, links 0 bytes/s\n  FAULT: Xid 79\n\n\
             device chip 0 of n1 (used by 9)\n  no core has moved on, 2 stuck\n  at NSW in a .cpp: (0,0) (0,1)\n\n"
        );
    }
}
