//! How packets are marked and sent again. The defaults are NCCL's, so that a test meets the queues that a job does.

use crate::error::{Error, Result};
use std::fmt;
use std::time::Duration;

pub const MAX_SERVICE_LEVEL: u8 = 15;
const DEFAULT_ACK_TIMEOUT: u8 = 20;
const MAX_ACK_TIMEOUT: u8 = 31;
const MAX_RETRIES: u8 = 7;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Tuning {
    pub traffic_class: u8,
    pub service_level: u8,
    /// 4.096 us times two to this power passes before a packet is sent again. Zero is for ever.
    pub ack_timeout: u8,
    pub retries: u8,
    pub relaxed_ordering: bool,
}

impl Tuning {
    /// What is not given comes from NCCL's variables.
    pub fn new(
        traffic_class: Option<u8>,
        service_level: Option<u8>,
        variable: impl Fn(&str) -> Option<String>,
    ) -> Result<Self> {
        let setting = |given: Option<u8>, name: &str, default: u8, most: u8| {
            let text = variable(name).filter(|text| given.is_none() && !["", "-1"].contains(&text.trim()));
            let Some(text) = text else { return Ok(given.unwrap_or(default)) };
            let number = parse_number(text.trim()).filter(|&number| number <= most);
            number.ok_or_else(|| Error::Usage(format!("{name} is {text:?}, not a number from 0 to {most}")))
        };
        Ok(Self {
            traffic_class: setting(traffic_class, "NCCL_IB_TC", 0, u8::MAX)?,
            service_level: setting(service_level, "NCCL_IB_SL", 0, MAX_SERVICE_LEVEL)?,
            ack_timeout: setting(None, "NCCL_IB_TIMEOUT", DEFAULT_ACK_TIMEOUT, MAX_ACK_TIMEOUT)?,
            retries: setting(None, "NCCL_IB_RETRY_CNT", MAX_RETRIES, u8::MAX)?.min(MAX_RETRIES),
            relaxed_ordering: setting(None, "NCCL_IB_PCI_RELAXED_ORDERING", 2, 2)? != 0,
        })
    }

    /// For how long an adapter goes on sending a packet that gets no answer, if it ever stops.
    pub fn retry_window(&self) -> Option<Duration> {
        let one_try = Duration::from_nanos(4096 << self.ack_timeout);
        (self.ack_timeout > 0).then(|| one_try * (u32::from(self.retries) + 1))
    }
}

/// As C reads it, and so as NCCL does.
fn parse_number(text: &str) -> Option<u8> {
    match text.to_ascii_lowercase().strip_prefix("0x") {
        Some(digits) => u8::from_str_radix(digits, 16).ok(),
        None => u8::from_str_radix(text, if text.starts_with('0') { 8 } else { 10 }).ok(),
    }
}

impl fmt::Display for Tuning {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "traffic class {}, service level {}", self.traffic_class, self.service_level)?;
        if let Some(window) = self.retry_window() {
            write!(f, ", retries for {}", hangdog_model::words::duration(window.as_secs_f64()))?;
        }
        f.write_str(if self.relaxed_ordering { ", relaxed ordering" } else { "" })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn tuning(traffic_class: Option<u8>, variables: &str) -> Result<Tuning> {
        let lookup = |name: &str| variables.split(' ').find_map(|entry| entry.strip_prefix(name)?.strip_prefix('='));
        Tuning::new(traffic_class, None, |name| lookup(name).map(str::to_owned))
    }

    #[test]
    fn flags_come_before_nccls_variables_and_those_before_its_defaults() {
        let usual = tuning(None, "NCCL_IB_TC=-1 NCCL_IB_SL=").unwrap();
        assert_eq!((usual.traffic_class, usual.service_level, usual.relaxed_ordering), (0, 0, true));
        assert_eq!(usual.retry_window().unwrap().as_secs(), 34);
        let variables = "NCCL_IB_TC=0x6a NCCL_IB_SL=3 NCCL_IB_TIMEOUT=0 NCCL_IB_PCI_RELAXED_ORDERING=0";
        let set = tuning(None, variables).unwrap();
        assert_eq!(set.to_string(), "traffic class 106, service level 3");
        assert_eq!(tuning(Some(41), variables).unwrap().traffic_class, 41);
        let problem = tuning(None, "NCCL_IB_SL=16").unwrap_err().to_string();
        assert_eq!(problem, "NCCL_IB_SL is \"16\", not a number from 0 to 15");
    }
}
