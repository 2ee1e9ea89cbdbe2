//! Which device, port and GID to use, and why there is none.

use super::Tuning;
use super::choice::{is_allowed, pick};
use crate::error::{Error, Result};
use crate::sys::verbs::{Device, LIBRARY, Listed, Verbs, abi};
use std::collections::BTreeMap;
use std::fmt;
use std::net::{IpAddr, Ipv6Addr};
use std::path::PathBuf;

/// What the names of the counters of trouble have in them, over the drivers. The others count traffic.
const TROUBLE_WORDS: [&str; 12] =
    ["_err", "discard", "drop", "retr", "timeout", "nak", "seq", "duplicate", "out_of", "rnr", "downed", "overrun"];
/// Those of congestion, which loses nothing and slows everything.
const CONGESTION_WORDS: [&str; 4] = ["cnp", "ecn", "xmit_wait", "slow_restart"];

fn is_of_interest(counter: &str) -> bool {
    TROUBLE_WORDS.iter().chain(&CONGESTION_WORDS).any(|word| counter.contains(word))
}

/// The flags for RDMA.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct RdmaOptions {
    /// `NAME` or `NAME:PORT`, or several with commas, which ranks take in turn.
    pub device: Option<String>,
    pub gid: Option<u8>,
    pub traffic_class: Option<u8>,
    pub service_level: Option<u8>,
}

impl RdmaOptions {
    pub fn tuning(&self) -> Result<Tuning> {
        Tuning::new(self.traffic_class, self.service_level, |name| std::env::var(name).ok())
    }
}

/// The better to pick, the later.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Fabric {
    RoceV1,
    RoceV2,
    InfiniBand,
}

impl fmt::Display for Fabric {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.pad(match self {
            Self::RoceV1 => "RoCE v1",
            Self::RoceV2 => "RoCE v2",
            Self::InfiniBand => "InfiniBand",
        })
    }
}

/// One entry of one port's GID table.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Endpoint {
    pub device: String,
    pub port: u8,
    pub gid_index: u8,
    pub gid: Ipv6Addr,
    pub fabric: Fabric,
    /// Zero on Ethernet.
    pub lid: u16,
    /// Even within its subnet, as a virtual function may.
    pub needs_global_header: bool,
    pub mtu_code: u32,
    pub max_message_bytes: usize,
    pub tuning: Tuning,
}

impl fmt::Display for Endpoint {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let Self { device, port, gid_index, gid, fabric, tuning, .. } = self;
        let mtu = 128u32 << self.mtu_code.min(16);
        write!(f, "{device} port {port}, GID {gid_index} ({fabric}, {}), MTU {mtu}, {tuning}", gid.to_canonical())
    }
}

fn port_folder(device: &str, port: u8) -> PathBuf {
    format!("/sys/class/infiniband/{device}/ports/{port}").into()
}

/// Every device, with those that are `wanted` opened.
fn list(wanted: impl Fn(&str) -> bool) -> Result<Vec<Listed>> {
    let verbs = Verbs::get().map_err(|cause| {
        let remedy = "install libibverbs1 and ibverbs-providers (Debian, Ubuntu) or libibverbs (RHEL)";
        Error::Usage(format!("RDMA needs {LIBRARY}, which cannot be loaded ({cause}); {remedy}"))
    })?;
    let remedy = "load the adapter's driver and ib_uverbs, and install its provider (ibverbs-providers); a container \
                  needs /dev/infiniband too";
    match verbs.devices(wanted) {
        Ok(devices) if !devices.is_empty() => Ok(devices),
        Err(cause) if cause.raw_os_error() != Some(libc::ENOSYS) => {
            Err(Error::Usage(format!("no RDMA device can be listed ({cause}); {remedy}")))
        }
        _ => Err(Error::Usage(format!("there is no RDMA device; {remedy}"))),
    }
}

fn opened(listed: Listed) -> Result<Device, String> {
    let name = &listed.name;
    if !listed.speaks_infiniband {
        return Err(format!("{name} is neither InfiniBand nor RoCE; choose another --device"));
    }
    listed.opened.map_err(|cause| format!("{name} cannot be opened ({cause}); check your access to /dev/infiniband"))
}

/// The entries of one port that `gid` allows, or why it has none.
fn entries(
    name: &str,
    device: &Device,
    port: u8,
    gid: Option<u8>,
    tuning: Tuning,
) -> Option<Result<Vec<Endpoint>, String>> {
    let attributes = device.port(port)?;
    let down = |state, remedy| Some(Err(format!("port {port} of {name} is {state}; {remedy}")));
    match attributes.state {
        abi::IBV_PORT_ACTIVE.. => {}
        abi::IBV_PORT_INIT | abi::IBV_PORT_ARMED => return down("not yet active", "start a subnet manager (opensm)"),
        _ => return down("down", "check the cable, and bring its interface up (`ip link set DEV up`)"),
    }
    let is_ethernet = u32::from(attributes.link_layer) == abi::IBV_LINK_LAYER_ETHERNET;
    let needs_global_header = u32::from(attributes.flags) & abi::IBV_QPF_GRH_REQUIRED != 0;
    let tuning = Tuning { relaxed_ordering: tuning.relaxed_ordering && device.can_relax_ordering(), ..tuning };
    let entry = |gid_index: u8| {
        let gid = device.gid(port, gid_index)?.into();
        let kind = std::fs::read_to_string(port_folder(name, port).join(format!("gid_attrs/types/{gid_index}")));
        let roce = if kind.is_ok_and(|kind| kind.trim() == "RoCE v2") { Fabric::RoceV2 } else { Fabric::RoceV1 };
        let (fabric, lid) = if is_ethernet { (roce, 0) } else { (Fabric::InfiniBand, attributes.lid) };
        let (mtu_code, max_message_bytes) = (attributes.active_mtu, attributes.max_msg_sz as usize);
        Some(Endpoint {
            device: name.to_owned(),
            port,
            gid_index,
            gid,
            fabric,
            lid,
            needs_global_header,
            mtu_code,
            max_message_bytes,
            tuning,
        })
    };
    let indices = (0..=u8::MAX).take(attributes.gid_tbl_len as usize);
    let (allowed, others): (Vec<_>, Vec<_>) = indices
        .filter_map(entry)
        .partition(|entry| gid.map_or(entry.fabric != Fabric::RoceV1, |gid| gid == entry.gid_index));
    let describe = |entry: &Endpoint| format!("{} ({}, {})", entry.gid_index, entry.fabric, entry.gid.to_canonical());
    let remedy = match Vec::from_iter(others.iter().take(8).map(describe)).join(", ") {
        none if none.is_empty() => "give its interface an IP address".to_owned(),
        others => format!("--gid can be {others}"),
    };
    let lacking = gid.map_or("RoCE v2 GID".to_owned(), |gid| format!("GID {gid}"));
    Some(if allowed.is_empty() {
        Err(format!("port {port} of {name} has no {lacking}; {remedy}"))
    } else {
        Ok(allowed)
    })
}

