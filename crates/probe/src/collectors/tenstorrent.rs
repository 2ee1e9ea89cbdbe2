//! Tenstorrent's cards, through the sysfs and procfs of their driver, tt-kmd. It does not say how busy a card is.
//!
//! `pcie_perf_counters` is left alone. On Wormhole each read of it is traffic on the chip's own network, and a host
//! that only polls a hung card keeps those counters rising.

use super::counters::Gravity;
use super::files::{Folder, names_in};
use super::holdings::Node;
use super::{Collector, Holdings, Roots, Sample, Source};
use hangdog_model::{Device, DeviceReading, Pid};
use std::collections::HashMap;
use std::time::{Duration, Instant};

/// The firmware beats about ten times a second.
pub(super) const LONGEST_BEAT: Duration = Duration::from_secs(2);

pub struct Tenstorrent {
    roots: Roots,
    /// The last heartbeat of each card, and when that value was first seen.
    heartbeats: HashMap<u32, (u32, Instant)>,
}

impl Tenstorrent {
    pub fn new(roots: &Roots) -> Tenstorrent {
        Tenstorrent { roots: roots.clone(), heartbeats: HashMap::new() }
    }

    fn has_stopped(&mut self, card: u32, beat: u32) -> bool {
        let (last, since) = self.heartbeats.entry(card).or_insert((beat, Instant::now()));
        if *last != beat {
            (*last, *since) = (beat, Instant::now());
        }
        since.elapsed() > LONGEST_BEAT
    }

    /// Whether others may use the card. They may, unless the driver lists who has it open and all of those are the
    /// job's.
    fn is_shared(&self, card: u32, job: &Holdings) -> bool {
        let listed = Folder::new(self.roots.proc.join(format!("driver/tenstorrent/{card}"))).text("pids");
        let is_ours = |word: &str| word.parse::<Pid>().is_ok_and(|pid| job.pids.contains(&pid));
        listed.is_none_or(|pids| !pids.split_whitespace().all(is_ours))
    }

    fn read_card(&mut self, card: u32, blind_spots: &mut Vec<String>) -> Sample {
        let folder = Folder::new(self.roots.sys.join(format!("class/tenstorrent/tenstorrent!{card}")));
        let name = format!("Tenstorrent {card}");
        let driver = Folder::new(self.roots.sys.join("module/tenstorrent")).label("version");
        let device = Device { name: name.clone(), driver, ..Device::default() };
        let mut sample =
            Sample { number: card, reading: DeviceReading { device, ..Default::default() }, errors: vec![] };
        let reading = &mut sample.reading;

        let (beat, clock_mhz) = (folder.number::<u32>("tt_heartbeat"), folder.number::<u32>("tt_aiclk"));
        // A read over PCIe that nothing answers has every bit set, and the other files would hold the same nonsense.
        if clock_mhz == Some(u32::MAX) {
            reading.faults.push("the card does not answer over PCIe".to_owned());
            return sample;
        }
        if beat.is_some_and(|beat| self.has_stopped(card, beat)) {
            reading.faults.push("its firmware's heartbeat has stopped".to_owned());
        }
        // The two chips of one board have the same serial number.
        reading.device.id = folder.label("tt_asic_id").or_else(|| folder.label("tt_serial"));
        reading.device.model = folder.label("tt_card_type");
        reading.device.firmware = folder.label("tt_fw_bundle_ver");
        reading.device.clock_mhz = clock_mhz;
        reading.power_watts = folder.sensor_in_millions("device/hwmon", "power1_input");
        let tripped = "it shut down from heat".to_owned();
        sample.errors.extend(folder.error_count("tt_therm_trip_count", tripped, Gravity::Fault));

        let is_silent = beat.is_none() && clock_mhz.is_none();
        let silent = || is_silent.then(|| format!("the driver gives no telemetry for {name}"));
        blind_spots.extend(folder.complaint(&name).or_else(silent));
        sample
    }
}

impl Collector for Tenstorrent {
    fn read(&mut self, job: &Holdings, blind_spots: &mut Vec<String>) -> Vec<Sample> {
        let mut samples = Vec::new();
        for (node, users) in job.nodes() {
            if let Node::Tenstorrent(card) = node {
                let mut sample = self.read_card(card, blind_spots);
                (sample.reading.users, sample.reading.is_shared) = (users, self.is_shared(card, job));
                samples.push(sample);
            }
        }
        samples
    }

    /// A reset between trials starts the heartbeat anew.
    fn begin_trial(&mut self) {
        self.heartbeats.clear();
    }

    fn source(&mut self) -> Option<Source> {
        let class = Folder::new(self.roots.sys.join("class/tenstorrent"));
        let names = names_in(&class.path);
        let devices = match names.iter().filter_map(|name| class.number::<u32>(&format!("{name}/tt_aiclk"))).count() {
            0 => Err("the driver gives no telemetry".to_owned()),
            count => Ok(count),
        };
        (!names.is_empty()).then(|| Source { name: "Tenstorrent's sysfs".to_owned(), devices })
    }
}
