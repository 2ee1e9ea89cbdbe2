//! The log of tt-metal's watcher, which dumps the state of every core at intervals where the user has turned it on.
//!
//! Only a log that a process of the job has open is read. That finds it wherever it was put, and passes over one that
//! an earlier run has left behind.

use super::files::label;
use super::holdings::{Node, WATCHER_LOG};
use super::{Holdings, Roots};
use hangdog_model::{Cores, Device, DeviceReading, Pid, StuckCore, words};
use regex::Regex;
use std::collections::{BTreeMap, HashMap};
use std::fs::{self, File};
use std::os::unix::fs::{FileExt, MetadataExt};
use std::sync::LazyLock;

/// How much of its end is read, until that holds two whole dumps. One of 32 chips takes about half a megabyte.
const TAILS: [u64; 3] = [128 << 10, 1 << 20, 8 << 20];
/// Beyond two intervals, before a log that does not grow is out of date.
const SLACK_SECONDS: f64 = 10.0;
const MOST_CHIPS: usize = 256;
const MOST_STUCK_CORES: usize = 256;
/// How the files of kernels begin that run for as long as the device is open: dispatch, and the fabric's routers.
const RESIDENT_KERNELS: [&str; 4] = ["cq_", "fabric_erisc_router", "fabric_erisc_datamover", "tt_fabric_mux"];
/// The most telling first: a processor that waits on a circular buffer mostly waits for one of the others.
const WAYPOINTS: [(&str, &str); 7] = [
    ("NSW", "waits for a semaphore"),
    ("NSMW", "waits for a semaphore"),
    ("NRBW", "waits for its reads over the NOC"),
    ("NWBW", "waits for its writes over the NOC"),
    ("NABW", "waits for its atomics over the NOC"),
    ("CRBW", "waits for room in a circular buffer"),
    ("CWFW", "waits for data in a circular buffer"),
];
/// Those of a processor that has no kernel to run, or has finished its own.
const IDLE_WAYPOINTS: [&str; 5] = ["W", "GW", "NTW", "D", "X"];

/// One core in one dump.
#[derive(Debug, Default, PartialEq)]
struct Core {
    is_running: bool,
    operation: Option<u64>,
    /// One for each of its processors, as are the kernels.
    waypoints: Vec<String>,
    kernels: Vec<u32>,
}

#[derive(Debug, Default)]
struct Dump {
    seconds: f64,
    /// By chip and name.
    cores: BTreeMap<(u32, String), Core>,
    kernel_files: HashMap<u32, String>,
}

pub fn read(roots: &Roots, job: &Holdings, blind_spots: &mut Vec<String>) -> Vec<DeviceReading> {
    // By device and inode, since a forked process has the same log open.
    let mut logs: BTreeMap<(u64, u64), (File, Vec<Pid>)> = BTreeMap::new();
    for (node, holders) in job.nodes() {
        let Node::WatcherLog(descriptor) = node else { continue };
        for pid in holders {
            let link = roots.proc.join(format!("{pid}/fd/{descriptor}"));
            // The descriptor may have been closed since, and its number given to a pipe.
            if !fs::read_link(&link).is_ok_and(|target| target.to_string_lossy().ends_with(WATCHER_LOG)) {
                continue;
            }
            let about = fs::metadata(&link).ok().filter(fs::Metadata::is_file);
            match about.and_then(|about| Some((about, File::open(&link).ok()?))) {
                Some((about, file)) => logs.entry((about.dev(), about.ino())).or_insert((file, vec![])).1.push(pid),
                None => blind_spots.push(format!("the watcher log of process {pid} could not be opened")),
            }
        }
    }
    let mut readings = Vec::new();
    for (file, users) in logs.into_values() {
        match chips_in(&file) {
            Ok(chips) => readings.extend(chips.into_iter().take(MOST_CHIPS).map(|(chip, cores)| DeviceReading {
                device: Device { name: format!("chip {chip}"), ..Device::default() },
                users: users.clone(),
                cores: Some(cores),
                ..DeviceReading::default()
            })),
            Err(why) => blind_spots.push(format!("the watcher log of process {} {why}", users[0])),
        }
    }
    readings
}

fn chips_in(log: &File) -> Result<BTreeMap<u32, Cores>, String> {
    let unreadable = |error| format!("could not be read: {error}");
    let about = log.metadata().map_err(unreadable)?;
    for tail in TAILS {
        let mut bytes = vec![0; tail.min(about.len()) as usize];
        log.read_exact_at(&mut bytes, about.len().saturating_sub(tail)).map_err(unreadable)?;
        if let [.., before, after] = &whole_dumps(&String::from_utf8_lossy(&bytes))[..] {
            let age = about.modified().ok().and_then(|time| time.elapsed().ok()).unwrap_or_default().as_secs_f64();
            if age > 2.0 * (after.seconds - before.seconds) + SLACK_SECONDS {
                return Err(format!("is out of date: it has not grown for {}", words::duration(age)));
            }
            let chips = compare(before, after);
            return if chips.is_empty() { Err("shows no cores in a form that is known".to_owned()) } else { Ok(chips) };
        } else if tail >= about.len() {
            break;
        }
    }
    Err("does not end in two whole dumps".to_owned())
}

