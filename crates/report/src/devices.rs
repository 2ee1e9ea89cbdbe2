//! Rates for each device, and the devices that a finding keeps to.

use crate::shares::failure_rate;
use crate::shares::{Share, chance_for_each, excess};
use crate::wording;
use crate::wording::plain;
use hangdog_model::{Counts, Device, DeviceCounts, FindingGroup, Summary, SuspectDevices, Trial, words};
use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};
use std::hash::{DefaultHasher, Hash, Hasher};

const MOST_DEVICES: usize = 4096;
const MOST_KINDS: usize = 1024;
const SHOWN_DEVICES: usize = 8;

/// What makes a row: the same card under another driver or firmware gets its own.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
struct Key {
    host: String,
    identity: String,
    driver: Option<String>,
    firmware: Option<String>,
}

impl Key {
    fn of(device: &Device) -> Key {
        let Device { host, name, id, driver, firmware, .. } = device.clone();
        Key { host, identity: id.unwrap_or(name), driver, firmware }
    }
}

struct Row {
    counts: DeviceCounts,
    /// A digest of which trials used it. Devices with the same cannot be told apart.
    trials: DefaultHasher,
}

/// Trials on the same hosts with as many devices. Only such are compared: a bad host is no fault of its cards, and a
/// trial that ended before it had opened them all says nothing for the rest.
#[derive(Default)]
struct Kind {
    all: Share,
    by_device: BTreeMap<Key, Share>,
}

#[derive(Default)]
pub(crate) struct DeviceTally {
    rows: BTreeMap<Key, Row>,
    kinds: BTreeMap<(Vec<String>, usize), Kind>,
    trials: u64,
}

impl DeviceTally {
    pub fn add(&mut self, trial: &Trial) {
        self.trials += 1;
        let mut used = BTreeSet::new();
        for device in &trial.devices {
            let key = Key::of(device);
            let has_room = self.rows.len() < MOST_DEVICES || self.rows.contains_key(&key);
            if !has_room || !used.insert(key.clone()) {
                continue;
            }
            let row = self.rows.entry(key).or_insert_with(|| Row {
                counts: DeviceCounts { device: device.clone(), ..DeviceCounts::default() },
                trials: DefaultHasher::new(),
            });
            self.trials.hash(&mut row.trials);
            let DeviceCounts { device: known, lowest_clock_mhz, counts, .. } = &mut row.counts;
            counts.add(trial.verdict);
            known.clock_mhz = known.clock_mhz.max(device.clock_mhz);
            *lowest_clock_mhz = lowest_clock_mhz.iter().chain(&device.clock_mhz).min().copied();
        }
        let kind = (trial.hosts.clone(), used.len());
        if !used.is_empty() && (self.kinds.len() < MOST_KINDS || self.kinds.contains_key(&kind)) {
            let kind = self.kinds.entry(kind).or_default();
            kind.all.add(trial);
            for key in used {
                kind.by_device.entry(key).or_default().add(trial);
            }
        }
    }

    pub fn complete(&self, summary: &mut Summary) {
        // The devices that were always used together.
        let mut companies: BTreeMap<u64, Vec<(&Key, &Device)>> = BTreeMap::new();
        for (key, Row { counts, trials }) in &self.rows {
            summary.devices.push(DeviceCounts { failure_rate: failure_rate(counts.counts), ..counts.clone() });
            companies.entry(trials.finish()).or_default().push((key, &counts.device));
        }
        summary.devices.sort_by_cached_key(|row| order(&row.device));
        let chance = chance_for_each(summary, companies.len());
        for group in &mut summary.findings {
            let mut suspects = Vec::from_iter(companies.values().filter_map(|it| self.suspect(it, group, chance)));
            suspects.sort_by_cached_key(|suspect| (Reverse(suspect.failures), order(&suspect.devices[0])));
            group.suspect_devices = suspects;
        }
    }

