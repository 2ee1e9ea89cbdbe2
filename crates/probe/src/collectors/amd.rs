//! AMD's GPUs, through the sysfs of amdgpu and of its compute driver, KFD.
//!
//! Two files are never read: `pcie_bw` blocks for a second, and `xgmi_error` is cleared by reading it.

use super::counters::{ErrorCount, Gravity, Traffic};
use super::files::{Folder, names_in};
use super::holdings::Node;
use super::{Collector, Holdings, Roots, Sample, Source};
use hangdog_model::{Device, DeviceReading, Pid};
use hangdog_sys::proc;
use std::collections::BTreeMap;
use std::path::PathBuf;

const KFD: &str = "class/kfd/kfd";
const ERROR_FILES: [(&str, &str); 3] =
    [("ras/umc_err_count", "memory"), ("ras/gfx_err_count", "compute unit"), ("ras/xgmi_wafl_err_count", "XGMI")];

pub struct Amd {
    sys: PathBuf,
}

/// A GPU in KFD's topology.
struct Gpu {
    id: u64,
    render_minor: u32,
}

impl Amd {
    pub fn new(roots: &Roots) -> Amd {
        Amd { sys: roots.sys.clone() }
    }

    /// In the order in which ROCm numbers them.
    fn gpus(&self) -> Vec<Gpu> {
        let nodes = Folder::new(self.sys.join(KFD).join("topology/nodes"));
        let mut numbers: Vec<u32> = names_in(&nodes.path).iter().filter_map(|name| name.parse().ok()).collect();
        numbers.sort_unstable();
        let gpu = |number| {
            // Processors are nodes too, with the id 0.
            let id = nodes.number(&format!("{number}/gpu_id")).filter(|&id| id != 0)?;
            let minor = proc::number(&nodes.text(&format!("{number}/properties"))?, "drm_render_minor")?;
            Some(Gpu { id, render_minor: minor.try_into().ok()? })
        };
        numbers.into_iter().filter_map(gpu).collect()
    }

    /// For each process that KFD knows, by the host's pid, the GPUs on which it has a queue.
    fn queues(&self) -> BTreeMap<Pid, Vec<u64>> {
        let processes = Folder::new(self.sys.join(KFD).join("proc"));
        let mut all = BTreeMap::new();
        for pid in names_in(&processes.path).iter().filter_map(|name| name.parse::<Pid>().ok()) {
            let queues = names_in(processes.path.join(format!("{pid}/queues")));
            let gpus =
                queues.iter().filter_map(|queue| processes.number::<u64>(&format!("{pid}/queues/{queue}/gpuid")));
            all.insert(pid, gpus.collect());
        }
        all
    }

    fn folder(&self, render_minor: u32) -> Folder {
        Folder::new(self.sys.join(format!("class/drm/renderD{render_minor}/device")))
    }

    fn read_gpu(&self, name: String, render_minor: u32, blind_spots: &mut Vec<String>) -> Sample {
        let folder = self.folder(render_minor);
        let metrics = Metrics::read(&folder).unwrap_or_default();
        // The driver that comes with the kernel has no version of its own.
        let driver = Folder::new(self.sys.join("module/amdgpu")).label("version").unwrap_or_else(proc::kernel_release);
        let sensor = |name| folder.sensor_in_millions("hwmon", name);
        let reading = DeviceReading {
            device: Device {
                name,
                id: folder.label("unique_id"),
                model: folder.label("product_name"),
                driver: Some(driver),
                firmware: folder.label("vbios_version"),
                clock_mhz: sensor("freq1_input"),
                ..Device::default()
            },
            busy_percent: folder.percent("gpu_busy_percent"),
            memory_percent: folder.percent("mem_busy_percent").or(metrics.memory_percent),
            power_watts: sensor("power1_average").or_else(|| sensor("power1_input")),
            throttling: metrics.throttling,
            ..DeviceReading::default()
        };
        let replays = "a PCIe packet was sent again".to_owned();
        let mut errors = Vec::from_iter(folder.error_count("pcie_replay_count", replays, Gravity::Warning));
        for (file, part) in ERROR_FILES {
            if let Some((ue, ce)) = folder.parse(file, |text| proc::number(text, "ue").zip(proc::number(text, "ce"))) {
                errors.push(ErrorCount {
                    what: format!("an uncorrected {part} error"),
                    gravity: Gravity::Fault,
                    total: ue,
                });
                errors.push(ErrorCount {
                    what: format!("a corrected {part} error"),
                    gravity: Gravity::Warning,
                    total: ce,
                });
            }
        }
        let name = &reading.device.name;
        let is_unseen = reading.busy_percent.is_none() || reading.memory_percent.is_none();
        let unseen = || is_unseen.then(|| format!("amdgpu does not say how busy {name} and its memory are"));
        blind_spots.extend(folder.complaint(name).or_else(unseen));
        Sample { number: render_minor, reading, errors }
    }
}

