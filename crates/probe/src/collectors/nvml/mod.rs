//! NVIDIA's GPUs, through NVML.

mod codes;
mod library;

use super::counters::{ErrorCount, Gravity, Traffic, told};
use super::holdings::Node;
use super::{Collector, Holdings, Roots, Sample, Source};
use hangdog_model::{Device, DeviceReading, Pid};
use library::{ALL_LINKS, Error, EventSet, Handle, Library, Utilization};
use std::collections::BTreeMap;
use std::time::{Duration, SystemTime};

const MOST_GPUS: u32 = 256;
/// At one time, and of different numbers for one GPU. A broken GPU can raise them without end.
const MOST_EVENTS: usize = 1024;
const MOST_XIDS: usize = 16;
/// The stretch that use by process is taken over. NVML's figure for a whole GPU covers up to a second.
const SAMPLED: Duration = Duration::from_secs(2);
/// The kernel gives the host's own pid namespace this fixed number.
const HOST_NAMESPACE: &str = "pid:[4026531836]";

const PCIE_REPLAYS: (u32, u32) = (94, 0);
/// KiB sent and received over NVLink, then bytes sent and received over PCIe.
const TRAFFIC: [(u32, u32); 4] = [(138, ALL_LINKS), (139, ALL_LINKS), (197, 0), (198, 0)];

pub struct Nvml {
    roots: Roots,
    /// It is kept once it has started, since that is dear. A failure is tried again in the next trial.
    session: Option<Result<Session, String>>,
}

struct Session {
    library: Library,
    gpus: Vec<Gpu>,
    events: Result<EventSet, Error>,
    /// NVML numbers processes as we do. In a container it may give the host's numbers.
    has_our_pids: bool,
}

struct Gpu {
    handle: Handle,
    /// The N of `/dev/nvidiaN`, which need not be its index.
    minor: u32,
    device: Device,
    /// Whether its Xids are sent to us. Nothing until the job has it open.
    registration: Option<Result<(), Error>>,
    /// How often each has come in this trial.
    xids: BTreeMap<u64, u64>,
    /// As last listed in this trial. A GPU that is lost lists nobody.
    users: Vec<Pid>,
    has_strangers: bool,
}

impl Nvml {
    pub fn new(roots: &Roots) -> Nvml {
        Nvml { roots: roots.clone(), session: None }
    }

    fn session(&mut self) -> &mut Result<Session, String> {
        self.session.get_or_insert_with(|| Session::start(&self.roots))
    }
}

impl Collector for Nvml {
    fn read(&mut self, job: &Holdings, blind_spots: &mut Vec<String>) -> Vec<Sample> {
        let mut held = BTreeMap::new();
        for (node, holders) in job.nodes() {
            if let Node::Nvidia(minor) = node {
                held.insert(minor, holders);
            }
        }
        if held.is_empty() {
            return Vec::new();
        }
        match self.session() {
            Ok(session) => session.read(&held, &job.pids, blind_spots),
            Err(why) => {
                blind_spots.push(format!("the job's GPUs are unseen, for want of NVML: {why}"));
                Vec::new()
            }
        }
    }

    fn traffic(&self, number: u32) -> Traffic {
        let Some(Ok(session)) = &self.session else { return Traffic::default() };
        // Links are not counted by process.
        let Some(gpu) = session.gpus.get(number as usize).filter(|gpu| !gpu.has_strangers) else {
            return Traffic::default();
        };
        let [link_out, link_in, host_out, host_in] = session.library.fields(gpu.handle, TRAFFIC);
        let sum = |one: Option<u64>, other: Option<u64>| one?.checked_add(other?);
        Traffic { link: sum(link_out, link_in).and_then(|kib| kib.checked_mul(1024)), host: sum(host_out, host_in) }
    }

    fn begin_trial(&mut self) {
        self.session.take_if(|session| session.is_err());
        if let Some(Ok(session)) = &mut self.session {
            session.take_events();
            for gpu in &mut session.gpus {
                gpu.xids.clear();
                gpu.users.clear();
            }
        }
    }

    fn source(&mut self) -> Option<Source> {
        let has_driver = self.roots.proc.join("driver/nvidia").exists();
        let devices = self.session().as_ref().map(|session| session.gpus.len()).map_err(String::clone);
        (has_driver || devices.is_ok()).then(|| Source { name: "NVIDIA's NVML".to_owned(), devices })
    }
}

impl Session {
    fn start(roots: &Roots) -> Result<Session, String> {
        let library = Library::load(&roots.nvml)?;
        let count = library.count().map_err(|error| format!("it could not count them: {error}"))?;
        let driver = library.driver_version();
        let mut gpus = Vec::new();
        for index in 0..count.min(MOST_GPUS) {
            // A control group may deny us the GPUs of other jobs.
            let Ok(handle) = library.handle(index) else { continue };
            let device = Device {
                name: format!("GPU {index}"),
                id: library.uuid(handle),
                model: library.model(handle),
                driver: driver.clone(),
                firmware: library.vbios(handle),
                ..Device::default()
            };
            let minor = library.minor_number(handle).unwrap_or(index);
            let (xids, users) = Default::default();
            gpus.push(Gpu { handle, minor, device, registration: None, xids, users, has_strangers: false });
        }
        let namespace = std::fs::read_link(roots.proc.join("self/ns/pid"));
        let has_our_pids = namespace.is_ok_and(|name| name.as_os_str() == HOST_NAMESPACE);
        Ok(Session { events: library.create_event_set(), library, gpus, has_our_pids })
    }