    fn suspect(&self, company: &[(&Key, &Device)], group: &FindingGroup, chance: f64) -> Option<SuspectDevices> {
        let compared = |kind: &Kind| Some(kind.by_device.get(company[0].0)?.against(&kind.all, group));
        let pairs = Vec::from_iter(self.kinds.values().filter_map(compared).filter(|(_, others)| others.trials > 0));
        let (here, elsewhere) = excess(&pairs, chance)?;
        let mut devices = Vec::from_iter(company.iter().map(|&(_, device)| device.clone()));
        devices.sort_by_cached_key(order);
        Some(SuspectDevices {
            devices,
            failures: here.failures,
            trials: here.trials,
            failures_elsewhere: elsewhere.failures,
            trials_elsewhere: elsewhere.trials,
        })
    }
}

/// Puts `GPU 2` before `GPU 10`, and adapters last.
fn order(device: &Device) -> (String, bool, usize, String) {
    (device.host.clone(), device.is_adapter, device.name.len(), device.name.clone())
}

/// `GPU 3 of n2`
pub(crate) fn name(device: &Device) -> String {
    let host = if device.host.is_empty() { String::new() } else { format!(" of {}", device.host) };
    plain(&format!("{}{host}", device.name))
}

/// A device's name, with whatever it takes to tell it from the other rows of that name.
pub(crate) fn distinct_name(device: &Device, summary: &Summary) -> String {
    let is_namesake = |other: &&Device| (&other.host, &other.name) == (&device.host, &device.name);
    let namesakes = Vec::from_iter(summary.devices.iter().map(|row| &row.device).filter(is_namesake));
    let details = |device: &Device| [device.id.clone(), device.driver.clone(), device.firmware.clone()];
    let mut text = name(device);
    for (place, (what, own)) in ["id", "driver", "firmware"].into_iter().zip(details(device)).enumerate() {
        if namesakes.iter().any(|other| details(other)[place] != own) {
            text += &format!(", {what} {}", plain(own.as_deref().unwrap_or("unknown")));
        }
    }
    text
}

/// `only with GPU 3 of n2: 9 of 10 trials with it, 0 of 14 without`, one for each device that stands out.
pub(crate) fn attributions(group: &FindingGroup, summary: &Summary) -> Vec<String> {
    let mut lines = Vec::new();
    for suspect in group.suspect_devices.iter().take(SHOWN_DEVICES) {
        let SuspectDevices { devices, failures, trials, failures_elsewhere, trials_elsewhere } = suspect;
        let Some(first) = devices.first().map(|device| distinct_name(device, summary)) else { continue };
        let how = if *failures == group.count { "only" } else { "more often" };
        let (who, it) = match devices.len() - 1 {
            0 => (first, "it"),
            more => (format!("{first} and {} always used with it", words::counted(more as u64, "device")), "them"),
        };
        let without = format!("{failures_elsewhere} of {trials_elsewhere} without");
        lines.push(format!("{how} with {who}: {failures} of {trials} trials with {it}, {without}"));
    }
    lines
}

/// The devices that fail most first. None where the trials all used the same, since the rows would only repeat the total.
pub(crate) fn worst_first(summary: &Summary) -> Vec<&DeviceCounts> {
    let mut rows = Vec::from_iter(&summary.devices);
    // The odd trial ends before its devices are seen, so a row need not have them all.
    let is_in_most = |counts: Counts| counts.total() > summary.counts.total() / 2;
    if rows.len() < 2 || rows.iter().all(|row| row.counts == rows[0].counts && is_in_most(row.counts)) {
        return Vec::new();
    }
    rows.sort_by_key(|row| Reverse(1000 * row.counts.failures() / row.counts.decided().max(1)));
    rows
}

/// For a terminal.
pub(crate) fn breakdown(summary: &Summary) -> String {
    let devices = worst_first(summary);
    let mut rows = Vec::new();
    for row in devices.iter().take(SHOWN_DEVICES) {
        let name = words::clipped(&distinct_name(&row.device, summary), 100);
        rows.push(wording::rate_row(format!("with {name}"), row.counts, row.failure_rate));
    }
    if let more @ 1.. = devices.len().saturating_sub(SHOWN_DEVICES) {
        rows.push(vec![format!("and {}", words::counted(more as u64, "more device"))]);
    }
    wording::table("  ", &rows)
}

