//! Evidence from the devices that a job uses: one collector for each source.
//!
//! Collectors report figures and never judge. Unlike the rest of this crate they cannot keep a deadline, since a sick
//! driver blocks its callers. So they belong in a process that can be abandoned.

mod amd;
mod counters;
mod files;
mod holdings;
mod infiniband;
mod nvml;
pub mod ras;
mod tenstorrent;
#[cfg(test)]
mod tests;
mod watcher_log;

pub use holdings::Holdings;

use counters::{ErrorCount, Ledger, Traffic};
use hangdog_model::{DeviceReading, Launches, Pid};
use serde::{Deserialize, Serialize};
use std::collections::HashMap;
use std::path::PathBuf;
use std::time::{Duration, Instant};

/// Between the two readings that a rate takes, where there is no recent one to compare with.
const RATE_WINDOW: Duration = Duration::from_millis(150);

/// Where the sources are found. Tests point these at trees of their own.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Roots {
    pub sys: PathBuf,
    pub proc: PathBuf,
    /// As `dlopen` takes it.
    pub nvml: PathBuf,
}

impl Default for Roots {
    fn default() -> Roots {
        Roots { sys: "/sys".into(), proc: "/proc".into(), nvml: "libnvidia-ml.so.1".into() }
    }
}

/// What the devices of one host showed.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Survey {
    pub readings: Vec<DeviceReading>,
    pub launches: HashMap<Pid, Vec<Launches>>,
    pub blind_spots: Vec<String>,
}

/// A source that this host has, whatever job runs on it.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Source {
    pub name: String,
    /// How many devices it shows, or why it cannot be read.
    pub devices: Result<usize, String>,
}

/// One source of evidence.
trait Collector {
    /// Reads each device of this source that the job uses, and adds what could not be read to `blind_spots`.
    fn read(&mut self, job: &Holdings, blind_spots: &mut Vec<String>) -> Vec<Sample>;

    /// Reads the running totals of the device that `read` gave this number.
    fn traffic(&self, _number: u32) -> Traffic {
        Traffic::default()
    }

    /// Forgets what earlier trials have caused.
    fn begin_trial(&mut self) {}

    /// What `doctor` shows of this source, or `None` where the host has no such devices.
    fn source(&mut self) -> Option<Source>;
}

/// A reading that still lacks what takes a comparison with an earlier one.
#[derive(Default)]
struct Sample {
    /// Tells the device from the others of its collector.
    number: u32,
    reading: DeviceReading,
    errors: Vec<ErrorCount>,
}

/// All the collectors, with what they remember from one survey to the next.
pub struct Collectors {
    roots: Roots,
    host: String,
    all: Vec<Box<dyn Collector>>,
    /// By the place of the collector in `all`, and the number that it gives the device.
    ledgers: HashMap<(usize, u32), Ledger>,
}

impl Collectors {
    /// Loads and reads nothing yet.
    pub fn new(roots: &Roots) -> Collectors {
        let all: Vec<Box<dyn Collector>> = vec![
            Box::new(nvml::Nvml::new(roots)),
            Box::new(amd::Amd::new(roots)),
            Box::new(tenstorrent::Tenstorrent::new(roots)),
            Box::new(infiniband::InfiniBand::new(roots)),
        ];
        Collectors { roots: roots.clone(), host: hangdog_sys::proc::hostname(), all, ledgers: HashMap::new() }
    }

    /// Faults and errors are counted afresh from here.
    pub fn begin_trial(&mut self) {
        self.ledgers.clear();
        for collector in &mut self.all {
            collector.begin_trial();
        }
    }

    /// Says which devices the job uses, and starts to count their errors. It gives no rates and reads no logs.
    pub fn notice(&mut self, job: &Holdings) -> Survey {
        let mut blind_spots = Vec::new();
        let readings = self.sample(job, &mut blind_spots).into_iter().map(|(_, reading)| reading).collect();
        Survey { readings, blind_spots, ..Survey::default() }
    }

    /// Gives every figure. It takes `RATE_WINDOW` if some counter of traffic has not been read lately.
    pub fn survey(&mut self, job: &Holdings) -> Survey {
        let mut survey = Survey::default();
        let mut sampled = self.sample(job, &mut survey.blind_spots);
        if !self.add_rates(&mut sampled) {
            std::thread::sleep(RATE_WINDOW);
            self.add_rates(&mut sampled);
        }
        survey.readings = sampled.into_iter().map(|(_, reading)| reading).collect();
        for mut reading in watcher_log::read(&self.roots, job, &mut survey.blind_spots) {
            reading.device.host = self.host.clone();
            survey.readings.push(reading);
        }
        survey
    }

    /// The sources that this host has.
    pub fn sources(&mut self) -> Vec<Source> {
        self.all.iter_mut().filter_map(|collector| collector.source()).collect()
    }

    fn sample(&mut self, job: &Holdings, blind_spots: &mut Vec<String>) -> Vec<((usize, u32), DeviceReading)> {
        let mut sampled = Vec::new();
        for (place, collector) in self.all.iter_mut().enumerate() {
            for Sample { number, mut reading, errors } in collector.read(job, blind_spots) {
                reading.device.host = self.host.clone();
                self.ledgers.entry((place, number)).or_default().add_errors(errors, &mut reading);
                sampled.push(((place, number), reading));
            }
        }
        sampled
    }

    /// Says whether every device with a counter had a recent reading to compare with.
    fn add_rates(&mut self, sampled: &mut [((usize, u32), DeviceReading)]) -> bool {
        let mut is_complete = true;
        for ((place, number), reading) in sampled {
            let traffic = self.all[*place].traffic(*number);
            is_complete &=
                self.ledgers.entry((*place, *number)).or_default().add_rates(Instant::now(), traffic, reading);
        }
        is_complete
    }
}