impl Endpoint {
    /// `address` is this host's on the way to the peer, if that is known. `turn` is the rank's place on its host.
    pub fn choose(options: &RdmaOptions, address: Option<IpAddr>, turn: usize) -> Result<Self> {
        let tuning = options.tuning()?;
        let asked = options.device.as_deref().and_then(|list| list.split(',').cycle().nth(turn));
        let nccls_list = std::env::var("NCCL_IB_HCA").ok().filter(|list| asked.is_none() && !list.is_empty());
        let with_port = asked.and_then(|device| device.rsplit_once(':'));
        let (name, only_port) = match with_port.map(|(name, port)| (name, port.parse::<u8>())) {
            Some((name, Ok(port))) => (Some(name), Some(port)),
            _ => (asked, None),
        };
        let is_wanted = |found: &str| name.is_none_or(|name| name == found);
        let devices = list(is_wanted)?;
        let names = Vec::from_iter(devices.iter().map(|device| device.name.clone())).join(", ");
        let (mut found, mut problems) = (Vec::new(), Vec::new());
        for listed in devices.into_iter().filter(|device| is_wanted(&device.name)) {
            let name = listed.name.clone();
            let Ok(device) = opened(listed).map_err(|problem| problems.push(problem)) else { continue };
            let ports = only_port.map_or(1..=u8::MAX, |port| port..=port);
            for port in ports.map_while(|port| entries(&name, &device, port, options.gid, tuning)) {
                found.extend(port.map_err(|problem| problems.push(problem)).unwrap_or_default());
            }
        }
        if let Some(list) = nccls_list.as_ref().filter(|_| !found.is_empty()) {
            found.retain(|entry| is_allowed(list, &entry.device, entry.port));
            let problem = format!("NCCL_IB_HCA={list} leaves no port that is up; change it, or give --device: {names}");
            // The job's own adapters all count, whichever of them the control connection takes.
            return pick(found, None, turn).ok_or(Error::Usage(problem));
        }
        pick(found, address, if asked.is_some() { 0 } else { turn }).ok_or_else(|| {
            let asked = asked.unwrap_or("with a port");
            Error::Usage(match &problems[..] {
                [] => format!("there is no RDMA device {asked}; --device can be {names}"),
                [only] => only.clone(),
                [first, more @ ..] => format!("{first}; nor can any of the other {} be used", more.len()),
            })
        })
    }

    /// As `--device` would name it.
    pub fn port_name(&self) -> String {
        format!("{}:{}", self.device, self.port)
    }

    /// Whether packets to `peer` need a global routing header. Only within an InfiniBand subnet can they do without.
    pub(super) fn routes_globally(&self, peer: Ipv6Addr, peer_needs_it: bool) -> bool {
        let is_in_subnet = self.fabric == Fabric::InfiniBand && self.gid.segments()[..4] == peer.segments()[..4];
        !is_in_subnet || self.needs_global_header || peer_needs_it
    }

    pub(super) fn open(&self) -> Result<Device> {
        let listed = list(|name| name == self.device)?.into_iter().find(|listed| listed.name == self.device);
        listed.ok_or_else(|| format!("{} has gone", self.device)).and_then(opened).map_err(Error::Usage)
    }

    /// The port's counts of trouble and of congestion, over all who use it.
    pub fn error_counters(&self) -> BTreeMap<String, u64> {
        let folders =
            ["counters", "hw_counters"].map(|name| port_folder(&self.device, self.port).join(name).read_dir());
        let read = |file: std::fs::DirEntry| {
            let name = file.file_name().into_string().ok();
            let name = name.filter(|name| is_of_interest(name))?;
            Some((name, std::fs::read_to_string(file.path()).ok()?.trim().parse().ok()?))
        };
        folders.into_iter().flatten().flatten().flatten().filter_map(read).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn counters_of_trouble_and_congestion_are_kept_and_those_of_traffic_are_not() {
        let kept = ["np_cnp_sent", "rp_cnp_handled", "np_ecn_marked_roce_packets", "port_xmit_wait", "packet_seq_err"];
        assert!(kept.into_iter().all(is_of_interest));
        assert!(!["port_xmit_data", "rx_write_requests", "port_rcv_packets"].into_iter().any(is_of_interest));
    }
}
