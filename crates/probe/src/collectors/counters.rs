//! Turns a device's running totals into rates, and into the errors of one trial.

use hangdog_model::DeviceReading;
use std::collections::HashMap;
use std::ops::RangeInclusive;
use std::time::Instant;

/// The age of a reading that a rate may be taken from. A younger one may come from a driver's cache, and an older one
/// would show traffic from before a stall.
const USABLE_AGE_SECONDS: RangeInclusive<f64> = 0.1..=3.0;

/// Bytes sent and received, since some moment in the past.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Traffic {
    /// To and from other devices.
    pub link: Option<u64>,
    /// To and from its host.
    pub host: Option<u64>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Gravity {
    Fault,
    Warning,
}

/// How often one thing has gone wrong, since some moment in the past.
pub struct ErrorCount {
    pub what: String,
    pub gravity: Gravity,
    pub total: u64,
}

/// `what`, with how often it happened if that was more than once.
pub fn told(what: &str, times: u64) -> String {
    if times == 1 { what.to_owned() } else { format!("{what}, {times} times") }
}

/// The earlier totals of one device.
#[derive(Default)]
pub struct Ledger {
    /// The lowest total of each error in this trial. That is the first, unless somebody has reset the counter.
    baselines: HashMap<String, u64>,
    traffic: Option<(Instant, Traffic)>,
}

impl Ledger {
    pub fn add_errors(&mut self, errors: Vec<ErrorCount>, reading: &mut DeviceReading) {
        for ErrorCount { what, gravity, total } in errors {
            let baseline = self.baselines.entry(what.clone()).or_insert(total);
            *baseline = total.min(*baseline);
            if total > *baseline {
                let list = if gravity == Gravity::Fault { &mut reading.faults } else { &mut reading.warnings };
                list.push(told(&what, total - *baseline));
            }
        }
    }

    /// Gives false if the rates take another reading.
    pub fn add_rates(&mut self, at: Instant, now: Traffic, reading: &mut DeviceReading) -> bool {
        if now == Traffic::default() {
            return true;
        }
        let Some((then, before)) = self.traffic.replace((at, now)) else { return false };
        let seconds = (at - then).as_secs_f64();
        if !USABLE_AGE_SECONDS.contains(&seconds) {
            return false;
        }
        // A total that has fallen has wrapped or been reset, and tells nothing.
        let rate = |before: Option<u64>, now: Option<u64>| Some((now?.checked_sub(before?)? as f64 / seconds) as u64);
        reading.link_bytes_per_second = rate(before.link, now.link);
        reading.host_bytes_per_second = rate(before.host, now.host);
        true
    }
}