impl Collector for Amd {
    fn read(&mut self, job: &Holdings, blind_spots: &mut Vec<String>) -> Vec<Sample> {
        let computing = job.holders_of(|node| node == Node::Kfd);
        if computing.is_empty() {
            return Vec::new();
        }
        let (gpus, queues) = (self.gpus(), self.queues());
        if gpus.is_empty() {
            blind_spots.push("the job has /dev/kfd open, but sysfs shows no AMD GPU".to_owned());
        }
        // ROCm opens every GPU that it can see, so its queues say more. In a container they are under other pids.
        let has_our_pids = computing.iter().any(|pid| queues.contains_key(pid));
        let mut samples = Vec::new();
        for (index, gpu) in gpus.iter().enumerate() {
            let queued: Vec<Pid> = queues.iter().filter(|(_, on)| on.contains(&gpu.id)).map(|(&pid, _)| pid).collect();
            let users: Vec<Pid> = if has_our_pids {
                queued.iter().copied().filter(|pid| job.pids.contains(pid)).collect()
            } else if queued.is_empty() && !queues.is_empty() {
                Vec::new()
            } else {
                job.holders_of(|node| node == Node::Render(gpu.render_minor)).into_iter().collect()
            };
            if !users.is_empty() {
                let mut sample = self.read_gpu(format!("AMD GPU {index}"), gpu.render_minor, blind_spots);
                sample.reading.is_shared = !has_our_pids || queued.len() > users.len();
                sample.reading.users = users;
                samples.push(sample);
            }
        }
        samples
    }

    fn traffic(&self, render_minor: u32) -> Traffic {
        Traffic { link: Metrics::read(&self.folder(render_minor)).and_then(|metrics| metrics.xgmi_bytes), host: None }
    }

    fn source(&mut self) -> Option<Source> {
        let is_readable = |gpu: &&Gpu| self.folder(gpu.render_minor).percent("gpu_busy_percent").is_some();
        let devices = match self.gpus().iter().filter(is_readable).count() {
            0 => Err("no GPU says how busy it is".to_owned()),
            count => Ok(count),
        };
        self.sys.join(KFD).exists().then(|| Source { name: "AMD's sysfs".to_owned(), devices })
    }
}

/// What is taken from `gpu_metrics`, a C structure whose layout changes with each revision.
#[derive(Debug, Default, PartialEq)]
pub(super) struct Metrics {
    pub memory_percent: Option<u32>,
    pub xgmi_bytes: Option<u64>,
    pub throttling: Vec<String>,
}

impl Metrics {
    fn read(folder: &Folder) -> Option<Metrics> {
        let metrics = Metrics::parse(&folder.bytes("gpu_metrics")?);
        if metrics.is_none() {
            folder.note_malformed("gpu_metrics");
        }
        metrics
    }

    /// The offsets follow from Linux's `kgd_pp_interface.h`. A revision that is not known here gives no figures.
    pub(super) fn parse(table: &[u8]) -> Option<Metrics> {
        let [size_low, size_high, format, content] = *table.first_chunk()?;
        let table = table.get(..usize::from(u16::from_le_bytes([size_low, size_high])))?;
        let (memory_at, xgmi_at, throttling_at) = match (format, content) {
            (1, 3) => (18, None, Some(112)),
            (1, 4) => (14, Some(104), None),
            (1, 5) => (14, Some(144), None),
            (1, 6) => (14, Some(128), None),
            (1, 7 | 8) => (14, Some(136), None),
            _ => return Some(Metrics::default()),
        };
        // A field that the GPU does not fill in has every bit set.
        let words = |at: usize, count: usize| -> Option<Vec<u64>> {
            let words = table.get(at..at + 8 * count)?.as_chunks().0.iter().map(|&word| u64::from_le_bytes(word));
            Some(words.filter(|&word| word != u64::MAX).collect())
        };
        let memory = u16::from_le_bytes(*table.get(memory_at..)?.first_chunk()?);
        let mut metrics = Metrics { memory_percent: (memory <= 100).then_some(memory.into()), ..Metrics::default() };
        if let Some(at) = xgmi_at {
            // KiB read over each of eight links, and then KiB written.
            let kib = words(at, 16)?.into_iter().reduce(u64::saturating_add);
            metrics.xgmi_bytes = kib.and_then(|kib| kib.checked_mul(1024));
        }
        if let Some(at) = throttling_at {
            let status = words(at, 1)?.pop().unwrap_or(0);
            for (shift, reason) in [(0, "power cap"), (16, "current limit"), (32, "heat")] {
                if (status >> shift) & 0xffff != 0 {
                    metrics.throttling.push(reason.to_owned());
                }
            }
        }
        Some(metrics)
    }
}
