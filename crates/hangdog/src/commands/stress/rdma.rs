//! The flags for RDMA that `stress` and `link` share.

use clap::{Args, value_parser};
use hangdog_stress::{MAX_SERVICE_LEVEL, RdmaOptions};

#[derive(Args)]
pub struct RdmaFlags {
    /// The index in the RDMA port's GID table [default: a RoCE v2 or InfiniBand entry]
    #[arg(long, value_name = "N")]
    gid: Option<u8>,
    /// The traffic class of RDMA packets [default: NCCL_IB_TC, or 0]
    #[arg(long, value_name = "N")]
    traffic_class: Option<u8>,
    /// The service level of RDMA packets [default: NCCL_IB_SL, or 0]
    #[arg(long, value_name = "N", value_parser = value_parser!(u8).range(0..=i64::from(MAX_SERVICE_LEVEL)))]
    service_level: Option<u8>,
}

impl RdmaFlags {
    pub fn options(&self, device: Option<String>) -> RdmaOptions {
        RdmaOptions { device, gid: self.gid, traffic_class: self.traffic_class, service_level: self.service_level }
    }

    pub fn first_given(&self) -> Option<&'static str> {
        [("--gid", self.gid), ("--traffic-class", self.traffic_class), ("--service-level", self.service_level)]
            .into_iter()
            .find_map(|(flag, value)| value.map(|_| flag))
    }
}