    fn take_events(&mut self) {
        let Ok(set) = self.events else { return };
        for _ in 0..MOST_EVENTS {
            let Some((handle, xid)) = self.library.next_xid(set) else { return };
            if let Some(gpu) = self.gpus.iter_mut().find(|gpu| gpu.handle == handle)
                && (gpu.xids.len() < MOST_XIDS || gpu.xids.contains_key(&xid))
            {
                *gpu.xids.entry(xid).or_default() += 1;
            }
        }
    }

    /// `held` has the holders of each minor number. CUDA opens every GPU that it can see, so NVML's lists of
    /// processes decide which are used, wherever those can be understood.
    fn read(&mut self, held: &BTreeMap<u32, Vec<Pid>>, job: &[Pid], blind_spots: &mut Vec<String>) -> Vec<Sample> {
        self.take_events();
        let is_ours = |pid: &u32| job.contains(&(*pid as Pid));
        let mut lists = Vec::new();
        for (minor, holders) in held {
            match self.gpus.iter().position(|gpu| gpu.minor == *minor) {
                Some(place) => lists.push((place, holders, self.library.processes(self.gpus[place].handle))),
                None => blind_spots.push(format!("the job has /dev/nvidia{minor} open, which NVML does not show")),
            }
        }
        self.has_our_pids |= lists.iter().any(|(_, _, listed)| listed.iter().flatten().any(is_ours));

        let mut samples = Vec::new();
        for (place, holders, listed) in lists {
            let gpu = &mut self.gpus[place];
            gpu.registration.get_or_insert_with(|| self.library.register_for_xids(gpu.handle, self.events?));
            let (mut users, mut is_attributed) = (holders.clone(), false);
            match listed {
                Ok(listed) if self.has_our_pids || listed.is_empty() => {
                    gpu.users = job.iter().copied().filter(|&pid| listed.contains(&(pid as u32))).collect();
                    gpu.has_strangers = !listed.iter().all(is_ours);
                    (users, is_attributed) = (gpu.users.clone(), true);
                }
                Err(_) if !gpu.users.is_empty() => users = gpu.users.clone(),
                _ => gpu.has_strangers = false,
            }
            if !users.is_empty() {
                let (reading, errors) = gpu.read(&self.library, users, is_attributed, blind_spots);
                samples.push(Sample { number: place as u32, reading, errors });
            }
        }
        let is_deaf = |sample: &Sample| self.gpus[sample.number as usize].registration?.err();
        if let Some(error) = samples.iter().find_map(is_deaf) {
            blind_spots.push(format!("GPU errors (Xids) could not be watched for, as NVML refused: {error}"));
        }
        samples
    }
}

impl Gpu {
    /// `is_attributed` says that NVML has just told us which processes are on it.
    fn read(
        &self,
        library: &Library,
        users: Vec<Pid>,
        is_attributed: bool,
        blind_spots: &mut Vec<String>,
    ) -> (DeviceReading, Vec<ErrorCount>) {
        let mut reading = DeviceReading {
            device: Device { clock_mhz: library.clock_mhz(self.handle).ok(), ..self.device.clone() },
            users,
            is_shared: self.has_strangers || !is_attributed,
            power_watts: library.milliwatts(self.handle).ok().map(|milliwatts| milliwatts / 1000),
            throttling: library.clock_reasons(self.handle).map(codes::throttling).unwrap_or_default(),
            ..DeviceReading::default()
        };
        for (&xid, &times) in &self.xids {
            let (what, gravity) = codes::xid(xid, self.has_strangers);
            let list = if gravity == Gravity::Fault { &mut reading.faults } else { &mut reading.warnings };
            list.push(told(&what, times));
        }
        let name = &self.device.name;
        match library.utilization(self.handle) {
            Ok(whole) if whole.gpu > 100 || whole.memory > 100 => {
                blind_spots.push(format!("the use of {name} is unseen: NVML gave more than 100%"));
            }
            Ok(mut used) => {
                if is_attributed
                    && self.has_strangers
                    && let Some(own) = self.use_by(library, &reading.users, used)
                {
                    (used, reading.is_shared, reading.power_watts) = (own, false, None);
                }
                (reading.busy_percent, reading.memory_percent) = (Some(used.gpu), Some(used.memory));
            }
            Err(error @ (Error::GPU_IS_LOST | Error::RESET_REQUIRED)) => reading.faults.push(error.to_string()),
            Err(error) => blind_spots.push(format!("the use of {name} is unseen: {error}")),
        }
        let [replays] = library.fields(self.handle, [PCIE_REPLAYS]);
        let what = "a PCIe packet was sent again".to_owned();
        (reading, replays.map(|total| ErrorCount { what, gravity: Gravity::Warning, total }).into_iter().collect())
    }

    /// The part of `whole` that is due to `users`. Nothing if the driver cannot tell.
    fn use_by(&self, library: &Library, users: &[Pid], whole: Utilization) -> Option<Utilization> {
        let since = SystemTime::UNIX_EPOCH.elapsed().ok()?.saturating_sub(SAMPLED).as_micros() as u64;
        let samples = match library.process_samples(self.handle, since) {
            Ok(samples) => samples,
            Err(Error::NOT_FOUND) => Vec::new(),
            Err(_) => return None,
        };
        // Work that is put down to nobody may be the job's.
        if whole.gpu > 0 && samples.iter().all(|sample| sample.used.gpu == 0) {
            return None;
        }
        let mut sum = Utilization::default();
        for &user in users {
            let own = || samples.iter().filter(|sample| sample.pid == user as u32).map(|sample| sample.used);
            sum.gpu = sum.gpu.saturating_add(own().map(|used| used.gpu).max().unwrap_or(0)).min(100);
            sum.memory = sum.memory.saturating_add(own().map(|used| used.memory).max().unwrap_or(0)).min(100);
        }
        Some(sum)
    }
}
