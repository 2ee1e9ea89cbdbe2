//! Reliable-connected queue pairs on one port, which share a completion queue and registered memory.
//!
//! Posting is safe with any address: the device checks each against its key, and keeps the pages that it may touch.

use super::abi::*;
use super::{Device, Owned, checked};
use crate::sys::mapping::Mapping;
use std::ffi::{CStr, c_int, c_void};
use std::io;
use std::os::fd::BorrowedFd;
use std::ptr::null_mut;

/// The code for sending again for ever to a receiver that is not ready.
const NOT_READY_RETRIES: u8 = 7;
/// The code for 0.64 ms.
const NOT_READY_PAUSE: u8 = 12;
const HOPS: u8 = 255;

#[derive(Clone, Copy, Debug, Default)]
pub struct Keys {
    pub local: u32,
    pub remote: u32,
}

/// Registered bytes of this process.
pub type Span = ibv_sge;

pub struct Write {
    pub source: Span,
    pub target: u64,
    pub target_key: u32,
}

/// The way from one queue pair to another.
pub struct Route {
    pub own_gid_index: u8,
    pub gid: [u8; 16],
    /// Zero on Ethernet.
    pub lid: u16,
    /// Whether packets carry a global routing header.
    pub is_global: bool,
    pub traffic_class: u8,
    pub service_level: u8,
    /// 4.096 us times two to this power passes before a packet is sent again.
    pub ack_timeout: u8,
    pub retries: u8,
    pub mtu_code: u32,
    pub queue_pair: u32,
    pub first_packet: u32,
}

/// Fields are dropped in this order, each before what it stands on.
pub struct Queues {
    pairs: Vec<Owned<ibv_qp>>,
    regions: Vec<Owned<ibv_mr>>,
    completions: Owned<c_void>,
    channel: Owned<ibv_comp_channel>,
    domain: Owned<c_void>,
    device: Device,
    port: u8,
    relaxes_ordering: bool,
}

impl Queues {
    pub fn new(device: Device, port: u8, completions: usize, relaxes_ordering: bool) -> io::Result<Self> {
        let (verbs, context) = (device.verbs, device.context.0);
        // SAFETY: the context is open, and each result is checked before it is used.
        unsafe {
            let domain = Owned::new((verbs.ibv_alloc_pd)(context), verbs.ibv_dealloc_pd)?;
            let channel = Owned::new((verbs.ibv_create_comp_channel)(context), verbs.ibv_destroy_comp_channel)?;
            let queue = (verbs.ibv_create_cq)(context, completions as c_int, null_mut(), channel.0, 0);
            let completions = Owned::new(queue, verbs.ibv_destroy_cq)?;
            Ok(Self {
                pairs: Vec::new(),
                regions: Vec::new(),
                completions,
                channel,
                domain,
                device,
                port,
                relaxes_ordering,
            })
        }
    }

    fn register(&mut self, address: u64, bytes: usize, access: u32) -> io::Result<Keys> {
        let (verbs, domain, start) = (self.device.verbs, self.domain.0, address as *mut c_void);
        // SAFETY: the kernel checks the range. Only a `Mapping`, which expects other writers, is made writable.
        let made = unsafe {
            match verbs.ibv_reg_mr_iova2.filter(|_| self.relaxes_ordering) {
                Some(register) => register(domain, start, bytes, address, access | IBV_ACCESS_RELAXED_ORDERING),
                None => (verbs.ibv_reg_mr)(domain, start, bytes, access),
            }
        };
        let region = self.regions.push_mut(Owned::new(made, verbs.ibv_dereg_mr)?).fields();
        Ok(Keys { local: region.lkey, remote: region.rkey })
    }

    pub fn register_source(&mut self, source: &[u8]) -> io::Result<Keys> {
        self.register(source.as_ptr() as u64, source.len(), 0)
    }

    pub fn register_mapping(&mut self, mapping: &Mapping, peers_may_write: bool) -> io::Result<Keys> {
        let access = IBV_ACCESS_LOCAL_WRITE | if peers_may_write { IBV_ACCESS_REMOTE_WRITE } else { 0 };
        self.register(mapping.address(), mapping.size(), access)
    }

    fn modify(&self, pair: usize, mut attributes: ibv_qp_attr, mask: u32) -> io::Result<()> {
        // SAFETY: the pair is live, and the struct outlives the call.
        checked(unsafe { (self.device.verbs.ibv_modify_qp)(self.pairs[pair].0, &mut attributes, IBV_QP_STATE | mask) })
    }

    /// Adds a pair that is ready for receives to be posted, and gives the number that its peer must know.
    pub fn add_pair(&mut self, max_send_wr: u32, max_recv_wr: u32) -> io::Result<u32> {
        let (verbs, queue) = (self.device.verbs, self.completions.0);
        let mut wanted = ibv_qp_init_attr {
            send_cq: queue,
            recv_cq: queue,
            max_send_wr,
            max_recv_wr,
            max_send_sge: 1,
            max_recv_sge: 1,
            qp_type: IBV_QPT_RC,
            ..Default::default()
        };
        // SAFETY: the domain and the queue are live, and the struct outlives the call.
        let made = unsafe { (verbs.ibv_create_qp)(self.domain.0, &mut wanted) };
        let number = self.pairs.push_mut(Owned::new(made, verbs.ibv_destroy_qp)?).fields().qp_num;
        let (qp_state, port_num, qp_access_flags) = (IBV_QPS_INIT, self.port, IBV_ACCESS_REMOTE_WRITE);
        let attributes = ibv_qp_attr { qp_state, port_num, qp_access_flags, ..Default::default() };
        self.modify(self.pairs.len() - 1, attributes, IBV_QP_PKEY_INDEX | IBV_QP_PORT | IBV_QP_ACCESS_FLAGS)?;
        Ok(number)
    }