/// The whole dumps at the end of `text` that follow one another in one run. At most the last two.
fn whole_dumps(text: &str) -> Vec<Dump> {
    static HEADING: LazyLock<Regex> =
        LazyLock::new(|| Regex::new(r"^Dump #([0-9]+) (completed )?at ([0-9.]+)s$").unwrap());
    let mut whole: Vec<(u64, f64, Vec<&str>)> = Vec::new();
    let mut open = None;
    for line in text.trim_start_matches('\u{feff}').lines().map(str::trim) {
        let heading = line.starts_with("Dump #").then(|| HEADING.captures(line)).flatten();
        let heading =
            heading.and_then(|it| Some((it[1].parse::<u64>().ok()?, it[3].parse().ok()?, it.get(2).is_some())));
        match heading {
            Some((number, seconds, false)) => {
                if whole.last().is_some_and(|last| last.0.checked_add(1) != Some(number) || seconds < last.1) {
                    whole.clear();
                }
                open = Some((number, seconds, Vec::new()));
            }
            Some((number, _, true)) => whole.extend(open.take().filter(|dump| dump.0 == number)),
            // Each run begins with one, also where it appends to the log of another.
            None if line.starts_with("Legend:") => (whole, open) = (Vec::new(), None),
            None => {
                if let Some((_, _, lines)) = &mut open {
                    lines.push(line);
                }
            }
        }
    }
    let last_two = whole.split_off(whole.len().saturating_sub(2));
    last_two.into_iter().map(|(_, seconds, lines)| Dump { seconds, ..parse_dump(&lines) }).collect()
}

fn parse_dump(lines: &[&str]) -> Dump {
    static CORE: LazyLock<Regex> = LazyLock::new(|| {
        Regex::new(r"^Device +([0-9]+) +([a-z_]+) +core\(x= *([0-9]+),y= *([0-9]+)\)[^:]*:(.*?)rmsg:(\S*)(.*)").unwrap()
    });
    let (mut dump, mut last_core) = (Dump::default(), None);
    for line in lines {
        if line.starts_with("Device") {
            last_core = None;
        }
        if let Some((_, [chip, kind, x, y, waypoints, message, rest])) = CORE.captures(line).map(|it| it.extract())
            && let Ok(chip) = chip.parse()
        {
            let name = if kind == "worker" { format!("({x},{y})") } else { format!("{kind} ({x},{y})") };
            let operation = rest.split_once("h_id:").and_then(|(_, rest)| rest.split_whitespace().next()?.parse().ok());
            let core = Core {
                // Such as `D0G|BNT`: who dispatches, the NOC, and one of init, go and done.
                is_running: message.split('|').next().is_some_and(|state| state.ends_with('G')),
                operation,
                waypoints: waypoints.split(',').filter_map(|it| label(it.split_whitespace().next()?)).collect(),
                kernels: Vec::new(),
            };
            last_core = label(&name).map(|name| (chip, name));
            dump.cores.extend(last_core.clone().map(|key| (key, core)));
        }
        // Older releases have the kernels on the core's own line.
        if let Some((_, ids)) = line.split_once("k_ids:")
            && let Some(core) = last_core.as_ref().and_then(|key| dump.cores.get_mut(key))
        {
            core.kernels = ids.split('|').map_while(|id| id.split_whitespace().next()?.parse().ok()).collect();
        } else if let Some((id, path)) = line.strip_prefix("k_id[").and_then(|rest| rest.split_once("]:"))
            && let Ok(id) = id.trim().parse()
        {
            dump.kernel_files.extend(path.rsplit('/').next().and_then(label).map(|file| (id, file)));
        }
    }
    dump
}

fn compare(before: &Dump, after: &Dump) -> BTreeMap<u32, Cores> {
    let mut chips: BTreeMap<u32, Cores> = BTreeMap::new();
    for (key @ (chip, name), now) in &after.cores {
        let Some(then) = before.cores.get(key) else { continue };
        let cores = chips.entry(*chip).or_default();
        let mut files = now.kernels.iter().filter_map(|id| after.kernel_files.get(id));
        if files.any(|file| RESIDENT_KERNELS.iter().any(|start| file.starts_with(start))) {
            continue;
        }
        if (now.operation, &now.kernels, now.is_running) != (then.operation, &then.kernels, then.is_running) {
            cores.have_moved = true;
        } else if now.is_running && now.waypoints == then.waypoints && cores.stuck.len() < MOST_STUCK_CORES {
            cores.stuck.push(describe(name, now, after));
        }
    }
    chips
}

/// By the processor whose waypoint says most.
fn describe(name: &str, core: &Core, dump: &Dump) -> StuckCore {
    let known = WAYPOINTS.iter().find_map(|(code, meaning)| {
        Some((core.waypoints.iter().position(|waypoint| waypoint == code)?, format!("{code} ({meaning})")))
    });
    let (processor, waypoint) = known.unwrap_or_else(|| {
        let busy = core.waypoints.iter().position(|waypoint| !IDLE_WAYPOINTS.contains(&waypoint.as_str())).unwrap_or(0);
        (busy, core.waypoints.get(busy).cloned().unwrap_or_default())
    });
    // Older releases give one kernel for all three compute processors.
    let kernel = core.kernels.get(processor).or(core.kernels.last()).and_then(|id| dump.kernel_files.get(id));
    StuckCore { core: name.to_owned(), waypoint, kernel: kernel.cloned().unwrap_or_default() }
}
