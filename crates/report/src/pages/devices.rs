//! The tables of devices: what they showed, how often trials failed with each, and which they were.

use super::rate_rows;
use crate::devices::{distinct_name, name, worst_first};
use crate::document::{Block, Cell};
use crate::readings::{per_second, remarks, stuck_cores};
use hangdog_model::{DeviceCounts, DeviceReading, Finding, Summary};

/// A longer list of devices is folded away.
const MOST_UNFOLDED: usize = 16;

fn figure(value: Option<u32>, unit: &str) -> Cell {
    Cell::or_empty(value.map(|value| Cell::number(format!("{value}{unit}"))))
}

pub fn readings(finding: &Finding) -> Option<Block> {
    let row = |reading: &DeviceReading| {
        vec![
            Cell::code(name(&reading.device)),
            figure(reading.busy_percent, "%"),
            figure(reading.memory_percent, "%"),
            Cell::or_empty(reading.link_bytes_per_second.map(per_second).map(Cell::Number)),
            Cell::or_empty(reading.host_bytes_per_second.map(per_second).map(Cell::Number)),
            figure(reading.power_watts, " W"),
            figure(reading.device.clock_mhz, " MHz"),
            Cell::Text(remarks(reading).join("; ")),
        ]
    };
    let columns = ["Device", "Busy", "Memory busy", "Links", "PCIe", "Power", "Clock", "Remarks"];
    Block::table("What the devices showed", &columns, finding.devices.iter().map(row))
}

pub fn cores(finding: &Finding) -> Option<Block> {
    let mut rows = Vec::new();
    for reading in &finding.devices {
        for ((waypoint, kernel), cores) in stuck_cores(reading) {
            let (device, count) = (Cell::code(name(&reading.device)), Cell::number(cores.len()));
            rows.push(vec![device, Cell::code(kernel), Cell::prose(waypoint), count, Cell::code(cores.join(" "))]);
        }
    }
    Block::table("Stuck cores", &["Device", "Kernel", "Waypoint", "Cores", "Which"], rows)
}

pub fn rates(summary: &Summary) -> Option<Block> {
    let row = |row: &DeviceCounts| (Cell::code(distinct_name(&row.device, summary)), row.counts, row.failure_rate);
    let rows = rate_rows(worst_first(summary).into_iter().map(row));
    Block::table("By device", &["Device", "Outcomes", "Failure rate"], rows)
}

pub fn versions(summary: &Summary) -> Option<Block> {
    let row = |DeviceCounts { device, lowest_clock_mhz, .. }: &DeviceCounts| {
        let clock = match (*lowest_clock_mhz, device.clock_mhz) {
            (Some(lowest), Some(highest)) if lowest < highest => Cell::number(format!("{lowest} to {highest} MHz")),
            _ => figure(device.clock_mhz, " MHz"),
        };
        let known = |text: &Option<String>| Cell::or_empty(text.as_ref().map(Cell::code));
        let [model, id, driver, firmware] = [&device.model, &device.id, &device.driver, &device.firmware].map(known);
        vec![Cell::code(name(device)), model, id, driver, firmware, clock]
    };
    let table = |title| {
        Block::table(title, &["Device", "Model", "Id", "Driver", "Firmware", "Clock"], summary.devices.iter().map(row))
    };
    if summary.devices.len() > MOST_UNFOLDED { Some(table("")?.folded("Devices")) } else { table("Devices") }
}