    pub fn connect(&self, pair: usize, route: &Route) -> io::Result<()> {
        let attributes = ibv_qp_attr {
            qp_state: IBV_QPS_RTR,
            ah_attr: ibv_ah_attr {
                dgid: route.gid,
                sgid_index: route.own_gid_index,
                hop_limit: HOPS,
                dlid: route.lid,
                is_global: route.is_global.into(),
                traffic_class: route.traffic_class,
                sl: route.service_level,
                port_num: self.port,
                ..Default::default()
            },
            path_mtu: route.mtu_code,
            dest_qp_num: route.queue_pair,
            rq_psn: route.first_packet,
            max_dest_rd_atomic: 1,
            min_rnr_timer: NOT_READY_PAUSE,
            sq_psn: route.first_packet,
            timeout: route.ack_timeout,
            retry_cnt: route.retries,
            rnr_retry: NOT_READY_RETRIES,
            max_rd_atomic: 1,
            ..Default::default()
        };
        let path = IBV_QP_AV | IBV_QP_PATH_MTU | IBV_QP_DEST_QPN;
        self.modify(pair, attributes, path | IBV_QP_RQ_PSN | IBV_QP_MAX_DEST_RD_ATOMIC | IBV_QP_MIN_RNR_TIMER)?;
        let retries = IBV_QP_TIMEOUT | IBV_QP_RETRY_CNT | IBV_QP_RNR_RETRY;
        let sending = ibv_qp_attr { qp_state: IBV_QPS_RTS, ..attributes };
        self.modify(pair, sending, retries | IBV_QP_SQ_PSN | IBV_QP_MAX_QP_RD_ATOMIC)
    }

    /// Posts a write, a message, or the one and then the other. One completion with `id` follows.
    pub fn post(&self, pair: usize, id: u64, mut write: Option<Write>, mut message: Option<Span>) -> io::Result<()> {
        let request = |sg_list: &mut Span, opcode| ibv_send_wr {
            wr_id: id,
            sg_list,
            num_sge: 1,
            opcode,
            send_flags: IBV_SEND_SIGNALED,
            ..Default::default()
        };
        let mut second = message.as_mut().map(|span| request(span, IBV_WR_SEND));
        let next = second.as_mut().map_or(null_mut(), std::ptr::from_mut);
        let mut first = write.as_mut().map(|write| ibv_send_wr {
            next,
            send_flags: if next.is_null() { IBV_SEND_SIGNALED } else { 0 },
            remote_addr: write.target,
            rkey: write.target_key,
            ..request(&mut write.source, IBV_WR_RDMA_WRITE)
        });
        let post_send = self.device.context.fields().post_send.ok_or(io::ErrorKind::Unsupported)?;
        // SAFETY: the pair is live, and the requests are copied before it returns.
        checked(unsafe {
            post_send(self.pairs[pair].0, first.as_mut().map_or(next, std::ptr::from_mut), &mut null_mut())
        })
    }

    pub fn post_receive(&self, pair: usize, id: u64, mut target: Span) -> io::Result<()> {
        let mut request = ibv_recv_wr { wr_id: id, sg_list: &mut target, num_sge: 1, ..Default::default() };
        let post_recv = self.device.context.fields().post_recv.ok_or(io::ErrorKind::Unsupported)?;
        // SAFETY: as for `post`.
        checked(unsafe { post_recv(self.pairs[pair].0, &mut request, &mut null_mut()) })
    }

    /// Never blocks.
    pub fn poll<'a>(&self, completed: &'a mut [ibv_wc]) -> io::Result<&'a [ibv_wc]> {
        let poll_cq = self.device.context.fields().poll_cq.ok_or(io::ErrorKind::Unsupported)?;
        // SAFETY: the queue is live, and at most as many are written as there is room for.
        let count = unsafe { poll_cq(self.completions.0, completed.len() as c_int, completed.as_mut_ptr()) };
        usize::try_from(count).map(|count| &completed[..count]).map_err(|_| io::Error::other("the device has failed"))
    }

    /// Has the next completion make [`Self::bell`] readable. Those that came before do not.
    pub fn arm(&self) -> io::Result<()> {
        let req_notify_cq = self.device.context.fields().req_notify_cq.ok_or(io::ErrorKind::Unsupported)?;
        // SAFETY: the queue is live.
        checked(unsafe { req_notify_cq(self.completions.0, 0) })
    }

    pub fn bell(&self) -> BorrowedFd<'_> {
        // SAFETY: it is open for as long as the channel lives.
        unsafe { BorrowedFd::borrow_raw(self.channel.fields().fd) }
    }

    /// Blocks unless [`Self::bell`] is readable.
    pub fn answer_bell(&self) {
        let (verbs, mut queue) = (self.device.verbs, null_mut());
        // SAFETY: the channel is live, and gives its one queue.
        unsafe {
            if (verbs.ibv_get_cq_event)(self.channel.0, &mut queue, &mut null_mut()) == 0 {
                (verbs.ibv_ack_cq_events)(queue, 1);
            }
        }
    }

    pub fn describe_status(&self, status: u32) -> String {
        // SAFETY: it gives a constant string for any number.
        unsafe { CStr::from_ptr((self.device.verbs.ibv_wc_status_str)(status)) }.to_string_lossy().into_owned()
    }
}
