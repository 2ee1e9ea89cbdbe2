//! InfiniBand and RoCE adapters, through sysfs. Their counters cover every user of a port, storage included.

use super::counters::Gravity::{self, Fault, Warning};
use super::counters::{ErrorCount, Traffic};
use super::files::{Folder, names_in};
use super::holdings::Node;
use super::{Collector, Holdings, Roots, Sample, Source};
use hangdog_model::{Device, DeviceReading};
use std::path::PathBuf;

/// The files below a port that count data sent and received, and the bytes in their unit. The first pair is the
/// standard one, and Soft-RoCE and EFA have only their own.
const TRAFFIC: [(&str, &str, u64); 3] = [
    ("counters/port_xmit_data", "counters/port_rcv_data", 4),
    ("hw_counters/sent_bytes", "hw_counters/rcvd_bytes", 1),
    ("hw_counters/tx_bytes", "hw_counters/rx_bytes", 1),
];

/// A failed request is no fault of the adapter: any process that is killed leaves some behind.
const ERRORS: [(&str, &str, Gravity); 10] = [
    ("counters/link_downed", "lost its link", Fault),
    ("counters/link_error_recovery", "retrained its link", Warning),
    ("counters/symbol_error", "received a bad symbol", Warning),
    ("counters/port_rcv_errors", "received a bad packet", Warning),
    ("counters/port_xmit_discards", "dropped a packet", Warning),
    ("hw_counters/local_ack_timeout_err", "missed an acknowledgement", Warning),
    ("hw_counters/packet_seq_err", "was told of a gap in its packets", Warning),
    ("hw_counters/rnr_nak_retry_err", "found a receiver not ready", Warning),
    ("hw_counters/out_of_buffer", "had no buffer for a packet", Warning),
    ("hw_counters/req_cqe_error", "failed a request", Warning),
];

pub struct InfiniBand {
    sys: PathBuf,
}

impl InfiniBand {
    pub fn new(roots: &Roots) -> InfiniBand {
        InfiniBand { sys: roots.sys.clone() }
    }

    /// The name and the folder of the adapter behind `/dev/infiniband/uverbsN`.
    fn adapter(&self, number: u32) -> Option<(String, Folder)> {
        let verbs = Folder::new(self.sys.join(format!("class/infiniband_verbs/uverbs{number}")));
        let name = verbs.label("ibdev").filter(|name| !name.contains('/'))?;
        let folder = Folder::new(self.sys.join("class/infiniband").join(&name));
        folder.path.join("ports").is_dir().then_some((name, folder))
    }
}

fn ports(adapter: &Folder) -> Vec<u8> {
    names_in(adapter.path.join("ports")).iter().filter_map(|name| name.parse().ok()).collect()
}

/// Over all its ports.
fn bytes_moved(adapter: &Folder) -> Option<u64> {
    let of_port = |port: u8| {
        TRAFFIC.iter().find_map(|(sent, received, unit)| {
            let count = |file| adapter.number::<u64>(&format!("ports/{port}/{file}"));
            count(sent)?.checked_add(count(received)?)?.checked_mul(*unit)
        })
    };
    ports(adapter).into_iter().map(of_port).reduce(|sum, bytes| sum?.checked_add(bytes?))?
}

fn errors(adapter: &Folder) -> Vec<ErrorCount> {
    let mut errors = Vec::new();
    for port in ports(adapter) {
        for (file, what, gravity) in ERRORS {
            let what = format!("port {port} {what} ({})", file.rsplit('/').next().unwrap_or(file));
            errors.extend(adapter.error_count(&format!("ports/{port}/{file}"), what, gravity));
        }
        // As a count, this passes over a port that has never had a cable. The file holds `4: ACTIVE` or `1: DOWN`.
        let is_down = |text: &str| Some(text.split_once(':')?.0.parse::<u8>().ok()? < 4);
        if let Some(is_down) = adapter.parse(&format!("ports/{port}/state"), is_down) {
            errors.push(ErrorCount { what: format!("port {port} is down"), gravity: Fault, total: is_down.into() });
        }
    }
    errors
}

impl Collector for InfiniBand {
    fn read(&mut self, job: &Holdings, blind_spots: &mut Vec<String>) -> Vec<Sample> {
        let mut samples = Vec::new();
        for (node, users) in job.nodes() {
            let Node::Verbs(number) = node else { continue };
            let Some((name, folder)) = self.adapter(number) else {
                blind_spots.push(format!("the job has /dev/infiniband/uverbs{number} open, which sysfs does not show"));
                continue;
            };
            let (errors, has_traffic) = (errors(&folder), bytes_moved(&folder).is_some());
            let uncounted = || (!has_traffic).then(|| format!("{name} does not count its traffic"));
            blind_spots.extend(folder.complaint(&name).or_else(uncounted));
            let device = Device {
                name,
                id: folder.label("node_guid"),
                model: folder.label("hca_type"),
                driver: folder.label("device/driver/module/version"),
                firmware: folder.label("fw_ver"),
                is_adapter: true,
                ..Device::default()
            };
            let reading = DeviceReading { device, users, is_shared: true, ..DeviceReading::default() };
            samples.push(Sample { number, reading, errors });
        }
        samples
    }

    fn traffic(&self, number: u32) -> Traffic {
        Traffic { link: self.adapter(number).and_then(|(_, folder)| bytes_moved(&folder)), host: None }
    }

    fn source(&mut self) -> Option<Source> {
        let class = self.sys.join("class/infiniband");
        let names = names_in(&class);
        let devices = match names.iter().filter_map(|name| bytes_moved(&Folder::new(class.join(name)))).count() {
            0 => Err("no adapter counts its traffic".to_owned()),
            count => Ok(count),
        };
        (!names.is_empty()).then(|| Source { name: "InfiniBand's sysfs".to_owned(), devices })
    }
}