#[cfg(test)]
mod tests {
    use crate::Tally;
    use hangdog_model::{Device, Event, Finding, Start, Summary, Trial, Verdict};

    /// Each row is the devices of some trials, how many of them hang, and how many there are. A device is written
    /// `host/name/firmware`, and a trial knows its host if that is not empty.
    fn summary(rows: &[(&str, u64, u64)]) -> Summary {
        let device = |word: &str| {
            let [host, name, firmware] = Vec::from_iter(word.split('/').map(str::to_owned)).try_into().unwrap();
            Device { host, name, firmware: Some(firmware), ..Device::default() }
        };
        let mut tally = Tally::default();
        tally.add(&Event::Start(Box::new(Start { command: "run".into(), ..Start::default() })));
        for &(devices, hangs, trials) in rows {
            for index in 0..trials {
                let finding = (index < hangs).then(|| Finding::new(Verdict::Hang, "stall", String::new()));
                let verdict = if index < hangs { Verdict::Hang } else { Verdict::Pass };
                let mut devices = Vec::from_iter(devices.split_whitespace().map(device));
                devices.iter_mut().for_each(|device| device.clock_mhz = Some(1000 + index as u32));
                let hosts = devices.iter().take(1).map(|it| it.host.clone()).filter(|it| !it.is_empty()).collect();
                tally.add(&Event::Trial(Box::new(Trial { verdict, finding, hosts, devices, ..Trial::default() })));
            }
        }
        tally.summary("")
    }

    fn said(rows: &[(&str, u64, u64)]) -> Vec<String> {
        let summary = summary(rows);
        super::attributions(&summary.findings[0], &summary)
    }

    #[test]
    fn a_device_is_named_only_when_the_counts_show_it() {
        assert_eq!(said(&[("/a/1", 0, 14), ("/b/1", 9, 10)]), ["only with b: 9 of 10 trials with it, 0 of 14 without"]);
        assert!(said(&[("/a/1", 1, 40), ("/b/1", 20, 40)])[0].starts_with("more often with b:"));
        assert!(said(&[("/a/1", 0, 10), ("/b/1", 3, 10)]).is_empty());
        assert!(said(&[("/a/1 /b/1", 15, 30)]).is_empty());
    }

    #[test]
    fn a_device_is_not_charged_with_what_its_host_or_its_companions_may_have_done() {
        assert!(said(&[("n1/a/1", 0, 40), ("n2/a/1", 20, 20), ("n2/b/1", 20, 20)]).is_empty());
        assert!(said(&[("/a/1", 0, 30), ("/a/1 /b/1", 30, 30), ("", 0, 30)]).is_empty());
        let together = said(&[("/a/1 /b/1", 0, 20), ("/c/1 /d/1", 20, 20)]);
        assert_eq!(
            together,
            ["only with c and 1 device always used with it: 20 of 20 trials with them, 0 of 20 without"]
        );
    }

    #[test]
    fn new_firmware_makes_a_new_row() {
        let rows = [("n1/a/18.5", 0, 14), ("n1/a/18.6", 9, 10)];
        assert!(said(&rows)[0].starts_with("only with a of n1, firmware 18.6: 9 of 10"));
        let summary = summary(&rows);
        assert!(super::breakdown(&summary).starts_with("  with a of n1, firmware 18.6   1 pass, 9 hang"));
        assert_eq!(
            (summary.devices[0].lowest_clock_mhz, summary.devices[0].device.clock_mhz),
            (Some(1000), Some(1013))
        );
    }

    #[test]
    fn the_table_is_left_out_where_the_trials_used_the_same_devices() {
        let shown = |rows| super::worst_first(&summary(rows)).len();
        assert_eq!(shown(&[("/a/1 /b/1", 3, 10)]), 0);
        assert_eq!(shown(&[("/a/1 /b/1", 3, 10), ("", 1, 1)]), 0);
        assert_eq!(shown(&[("/a/1", 3, 10), ("/b/1", 3, 10)]), 2);
    }
}
