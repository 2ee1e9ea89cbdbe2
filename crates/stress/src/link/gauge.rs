//! What the kernel says of the path that the data takes.

use crate::sys::tcp_info::TcpInfo;
use crate::transport::rdma::Endpoint;
use socket2::Socket;
use std::collections::BTreeMap;
use std::os::fd::AsFd;

pub enum Gauge {
    Tcp(Socket),
    /// With its counters at the start.
    Rdma(Endpoint, BTreeMap<String, u64>),
}

impl Gauge {
    /// Changes as bytes get across. RDMA's counters would change with the port's other users too.
    pub fn headway(&self) -> u64 {
        if let Self::Tcp(socket) = self { TcpInfo::of(socket.as_fd()).headway() } else { 0 }
    }

    pub fn counters(&self) -> BTreeMap<String, u64> {
        match self {
            Self::Tcp(socket) => [("retransmits".to_owned(), TcpInfo::of(socket.as_fd()).retransmits())].into(),
            Self::Rdma(endpoint, before) => {
                let rise = |(name, now): (String, u64)| Some((name.clone(), now.checked_sub(*before.get(&name)?)?));
                endpoint.error_counters().into_iter().filter_map(rise).filter(|&(_, rise)| rise > 0).collect()
            }
        }
    }
}
